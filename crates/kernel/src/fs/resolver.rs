//! Opens a guest's paths.
//!
//! No "magic" link of procfs is followed, since it could lead to any file that the host has open.

use std::ffi::{CStr, CString};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};

use thinwall_abi::Errno;
use thinwall_abi::consts::*;
use thinwall_abi::layout::OpenHow;

use crate::fd::FdView;
use crate::fs::proc_guard;
use crate::sys;
use crate::sys::{StopWord, procfs};

/// Where the guest's libc reads its environment from. No such file exists.
pub(crate) const ENVIRONMENT_PATH: &CStr = c"/dev/fd/environment";

/// Where a path has been found to lead: to a file, or to a name in a directory.
pub(crate) struct Located {
    pub(crate) file: OwnedFd,
    /// What is left of the path after `file`: nothing, or a slash and what follows it.
    pub(crate) rest: Vec<u8>,
}

/// Opens the paths of one call, which may lead through the guest's own descriptors.
#[derive(Clone, Copy)]
pub(crate) struct Resolver<'a> {
    stop: &'a StopWord,
    fds: FdView<'a, 'a>,
}

impl<'a> Resolver<'a> {
    pub(crate) fn new(stop: &'a StopWord, fds: FdView<'a, 'a>) -> Self {
        Self { stop, fds }
    }

    /// Opens a path with `O_PATH`, which gets hold of the file without opening it for any use.
    pub(crate) fn open_path(self, dirfd: i32, path: &CStr, resolve: i32) -> Result<OwnedFd, Errno> {
        let how = OpenHow { flags: bits(O_PATH | O_CLOEXEC), mode: 0, resolve: bits(resolve) };
        self.open(dirfd, path, how)
    }

    /// Opens a path as `openat2` does. A path such as `/dev/fd/3`, or a symlink to one, leads to
    /// the guest's descriptor of that number, unless `how` has `resolve` flags.
    pub(crate) fn open(self, dirfd: i32, path: &CStr, how: OpenHow) -> Result<OwnedFd, Errno> {
        let opened = self.open_spelling(dirfd, path, how);
        if !matches!(opened, Err(Errno::ELOOP)) || how.resolve != 0 || has(how, O_NOFOLLOW) {
            return opened;
        }
        // A log file is often a symlink to `/dev/stdout`.
        let start = (dirfd != AT_FDCWD).then(|| self.fds.pin(dirfd).ok()).flatten();
        let start = start.as_ref().map_or(rustix::fs::CWD, AsFd::as_fd);
        match rustix::fs::readlinkat(start, path, Vec::new()) {
            Ok(target) if proc_guard::own_descriptor(target.as_bytes_with_nul()).is_some() => {
                self.open_spelling(dirfd, &target, how)
            }
            _ => opened,
        }
    }

    /// As [`open`](Self::open), but only the path's own text can name a descriptor of the guest's.
    fn open_spelling(self, dirfd: i32, path: &CStr, how: OpenHow) -> Result<OwnedFd, Errno> {
        let guarded = OpenHow { resolve: how.resolve | libc::RESOLVE_NO_MAGICLINKS, ..how };
        let open = |dirfd, path: &CStr, how| sys::openat2(self.stop, dirfd, path, how);

        let own = proc_guard::own_descriptor(path.to_bytes_with_nul()).filter(|_| how.resolve == 0);
        if let Some((fd, rest)) = own {
            let start = self.fds.pin(fd).map_err(|_| Errno::ENOENT)?;
            return match rest.iter().position(|byte| *byte != b'/') {
                None => open(AT_FDCWD, &procfs::host_path(start.raw(), rest), &how),
                Some(slashes) => {
                    open(start.raw(), &path[path.count_bytes() - rest.len() + slashes..], &guarded)
                }
            };
        }
        // Linux ignores a bad descriptor if the path is absolute.
        let start = (dirfd != AT_FDCWD).then(|| self.fds.pin(dirfd));
        open(
            start.as_ref().map_or(AT_FDCWD, |pin| pin.as_ref().map_or(-1, |pin| pin.raw())),
            path,
            &guarded,
        )
    }

    /// Opens what a layer has located, and nothing that a link has put in its place since.
    pub(crate) fn reopen(
        self,
        Located { file, rest }: &Located,
        how: OpenHow,
    ) -> Result<OwnedFd, Errno> {
        let (directory, path, resolve) = match rest.strip_prefix(b"/") {
            None | Some([]) => (AT_FDCWD, procfs::host_path(file.as_raw_fd(), rest), 0),
            Some(name) => {
                let name = CString::new(name).map_err(|_| Errno::EINVAL)?;
                (file.as_raw_fd(), name, how.resolve | libc::RESOLVE_NO_SYMLINKS)
            }
        };
        sys::openat2(self.stop, directory, &path, &OpenHow { resolve, ..how })
    }
}

/// Widens flags for a field of [`OpenHow`].
pub(crate) fn bits(flags: i32) -> u64 {
    flags.cast_unsigned().into()
}

/// Whether `how` has all of these `O_` flags.
pub(crate) fn has(how: OpenHow, flags: i32) -> bool {
    how.flags & bits(flags) == bits(flags)
}
