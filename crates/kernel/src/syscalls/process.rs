//! Calls about the guest as a process, which it may share with the host.

use thinwall_abi::consts::*;
use thinwall_abi::layout::{Rlimit, Rusage};
use thinwall_abi::{Errno, args};
use zerocopy::FromZeros;

use crate::backend::{ThreadKind, Unwind};
use crate::call::forward::{forward, forward_as};
use crate::call::{Call, SyscallResult};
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
    let sets = call.get(new_limit)?.is_some();
    if sets && !call.process.owns_process() {
        return Err(Errno::EPERM);
    }
    // Linux can set the new limit and still fail, if it cannot report the old one.
    let result = forward(call);
    if sets && resource == RLIMIT_NOFILE {
        call.process.fds.follow_limit();
    }
    if let Some(limit) = call.process.fds.own_limit().map(u64::from)
        && result.is_ok()
        && resource == RLIMIT_NOFILE
        && [0, sys::getpid()].contains(&pid)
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
        _ => Ok(Step::Forward),
    }
}

pub(super) fn set_tid_address(_: &Call<'_>, _: args::set_tid_address) -> SyscallResult {
    Ok(sys::thread::gettid().into())
}

/// Registers no list, because the host's libc has its own on this thread. Only the length is
/// checked, which is that of three `long`s.
pub(super) fn set_robust_list(_: &Call<'_>, args: args::set_robust_list) -> SyscallResult {
    if args.len == 24 { Ok(0) } else { Err(Errno::EINVAL) }
}

pub(super) fn exit(call: &mut Call<'_>, args: args::exit) -> SyscallResult {
    let process = call.process;
    if call.thread == ThreadKind::Borrowed {
        process.exit(args.status);
    } else if !process.threads.exit(&process.stop, args.status) {
        call.overrides().unwinding = Some(Unwind::ThreadExit);
    }
    Ok(0)
}

pub(super) fn exit_group(call: &Call<'_>, args: args::exit_group) -> SyscallResult {
    call.process.exit(args.status);
    Ok(0)
}
