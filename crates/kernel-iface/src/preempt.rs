//! Stops Wasmtime's code from a signal handler on its own thread.
//!
//! The handler raises the store's stack limit above any stack. Wasmtime tests that limit at the
//! entry of every function that calls another, so the next such call traps. If the thread is in the
//! middle of a function, the kernel also makes it call one at once: the [check](reserved::CHECK)
//! that ends each rewritten module. Wasmtime then unwinds as from any trap.
//!
//! # Safety
//!
//! Wasmtime has no API for this. The layouts of `VMFuncRef`, `VMContext` and `VMStoreContext`
//! come from `wasmtime-environ`, as they do for its own compiler. A module's text is taken to
//! start with its functions, in order, which a test compares with `Module::functions`.
//!
//! An [`InstanceCode`] exists only within [`with_code`], which borrows its store.
//!
//! Compiled code holds no lock and owns nothing of the host's, so it can be left between any two
//! instructions. The guest's own state is then half-written, and it is not run again.
#![expect(unsafe_code, reason = "reads and writes Wasmtime's own structs")]

use std::ops::Range;
use std::{iter, ptr};

use thinwall_kernel::backend::{Code, Frame, TrapCall};
use thinwall_kernel::stop::{self, StopState};
use thinwall_rewrite::reserved;
use wasmtime::{AsContextMut, Func, Instance, StoreContextMut};
use wasmtime_environ::{HostPtr, PtrSize};

/// The stack limit of a store that runs no code.
const IDLE: usize = usize::MAX;
/// A stack limit that no stack is above. A frame's size is added to it, which must not overflow.
const UNREACHABLE: usize = usize::MAX / 2;

/// An instance that can be stopped while it computes.
#[derive(Clone, Copy)]
pub(crate) struct Preemptible {
    instance: Instance,
    /// The instance's [check](reserved::CHECK), which traps once the stack limit has been raised.
    check: Func,
}

impl Preemptible {
    /// Finds the instance's check. Returns `None` if no pass has added one to its module.
    pub(crate) fn new(mut store: impl AsContextMut, instance: Instance) -> Option<Self> {
        // A module that was never rewritten can export anything under this name.
        let check = instance.get_typed_func::<i32, ()>(&mut store, reserved::CHECK).ok()?;
        Some(Self { instance, check: *check.func() })
    }

    /// Reads the addresses that the signal handler needs. Returns `None` if the check is not a
    /// function of this module.
    fn code<T>(self, store: &mut StoreContextMut<'_, T>) -> Option<InstanceCode> {
        let text = self.instance.module(&*store).text().as_ptr_range();
        let function = self.check.to_raw(&mut *store).addr();
        let layout = HostPtr.vm_func_ref();
        // SAFETY: see the module's comment.
        unsafe {
            let check = field(function, layout.wasm_call()).read();
            // Only the function of an instance has a `VMContext`.
            (text.start.addr()..text.end.addr()).contains(&check).then(|| {
                let context = field(function, layout.vmctx()).read();
                let store = field(context, HostPtr.vmctx_store_context()).read();
                InstanceCode { functions: text.start.addr()..check, context, store }
            })
        }
    }
}

/// A word of one of Wasmtime's structs.
fn field(base: usize, offset: u8) -> *mut usize {
    ptr::with_exposed_provenance_mut(base + usize::from(offset))
}

/// The addresses that the signal handler needs to stop a [`Preemptible`].
struct InstanceCode {
    /// The machine code of the module's functions, up to the start of the check.
    functions: Range<usize>,
    /// The instance's `VMContext`.
    context: usize,
    /// Its `VMStoreContext`.
    store: usize,
}

/// The code of a guest and of the layer that is linked to it, which share a store.
struct StoreCode([Option<InstanceCode>; 2]);

/// Calls `f`. While it runs, the stop signal ends any code of `instances`, once `stop` says that
/// their guest has ended.
pub(crate) fn with_code<T, R>(
    mut store: StoreContextMut<'_, T>,
    stop: &StopState,
    instances: [Option<Preemptible>; 2],
    f: impl FnOnce(StoreContextMut<'_, T>) -> R,
) -> R {
    let code = StoreCode(instances.map(|instance| instance?.code(&mut store)));
    stop::with_code(stop, Some(&code), || f(store))
}

impl StoreCode {
    fn at(&self, pc: usize) -> Option<&InstanceCode> {
        self.0.iter().flatten().find(|code| code.functions.contains(&pc))
    }
}

// SAFETY: nothing here allocates or locks. The check takes an `i32`, and with the store's entry
// frame as its caller, Wasmtime's backtrace meets no frame that is half made.
unsafe impl Code for StoreCode {
    fn trap_at_next_call(&self) {
        for code in self.0.iter().flatten() {
            let limit = field(code.store, HostPtr.vm_store_context().stack_limit());
            // SAFETY: see the module's comment. Wasmtime puts `IDLE` back when its call returns.
            unsafe {
                if limit.read_volatile() != IDLE {
                    limit.write_volatile(UNREACHABLE);
                }
            }
        }
    }

    /// Returns the call of the check that the interrupted thread is to make, if it is in this
    /// store's code.
    ///
    /// All instances of a module share its code, so a host function of the stopped guest may be
    /// running the same code for another guest, which must not be harmed. So no call of the host's
    /// may lie between the interrupted frame and the frame by which the store was entered.
    fn trap_now(&self, frames: &mut dyn Iterator<Item = Frame>) -> Option<TrapCall> {
        let innermost = frames.next()?;
        let code = self.at(innermost.pc)?;
        let layout = HostPtr.vm_store_context();
        let [entry, exit] = [layout.last_wasm_entry_fp(), layout.last_wasm_exit_trampoline_fp()]
            // SAFETY: see the module's comment.
            .map(|offset| unsafe { field(code.store, offset).read_volatile() });
        // Wasmtime does not clear `exit`, so a function's frame may have taken that place.
        let is_host_call = |frame: &Frame| frame.fp == exit && self.at(frame.pc).is_none();
        let mut frames = iter::once(innermost).chain(frames);
        let last = frames.find(|frame| frame.fp >= entry || is_host_call(frame))?;
        let (function, context) = (code.functions.end, code.context);
        let call = TrapCall { function, context, caller: entry, stack: None };
        (last.fp == entry && entry != 0).then_some(call)
    }
}

#[cfg(test)]
mod tests {
    use wasmtime::{Engine, Module, Store};

    use super::*;

    #[test]
    fn the_code_that_is_interrupted_is_that_of_the_modules_functions() {
        let text = r#"(module (memory 1) (table 1 funcref) (global (mut funcref) (ref.func $grow))
            (func $grow (export "grow") (drop (memory.grow (i32.const 1))))
            (func (export "spin") (loop (br 0))))"#;
        let wasm = thinwall_rewrite::Rewriter::new().rewrite(&wat::parse_str(text).unwrap());
        let module = Module::new(&Engine::default(), wasm.unwrap()).unwrap();
        let mut store = Store::new(module.engine(), ());
        let instance = Instance::new(&mut store, &module, &[]).unwrap();
        let preemptible = Preemptible::new(&mut store, instance).unwrap();
        let code = preemptible.code(&mut store.as_context_mut()).unwrap();

        let (mut end, functions) = (0, Vec::from_iter(module.functions()));
        for function in &functions {
            assert_eq!(function.offset, usize::next_multiple_of(end, 32).min(function.offset));
            end = function.offset + function.len;
        }
        let start = module.text().as_ptr().addr();
        assert_eq!(code.functions, start..start + functions.last().unwrap().offset);
        let limit = field(code.store, HostPtr.vm_store_context().stack_limit());
        // SAFETY: the store is alive.
        assert_eq!(unsafe { limit.read() }, IDLE);
    }
}
