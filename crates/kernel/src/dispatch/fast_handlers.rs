//! The usual cases of the most frequent `Handled` rows, without decoding.
//!
//! As in [`plain`](crate::sys::plain), no layer wants the call, and `None` means
//! that nothing was done and the call has to be decoded after all.

use libc::{pollfd, timespec};
use thinwall_abi::args::low;
use thinwall_abi::consts::FIONREAD;
use thinwall_abi::layout::OpenHow;
use thinwall_abi::{Layout, MAX_ARGS, Syscall, args};
use zerocopy::FromBytes;

use crate::call::SyscallResult;
use crate::dispatch::FastPath;
use crate::process::Process;
use crate::sys;
use crate::sys::fields::{
    Fields, {self},
};
use crate::sys::guest_memory::{GuestMemory, ShortPath};
use crate::syscalls::{descriptors, open, poll, time};

type Args = [i64; MAX_ARGS];

/// The most descriptors that are polled from the stack.
const POLLED: usize = 8;

pub(crate) const fn applies(syscall: Syscall) -> bool {
    use Syscall::*;
    matches!(syscall, clock_gettime | close | ioctl | openat2 | ppoll)
}

#[inline(always)]
pub(crate) fn call(
    syscall: Syscall,
    raw: &Args,
    memory: &GuestMemory<'_>,
    process: &Process,
) -> Option<SyscallResult> {
    match syscall {
        Syscall::clock_gettime => {
            time::clock_gettime(process, memory, low(raw[0]), word(raw[1])).ok().map(Ok)
        }
        Syscall::close => Some(descriptors::close(process, low(raw[0]))),
        Syscall::ioctl if low(raw[1]) == FIONREAD => {
            let fds = process.fds.unshared()?;
            FastPath::<args::ioctl>::forward((raw, None), memory, &process.stop, fds)
        }
        Syscall::openat2 => openat2(raw, memory, process),
        Syscall::ppoll => ppoll(raw, memory, process),
        _ => None,
    }
}

#[inline(always)]
fn word(raw: i64) -> u32 {
    low(raw).cast_unsigned()
}

/// Copies a struct whose pointer must not be null.
#[inline(always)]
fn read(memory: &GuestMemory<'_>, pointer: i64, into: &mut [u8]) -> Option<()> {
    (word(pointer) != 0 || into.is_empty()).then(|| memory.read(word(pointer), into).ok())?
}

#[inline(always)]
fn openat2(raw: &Args, memory: &GuestMemory<'_>, process: &Process) -> Option<SyscallResult> {
    let (mut how, mut room) = ([0; Layout::OpenHow.size() as usize], ShortPath::new());
    if word(raw[3]) != Layout::OpenHow.size() {
        return None;
    }
    read(memory, raw[2], &mut how)?;
    let path = memory.short_path(word(raw[1]), &mut room)?;
    open::on_one_mount(
        process,
        process.fds.plain_view(),
        low(raw[0]),
        path,
        OpenHow::read_from_bytes(&how).expect("it has that size"),
    )
}

#[inline(always)]
fn ppoll(raw: &Args, memory: &GuestMemory<'_>, process: &Process) -> Option<SyscallResult> {
    let (fds, mut entries) = (process.fds.unshared()?, [[0; poll::POLLFD]; POLLED]);
    let entries = entries.get_mut(..word(raw[1]) as usize).filter(|_| word(raw[3]) == 0)?;
    read(memory, raw[0], entries.as_flattened_mut())?;
    let mut left = None::<timespec>;
    if word(raw[2]) != 0 {
        let mut time = [0; Layout::Timespec.size() as usize];
        read(memory, raw[2], &mut time)?;
        left = Some(poll::parse_timeout(&time).ok()?);
    }

    let waits = left.is_some_and(|left| left.tv_sec | left.tv_nsec != 0);
    let mut polls = [pollfd { fd: -1, events: 0, revents: 0 }; POLLED];
    for (poll, entry) in polls.iter_mut().zip(&*entries) {
        *poll = poll::for_linux(entry, |fd| fds.for_linux(fd));
    }
    let outcome = sys::ppoll(&process.stop, &mut polls[..entries.len()], left.as_mut());
    for (entry, poll) in entries.iter_mut().zip(polls) {
        entry.put(poll::REVENTS, poll.revents.to_le_bytes());
    }
    if let Some(left) = left.filter(|_| waits) {
        // Linux allows a timeout in memory that cannot be written.
        let _ = memory.write(word(raw[2]), &fields::time(left.tv_sec, left.tv_nsec));
    }
    Some(memory.write(word(raw[0]), entries.as_flattened()).and(outcome))
}
