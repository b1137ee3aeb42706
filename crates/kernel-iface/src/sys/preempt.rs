//! Stops Wasm code from a signal handler on its own thread.
//!
//! The handler raises the store's stack limit above any stack. Wasmtime tests that limit at the
//! entry of every function that calls another, so the next such call traps. If the thread is in
//! the middle of a function, the handler also makes it call one at once: the
//! [check](reserved::CHECK) that ends each rewritten module. Wasmtime then unwinds as from any
//! trap. Anywhere else the thread is left to go on, and the signal is [repeated](crate::stop).
//!
//! # Safety
//!
//! Wasmtime has no API for this. The layouts of `VMFuncRef`, `VMContext` and `VMStoreContext`
//! come from `wasmtime-environ`, as they do for its own compiler. A module's text is taken to
//! start with its functions, in order, which a test compares with `Module::functions`.
//!
//! A [`Code`] exists only within [`with_code`], which borrows its store. Signal handlers use this
//! module, and nothing that they call allocates or locks.
//!
//! Compiled code holds no lock and owns nothing of the host's, so it can be left between any two
//! instructions. The guest's own state is then half-written, and it is not run again.

use std::cell::Cell;
use std::ops::Range;
use std::{iter, ptr};

use thinwall_rewrite::reserved;
use wasmtime::{AsContextMut, Func, Instance, StoreContextMut};
use wasmtime_environ::{HostPtr, PtrSize};

use super::arch;
use crate::stop::StopState;

/// The stack limit of a store that runs no code.
const IDLE: usize = usize::MAX;
/// One that no stack is above. A frame's size is added to it, which must not overflow.
const UNREACHABLE: usize = usize::MAX / 2;

/// An instance that can be stopped while it computes.
#[derive(Clone, Copy)]
pub(crate) struct Preemptible {
    instance: Instance,
    check: Func,
}

impl Preemptible {
    /// `None` if the instance's module has not been rewritten for this.
    pub(crate) fn new(mut store: impl AsContextMut, instance: Instance) -> Option<Self> {
        // A module that was never rewritten can export anything under this name.
        let check = instance.get_typed_func::<i32, ()>(&mut store, reserved::CHECK).ok()?;
        Some(Self { instance, check: *check.func() })
    }

    fn code<T>(self, store: &mut StoreContextMut<'_, T>) -> Option<Code> {
        let text = self.instance.module(&*store).text().as_ptr_range();
        let (function, layout) = (self.check.to_raw(&mut *store).addr(), HostPtr.vm_func_ref());
        // SAFETY: see the module's comment.
        unsafe {
            let check = field(function, layout.wasm_call()).read();
            // Only the function of an instance has a `VMContext`.
            (text.start.addr()..text.end.addr()).contains(&check).then(|| {
                let context = field(function, layout.vmctx()).read();
                let store = field(context, HostPtr.vmctx_store_context()).read();
                Code { functions: text.start.addr()..check, context, store }
            })
        }
    }
}

/// A word of one of Wasmtime's structs.
fn field(base: usize, offset: u8) -> *mut usize {
    ptr::with_exposed_provenance_mut(base + usize::from(offset))
}

/// The addresses of a [`Preemptible`].
struct Code {
    /// It ends where the check starts.
    functions: Range<usize>,
    /// The instance's `VMContext`.
    context: usize,
    /// Its `VMStoreContext`.
    store: usize,
}

/// A stretch of a thread's work that is done for one guest.
struct Scope<'a> {
    stop: &'a StopState,
    code: &'a [Option<Code>],
    outer: *const Scope<'static>,
}

thread_local! {
    static INNERMOST: Cell<*const Scope<'static>> = const { Cell::new(ptr::null()) };
}

/// Calls `f`, in which the stop signal ends any code of these instances once their guest has ended.
pub(crate) fn with_code<T, R, const N: usize>(
    mut store: StoreContextMut<'_, T>,
    stop: &StopState,
    instances: [Option<Preemptible>; N],
    f: impl FnOnce(StoreContextMut<'_, T>) -> R,
) -> R {
    let code = instances.map(|instance| instance?.code(&mut store));
    enter(stop, &code, || f(store))
}

/// Calls `f`, which runs no code of the guest's, but may ask whether that [`is_stopping`].
pub(crate) fn without_code<R>(stop: &StopState, f: impl FnOnce() -> R) -> R {
    enter(stop, &[], f)
}

fn enter<R>(stop: &StopState, code: &[Option<Code>], f: impl FnOnce() -> R) -> R {
    struct Leave(*const Scope<'static>);

    impl Drop for Leave {
        fn drop(&mut self) {
            set_innermost(self.0);
        }
    }

    let scope = Scope { stop, code, outer: INNERMOST.get() };
    let _leave = Leave(scope.outer);
    set_innermost((&raw const scope).cast());
    f()
}

/// A handler finds the scope complete for as long as it can find it at all.
fn set_innermost(scope: *const Scope<'static>) {
    use std::sync::atomic::{Ordering, compiler_fence};

    compiler_fence(Ordering::SeqCst);
    INNERMOST.set(scope);
    compiler_fence(Ordering::SeqCst);
}

/// From the inside out. The references must not outlive the caller.
fn scopes<'a>() -> impl Iterator<Item = &'a Scope<'a>> {
    // SAFETY: a scope is linked only while `enter` has it on this thread's stack.
    let scope = |pointer: *const Scope<'static>| unsafe { pointer.as_ref() };
    iter::successors(scope(INNERMOST.get()), move |inner| scope(inner.outer))
}

/// Whether the guest that this thread works for is being stopped. If so, a syscall that blocks
/// fails with `EINTR`, and must not be made again.
pub fn is_stopping() -> bool {
    scopes().next().is_some_and(|scope| scope.stop.is_stopping())
}

/// Has each guest on this thread that has ended trap at its next check.
pub(super) fn raise_stack_limits() {
    let ended = scopes().filter(|scope| scope.stop.check().is_err());
    for code in ended.flat_map(|scope| scope.code.iter().flatten()) {
        let limit = field(code.store, HostPtr.vm_store_context().stack_limit());
        // SAFETY: see the module's comment. Wasmtime puts `IDLE` back when its call returns.
        unsafe {
            if limit.read_volatile() != IDLE {
                limit.write_volatile(UNREACHABLE);
            }
        }
    }
}

/// The same, and if the thread is in such a guest's code, has it trap now.
///
/// # Safety
///
/// `context` must be what Linux gave the running handler.
pub(super) unsafe fn preempt(context: &mut libc::ucontext_t) {
    raise_stack_limits();
    // SAFETY: it points into the context.
    let (pc, fp) = (unsafe { arch::program_counter(context).read() }, arch::frame_pointer(context));
    for scope in scopes().filter(|scope| scope.stop.check().is_err()) {
        if let Some(code) = scope.code_at(pc)
            && let Some(entry) = scope.entry_frame(code, pc, fp)
        {
            // SAFETY: the check has this type. With the entry as its caller, Wasmtime's backtrace
            // meets no frame that is half made.
            return unsafe { arch::call(context, code.functions.end, code.context, entry, hang) };
        }
    }
}

/// Where a forged check returns to. Its module could as well have looped.
extern "C" fn hang() -> ! {
    loop {
        std::hint::spin_loop();
    }
}

impl Scope<'_> {
    fn code_at(&self, pc: usize) -> Option<&Code> {
        self.code.iter().flatten().find(|code| code.functions.contains(&pc))
    }

    /// The frame by which the host has entered the store, if no other call of the host's lies
    /// between that and the frame at `fp`.
    ///
    /// All instances of a module share its code. So a host function of the stopped guest may be
    /// running the same code for another, which must not be harmed.
    fn entry_frame(&self, code: &Code, mut pc: usize, mut fp: usize) -> Option<usize> {
        let layout = HostPtr.vm_store_context();
        let [entry, exit] = [layout.last_wasm_entry_fp(), layout.last_wasm_exit_trampoline_fp()]
            // SAFETY: see the module's comment.
            .map(|offset| unsafe { field(code.store, offset).read_volatile() });
        while fp < entry {
            // Wasmtime does not clear `exit`, so a function's frame may have taken that place.
            if fp == exit && self.code_at(pc).is_none() {
                return None;
            }
            let (mut record, at) = ([0_usize; 2], ptr::with_exposed_provenance(fp));
            // SAFETY: the record has the room, and a fault is recovered.
            let is_read =
                unsafe { arch::copy(record.as_mut_ptr().cast(), at, size_of_val(&record)) };
            if !is_read || record[0] <= fp {
                return None;
            }
            [fp, pc] = record;
        }
        (fp == entry && entry != 0).then_some(entry)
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
