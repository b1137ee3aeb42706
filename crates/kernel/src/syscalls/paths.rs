//! Calls that change whatever a path leads to.
//!
//! They follow no "magic" link of procfs, which could lead to any file that the
//! host has open.

use std::ffi::{CStr, CString};
use std::os::fd::AsRawFd;

use thinwall_abi::consts::*;
use thinwall_abi::{Errno, Kind, Syscall};

use crate::backend::ThreadKind;
use crate::call::forward::{Changes, forward, forward_with};
use crate::call::{Call, SyscallResult};
use crate::fs::{ENVIRONMENT_PATH, proc_guard};
use crate::sys::procfs;
use crate::syscalls::Step;

pub(super) fn faccessat2(call: &Call<'_>) -> Result<Step, Errno> {
    match (call.required(1) == Ok(ENVIRONMENT_PATH.to_bytes_with_nul()), call.i32(2)) {
        (false, _) => Ok(Step::Forward),
        (true, F_OK | R_OK) => Ok(Step::Done(0)),
        (true, _) => Err(Errno::EACCES),
    }
}

/// What a call acts on: the file that a path leads to, or the path's last name.
#[derive(Clone, Copy)]
pub(super) enum ActsOn {
    File,
    Name,
}

/// Forwards a call that changes something through its paths. `first` is the
/// target of the first path; that of a second is always a name.
///
/// Such calls take no flags for resolving. So the file, or the directory that
/// holds the name, is opened here, and Linux gets a path through that descriptor.
pub(super) fn change(call: &mut Call<'_>, first: ActsOn) -> SyscallResult {
    let (mut opened, mut paths, mut failure) = (Vec::new(), Vec::new(), None);
    let indices = (0..call.kinds.len()).filter(|index| matches!(call.kinds[*index], Kind::Path));
    for (index, target) in indices.zip([first, ActsOn::Name]) {
        // What a layer has located is not looked up again.
        let path =
            call.c_str(index).ok().filter(|_| call.storage.overrides.located[index].is_none());
        let Some((start, rest)) = path.and_then(|path| split(path, target)) else { continue };
        match call.resolver().pin(call.directory_of(index), &start, 0) {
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
fn split(path: &CStr, target: ActsOn) -> Option<(CString, &[u8])> {
    let bytes = path.to_bytes();
    let end = match target {
        // Linux refuses such a path as a whole.
        _ if bytes.len() >= libc::PATH_MAX as usize => return None,
        // A last slash makes Linux follow the descriptor's link whatever the flags say.
        ActsOn::File => bytes.strip_suffix(b"/").unwrap_or(bytes).len(),
        ActsOn::Name
            if proc_guard::own_descriptor(path.to_bytes_with_nul())
                .is_some_and(|(_, rest)| rest.is_empty()) =>
        {
            return None;
        }
        ActsOn::Name => {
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
pub(super) fn change_attributes(call: &mut Call<'_>, flags: usize) -> SyscallResult {
    change_last(call, 1, call.i32(flags) & AT_SYMLINK_NOFOLLOW == 0)
}

/// A call whose one path is at `index`, and that may or may not follow a last link.
pub(super) fn change_last(call: &mut Call<'_>, index: usize, follows: bool) -> SyscallResult {
    change(call, if follows || ends_in_slash(call, index) { ActsOn::File } else { ActsOn::Name })
}

pub(super) fn mknodat(call: &mut Call<'_>) -> SyscallResult {
    match call.i32(2) & S_IFMT {
        // A disk holds the host's files and its swapped memory.
        S_IFCHR | S_IFBLK => Err(Errno::EPERM),
        _ => change(call, ActsOn::Name),
    }
}

/// A watch changes nothing, but it would report the names in a directory of the host's.
pub(super) fn inotify_add_watch(call: &mut Call<'_>) -> SyscallResult {
    change_last(call, 1, call.i32(2) & IN_DONT_FOLLOW == 0)
}

pub(super) fn linkat(call: &mut Call<'_>) -> SyscallResult {
    change(call, if call.i32(4) & AT_SYMLINK_FOLLOW == 0 { ActsOn::Name } else { ActsOn::File })
}

/// Linux then follows a last link whatever the flags say.
fn ends_in_slash(call: &Call<'_>, index: usize) -> bool {
    call.required(index).is_ok_and(|path| path.ends_with(b"/\0"))
}

/// `chdir`, `fchdir` and `umask`.
pub(super) fn change_own_directory(call: &mut Call<'_>) -> SyscallResult {
    match (call.thread, call.syscall) {
        (ThreadKind::Own, Syscall::chdir) => change(call, ActsOn::File),
        (ThreadKind::Own, _) => forward(call),
        _ => Err(Errno::EPERM),
    }
}
