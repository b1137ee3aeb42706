//! The ways in which procfs leads to the host, and how they are closed.
//!
//! `/proc/self/fd` lists the host's descriptors. Its usual spellings are redirected to the guest's
//! own, and no other link of that kind is followed to open or change anything. Calls that only
//! look, such as `stat`, do follow such links: preventing that would turn each of those calls into
//! three.

use std::os::fd::BorrowedFd;
use std::sync::LazyLock;

use rustix::fs::{self, FileType, PROC_SUPER_MAGIC};
use thinwall_abi::Errno;

use crate::sys::errno;

/// The descriptor that a path such as `/dev/fd/3` or `/dev/stdin` starts at,
/// and the rest of the path, which is empty or starts with a slash.
///
/// `path` includes its NUL.
#[inline]
pub(crate) fn own_descriptor(path: &[u8]) -> Option<(i32, &[u8])> {
    // Leave alone a path that Linux must refuse for its length: rewritten, it could be short
    // enough.
    let fits = path.len() <= libc::PATH_MAX as usize;
    if fits && may_name_descriptor(path) {
        parse_descriptor(path.strip_suffix(b"\0")?)
    } else {
        None
    }
}

/// Whether [`own_descriptor`] could find a descriptor in this path, by a quick test.
#[inline]
pub(crate) fn may_name_descriptor(path: &[u8]) -> bool {
    path.starts_with(b"/dev/") || path.starts_with(b"/proc/")
}

fn parse_descriptor(path: &[u8]) -> Option<(i32, &[u8])> {
    let names_at = |skip: usize| {
        let end = path.iter().enumerate().filter(|(_, byte)| **byte == b'/').nth(skip + 1);
        let (head, rest) = path.split_at(end.map_or(path.len(), |(at, _)| at));
        Some((str::from_utf8(head).ok()?, rest))
    };
    let number = |name: &str| name.parse::<i32>().ok().filter(|n| *n >= 0 && n.to_string() == name);

    let (head, rest) = names_at(1)?;
    match head {
        "/dev/stdin" => Some((0, rest)),
        "/dev/stdout" => Some((1, rest)),
        "/dev/stderr" => Some((2, rest)),
        "/dev/fd" => {
            let (head, rest) = names_at(2)?;
            Some((number(head.strip_prefix("/dev/fd/")?)?, rest))
        }
        _ => {
            let (head, rest) = names_at(3)?;
            let (process, fd) = head.strip_prefix("/proc/")?.split_once("/fd/")?;
            let is_own = matches!(process, "self" | "thread-self")
                || number(process) == Some(crate::sys::getpid());
            Some((number(fd).filter(|_| is_own)?, rest))
        }
    }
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
            && (fs::major(stat.st_dev) != 0
                || fs::fstatfs(directory).is_ok_and(|fs| fs.f_type != PROC_SUPER_MAGIC))
    })
}

/// Refuses a newly opened file through which memory can be read or written.
///
/// This looks at the file and not at its name, so no spelling, link or bind
/// mount gets past it. In procfs, the files that expose memory (`mem`,
/// `environ`, `auxv`, `pagemap`, `kcore`) are among those that only their owner
/// may use.
pub(crate) fn check_opened(file: BorrowedFd<'_>) -> Result<(), Errno> {
    const MEMORY_DEVICES: [(u32, u32); 3] = [(1, 1), (1, 2), (1, 4)];

    let stat = fs::fstat(file).map_err(errno)?;
    let exposes_memory = match FileType::from_raw_mode(stat.st_mode) {
        FileType::RegularFile => {
            // A file system without a device, such as procfs, has major number 0.
            stat.st_mode & 0o077 == 0
                && fs::major(stat.st_dev) == 0
                && fs::fstatfs(file).map_err(errno)?.f_type == PROC_SUPER_MAGIC
        }
        FileType::CharacterDevice => {
            MEMORY_DEVICES.contains(&(fs::major(stat.st_rdev), fs::minor(stat.st_rdev)))
        }
        _ => false,
    };
    if exposes_memory { Err(Errno::EACCES) } else { Ok(()) }
}

#[cfg(test)]
mod tests {
    use super::own_descriptor;

    #[test]
    fn only_the_usual_spellings_name_a_descriptor() {
        let own = format!("/proc/{}/fd/7", std::process::id());
        let cases = [
            ("/dev/stderr", Some((2, ""))),
            ("/dev/fd/12/a/b", Some((12, "/a/b"))),
            ("/proc/self/fd/3/", Some((3, "/"))),
            ("/proc/thread-self/fd/0", Some((0, ""))),
            (&own, Some((7, ""))),
            ("/dev/stdinx", None),
            ("/dev/fd", None),
            ("/dev/fd/03", None),
            ("/dev/fd/-1", None),
            ("/proc/0/fd/3", None),
            ("/proc/self/fdinfo/3", None),
        ];
        for (path, expected) in cases {
            let with_nul = format!("{path}\0");
            let expected = expected.map(|(fd, rest): (_, &str)| (fd, rest.as_bytes()));
            assert_eq!(own_descriptor(with_nul.as_bytes()), expected, "{path}");
        }
    }
}
