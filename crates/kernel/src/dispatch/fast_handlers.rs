//! The [fast path](super::fast_path) of the most frequent rows that are not `Direct`.
//!
//! Each function takes the usual case to the code that the row's handler uses. `None` means that
//! nothing was done, and the call has to be decoded after all.

use thinwall_abi::args::{Args, Copied, RawArgs, low};
use thinwall_abi::consts::FIONREAD;
use thinwall_abi::layout::{PollFd, Timespec};
use thinwall_abi::{Layout, Syscall, args};
use zerocopy::{FromZeros, IntoBytes};

use super::legacy;
use crate::call::SyscallResult;
use crate::dispatch::FastPath;
use crate::process::Process;
use crate::sys::guest_memory::{GuestMemory, ShortPath};
use crate::syscalls::{descriptors, open, poll, time};

/// The most descriptors that are polled from the stack.
const POLLED: usize = 8;

/// Whether this module has a fast handler for the syscall.
pub(super) const fn covers(syscall: Syscall) -> bool {
    use Syscall::*;
    matches!(syscall, clock_gettime | close | faccessat2 | ioctl | openat2 | poll | ppoll)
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
        // The row's handler answers only for a path in `/dev`, which is decoded in any case.
        Syscall::faccessat2 => FastPath::<args::faccessat2>::forward(process, memory, raw, None),
        Syscall::ioctl if args::ioctl::from_raw(raw).request == FIONREAD => {
            FastPath::<args::ioctl>::forward(process, memory, raw, None)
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
    let mut room = ShortPath::new();
    let path = memory.short_path(args.path.address(), &mut room)?;
    open::on_one_mount(process, process.fds.view_without_held(), args.dirfd, path, how)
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

/// Polls at most [`POLLED`] descriptors, for a guest whose descriptor map has one user.
#[inline(always)]
fn poll_few(
    process: &Process,
    memory: &GuestMemory<'_>,
    entries: Copied<[PollFd]>,
    count: i64,
    timeout: Option<&mut Timespec>,
) -> Option<SyscallResult> {
    let (address, count) = (entries.address(), low(count).cast_unsigned());
    let fds = process.fds.unshared().filter(|_| address != 0 && count <= process.fds.limit())?;
    let [mut entries, mut hosts] = <[[PollFd; POLLED]; 2]>::new_zeroed();
    let entries = entries.get_mut(..count as usize)?;
    memory.read(address, entries.as_mut_bytes()).ok()?;
    let hosts = &mut hosts[..entries.len()];
    let result = poll::poll_entries(&process.stop, entries, hosts, timeout, |fd| fds.for_linux(fd));
    Some(memory.write(address, entries.as_bytes()).and(result))
}
