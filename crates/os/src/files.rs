//! Files in memory, `RLIMIT_FSIZE`, which holds for them too, and files that only their owner can change.

use std::fs::{DirBuilder, File};
use std::io::{self, Seek, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::Path;

use rustix::fs::{MemfdFlags, SealFlags, fcntl_add_seals, memfd_create};
use rustix::process::{Resource, getrlimit};

/// Makes an empty file in memory, which closes on exec and can be sealed.
pub fn memfd(name: &str) -> io::Result<File> {
    Ok(memfd_create(name, MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?.into())
}

/// Makes a file in memory with these bytes, which nobody can change.
pub fn sealed_memfd(name: &str, bytes: &[u8]) -> io::Result<File> {
    check_file_size(bytes.len() as u64)?;
    let mut file = memfd(name)?;
    file.write_all(bytes)?;
    fcntl_add_seals(&file, SealFlags::SHRINK | SealFlags::GROW | SealFlags::WRITE)?;
    file.rewind().map(|()| file)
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

/// Whether nobody else can have written this.
pub fn is_private(file: &File) -> bool {
    let user = rustix::process::geteuid().as_raw();
    file.metadata().is_ok_and(|metadata| metadata.uid() == user && metadata.mode() & 0o022 == 0)
}

/// Opens a directory for code that will be run, and makes it if need be. Fails unless it
/// [is private](is_private).
pub fn private_directory(path: &Path) -> io::Result<File> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)?;
    let is_shared = || io::Error::other("another user can write to it");
    Some(File::open(path)?).filter(is_private).ok_or_else(is_shared)
}
