//! Opening files.

use std::ffi::CStr;
use std::os::fd::{AsFd, OwnedFd, RawFd};

use thinwall_abi::consts::*;
use thinwall_abi::layout::OpenHow;
use thinwall_abi::{Errno, args};

use crate::backend::ThreadKind;
use crate::call::{Call, SyscallResult};
use crate::fd::{FdView, OpenedFd, Site, Tag, file_with};
use crate::fs::{ENVIRONMENT_PATH, Opened, bits, has, open_or_reuse, proc_guard, writes};
use crate::process::Process;
use crate::sys;
use crate::sys::errno;

/// The bit of `O_TMPFILE` that is not `O_DIRECTORY`.
const TMPFILE: i32 = O_TMPFILE & !O_DIRECTORY;

/// The flags that mean anything with `O_PATH`, and without it.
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

/// The flags and mode of an `openat`, in the form that `openat2` takes. The former ignores what the
/// latter would refuse.
#[inline]
pub(crate) fn how_of(flags: i32, mode: u32) -> OpenHow {
    let flags = flags & if flags & O_PATH == 0 { KNOWN } else { WITH_PATH };
    let mode = if flags & (O_CREAT | TMPFILE) == 0 { 0 } else { mode & 0o7777 };
    OpenHow { flags: bits(flags), mode: mode.into(), resolve: 0 }
}

/// Fails as `openat2` does before it looks at the path.
fn check(how: OpenHow) -> Result<(), Errno> {
    const SCOPES: i32 = RESOLVE_BENEATH | RESOLVE_IN_ROOT;
    const RESOLVE: i32 =
        SCOPES | RESOLVE_NO_XDEV | RESOLVE_NO_MAGICLINKS | RESOLVE_NO_SYMLINKS | RESOLVE_CACHED;

    let usual =
        how_of(i32::try_from(how.flags).unwrap_or(-1), u32::try_from(how.mode).unwrap_or(0));
    let is_valid = (usual.flags, usual.mode) == (how.flags, how.mode)
        && how.resolve & !bits(RESOLVE) == 0
        && how.resolve & bits(SCOPES) != bits(SCOPES)
        && !has(how, O_CREAT | O_DIRECTORY)
        && (!has(how, TMPFILE) || has(how, O_TMPFILE) && how.flags & bits(O_ACCMODE) != 0);
    match how.resolve & bits(RESOLVE_CACHED) {
        _ if !is_valid => Err(Errno::EINVAL),
        0 => Ok(()),
        _ => Err(Errno::EAGAIN),
    }
}

/// Adds the flags that protect the host: a terminal must not become its controlling one, nor a file
/// go to its children.
#[inline]
fn for_host(process: &Process, how: OpenHow) -> OpenHow {
    let added =
        if has(how, O_PATH) || process.owns_process() { O_CLOEXEC } else { O_CLOEXEC | O_NOCTTY };
    OpenHow { flags: how.flags | bits(added), ..how }
}

pub(super) fn openat(call: &mut Call<'_>, args: args::openat) -> SyscallResult {
    let process = call.process;
    // `/proc/self/maps` and `smaps` have to show what `memory.grow` has added.
    if call.thread != ThreadKind::Borrowed && call.c_str(args.path)?.to_bytes().ends_with(b"maps") {
        super::memory::edit(call, |_| Ok(()))?;
    }
    let path = call.c_str(args.path)?;
    let how = match call.resolve_flags() {
        Some(resolve) => {
            OpenHow { flags: bits(args.flags), mode: args.mode.into(), resolve: bits(resolve) }
        }
        None => how_of(args.flags, args.mode),
    };
    let overrides = &call.storage.overrides;
    let located = &overrides.located[args.path.index()];
    if located.is_none()
        && overrides.open_checks.is_empty()
        && let Some(outcome) = open_directly(process, call.fds(), args.dirfd, path, how)
    {
        return outcome;
    }
    check(how)?;
    let mut slot = process.fds.reserve()?;
    let Opened { fd, marks } = match located {
        _ if path == ENVIRONMENT_PATH && how.resolve == 0 => {
            let lines = thinwall_os::lock(&process.arguments).environment_file();
            let file = file_with("environment", &lines);
            Opened { fd: OpenedFd::New(file.map_err(errno)?), marks: Default::default() }
        }
        Some(located) => call.resolver().open_located(located.clone()?, for_host(process, how))?,
        None => call.resolver().open(args.dirfd, path.to_bytes(), for_host(process, how))?,
    };
    let checked = overrides.open_checks.iter().try_for_each(|check| check(fd.as_fd()));
    slot.set_marks(marks);
    match (fd, checked) {
        (OpenedFd::New(file), Ok(())) => Ok(slot.install_opened(file, has(how, O_CLOEXEC)).into()),
        (OpenedFd::Shared(file), Ok(())) => Ok(slot.lend(file, has(how, O_CLOEXEC)).into()),
        (OpenedFd::New(file), Err(errno)) => {
            process.fds.discard(file, true);
            Err(errno)
        }
        (OpenedFd::Shared(_), Err(errno)) => Err(errno),
    }
}

/// Opens a direct path with one syscall, or two if the file has to be checked. Returns `None`,
/// having done nothing that matters, if the path is for the resolver.
#[inline(always)]
pub(crate) fn open_directly(
    process: &Process,
    fds: FdView<'_, '_>,
    dirfd: i32,
    path: &CStr,
    how: OpenHow,
) -> Option<SyscallResult> {
    let Process { files, stop, .. } = process;
    let is_absolute = path.to_bytes().starts_with(b"/");
    // With `RESOLVE_IN_ROOT`, even an absolute path starts at the descriptor.
    let start = match dirfd {
        AT_FDCWD => None,
        _ if is_absolute => return None,
        _ => Some(fds.pin(dirfd).ok()?),
    };
    let mut site = files
        .direct_site(dirfd, path.to_bytes(), || start.as_ref().map_or(Tag::None, |it| it.tag()))?;
    let stays = how.resolve & bits(RESOLVE_NO_XDEV) != 0;
    // In a mount, only WASI's module is trusted to ask for what keeps it there.
    if site.mount != Site::HOST
        && (files.is_rooted() || !stays || site.read_only && (writes(how) || has(how, O_CREAT)))
    {
        return None;
    }
    site.is_ordinary = match &start {
        Some(_) if site.is_ordinary => true,
        Some(start) => {
            let is_ordinary = proc_guard::is_ordinary(start.as_fd());
            is_ordinary.then(|| start.set_tag(Tag::File(Site { is_ordinary, ..site }))).is_some()
        }
        None => process.fds.unshared().is_some() && files.starts_ordinary(path.to_bytes()),
    };
    if !site.is_ordinary && site.mount != Site::HOST {
        return None;
    }
    let mut slot = match process.fds.reserve() {
        Ok(slot) => slot,
        Err(errno) => return Some(Err(errno)),
    };
    let directory = start.as_ref().map_or(AT_FDCWD, |start| start.raw());
    let with = |resolve| OpenHow { resolve: how.resolve | bits(resolve), ..for_host(process, how) };
    // While a path stays on an ordinary mount, its file needs no check.
    let mut opened = Err(Errno::EXDEV);
    if site.is_ordinary && (stays || files.expects_one_mount()) {
        opened = open_or_reuse(
            &process.fds,
            with(RESOLVE_NO_XDEV),
            // A frame that spans a syscall returns slowly.
            #[inline(always)]
            |how| sys::openat2(stop, directory, path, &how).unwrap_or(Err(Errno::ENOSYS)),
        );
    }
    if matches!(opened, Err(Errno::EXDEV)) && !(stays && site.is_ordinary) {
        if std::mem::take(&mut site.is_ordinary) {
            files.note_crossing();
        }
        opened = open_and_check(process, directory, path, with(RESOLVE_NO_MAGICLINKS))?;
    }
    slot.set_tag(Tag::File(Site { point: Site::NO_POINT, ..site }));
    match opened {
        Err(Errno::ENOSYS) if !sys::has_openat2() => None,
        opened => Some(opened.map(|file| slot.install_opened(file, has(how, O_CLOEXEC)).into())),
    }
}

/// Opens any of the host's files that exposes no memory. Returns `None` if the path leads into
/// procfs, where the resolver has the guest's own files.
fn open_and_check(
    process: &Process,
    directory: RawFd,
    path: &CStr,
    how: OpenHow,
) -> Option<Result<OwnedFd, Errno>> {
    let opened = open_or_reuse(&process.fds, how, |how| {
        sys::openat2(&process.stop, directory, path, &how).unwrap_or(Err(Errno::ENOSYS))
    });
    match opened.map(|file| (proc_guard::check_opened(file.as_fd()), file)) {
        Ok((Ok(false), file)) => Some(Ok(file)),
        Ok((_, file)) => {
            process.fds.discard(file, true);
            None
        }
        Err(Errno::ELOOP) => None,
        Err(Errno::ENOENT) if proc_guard::has_symlink(&process.stop, directory, path) => None,
        Err(errno) => Some(Err(errno)),
    }
}
