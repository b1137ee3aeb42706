//! Decodes the calls that name a file or a process by a descriptor, as the older ones that name it
//! by a path or an id. A layer or a stored policy that knows only those thus misses nothing.

use std::os::fd::AsFd;

use rustix::fs::FileType;
use thinwall_abi::args::Args;
use thinwall_abi::consts::{AT_EMPTY_PATH, AT_FDCWD, AT_SYMLINK_NOFOLLOW};
use thinwall_abi::{Errno, Syscall, args};

use crate::call::Call;
use crate::fs::{Located, Rules};
use crate::sys::procfs;

pub(super) fn execveat(call: &mut Call<'_>, args: args::execveat) {
    let args::execveat { dirfd, path, argv, envp, flags } = args;
    *call.raw = [path.address().into(), argv.into(), envp.into(), 0, 0, 0];
    call.decode(Syscall::execve);
    let index = args::execve::from_raw(call.raw).path.index();
    call.refusal = apply_flags(call, index, dirfd, flags, Errno::ELOOP).err();
}

pub(super) fn fchmodat2(call: &mut Call<'_>, args: args::fchmodat2) {
    let args::fchmodat2 { dirfd, path, mode, flags } = args;
    *call.raw = args::fchmodat { dirfd, path, mode, flags: 0 }.to_raw();
    call.decode(Syscall::fchmodat);
    call.refusal = apply_flags(call, path.index(), dirfd, flags, Errno::EOPNOTSUPP).err();
}

/// Makes the path at `index` mean what it would with `dirfd` and the `AT_` flags. `on_symlink` is
/// the error for a symlink that must not be followed.
fn apply_flags(
    call: &mut Call<'_>,
    index: usize,
    dirfd: i32,
    flags: i32,
    on_symlink: Errno,
) -> Result<(), Errno> {
    if flags & !(AT_EMPTY_PATH | AT_SYMLINK_NOFOLLOW) != 0 {
        return Err(Errno::EINVAL);
    }
    let path = call.c_str_at(index)?.to_bytes().to_vec();
    let through_descriptor = |call: &Call<'_>, rest: &[&[u8]]| {
        call.fds().pin(dirfd)?;
        Ok([format!("/dev/fd/{dirfd}").as_bytes(), &rest.concat(), b"\0"].concat())
    };
    match &path[..] {
        [] if flags & AT_EMPTY_PATH == 0 => return Err(Errno::ENOENT),
        [] if dirfd == AT_FDCWD => call.supply(index, b".\0"),
        [] => call.supply(index, &through_descriptor(call, &[])?),
        [b'/', ..] => {}
        _ if call.directory_of(index) == dirfd => {}
        _ => call.supply(index, &through_descriptor(call, &[b"/", &path])?),
    }
    if flags & AT_SYMLINK_NOFOLLOW != 0 && !path.is_empty() {
        let file = call.resolver().file(dirfd, &path, Rules::default())?;
        if file.kind()? == FileType::Symlink {
            return Err(on_symlink);
        }
        // Nobody can put a symlink in its place now.
        call.overrides().located[index] = Some(Located::File(file).into_owned());
    }
    Ok(())
}

pub(super) fn pidfd_send_signal(call: &mut Call<'_>, args: args::pidfd_send_signal) {
    let args::pidfd_send_signal { pidfd, sig, info, flags } = args;
    let pid = match flags {
        0 => call.fds().pin(pidfd).and_then(|pidfd| procfs::pid_of(pidfd.as_fd())),
        _ => Err(Errno::EINVAL),
    };
    // No process has the largest id.
    *call.raw = [pid.unwrap_or(i32::MAX).into(), sig.into(), info.address().into(), 0, 0, 0];
    call.decode(if info.address() == 0 { Syscall::kill } else { Syscall::rt_sigqueueinfo });
    let info = call.view().and_then(|it: args::rt_sigqueueinfo| call.get(it.info).ok()?);
    let differs = info.is_some_and(|info| info.head.si_signo != sig);
    call.refusal = pid.err().or(differs.then_some(Errno::EINVAL));
}
