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

    if !process.has_forked.load(Relaxed) {
        process.has_forked.store(true, Relaxed);
        // Otherwise every child would copy the page tables of what loading the program has freed.
        sys::process::malloc_trim();
    }
    proc_guard::prepare_fork();
    // The child has only this thread, so no other may be holding a lock that the child needs. The
    // locks are taken in the order that `lib.rs` gives. Unlocking copies a page in each process, so a
    // lone thread takes only those that a timer thread could hold.
    let has_others = !process.threads.is_alone();
    let _file_systems = has_others.then(|| process.files.lock_for_fork());
    // A thread that is leaving no longer counts, but still holds this one.
    let _fork_lock = lock(&process.threads.fork_lock);
    if process.files.is_rooted() {
        // Without the table, no process of the guest's can make an object.
        let _ = process.ipc.share();
    }
    let mut signals = process.signals();
    let list = has_others.then(|| process.threads.list());
    let mappings = has_others.then(|| process.mappings.lock_for_fork());
    let waiters = has_others.then(atomic_wait::lock_for_fork);
    let _files = has_others.then(|| process.files.lock_state_for_fork());
    let fds = has_others.then(|| process.fds.lock_for_fork());
    let mut targets = process.stop.targets();
    let _loader = has_others.then(|| lock(&process.threads.loader));
    let _arguments = has_others.then(|| lock(&process.arguments));
    let mut failure = lock(&process.threads.failure);
    signals.hold_real();
    if let Some(child) = own.fork()? {
        return Ok(child.into());
    }

    process.is_fork.store(true, Relaxed);
    targets.retain(|target| target.thread_index == thread_index);
    targets.iter_mut().for_each(|target| target.thread = sys::thread::gettid());
    signals.after_fork();
    list.unwrap_or_else(|| process.threads.list()).after_fork();
    mappings.unwrap_or_else(|| process.mappings.lock_for_fork()).after_fork(&mut call.memory);
    process.robust_lists.after_fork();
    mem::forget(failure.take());
    if let (Some(mut waiters), Some(mut fds)) = (waiters, fds) {
        waiters.clear();
        fds.after_fork();
    }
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
