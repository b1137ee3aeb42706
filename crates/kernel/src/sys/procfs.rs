//! The paths under which procfs shows the host's descriptors.

use std::ffi::{CString, OsString};
use std::os::fd::{AsRawFd, BorrowedFd, RawFd};
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU8, Ordering};

use rustix::fs;
use rustix::fs::PROC_SUPER_MAGIC;
use thinwall_abi::Errno;

use crate::sys::errno;

/// The path of a descriptor of the host, followed by `rest`, which has no NUL.
pub(crate) fn host_path(fd: RawFd, rest: &[u8]) -> CString {
    let path = [format!("/proc/thread-self/fd/{fd}").as_bytes(), rest].concat();
    CString::new(path).unwrap_or_default()
}

/// The path of an open file, as procfs gives it. Fails with `ENOSYS` without procfs.
pub(crate) fn path_of(file: BorrowedFd<'_>) -> Result<PathBuf, Errno> {
    if !is_mounted() {
        return Err(Errno::ENOSYS);
    }
    let path = fs::readlink(host_path(file.as_raw_fd(), b""), Vec::new()).map_err(errno)?;
    Ok(OsString::from_vec(path.into_bytes()).into())
}

const UNKNOWN: u8 = 2;
/// The cached answer of [`is_mounted`]: 0, 1 or [`UNKNOWN`].
static MOUNTED: AtomicU8 = AtomicU8::new(UNKNOWN);

/// Whether procfs is mounted at `/proc`, so that [`host_path`] leads anywhere.
pub(crate) fn is_mounted() -> bool {
    let look = || fs::statfs("/proc").is_ok_and(|proc| proc.f_type == PROC_SUPER_MAGIC);
    match MOUNTED.load(Ordering::Relaxed) {
        UNKNOWN => {
            let is_mounted = look();
            MOUNTED.store(is_mounted.into(), Ordering::Relaxed);
            is_mounted
        }
        known => known == 1,
    }
}

/// Forgets whether procfs is mounted. Call this when the process has a new root directory.
pub(crate) fn forget_mount() {
    MOUNTED.store(UNKNOWN, Ordering::Relaxed);
}
