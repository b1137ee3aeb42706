//! Running a guest's handlers.
//!
//! The host never calls one. A pass gives the guest a function that does, between
//! two imports, [`begin`] and [`end`], and calls it from its polls and after its syscalls. So a
//! handler can leave by `longjmp`, with no frame of the host's in the way.

use thinwall_abi::Errno;
use thinwall_abi::layout::sigaction::SIG_DFL;
use thinwall_abi::layout::stack;

use crate::exit::{Exit, StopReason};
use crate::signal::{AltStack, SignalState, Signals};
use crate::sys::current::{
    Restart, {self},
};
use crate::sys::fields::Fields;
use crate::sys::guest_memory::GuestMemory;
use crate::sys::signals::{SigSet, bit, masks};

/// What a syscall returns to have the guest run its handlers, and then make the call again.
pub const RESTART: i64 = -512;

/// What a function that calls no other may use below its stack pointer.
const RED_ZONE: u32 = 128;

/// A `siginfo_t` and a `ucontext_t`, which is in turn rounded up to 16 bytes.
const INFO: u32 = 128;
const FRAME: u32 = INFO + 928;
/// The offset of `uc_sigmask`.
const CONTEXT_MASK: u32 = 280;

/// A call of a signal handler, for the guest to make. The default is none.
#[derive(Clone, Copy, Debug, Default)]
pub struct HandlerCall {
    /// How many parameters the handler has: 1, 3, or 0 if there is nothing to call.
    pub params: i32,
    /// The handler's place in the guest's table.
    pub handler: i32,
    /// Its first argument.
    pub signal: i32,
    /// Its second, the address of a `siginfo_t`.
    pub info: u32,
    /// Its third, the address of a `ucontext_t`.
    pub context: u32,
    /// The stack pointer to call it with.
    pub stack_pointer: u32,
    /// The mask to restore afterwards.
    pub mask: u64,
}

pub(crate) fn is_on(stack: &AltStack, pointer: u32) -> bool {
    // A full stack's pointer is at its base, and an empty one's at its end.
    pointer.wrapping_sub(stack.u32_at(stack::SP)) <= stack.u32_at(stack::LEN)
}

/// Takes a signal that is due, and blocks what its handler asks for.
pub(crate) fn begin(owner: &SignalState, memory: &GuestMemory<'_>, pointer: u32) -> HandlerCall {
    if current::thread_index(&owner.stop).is_none() {
        return HandlerCall::default();
    }
    current::clear_interrupt();
    let mut signals = owner.lock();
    let due = signals.state.actions.handled() & !signals.blocked();
    let Some(info) = signals.take(due) else {
        signals.end_wait();
        return HandlerCall::default();
    };

    let (signal, action) = (info.signal(), signals.action(info.signal()));
    let own = signals.own();
    let (blocked, stack) = (own.blocked, own.alternate_stack);
    let restored = own.saved.take().unwrap_or(blocked);
    let deferred = if action.has(libc::SA_NODEFER) { 0 } else { bit(signal) };
    signals.block_exactly(blocked | action.mask() | deferred);
    if action.has(libc::SA_RESETHAND) {
        signals.state.actions.set(signal, action.with_handler(SIG_DFL));
    }
    drop(signals);

    let top = match stack.filter(|stack| action.has(libc::SA_ONSTACK) && !is_on(stack, pointer)) {
        // A module without a shadow stack gets none.
        _ if pointer == 0 => 0,
        Some(stack) => stack.u32_at(stack::SP).wrapping_add(stack.u32_at(stack::LEN)) & !15,
        None => pointer.wrapping_sub(RED_ZONE) & !15,
    };
    let call = HandlerCall {
        params: 3,
        handler: action.handler(),
        signal,
        stack_pointer: top,
        mask: restored,
        ..HandlerCall::default()
    };
    if !action.has(libc::SA_SIGINFO) {
        return HandlerCall { params: 1, ..call };
    } else if pointer == 0 {
        return call;
    }
    let (mut frame, start) = ([0; FRAME as usize], top.wrapping_sub(FRAME));
    frame.put(0, info.whole());
    frame.put((INFO + CONTEXT_MASK) as usize, restored.to_le_bytes());
    if memory.write(start, &frame).is_err() {
        owner.stop.record(StopReason::Exit(Exit::Signal(libc::SIGSEGV)));
    }
    HandlerCall { info: start, context: start.wrapping_add(INFO), stack_pointer: start, ..call }
}

/// Restores the mask once a handler has returned.
pub(crate) fn end(owner: &SignalState, memory: &GuestMemory<'_>, context: u32, mask: SigSet) {
    let mut mask = mask.to_le_bytes();
    // As on Linux, a handler can change the mask that is restored.
    if context != 0 && memory.read(context.wrapping_add(CONTEXT_MASK), &mut mask).is_err() {
        owner.stop.record(StopReason::Exit(Exit::Signal(libc::SIGSEGV)));
    }
    owner.lock().block_exactly(SigSet::from_le_bytes(mask));
}

/// What the guest gets from a syscall that has failed: the error, or [`RESTART`].
///
/// Call it only on a thread that was started for the guest.
#[cold]
pub(crate) fn after_failure(owner: &SignalState, errno: Errno) -> i64 {
    let raised = match errno {
        Errno::EINTR if restarts(owner) => return RESTART,
        Errno::EPIPE => Some(libc::SIGPIPE),
        Errno::EFBIG => Some(libc::SIGXFSZ),
        _ => None,
    };
    // Where the guest shares its process, the real signal is blocked, and so still pending.
    if let Some(signal) =
        raised.filter(|signal| !owner.lock().state.actions.is_real && masks::take_pending(*signal))
    {
        let mut signals = owner.lock();
        let own = signals.own_thread();
        let _ = signals.send(own, super::SigInfo::from_here(signal, libc::SI_USER));
    }
    -i64::from(errno.number())
}

fn restarts(owner: &SignalState) -> bool {
    let (restart, mut signals) = (current::take_restart(), owner.lock());
    let Some(restart) = restart.filter(|_| signals.state.has_polls) else {
        signals.end_wait();
        return false;
    };
    // The polls after this call must run, if only to let the next one start.
    current::set_interrupt();
    match signals.claim() {
        // Another thread has had the signal ignored meanwhile.
        None => {
            signals.end_wait();
            true
        }
        // To wait again would be to miss what the handler was waited for to do.
        Some(_) if signals.own().saved.is_some() => false,
        Some(signal) => {
            restart == Restart::Always
                || restart == Restart::IfAsked && signals.action(signal).has(libc::SA_RESTART)
        }
    }
}

impl Signals<'_> {
    /// The next signal whose handler the caller will run, which no other thread can now take.
    fn claim(&mut self) -> Option<i32> {
        let due = self.state.actions.handled() & !self.blocked();
        if self.own().pending.peek(due).is_none() {
            let info = self.take_shared(due)?;
            self.own().pending.push(info, true).ok()?;
        }
        self.own().pending.peek(due)
    }
}
