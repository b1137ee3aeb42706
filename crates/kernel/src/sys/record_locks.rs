//! The POSIX record locks of the real process.
//!
//! # Safety
//!
//! The only pointer comes from a reference to a `struct flock`.

use std::os::fd::{AsRawFd, BorrowedFd};

use thinwall_abi::layout::Flock;

use crate::sys::syscall::{pointer, until_stopped, word};
use crate::sys::{LockCommand, READ_LOCK, StopWord, UNLOCK, WRITE_LOCK, fcntl_ofd, flock_range};

/// The id of the process that holds the first lock on a file, or `None` if there is no lock. For an
/// open file description lock, the id is -1.
#[inline(always)]
pub(crate) fn first_owner(file: BorrowedFd<'_>) -> Option<i32> {
    let mut found = flock_range(WRITE_LOCK, 0, 0);
    fcntl_ofd(&StopWord::default(), file, LockCommand::Test, &mut found).ok()?;
    (found.l_type != UNLOCK).then_some(found.l_pid)
}

/// The locks that this process has taken through the descriptor's open file. Linux lists them only
/// in procfs.
pub(crate) fn taken_through(file: BorrowedFd<'_>) -> Vec<Flock> {
    let parse = |line: &str| match line.split_whitespace().collect::<Vec<_>>()[..] {
        ["lock:", _, "POSIX", _, kind, _, _, first, last] => {
            let first = first.parse().ok()?;
            // The last byte can be `EOF`.
            let len = last.parse().map_or(0, |last: i64| last - first + 1);
            Some(flock_range(if kind == "WRITE" { WRITE_LOCK } else { READ_LOCK }, first, len))
        }
        _ => None,
    };
    let text = std::fs::read_to_string(format!("/proc/thread-self/fdinfo/{}", file.as_raw_fd()));
    text.unwrap_or_default().lines().filter_map(parse).collect()
}

/// Takes a lock, and waits for it if need be.
pub(crate) fn lock(file: BorrowedFd<'_>, lock: &Flock) {
    let args = [word(file.as_raw_fd()), word(libc::F_SETLKW), pointer(lock), 0, 0, 0];
    // SAFETY: see the module's comment.
    let _ = unsafe { until_stopped(&StopWord::default(), word(libc::SYS_fcntl), args) };
}

/// Drops all of the process's locks on the file.
pub(crate) fn unlock(file: BorrowedFd<'_>) {
    lock(file, &flock_range(UNLOCK, 0, 0));
}
