//! `fork`, and waiting for children.

use std::mem;
use std::sync::atomic::Ordering::Relaxed;

use libc::{__WALL, __WCLONE, __WNOTHREAD, WCONTINUED, WEXITED, WNOHANG, WNOWAIT, WUNTRACED};
use thinwall_abi::{Errno, args};
use thinwall_os::lock;

use crate::call::forward::forward_as;
use crate::call::{Call, SyscallResult};
use crate::fs::proc_guard;
use crate::sys::{self, current};
use crate::syscalls::{Step, atomic_wait};

pub(super) fn fork(call: &mut Call<'_>, _: args::fork) -> SyscallResult {
    let process = call.process;
    let (thread_index, own) =
        current::thread_index(&process.stop).zip(process.own()).ok_or(Errno::ENOSYS)?;

    proc_guard::prepare_fork();
    // The child has only this thread, so no other may be holding a lock that the child needs. The
    // locks are taken in the order that `lib.rs` gives.
    let _file_systems = process.files.lock_for_fork();
    let _fork_lock = lock(&process.threads.fork_lock);
    if process.files.is_rooted() {
        // Without the table, no process of the guest's can make an object.
        let _ = process.ipc.share();
    }
    let mut signals = process.signals();
    let mut list = process.threads.list();
    let mut mappings = process.mappings.lock_for_fork();
    let mut waiters = atomic_wait::lock_for_fork();
    let _files = process.files.lock_state_for_fork();
    let mut fds = process.fds.lock_for_fork();
    let mut targets = process.stop.targets();
    let _loader = lock(&process.threads.loader);
    let _arguments = lock(&process.arguments);
    let mut failure = lock(&process.threads.failure);
    signals.hold_real();
    if let Some(child) = own.fork()? {
        return Ok(child.into());
    }

    process.is_fork.store(true, Relaxed);
    targets.retain(|target| target.thread_index == thread_index);
    targets.iter_mut().for_each(|target| target.thread = sys::thread::gettid());
    signals.after_fork();
    list.after_fork();
    mappings.after_fork(&mut call.memory);
    process.robust_lists.after_fork();
    waiters.clear();
    mem::forget(failure.take());
    fds.after_fork();
    Ok(0)
}

const WAIT4_OPTIONS: i32 = WNOHANG | WUNTRACED | WCONTINUED | __WNOTHREAD | __WCLONE | __WALL;

pub(super) fn wait4(call: &Call<'_>, args: args::wait4) -> Result<Step, Errno> {
    if args.options & !WAIT4_OPTIONS != 0 {
        return Err(Errno::EINVAL);
    }
    wait(call)
}

pub(super) fn waitid(call: &mut Call<'_>, args: args::waitid) -> Result<Step, Errno> {
    let is_valid = args.idtype.cast_unsigned() <= libc::P_PIDFD
        && args.options & !(WAIT4_OPTIONS | WEXITED | WNOWAIT) == 0
        && args.options & (WEXITED | WUNTRACED | WCONTINUED) != 0;
    let step = if is_valid { wait(call)? } else { return Err(Errno::EINVAL) };
    if args.idtype.cast_unsigned() != libc::P_PIDFD || args.id < 0 {
        return Ok(step);
    }
    let pidfd = call.fds().pin(args.id)?;
    forward_as(call, args::waitid { id: pidfd.raw(), ..args }).map(Step::Done)
}

/// Forwards a wait if the guest owns its process. From any other, the host's children are hidden.
fn wait(call: &Call<'_>) -> Result<Step, Errno> {
    if call.process.owns_process() { Ok(Step::Forward) } else { Err(Errno::ECHILD) }
}
