//! The x86-64 host. A guest has the same flags and structs, so nothing needs translating.

use std::arch::{asm, global_asm};
use std::ops::Range;
use std::sync::atomic::AtomicU32;

use thinwall_abi::{Errno, MAX_ARGS, Syscall};

use crate::backend::TrapCall;
use crate::sys::syscall::word;

/// Converts `open` flags between guest and host, which changes nothing here.
pub(crate) const fn open_flags(flags: u64) -> u64 {
    flags
}

/// Has `enter` make a syscall, with its arguments as they are.
///
/// # Safety
///
/// Nothing is needed here. Other architectures use the pointers among the arguments.
#[inline(always)]
pub(in crate::sys) unsafe fn translated(
    _: Syscall,
    args: [usize; MAX_ARGS],
    enter: impl FnOnce([usize; MAX_ARGS]) -> Result<i64, Errno>,
) -> Result<i64, Errno> {
    enter(args)
}

/// Linux's name for a syscall of the table.
pub(in crate::sys) const fn host_name(name: &'static str) -> &'static str {
    match name.as_bytes() {
        b"fadvise" => "fadvise64",
        _ => name,
    }
}

pub(in crate::sys) fn program_counter(context: &mut libc::ucontext_t) -> *mut usize {
    register(context, libc::REG_RIP)
}

fn register(context: &mut libc::ucontext_t, name: libc::c_int) -> *mut usize {
    (&raw mut context.uc_mcontext.gregs[name.unsigned_abs() as usize]).cast()
}

pub(in crate::sys) fn frame_pointer(context: &libc::ucontext_t) -> usize {
    word(context.uc_mcontext.gregs[libc::REG_RBP as usize])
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
    use libc::{REG_RBP, REG_RDI, REG_RDX, REG_RIP, REG_RSI, REG_RSP};

    // SAFETY: the return address lands in the red zone, which Linux keeps free of signal frames.
    unsafe {
        let top = (stack.unwrap_or(register(context, REG_RSP).read()) & !15) - size_of::<usize>();
        std::ptr::with_exposed_provenance_mut::<extern "C" fn() -> !>(top).write(after);
        let arguments = [(REG_RDI, vmctx), (REG_RSI, vmctx), (REG_RDX, 0)];
        let frame = [(REG_RSP, top), (REG_RBP, caller), (REG_RIP, function)];
        for (name, value) in arguments.into_iter().chain(frame) {
            register(context, name).write(value);
        }
    }
}

/// The [window](super::syscall_window) that the thread is in or has just left, if any.
///
/// [`syscall`] is inlined, so there are many. Each is recognised by its start in r13, and by its
/// bytes.
pub(in crate::sys) fn syscall_window(context: &mut libc::ucontext_t) -> Option<Range<usize>> {
    const CODE: [u8; 11] = [0x31, 0xc9, 0x41, 0x83, 0x3c, 0x24, 0x00, 0x75, 0x04, 0x0f, 0x05];

    let [start, pc] = [libc::REG_R13, libc::REG_RIP]
        .map(|name| word(context.uc_mcontext.gregs[name.unsigned_abs() as usize]));
    let mut found = [0; CODE.len()];
    let is_window = pc.wrapping_sub(start) <= CODE.len()
        // SAFETY: `found` has the room, and a fault is recovered.
        && unsafe { super::copy(found.as_mut_ptr(), std::ptr::with_exposed_provenance(start), CODE.len()) }
        && found == CODE;
    is_window.then(|| start..start + CODE.len())
}

/// Cancels a syscall that Linux had entered and is about to restart, if `stop` is set. The syscall
/// then returns [`ABANDONED`](super::ABANDONED), and this returns true.
///
/// # Safety
///
/// The thread must be in `window`.
pub(in crate::sys) unsafe fn abandon(
    context: &mut libc::ucontext_t,
    window: &Range<usize>,
) -> bool {
    let registers = &mut context.uc_mcontext.gregs;
    let [pc, rcx, rax, r12] = [libc::REG_RIP, libc::REG_RCX, libc::REG_RAX, libc::REG_R12]
        .map(|name| name.unsigned_abs() as usize);
    let word = |register: usize| word(registers[register]);
    // SAFETY: within the window, r12 points to the word that is tested.
    let stop = unsafe { &*std::ptr::with_exposed_provenance::<AtomicU32>(word(r12)) };
    // The `syscall` instruction leaves the address after it in rcx.
    let was_entered = word(pc) == window.end - 2 && word(rcx) == window.end;
    let abandons = was_entered && stop.load(std::sync::atomic::Ordering::Relaxed) != 0;
    if abandons {
        (registers[pc], registers[rax]) = (registers[rcx], super::ABANDONED);
    }
    abandons
}

/// Makes a syscall, unless `stop` is not zero.
///
/// # Safety
///
/// The arguments must be valid for the syscall.
#[inline(always)]
pub(in crate::sys) unsafe fn syscall(number: usize, args: &[usize; 6], stop: &AtomicU32) -> i64 {
    let result;
    // SAFETY: this changes only what `syscall` does, and r13.
    unsafe {
        // This is inline, because a function's return after a syscall is mispredicted.
        asm!(
            "lea r13, [rip + 2f]",
            "2: xor ecx, ecx",
            "cmp dword ptr [r12], 0",
            "jne 3f",
            "syscall",
            "jmp 4f",
            "3: mov rax, {not_started}",
            "4:",
            not_started = const super::NOT_STARTED,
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
);
