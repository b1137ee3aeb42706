//! Setting actions and masks, and sending and waiting for signals.

use thinwall_abi::layout::stack;
use thinwall_abi::{Errno, Layout, Syscall};

use super::poll;
use crate::call::forward::{Changes, forward_with};
use crate::call::{Call, SyscallResult};
use crate::process::Process;
use crate::signal::{AltStack, Recipient, SigAction, SigInfo, delivery, watchers};
use crate::sys;
use crate::sys::current::{
    Restart, {self},
};
use crate::sys::fields::Fields;
use crate::sys::signals::{LAST, SigSet, UNCATCHABLE, bit, masks};
use crate::syscalls::Step;
use crate::syscalls::process::process_id;

/// The set at `index`, given the position of its size.
pub(super) fn set_at(call: &Call<'_>, index: usize, size: usize) -> Result<Option<SigSet>, Errno> {
    check_size(call, size)?;
    Ok(call.optional(index)?.map(|set| set.u64_at(0)))
}

fn check_size(call: &Call<'_>, index: usize) -> Result<(), Errno> {
    if call.u32(index) == Layout::Sigset.size() { Ok(()) } else { Err(Errno::EINVAL) }
}

pub(super) fn rt_sigaction(call: &Call<'_>) -> SyscallResult {
    check_size(call, 3)?;
    let (signal, new) = (call.i32(0), call.optional(1)?);
    if !(1..=LAST).contains(&signal) || new.is_some() && bit(signal) & UNCATCHABLE != 0 {
        return Err(Errno::EINVAL);
    }
    let mut signals = call.process.signals();
    let old = signals.action(signal);
    if let Some(new) = new {
        signals.set_action(signal, SigAction(new.array_at(0)));
    }
    call.optional_output(2, &old.0).map(|()| 0)
}

pub(super) fn rt_sigprocmask(call: &Call<'_>) -> SyscallResult {
    let (set, mut signals) = (set_at(call, 1, 3)?, call.process.signals());
    let old = signals.blocked();
    if let Some(set) = set {
        signals.block_exactly(match call.i32(0) {
            libc::SIG_BLOCK => old | set,
            libc::SIG_UNBLOCK => old & !set,
            libc::SIG_SETMASK => set,
            _ => return Err(Errno::EINVAL),
        });
    }
    call.optional_output(2, &old.to_le_bytes()).map(|()| 0)
}

/// For a call that waits with another mask in place, until [`end_wait`].
pub(super) fn wait_with_mask(process: &Process, mask: SigSet) -> Result<(), Errno> {
    process.signals().wait_with(mask);
    process.stop.check().map_err(|_| Errno::EINTR)
}

/// Puts the thread's own mask back, unless a handler is to run with the other first.
#[inline(always)]
pub(super) fn end_wait(call: &Call<'_>, outcome: SyscallResult) {
    use Syscall::*;

    let mask = match call.syscall {
        rt_sigsuspend => 0,
        ppoll => 3,
        epoll_pwait | epoll_pwait2 => 4,
        pselect6 => 5,
        _ => return,
    };
    let goes_on =
        outcome == Err(Errno::EINTR) && call.thread != crate::backend::ThreadKind::Borrowed;
    if !goes_on && matches!(call.optional(mask), Ok(Some(_))) {
        call.process.signals().end_wait();
    }
}

pub(super) fn rt_sigsuspend(call: &Call<'_>) -> SyscallResult {
    wait_with_mask(call.process, set_at(call, 0, 1)?.ok_or(Errno::EFAULT)?)?;
    sys::ppoll(&call.process.stop, &mut [], None)
}

pub(super) fn rt_sigpending(call: &Call<'_>) -> SyscallResult {
    let mut signals = call.process.signals();
    let real = if call.process.owns_process() { masks::pending() } else { 0 };
    let pending = ((signals.pending() | real) & signals.blocked()).to_le_bytes();
    match pending.get(..call.u32(1) as usize).ok_or(Errno::EINVAL)? {
        [] => Ok(0),
        wanted => call.output(0, wanted).map(|()| 0),
    }
}

pub(super) fn rt_sigtimedwait(call: &mut Call<'_>) -> SyscallResult {
    let (process, set) = (call.process, set_at(call, 0, 3)?.ok_or(Errno::EFAULT)? & !UNCATCHABLE);
    let timeout = call.optional(2)?.map(poll::parse_timeout).transpose()?;
    let info = if process.owns_process() {
        let Some(info) = process.signals().take(set) else {
            let real = (set & !masks::reserved()).to_le_bytes();
            return forward_with(call, &Changes { inputs: &[(0, &real)], new_fd: None });
        };
        info
    } else {
        let nanos = |time: libc::timespec| {
            time.tv_sec.saturating_mul(1_000_000_000).saturating_add(time.tv_nsec)
        };
        let deadline = timeout.and_then(|timeout| sys::monotonic_deadline(nanos(timeout)));
        watchers::wait(&process.signals, |_| set, deadline).inspect_err(|errno| {
            // Unlike the futex that it waits on, this call is never restarted.
            if *errno == Errno::EINTR {
                current::set_restart(Restart::Never);
            }
        })?
    };
    call.optional_output(1, &info.whole()).map(|()| info.signal().into())
}

pub(super) fn sigaltstack(call: &Call<'_>) -> SyscallResult {
    const MINSIGSTKSZ: u32 = 2048;
    const SS_AUTODISARM: i32 = i32::MIN;

    let mut signals = call.process.signals();
    let own = signals.own();
    let in_use = own.alternate_stack.is_some_and(|it| delivery::is_on(&it, own.stack_pointer));
    let mut old = own.alternate_stack.unwrap_or_default();
    let state = match own.alternate_stack {
        None => libc::SS_DISABLE,
        Some(_) if in_use => libc::SS_ONSTACK,
        Some(_) => 0,
    };
    let flags = old.i32_at(stack::FLAGS) | state;
    old.put(stack::FLAGS, flags.to_le_bytes());

    if let Some(new) = call.optional(0)? {
        let flags = new.i32_at(stack::FLAGS);
        own.alternate_stack = match flags & !SS_AUTODISARM {
            _ if in_use => return Err(Errno::EPERM),
            libc::SS_DISABLE => None,
            0 | libc::SS_ONSTACK if new.u32_at(stack::LEN) < MINSIGSTKSZ => {
                return Err(Errno::ENOMEM);
            }
            0 | libc::SS_ONSTACK => {
                let mut stack: AltStack = new.array_at(0);
                stack.put(stack::FLAGS, (flags & SS_AUTODISARM).to_le_bytes());
                Some(stack)
            }
            _ => return Err(Errno::EINVAL),
        };
    }
    call.optional_output(1, &old).map(|()| 0)
}

/// `kill`, `tkill`, `tgkill`, `rt_sigqueueinfo` and `rt_tgsigqueueinfo`.
pub(super) fn send(call: &Call<'_>) -> Result<Step, Errno> {
    let (first, second, own_id) = (call.i32(0), call.i32(1), process_id());
    let (process, thread, at) = match call.syscall {
        Syscall::tkill => (own_id, Some(first), 1),
        Syscall::tgkill | Syscall::rt_tgsigqueueinfo => (first, Some(second), 2),
        // Of its process group, a guest that shares its process can reach only itself.
        Syscall::kill if first == 0 && !call.process.owns_process() => (own_id, None, 1),
        _ => (first, None, 1),
    };
    let signal = call.i32(at);
    let is_real = !(1..=LAST).contains(&signal) || bit(signal) & masks::reserved() == 0;
    // No handler could do this afterwards.
    if let Some(subreaper) = call.process.subreaper()
        && signal == libc::SIGKILL
        && (process == own_id || call.syscall == Syscall::kill && first == 0)
        && thread.is_none_or(|id| call.process.signals().find_thread(id).is_some())
    {
        subreaper.kill_descendants();
    }
    if call.process.owns_process() && (is_real || process != own_id) {
        return Ok(Step::Forward);
    }

    let mut info =
        SigInfo::from_here(signal, if thread.is_some() { libc::SI_TKILL } else { libc::SI_USER });
    if let Syscall::rt_sigqueueinfo | Syscall::rt_tgsigqueueinfo = call.syscall {
        info = SigInfo(call.required(at + 1)?.array_at(0));
        info.0.put(0, signal.to_le_bytes());
    }
    if thread.is_some_and(|thread| thread <= 0 || process <= 0) || !(0..=LAST).contains(&signal) {
        return Err(Errno::EINVAL);
    } else if process != own_id {
        return Err(Errno::EPERM);
    }
    let mut signals = call.process.signals();
    let to = thread.map_or(Some(Recipient::Process), |id| signals.find_thread(id));
    let missing = if call.syscall == Syscall::tkill { Errno::EPERM } else { Errno::ESRCH };
    match (to.ok_or(missing)?, signal) {
        (_, 0) => {}
        _ if signals.would_stop(signal) => return Err(Errno::ENOSYS),
        (to, _) => signals.send(to, info)?,
    }
    Ok(Step::Done(0))
}
