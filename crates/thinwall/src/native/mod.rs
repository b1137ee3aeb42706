//! Runs code that rustc has compiled, inside an ordinary instance.
//!
//! The instance is one of a *stub*, which `thinwall-translate` makes along with the [`Library`].
//! This module gives the stub its own imports, by the [`protocol`].

mod bytes;
mod call;
mod library;

use std::cell::Cell;
use std::sync::Arc;

use thinwall_kernel::stop::StopState;
use thinwall_translate::{Trap, protocol};
use wasmtime::{Caller, Extern, Linker, Result};

use self::call::Machine;
pub use self::library::Library;

/// The part of a store's data that belongs to one instance of a library.
#[derive(Default)]
pub struct NativeInstance {
    stop: Arc<StopState>,
    /// Made when the stub first needs it, so other guests pay nothing.
    machine: Option<Machine>,
}

impl NativeInstance {
    /// For the guest that `stop` ends.
    pub(crate) fn new(stop: Arc<StopState>) -> Self {
        Self { stop, machine: None }
    }

    /// Whether an import may call the instance. That of a module without a library always may.
    pub(crate) fn is_reentrant(&self) -> bool {
        self.machine.as_ref().is_none_or(Machine::is_reentrant)
    }
}

/// Finds the [`NativeInstance`] in a store's data.
pub trait Get<T>: Fn(&mut T) -> &mut NativeInstance + Copy + Send + Sync + 'static {}

impl<T, F: Fn(&mut T) -> &mut NativeInstance + Copy + Send + Sync + 'static> Get<T> for F {}

impl Library {
    /// Defines the stub's own imports.
    ///
    /// # Safety
    ///
    /// Only this library's stub may get them, and each instance needs its own `NativeInstance`.
    /// The memory must never move. If the library does not check its accesses, the memory must
    /// start 8 GiB that are reserved for it.
    #[expect(unsafe_code, reason = "runs native code")]
    pub unsafe fn add_to_linker<T: 'static>(
        self: &Arc<Self>,
        linker: &mut Linker<T>,
        get: impl Get<T>,
    ) -> Result<()> {
        // This installs the handler that makes a trap of a fault.
        thinwall_kernel::run::init()?;
        let [for_put, for_start] = [self, self].map(Arc::clone);
        let put = move |mut caller: Caller<'_, T>, value: u64, slot: u32| {
            for_put.machine(&mut caller, get).slots()[slot as usize].set(value);
        };
        let start = move |mut caller: Caller<'_, T>, entry: u32| {
            let max_stack = caller.engine().get_max_wasm_stack();
            for_start.machine(&mut caller, get).start(entry, max_stack)
        };
        let resume = move |mut caller: Caller<'_, T>, pages: u32, first: u64| {
            let machine = started(&mut caller, get);
            machine.slots()[0].set(first);
            let request = machine.resume(pages).map_err(error)?;
            let carried: &[_; protocol::CARRIED as usize] =
                machine.slots().first_chunk().expect("a library has these");
            let [a, b, c, d, e, f, g, h, i] = carried.each_ref().map(Cell::get);
            Ok((request, a, b, c, d, e, f, g, h, i))
        };
        let read = move |mut caller: Caller<'_, T>, slot: u32| {
            started(&mut caller, get).slots()[slot as usize].get()
        };
        linker
            .func_wrap(protocol::MODULE, protocol::PUT, put)?
            .func_wrap(protocol::MODULE, protocol::START, start)?
            .func_wrap(protocol::MODULE, protocol::RESUME, resume)?
            .func_wrap(protocol::MODULE, protocol::GET, read)?;
        Ok(())
    }

    /// The caller's machine, which the first call makes.
    fn machine<'a, T>(
        self: &Arc<Self>,
        caller: &'a mut Caller<'_, T>,
        get: impl Get<T>,
    ) -> &'a mut Machine {
        if get(caller.data_mut()).machine.is_none() {
            let memory = caller.get_export(protocol::MEMORY).and_then(Extern::into_memory);
            let base = memory.map_or(std::ptr::dangling_mut(), |memory| memory.data_ptr(&*caller));
            let instance = get(caller.data_mut());
            instance.machine =
                Some(Machine::new(Arc::clone(self), Arc::clone(&instance.stop), base));
        }
        started(caller, get)
    }
}

fn started<'a, T>(caller: &'a mut Caller<'_, T>, get: impl Get<T>) -> &'a mut Machine {
    get(caller.data_mut()).machine.as_mut().expect("the stub starts a call first")
}

/// The error that Wasmtime gives for the same trap.
#[cold]
fn error(trap: Trap) -> wasmtime::Error {
    match trap {
        Trap::Unreachable => wasmtime::Trap::UnreachableCodeReached,
        Trap::MemoryOutOfBounds => wasmtime::Trap::MemoryOutOfBounds,
        Trap::TableOutOfBounds => wasmtime::Trap::TableOutOfBounds,
        Trap::IndirectCallToNull => wasmtime::Trap::IndirectCallToNull,
        Trap::BadSignature => wasmtime::Trap::BadSignature,
        Trap::IntegerOverflow => wasmtime::Trap::IntegerOverflow,
        Trap::IntegerDivisionByZero => wasmtime::Trap::IntegerDivisionByZero,
        Trap::BadConversionToInteger => wasmtime::Trap::BadConversionToInteger,
        Trap::StackOverflow => wasmtime::Trap::StackOverflow,
        Trap::OutOfMemory => wasmtime::Trap::AllocationTooLarge,
        Trap::Stopped => wasmtime::Trap::Interrupt,
    }
    .into()
}
