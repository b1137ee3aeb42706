//! AArch64.

use std::arch::{asm, global_asm};
use std::ops::Range;
use std::sync::atomic::AtomicU32;

/// `struct stat`, `struct epoll_event` and some flags of `open` differ from the
/// guest's, and nothing translates them.
pub(in crate::sys) const SPEAKS_GUEST_ABI: bool = false;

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

unsafe extern "C" {
    #[link_name = label!("syscall_check")]
    static SYSCALL_CHECK: u8;
    #[link_name = label!("syscall_done")]
    static SYSCALL_DONE: u8;
}

/// There is only one [window](super::syscall_window).
pub(super) fn syscall_window(_: &mut libc::ucontext_t) -> Option<Range<usize>> {
    Some((&raw const SYSCALL_CHECK).addr()..(&raw const SYSCALL_DONE).addr())
}

/// No register shows whether Linux had entered the syscall, so it counts as not started.
///
/// # Safety
///
/// As on other architectures, the thread must be in the window.
pub(super) unsafe fn abandon(_: &mut libc::ucontext_t, _: &Range<usize>) -> bool {
    false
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
