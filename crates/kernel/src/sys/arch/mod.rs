//! What depends on the host's architecture.
//!
//! Each architecture supplies a syscall and a copy in assembly, because a signal handler must be
//! able to tell exactly where in them a thread stands.
//!
//! [`syscall`] first tests the word `stop`, which is a thread's interrupt word or a guest's stop
//! word, and enters Linux only if that is zero.

/// The name of a label in those routines. It carries the crate's version, so
/// that two versions can be linked into one program.
macro_rules! label {
    ($name:literal) => {
        concat!(
            "thinwall_",
            env!("CARGO_PKG_VERSION_MAJOR"),
            "_",
            env!("CARGO_PKG_VERSION_MINOR"),
            "_",
            $name
        )
    };
}

/// Defines a label that Rust code in this program can refer to.
macro_rules! define {
    ($name:literal) => {
        concat!(".globl ", label!($name), "\n.hidden ", label!($name), "\n", label!($name), ":")
    };
}

#[cfg(not(target_arch = "x86_64"))]
mod generic;
#[cfg_attr(target_arch = "aarch64", path = "aarch64.rs")]
#[cfg_attr(target_arch = "riscv64", path = "riscv64.rs")]
#[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
mod host;

use std::ops::Range;

pub(crate) use host::open_flags;
pub(in crate::sys) use host::{
    call, frame_pointer, host_name, program_counter, syscall, translated,
};

/// What [`syscall`] returns if it did not enter Linux. It is `-ERESTARTNOINTR`,
/// which Linux never returns to a program.
pub(in crate::sys) const NOT_STARTED: i64 = -513;

/// What [`syscall`] returns if it was blocked, and Linux would have restarted it.
pub(in crate::sys) const ABANDONED: i64 = -512;

unsafe extern "C" {
    /// Copies `len` bytes, and returns false if that faults.
    ///
    /// A fault handler that finds a thread inside [`copy_window`] moves it to the
    /// window's end. An aligned copy of 4 or 8 bytes is a single load and store.
    #[link_name = label!("copy")]
    pub(in crate::sys) fn copy(to: *mut u8, from: *const u8, len: usize) -> bool;

    #[link_name = label!("copy_failed")]
    static COPY_FAILED: u8;
}

/// The addresses of the instructions from where [`syscall`] tests `stop` to where it enters Linux.
///
/// A signal handler that finds a thread here moves it back to the start. So no signal can slip in
/// between the test and a call that blocks.
pub(in crate::sys) fn syscall_window(context: &mut libc::ucontext_t) -> Range<usize> {
    host::syscall_window(context).unwrap_or_default()
}

/// Keeps a thread that a signal has interrupted from blocking in [`syscall`], if `stop` is set.
///
/// A call that Linux does not restart has returned `EINTR` already.
///
/// # Safety
///
/// `context` must be what Linux gave the running handler.
pub(in crate::sys) unsafe fn interrupt(context: &mut libc::ucontext_t) {
    let window = syscall_window(context);
    // SAFETY: the window can be re-entered at its start.
    unsafe {
        if window.contains(&program_counter(context).read()) && !host::abandon(context, &window) {
            program_counter(context).write(window.start);
        }
    }
}

/// The addresses of the instructions of [`copy`]. The range ends at the exit that returns false.
pub(in crate::sys) fn copy_window() -> Range<usize> {
    (copy as *const ()).addr()..(&raw const COPY_FAILED).addr()
}
