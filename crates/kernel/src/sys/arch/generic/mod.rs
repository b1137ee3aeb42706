//! What the architectures share that have Linux's generic syscalls and structs: AArch64 and RISC-V.

mod translate;

use std::mem;
use std::ops::Range;
use std::sync::atomic::{AtomicU32, Ordering};

use thinwall_abi::args::low;

pub(in crate::sys) use self::translate::translated;
use super::host::{SYSCALL_REGISTERS, program_counter, register};
use crate::sys::syscall::word;

/// Which registers hold what, within the syscall routine.
pub(super) struct SyscallRegisters {
    /// The first argument, and later the result. The second argument is in the next register.
    pub(super) first: usize,
    /// The address of the word that is tested.
    pub(super) stop: usize,
    pub(super) number: usize,
}

/// Linux's name for a syscall of the table.
pub(in crate::sys) const fn host_name(name: &'static str) -> &'static str {
    match name.as_bytes() {
        b"fadvise" => "fadvise64",
        b"newfstatat" if cfg!(target_arch = "aarch64") => "fstatat",
        _ => name,
    }
}

unsafe extern "C" {
    #[link_name = label!("syscall_check")]
    pub(super) static SYSCALL_CHECK: u8;
    #[link_name = label!("syscall_done")]
    static SYSCALL_DONE: u8;
}

/// The [window](super::syscall_window). There is only one, since all syscalls share a routine.
pub(in crate::sys) fn syscall_window(_: &mut libc::ucontext_t) -> Option<Range<usize>> {
    Some((&raw const SYSCALL_CHECK).addr()..(&raw const SYSCALL_DONE).addr())
}

/// Cancels a syscall that Linux had entered and is about to restart, if `stop` is set. The syscall
/// then returns [`ABANDONED`](super::ABANDONED), and this returns true.
///
/// No register tells such a thread from one that was just about to enter the syscall. So a call
/// counts as entered if it could have blocked. Its caller then has to expect `EINTR` anyway.
///
/// # Safety
///
/// The thread must be in `window`.
pub(in crate::sys) unsafe fn abandon(
    context: &mut libc::ucontext_t,
    window: &Range<usize>,
) -> bool {
    let SyscallRegisters { first, stop, number } = SYSCALL_REGISTERS;
    // SAFETY: these point into the context, and within the window `stop` has the word's address.
    unsafe {
        let [number, argument, second, stop] =
            [number, first, first + 1, stop].map(|index| register(context, index).read());
        let stop = &*std::ptr::with_exposed_provenance::<AtomicU32>(word(stop.cast_signed()));
        let abandons = stop.load(Ordering::Relaxed) != 0
            && program_counter(context).read() == window.end - 4
            && can_block(number.cast_signed(), argument.cast_signed(), second);
        if abandons {
            program_counter(context).write(window.end);
            register(context, first).write(super::ABANDONED.cast_unsigned());
        }
        abandons
    }
}

/// Whether this is one of the calls that signal(7) lists for `SA_RESTART`, or one like them.
#[expect(non_upper_case_globals, reason = "the names are libc's")]
fn can_block(number: i64, first: i64, second: u64) -> bool {
    use libc::*;

    /// libc has no name for it on AArch64.
    const SYS_sendfile: i64 = 71;

    let is_slow = || {
        // SAFETY: zeroes are a valid `stat`, and Linux fills it. A signal handler may do this.
        unsafe {
            let mut status: stat = mem::zeroed();
            let errno = *__errno_location();
            fstat(low(first), &mut status);
            *__errno_location() = errno;
            !matches!(status.st_mode & S_IFMT, S_IFREG | S_IFDIR | S_IFBLK)
        }
    };
    match number {
        SYS_read | SYS_readv | SYS_preadv2 | SYS_write | SYS_writev | SYS_pwritev2 | SYS_ioctl => {
            is_slow()
        }
        SYS_fcntl => matches!(second.try_into(), Ok(F_SETLKW | F_OFD_SETLKW)),
        SYS_openat2 | SYS_flock | SYS_sendfile | SYS_splice | SYS_tee | SYS_vmsplice => true,
        SYS_accept4 | SYS_connect | SYS_recvfrom | SYS_recvmsg | SYS_sendto | SYS_sendmsg => true,
        SYS_wait4 | SYS_waitid | SYS_mq_timedsend | SYS_mq_timedreceive => true,
        SYS_futex => matches!((second & 0x7f).try_into(), Ok(FUTEX_WAIT | FUTEX_WAIT_BITSET)),
        _ => false,
    }
}
