//! Calls about the guest as a process, which it may share with the host.

use rustix::process::{Pid, PidfdFlags};
use thinwall_abi::consts::*;
use thinwall_abi::layout::{Rlimit, Rusage};
use thinwall_abi::{Errno, args};
use zerocopy::FromZeros;

use crate::backend::{ThreadKind, Unwind};
use crate::call::forward::{forward, forward_as};
use crate::call::{Call, SyscallResult};
use crate::process::Process;
use crate::sys;
use crate::syscalls::Step;

pub(super) fn getrusage(call: &mut Call<'_>, args: args::getrusage) -> Result<Step, Errno> {
    match args.who {
        _ if call.process.owns_process() => Ok(Step::Forward),
        RUSAGE_CHILDREN => call.put(args.usage, &Rusage::new_zeroed()).map(|()| Step::Done(0)),
        RUSAGE_SELF => {
            forward_as(call, args::getrusage { who: RUSAGE_THREAD, ..args }).map(Step::Done)
        }
        _ => Ok(Step::Forward),
    }
}

pub(super) fn prlimit64(call: &mut Call<'_>, args: args::prlimit64) -> SyscallResult {
    let args::prlimit64 { pid, resource, new_limit, old_limit } = args;
    let new = call.get(new_limit)?;
    if new.is_some() && !call.process.owns_process() {
        return Err(Errno::EPERM);
    }
    let is_own_nofile = resource == RLIMIT_NOFILE && [0, sys::getpid()].contains(&pid);
    let result = match is_own_nofile.then(|| call.process.fds.swap_limit(new)).flatten() {
        Some(old) => call.put_optional(old_limit, &old?).map(|()| 0),
        None => forward(call),
    };
    if let Some(limit) = call.process.fds.own_limit().map(u64::from)
        && result.is_ok()
        && is_own_nofile
        && old_limit.address() != 0
    {
        let Rlimit { rlim_cur, rlim_max } = call.memory.read_value(old_limit.address())?;
        call.put(
            old_limit,
            &Rlimit { rlim_cur: rlim_cur.min(limit), rlim_max: rlim_max.min(limit) },
        )?;
    }
    result
}

pub(super) fn prctl(call: &Call<'_>, args: args::prctl) -> Result<Step, Errno> {
    match (args.option, call.thread) {
        (PR_SET_NAME | PR_SET_TIMERSLACK | PR_SET_NO_NEW_PRIVS, ThreadKind::Borrowed) => {
            Err(Errno::EPERM)
        }
        (PR_SET_CHILD_SUBREAPER, _) if args.arg2.int() == 0 && adopts_for_host(call.process) => {
            Err(Errno::EPERM)
        }
        _ => Ok(Step::Forward),
    }
}

/// Whether the process has to stay a subreaper, to stop or to confine the guest's descendants.
fn adopts_for_host(process: &Process) -> bool {
    process.subreaper().is_some() || process.own_processes().is_some_and(|it| it.starts_here())
}

pub(super) fn pidfd_open(call: &Call<'_>, args: args::pidfd_open) -> SyscallResult {
    if !call.process.owns_process() {
        return Err(Errno::ENOSYS);
    }
    let flags = PidfdFlags::from_bits_retain(args.flags.cast_unsigned());
    let pid = Pid::from_raw(args.pid.max(0)).filter(|_| args.flags & !O_NONBLOCK == 0);
    let pidfd =
        rustix::process::pidfd_open(pid.ok_or(Errno::EINVAL)?, flags).map_err(sys::errno)?;
    Ok(call.process.fds.reserve()?.install(pidfd, true).into())
}

pub(super) fn set_tid_address(_: &Call<'_>, _: args::set_tid_address) -> SyscallResult {
    Ok(sys::thread::gettid().into())
}

pub(super) fn exit(call: &mut Call<'_>, args: args::exit) -> SyscallResult {
    let process = call.process;
    if call.thread == ThreadKind::Borrowed {
        process.exit(args.status);
    } else if !process.threads.exit(&process.stop, args.status) {
        call.overrides().unwinding = Some(Unwind::ThreadExit);
    }
    process.finish_early();
    Ok(0)
}

pub(super) fn exit_group(call: &Call<'_>, args: args::exit_group) -> SyscallResult {
    call.process.exit(args.status);
    Ok(0)
}
