//! Calls that look at the file which a path leads to, or change it.
//!
//! Unless the path is direct, the resolver finds the file. Linux then gets the call for the
//! resolver's descriptor, if the file is the host's.

use std::ffi::CStr;
use std::os::fd::AsRawFd;

use rustix::fs::{self, FileType};
use thinwall_abi::args::{Copied, InPlace};
use thinwall_abi::consts::*;
use thinwall_abi::layout::{Stat, Statx};
use thinwall_abi::{Errno, Kind, Syscall, args};
use zerocopy::FromZeros;

use crate::backend::ThreadKind;
use crate::call::forward::{Changes, forward_with};
use crate::call::{Call, Intent, SyscallResult};
use crate::fs::{ENVIRONMENT_PATH, Place, Resource};
use crate::sys::{self, procfs};
use crate::syscalls::Step;

/// The position of the flags that can have `AT_EMPTY_PATH`.
fn at_flags(syscall: Syscall) -> Option<usize> {
    use Syscall::*;

    let has_them =
        matches!(syscall, newfstatat | statx | faccessat2 | utimensat | fchownat | linkat);
    syscall.param_names().iter().position(|name| has_them && *name == "flags")
}

fn path_positions(call: &Call<'_>) -> impl Iterator<Item = usize> + use<> {
    let kinds = call.kinds;
    (0..kinds.len()).filter(move |index| matches!(kinds[*index], Kind::Path))
}

/// Has Linux check the call's other arguments, whose faults it reports first, and then calls
/// `answer`. Linux gets paths that lead nowhere.
pub(super) fn after_checks(
    call: &mut Call<'_>,
    answer: impl FnOnce(&mut Call<'_>) -> SyscallResult,
) -> SyscallResult {
    let original = *call.raw;
    at_flags(call.syscall).inspect(|index| call.raw[*index] &= !i64::from(AT_EMPTY_PATH));
    let inputs: Vec<_> = path_positions(call).map(|index| (index, &b"\0"[..])).collect();
    for (raw, _) in
        call.raw.iter_mut().zip(call.kinds).filter(|(_, kind)| matches!(kind, Kind::DirFd))
    {
        *raw = AT_FDCWD.into();
    }
    let checked = forward_with(call, &Changes { inputs: &inputs, ..Changes::default() });
    *call.raw = original;
    if checked == Err(Errno::ENOENT) { answer(call) } else { checked }
}

/// Forwards a call if its one path is direct, and otherwise calls `act` with its file.
fn on_file<'a>(
    call: &mut Call<'a>,
    intent: Intent,
    act: impl FnOnce(&mut Call<'a>, Place<'a>) -> SyscallResult,
) -> Result<Step, Errno> {
    let Some(index) = path_positions(call).next().filter(|_| !call.is_direct(intent)) else {
        return Ok(Step::Forward);
    };
    match call.file_at(index, intent) {
        Ok(file) => act(call, file),
        Err(errno) => after_checks(call, |_| Err(errno)),
    }
    .map(Step::Done)
}

/// Has Linux make the call on a real file, in place of the one that its path or descriptor names.
fn forward_on(call: &mut Call<'_>, file: &Place<'_>) -> SyscallResult {
    use Syscall::*;

    let fd = file.real().ok_or(Errno::EROFS)?.as_raw_fd();
    let Some(index) = path_positions(call).next() else {
        return forward_with(call, &Changes { first_fd: Some(fd), ..Changes::default() });
    };
    let original = (*call.raw, call.syscall);
    // The link in procfs has to be followed. It leads to the file itself, even to a symlink.
    call.syscall = match call.syscall {
        lgetxattr => getxattr,
        llistxattr => listxattr,
        lsetxattr => setxattr,
        lremovexattr => removexattr,
        other => other,
    };
    if let Some(view) = call.view::<args::inotify_add_watch>() {
        call.set_view(args::inotify_add_watch { mask: view.mask & !IN_DONT_FOLLOW, ..view })?;
    }
    let flags =
        at_flags(call.syscall).inspect(|index| call.raw[*index] |= i64::from(AT_EMPTY_PATH));
    let path = if flags.is_some() { c"".into() } else { procfs::host_path(fd, b"") };
    let inputs = &[(index, path.as_bytes_with_nul())];
    let result = forward_with(call, &Changes { inputs, first_fd: flags.map(|_| fd), new_fd: None });
    (*call.raw, call.syscall) = original;
    result
}

/// Carries out a call of the `stat` family. `put` writes the attributes that the resolver has.
fn stat(
    call: &mut Call<'_>,
    put: impl FnOnce(&Call<'_>, Stat) -> Result<(), Errno>,
) -> Result<Step, Errno> {
    on_file(call, Intent::Look, |call, file| {
        // With an empty path, Linux would not look at the flags.
        let usual = AT_SYMLINK_NOFOLLOW | AT_NO_AUTOMOUNT | AT_EMPTY_PATH;
        let are_usual = at_flags(call.syscall).is_some_and(|index| call.i32(index) & !usual == 0);
        match are_usual && call.resolver().has_real_stat(&file) {
            true => forward_on(call, &file),
            false => after_checks(call, |call| put(call, call.resolver().stat(&file)?).map(|()| 0)),
        }
    })
}

pub(super) fn newfstatat(call: &mut Call<'_>, args: args::newfstatat) -> Result<Step, Errno> {
    stat(call, |call, stat| call.put(args.statbuf, &stat))
}

pub(super) fn statx(call: &mut Call<'_>, args: args::statx) -> Result<Step, Errno> {
    const STATX_BASIC_STATS: u32 = 0x7ff;

    stat(call, |call, stat| {
        let extended = Statx {
            stx_mask: STATX_BASIC_STATS,
            stx_blksize: stat.st_blksize.try_into().map_err(|_| Errno::EOVERFLOW)?,
            stx_nlink: stat.st_nlink.try_into().map_err(|_| Errno::EOVERFLOW)?,
            stx_uid: stat.st_uid,
            stx_gid: stat.st_gid,
            stx_mode: stat.st_mode.try_into().map_err(|_| Errno::EOVERFLOW)?,
            stx_ino: stat.st_ino,
            stx_size: stat.st_size.cast_unsigned(),
            stx_blocks: stat.st_blocks.cast_unsigned(),
            stx_atime: stat.st_atim,
            stx_ctime: stat.st_ctim,
            stx_mtime: stat.st_mtim,
            stx_rdev_major: fs::major(stat.st_rdev),
            stx_rdev_minor: fs::minor(stat.st_rdev),
            stx_dev_major: fs::major(stat.st_dev),
            stx_dev_minor: fs::minor(stat.st_dev),
            ..Statx::new_zeroed()
        };
        call.put(args.statxbuf, &extended)
    })
}

pub(super) fn statfs(call: &mut Call<'_>, args: args::statfs) -> Result<Step, Errno> {
    on_file(call, Intent::Look, |call, file| {
        call.put(args.buf, &call.resolver().statfs(&file)?).map(|()| 0)
    })
}

pub(super) fn faccessat2(call: &mut Call<'_>, args: args::faccessat2) -> Result<Step, Errno> {
    let args::faccessat2 { path, mode, flags, .. } = args;
    if mode & !(R_OK | W_OK | X_OK) != 0
        || flags & !(AT_EACCESS | AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH) != 0
    {
        return Err(Errno::EINVAL);
    } else if call.c_str(path) == Ok(ENVIRONMENT_PATH) {
        return if mode & !R_OK == 0 { Ok(Step::Done(0)) } else { Err(Errno::EACCES) };
    }
    on_file(call, Intent::Look, |call, file| {
        call.resolver().check_access(&file, mode, flags & AT_EACCESS).map(|()| 0)
    })
}

/// Writes as much of `bytes` as there is room for, and returns how much that is.
fn put_cut(call: &Call<'_>, (buffer, room): (InPlace<[u8]>, u32), bytes: &[u8]) -> SyscallResult {
    let bytes = &bytes[..bytes.len().min(room as usize)];
    call.memory.write(buffer.address(), bytes).map(|()| (bytes.len() as u64).cast_signed())
}

pub(super) fn readlinkat(call: &mut Call<'_>, args: args::readlinkat) -> Result<Step, Errno> {
    if args.bufsiz.cast_signed() <= 0 {
        return Err(Errno::EINVAL);
    }
    on_file(call, Intent::Look, |call, file| match call.resolver().read_link(&file) {
        Err(Errno::EINVAL) if call.c_str(args.path).is_ok_and(CStr::is_empty) => Err(Errno::ENOENT),
        target => put_cut(call, (args.buf, args.bufsiz), &target?),
    })
}

/// Defines the handlers that read extended attributes. A file that is not real has none.
macro_rules! reading_attributes {
    ($($name:ident: $otherwise:expr;)*) => {$(
        pub(super) fn $name(call: &mut Call<'_>, _: args::$name) -> Result<Step, Errno> {
            on_file(call, Intent::Look, |call, file| match file.real() {
                Some(_) => forward_on(call, &file),
                None => after_checks(call, |_| $otherwise),
            })
        }
    )*};
}

reading_attributes! {
    getxattr: Err(Errno::ENODATA);
    lgetxattr: Err(Errno::ENODATA);
    listxattr: Ok(0);
    llistxattr: Ok(0);
}

/// Defines the handlers that change a file's attributes.
macro_rules! changing_attributes {
    ($($name:ident)*) => {$(
        pub(super) fn $name(call: &mut Call<'_>, _: args::$name) -> Result<Step, Errno> {
            on_file(call, Intent::Change, |call, file| change_attributes(call, &file))
        }
    )*};
}

changing_attributes!(fchmodat fchownat lremovexattr lsetxattr removexattr setxattr utimensat);

/// Carries out a call that changes the attributes of `file`, which a path or a descriptor names.
pub(super) fn change_attributes(call: &mut Call<'_>, file: &Place<'_>) -> SyscallResult {
    let sets_extended =
        matches!(call.syscall, Syscall::setxattr | Syscall::lsetxattr | Syscall::fsetxattr);
    let real = match call.process.files.scratch(file.site) {
        // They would take space that no count finds.
        Some(_) if sets_extended && !file.site.read_only => Err(Errno::EOPNOTSUPP),
        _ => call.resolver().changeable(file),
    };
    match real {
        // The copy has only been pinned, which is not enough for a call on a descriptor.
        Ok(copy) if file.real().is_none() && path_positions(call).next().is_none() => {
            forward_on(call, &Place::new(copy.site, call.resolver().open_to_read(&copy)?))
        }
        Ok(real) => forward_on(call, &real),
        Err(errno) if path_positions(call).next().is_some() => after_checks(call, |_| Err(errno)),
        Err(errno) => Err(errno),
    }
}

pub(super) fn truncate(call: &mut Call<'_>, args: args::truncate) -> Result<Step, Errno> {
    let length = u64::try_from(args.length).map_err(|_| Errno::EINVAL)?;
    on_file(call, Intent::Change, |call, file| {
        let real = match file.kind()? {
            FileType::RegularFile => call.resolver().changeable(&file)?,
            FileType::Directory => return Err(Errno::EISDIR),
            _ => return Err(Errno::EINVAL),
        };
        let Some((space, fd)) = call.process.files.scratch(real.site).zip(real.fd()) else {
            return forward_on(call, &real);
        };
        let more = length.saturating_sub(sys::fstat(fd)?.st_size.unsigned_abs());
        let _grant = call.resolver().grant(space, Resource::Bytes, more..=more)?;
        forward_on(call, &real)
    })
}

/// A watch changes nothing, but through a magic link it would report the names in a directory of
/// the host's.
pub(super) fn inotify_add_watch(
    call: &mut Call<'_>,
    args: args::inotify_add_watch,
) -> Result<Step, Errno> {
    on_file(call, Intent::Change, |call, file| {
        if args.mask & IN_ONLYDIR != 0 && !file.kind()?.is_dir() {
            return after_checks(call, |_| Err(Errno::ENOTDIR));
        }
        let watched = call.resolver().watchable(file)?;
        call.set_view(args::inotify_add_watch { mask: args.mask & !IN_ONLYDIR, ..args })?;
        let result = forward_on(call, &watched);
        call.set_view(args).and(result)
    })
}

pub(super) fn getcwd(call: &Call<'_>, args: args::getcwd) -> Result<Step, Errno> {
    let Some(mut path) = call.resolver().directory_path().transpose()? else {
        return Ok(Step::Forward);
    };
    path.push(0);
    if path.len() > args.size as usize {
        return Err(Errno::ERANGE);
    }
    put_cut(call, (args.buf, args.size), &path).map(Step::Done)
}

pub(super) fn chdir(call: &Call<'_>, args: args::chdir) -> SyscallResult {
    change_directory(call, || file_of(call, args.path))
}

pub(super) fn fchdir(call: &Call<'_>, args: args::fchdir) -> SyscallResult {
    change_directory(call, || call.resolver().descriptor(call.fds().pin(args.fd)?))
}

fn file_of<'a>(call: &Call<'a>, path: Copied<CStr>) -> Result<Place<'a>, Errno> {
    call.file_at(path.index(), Intent::Change)
}

fn change_directory<'a>(
    call: &Call<'a>,
    find: impl FnOnce() -> Result<Place<'a>, Errno>,
) -> SyscallResult {
    if !call.process.files.is_rooted() {
        check_own_directory(call)?;
    }
    call.resolver().change_directory(find()?).map(|()| 0)
}

pub(super) fn umask(call: &Call<'_>, _: args::umask) -> Result<Step, Errno> {
    check_own_directory(call).map(|()| Step::Forward)
}

pub(super) fn chroot(call: &mut Call<'_>, args: args::chroot) -> SyscallResult {
    // A root of a confined guest's making could hold a procfs of its making.
    if !call.process.owns_process() || call.process.files.is_rooted() {
        return Err(Errno::EPERM);
    }
    let result = match procfs::is_mounted() {
        true => forward_on(call, &file_of(call, args.path)?),
        false => forward_with(call, &Changes::default()),
    };
    procfs::forget_mount();
    call.process.files.forget_starts();
    result
}

/// Fails if the thread shares its working directory and its umask with the host.
fn check_own_directory(call: &Call<'_>) -> Result<(), Errno> {
    if call.thread == ThreadKind::Own { Ok(()) } else { Err(Errno::EPERM) }
}
