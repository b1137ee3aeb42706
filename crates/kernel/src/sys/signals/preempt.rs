//! Stops Wasm code from a signal handler on its own thread.
//!
//! Each thread keeps a list of the guests that it is working for, with their [`Code`]. For each
//! guest that has ended, the handler asks that code to trap. A thread that is not in such code is
//! left to go on, and the stop signal is [repeated](crate::stop).
//!
//! # Safety
//!
//! A [`Scope`] is in the list only while [`with_code`] has it on the stack. Signal handlers use
//! this module, and nothing that they call allocates or locks.

use std::cell::Cell;
use std::{iter, mem, ptr};

use crate::backend::{Code, Frame};
use crate::sys::{StopWord, arch};

/// A stretch of a thread's work that is done for one guest.
struct Scope<'a> {
    stop: &'a StopWord,
    code: Option<&'a dyn Code>,
    outer: *const Scope<'static>,
}

thread_local! {
    static INNERMOST: Cell<*const Scope<'static>> = const { Cell::new(ptr::null()) };
}

/// Calls `f`, during which the stop signal makes `code` trap if its guest has ended. Without
/// `code`, `f` can still ask whether the guest [`is_stopping`].
pub fn with_code<R>(stop: &StopWord, code: Option<&dyn Code>, f: impl FnOnce() -> R) -> R {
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

/// Sets the head of this thread's list. The fences ensure that any scope which a signal handler can
/// find is complete.
fn set_innermost(scope: *const Scope<'static>) {
    use std::sync::atomic::{Ordering, compiler_fence};

    compiler_fence(Ordering::SeqCst);
    INNERMOST.set(scope);
    compiler_fence(Ordering::SeqCst);
}

/// This thread's scopes, from the inside out. The references must not outlive the caller.
#[inline]
fn scopes<'a>() -> impl Iterator<Item = &'a Scope<'a>> {
    // SAFETY: a scope is linked only while `with_code` has it on this thread's stack.
    let scope = |pointer: *const Scope<'static>| unsafe { pointer.as_ref() };
    iter::successors(scope(INNERMOST.get()), move |inner| scope(inner.outer))
}

/// Whether the guest that this thread works for is being stopped. If so, a syscall that blocks
/// fails with `EINTR`, and must not be made again.
#[inline]
pub fn is_stopping() -> bool {
    scopes().next().is_some_and(|scope| scope.stop.is_stopping())
}

/// The code of each guest on this thread that has ended.
fn ended_code<'a>() -> impl Iterator<Item = &'a dyn Code> {
    scopes().filter(|scope| scope.stop.check().is_err()).filter_map(|scope| scope.code)
}

/// Has each guest on this thread that has ended trap at its next call.
pub(super) fn trap_at_next_call() {
    ended_code().for_each(Code::trap_at_next_call);
}

/// As [`trap_at_next_call`], and has the thread trap now if it is in an ended guest's code.
///
/// # Safety
///
/// `context` must be what Linux gave the running handler.
pub(super) unsafe fn preempt(context: &mut libc::ucontext_t) {
    trap_at_next_call();
    // SAFETY: it points into the context.
    let pc = unsafe { arch::program_counter(context).read() };
    let innermost = Frame { pc, fp: arch::frame_pointer(context) };
    if let Some(call) = ended_code().find_map(|code| code.trap_now(&mut frames(innermost))) {
        // SAFETY: the promise of `Code`.
        unsafe { arch::call(context, call, hang) };
    }
}

/// Has the thread trap if the fault is that of the code which it runs now. Returns whether it is.
///
/// # Safety
///
/// `context` must be what Linux gave the running handler, for a fault at `pc` on `address`.
pub(super) unsafe fn trap_for_fault(
    context: &mut libc::ucontext_t,
    pc: usize,
    address: usize,
) -> bool {
    let call = scopes().next().and_then(|scope| scope.code?.trap_for_fault(pc, address));
    // SAFETY: the promise of `Code`.
    call.map(|call| unsafe { arch::call(context, call, hang) }).is_some()
}

/// Walks a stack by its frame pointers, for as long as they lead upwards. No frame is read before
/// it is asked for.
fn frames(innermost: Frame) -> impl Iterator<Item = Frame> {
    let mut inner = innermost.fp;
    let callers = iter::from_fn(move || {
        let mut record = [0_usize; 2];
        let at = ptr::with_exposed_provenance(inner);
        // SAFETY: the record has the room, and a fault is recovered.
        let is_read = unsafe { arch::copy(record.as_mut_ptr().cast(), at, size_of_val(&record)) };
        let [fp, pc] = record;
        (is_read && fp > mem::replace(&mut inner, fp)).then_some(Frame { pc, fp })
    });
    iter::once(innermost).chain(callers)
}

/// Where a `TrapCall` returns to if it does not trap. Spinning gives such a module nothing new,
/// since it could have looped by itself.
extern "C" fn hang() -> ! {
    loop {
        std::hint::spin_loop();
    }
}
