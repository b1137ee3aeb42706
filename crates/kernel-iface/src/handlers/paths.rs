//! Calls that open or change whatever a path leads to.
//!
//! They follow no "magic" link of procfs, which could lead to any file that the
//! host has open.

use std::ffi::{CStr, CString};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};

use thinwall_abi::consts::*;
use thinwall_abi::{Errno, Kind, Layout, Syscall};

use super::{Outcome, Step};
use crate::fd_map::Tag;
use crate::kernel::{Process, Thread};
use crate::sys::calls::{self, OpenHow};
use crate::sys::errno;
use crate::sys::forward::{Changes, forward, forward_with};
use crate::{Call, procfs, sources};

/// Where the guest's libc reads its environment from. No such file exists.
pub(crate) const ENVIRONMENT_PATH: &CStr = c"/dev/fd/environment";

/// The bit of `O_TMPFILE` that is not `O_DIRECTORY`.
const TMPFILE: i32 = O_TMPFILE & !O_DIRECTORY;

fn bits(flags: i32) -> u64 {
    flags.cast_unsigned().into()
}

pub(super) fn openat(call: &Call<'_>) -> Outcome {
    // `openat` ignores what `openat2` would refuse.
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

    let flags = call.i32(2) & if call.i32(2) & O_PATH == 0 { KNOWN } else { WITH_PATH };
    let mode = if flags & (O_CREAT | TMPFILE) == 0 { 0 } else { call.u32(3) & 0o7777 };
    open(call, OpenHow { flags: bits(flags), mode: mode.into(), resolve: 0 })
}

pub(super) fn openat2(call: &Call<'_>) -> Outcome {
    let known = Layout::OpenHow.size();
    match call.u32(3) {
        size if size < known => return Err(Errno::EINVAL),
        4097.. => return Err(Errno::E2BIG),
        _ => {}
    }
    let (how, newer) = call.required(2)?.split_at_checked(known as usize).ok_or(Errno::EINVAL)?;
    if newer.iter().any(|byte| *byte != 0) {
        return Err(Errno::E2BIG);
    }
    open(call, OpenHow::parse(how))
}

fn has(how: OpenHow, flags: i32) -> bool {
    how.flags & bits(flags) == bits(flags)
}

/// A terminal must not become the host's controlling one, nor a file go to its children.
#[inline]
fn for_host(process: &Process, how: OpenHow) -> OpenHow {
    let added =
        if has(how, O_PATH) || process.is_whole() { O_CLOEXEC } else { O_CLOEXEC | O_NOCTTY };
    OpenHow { flags: how.flags | bits(added), ..how }
}

fn open(call: &Call<'_>, how: OpenHow) -> Outcome {
    let (process, dirfd, path) = (call.process, call.i32(0), call.c_str(1)?);
    if let Some(outcome) = open_on_one_mount(process, dirfd, path, how) {
        return outcome;
    }
    let slot = process.fds.reserve()?;
    let file = if path == ENVIRONMENT_PATH && how.resolve == 0 {
        sources::file_with(c"environment", &crate::lock(&process.arguments).environment)
            .map_err(errno)?
    } else {
        let file = resolve(process, dirfd, path, for_host(process, how))?;
        // With these flags, the file is not one that memory can be read through.
        if !(has(how, O_PATH) || has(how, O_DIRECTORY) || has(how, O_CREAT | O_EXCL)) {
            procfs::check_opened(file.as_fd())?;
        }
        file
    };
    Ok(slot.install(file, has(how, O_CLOEXEC)).into())
}

/// Opens a file that needs no check, because its path cannot leave an ordinary
/// mount. Returns `None`, having done nothing, for any other.
#[inline(always)]
pub(super) fn open_on_one_mount(
    process: &Process,
    dirfd: i32,
    path: &CStr,
    how: OpenHow,
) -> Option<Outcome> {
    if how.resolve & libc::RESOLVE_NO_XDEV == 0 || path.to_bytes().starts_with(b"/") {
        return None;
    }
    let start = process.fds.pin(dirfd).ok()?;
    if start.tag() != Tag::Ordinary {
        procfs::is_ordinary(start.as_fd()).then(|| start.set_tag(Tag::Ordinary))?;
    }
    let mut slot = match process.fds.reserve() {
        Ok(slot) => slot,
        Err(errno) => return Some(Err(errno)),
    };
    slot.set_tag(Tag::Ordinary);
    let file = calls::openat2(&process.control, start.raw(), path, &for_host(process, how));
    Some(file.map(|file| slot.install(file, has(how, O_CLOEXEC)).into()))
}

/// Gets hold of the file that a path leads to, without opening it for any use.
pub(super) fn pin(process: &Process, path: &CStr) -> Result<OwnedFd, Errno> {
    resolve(
        process,
        AT_FDCWD,
        path,
        OpenHow { flags: bits(O_PATH | O_CLOEXEC), mode: 0, resolve: 0 },
    )
}

/// Opens a path of the guest's, which may lead through one of its own descriptors.
fn resolve(process: &Process, dirfd: i32, path: &CStr, how: OpenHow) -> Result<OwnedFd, Errno> {
    let opened = resolve_spelling(process, dirfd, path, how);
    if !matches!(opened, Err(Errno::ELOOP)) || how.resolve != 0 || how.flags & bits(O_NOFOLLOW) != 0
    {
        return opened;
    }
    // A log file is often a symlink to `/dev/stdout`.
    let start = (dirfd != AT_FDCWD).then(|| process.fds.pin(dirfd).ok()).flatten();
    let start = start.as_ref().map_or(rustix::fs::CWD, AsFd::as_fd);
    match rustix::fs::readlinkat(start, path, Vec::new()) {
        Ok(target) if procfs::own_descriptor(target.as_bytes_with_nul()).is_some() => {
            resolve_spelling(process, dirfd, &target, how)
        }
        _ => opened,
    }
}

fn resolve_spelling(
    process: &Process,
    dirfd: i32,
    path: &CStr,
    how: OpenHow,
) -> Result<OwnedFd, Errno> {
    let guarded = OpenHow { resolve: how.resolve | libc::RESOLVE_NO_MAGICLINKS, ..how };
    let open = |dirfd, path: &CStr, how| calls::openat2(&process.control, dirfd, path, how);

    let own = procfs::own_descriptor(path.to_bytes_with_nul()).filter(|_| how.resolve == 0);
    if let Some((fd, rest)) = own {
        let start = process.fds.pin(fd).map_err(|_| Errno::ENOENT)?;
        return match rest.iter().position(|byte| *byte != b'/') {
            None => open(AT_FDCWD, &procfs::host_path(start.raw(), rest), &how),
            Some(slashes) => {
                open(start.raw(), &path[path.count_bytes() - rest.len() + slashes..], &guarded)
            }
        };
    }
    // Linux ignores a bad descriptor if the path is absolute.
    let start = (dirfd != AT_FDCWD).then(|| process.fds.pin(dirfd));
    open(
        start.as_ref().map_or(AT_FDCWD, |pin| pin.as_ref().map_or(-1, |pin| pin.raw())),
        path,
        &guarded,
    )
}

pub(super) fn faccessat2(call: &Call<'_>) -> Result<Step, Errno> {
    match (call.required(1) == Ok(ENVIRONMENT_PATH.to_bytes_with_nul()), call.i32(2)) {
        (false, _) => Ok(Step::Forward),
        (true, F_OK | R_OK) => Ok(Step::Done(0)),
        (true, _) => Err(Errno::EACCES),
    }
}

/// What a call acts on: the file that a path leads to, or the path's last name.
#[derive(Clone, Copy)]
pub(super) enum Target {
    File,
    Name,
}

/// Forwards a call that changes something through its paths. `first` is the
/// target of the first path; that of a second is always a name.
///
/// Such calls take no flags for resolving. So the file, or the directory that
/// holds the name, is opened here, and Linux gets a path through that descriptor.
pub(super) fn change(call: &mut Call<'_>, first: Target) -> Outcome {
    let (mut opened, mut paths, mut failure) = (Vec::new(), Vec::new(), None);
    let indices = (0..call.kinds.len()).filter(|index| matches!(call.kinds[*index], Kind::Path));
    for (index, target) in indices.zip([first, Target::Name]) {
        let Some((start, rest)) = call.c_str(index).ok().and_then(|path| split(path, target))
        else {
            continue;
        };
        let has_dirfd = index > 0 && matches!(call.kinds[index - 1], Kind::DirFd);
        let dirfd = if has_dirfd { call.i32(index - 1) } else { AT_FDCWD };
        let how = OpenHow { flags: bits(O_PATH | O_CLOEXEC), mode: 0, resolve: 0 };
        match resolve(call.process, dirfd, &start, how) {
            Ok(fd) if procfs::is_mounted() => {
                paths.push((index, procfs::host_path(fd.as_raw_fd(), rest)));
                opened.push(fd);
            }
            Ok(_) => {}
            // Linux gets a path that leads nowhere, and so reports any fault in
            // the other arguments that comes first.
            Err(errno) => {
                paths.push((index, procfs::host_path(-1, b"/-")));
                failure.get_or_insert(errno);
            }
        }
    }
    let inputs: Vec<_> =
        paths.iter().map(|(index, path)| (*index, path.as_bytes_with_nul())).collect();
    forward_with(call, &Changes { inputs: &inputs, new_fd: None })
        .map_err(|errno| failure.filter(|_| errno == Errno::ENOENT).unwrap_or(errno))
}

/// The part of a path to open, and what follows it; `None` if no link can be
/// followed on the way to the target.
fn split(path: &CStr, target: Target) -> Option<(CString, &[u8])> {
    let bytes = path.to_bytes();
    let end = match target {
        // Linux refuses such a path as a whole.
        _ if bytes.len() >= libc::PATH_MAX as usize => return None,
        // A last slash makes Linux follow the descriptor's link whatever the flags say.
        Target::File => bytes.strip_suffix(b"/").unwrap_or(bytes).len(),
        Target::Name
            if procfs::own_descriptor(path.to_bytes_with_nul())
                .is_some_and(|(_, rest)| rest.is_empty()) =>
        {
            return None;
        }
        Target::Name => {
            let last = bytes.iter().rposition(|byte| *byte != b'/')?;
            bytes[..last].iter().rposition(|byte| *byte == b'/')?
        }
    };
    let (start, rest) = bytes.split_at(end);
    // With its slash, the start must be a directory.
    let start = [start, rest.get(..1).unwrap_or_default()].concat();
    CString::new(start).ok().filter(|start| !start.is_empty()).map(|start| (start, rest))
}

/// `fchownat` and `utimensat`, which have their flags at this position.
pub(super) fn change_attributes(call: &mut Call<'_>, flags: usize) -> Outcome {
    change_last(call, 1, call.i32(flags) & AT_SYMLINK_NOFOLLOW == 0)
}

/// A call whose one path is at `index`, and that may or may not follow a last link.
pub(super) fn change_last(call: &mut Call<'_>, index: usize, follows: bool) -> Outcome {
    change(call, if follows || ends_in_slash(call, index) { Target::File } else { Target::Name })
}

pub(super) fn mknodat(call: &mut Call<'_>) -> Outcome {
    match call.i32(2) & S_IFMT {
        // A disk holds the host's files and its swapped memory.
        S_IFCHR | S_IFBLK => Err(Errno::EPERM),
        _ => change(call, Target::Name),
    }
}

/// A watch changes nothing, but it would report the names in a directory of the host's.
pub(super) fn inotify_add_watch(call: &mut Call<'_>) -> Outcome {
    change_last(call, 1, call.i32(2) & IN_DONT_FOLLOW == 0)
}

pub(super) fn linkat(call: &mut Call<'_>) -> Outcome {
    change(call, if call.i32(4) & AT_SYMLINK_FOLLOW == 0 { Target::Name } else { Target::File })
}

/// Linux then follows a last link whatever the flags say.
fn ends_in_slash(call: &Call<'_>, index: usize) -> bool {
    call.required(index).is_ok_and(|path| path.ends_with(b"/\0"))
}

/// `chdir`, `fchdir` and `umask`.
pub(super) fn change_own_directory(call: &mut Call<'_>) -> Outcome {
    match (call.thread, call.syscall) {
        (Thread::Own, Syscall::chdir) => change(call, Target::File),
        (Thread::Own, _) => forward(call),
        _ => Err(Errno::EPERM),
    }
}
