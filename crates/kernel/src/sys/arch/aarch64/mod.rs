//! The AArch64 host.

mod translate;

use std::arch::{asm, global_asm};
use std::mem;
use std::ops::Range;
use std::sync::atomic::{AtomicU32, Ordering};

use thinwall_abi::args::low;

pub(crate) use self::translate::open_flags;
pub(in crate::sys) use self::translate::translated;
use crate::backend::TrapCall;
use crate::sys::syscall::word;

/// Linux's name for a syscall of the table.
pub(in crate::sys) const fn host_name(name: &'static str) -> &'static str {
    match name.as_bytes() {
        b"fadvise" => "fadvise64",
        b"newfstatat" => "fstatat",
        _ => name,
    }
}

pub(in crate::sys) fn program_counter(context: &mut libc::ucontext_t) -> *mut usize {
    (&raw mut context.uc_mcontext.pc).cast()
}

pub(in crate::sys) fn frame_pointer(context: &libc::ucontext_t) -> usize {
    word(context.uc_mcontext.regs[29].cast_signed())
}

/// Has an interrupted thread leave what it was doing, and make a call instead. Should that
/// return, it returns to `after`.
///
/// # Safety
///
/// The call must come from the `Code` that the thread is in.
pub(in crate::sys) unsafe fn call(
    context: &mut libc::ucontext_t,
    TrapCall { function, context: vmctx, caller, stack }: TrapCall,
    after: extern "C" fn() -> !,
) {
    /// What branch target identification expects of the next instruction.
    const BTYPE: u64 = 0b11 << 10;

    let state = &mut context.uc_mcontext;
    // Cranelift passes the callee's and the caller's context in x2 and x3, and Winch in x0 and x1.
    state.regs[..4].fill(vmctx as u64);
    state.regs[29] = caller as u64;
    state.regs[30] = (after as *const ()).expose_provenance() as u64;
    state.sp = stack.map_or(state.sp, |top| top as u64) & !15;
    state.pc = function as u64;
    state.pstate &= !BTYPE;
}

unsafe extern "C" {
    #[link_name = label!("syscall_check")]
    static SYSCALL_CHECK: u8;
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
    let registers = &mut context.uc_mcontext;
    let end = window.end as u64;
    let [first, stop, number] = [0, 7, 8].map(|index| registers.regs[index].cast_signed());
    let stop = std::ptr::with_exposed_provenance::<AtomicU32>(word(stop));
    // SAFETY: within the window, x7 points to the word that is tested.
    let is_wanted = unsafe { &*stop }.load(Ordering::Relaxed) != 0;
    let abandons =
        is_wanted && registers.pc == end - 4 && can_block(number, first, registers.regs[1]);
    if abandons {
        (registers.pc, registers.regs[0]) = (end, super::ABANDONED.cast_unsigned());
    }
    abandons
}

/// Whether this is one of the calls that signal(7) lists for `SA_RESTART`, or one like them.
#[expect(non_upper_case_globals, reason = "the names are libc's")]
fn can_block(number: i64, first: i64, second: u64) -> bool {
    use libc::*;

    /// libc has no name for it here.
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

/// Makes a syscall, unless `stop` is not zero.
///
/// # Safety
///
/// The arguments must be valid for the syscall.
#[inline(always)]
pub(in crate::sys) unsafe fn syscall(number: usize, args: &[usize; 6], stop: &AtomicU32) -> i64 {
    let result;
    // SAFETY: the routine changes only the registers that are named here.
    unsafe {
        asm!(
            "bl {routine}",
            routine = sym SYSCALL_CHECK,
            inlateout("x0") args[0] => result,
            in("x1") args[1],
            in("x2") args[2],
            in("x3") args[3],
            in("x4") args[4],
            in("x5") args[5],
            in("x7") stop.as_ptr(),
            in("x8") number,
            out("x9") _,
            // The linker may route a long branch through these two.
            out("x16") _,
            out("x17") _,
            out("lr") _,
            options(nostack),
        );
    }
    result
}

global_asm!(
    ".pushsection .text.thinwall, \"ax\", %progbits",
    ".balign 16",
    define!("syscall_check"),
    ".cfi_startproc",
    "ldr w9, [x7]",
    "cbnz w9, 2f",
    "svc #0",
    define!("syscall_done"),
    "ret",
    "2: mov x0, #{not_started}",
    "ret",
    ".cfi_endproc",
    //
    ".balign 16",
    define!("copy"),
    ".cfi_startproc",
    "2: cmp x2, #8",
    "b.lo 3f",
    "ldr x9, [x1], #8",
    "str x9, [x0], #8",
    "sub x2, x2, #8",
    "b 2b",
    "3: tbz x2, #2, 4f",
    "ldr w9, [x1], #4",
    "str w9, [x0], #4",
    "sub x2, x2, #4",
    "4: cbz x2, 5f",
    "ldrb w9, [x1], #1",
    "strb w9, [x0], #1",
    "sub x2, x2, #1",
    "b 4b",
    "5: mov w0, #1",
    "ret",
    define!("copy_failed"),
    "mov w0, #0",
    "ret",
    ".cfi_endproc",
    ".popsection",
    not_started = const super::NOT_STARTED,
);
