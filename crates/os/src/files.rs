//! Files in memory, and `RLIMIT_FSIZE`, which holds for them too.

use std::fs::File;
use std::io;

use rustix::fs::{MemfdFlags, memfd_create};
use rustix::process::{Resource, getrlimit};

/// Makes an empty file in memory, which closes on exec and can be sealed.
pub fn memfd(name: &str) -> io::Result<File> {
    Ok(memfd_create(name, MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?.into())
}

/// The most bytes that this process may put in a file.
pub fn max_file_size() -> u64 {
    getrlimit(Resource::Fsize).current.unwrap_or(u64::MAX)
}

/// Fails if a file of `len` bytes would exceed `RLIMIT_FSIZE`. Call this before you make such a
/// file: beyond the limit, Linux ends the process with `SIGXFSZ`.
pub fn check_file_size(len: u64) -> io::Result<()> {
    let limit = max_file_size();
    if len > limit {
        let reason = format!("a file of {len} bytes is needed, and `ulimit -f` allows {limit}");
        return Err(io::Error::new(io::ErrorKind::FileTooLarge, reason));
    }
    Ok(())
}
