//! Priorities, policies and the other attributes that Linux keeps for each thread.
//!
//! To Linux, the process's id names the host's main thread. To a guest it names
//! the guest, which may read the attributes of any thread but change only its own.

use thinwall_abi::consts::*;
use thinwall_abi::{Errno, Syscall};

use crate::backend::ThreadKind;
use crate::call::forward::forward;
use crate::call::{Call, SyscallResult};
use crate::sys::attributes::{
    MAX_SCHED_ATTR, {self},
};
use crate::sys::fields::Fields;
use crate::syscalls::process::{process_id, thread_id};

/// An I/O priority has its class above this many bits.
const IO_CLASS_SHIFT: u32 = 13;
const IO_CLASS_REAL_TIME: u32 = 1;

/// Linux's name for the thread that a guest means.
fn for_linux(id: i32) -> i32 {
    if id == process_id() { 0 } else { id }
}

fn check_own(call: &Call<'_>, id: i32) -> Result<(), Errno> {
    let is_own =
        [0, process_id(), thread_id()].contains(&id) && call.thread != ThreadKind::Borrowed;
    if is_own { Ok(()) } else { Err(Errno::EPERM) }
}

/// A call that reads an attribute of the thread in its first argument.
pub(super) fn get(call: &mut Call<'_>) -> SyscallResult {
    call.with_first(for_linux(call.i32(0)), forward)
}

/// `sched_setaffinity` and `sched_setparam`.
pub(super) fn set(call: &mut Call<'_>) -> SyscallResult {
    match call.i32(0) {
        ..0 if call.syscall == Syscall::sched_setparam => Err(Errno::EINVAL),
        ..0 => Err(Errno::ESRCH),
        id => check_own(call, id).and_then(|()| call.with_first(0, forward)),
    }
}

pub(super) fn sched_setattr(call: &Call<'_>) -> SyscallResult {
    if call.i32(0) < 0 || call.i32(2) != 0 {
        return Err(Errno::EINVAL);
    }
    let given = call.optional(1)?.ok_or(Errno::EINVAL)?;
    check_own(call, call.i32(0))?;
    // A real-time guest could keep the thread that stops it from running.
    if matches!(given.i32_at(4), SCHED_FIFO | SCHED_RR | SCHED_DEADLINE) {
        return Err(Errno::EPERM);
    }
    let mut attr = [0; MAX_SCHED_ATTR];
    attr[..given.len()].copy_from_slice(given);
    let outcome = attributes::set_scheduling(&mut attr);
    if outcome == Err(Errno::E2BIG) {
        // Linux too ignores a failure here.
        let _ = call.callers_memory().write(call.u32(1), &attr[..4]);
    }
    outcome.map(|()| 0)
}

/// `getpriority` and `ioprio_get`. `thread` is the first argument that selects one thread.
pub(super) fn get_priority(call: &mut Call<'_>, thread: i32) -> SyscallResult {
    let who = if call.i32(0) == thread { for_linux(call.i32(1)) } else { call.i32(1) };
    call.with_arg(1, who, forward)
}

/// `setpriority` and `ioprio_set`. The two values after `thread` select a process group and a user.
pub(super) fn set_priority(call: &mut Call<'_>, thread: i32) -> SyscallResult {
    match call.i32(0).wrapping_sub(thread) {
        0 => check_own(call, call.i32(1))?,
        1 | 2 => return Err(Errno::EPERM),
        _ => return Err(Errno::EINVAL),
    }
    call.with_arg(1, 0, forward)
}

pub(super) fn ioprio_set(call: &mut Call<'_>) -> SyscallResult {
    match call.u32(2) >> IO_CLASS_SHIFT & 7 {
        IO_CLASS_REAL_TIME => Err(Errno::EPERM),
        _ => set_priority(call, IOPRIO_WHO_PROCESS),
    }
}

pub(super) fn capget(call: &Call<'_>) -> SyscallResult {
    const VERSIONS: [u32; 3] = [0x1998_0330, 0x2007_1026, 0x2008_0522];

    let header = call.required(0)?;
    let (version, id, has_data) = (header.u32_at(0), header.i32_at(4), call.u32(1) != 0);
    let is_known = VERSIONS.contains(&version);
    if !is_known {
        call.callers_memory().write(call.u32(0), &VERSIONS[2].to_le_bytes())?;
    }
    match (has_data, is_known) {
        (false, _) => Ok(0),
        (true, false) => Err(Errno::EINVAL),
        (true, true) => {
            let data = attributes::capabilities(for_linux(id))?;
            call.output(1, if version == VERSIONS[0] { &data[..12] } else { &data }).map(|()| 0)
        }
    }
}

pub(super) fn personality(call: &mut Call<'_>) -> SyscallResult {
    if call.u32(0) == u32::MAX { forward(call) } else { Err(Errno::EPERM) }
}
