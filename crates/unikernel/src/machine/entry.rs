//! From the hypervisor's jump, by Xen's PVH protocol, to Rust.
#![expect(unsafe_code, reason = "sets up the processor, and reads what the boot loader has left")]

use alloc::string::String;
use alloc::vec::Vec;
use core::arch::{asm, global_asm};
use core::ffi::CStr;
use core::ops::Range;
use core::slice;

use super::{frames, paging};

// The processor starts in 32-bit mode without paging, and ebx points to a `StartInfo`. This maps the
// first 4 GiB, turns on long mode and SSE, and calls `kernel_main`.
global_asm!(
    r#"
    .section .note.Xen, "a", @note
    .balign 4
    .long 4, 8, 18              // XEN_ELFNOTE_PHYS32_ENTRY
    .asciz "Xen"
    .quad pvh_start

    .section .bss.boot, "aw", @nobits
    .balign 4096
    .skip 65536
boot_stack:
boot_pml4:
    .skip 4096
boot_pdpt:
    .skip 4096
boot_directories:
    .skip 4 * 4096

    .section .rodata.boot, "a"
    .balign 8
boot_gdt:
    .quad 0, 0x00af9b000000ffff
boot_gdt_pointer:
    .word 15
    .long boot_gdt

    .section .text.boot, "ax"
    .code32
    .global pvh_start
pvh_start:
    cld
    movl $boot_pdpt + 3, boot_pml4
    xor %ecx, %ecx
1:  imul $4096, %ecx, %eax
    add $boot_directories + 3, %eax
    mov %eax, boot_pdpt(, %ecx, 8)
    inc %ecx
    cmp $4, %ecx
    jne 1b
    xor %ecx, %ecx
2:  imul $0x200000, %ecx, %eax
    or $0x83, %eax              // Present, writable and of 2 MiB
    mov %eax, boot_directories(, %ecx, 8)
    inc %ecx
    cmp $2048, %ecx
    jne 2b

    mov $boot_pml4, %eax
    mov %eax, %cr3
    mov $0x620, %eax            // PAE, OSFXSR and OSXMMEXCPT
    mov %eax, %cr4
    mov $0xc0000080, %ecx
    rdmsr
    or $0x900, %eax             // LME and NXE
    wrmsr
    mov $0x80010033, %eax       // PG, WP, NE, ET, MP and PE
    mov %eax, %cr0
    lgdt boot_gdt_pointer
    ljmp $8, $3f

    .code64
3:  xor %eax, %eax
    mov %eax, %ss
    mov %eax, %ds
    mov %eax, %es
    mov $boot_stack, %esp
    push $0x1f80                // Round to nearest, and raise no exception
    ldmxcsr (%rsp)
    pop %rax
    mov %ebx, %edi
    call kernel_main
    "#,
    options(att_syntax)
);

/// Xen's `hvm_start_info`.
#[repr(C)]
pub(crate) struct StartInfo {
    _magic: u32,
    version: u32,
    _flags: u32,
    module_count: u32,
    modules: *const Module,
    command_line: *const i8,
    _rsdp: u64,
    memory_map: *const MemoryMapEntry,
    memory_map_len: u32,
}

#[repr(C)]
struct Module {
    start: usize,
    len: usize,
}

#[repr(C)]
struct MemoryMapEntry {
    start: usize,
    len: usize,
    kind: u32,
}

const RAM: u32 = 1;

/// What the boot loader has passed.
pub(crate) struct Boot {
    /// Where the initrd lies in physical memory.
    pub(crate) initrd: Range<usize>,
    pub(crate) command_line: String,
}

/// Takes over the machine's memory. After this there is a heap, and `info` is no longer mapped.
///
/// # Safety
///
/// `info` must be the boot loader's, and this must be called once.
pub(crate) unsafe fn take_memory(info: *const StartInfo) -> Boot {
    // SAFETY: the protocol says what these point to, and the first 4 GiB are mapped.
    let (initrd, map, command_line) = unsafe {
        let info = &*info;
        assert!(info.version >= 1, "the boot loader has passed no memory map");
        let initrd = info.modules.as_ref().filter(|_| info.module_count > 0);
        (
            initrd.map_or(0..0, |it| it.start..it.start + it.len),
            slice::from_raw_parts(info.memory_map, info.memory_map_len as usize),
            info.command_line.as_ref().map_or(c"", |text| CStr::from_ptr(text)),
        )
    };
    let ram = map.iter().filter(|it| it.kind == RAM).map(|it| it.start..it.start + it.len);
    // SAFETY: beyond the kernel, nothing but the initrd is in use.
    unsafe { frames::init(ram.clone(), paging::kernel().end, initrd.clone()) };
    let command_line = command_line.to_string_lossy().into_owned();
    paging::init(&Vec::from_iter(ram));
    Boot { initrd, command_line }
}

/// Calls `f` on the stack that ends at `top`.
pub(crate) fn switch_stack<F: FnOnce()>(top: paging::StackTop, f: F) -> ! {
    extern "C" fn call<F: FnOnce()>(f: &mut Option<F>) -> ! {
        f.take().expect("it is called once")();
        unreachable!("the kernel has returned")
    }
    // SAFETY: the new stack is unused, and the old one stays as it is.
    unsafe {
        asm!(
            "mov rsp, {top}",
            "call {call}",
            top = in(reg) top.address(),
            call = sym call::<F>,
            in("rdi") &mut Some(f),
            options(noreturn),
        )
    }
}
