//! Running a guest's handlers.
//!
//! The host never calls one. A pass gives the guest a function that does, between
//! the two imports here, and calls it from its polls and after its syscalls. So a
//! handler can leave by `longjmp`, with no frame of the host's in the way.

use thinwall_abi::Errno;
use thinwall_abi::layout::sigaction::SIG_DFL;
use thinwall_abi::layout::stack;
use thinwall_rewrite::reserved::{MODULE, RESTART, SIGNAL_BEGIN, SIGNAL_END};
use wasmtime::{AsContextMut, Caller, Linker, Result};

use super::{AltStack, SigSet, Signals, bit};
use crate::entry::{Entered, Get};
use crate::exit::StopReason;
use crate::fields::Fields;
use crate::kernel::Process;
use crate::sys::current::{self, Restart};
use crate::sys::memory::{GuestMemory, Stored};
use crate::{Exit, sys};

pub(crate) const NAMES: [&str; 2] = [SIGNAL_BEGIN, SIGNAL_END];

/// What a function that calls no other may use below its stack pointer.
const RED_ZONE: u32 = 128;

/// A `siginfo_t` and a `ucontext_t`, which is in turn rounded up to 16 bytes.
const INFO: u32 = 128;
const FRAME: u32 = INFO + 928;
/// The offset of `uc_sigmask`.
const CONTEXT_MASK: u32 = 280;

/// How many parameters the handler has, or 0 for no handler; then the handler and
/// its arguments, the stack pointer for it, and the mask to restore.
type Begun = (i32, i32, i32, u32, u32, u32, SigSet);

pub(crate) fn define<T: 'static>(
    linker: &mut Linker<T>,
    name: &str,
    get: impl Get<T>,
) -> Result<()> {
    match name {
        SIGNAL_BEGIN => linker.func_wrap(MODULE, name, move |mut caller: Caller<'_, T>, sp| {
            with_memory(&mut caller, get, |process, memory| begin(process, memory, sp))
        })?,
        SIGNAL_END => {
            linker.func_wrap(MODULE, name, move |mut caller: Caller<'_, T>, at, mask| {
                with_memory(&mut caller, get, |process, memory| end(process, memory, at, mask))
            })?
        }
        _ => linker,
    };
    Ok(())
}

fn with_memory<T, R>(
    caller: &mut Caller<'_, T>,
    get: impl Get<T>,
    f: impl FnOnce(&Process, &GuestMemory<'_>) -> R,
) -> Result<R> {
    let entered = Entered::new(caller, get)?;
    let mut stored = Stored { store: caller.as_context_mut(), linear: &entered.0.linear };
    let result = f(&entered.0.process, &GuestMemory::new(&mut stored));
    entered.leave(caller, get).map(|()| result)
}

pub(crate) fn is_on(stack: &AltStack, pointer: u32) -> bool {
    // A full stack's pointer is at its base, and an empty one's at its end.
    pointer.wrapping_sub(stack.u32_at(stack::SP)) <= stack.u32_at(stack::LEN)
}

fn begin(process: &Process, memory: &GuestMemory<'_>, pointer: u32) -> Begun {
    if current::thread_index(&process.stop).is_none() {
        return Begun::default();
    }
    current::clear_interrupt();
    let mut signals = process.signals();
    let due = signals.state.actions.handled() & !signals.blocked();
    let Some(info) = signals.take(due) else {
        signals.end_wait();
        return Begun::default();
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
    if !action.has(libc::SA_SIGINFO) {
        return (1, action.handler(), signal, 0, 0, top, restored);
    } else if pointer == 0 {
        return (3, action.handler(), signal, 0, 0, 0, restored);
    }
    let (mut frame, start) = ([0; FRAME as usize], top.wrapping_sub(FRAME));
    frame.put(0, info.whole());
    frame.put((INFO + CONTEXT_MASK) as usize, restored.to_le_bytes());
    if memory.write(start, &frame).is_err() {
        process.stop.record(StopReason::Exit(Exit::Signal(libc::SIGSEGV)));
    }
    (3, action.handler(), signal, start, start.wrapping_add(INFO), start, restored)
}

fn end(process: &Process, memory: &GuestMemory<'_>, context: u32, mask: SigSet) {
    let mut mask = mask.to_le_bytes();
    // As on Linux, a handler can change the mask that is restored.
    if context != 0 && memory.read(context.wrapping_add(CONTEXT_MASK), &mut mask).is_err() {
        process.stop.record(StopReason::Exit(Exit::Signal(libc::SIGSEGV)));
    }
    process.signals().block_exactly(SigSet::from_le_bytes(mask));
}

/// What the guest gets from a syscall that has failed: the error, or [`RESTART`].
///
/// Call it only on a thread that was started for the guest.
#[cold]
pub(crate) fn after_failure(process: &Process, errno: Errno) -> i64 {
    let raised = match errno {
        Errno::EINTR if restarts(process) => return RESTART,
        Errno::EPIPE => Some(libc::SIGPIPE),
        Errno::EFBIG => Some(libc::SIGXFSZ),
        _ => None,
    };
    // Where the guest shares its process, the real signal is blocked, and so still pending.
    if let Some(signal) =
        raised.filter(|signal| !process.owns_process() && sys::masks::take_pending(*signal))
    {
        let mut signals = process.signals();
        let own = signals.own_thread();
        let _ = signals.send(own, super::SigInfo::from_here(signal, libc::SI_USER));
    }
    -i64::from(errno.number())
}

fn restarts(process: &Process) -> bool {
    let (restart, mut signals) = (current::take_restart(), process.signals());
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
