//! x86-64.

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

std::arch::global_asm!(
    ".pushsection .text.thinwall, \"ax\", @progbits",
    ".balign 32",
    define!("syscall"),
    ".cfi_startproc",
    "mov r10, rcx",
    "mov rax, [rsp + 8]",
    // `syscall` overwrites r11, so a restart has to load it again.
    define!("syscall_check"),
    "mov r11, [rsp + 16]",
    "cmp dword ptr [r11], 0",
    "jne 2f",
    "syscall",
    define!("syscall_done"),
    "ret",
    "2: mov rax, {not_started}",
    "ret",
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
