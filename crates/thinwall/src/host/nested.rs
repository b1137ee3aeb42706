//! Calls from a host function back into the guest that has called it.
//!
//! Such a call runs on the guest's stack, inside the guest's own call. So the timeout, the budget
//! and the stack limit of that call cover it, and nothing is set up here.

use wasmtime::{
    AsContextMut, Result, StoreContextMut, Trap, WasmParams, WasmResults, ensure, format_err,
};

use super::{Allocator, Host, StoreData, exports, is_in_host_fn};
use crate::kernel::internal::unwind_error;

/// Whether a host function's calls into its guest have all returned. If one has not, the guest's
/// state is half changed, and the host function must not return to it.
#[derive(Default)]
pub(super) enum Nested {
    #[default]
    Returned,
    /// A call is under way, or a panic has unwound it.
    Unfinished,
    Failed(wasmtime::Error),
}

impl Nested {
    /// The error that unwinds the guest, whatever its host function has returned.
    #[inline]
    pub(super) fn into_result(self) -> Result<()> {
        match self {
            Self::Returned => Ok(()),
            Self::Unfinished => Err(format_err!("the host panicked in a call")),
            Self::Failed(error) => Err(error),
        }
    }
}

impl<S> Host<'_, S> {
    /// Calls the export `name` of the guest that has called this function. Parameters and results
    /// are as for [`Instance::call`](crate::Instance::call).
    ///
    /// The call counts towards the limits on time and on the stack of the call that it is in.
    ///
    /// ```
    /// use thinwall::{Host, Runtime};
    ///
    /// let program = Runtime::new()?.load_bytes(r#"(module
    ///     (import "env" "twice" (func $twice (param i32) (result i32)))
    ///     (func (export "square") (param i32) (result i32) (i32.mul (local.get 0) (local.get 0)))
    ///     (func (export "run") (result i32) (call $twice (i32.const 3))))"#)?;
    ///
    /// let twice = |host: &mut Host<'_>, number: u32| {
    ///     let once: u32 = host.call("square", number)?;
    ///     host.call::<_, u32>("square", once)
    /// };
    /// let mut plugin = program.command().host_fn("env", "twice", twice).instantiate()?;
    /// assert_eq!(plugin.call::<_, u32>("run", ())?, 81);
    /// # Ok::<(), thinwall::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// If the guest traps, exits, throws or is stopped, further calls are refused. When the host
    /// function returns, the guest is unwound for that cause, even if you have ignored the error.
    ///
    /// After any other error the guest can go on: it has no function of that name and type, it is a
    /// component, or this is not the thread on which it has called you.
    ///
    /// # Panics
    ///
    /// Passes on the panic of a host function or a layer. The guest ends even if you catch that.
    pub fn call<P, R>(&mut self, name: &str, params: P) -> Result<R>
    where
        P: WasmParams + 'static,
        R: WasmResults + 'static,
    {
        self.check_may_enter()?;
        let function = exports::typed(&mut self.caller, name)?;
        self.enter(|store| function.call(store, params))
    }

    /// Copies `bytes` into room from the guest's [allocator](crate::Command::allocator), and returns
    /// their address. That is how a host function returns a string.
    ///
    /// # Errors
    ///
    /// As for [`call`](Self::call), and if the guest has no room.
    pub fn alloc_bytes(&mut self, bytes: impl AsRef<[u8]>) -> Result<u32> {
        self.check_may_enter()?;
        let allocator = Allocator::find(self.caller.as_context_mut())?;
        let (address, _) =
            self.enter(|mut store| allocator.copy_in(&mut store, bytes.as_ref()))??;
        Ok(address)
    }

    fn check_may_enter(&self) -> Result<()> {
        let StoreData { fused, native, .. } = self.caller.data();
        ensure!(
            matches!(self.nested, Nested::Returned),
            "the guest takes no more calls, because an earlier one has failed"
        );
        ensure!(
            is_in_host_fn(),
            "a host function can call its guest only on the thread on which the guest has called it"
        );
        ensure!(
            fused.instance.is_none(),
            "a component cannot be called from its own host function; return the values that it \
             needs, or call it once its own call has returned"
        );
        ensure!(
            native.is_reentrant(),
            "a guest that rustc has compiled can be called from a host function only if it imports \
             more than WASI; compile it with Cranelift"
        );
        Ok(())
    }

    /// Runs the guest's code, and keeps its error for [`Nested::into_result`].
    fn enter<R>(
        &mut self,
        call: impl FnOnce(StoreContextMut<'_, StoreData>) -> Result<R>,
    ) -> Result<R> {
        self.nested = Nested::Unfinished;
        match self.check_limits().and_then(|()| call(self.caller.as_context_mut())) {
            Ok(value) => {
                self.nested = Nested::Returned;
                Ok(value)
            }
            Err(error) => {
                // A guest that is stopped traps as if its stack were full.
                let cause = match self.caller.data().kernel.process().stop().check() {
                    Ok(()) => error.root_cause().to_string(),
                    Err(reason) => unwind_error(reason).to_string(),
                };
                self.nested = Nested::Failed(error);
                Err(format_err!("the call into the guest has failed: {cause}"))
            }
        }
    }

    /// Makes the tests that the guest's code can lack. A function that calls no other has none, and
    /// an export can even be a host function itself.
    fn check_limits(&self) -> Result<()> {
        let kernel = &self.caller.data().kernel;
        kernel.process().stop().check().map_err(unwind_error)?;
        let has_room = kernel.stack_used() < self.caller.engine().get_max_wasm_stack();
        if has_room { Ok(()) } else { Err(Trap::StackOverflow.into()) }
    }
}
