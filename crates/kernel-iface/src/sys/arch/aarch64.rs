//! AArch64.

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

std::arch::global_asm!(
    ".pushsection .text.thinwall, \"ax\", %progbits",
    ".balign 16",
    define!("syscall"),
    ".cfi_startproc",
    "mov x8, x6",
    define!("syscall_check"),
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
