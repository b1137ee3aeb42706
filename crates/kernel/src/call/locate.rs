//! Where a call's paths lead.

use std::ffi::{CString, OsStr};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use thinwall_abi::args::{Args, low};
use thinwall_abi::consts::*;
use thinwall_abi::{Errno, Kind, Syscall, args};

use crate::call::{Arg, Call, Value};
use crate::fs::{ENVIRONMENT_PATH, Located, proc_guard};
use crate::sys::procfs;

/// Linux's limit on the links in one path.
const MAX_LINKS: usize = 40;

/// The positions after `openat`'s four parameters, which keep what `openat2` adds: the `RESOLVE_`
/// flags, and whether the call came as `openat2`.
const RESOLVE: usize = 4;
const HAS_RESOLVE: usize = 5;

/// One of a call's paths, and how Linux will look it up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Lookup<'a> {
    /// The parameter's name.
    pub name: &'static str,
    /// The descriptor at which a relative path starts, unless that is the working directory.
    pub directory: Option<i32>,
    /// `None` if the call acts on that starting point itself, as with `AT_EMPTY_PATH`.
    pub path: Option<&'a Path>,
    /// Whether the call follows a symlink that the path ends in.
    pub follows: bool,
    /// Whether the call makes, moves or removes the path's last name.
    pub changes_name: bool,
}

/// Whether a path names one of the guest's descriptors and nothing below it, as `/dev/stdin` does.
fn names_descriptor(path: &[u8]) -> bool {
    proc_guard::own_descriptor(&[path, b"\0"].concat()).is_some_and(|(_, rest)| rest.is_empty())
}

impl Call<'_> {
    /// How each of the call's paths will be looked up, in order. A path that could not be read is
    /// left out, and Linux refuses it.
    pub fn lookups(&self) -> impl Iterator<Item = Lookup<'_>> {
        (0..self.syscall.kinds().len()).filter_map(|index| self.lookup(index))
    }

    /// For an `openat` that the guest made as `openat2`, its `RESOLVE_` flags.
    ///
    /// They are what confines a WASI guest, so a layer that opens files itself must obey them.
    #[inline]
    pub fn resolve_flags(&self) -> Option<i32> {
        (self.syscall == Syscall::openat && self.raw[HAS_RESOLVE] != 0)
            .then(|| low(self.raw[RESOLVE]))
    }

    /// Marks an `openat` as having come as `openat2`, with at least these `RESOLVE_` flags.
    pub(crate) fn add_resolve_flags(&mut self, flags: i32) {
        self.raw[RESOLVE] |= i64::from(flags);
        self.raw[HAS_RESOLVE] = 1;
    }

    /// Where the path with this name leads on the host: absolute, and without any link that
    /// the call would follow. Its last name need not exist.
    ///
    /// The call is tied to what was found. It acts on that file or name, or fails as this
    /// did, whatever is renamed, relinked or closed meanwhile. Only a native program that
    /// `execve` starts is looked up again. This takes two syscalls or more, and procfs.
    ///
    /// # Errors
    ///
    /// Linux's, for a path that leads nowhere on the host, and `EINVAL` if the call has no
    /// such path.
    pub fn locate(&mut self, name: &str) -> Result<PathBuf, Errno> {
        let index = self.path_position(name)?;
        let lookup = self.lookup(index).ok_or(Errno::EFAULT)?;
        let found = match (lookup.path, lookup.directory) {
            _ if self.storage.overrides.located[index].is_some() => None,
            (None, Some(number)) => return self.descriptor(number)?.path(),
            (Some(path), _) if path.as_os_str().as_bytes() == ENVIRONMENT_PATH.to_bytes() => {
                return Ok(path.to_owned());
            }
            // The call acts on a descriptor's link itself. That name is turned into the host's only
            // when the call is carried out.
            (Some(path), _) if !lookup.follows && names_descriptor(path.as_os_str().as_bytes()) => {
                return Ok(path.to_owned());
            }
            _ => Some(self.find(lookup)),
        };
        let slot = &mut self.overrides().located[index];
        let found = found.or_else(|| slot.take()).ok_or(Errno::EINVAL)?;
        let Located { file, rest } = slot.insert(found).as_ref().map_err(|errno| *errno)?;
        let last = Path::new(OsStr::from_bytes(rest)).file_name();
        procfs::path_of(file.as_fd())
            .map(|path| last.into_iter().fold(path, |it, name| it.join(name)))
    }

    /// Makes the path with this name lead to `file`, which needs no name on the host.
    ///
    /// # Errors
    ///
    /// `EINVAL` if the call has no such path, or if it would not follow a link there.
    pub fn redirect(&mut self, name: &str, file: OwnedFd) -> Result<(), Errno> {
        let index = self.path_position(name)?;
        self.lookup(index).filter(|lookup| lookup.follows).ok_or(Errno::EINVAL)?;
        self.overrides().located[index] = Some(Ok(Located { file, rest: Vec::new() }));
        Ok(())
    }

    /// Has `check` look at the file that this `openat` opens, before the guest has a number
    /// for it. Its error becomes the call's; a file that was created or truncated stays so.
    pub fn check_opened(&mut self, check: fn(BorrowedFd<'_>) -> Result<(), Errno>) {
        self.overrides().open_checks.push(check);
    }

    fn path_position(&self, name: &str) -> Result<usize, Errno> {
        let index = self.position(name)?;
        matches!(self.kinds[index], Kind::Path).then_some(index).ok_or(Errno::EINVAL)
    }

    /// How the argument at this position will be looked up, if it is a path that could be read.
    fn lookup(&self, index: usize) -> Option<Lookup<'_>> {
        use Syscall::*;

        let arg = matches!(self.kinds[index], Kind::Path).then(|| Arg::new(self, index))?;
        let flags = match self.syscall {
            openat => args::openat::from_raw(self.raw).flags,
            statx => args::statx::from_raw(self.raw).flags,
            newfstatat => args::newfstatat::from_raw(self.raw).flags,
            faccessat2 => args::faccessat2::from_raw(self.raw).flags,
            utimensat => args::utimensat::from_raw(self.raw).flags,
            fchownat => args::fchownat::from_raw(self.raw).flags,
            linkat => args::linkat::from_raw(self.raw).flags,
            inotify_add_watch => args::inotify_add_watch::from_raw(self.raw).mask,
            _ => 0,
        };
        let has = |wanted: i32| flags & wanted == wanted;
        let changes_name =
            matches!(self.syscall, mkdirat | mknodat | unlinkat | renameat2 | symlinkat)
                || self.syscall == linkat && arg.name() == "newpath";
        let (follows, may_be_empty) = match self.syscall {
            _ if changes_name => (false, false),
            openat => (!has(O_NOFOLLOW) && (has(O_PATH) || !has(O_CREAT | O_EXCL)), false),
            statx | newfstatat | faccessat2 | utimensat | fchownat => {
                (!has(AT_SYMLINK_NOFOLLOW), has(AT_EMPTY_PATH))
            }
            linkat => (has(AT_SYMLINK_FOLLOW), has(AT_EMPTY_PATH)),
            inotify_add_watch => (!has(IN_DONT_FOLLOW), false),
            readlinkat => (false, true),
            lgetxattr | llistxattr | lsetxattr | lremovexattr => (false, false),
            _ => (true, false),
        };
        let path = match arg.value() {
            Value::Path(path) => {
                Some(path).filter(|it| !(may_be_empty && it.as_os_str().is_empty()))
            }
            Value::Null if may_be_empty || self.syscall == utimensat => None,
            _ => return None,
        };
        let directory = Some(self.directory_of(index)).filter(|number| *number != AT_FDCWD);
        Some(Lookup { name: arg.name(), directory, path, follows, changes_name })
    }

    /// Opens the file that a lookup leads to. If the last name is not followed or does not exist
    /// yet, opens the directory that holds the name instead.
    fn find(&self, lookup: Lookup<'_>) -> Result<Located, Errno> {
        let start = lookup.directory.unwrap_or(AT_FDCWD);
        let resolve = self.resolve_flags();
        let pin = |path: &[u8]| {
            let path = CString::new(path).map_err(|_| Errno::EINVAL)?;
            self.resolver().open_path(start, &path, resolve.unwrap_or(0))
        };
        let mut path = lookup.path.map_or(&b"."[..], |it| it.as_os_str().as_bytes()).to_vec();
        for _ in 0..MAX_LINKS {
            let end = path.iter().rposition(|byte| *byte != b'/').map_or(0, |last| last + 1);
            let first = path[..end].iter().rposition(|byte| *byte == b'/').map_or(0, |at| at + 1);
            let (parent, name) = path.split_at(first);
            let is_dots = matches!(&path[first..end], b"" | b"." | b"..");
            let follows = lookup.follows || end < path.len() && !lookup.changes_name;
            if is_dots || follows {
                // With a slash, Linux follows the descriptor's link whatever the flags say.
                let rest = if is_dots {
                    "/."
                } else if end < path.len() {
                    "/"
                } else {
                    ""
                };
                match pin(&path) {
                    // Go on to the missing name's directory, unless the name is a descriptor that
                    // the guest lacks: the link by that name would be one of the host's.
                    Err(Errno::ENOENT) if !is_dots && !names_descriptor(&path[..end]) => {}
                    pinned => return pinned.map(|file| Located { file, rest: rest.into() }),
                }
            }
            let file = pin(if parent.is_empty() { b"." } else { parent })?;
            let target = follows.then(|| rustix::fs::readlinkat(&file, &path[first..end], vec![]));
            path = match target {
                // A link that leads to no file yet.
                Some(Ok(target)) if target.as_bytes().starts_with(b"/") => target.into_bytes(),
                Some(Ok(target)) => [parent, target.as_bytes()].concat(),
                // Only `openat` can be told to follow no link that appears meanwhile.
                Some(Err(_)) if self.syscall != Syscall::openat => return Err(Errno::ENOENT),
                _ => return Ok(Located { file, rest: [b"/", name].concat() }),
            };
        }
        Err(Errno::ELOOP)
    }
}
