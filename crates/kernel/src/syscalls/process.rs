//! Calls about the guest as a process, which it may share with the host.

use thinwall_abi::consts::*;
use thinwall_abi::{Errno, Layout, Syscall};

use super::paths;
use crate::backend::{ThreadKind, Unwind};
use crate::call::forward::forward;
use crate::call::{Call, SyscallResult};
use crate::exit::{Exit, StopReason};
use crate::sys::fields::Fields;
use crate::syscalls::Step;
use crate::syscalls::paths::ActsOn;

pub(super) fn process_id() -> i32 {
    rustix::process::getpid().as_raw_pid()
}

pub(super) fn thread_id() -> i32 {
    rustix::thread::gettid().as_raw_pid()
}

pub(super) fn getrusage(call: &mut Call<'_>) -> Result<Step, Errno> {
    match call.i32(0) {
        RUSAGE_CHILDREN => {
            call.output(1, &[0; Layout::Rusage.size() as usize]).map(|()| Step::Done(0))
        }
        RUSAGE_SELF => call.with_first(RUSAGE_THREAD, forward).map(Step::Done),
        _ => Ok(Step::Forward),
    }
}

pub(super) fn prlimit64(call: &mut Call<'_>) -> SyscallResult {
    let sets = call.optional(2)?.is_some();
    if sets && !call.process.owns_process() {
        return Err(Errno::EPERM);
    }
    // The limit can be set although the old one cannot be reported.
    let outcome = forward(call);
    if sets && call.i32(1) == RLIMIT_NOFILE {
        call.process.fds.follow_limit();
    }
    if let Some(limit) = call.process.fds.own_limit()
        && outcome.is_ok()
        && call.i32(1) == RLIMIT_NOFILE
        && [0, process_id()].contains(&call.i32(0))
        && call.u32(3) != 0
    {
        let mut old = [0; 16];
        call.memory.read(call.u32(3), &mut old)?;
        let lowered = [0, 8].map(|offset| old.u64_at(offset).min(limit.into()).to_le_bytes());
        call.output(3, lowered.as_flattened())?;
    }
    outcome
}

pub(super) fn chroot(call: &mut Call<'_>) -> SyscallResult {
    if !call.process.owns_process() {
        return Err(Errno::EPERM);
    }
    paths::change(call, ActsOn::File).inspect(|_| crate::sys::procfs::look_again())
}

/// Otherwise Linux would fill in the gigabytes that are only reserved.
pub(super) fn mlockall(call: &mut Call<'_>) -> SyscallResult {
    match call.i32(0) {
        _ if !call.process.owns_process() => Err(Errno::EPERM),
        flags => call.with_first(flags | libc::MCL_ONFAULT, forward),
    }
}

pub(super) fn prctl(call: &Call<'_>) -> Result<Step, Errno> {
    match (call.i32(0), call.thread) {
        (PR_SET_NAME | PR_SET_TIMERSLACK | PR_SET_NO_NEW_PRIVS, ThreadKind::Borrowed) => {
            Err(Errno::EPERM)
        }
        _ => Ok(Step::Forward),
    }
}

pub(super) fn sched_setscheduler(call: &mut Call<'_>) -> SyscallResult {
    let target = call.i32(0);
    if target < 0 {
        return Err(Errno::EINVAL);
    }
    let is_own =
        [0, process_id(), thread_id()].contains(&target) && call.thread != ThreadKind::Borrowed;
    // A real-time guest could keep the thread that stops it from running.
    let is_real_time = matches!(call.i32(1) & !libc::SCHED_RESET_ON_FORK, SCHED_FIFO | SCHED_RR);
    if is_own && !is_real_time { call.with_first(0, forward) } else { Err(Errno::EPERM) }
}

pub(super) fn set_robust_list(call: &Call<'_>) -> SyscallResult {
    // Three `long`s. The host's libc has its own list on this thread.
    if call.u32(1) == 24 { Ok(0) } else { Err(Errno::EINVAL) }
}

pub(super) fn exit(call: &mut Call<'_>) -> SyscallResult {
    let (process, status) = (call.process, call.i32(0));
    if call.syscall == Syscall::exit && call.thread != ThreadKind::Borrowed {
        if !process.threads.exit(&process.stop, status) {
            call.overrides().unwinding = Some(Unwind::ThreadExit);
        }
    } else {
        process.stop.record(StopReason::Exit(Exit::with_status(status)));
    }
    Ok(0)
}
