//! Thread ids, and the attributes that threads share.

use std::os::unix::thread::JoinHandleExt;
use std::thread::JoinHandle;

use rustix::thread::UnshareFlags;

use crate::sys::cpu_clock;

/// Gives this thread a working directory, a umask and semaphore adjustments of its own,
/// which the threads that it starts then share.
pub(crate) fn unshare_attributes() -> rustix::io::Result<()> {
    // SAFETY: it is unsharing descriptors that would break Rust's assumptions.
    unsafe { rustix::thread::unshare_unsafe(UnshareFlags::FS | UnshareFlags::SYSVSEM) }
}

/// This thread's id, found without a syscall.
pub fn gettid() -> i32 {
    // SAFETY: this thread exists.
    unsafe { id_in_libc(libc::pthread_self()) }.expect("the C library knows this thread")
}

/// A thread's id, without waiting for it to start. `None` if it has ended.
pub(crate) fn id_of<T>(thread: &JoinHandle<T>) -> Option<i32> {
    // SAFETY: the handle keeps the thread joinable.
    unsafe { id_in_libc(thread.as_pthread_t()) }
}

/// A thread's id as the C library knows it, taken from the id of the thread's CPU clock.
///
/// # Safety
///
/// The thread must be running or joinable.
unsafe fn id_in_libc(thread: libc::pthread_t) -> Option<i32> {
    let mut clock = 0;
    // SAFETY: the caller's promise.
    let failed = unsafe { libc::pthread_getcpuclockid(thread, &mut clock) };
    Some(cpu_clock::thread_of(clock)).filter(|id| failed == 0 && *id > 0)
}

/// This process's id.
pub(crate) fn getpid() -> i32 {
    nix::unistd::getpid().as_raw()
}

/// Whether this process has a thread with this id.
pub(crate) fn is_in_this_process(id: i32) -> bool {
    // SAFETY: no pointers, and signal 0 is not sent.
    unsafe { libc::syscall(libc::SYS_tgkill, getpid(), id, 0) == 0 }
}
