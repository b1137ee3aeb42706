//! Setting actions and masks, and sending and waiting for signals.

use std::time::Duration;

use thinwall_abi::args::Copied;
use thinwall_abi::layout::{Siginfo, SiginfoHead, Sigset, Stack};
use thinwall_abi::{Errno, Syscall, args};
use zerocopy::{FromZeros, IntoBytes};

use crate::backend::ThreadKind;
use crate::call::{Call, SyscallResult};
use crate::process::Process;
use crate::signal::{self, Recipient, delivery, watchers};
use crate::sys;
use crate::sys::current;
use crate::sys::current::Restart;
use crate::sys::signals::{FAULTS, LAST, SUSPENDING, UNCATCHABLE, bit, masks};
use crate::syscalls::Step;

/// Checks the size that a call gives for its sets of signals.
pub(super) fn check_set_size(size: impl Into<u64>) -> Result<(), Errno> {
    if size.into() == size_of::<Sigset>() as u64 { Ok(()) } else { Err(Errno::EINVAL) }
}

pub(super) fn rt_sigaction(call: &Call<'_>, args: args::rt_sigaction) -> SyscallResult {
    let args::rt_sigaction { signum, act, oldact, sigsetsize } = args;
    check_set_size(sigsetsize)?;
    let new = call.get(act)?;
    if !(1..=LAST).contains(&signum) || new.is_some() && bit(signum) & UNCATCHABLE != 0 {
        return Err(Errno::EINVAL);
    }
    let mut signals = call.process.signals();
    let old = signals.action(signum);
    if let Some(new) = new {
        signals.set_action(signum, new);
    }
    call.put_optional(oldact, &old).map(|()| 0)
}

pub(super) fn rt_sigprocmask(call: &Call<'_>, args: args::rt_sigprocmask) -> SyscallResult {
    check_set_size(args.sigsetsize)?;
    let set = call.get(args.set)?;
    let mut signals = call.process.signals();
    let old = signals.blocked();
    if let Some(set) = set {
        signals.block_exactly(match args.how {
            libc::SIG_BLOCK => old | set,
            libc::SIG_UNBLOCK => old & !set,
            libc::SIG_SETMASK => set,
            _ => return Err(Errno::EINVAL),
        });
    }
    let added = signals.blocked() & !old;
    drop(signals);
    if added != 0 && call.process.owns_process() {
        // Only now is the real mask set. A signal that Linux has given this thread meanwhile can go
        // to no other, and would be lost if the thread exited. So its handler runs first.
        let mut signals = call.process.signals();
        if signals.has_caught(added) {
            signals.block_exactly(old);
            current::set_restart(Restart::Always);
            return Err(Errno::EINTR);
        }
    }
    call.put_optional(args.oldset, &old).map(|()| 0)
}

/// Runs `wait` with another signal mask in place.
pub(super) fn with_mask(
    call: &mut Call<'_>,
    mask: Sigset,
    wait: impl FnOnce(&mut Call<'_>) -> SyscallResult,
) -> SyscallResult {
    let process = call.process;
    process.signals().wait_with(mask);
    let result = process.stop.check().map_err(|_| Errno::EINTR).and_then(|()| wait(call));
    // A handler that has interrupted the wait runs with `mask`, and restores the old mask itself.
    if result != Err(Errno::EINTR) || call.thread == ThreadKind::Borrowed {
        process.signals().end_wait();
    }
    result
}

pub(super) fn rt_sigsuspend(call: &mut Call<'_>, args: args::rt_sigsuspend) -> SyscallResult {
    check_set_size(args.sigsetsize)?;
    with_mask(call, call.required(args.mask)?, |call| sys::ppoll(&call.process.stop, &mut [], None))
}

pub(super) fn rt_sigpending(call: &Call<'_>, args: args::rt_sigpending) -> SyscallResult {
    let mut signals = call.process.signals();
    let real = if call.process.owns_process() { masks::pending() } else { 0 };
    let pending = (signals.pending() | real) & signals.blocked();
    match pending.as_bytes().get(..args.sigsetsize as usize).ok_or(Errno::EINVAL)? {
        [] => Ok(0),
        wanted => call.memory.write_value(args.set.address(), wanted).map(|()| 0),
    }
}

pub(super) fn rt_sigtimedwait(call: &Call<'_>, args: args::rt_sigtimedwait) -> SyscallResult {
    check_set_size(args.sigsetsize)?;
    let process = call.process;
    let set = call.required(args.set)? & !UNCATCHABLE;
    let timeout = call.get(args.timeout)?.map(sys::duration).transpose()?;
    let info = if process.owns_process() {
        process.info_for_guest(wait_in_linux(process, set, timeout)?)
    } else {
        let deadline = timeout.and_then(sys::monotonic_deadline);
        watchers::wait(&process.signals, |_| set, deadline).inspect_err(|errno| {
            // Unlike the futex that it waits on, this call is never restarted.
            if *errno == Errno::EINTR {
                current::set_restart(Restart::Never);
            }
        })?
    };
    call.put_optional(args.info, &signal::whole_info(info)).map(|()| info.si_signo.into())
}

/// Takes one of the signals in `set`, for a guest that owns its process.
fn wait_in_linux(
    process: &Process,
    set: Sigset,
    timeout: Option<Duration>,
) -> Result<SiginfoHead, Errno> {
    let mut signals = process.signals();
    if let Some(info) = signals.take(set) {
        return Ok(info);
    }
    // Linux does not keep these. One of them interrupts the wait instead.
    let awaited = set & FAULTS;
    signals.own().awaited = awaited;
    drop(signals);
    let result = masks::rt_sigtimedwait(&process.stop, set & !FAULTS, timeout);
    if awaited == 0 {
        return result;
    }
    let result = result.or_else(|errno| process.signals().take(awaited).ok_or(errno));
    process.signals().own().awaited = 0;
    // The guest may have no polls to clear the word. Locking sets it again if a handler is due.
    current::clear_interrupt();
    drop(process.signals());
    result
}

pub(super) fn sigaltstack(call: &Call<'_>, args: args::sigaltstack) -> SyscallResult {
    const MINSIGSTKSZ: u32 = 2048;
    const SS_AUTODISARM: i32 = i32::MIN;

    let mut signals = call.process.signals();
    let own = signals.own();
    let in_use = own.alternate_stack.is_some_and(|it| delivery::is_on(&it, own.stack_pointer));
    let mut old = own.alternate_stack.unwrap_or_else(Stack::new_zeroed);
    old.ss_flags |= match own.alternate_stack {
        None => libc::SS_DISABLE,
        Some(_) if in_use => libc::SS_ONSTACK,
        Some(_) => 0,
    };

    if let Some(new) = call.get(args.ss)? {
        own.alternate_stack = match new.ss_flags & !SS_AUTODISARM {
            _ if in_use => return Err(Errno::EPERM),
            libc::SS_DISABLE => None,
            0 | libc::SS_ONSTACK if new.ss_size < MINSIGSTKSZ => return Err(Errno::ENOMEM),
            0 | libc::SS_ONSTACK => Some(Stack { ss_flags: new.ss_flags & SS_AUTODISARM, ..new }),
            _ => return Err(Errno::EINVAL),
        };
    }
    call.put_optional(args.old_ss, &old).map(|()| 0)
}

pub(super) fn kill(call: &Call<'_>, args: args::kill) -> Result<Step, Errno> {
    // Of its process group, a guest that shares its process can reach only itself.
    let pid = if args.pid == 0 && !call.process.owns_process() { sys::getpid() } else { args.pid };
    send(call, pid, None, args.sig, None)
}

pub(super) fn tkill(call: &Call<'_>, args: args::tkill) -> Result<Step, Errno> {
    send(call, sys::getpid(), Some(args.tid), args.sig, None)
}

pub(super) fn tgkill(call: &Call<'_>, args: args::tgkill) -> Result<Step, Errno> {
    send(call, args.tgid, Some(args.tid), args.sig, None)
}

pub(super) fn rt_sigqueueinfo(call: &Call<'_>, args: args::rt_sigqueueinfo) -> Result<Step, Errno> {
    send(call, args.tgid, None, args.sig, Some(args.info))
}

pub(super) fn rt_tgsigqueueinfo(
    call: &Call<'_>,
    args: args::rt_tgsigqueueinfo,
) -> Result<Step, Errno> {
    send(call, args.tgid, Some(args.tid), args.sig, Some(args.info))
}

/// Sends a signal to a process, or to one of its threads.
fn send(
    call: &Call<'_>,
    pid: i32,
    thread: Option<i32>,
    signal: i32,
    info: Option<Copied<Siginfo>>,
) -> Result<Step, Errno> {
    let own_pid = sys::getpid();
    // `SIGKILL` runs no handler, so a guest that kills itself has its descendants killed first.
    if let Some(subreaper) = call.process.subreaper()
        && signal == libc::SIGKILL
        && (pid == own_pid || call.syscall == Syscall::kill && pid == 0)
        && thread.is_none_or(|id| call.process.signals().find_thread(id).is_some())
    {
        subreaper.kill_descendants();
    }
    // A subreaper that is suspended again and again would never get to kill its descendants.
    if (1..=LAST).contains(&signal)
        && bit(signal) & SUSPENDING != 0
        && call.process.is_past_deadline()
    {
        return Err(Errno::EPERM);
    }
    let is_of_faults = (1..=LAST).contains(&signal) && bit(signal) & FAULTS != 0;
    if call.process.owns_process() && !(is_of_faults && pid == own_pid) {
        return Ok(Step::Forward);
    }

    let info = match (info, thread) {
        (Some(info), _) => SiginfoHead { si_signo: signal, ..call.required(info)?.head },
        (None, Some(_)) => signal::info_from_self(signal, libc::SI_TKILL),
        (None, None) => signal::info_from_self(signal, libc::SI_USER),
    };
    if thread.is_some_and(|thread| thread <= 0 || pid <= 0) || !(0..=LAST).contains(&signal) {
        return Err(Errno::EINVAL);
    } else if pid != own_pid {
        return Err(Errno::EPERM);
    }
    let mut signals = call.process.signals();
    let to = thread.map_or(Some(Recipient::Process), |id| signals.find_thread(id));
    let missing = if call.syscall == Syscall::tkill { Errno::EPERM } else { Errno::ESRCH };
    match (to.ok_or(missing)?, signal) {
        (_, 0) => {}
        _ if signals.would_suspend(signal) => return Err(Errno::ENOSYS),
        (to, _) => signals.send(to, info)?,
    }
    Ok(Step::Done(0))
}
