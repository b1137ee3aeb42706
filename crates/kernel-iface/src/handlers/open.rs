//! Opening files.
//!
//! No "magic" link of procfs is followed, which could lead to any file that the
//! host has open.

use std::ffi::{CStr, CString};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};

use rustix::fs::OFlags;
use thinwall_abi::Errno;
use thinwall_abi::consts::*;

use super::SyscallResult;
use crate::call::Located;
use crate::fd_map::{FdView, Tag, host_locks};
use crate::kernel::Process;
use crate::stop::StopState;
use crate::sys::calls::{self, OpenHow};
use crate::sys::{errno, open_flags};
use crate::{Call, procfs, sources};

/// Where the guest's libc reads its environment from. No such file exists.
pub(crate) const ENVIRONMENT_PATH: &CStr = c"/dev/fd/environment";

/// The bit of `O_TMPFILE` that is not `O_DIRECTORY`.
const TMPFILE: i32 = O_TMPFILE & !O_DIRECTORY;

fn bits(flags: i32) -> u64 {
    flags.cast_unsigned().into()
}

fn has(how: OpenHow, flags: i32) -> bool {
    how.flags & bits(flags) == bits(flags)
}

fn how_of(call: &Call<'_>) -> OpenHow {
    const WITH_PATH: i32 = O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC;
    const KNOWN: i32 = WITH_PATH
        | O_ACCMODE
        | O_CREAT
        | O_EXCL
        | O_NOCTTY
        | O_TRUNC
        | O_APPEND
        | O_NONBLOCK
        | O_SYNC
        | O_ASYNC
        | O_DIRECT
        | O_LARGEFILE
        | O_NOATIME
        | O_TMPFILE;

    if let Some(resolve) = call.resolve_flags() {
        return OpenHow {
            flags: bits(call.i32(2)),
            mode: call.u32(3).into(),
            resolve: bits(resolve),
        };
    }
    // `openat` ignores what `openat2` would refuse.
    let flags = call.i32(2) & if call.i32(2) & O_PATH == 0 { KNOWN } else { WITH_PATH };
    let mode = if flags & (O_CREAT | TMPFILE) == 0 { 0 } else { call.u32(3) & 0o7777 };
    OpenHow { flags: bits(flags), mode: mode.into(), resolve: 0 }
}

/// A terminal must not become the host's controlling one, nor a file go to its children.
#[inline]
fn for_host(process: &Process, how: OpenHow) -> OpenHow {
    let added =
        if has(how, O_PATH) || process.owns_process() { O_CLOEXEC } else { O_CLOEXEC | O_NOCTTY };
    OpenHow { flags: how.flags | bits(added), ..how }
}

/// Opens a file for the guest, unless one that [could not be closed](host_locks) will do.
#[inline(always)]
fn open_or_reuse(
    process: &Process,
    how: OpenHow,
    open: impl Fn(OpenHow) -> Result<OwnedFd, Errno>,
) -> Result<OwnedFd, Errno> {
    let reuse = || {
        if has(how, O_PATH) || has(how, O_DIRECTORY) || has(how, O_CREAT | O_EXCL) {
            return None;
        }
        let flags = how.flags & bits(O_NOFOLLOW) | bits(O_PATH | O_CLOEXEC);
        let located = open(OpenHow { flags, mode: 0, ..how }).ok()?;
        let flags = OFlags::from_bits_retain(open_flags(how.flags).try_into().ok()?);
        process.fds.reuse(located.as_fd(), flags).transpose()
    };
    host_locks::has_deferred().then(reuse).flatten().unwrap_or_else(|| open(for_host(process, how)))
}

pub(super) fn openat(call: &Call<'_>) -> SyscallResult {
    let (process, dirfd, path, how) = (call.process, call.i32(0), call.c_str(1)?, how_of(call));
    let (resolver, overrides) = (Resolver::of(call), &call.storage.overrides);
    if overrides.located[1].is_none()
        && overrides.open_checks.is_empty()
        && let Some(outcome) = on_one_mount(process, resolver.fds, dirfd, path, how)
    {
        return outcome;
    }
    let slot = process.fds.reserve()?;
    let file = if path == ENVIRONMENT_PATH && how.resolve == 0 {
        sources::file_with("environment", &crate::lock(&process.arguments).environment)
            .map_err(errno)?
    } else {
        open_or_reuse(process, how, |how| match &overrides.located[1] {
            Some(found) => resolver.reopen(found.as_ref().map_err(|it| *it)?, how),
            None => resolver.open(dirfd, path, how),
        })?
    };
    // With these flags, the file is not one that memory can be read through.
    let is_harmless = has(how, O_PATH) || has(how, O_DIRECTORY) || has(how, O_CREAT | O_EXCL);
    let checked = if is_harmless { Ok(()) } else { procfs::check_opened(file.as_fd()) };
    match checked
        .and_then(|()| overrides.open_checks.iter().try_for_each(|check| check(file.as_fd())))
    {
        Ok(()) => Ok(slot.install_opened(file, has(how, O_CLOEXEC)).into()),
        Err(errno) => {
            process.fds.discard(file, true);
            Err(errno)
        }
    }
}

/// Opens a file that needs no check, because its path cannot leave an ordinary
/// mount. Returns `None`, having done nothing, for any other.
#[inline(always)]
pub(super) fn on_one_mount(
    process: &Process,
    fds: FdView<'_, '_>,
    dirfd: i32,
    path: &CStr,
    how: OpenHow,
) -> Option<SyscallResult> {
    if how.resolve & libc::RESOLVE_NO_XDEV == 0 || path.to_bytes().starts_with(b"/") {
        return None;
    }
    let start = fds.pin(dirfd).ok()?;
    if start.tag() != Tag::Ordinary {
        procfs::is_ordinary(start.as_fd()).then(|| start.set_tag(Tag::Ordinary))?;
    }
    let mut slot = match process.fds.reserve() {
        Ok(slot) => slot,
        Err(errno) => return Some(Err(errno)),
    };
    slot.set_tag(Tag::Ordinary);
    let file =
        open_or_reuse(process, how, |how| calls::openat2(&process.stop, start.raw(), path, &how));
    Some(file.map(|file| slot.install_opened(file, has(how, O_CLOEXEC)).into()))
}

/// Opens the paths of one call, which may lead through the guest's own descriptors.
#[derive(Clone, Copy)]
pub(crate) struct Resolver<'a> {
    stop: &'a StopState,
    fds: FdView<'a, 'a>,
}

impl<'a> Resolver<'a> {
    pub(crate) fn of(call: &'a Call<'_>) -> Self {
        Self { stop: &call.process.stop, fds: call.process.fds.view(&call.storage.overrides.held) }
    }

    /// Gets hold of the file that a path leads to, without opening it for any use.
    pub(crate) fn pin(self, dirfd: i32, path: &CStr, resolve: i32) -> Result<OwnedFd, Errno> {
        let how = OpenHow { flags: bits(O_PATH | O_CLOEXEC), mode: 0, resolve: bits(resolve) };
        self.open(dirfd, path, how)
    }

    fn open(self, dirfd: i32, path: &CStr, how: OpenHow) -> Result<OwnedFd, Errno> {
        let opened = self.open_spelling(dirfd, path, how);
        if !matches!(opened, Err(Errno::ELOOP)) || how.resolve != 0 || has(how, O_NOFOLLOW) {
            return opened;
        }
        // A log file is often a symlink to `/dev/stdout`.
        let start = (dirfd != AT_FDCWD).then(|| self.fds.pin(dirfd).ok()).flatten();
        let start = start.as_ref().map_or(rustix::fs::CWD, AsFd::as_fd);
        match rustix::fs::readlinkat(start, path, Vec::new()) {
            Ok(target) if procfs::own_descriptor(target.as_bytes_with_nul()).is_some() => {
                self.open_spelling(dirfd, &target, how)
            }
            _ => opened,
        }
    }

    fn open_spelling(self, dirfd: i32, path: &CStr, how: OpenHow) -> Result<OwnedFd, Errno> {
        let guarded = OpenHow { resolve: how.resolve | libc::RESOLVE_NO_MAGICLINKS, ..how };
        let open = |dirfd, path: &CStr, how| calls::openat2(self.stop, dirfd, path, how);

        let own = procfs::own_descriptor(path.to_bytes_with_nul()).filter(|_| how.resolve == 0);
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
    fn reopen(self, Located { file, rest }: &Located, how: OpenHow) -> Result<OwnedFd, Errno> {
        let (directory, path, resolve) = match rest.strip_prefix(b"/") {
            None | Some([]) => (AT_FDCWD, procfs::host_path(file.as_raw_fd(), rest), 0),
            Some(name) => {
                let name = CString::new(name).map_err(|_| Errno::EINVAL)?;
                (file.as_raw_fd(), name, how.resolve | libc::RESOLVE_NO_SYMLINKS)
            }
        };
        calls::openat2(self.stop, directory, &path, &OpenHow { resolve, ..how })
    }
}
