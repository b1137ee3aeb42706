//! Priorities, policies and the other attributes that Linux keeps for each thread.
//!
//! To Linux, the process's id names the host's main thread. To a guest it names
//! the guest, which may read the attributes of any thread but change only its own.

use thinwall_abi::args::low;
use thinwall_abi::consts::*;
use thinwall_abi::layout::CapHeader;
use thinwall_abi::{Errno, args};

use crate::backend::ThreadKind;
use crate::call::forward::forward_as;
use crate::call::{Call, SyscallResult};
use crate::sys;
use crate::sys::attributes::{self, MAX_SCHED_ATTR};
use crate::syscalls::Step;

/// An I/O priority has its class above this many bits.
const IO_CLASS_SHIFT: u32 = 13;
const IO_CLASS_REAL_TIME: u32 = 1;

/// The id to give Linux for the thread that a guest means. The process's id means the caller.
fn for_linux(id: i32) -> i32 {
    if id == sys::getpid() { 0 } else { id }
}

/// Fails unless `id` names the calling thread, and that thread is the guest's own.
fn check_own(call: &Call<'_>, id: i32) -> Result<(), Errno> {
    let is_caller = [0, sys::getpid(), sys::thread::gettid()].contains(&id);
    if is_caller && call.thread != ThreadKind::Borrowed { Ok(()) } else { Err(Errno::EPERM) }
}

/// Defines the handlers that read an attribute of the thread `pid`.
macro_rules! getters {
    ($($name:ident)*) => {$(
        pub(super) fn $name(call: &mut Call<'_>, mut args: args::$name) -> SyscallResult {
            args.pid = for_linux(args.pid);
            forward_as(call, args)
        }
    )*};
}

getters!(sched_getaffinity sched_getattr sched_getparam sched_getscheduler sched_rr_get_interval);

pub(super) fn sched_setaffinity(
    call: &mut Call<'_>,
    args: args::sched_setaffinity,
) -> SyscallResult {
    if args.pid < 0 {
        return Err(Errno::ESRCH);
    }
    check_own(call, args.pid)?;
    forward_as(call, args::sched_setaffinity { pid: 0, ..args })
}

pub(super) fn sched_setparam(call: &mut Call<'_>, args: args::sched_setparam) -> SyscallResult {
    if args.pid < 0 {
        return Err(Errno::EINVAL);
    }
    check_own(call, args.pid)?;
    forward_as(call, args::sched_setparam { pid: 0, ..args })
}

pub(super) fn sched_setscheduler(
    call: &mut Call<'_>,
    args: args::sched_setscheduler,
) -> SyscallResult {
    if args.pid < 0 {
        return Err(Errno::EINVAL);
    }
    check_own(call, args.pid)?;
    // A real-time guest could keep the thread that stops it from running.
    if matches!(args.policy & !libc::SCHED_RESET_ON_FORK, SCHED_FIFO | SCHED_RR) {
        return Err(Errno::EPERM);
    }
    forward_as(call, args::sched_setscheduler { pid: 0, ..args })
}

pub(super) fn sched_setattr(call: &Call<'_>, args: args::sched_setattr) -> SyscallResult {
    if args.pid < 0 || args.flags != 0 {
        return Err(Errno::EINVAL);
    }
    let given = call.bytes(args.attr)?.ok_or(Errno::EINVAL)?;
    check_own(call, args.pid)?;
    if matches!(call.required(args.attr)?.sched_policy, SCHED_FIFO | SCHED_RR | SCHED_DEADLINE) {
        return Err(Errno::EPERM);
    }
    let mut attr = [0; MAX_SCHED_ATTR];
    attr[..given.len()].copy_from_slice(given);
    let result = attributes::sched_setattr(&mut attr);
    if result == Err(Errno::E2BIG) {
        // Linux has put the size that it knows in `attr`. It too ignores a failure to write that.
        let _ = call.callers_memory().write(args.attr.address(), &attr[..size_of::<u32>()]);
    }
    result.map(|()| 0)
}

pub(super) fn getpriority(call: &mut Call<'_>, args: args::getpriority) -> SyscallResult {
    let who = if args.which == PRIO_PROCESS { for_linux(args.who) } else { args.who };
    forward_as(call, args::getpriority { who, ..args })
}

pub(super) fn ioprio_get(call: &mut Call<'_>, args: args::ioprio_get) -> SyscallResult {
    let who = if args.which == IOPRIO_WHO_PROCESS { for_linux(args.who) } else { args.who };
    forward_as(call, args::ioprio_get { who, ..args })
}

pub(super) fn setpriority(call: &mut Call<'_>, args: args::setpriority) -> SyscallResult {
    check_target(call, args.which.wrapping_sub(PRIO_PROCESS), args.who)?;
    forward_as(call, args::setpriority { who: 0, ..args })
}

pub(super) fn ioprio_set(call: &mut Call<'_>, args: args::ioprio_set) -> SyscallResult {
    if args.ioprio.cast_unsigned() >> IO_CLASS_SHIFT & 7 == IO_CLASS_REAL_TIME {
        return Err(Errno::EPERM);
    }
    check_target(call, args.which.wrapping_sub(IOPRIO_WHO_PROCESS), args.who)?;
    forward_as(call, args::ioprio_set { who: 0, ..args })
}

/// Checks whose priority is to be set. `kind` is 0 for a thread, 1 for a process group and 2 for a
/// user.
fn check_target(call: &Call<'_>, kind: i32, who: i32) -> Result<(), Errno> {
    match kind {
        0 => check_own(call, who),
        1 | 2 => Err(Errno::EPERM),
        _ => Err(Errno::EINVAL),
    }
}

pub(super) fn capget(call: &Call<'_>, args: args::capget) -> SyscallResult {
    const VERSIONS: [u32; 3] = [0x1998_0330, 0x2007_1026, 0x2008_0522];

    let CapHeader { version, pid } = call.required(args.header)?;
    let is_known = VERSIONS.contains(&version);
    if !is_known {
        call.callers_memory().write_value(args.header.address(), &VERSIONS[2])?;
    }
    match (args.data.address(), is_known) {
        (0, _) => Ok(0),
        (_, false) => Err(Errno::EINVAL),
        (_, true) => {
            let data = attributes::capget(for_linux(pid))?;
            call.put(args.data, if version == VERSIONS[0] { &data[..12] } else { &data })
                .map(|()| 0)
        }
    }
}

/// Allows only a query.
pub(super) fn personality(_: &Call<'_>, args: args::personality) -> Result<Step, Errno> {
    const QUERY: i32 = -1;

    if low(args.persona) == QUERY { Ok(Step::Forward) } else { Err(Errno::EPERM) }
}
