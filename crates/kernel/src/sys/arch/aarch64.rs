//! The AArch64 host.

use std::arch::{asm, global_asm};
use std::sync::atomic::AtomicU32;

use super::generic::{SYSCALL_CHECK, SyscallRegisters};
pub(in crate::sys) use super::generic::{abandon, host_name, syscall_window, translated};
use crate::backend::TrapCall;
use crate::sys::syscall::word;

pub(super) const SYSCALL_REGISTERS: SyscallRegisters =
    SyscallRegisters { first: 0, stop: 7, number: 8 };

/// Converts `open` flags from the guest's to the host's, or back. `O_DIRECT` and `O_LARGEFILE` have
/// changed places with `O_DIRECTORY` and `O_NOFOLLOW`.
pub(crate) const fn open_flags(flags: u64) -> u64 {
    const LOWER: u64 = 0b11 << 14;
    const UPPER: u64 = LOWER << 2;
    flags & !(LOWER | UPPER) | (flags & LOWER) << 2 | (flags & UPPER) >> 2
}

pub(super) fn register(context: &mut libc::ucontext_t, index: usize) -> *mut u64 {
    &raw mut context.uc_mcontext.regs[index]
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
