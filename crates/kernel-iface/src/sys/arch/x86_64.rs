//! x86-64.

use std::arch::{asm, global_asm};
use std::sync::atomic::AtomicU32;

/// The guest's struct layouts and flags are this architecture's.
pub(in crate::sys) const SPEAKS_GUEST_ABI: bool = true;

/// Linux's name for a syscall of the table.
pub(in crate::sys) const fn host_name(name: &'static str) -> &'static str {
    match name.as_bytes() {
        b"fadvise" => "fadvise64",
        _ => name,
    }
}

pub(in crate::sys) fn program_counter(context: &mut libc::ucontext_t) -> *mut usize {
    (&raw mut context.uc_mcontext.gregs[libc::REG_RIP as usize]).cast()
}

/// Makes a syscall, unless `stop` is not zero.
///
/// # Safety
///
/// The arguments must be valid for the syscall.
#[inline(always)]
pub(in crate::sys) unsafe fn syscall(number: usize, args: &[usize; 6], stop: &AtomicU32) -> i64 {
    let result;
    // SAFETY: the routine returns to r13, and changes only what `syscall` does.
    unsafe {
        // Not `call`: where Linux guards the return predictor, each `ret` to a
        // frame from before the syscall is mispredicted.
        asm!(
            "lea r13, [rip + 2f]",
            "jmp {routine}",
            "2:",
            routine = sym super::SYSCALL_CHECK,
            inlateout("rax") number => result,
            in("rdi") args[0],
            in("rsi") args[1],
            in("rdx") args[2],
            in("r10") args[3],
            in("r8") args[4],
            in("r9") args[5],
            in("r12") stop.as_ptr(),
            out("r13") _,
            out("rcx") _,
            out("r11") _,
            options(nostack),
        );
    }
    result
}

global_asm!(
    ".pushsection .text.thinwall, \"ax\", @progbits",
    ".balign 32",
    define!("syscall_check"),
    ".cfi_startproc",
    ".cfi_def_cfa_offset 0",
    ".cfi_register rip, r13",
    "cmp dword ptr [r12], 0",
    "jne 2f",
    "syscall",
    define!("syscall_done"),
    "notrack jmp r13",
    "2: mov rax, {not_started}",
    "notrack jmp r13",
    ".cfi_endproc",
    //
    ".balign 32",
    define!("copy"),
    ".cfi_startproc",
    // `rep movsb` is slow to start.
    "cmp rdx, 128",
    "jae 6f",
    "2: cmp rdx, 8",
    "jb 3f",
    "mov rax, [rsi]",
    "mov [rdi], rax",
    "add rsi, 8",
    "add rdi, 8",
    "sub rdx, 8",
    "jmp 2b",
    "3: cmp rdx, 4",
    "jb 4f",
    "mov eax, [rsi]",
    "mov [rdi], eax",
    "add rsi, 4",
    "add rdi, 4",
    "sub rdx, 4",
    "4: test rdx, rdx",
    "jz 5f",
    "dec rdx",
    "mov al, [rsi + rdx]",
    "mov [rdi + rdx], al",
    "jmp 4b",
    "6: mov rcx, rdx",
    "rep movsb",
    "5: mov eax, 1",
    "ret",
    define!("copy_failed"),
    "xor eax, eax",
    "ret",
    ".cfi_endproc",
    ".popsection",
    not_started = const super::NOT_STARTED,
);
