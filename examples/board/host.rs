//! A host for an object file, on a Cortex-M7 without an operating system: `cargo xtask board`.
//!
//! The guest has the board's 16 MiB of PSRAM, and the debugger's standard streams, by semihosting.
#![no_std]
#![no_main]

use core::arch::asm;
use core::fmt::{self, Write};
use core::sync::atomic::{AtomicU32, Ordering::Relaxed};

unsafe extern "C" {
    fn wasker_main();
    static mut wasker_max_stack: usize;
    static mut wasker_trap: u32;
}

const PSRAM: *mut u8 = 0x6000_0000 as *mut u8;
const PAGE: u32 = 1 << 16;
const MAX_PAGES: u32 = 256;

/// WASI's errors.
const EBADF: u32 = 8;
const EFAULT: u32 = 21;
const ENOSYS: u32 = 52;

/// Semihosting's operations.
const SYS_OPEN: u32 = 0x01;
const SYS_WRITE: u32 = 0x05;
const SYS_READ: u32 = 0x06;
const SYS_EXIT_EXTENDED: u32 = 0x20;

static PAGES: AtomicU32 = AtomicU32::new(0);

/// The debugger's handles for the descriptors 0, 1 and 2.
static STREAMS: [AtomicU32; 3] = [const { AtomicU32::new(0) }; 3];

/// # Safety
///
/// The addresses among the arguments have to be valid for the operation.
unsafe fn semihost(operation: u32, arguments: [u32; 3]) -> u32 {
    let result;
    // SAFETY: the debugger touches only what the arguments name.
    unsafe { asm!("bkpt 0xab", inout("r0") operation => result, in("r1") &arguments) };
    result
}

#[unsafe(no_mangle)]
extern "C" fn reset() -> ! {
    // The modes "r", "w" and "a" of the console are the three streams.
    for (stream, mode) in STREAMS.iter().zip([0, 4, 8]) {
        // SAFETY: the name has that length.
        stream.store(unsafe { semihost(SYS_OPEN, [c":tt".as_ptr() as u32, mode, 3]) }, Relaxed);
    }
    // SAFETY: there is one thread, and its stack has nearly all of the 4 MiB of RAM.
    unsafe {
        wasker_max_stack = 256 << 10;
        wasker_main();
    }
    proc_exit(0)
}

/// A trap ends in an undefined instruction, which leads here.
#[unsafe(no_mangle)]
extern "C" fn fault() -> ! {
    // SAFETY: the guest has ended.
    match unsafe { wasker_trap } {
        0 => _ = writeln!(Stderr, "the host has crashed"),
        trap => _ = writeln!(Stderr, "trap {trap}"),
    }
    proc_exit(134)
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    fault()
}

struct Stderr;

impl Write for Stderr {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        let arguments = [STREAMS[2].load(Relaxed), text.as_ptr() as u32, text.len() as u32];
        // SAFETY: the text has that length.
        unsafe { semihost(SYS_WRITE, arguments) };
        Ok(())
    }
}

#[unsafe(no_mangle)]
extern "C" fn memory_base() -> *mut u8 {
    PSRAM
}

#[unsafe(no_mangle)]
extern "C" fn memory_grow(pages: u32) -> i32 {
    if pages > MAX_PAGES - PAGES.load(Relaxed) {
        -1
    } else {
        PAGES.fetch_add(pages, Relaxed) as i32
    }
}

/// Where these bytes of the guest's are, if its memory has them all.
fn locate(address: u32, len: u32) -> Result<*mut u8, u32> {
    let end = address.checked_add(len).filter(|end| *end <= PAGES.load(Relaxed) * PAGE);
    end.map(|_| PSRAM.wrapping_add(address as usize)).ok_or(EFAULT)
}

fn store(address: u32, value: u32) -> Result<(), u32> {
    // SAFETY: `locate` has checked the address.
    locate(address, 4).map(|to| unsafe { to.cast::<u32>().write_unaligned(value) })
}

/// Reads or writes the first buffer that is not empty, and stores the count at `done`.
fn transfer(operation: u32, fd: u32, vectors: u32, count: u32, done: u32) -> Result<(), u32> {
    let stream = STREAMS.get(fd as usize).ok_or(EBADF)?.load(Relaxed);
    let vectors = locate(vectors, count.saturating_mul(8))?.cast::<[u32; 2]>();
    // SAFETY: `locate` has checked that many.
    let mut buffers = (0..count as usize).map(|n| unsafe { vectors.add(n).read_unaligned() });
    let [address, len] = buffers.find(|[_, len]| *len > 0).unwrap_or_default();
    // SAFETY: `locate` checks the buffer.
    let left = unsafe { semihost(operation, [stream, locate(address, len)? as u32, len]) };
    store(done, len.saturating_sub(left))
}

#[unsafe(no_mangle)]
extern "C" fn fd_read(fd: u32, vectors: u32, count: u32, done: u32) -> u32 {
    transfer(SYS_READ, fd, vectors, count, done).err().unwrap_or(0)
}

#[unsafe(no_mangle)]
extern "C" fn fd_write(fd: u32, vectors: u32, count: u32, done: u32) -> u32 {
    transfer(SYS_WRITE, fd, vectors, count, done).err().unwrap_or(0)
}

/// There are neither arguments nor variables.
#[unsafe(no_mangle)]
extern "C" fn args_sizes_get(count: u32, bytes: u32) -> u32 {
    store(count, 0).and(store(bytes, 0)).err().unwrap_or(0)
}

#[unsafe(no_mangle)]
extern "C" fn environ_sizes_get(count: u32, bytes: u32) -> u32 {
    args_sizes_get(count, bytes)
}

#[unsafe(no_mangle)]
extern "C" fn proc_exit(status: u32) -> ! {
    const APPLICATION_EXIT: u32 = 0x20026;
    loop {
        // SAFETY: there is no address.
        unsafe { semihost(SYS_EXIT_EXTENDED, [APPLICATION_EXIT, status, 0]) };
    }
}

/// Defines functions that ignore their arguments, and return this.
macro_rules! constant {
    ($result:expr => $($name:ident)*) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $name() -> u32 {
            $result
        }
    )*};
}

constant!(0 => args_get environ_get);
constant!(EBADF => fd_prestat_get fd_prestat_dir_name);
constant!(ENOSYS => clock_time_get fd_close fd_fdstat_get fd_fdstat_set_flags fd_filestat_get
    fd_renumber fd_seek fd_tell path_open random_get);
