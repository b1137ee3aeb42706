//! Wrappers for what the kernel asks of Linux, named as their syscalls, and the real signal
//! handlers.
//!
//! # Safety
//!
//! Three rules hold throughout the crate. A guest address becomes a host pointer only in
//! [`guest_memory`]. Linux gets no pointer without the length that was checked with it. A guest's
//! descriptor number never reaches Linux untranslated.
#![expect(unsafe_code, reason = "raw syscalls, guest memory and signal handlers")]

mod arch;
pub(crate) mod atomic_words;
pub(crate) mod attributes;
mod buffer;
pub(crate) mod children;
pub(crate) mod cmsg;
pub(crate) mod cpu_clock;
pub(crate) mod current;
pub(crate) mod descendants;
mod files;
mod futex;
pub(crate) mod guest_memory;
pub(crate) mod ipc;
pub(crate) mod own_processes;
pub(crate) mod pages;
pub(crate) mod process;
pub(crate) mod procfs;
pub(crate) mod record_locks;
pub(crate) mod semaphores;
pub(crate) mod signals;
mod sockets;
pub(crate) mod stack;
mod stop_word;
pub(crate) mod syscall;
pub(crate) mod thread;
mod time;
mod transfer;

use std::io;
use std::sync::OnceLock;

use thinwall_abi::Errno;

pub(crate) use self::arch::open_flags;
pub use self::buffer::Buffer;
pub(crate) use self::buffer::{HostIovec, negative_iovecs, translate_iovecs};
pub(crate) use self::files::{
    LockCommand, READ_LOCK, UNLOCK, WRITE_LOCK, close, faccess, fcntl_ofd, flock_range, fstat,
    fstatfs, has_openat2, landlock_version, openat, openat2, ppoll, take_lease,
};
pub(crate) use self::futex::{
    futex_set_owner_died, futex_wait, futex_wait_until_stopped, futex_wake_all,
};
use self::signals::{faults, interrupts, write_signals};
pub(crate) use self::sockets::{MessageParts, siocgifconf};
pub use self::stop_word::StopWord;
pub(crate) use self::thread::getpid;
pub(crate) use self::time::{
    alarm, clock_gettime, duration, monotonic_deadline, timer_delete, timespec, timespec_of,
    timeval,
};
use crate::error::Error;

/// The most that Linux transfers in one call.
pub(crate) const MAX_RW_COUNT: usize = 0x7fff_f000;

/// Linux's limit on a path, with its NUL. A path that is cut to this length is still too long.
pub(crate) const PATH_MAX: usize = 4096;

/// Checks that this host can run guests, and installs the signal handlers.
///
/// Call it once an engine exists, so that faults reach our handler before
/// the engine's.
pub fn init() -> Result<(), Error> {
    static OUTCOME: OnceLock<Result<(), &'static str>> = OnceLock::new();
    let outcome = OUTCOME.get_or_init(|| {
        if rustix::param::page_size() as u64 != pages::PAGE {
            return Err("guests need pages of 4096 bytes");
        }
        interrupts::install()?;
        faults::install();
        write_signals::install();
        Ok(())
    });
    outcome.map_err(|reason| Error::UnsupportedHost { reason: reason.into() })
}

/// The errno that a guest gets for an error of the host's, or `EIO` if that has no number.
pub(crate) fn errno(error: impl Into<io::Error>) -> Errno {
    error.into().raw_os_error().and_then(Errno::new).unwrap_or(Errno::EIO)
}

/// The inverse of [`errno`].
pub(crate) fn io_error(errno: Errno) -> io::Error {
    io::Error::from_raw_os_error(errno.number())
}

/// The outcome of a call of libc's that returns 0, or else sets `errno`.
fn status(result: impl Into<i64>) -> Result<(), Errno> {
    if result.into() == 0 { Ok(()) } else { Err(errno(io::Error::last_os_error())) }
}
