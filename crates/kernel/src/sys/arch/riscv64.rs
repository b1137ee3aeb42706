//! The 64-bit RISC-V host.

use std::arch::{asm, global_asm};
use std::sync::atomic::AtomicU32;

use super::generic::{SYSCALL_CHECK, SyscallRegisters};
pub(in crate::sys) use super::generic::{abandon, host_name, syscall_window, translated};
use crate::backend::TrapCall;
use crate::sys::syscall::word;

// The numbers of the registers. In a context, the program counter takes the place of x0.
const PC: usize = 0;
const RA: usize = 1;
const SP: usize = 2;
const FP: usize = 8;
const A0: usize = 10;

pub(super) const SYSCALL_REGISTERS: SyscallRegisters =
    SyscallRegisters { first: A0, stop: A0 + 6, number: A0 + 7 };

/// Converts `open` flags between guest and host, which changes nothing here.
pub(crate) const fn open_flags(flags: u64) -> u64 {
    flags
}

pub(super) fn register(context: &mut libc::ucontext_t, index: usize) -> *mut u64 {
    &raw mut context.uc_mcontext.__gregs[index]
}

pub(in crate::sys) fn program_counter(context: &mut libc::ucontext_t) -> *mut usize {
    register(context, PC).cast()
}

/// In Cranelift's code it points to the frame's record, as on the other architectures.
pub(in crate::sys) fn frame_pointer(context: &libc::ucontext_t) -> usize {
    word(context.uc_mcontext.__gregs[FP].cast_signed())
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
    let registers = &mut context.uc_mcontext.__gregs;
    registers[A0..][..3].copy_from_slice(&[vmctx as u64, vmctx as u64, 0]);
    registers[FP] = caller as u64;
    registers[RA] = (after as *const ()).expose_provenance() as u64;
    registers[SP] = stack.map_or(registers[SP], |top| top as u64) & !15;
    registers[PC] = function as u64;
}

/// Makes a syscall, unless `stop` is not zero.
///
/// # Safety
///
/// The arguments must be valid for the syscall.
#[inline(always)]
pub(in crate::sys) unsafe fn syscall(number: usize, args: &[usize; 6], stop: &AtomicU32) -> i64 {
    let result;
    // SAFETY: the routine changes only what a C function may. Linux discards the vector registers.
    unsafe {
        asm!(
            "call {routine}",
            routine = sym SYSCALL_CHECK,
            inlateout("a0") args[0] => result,
            in("a1") args[1],
            in("a2") args[2],
            in("a3") args[3],
            in("a4") args[4],
            in("a5") args[5],
            in("a6") stop.as_ptr(),
            in("a7") number,
            clobber_abi("C"),
            options(nostack),
        );
    }
    result
}

global_asm!(
    ".pushsection .text.thinwall, \"ax\", @progbits",
    ".balign 16",
    define!("syscall_check"),
    ".cfi_startproc",
    "lw t0, (a6)",
    "bnez t0, 2f",
    "ecall",
    define!("syscall_done"),
    "ret",
    "2: li a0, {not_started}",
    "ret",
    ".cfi_endproc",
    //
    ".balign 16",
    define!("copy"),
    ".cfi_startproc",
    // Firmware may have to emulate an access that is not aligned, so those go byte by byte.
    "or t1, a0, a1",
    "andi t0, t1, 7",
    "bnez t0, 3f",
    "2: sltiu t0, a2, 8",
    "bnez t0, 3f",
    "ld t0, (a1)",
    "sd t0, (a0)",
    "addi a0, a0, 8",
    "addi a1, a1, 8",
    "addi a2, a2, -8",
    "j 2b",
    "3: andi t0, t1, 3",
    "bnez t0, 5f",
    "4: sltiu t0, a2, 4",
    "bnez t0, 5f",
    "lw t0, (a1)",
    "sw t0, (a0)",
    "addi a0, a0, 4",
    "addi a1, a1, 4",
    "addi a2, a2, -4",
    "j 4b",
    "5: beqz a2, 6f",
    "lb t0, (a1)",
    "sb t0, (a0)",
    "addi a0, a0, 1",
    "addi a1, a1, 1",
    "addi a2, a2, -1",
    "j 5b",
    "6: li a0, 1",
    "ret",
    define!("copy_failed"),
    "li a0, 0",
    "ret",
    ".cfi_endproc",
    ".popsection",
    not_started = const super::NOT_STARTED,
);
