//! Priorities, policies and the other attributes that Linux keeps for each thread.
//!
//! In a shared process, the process's id names the host's main thread to Linux, and the caller to
//! a guest. Such a guest may read the attributes of any thread, but change only those of its own.

use thinwall_abi::args::low;
use thinwall_abi::consts::*;
use thinwall_abi::{Errno, args};

use super::admin::check_unrestricted;
use crate::backend::ThreadKind;
use crate::call::forward::forward_as;
use crate::call::{Call, SyscallResult};
use crate::sys;
use crate::sys::attributes::{self, MAX_SCHED_ATTR};
use crate::sys::children;
use crate::syscalls::Step;

/// An I/O priority has its class above this many bits.
const IO_CLASS_SHIFT: u32 = 13;
const IO_CLASS_REAL_TIME: u32 = 1;

/// The id to give Linux for the thread that a guest means. The process's id means the caller,
/// unless it is also the id of a thread of the guest's.
pub(super) fn for_linux(call: &Call<'_>, id: i32) -> i32 {
    let is_hosts = id == sys::getpid() && call.process.signals().find_thread(id).is_none();
    if is_hosts { 0 } else { id }
}

/// As [`for_linux`], for a thread that the guest wants to change. That must be its own, or else, if
/// it owns its process, another process: any that it can reach, but under a layer only a child.
fn to_change(call: &Call<'_>, id: i32) -> Result<i32, Errno> {
    let id = for_linux(call, id);
    let process = call.process;
    let reaches =
        || process.is_unrestricted() || process.files.is_rooted() || children::is_child(id);
    let is_allowed = id <= 0
        || process.signals().find_thread(id).is_some()
        || process.owns_process() && !sys::thread::is_in_this_process(id) && reaches();
    if is_allowed && call.thread != ThreadKind::Borrowed { Ok(id) } else { Err(Errno::EPERM) }
}

/// Fails for a real-time policy, under which a guest could keep the thread that stops it from
/// running, unless the guest is unrestricted.
fn check_policy(call: &Call<'_>, policy: i32) -> Result<(), Errno> {
    match policy & !libc::SCHED_RESET_ON_FORK {
        SCHED_FIFO | SCHED_RR | SCHED_DEADLINE => check_unrestricted(call),
        _ => Ok(()),
    }
}

/// Defines the handlers that read an attribute of the thread `pid`.
macro_rules! getters {
    ($($name:ident)*) => {$(
        pub(super) fn $name(call: &mut Call<'_>, mut args: args::$name) -> SyscallResult {
            args.pid = for_linux(call, args.pid);
            forward_as(call, args)
        }
    )*};
}

getters!(sched_getaffinity sched_getattr sched_getparam sched_getscheduler sched_rr_get_interval);

pub(super) fn sched_setaffinity(
    call: &mut Call<'_>,
    args: args::sched_setaffinity,
) -> SyscallResult {
    let pid = to_change(call, args.pid)?;
    forward_as(call, args::sched_setaffinity { pid, ..args })
}

pub(super) fn sched_setparam(call: &mut Call<'_>, args: args::sched_setparam) -> SyscallResult {
    let pid = to_change(call, args.pid)?;
    forward_as(call, args::sched_setparam { pid, ..args })
}

pub(super) fn sched_setscheduler(
    call: &mut Call<'_>,
    args: args::sched_setscheduler,
) -> SyscallResult {
    let pid = to_change(call, args.pid)?;
    check_policy(call, args.policy)?;
    forward_as(call, args::sched_setscheduler { pid, ..args })
}

pub(super) fn sched_setattr(call: &Call<'_>, args: args::sched_setattr) -> SyscallResult {
    if args.pid < 0 || args.flags != 0 {
        return Err(Errno::EINVAL);
    }
    let given = call.bytes(args.attr)?.ok_or(Errno::EINVAL)?;
    let pid = to_change(call, args.pid)?;
    check_policy(call, call.required(args.attr)?.sched_policy)?;
    let mut attr = [0; MAX_SCHED_ATTR];
    attr[..given.len()].copy_from_slice(given);
    let result = attributes::sched_setattr(pid, &mut attr);
    if result == Err(Errno::E2BIG) {
        // Linux has put the size that it knows in `attr`. It too ignores a failure to write that.
        let _ = call.callers_memory().write(args.attr.address(), &attr[..size_of::<u32>()]);
    }
    result.map(|()| 0)
}

pub(super) fn getpriority(call: &mut Call<'_>, args: args::getpriority) -> SyscallResult {
    let who = if args.which == PRIO_PROCESS { for_linux(call, args.who) } else { args.who };
    forward_as(call, args::getpriority { who, ..args })
}

pub(super) fn ioprio_get(call: &mut Call<'_>, args: args::ioprio_get) -> SyscallResult {
    let who = if args.which == IOPRIO_WHO_PROCESS { for_linux(call, args.who) } else { args.who };
    forward_as(call, args::ioprio_get { who, ..args })
}

pub(super) fn setpriority(call: &mut Call<'_>, args: args::setpriority) -> SyscallResult {
    let who = target(call, args.which.wrapping_sub(PRIO_PROCESS), args.who)?;
    forward_as(call, args::setpriority { who, ..args })
}

pub(super) fn ioprio_set(call: &mut Call<'_>, args: args::ioprio_set) -> SyscallResult {
    if args.ioprio.cast_unsigned() >> IO_CLASS_SHIFT & 7 == IO_CLASS_REAL_TIME {
        check_unrestricted(call)?;
    }
    let who = target(call, args.which.wrapping_sub(IOPRIO_WHO_PROCESS), args.who)?;
    forward_as(call, args::ioprio_set { who, ..args })
}

/// The id to give Linux for those whose priority is to be set. `kind` is 0 for a thread, 1 for a
/// process group and 2 for a user.
fn target(call: &Call<'_>, kind: i32, who: i32) -> Result<i32, Errno> {
    match kind {
        0 => to_change(call, who),
        1 | 2 => check_unrestricted(call).map(|()| who),
        _ => Err(Errno::EINVAL),
    }
}

pub(super) fn personality(call: &Call<'_>, args: args::personality) -> Result<Step, Errno> {
    const QUERY: i32 = -1;

    // That flag would make the guest's pages executable.
    let persona = low(args.persona);
    let may_set = call.process.owns_process() && persona & libc::READ_IMPLIES_EXEC == 0;
    if persona == QUERY || may_set { Ok(Step::Forward) } else { Err(Errno::EPERM) }
}
