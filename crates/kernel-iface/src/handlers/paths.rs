//! Calls that open or change whatever a path leads to.
//!
//! They follow no "magic" link of procfs, which could lead to any file that the
//! host has open.

use std::ffi::CStr;
use std::fs::File;
use std::io::{Seek, Write};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};

use rustix::fs::MemfdFlags;
use thinwall_abi::consts::*;
use thinwall_abi::{Errno, Kind, Layout, Syscall};

use super::{Outcome, Step};
use crate::fields::Fields;
use crate::kernel::{Process, Thread};
use crate::sys::calls::{self, OpenHow};
use crate::sys::errno;
use crate::sys::forward::{Changes, forward, forward_with};
use crate::{Call, procfs};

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
    open(call, OpenHow { flags: how.u64_at(0), mode: how.u64_at(8), resolve: how.u64_at(16) })
}

fn open(call: &Call<'_>, how: OpenHow) -> Outcome {
    let (process, path) = (call.process, call.c_str(1)?);
    let has = |flags| how.flags & bits(flags) == bits(flags);
    let slot = process.fds.reserve(0)?;
    let file = if path == ENVIRONMENT_PATH && how.resolve == 0 {
        environment_file(process).map_err(errno)?
    } else {
        // A terminal must not become the host's controlling one.
        let added = if has(O_PATH) { O_CLOEXEC } else { O_CLOEXEC | O_NOCTTY };
        let file =
            resolve(process, call.i32(0), path, OpenHow { flags: how.flags | bits(added), ..how })?;
        // With these flags, the file is not one that memory can be read through.
        if !(has(O_PATH) || has(O_DIRECTORY) || has(O_CREAT | O_EXCL)) {
            procfs::check_opened(file.as_fd())?;
        }
        file
    };
    Ok(slot.install(file, has(O_CLOEXEC)).into())
}

fn environment_file(process: &Process) -> std::io::Result<OwnedFd> {
    let mut file = File::from(rustix::fs::memfd_create("environment", MemfdFlags::CLOEXEC)?);
    file.write_all(&process.environment)?;
    file.rewind()?;
    Ok(file.into())
}

/// Opens a path of the guest's, which may start at one of its own descriptors.
fn resolve(process: &Process, dirfd: i32, path: &CStr, how: OpenHow) -> Result<OwnedFd, Errno> {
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

/// Forwards a call that changes the file at its first path.
///
/// Such calls take no flags for resolving, so the file is opened here, and
/// Linux gets the path of that descriptor.
pub(super) fn change(call: &mut Call<'_>, follows_links: bool) -> Outcome {
    let (dirfd, index) = match call.kinds[0] {
        Kind::DirFd => (call.i32(0), 1),
        _ => (AT_FDCWD, 0),
    };
    let target = match call.c_str(index) {
        Ok(path) if follows_links && !path.is_empty() => {
            let how = OpenHow { flags: bits(O_PATH | O_CLOEXEC), mode: 0, resolve: 0 };
            resolve(call.process, dirfd, path, how)
        }
        _ => return forward(call),
    };
    if target.is_ok() && !procfs::is_mounted() {
        return forward(call);
    }
    // If that failed, Linux gets a path that leads nowhere, and so reports any
    // fault in the other arguments that comes first.
    let path = procfs::host_path(target.as_ref().map_or(-1, AsRawFd::as_raw_fd), b"");
    let changes = Changes { input: Some((index, path.as_bytes_with_nul())), ..Changes::default() };
    match (forward_with(call, &changes), target) {
        (Err(Errno::ENOENT), Err(errno)) => Err(errno),
        (outcome, _) => outcome,
    }
}

pub(super) fn change_unless_nofollow(call: &mut Call<'_>, flags: usize) -> Outcome {
    change(call, call.i32(flags) & AT_SYMLINK_NOFOLLOW == 0)
}

pub(super) fn linkat(call: &mut Call<'_>) -> Outcome {
    change(call, call.i32(4) & AT_SYMLINK_FOLLOW != 0)
}

/// `chdir`, `fchdir` and `umask`.
pub(super) fn change_own_directory(call: &mut Call<'_>) -> Outcome {
    match (call.thread, call.syscall) {
        (Thread::Own, Syscall::chdir) => change(call, true),
        (Thread::Own, _) => forward(call),
        _ => Err(Errno::EPERM),
    }
}
