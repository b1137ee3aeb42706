//! Formatted output without an allocator.

use core::fmt::{self, Write};

use thinwall_abi::Errno;

use crate::sys;

/// Prints to standard output.
#[macro_export]
macro_rules! print {
    ($($format:tt)*) => { $crate::internal::print(1, format_args!($($format)*)) };
}

/// Prints a line to standard output.
#[macro_export]
macro_rules! println {
    ($($format:tt)*) => { $crate::print!("{}\n", format_args!($($format)*)) };
}

/// Prints a line to standard error.
#[macro_export]
macro_rules! eprintln {
    ($($format:tt)*) => {
        $crate::internal::print(2, format_args!("{}\n", format_args!($($format)*)))
    };
}

/// Writes all of `bytes`, however many syscalls that takes.
pub fn write_all(fd: i32, mut bytes: &[u8]) -> Result<(), Errno> {
    while !bytes.is_empty() {
        let count = Errno::from_result(sys!(write(fd, bytes, bytes.len())))?;
        bytes = &bytes[usize::try_from(count).map_err(|_| Errno::EIO)?..];
    }
    Ok(())
}

/// Writes a message, in one syscall if it is short.
pub fn print(fd: i32, message: fmt::Arguments<'_>) {
    let mut buffer = Buffer { fd, bytes: [0; _], len: 0 };
    // There is nowhere to report that reporting failed.
    let _ = buffer.write_fmt(message).and_then(|()| buffer.flush());
}

struct Buffer {
    fd: i32,
    bytes: [u8; 512],
    len: usize,
}

impl Buffer {
    fn flush(&mut self) -> fmt::Result {
        let len = core::mem::take(&mut self.len);
        write_all(self.fd, &self.bytes[..len]).map_err(|_| fmt::Error)
    }
}

impl Write for Buffer {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        for byte in text.bytes() {
            if self.len == self.bytes.len() {
                self.flush()?;
            }
            self.bytes[self.len] = byte;
            self.len += 1;
        }
        Ok(())
    }
}
