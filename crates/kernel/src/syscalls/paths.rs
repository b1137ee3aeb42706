//! Calls that change whatever a path leads to.
//!
//! They follow no "magic" link of procfs, which could lead to any file that the
//! host has open.

use std::ffi::{CStr, CString};
use std::os::fd::AsRawFd;

use thinwall_abi::args::Copied;
use thinwall_abi::consts::*;
use thinwall_abi::{Errno, Kind, args};

use crate::backend::ThreadKind;
use crate::call::forward::{Changes, forward_with};
use crate::call::{Call, SyscallResult};
use crate::fs::{ENVIRONMENT_PATH, proc_guard};
use crate::sys::procfs;
use crate::syscalls::Step;

/// Answers for [`ENVIRONMENT_PATH`], which Linux does not know, and forwards any other path.
pub(super) fn faccessat2(call: &Call<'_>, args: args::faccessat2) -> Result<Step, Errno> {
    match (call.bytes(args.path) == Ok(Some(ENVIRONMENT_PATH.to_bytes_with_nul())), args.mode) {
        (false, _) => Ok(Step::Forward),
        (true, F_OK | R_OK) => Ok(Step::Done(0)),
        (true, _) => Err(Errno::EACCES),
    }
}

/// Defines the handlers of calls that have the same [`ActsOn`] whatever their flags.
macro_rules! always_on {
    ($($acts_on:ident: $($name:ident)+;)*) => {$($(
        pub(super) fn $name(call: &mut Call<'_>, _: args::$name) -> SyscallResult {
            change(call, ActsOn::$acts_on)
        }
    )+)*};
}

always_on! {
    File: fchmodat removexattr setxattr truncate;
    Name: mkdirat renameat2 symlinkat unlinkat;
}

pub(super) fn fchownat(call: &mut Call<'_>, args: args::fchownat) -> SyscallResult {
    change_last(call, args.path, args.flags & AT_SYMLINK_NOFOLLOW == 0)
}

pub(super) fn utimensat(call: &mut Call<'_>, args: args::utimensat) -> SyscallResult {
    change_last(call, args.path, args.flags & AT_SYMLINK_NOFOLLOW == 0)
}

pub(super) fn lsetxattr(call: &mut Call<'_>, args: args::lsetxattr) -> SyscallResult {
    change_last(call, args.path, false)
}

pub(super) fn lremovexattr(call: &mut Call<'_>, args: args::lremovexattr) -> SyscallResult {
    change_last(call, args.path, false)
}

/// Follows no magic link either. A watch changes nothing, but it would report the names in a
/// directory of the host's.
pub(super) fn inotify_add_watch(
    call: &mut Call<'_>,
    args: args::inotify_add_watch,
) -> SyscallResult {
    change_last(call, args.path, args.mask & IN_DONT_FOLLOW == 0)
}

pub(super) fn mknodat(call: &mut Call<'_>, args: args::mknodat) -> SyscallResult {
    match args.mode.cast_signed() & S_IFMT {
        // No device nodes: a disk holds the host's files and its swapped memory.
        S_IFCHR | S_IFBLK => Err(Errno::EPERM),
        _ => change(call, ActsOn::Name),
    }
}

pub(super) fn linkat(call: &mut Call<'_>, args: args::linkat) -> SyscallResult {
    change(call, if args.flags & AT_SYMLINK_FOLLOW == 0 { ActsOn::Name } else { ActsOn::File })
}

pub(super) fn chdir(call: &mut Call<'_>, _: args::chdir) -> SyscallResult {
    check_own_directory(call).and_then(|()| change(call, ActsOn::File))
}

pub(super) fn fchdir(call: &Call<'_>, _: args::fchdir) -> Result<Step, Errno> {
    check_own_directory(call).map(|()| Step::Forward)
}

pub(super) fn umask(call: &Call<'_>, _: args::umask) -> Result<Step, Errno> {
    check_own_directory(call).map(|()| Step::Forward)
}

pub(super) fn chroot(call: &mut Call<'_>, _: args::chroot) -> SyscallResult {
    if !call.process.owns_process() {
        return Err(Errno::EPERM);
    }
    change(call, ActsOn::File).inspect(|_| procfs::forget_mount())
}

/// Fails if the thread shares its working directory and its umask with the host.
fn check_own_directory(call: &Call<'_>) -> Result<(), Errno> {
    if call.thread == ThreadKind::Own { Ok(()) } else { Err(Errno::EPERM) }
}

/// What a call acts on: the file that a path leads to, or the path's last name.
#[derive(Clone, Copy)]
enum ActsOn {
    File,
    Name,
}

/// Forwards a call that changes something through its paths. `first` is the
/// target of the first path; that of a second is always a name.
///
/// Such calls take no flags for resolving. So the file, or the directory that
/// holds the name, is opened here, and Linux gets a path through that descriptor.
fn change(call: &mut Call<'_>, first: ActsOn) -> SyscallResult {
    let mut opened = Vec::new();
    let mut paths = Vec::new();
    let mut failure = None;
    let indices = (0..call.kinds.len()).filter(|index| matches!(call.kinds[*index], Kind::Path));
    for (index, target) in indices.zip([first, ActsOn::Name]) {
        // What a layer has located is not looked up again.
        let path =
            call.c_str_at(index).ok().filter(|_| call.storage.overrides.located[index].is_none());
        let Some((start, rest)) = path.and_then(|path| split(path, target)) else { continue };
        match call.resolver().open_path(call.directory_of(index), &start, 0) {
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

/// Splits a path into the part to open and what follows it. Returns `None` if no link can be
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

/// Calls [`change`] for a call with one path. `follows` says whether it follows a last symlink.
fn change_last(call: &mut Call<'_>, path: Copied<CStr>, follows: bool) -> SyscallResult {
    // After a slash, Linux follows the link whatever the flags say.
    let ends_in_slash = call.c_str(path).is_ok_and(|path| path.to_bytes().ends_with(b"/"));
    change(call, if follows || ends_in_slash { ActsOn::File } else { ActsOn::Name })
}
