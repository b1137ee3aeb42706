//! The paths under which procfs shows the host's descriptors.

use std::ffi::{CString, OsString};
use std::os::fd::{AsRawFd, BorrowedFd, RawFd};
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU8, Ordering};

use rustix::fs;
use rustix::fs::PROC_SUPER_MAGIC;
use thinwall_abi::Errno;

use crate::sys::{errno, getpid};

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

/// The id of the process that a pidfd refers to, or a descriptor of its directory in procfs. Fails
/// with `ENOSYS` without a procfs that has this PID namespace's ids.
pub(crate) fn pid_of(pidfd: BorrowedFd<'_>) -> Result<i32, Errno> {
    if !std::fs::read_link("/proc/self").is_ok_and(|it| it == *getpid().to_string()) {
        return Err(Errno::ENOSYS);
    }
    let info = std::fs::read(format!("/proc/thread-self/fdinfo/{}", pidfd.as_raw_fd()));
    let info = info.map_err(errno)?;
    let listed = info.split(|byte| *byte == b'\n').find_map(|line| line.strip_prefix(b"Pid:\t"));
    if let Some(id) = listed {
        // It is -1 once the process has been reaped.
        let id = str::from_utf8(id).ok().and_then(|id| id.parse().ok());
        return id.filter(|id| *id > 0).ok_or(Errno::ESRCH);
    }
    let path = path_of(pidfd)?;
    let name = path.to_str().and_then(|path| path.strip_prefix("/proc/"));
    let id = name.and_then(|name| name.trim_end_matches(" (deleted)").parse().ok());
    let is_alive = fs::accessat(pidfd, c"stat", fs::Access::EXISTS, fs::AtFlags::empty()).is_ok();
    id.ok_or(Errno::EBADF).and_then(|id| if is_alive { Ok(id) } else { Err(Errno::ESRCH) })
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
