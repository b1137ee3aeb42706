//! The [fast path](super::fast_path) of the most frequent rows that are not `Direct`.
//!
//! Each function takes the usual case to the code that the row's handler uses. `None` means that
//! nothing was done, and the call has to be decoded after all.

use thinwall_abi::args::{Args, Copied, RawArgs, low};
use thinwall_abi::consts::{AT_SYMLINK_NOFOLLOW, FIONREAD};
use thinwall_abi::layout::{OpenHow, PollFd, Timespec};
use thinwall_abi::{Layout, Syscall, args};
use zerocopy::{FromZeros, IntoBytes};

use super::legacy;
use crate::call::SyscallResult;
use crate::dispatch::FastPath;
use crate::fd::FewPins;
use crate::process::Process;
use crate::sys::guest_memory::{GuestMemory, ShortPath};
use crate::syscalls::{descriptors, open, poll, time};

/// The most descriptors that are polled from the stack.
const POLLED: usize = 8;

/// Whether this module has a fast handler for the syscall.
pub(super) const fn covers(syscall: Syscall) -> bool {
    use Syscall::*;
    matches!(syscall, clock_gettime | close | ioctl | openat | openat2 | poll | ppoll)
        || matches!(syscall, faccessat2 | newfstatat | readlinkat | statx)
}

/// Whether a call with a path may follow a symlink that the path ends in.
#[inline(always)]
pub(super) fn follows(syscall: Syscall, raw: &RawArgs) -> bool {
    match syscall {
        Syscall::newfstatat => args::newfstatat::from_raw(raw).flags & AT_SYMLINK_NOFOLLOW == 0,
        Syscall::readlinkat => false,
        _ => true,
    }
}

/// Calls the syscall's fast handler.
#[inline(always)]
pub(super) fn run(
    syscall: Syscall,
    process: &Process,
    memory: &GuestMemory<'_>,
    raw: &RawArgs,
) -> Option<SyscallResult> {
    match syscall {
        Syscall::clock_gettime => {
            time::read_clock(process, memory, Args::from_raw(raw)).ok().map(Ok)
        }
        Syscall::close => Some(descriptors::close_fd(process, args::close::from_raw(raw).fd)),
        // Their handlers only forward a path that is direct, and any other is decoded.
        Syscall::faccessat2 => FastPath::<args::faccessat2>::forward(process, memory, raw, None),
        Syscall::newfstatat => FastPath::<args::newfstatat>::forward(process, memory, raw, None),
        Syscall::readlinkat => FastPath::<args::readlinkat>::forward(process, memory, raw, None),
        Syscall::statx => FastPath::<args::statx>::forward(process, memory, raw, None),
        Syscall::ioctl if args::ioctl::from_raw(raw).request == FIONREAD => {
            FastPath::<args::ioctl>::forward(process, memory, raw, None)
        }
        Syscall::openat => {
            let args::openat { dirfd, path, flags, mode } = Args::from_raw(raw);
            open_short(process, memory, dirfd, path.address(), open::how_of(flags, mode))
        }
        Syscall::openat2 => openat2(process, memory, Args::from_raw(raw)),
        Syscall::poll => {
            let args::poll { fds, nfds, timeout } = Args::from_raw(raw);
            poll_few(process, memory, fds, nfds, legacy::poll_timeout(timeout).as_mut())
        }
        Syscall::ppoll => ppoll(process, memory, Args::from_raw(raw)),
        _ => None,
    }
}

#[inline(always)]
fn openat2(
    process: &Process,
    memory: &GuestMemory<'_>,
    args: args::openat2,
) -> Option<SyscallResult> {
    if args.size != Layout::OpenHow.size() {
        return None;
    }
    let how = memory.read_value(args.how.address()).ok()?;
    open_short(process, memory, args.dirfd, args.path.address(), how)
}

#[inline(always)]
fn open_short(
    process: &Process,
    memory: &GuestMemory<'_>,
    dirfd: i32,
    path: u32,
    how: OpenHow,
) -> Option<SyscallResult> {
    let mut room = ShortPath::new();
    let path = memory.short_path(path, &mut room)?;
    open::open_directly(process, process.fds.view_without_held(), dirfd, path, how)
}

#[inline(always)]
fn ppoll(process: &Process, memory: &GuestMemory<'_>, args: args::ppoll) -> Option<SyscallResult> {
    let mut left = match (args.sigmask.address(), args.timeout.address()) {
        (1.., _) => return None,
        (0, 0) => None,
        (0, address) => Some(memory.read_value(address).and_then(poll::check_timeout).ok()?),
    };
    let waits = left.is_some_and(|left| left.tv_sec | left.tv_nsec != 0);
    let result = poll_few(process, memory, args.fds, args.nfds, left.as_mut())?;
    if let Some(left) = left.filter(|_| waits) {
        // Linux allows a timeout in memory that cannot be written.
        let _ = memory.write_value(args.timeout.address(), &left);
    }
    Some(result)
}

/// Polls at most [`POLLED`] descriptors.
#[inline(always)]
fn poll_few(
    process: &Process,
    memory: &GuestMemory<'_>,
    entries: Copied<[PollFd]>,
    count: i64,
    timeout: Option<&mut Timespec>,
) -> Option<SyscallResult> {
    let (address, count) = (entries.address(), low(count).cast_unsigned());
    if address == 0 || count > process.fds.limit() {
        return None;
    }
    let mut fds = FewPins::<POLLED>::new(&process.fds);
    let [mut entries, mut hosts] = <[[PollFd; POLLED]; 2]>::new_zeroed();
    let entries = entries.get_mut(..count as usize)?;
    memory.read(address, entries.as_mut_bytes()).ok()?;
    let hosts = &mut hosts[..entries.len()];
    let result = poll::poll_entries(&process.stop, entries, hosts, timeout, |fd| fds.for_linux(fd));
    Some(memory.write(address, entries.as_bytes()).and(result))
}
