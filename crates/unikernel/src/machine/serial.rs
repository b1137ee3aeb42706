//! The first serial port, and turning the machine off. Both work whatever else has failed.
#![expect(unsafe_code, reason = "accesses ports")]

use core::arch::asm;
use core::fmt::{self, Write};

use x86_64::instructions::port::Port;

const DATA: u16 = 0x3f8;
const LINE_STATUS: u16 = DATA + 5;
const HAS_ROOM: u8 = 0x20;

fn wait_for_room() {
    // SAFETY: the port has no effect on memory.
    while unsafe { Port::<u8>::new(LINE_STATUS).read() } & HAS_ROOM == 0 {}
}

pub(crate) fn write(bytes: &[u8]) {
    for byte in bytes {
        wait_for_room();
        // SAFETY: the port has no effect on memory.
        unsafe { Port::new(DATA).write(*byte) };
    }
}

struct Serial;

impl Write for Serial {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        write(text.as_bytes());
        Ok(())
    }
}

/// Prints a line of the kernel's own.
pub(crate) fn report(message: impl fmt::Display) {
    let _ = writeln!(Serial, "thinwall: {message}");
}

/// Says why the machine stops, and turns it off.
pub(crate) fn stop(message: impl fmt::Display) -> ! {
    x86_64::instructions::interrupts::disable();
    report(message);
    wait_for_room();
    // SAFETY: an exception without a table resets the machine, which ends a hypervisor that was
    // told not to reboot.
    unsafe { asm!("push 0", "push 0", "lidt [rsp]", "ud2", options(noreturn)) }
}
