//! Running a guest's signal handlers.
//!
//! The host never calls a handler. A pass gives the guest a function that does, between calls of
//! two imports, [`begin`] and [`end`]. The guest calls that function from its polls and after its
//! syscalls. So a handler can leave by `longjmp`, with no frame of the host's in the way.

use thinwall_abi::layout::{SIG_DFL, Sigaction, Siginfo, SiginfoHead, Sigset, Stack};
use thinwall_abi::{Errno, Layout};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

use crate::exit::{Exit, StopReason};
use crate::signal::{SignalState, Signals, whole_info};
use crate::sys::current::{self, Restart};
use crate::sys::guest_memory::GuestMemory;
use crate::sys::signals::{bit, masks};

/// What a syscall returns to have the guest run its handlers, and then make the call again.
pub const RESTART: i64 = -512;

/// The bytes below the stack pointer that a leaf function may use, and so a handler must not.
const RED_ZONE: u32 = 128;

/// What a handler with `SA_SIGINFO` finds on its stack: a `siginfo_t`, and a `ucontext_t` of which
/// only the mask is filled in. Its size is a multiple of 16.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct HandlerFrame {
    info: Siginfo,
    before_mask: [u8; CONTEXT_MASK as usize],
    uc_sigmask: Sigset,
    after_mask: [u8; 640],
}

/// The offset of `uc_sigmask` in a `ucontext_t`.
const CONTEXT_MASK: u32 = 280;

/// A call of a signal handler, for the guest to make. The default means that none is due.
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

/// Whether a stack pointer lies on this alternate stack.
pub(crate) fn is_on(stack: &Stack, pointer: u32) -> bool {
    // A full stack's pointer is at its base, and an empty one's at its end.
    pointer.wrapping_sub(stack.ss_sp) <= stack.ss_size
}

/// Takes a signal that is due, blocks what its action asks for, and returns the call of its
/// handler. `pointer` is the shadow stack's pointer, or 0 if the module has none. `translate`
/// turns the signal's details into the guest's.
pub(crate) fn begin(
    owner: &SignalState,
    memory: &GuestMemory<'_>,
    pointer: u32,
    translate: impl FnOnce(SiginfoHead) -> SiginfoHead,
) -> HandlerCall {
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

    let signal = info.si_signo;
    let action = signals.action(signal);
    let has = |flag| action.sa_flags & flag != 0;
    let own = signals.own();
    let blocked = own.blocked;
    let stack = own.alternate_stack;
    let restored = own.saved.take().unwrap_or(blocked);
    let deferred = if has(libc::SA_NODEFER) { 0 } else { bit(signal) };
    signals.block_exactly(blocked | action.sa_mask | deferred);
    if has(libc::SA_RESETHAND) {
        signals.state.actions.set(signal, Sigaction { sa_handler: SIG_DFL, ..action });
    }
    drop(signals);

    let top = match stack.filter(|stack| has(libc::SA_ONSTACK) && !is_on(stack, pointer)) {
        // A module without a shadow stack gets none.
        _ if pointer == 0 => 0,
        Some(stack) => stack.ss_sp.wrapping_add(stack.ss_size) & !15,
        None => pointer.wrapping_sub(RED_ZONE) & !15,
    };
    let call = HandlerCall {
        params: 3,
        handler: action.sa_handler,
        signal,
        stack_pointer: top,
        mask: restored,
        ..HandlerCall::default()
    };
    if !has(libc::SA_SIGINFO) {
        return HandlerCall { params: 1, ..call };
    } else if pointer == 0 {
        return call;
    }
    let frame = HandlerFrame {
        info: whole_info(translate(info)),
        uc_sigmask: restored,
        ..HandlerFrame::new_zeroed()
    };
    let start = top.wrapping_sub(size_of_val(&frame).try_into().expect("the frame is small"));
    if memory.write(start, frame.as_bytes()).is_err() {
        owner.stop.record(StopReason::Exit(Exit::Signal(libc::SIGSEGV)));
    }
    HandlerCall {
        info: start,
        context: start.wrapping_add(Layout::Siginfo.size()),
        stack_pointer: start,
        ..call
    }
}

/// Queues the signal of a fault at `address` for this thread, if the guest has a handler for it and
/// does not block it. Returns whether it has.
pub(crate) fn raise_fault(owner: &SignalState, signal: i32, address: u32) -> bool {
    let mut signals = owner.lock();
    // `FPE_INTDIV`; or `SEGV_ACCERR`, `BUS_ADRERR` and `ILL_ILLOPN`.
    let code = if signal == libc::SIGFPE { 1 } else { 2 };
    // `si_addr` has the place of `si_pid`.
    let info = SiginfoHead { si_pid: address.cast_signed(), ..super::info(signal, code) };
    signals.state.actions.handled() & !signals.blocked() & bit(signal) != 0
        && signals.own().pending.push(info, true).is_ok()
}

/// Restores the mask once a handler has returned.
pub(crate) fn end(owner: &SignalState, memory: &GuestMemory<'_>, context: u32, mut mask: Sigset) {
    // As on Linux, a handler can change the mask that is restored.
    if context != 0 && memory.read(context.wrapping_add(CONTEXT_MASK), mask.as_mut_bytes()).is_err()
    {
        owner.stop.record(StopReason::Exit(Exit::Signal(libc::SIGSEGV)));
    }
    owner.lock().block_exactly(mask);
}

/// What the guest gets from a syscall that has failed: the error, or [`RESTART`].
///
/// This also passes on the `SIGPIPE` or `SIGXFSZ` that the syscall has raised. Call it only on a
/// thread that was started for the guest.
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
        let _ = signals.send(own, super::info_from_self(signal, libc::SI_USER));
    }
    -i64::from(errno.number())
}

/// Whether a syscall that has failed with `EINTR` is to be made again after the handlers.
fn restarts(owner: &SignalState) -> bool {
    let restart = current::take_restart();
    let mut signals = owner.lock();
    let Some(restart) = restart.filter(|_| signals.state.has_polls) else {
        signals.end_wait();
        return false;
    };
    // The polls after this call must run, if only to clear the interrupt word for the next call.
    current::set_interrupt();
    match signals.claim() {
        // Another thread has had the signal ignored meanwhile.
        None => {
            signals.end_wait();
            true
        }
        // A call with its own mask, such as `ppoll`, waits for a handler to run. If it waited
        // again, the guest would miss what the handler has done.
        Some(_) if signals.own().saved.is_some() => false,
        Some(signal) => {
            restart == Restart::Always
                || restart == Restart::IfAsked
                    && signals.action(signal).sa_flags & libc::SA_RESTART != 0
        }
    }
}

impl Signals<'_> {
    /// Returns the next signal whose handler the caller will run. The signal moves to the caller's
    /// own queue, so that no other thread can take it.
    fn claim(&mut self) -> Option<i32> {
        let due = self.state.actions.handled() & !self.blocked();
        if self.own().pending.peek(due).is_none() {
            let info = self.take_shared(due)?;
            self.own().pending.push(info, true).ok()?;
        }
        self.own().pending.peek(due)
    }
}
