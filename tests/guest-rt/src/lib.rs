//! A tiny runtime for programs that speak to Linux through raw syscalls, and
//! build both as a Thinwall guest and natively.
//!
//! ```no_run
//! use thinwall_guest_rt::{entry, println, sys};
//!
//! entry!(run);
//!
//! pub fn run() -> i32 {
//!     println!("process {}", sys!(getpid()));
//!     0
//! }
//! ```
//!
//! A native build compiles anywhere but runs only on x86-64, whose syscalls,
//! constants and structs are the ones that guests see.
#![no_std]
#![expect(unsafe_code, reason = "holds the raw calls, so that guests need none")]

mod call;
#[cfg(not(target_arch = "wasm32"))]
mod native;
mod print;
#[cfg(target_arch = "wasm32")]
mod wasm;

use core::ffi::CStr;

pub use call::Arg;
#[cfg(not(target_arch = "wasm32"))]
use native as platform;
pub use platform::start;
pub use print::write_all;
#[cfg(target_arch = "wasm32")]
use wasm as platform;

/// What the macros expand to.
#[doc(hidden)]
pub mod internal {
    #[cfg(not(target_arch = "wasm32"))]
    pub use crate::native::{Sysno, syscall};
    pub use crate::print::print;
    #[cfg(target_arch = "wasm32")]
    pub use crate::wasm::{Param, guest};
}

/// Makes a function of type `fn() -> i32` the guest's entry point. Its result
/// is the exit status.
///
/// Natively this does nothing: a binary passes the function to [`start`].
#[macro_export]
macro_rules! entry {
    ($main:path) => {
        #[cfg(target_arch = "wasm32")]
        #[unsafe(no_mangle)]
        extern "C" fn _start() {
            $crate::start($main)
        }
    };
}

/// The program's arguments, starting with its name.
///
/// Each call makes a copy that is never freed.
pub fn args() -> impl Iterator<Item = &'static CStr> {
    strings(platform::args())
}

/// The program's environment, as `KEY=value` entries.
///
/// Each call makes a copy that is never freed.
pub fn environment() -> impl Iterator<Item = &'static CStr> {
    strings(platform::environment())
}

fn strings(block: &[u8]) -> impl Iterator<Item = &CStr> {
    block.split_inclusive(|&byte| byte == 0).flat_map(CStr::from_bytes_with_nul)
}

/// Where a signal handler returns to. Linux needs that in each action, and WALI ignores it.
pub fn restorer() -> usize {
    #[cfg(target_arch = "x86_64")]
    {
        // SAFETY: Linux enters this with the signal's frame on the stack.
        #[unsafe(naked)]
        extern "C" fn restore() {
            core::arch::naked_asm!("mov eax, 15", "syscall")
        }
        (restore as *const ()).addr()
    }
    #[cfg(not(target_arch = "x86_64"))]
    0
}
