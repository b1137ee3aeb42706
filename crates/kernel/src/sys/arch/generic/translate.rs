//! Translates a guest's flags and structs, which are x86-64's, where the host's differ.
//!
//! The legacy calls that the host lacks never get here: each has become its modern form.

use std::{mem, ptr};

use thinwall_abi::args::low;
use thinwall_abi::consts::TIOCGPTPEER;
use thinwall_abi::layout::{EpollEvent, Stat, Timespec};
use thinwall_abi::{Errno, MAX_ARGS, Syscall};
use zerocopy::{FromZeros, IntoBytes};

use crate::sys::arch::{copy, open_flags};
use crate::sys::guest_memory::FAULTING;
use crate::sys::syscall::{pointer, word};

type Args = [usize; MAX_ARGS];
type Outcome = Result<i64, Errno>;

/// The most events that one `epoll_pwait` returns. Any others stay for the next call.
const MAX_EVENTS: usize = 1 << 16;

/// Has `enter` make a syscall, and translates its flags and structs on the way in and out. `args`
/// are as Linux takes them, but point to structs in the guest's layout.
///
/// # Safety
///
/// Each pointer must be null, [`FAULTING`], or one that Linux may use for the guest's struct.
#[inline(always)]
pub(in crate::sys) unsafe fn translated(
    syscall: Syscall,
    mut args: Args,
    enter: impl FnOnce(Args) -> Outcome,
) -> Outcome {
    // A pointer that is null or `FAULTING` goes to Linux as it is.
    let is_real = |index: usize| !matches!(args[index], 0 | FAULTING);
    let swap = |flags: &mut usize| *flags = word(open_flags(*flags as u64).cast_signed());
    // SAFETY: the caller's promise.
    unsafe {
        match (syscall, low((args[1] as u64).cast_signed())) {
            (Syscall::fstat, _) if is_real(1) => return stat(args, 1, enter),
            (Syscall::newfstatat, _) if is_real(2) => return stat(args, 2, enter),
            (Syscall::epoll_ctl, _) if is_real(3) => return epoll_ctl(args, enter),
            (Syscall::epoll_pwait | Syscall::epoll_pwait2, _) if is_real(1) => {
                return epoll_pwait(args, enter);
            }
            (Syscall::fcntl, libc::F_GETFL) => {
                return enter(args).map(|flags| open_flags(flags.cast_unsigned()).cast_signed());
            }
            (Syscall::fcntl, libc::F_SETFL) => swap(&mut args[2]),
            (Syscall::ioctl, TIOCGPTPEER) => swap(&mut args[2]),
            (Syscall::mq_open, _) => swap(&mut args[1]),
            _ => {}
        }
    }
    enter(args)
}

/// Copies a translated result to where Linux would have written it.
///
/// # Safety
///
/// Linux may write that many bytes at `to`.
unsafe fn deliver(to: usize, bytes: &[u8]) -> Result<(), Errno> {
    // SAFETY: the caller's promise. A fault is recovered.
    let is_done =
        unsafe { copy(ptr::with_exposed_provenance_mut(to), bytes.as_ptr(), bytes.len()) };
    if is_done { Ok(()) } else { Err(Errno::EFAULT) }
}

/// Makes a call that fills a `struct stat`, and delivers that in the guest's layout.
///
/// # Safety
///
/// The argument at `index` is room for the guest's `struct stat`.
unsafe fn stat(mut args: Args, index: usize, enter: impl FnOnce(Args) -> Outcome) -> Outcome {
    // SAFETY: zeroes are a valid `stat`, which libc lays out as Linux does.
    let mut host: libc::stat = unsafe { mem::zeroed() };
    let to = mem::replace(&mut args[index], pointer(&raw mut host));
    let result = enter(args)?;

    let guest = Stat {
        st_dev: host.st_dev,
        st_ino: host.st_ino,
        st_nlink: host.st_nlink.into(),
        st_mode: host.st_mode,
        st_uid: host.st_uid,
        st_gid: host.st_gid,
        st_rdev: host.st_rdev,
        st_size: host.st_size,
        st_blksize: host.st_blksize.into(),
        st_blocks: host.st_blocks,
        st_atim: Timespec { tv_sec: host.st_atime, tv_nsec: host.st_atime_nsec },
        st_mtim: Timespec { tv_sec: host.st_mtime, tv_nsec: host.st_mtime_nsec },
        st_ctim: Timespec { tv_sec: host.st_ctime, tv_nsec: host.st_ctime_nsec },
        ..Stat::new_zeroed()
    };
    // SAFETY: the caller's promise.
    unsafe { deliver(to, guest.as_bytes()) }.map(|()| result)
}

/// # Safety
///
/// The arguments are those of `epoll_ctl`, with the guest's event.
unsafe fn epoll_ctl(mut args: Args, enter: impl FnOnce(Args) -> Outcome) -> Outcome {
    let mut guest = EpollEvent::new_zeroed();
    // SAFETY: the caller's promise. A fault is recovered.
    let is_read = unsafe {
        copy((&raw mut guest).cast(), ptr::with_exposed_provenance(args[3]), size_of_val(&guest))
    };
    // The guest's struct is packed, and the host's is not.
    let host = libc::epoll_event { events: guest.events, u64: guest.data };
    args[3] = if is_read { pointer(&host) } else { FAULTING };
    enter(args)
}

/// # Safety
///
/// The arguments are those of `epoll_pwait`, with room for the guest's events.
unsafe fn epoll_pwait(mut args: Args, enter: impl FnOnce(Args) -> Outcome) -> Outcome {
    // Linux refuses any other count before it uses the pointer.
    if args[2].cast_signed() <= 0 {
        return enter(args);
    }
    args[2] = args[2].min(MAX_EVENTS);
    let mut events = Vec::<libc::epoll_event>::with_capacity(args[2]);
    let to = mem::replace(&mut args[1], pointer(events.as_mut_ptr()));
    let count = enter(args)?;
    for index in 0..word(count) {
        // SAFETY: Linux has written all of the event but its padding. The guest has room for as
        // many events.
        unsafe {
            let host = events.as_ptr().add(index).read();
            let guest = EpollEvent { events: host.events, data: host.u64 };
            deliver(to + index * size_of::<EpollEvent>(), guest.as_bytes())?;
        }
    }
    Ok(count)
}

#[cfg(test)]
mod tests {
    use thinwall_abi::consts::*;

    #[test]
    fn flags_become_those_of_libc_and_back() {
        let pairs = [
            (O_DIRECT, libc::O_DIRECT),
            (O_DIRECTORY, libc::O_DIRECTORY),
            (O_NOFOLLOW | O_PATH, libc::O_NOFOLLOW | libc::O_PATH),
            (O_TMPFILE, libc::O_TMPFILE),
        ];
        for [guest, host] in pairs.map(|it| <[i32; 2]>::from(it).map(|it| it.unsigned_abs().into()))
        {
            assert_eq!([guest, host].map(super::open_flags), [host, guest]);
        }
    }
}
