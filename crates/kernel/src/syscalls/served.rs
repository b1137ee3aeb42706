//! Calls on descriptors that Linux cannot be left to answer: those of captured output, of signalfds,
//! and of some files in mounts.

use thinwall_abi::args::{Args, RawArgs, low};
use thinwall_abi::consts::AT_FDCWD;
use thinwall_abi::{Errno, Syscall, args};

use super::{paths, quota, signalfd};
use crate::call::{Call, LastStep, SyscallResult};
use crate::fd::{Serving, Site, Tag};
use crate::fs::OpenFile;
use crate::process::Process;
use crate::sys::Buffer;

/// Whether [`carry_out`] has to see this call. With a constant `syscall`, little is left of this.
#[inline(always)]
pub(super) fn covers(process: &Process, syscall: Syscall, raw: &RawArgs) -> bool {
    use Syscall::*;

    let Process { captures, fds, files, .. } = process;
    let fd = low(raw[0]);
    let is_stand_in = || {
        fds.has_stand_ins()
            && matches!(
                fds.peek_tag(fd),
                Tag::Signals(_) | Tag::File(Site { serving: Serving::StandIn, .. })
            )
    };
    let is_special = || matches!(fds.peek_tag(fd), Tag::File(site) if !matches!(site.serving, Serving::Plain | Serving::Real));
    match syscall {
        write | writev => captures.may_want(syscall, fd) || files.has_scratch() || is_stand_in(),
        _ if quota::can_extend(syscall) => files.has_scratch(),
        read | readv | pread64 | preadv | preadv2 | flock | fsync | fdatasync => is_stand_in(),
        fstat | lseek | getdents64 => is_special(),
        // Another thread must not be able to swap in a stand-in, which is the host's `/dev/null`.
        fchmod | fchown | fsetxattr | fremovexattr | fstatfs => {
            files.has_mounts() || fds.has_stand_ins()
        }
        _ => false,
    }
}

/// Carries out a call, with `run` if its descriptor turns out to be an ordinary one.
pub(super) fn carry_out(call: &mut Call<'_>, run: LastStep) -> SyscallResult {
    use Syscall::*;

    if let Some(answer) =
        matches!(call.syscall, read | readv | write | writev).then(|| transfer(call)).flatten()
    {
        return answer;
    } else if quota::can_extend(call.syscall) {
        return quota::extend(call, run);
    }
    let fd = call.i32(0);
    if fd == AT_FDCWD {
        return Err(Errno::EBADF);
    }
    call.descriptor(fd)?;
    let (resolver, pinned) = (call.resolver(), call.fds().pin(fd)?);
    let serving = resolver.site_of(&pinned)?.serving;
    let kept = pinned.attached::<OpenFile>();
    if !matches!(call.syscall, fstat | fstatfs) {
        pinned.usable_flags()?;
    }
    match (call.syscall, serving, kept) {
        (fstat, ..) => {
            let found = resolver.stat(&resolver.descriptor(pinned)?)?;
            call.put(args::fstat::from_raw(call.raw).statbuf, &found).map(|()| 0)
        }
        (fstatfs, ..) => {
            let found = resolver.statfs(&resolver.descriptor(pinned)?)?;
            call.put(args::fstatfs::from_raw(call.raw).buf, &found).map(|()| 0)
        }
        (fchmod | fchown | fsetxattr | fremovexattr, ..) => {
            let file = resolver.descriptor(pinned)?;
            paths::change_attributes(call, &file)
        }
        (getdents64, Serving::Listed | Serving::StandIn, Some(directory)) => {
            let args::getdents64 { dirp, count, .. } = Args::from_raw(call.raw);
            let put = |bytes: &[u8]| call.memory.write(dirp.address(), bytes);
            resolver.list(&directory, count as usize, put).map(|len| (len as u64).cast_signed())
        }
        (lseek, Serving::Listed | Serving::StandIn, Some(directory)) => {
            let args::lseek { offset, whence, .. } = Args::from_raw(call.raw);
            resolver.seek(&directory, offset, whence)
        }
        // Locks on the stand-in would be locks on all such directories at once.
        (flock | fsync | fdatasync, Serving::StandIn, _) => Ok(0),
        (read | readv | pread64 | preadv | preadv2, Serving::StandIn, _) => Err(Errno::EISDIR),
        _ => run(call),
    }
}

/// Answers a `read`, `readv`, `write` or `writev` of captured output or of a signalfd. A read has
/// the same parameters as its write, so one view serves both.
fn transfer(call: &Call<'_>) -> Option<SyscallResult> {
    let args::write { fd, buf, count } = Args::from_raw(call.raw);
    let single = [Buffer::new(buf.address(), count)];
    let buffers = match call.syscall {
        Syscall::readv | Syscall::writev => call.buffers(args::writev::from_raw(call.raw).iov),
        _ => Ok(&single[..]),
    };
    let Process { captures, fds, .. } = call.process;
    match captures.may_want(call.syscall, fd) {
        true => captures.write(fds, fd, &call.memory, buffers),
        false => signalfd::transfer(call, fd, buffers),
    }
}
