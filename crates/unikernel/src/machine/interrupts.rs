//! Faults and interrupts, and the two APICs that deliver the latter.
//!
//! The kernel is built without SSE, so an interrupt leaves the guest's vector registers alone.
#![expect(unsafe_code, reason = "sets up the processor's tables, and accesses registers")]

use alloc::boxed::Box;
use core::arch::naked_asm;
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::Relaxed;

use x86_64::VirtAddr;
use x86_64::instructions::port::Port;
use x86_64::instructions::tables::load_tss;
use x86_64::registers::control::Cr2;
use x86_64::registers::segmentation::{CS, Segment};
use x86_64::structures::gdt::{Descriptor, GlobalDescriptorTable};
use x86_64::structures::idt::InterruptDescriptorTable;
use x86_64::structures::tss::TaskStateSegment;

use super::paging::{self, StackTop};
use super::{Global, PAGE};

/// The timer and all devices share it.
pub(super) const VECTOR: u8 = 32;
const SPURIOUS: u8 = 255;

/// The indices of two stacks. A fault can come while an interrupt is handled.
const FAULT_STACK: u16 = 0;
const INTERRUPT_STACK: u16 = 1;
const STACK_SIZE: usize = 128 << 10;

const PAGE_FAULT: usize = 14;

/// Registers of the local APIC.
#[derive(Clone, Copy)]
pub(super) enum Register {
    EndOfInterrupt = 0xb0,
    Spurious = 0xf0,
    Timer = 0x320,
    InitialCount = 0x380,
    CurrentCount = 0x390,
    Divider = 0x3e0,
}

static LOCAL_APIC: AtomicUsize = AtomicUsize::new(0);
static IO_APIC: AtomicUsize = AtomicUsize::new(0);

/// Wasmtime's handler. It takes the instruction, the frame and any address that was accessed, and
/// returns unless the fault is a guest's trap.
pub(crate) type TrapHandler = extern "C" fn(usize, usize, bool, usize);

pub(crate) static ON_FAULT: Global<Option<TrapHandler>> = Global::new(None);
pub(crate) static ON_INTERRUPT: Global<fn()> = Global::new(|| {});

impl Register {
    pub(super) fn read(self) -> u32 {
        // SAFETY: `init` has mapped it.
        unsafe { ((LOCAL_APIC.load(Relaxed) + self as usize) as *const u32).read_volatile() }
    }

    pub(super) fn write(self, value: u32) {
        // SAFETY: `init` has mapped it, and every vector that it can name has a handler.
        unsafe { ((LOCAL_APIC.load(Relaxed) + self as usize) as *mut u32).write_volatile(value) }
    }
}

/// Defines the entry of a fault, for which the processor may have pushed an error code.
macro_rules! fault_entry {
    ($vector:literal, $code_size:literal) => {{
        #[unsafe(naked)]
        extern "C" fn entry() {
            naked_asm!(
                "mov edi, {vector}",
                "mov rsi, [rsp + {code_size}]",
                "mov rdx, rbp",
                "and rsp, -16",
                "cld",
                "call {fault}",
                vector = const $vector,
                code_size = const $code_size,
                fault = sym fault,
            )
        }
        VirtAddr::from_ptr(entry as *const ())
    }};
}

extern "C" fn fault(vector: usize, instruction: usize, frame: usize) -> ! {
    let address = Cr2::read_raw() as usize;
    if let Some(handler) = ON_FAULT.with(|handler| *handler) {
        handler(instruction, frame, vector == PAGE_FAULT, address);
    }
    panic!("exception {vector} at {instruction:#x}; the last page fault was for {address:#x}")
}

#[unsafe(naked)]
extern "C" fn interrupt_entry() {
    // With the processor's five words, these nine leave the stack aligned.
    naked_asm!(
        ".irp register, rax, rcx, rdx, rsi, rdi, r8, r9, r10, r11",
        "push \\register",
        ".endr",
        "cld",
        "call {interrupt}",
        ".irp register, r11, r10, r9, r8, rdi, rsi, rdx, rcx, rax",
        "pop \\register",
        ".endr",
        "iretq",
        interrupt = sym interrupt,
    )
}

extern "C" fn interrupt() {
    Register::EndOfInterrupt.write(0);
    ON_INTERRUPT.with(|handler| *handler)();
}

/// Gives each fault and interrupt its handler. Interrupts stay off.
pub(crate) fn init() {
    let tasks = Box::leak(Box::new(TaskStateSegment::new()));
    for index in [FAULT_STACK, INTERRUPT_STACK] {
        let top = StackTop::new(STACK_SIZE).expect("the machine has too little memory");
        tasks.interrupt_stack_table[usize::from(index)] = VirtAddr::new(top.address() as u64);
    }
    let segments = Box::leak(Box::new(GlobalDescriptorTable::new()));
    let code = segments.append(Descriptor::kernel_code_segment());
    let task = segments.append(Descriptor::tss_segment(tasks));
    segments.load();
    let table = Box::leak(Box::new(InterruptDescriptorTable::new()));

    // SAFETY: the tables live for ever, each entry suits its vector, and the addresses and ports are
    // those of any PC.
    unsafe {
        CS::set_reg(code);
        load_tss(task);
        let faults = [
            table.divide_error.set_handler_addr(fault_entry!(0, 0)),
            table.invalid_opcode.set_handler_addr(fault_entry!(6, 0)),
            table.double_fault.set_handler_addr(fault_entry!(8, 8)),
            table.stack_segment_fault.set_handler_addr(fault_entry!(12, 8)),
            table.general_protection_fault.set_handler_addr(fault_entry!(13, 8)),
            table.page_fault.set_handler_addr(fault_entry!(14, 8)),
        ];
        faults.into_iter().for_each(|entry| _ = entry.set_stack_index(FAULT_STACK));
        for vector in [VECTOR, SPURIOUS] {
            let entry = VirtAddr::from_ptr(interrupt_entry as *const ());
            table[vector].set_handler_addr(entry).set_stack_index(INTERRUPT_STACK);
        }
        // Mask the two legacy controllers, if the machine has them.
        [0x21, 0xa1].into_iter().for_each(|port| Port::new(port).write(u8::MAX));
        LOCAL_APIC.store(paging::map_device(0xfee0_0000..0xfee0_0000 + PAGE), Relaxed);
        IO_APIC.store(paging::map_device(0xfec0_0000..0xfec0_0000 + PAGE), Relaxed);
    }
    table.load();
    Register::Spurious.write(0x100 | u32::from(SPURIOUS));
}

/// Lets a device's line interrupt the processor, at each rising edge.
pub(super) fn enable_line(line: u8) {
    let (select, first) = (IO_APIC.load(Relaxed) as *mut u32, 0x10 + 2 * u32::from(line));
    for (register, value) in [(first + 1, 0), (first, VECTOR.into())] {
        // SAFETY: `init` has mapped both registers, and the vector has a handler.
        unsafe {
            select.write_volatile(register);
            select.byte_add(0x10).write_volatile(value);
        }
    }
}
