//! Opening files.
//!
//! No "magic" link of procfs is followed, which could lead to any file that the
//! host has open.

use std::ffi::CStr;
use std::os::fd::{AsFd, OwnedFd};

use rustix::fs::OFlags;
use thinwall_abi::consts::*;
use thinwall_abi::layout::OpenHow;
use thinwall_abi::{Errno, args};

use crate::call::{Call, SyscallResult};
use crate::fd::{FdView, Tag, file_with, host_locks};
use crate::fs::{ENVIRONMENT_PATH, bits, has, proc_guard};
use crate::process::Process;
use crate::sys;
use crate::sys::{errno, open_flags};

/// The bit of `O_TMPFILE` that is not `O_DIRECTORY`.
const TMPFILE: i32 = O_TMPFILE & !O_DIRECTORY;

/// The flags and mode of an `openat`, in the form that `openat2` takes.
fn how_of(call: &Call<'_>, args::openat { flags, mode, .. }: args::openat) -> OpenHow {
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
        return OpenHow { flags: bits(flags), mode: mode.into(), resolve: bits(resolve) };
    }
    // `openat` ignores what `openat2` would refuse.
    let flags = flags & if flags & O_PATH == 0 { KNOWN } else { WITH_PATH };
    let mode = if flags & (O_CREAT | TMPFILE) == 0 { 0 } else { mode & 0o7777 };
    OpenHow { flags: bits(flags), mode: mode.into(), resolve: 0 }
}

/// Adds the flags that protect the host: a terminal must not become its controlling one, nor a file
/// go to its children.
#[inline]
fn for_host(process: &Process, how: OpenHow) -> OpenHow {
    let added =
        if has(how, O_PATH) || process.owns_process() { O_CLOEXEC } else { O_CLOEXEC | O_NOCTTY };
    OpenHow { flags: how.flags | bits(added), ..how }
}

/// Opens a file for the guest, unless a descriptor that [could not be closed](host_locks) will do.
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

pub(super) fn openat(call: &Call<'_>, args: args::openat) -> SyscallResult {
    let process = call.process;
    let dirfd = args.dirfd;
    let path = call.c_str(args.path)?;
    let how = how_of(call, args);
    let resolver = call.resolver();
    let overrides = &call.storage.overrides;
    let located = &overrides.located[args.path.index()];
    if located.is_none()
        && overrides.open_checks.is_empty()
        && let Some(outcome) = on_one_mount(process, call.fds(), dirfd, path, how)
    {
        return outcome;
    }
    let slot = process.fds.reserve()?;
    let file = if path == ENVIRONMENT_PATH && how.resolve == 0 {
        file_with("environment", &thinwall_os::lock(&process.arguments).environment)
            .map_err(errno)?
    } else {
        open_or_reuse(process, how, |how| match located {
            Some(found) => resolver.reopen(found.as_ref().map_err(|it| *it)?, how),
            None => resolver.open(dirfd, path, how),
        })?
    };
    // With these flags, the file is not one that memory can be read through.
    let is_harmless = has(how, O_PATH) || has(how, O_DIRECTORY) || has(how, O_CREAT | O_EXCL);
    let checked = if is_harmless { Ok(()) } else { proc_guard::check_opened(file.as_fd()) };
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
/// mount. Returns `None`, having done nothing, for any other path.
#[inline(always)]
pub(crate) fn on_one_mount(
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
        proc_guard::is_ordinary(start.as_fd()).then(|| start.set_tag(Tag::Ordinary))?;
    }
    let mut slot = match process.fds.reserve() {
        Ok(slot) => slot,
        Err(errno) => return Some(Err(errno)),
    };
    slot.set_tag(Tag::Ordinary);
    let file =
        open_or_reuse(process, how, |how| sys::openat2(&process.stop, start.raw(), path, &how));
    Some(file.map(|file| slot.install_opened(file, has(how, O_CLOEXEC)).into()))
}
