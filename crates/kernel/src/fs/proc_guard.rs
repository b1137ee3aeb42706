//! The ways in which procfs leads to the host, and how they are closed.
//!
//! No "magic" link but [the guest's own](super::proc) is followed to open or change anything. For a
//! guest without mounts, calls that only look, such as `stat`, do follow such links by an unusual
//! spelling: preventing that would turn each of those calls into three.

use std::ffi::CStr;
use std::os::fd::{AsFd, BorrowedFd, RawFd};
use std::sync::LazyLock;

use rustix::fs::{self, FileType, Mode, PROC_SUPER_MAGIC};
use thinwall_abi::Errno;
use thinwall_abi::consts::{O_CLOEXEC, O_PATH, RESOLVE_NO_SYMLINKS};
use thinwall_abi::layout::OpenHow;

use super::place::PIN;
use crate::sys::{self, StopWord, errno};

/// Whether an absolute path is a usual spelling of one in `/proc`.
#[inline]
pub(crate) fn may_name_own_files(path: &[u8]) -> bool {
    path.starts_with(b"/proc/") || path.starts_with(b"/dev/fd") || path.starts_with(b"/dev/std")
}

/// Whether a path has a number in a directory called `fd` or `fdinfo`, however it gets there.
#[inline]
pub(crate) fn may_name_descriptor(path: &[u8]) -> bool {
    // Without an early exit, this is vectorised.
    let is_match = |it: &[u8]| (it[0] == b'f') & matches!(it[1], b'd' | b'o') & (it[2] == b'/');
    path.windows(3).fold(false, |found, it| found | is_match(it)) && has_number_in_fd(path)
}

#[cold]
fn has_number_in_fd(path: &[u8]) -> bool {
    let names = || path.split(|byte| *byte == b'/').filter(|name| !matches!(*name, b"" | b"."));
    names().zip(names().skip(1)).any(|(directory, name)| {
        matches!(directory, b"fd" | b"fdinfo") && name.iter().all(u8::is_ascii_digit)
    })
}

/// Whether a path that Linux has not found goes through a symlink. That could lead to a descriptor
/// which the guest has, and the host lacks.
pub(crate) fn has_symlink(stop: &StopWord, directory: RawFd, path: &CStr) -> bool {
    let [flags, resolve] =
        [O_PATH | O_CLOEXEC, RESOLVE_NO_SYMLINKS].map(|it| it.cast_unsigned().into());
    let how = OpenHow { flags, mode: 0, resolve };
    matches!(sys::openat2(stop, directory, path, &how), Some(Err(Errno::ELOOP)))
}

/// The file system that holds the devices.
static DEVICES: LazyLock<Option<u64>> =
    LazyLock::new(|| fs::stat("/dev").ok().map(|stat| stat.st_dev));

/// Keeps a forked child from finding [`DEVICES`] half initialised by a thread that it lacks.
pub(crate) fn prepare_fork() {
    LazyLock::force(&DEVICES);
}

/// Whether a directory is on a mount that needs no [`check_opened`]: neither
/// procfs nor the one that holds the devices.
pub(crate) fn is_ordinary(directory: BorrowedFd<'_>) -> bool {
    fs::fstat(directory).is_ok_and(|stat| {
        FileType::from_raw_mode(stat.st_mode) == FileType::Directory
            && Some(stat.st_dev) != *DEVICES
            && (fs::major(stat.st_dev) != 0 || !is_procfs(directory))
    })
}

/// As [`is_ordinary`], for a path of the host's.
#[cold]
pub(crate) fn is_ordinary_path(path: &CStr) -> bool {
    fs::open(path, PIN, Mode::empty()).is_ok_and(|directory| is_ordinary(directory.as_fd()))
}

pub(crate) fn is_procfs(file: BorrowedFd<'_>) -> bool {
    fs::fstatfs(file).is_ok_and(|fs| fs.f_type == PROC_SUPER_MAGIC)
}

/// Whether a file stands for a namespace. A guest can only ask about that, and not enter it.
pub(crate) fn is_namespace(file: BorrowedFd<'_>) -> bool {
    fs::fstatfs(file).is_ok_and(|fs| fs.f_type == libc::NSFS_MAGIC)
}

/// Whether the symlinks in a directory lead straight to files. All do in procfs, but those in its
/// root.
pub(super) fn has_magic_links(directory: BorrowedFd<'_>) -> bool {
    const ROOT_INODE: u64 = 1;

    is_procfs(directory) && !fs::fstat(directory).is_ok_and(|stat| stat.st_ino == ROOT_INODE)
}

/// Refuses a newly opened file through which memory can be read or written. Otherwise returns
/// whether it is in procfs.
///
/// This looks at the file and not at its name, so no spelling, link or bind mount gets past it. In
/// procfs, the files that expose memory (`mem`, `environ`, `auxv`, `pagemap`, `kcore`) are among
/// those that only their owner may use.
pub(crate) fn check_opened(file: BorrowedFd<'_>) -> Result<bool, Errno> {
    const MEMORY_DEVICES: [(u32, u32); 3] = [(1, 1), (1, 2), (1, 4)];

    let stat = fs::fstat(file).map_err(errno)?;
    // A file system without a device, such as procfs, has major number 0.
    let in_procfs =
        fs::major(stat.st_dev) == 0 && fs::fstatfs(file).map_err(errno)?.f_type == PROC_SUPER_MAGIC;
    let exposes_memory = match FileType::from_raw_mode(stat.st_mode) {
        FileType::RegularFile => in_procfs && stat.st_mode & 0o077 == 0,
        FileType::CharacterDevice => {
            MEMORY_DEVICES.contains(&(fs::major(stat.st_rdev), fs::minor(stat.st_rdev)))
        }
        _ => false,
    };
    if exposes_memory { Err(Errno::EACCES) } else { Ok(in_procfs) }
}
