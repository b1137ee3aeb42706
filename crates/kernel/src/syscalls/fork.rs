//! `fork`, and waiting for children.

use thinwall_abi::{Errno, Syscall};
use thinwall_os::lock;

use crate::call::{Call, SyscallResult};
use crate::sys::{
    current, {self},
};
use crate::syscalls::{Step, atomic_wait};

pub(super) fn fork(call: &Call<'_>) -> SyscallResult {
    let process = call.process;
    let thread_index = current::thread_index(&process.stop).filter(|_| process.owns_process());
    let thread_index = thread_index.ok_or(Errno::ENOSYS)?;

    // The child has only this thread, so no other may be holding a lock that it needs.
    let _fork_lock = lock(&process.threads.fork_lock);
    let mut signals = process.signals();
    let mut list = process.threads.list();
    let (_mappings, mut waiters) = (process.mappings.lock_for_fork(), atomic_wait::lock_for_fork());
    let (mut fds, mut targets) = (process.fds.lock_for_fork(), process.stop.targets());
    let _brief = (lock(&process.threads.loader), lock(&process.arguments));
    signals.hold_real();
    if let Some(child) = sys::process::fork()? {
        return Ok(child.into());
    }

    process.is_fork.store(true, std::sync::atomic::Ordering::Relaxed);
    targets.retain(|target| target.thread_index == thread_index);
    targets.iter_mut().for_each(|target| target.thread = sys::thread::gettid());
    signals.after_fork();
    list.after_fork();
    waiters.clear();
    fds.after_fork();
    Ok(0)
}

/// `wait4` and `waitid`.
pub(super) fn wait(call: &Call<'_>) -> Result<Step, Errno> {
    use libc::{__WALL, __WCLONE, __WNOTHREAD, WCONTINUED, WEXITED, WNOHANG, WNOWAIT, WUNTRACED};

    let mut known = WNOHANG | WUNTRACED | WCONTINUED | __WNOTHREAD | __WCLONE | __WALL;
    let is_valid = if call.syscall == Syscall::waitid {
        known |= WEXITED | WNOWAIT;
        // The next kind of id is a descriptor, which Linux would take for one of the host's.
        call.u32(0) < libc::P_PIDFD
            && call.i32(3) & !known == 0
            && call.i32(3) & (WEXITED | WUNTRACED | WCONTINUED) != 0
    } else {
        call.i32(2) & !known == 0
    };
    match is_valid {
        false => Err(Errno::EINVAL),
        true if call.process.owns_process() => Ok(Step::Forward),
        // The host's children are hidden.
        true => Err(Errno::ECHILD),
    }
}
