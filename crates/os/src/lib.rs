//! The plumbing over Linux that Thinwall's crates share. It knows nothing of guests.

#[cfg(feature = "cache")]
pub mod cache;
mod files;
mod per_process;
pub mod signals;

use std::io;
use std::os::fd::OwnedFd;
use std::sync::{Mutex, MutexGuard, PoisonError};

pub use files::{
    check_file_size, is_private, max_file_size, memfd, private_directory, sealed_memfd,
};
pub use per_process::PerProcess;
use rustix::net::{AddressFamily, SocketFlags, SocketType, socketpair};

/// Locks a mutex even if it is poisoned: cleaning up after a panic must not panic in turn.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Makes two connected sockets that keep messages apart, and close on exec.
pub fn seqpacket_pair() -> io::Result<(OwnedFd, OwnedFd)> {
    Ok(socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, SocketFlags::CLOEXEC, None)?)
}
