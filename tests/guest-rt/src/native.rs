//! The runtime of a native build. It owes nothing to Thinwall's syscall table,
//! so that it can serve to check it.

extern crate std;

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::vec::Vec;

pub use syscalls::x86_64::Sysno;

use crate::sys;

#[doc(hidden)]
#[macro_export]
macro_rules! raw_syscall {
    // The one syscall that WALI names differently from Linux.
    (fadvise $($word:ident)*) => { $crate::raw_syscall!(fadvise64 $($word)*) };
    ($name:ident $($word:ident)*) => {
        // SAFETY: left to the caller, as the documentation of `sys!` says.
        unsafe { $crate::internal::syscall($crate::internal::Sysno::$name, [$($word),*]) }
    };
}

/// Makes a syscall, and gives its result or a negated errno.
///
/// # Safety
///
/// The call must not change or unmap memory that Rust relies on.
#[inline(always)]
pub unsafe fn syscall<const N: usize>(number: Sysno, args: [i64; N]) -> i64 {
    assert_eq!(std::env::consts::ARCH, "x86_64", "the numbers, flags and structs would be wrong");
    let [a, b, c, d, e, f] = core::array::from_fn(|index| args.get(index).copied().unwrap_or(0));
    // SAFETY: the caller's promise.
    match unsafe { libc::syscall(number.id().into(), a, b, c, d, e, f) } {
        // SAFETY: the pointer is to this thread's errno.
        -1 => -i64::from(unsafe { *libc::__errno_location() }),
        result => result,
    }
}

/// Runs `main` in the state that a guest starts in, and exits with its result.
pub fn start(main: fn() -> i32) -> ! {
    // Rust's runtime ignores SIGPIPE and handles stack overflows, and the
    // parent may have left descriptors open and signals blocked or ignored.
    let default_action = [0_u64; 4];
    for signal in 1..=64 {
        sys!(rt_sigaction(signal, &default_action, 0, 8));
    }
    sys!(rt_sigprocmask(libc::SIG_SETMASK, &0_u64, 0, 8));
    let no_stack =
        libc::stack_t { ss_sp: core::ptr::null_mut(), ss_flags: libc::SS_DISABLE, ss_size: 0 };
    sys!(sigaltstack(&no_stack, 0));
    sys!(close_range(3, u32::MAX, 0));

    std::process::exit(main())
}

pub(crate) fn args() -> &'static [u8] {
    block(std::env::args_os())
}

pub(crate) fn environment() -> &'static [u8] {
    block(std::env::vars_os().map(|(key, value)| [key, value].join("=".as_ref())))
}

fn block(strings: impl Iterator<Item = OsString>) -> &'static [u8] {
    strings.flat_map(|string| string.into_vec().into_iter().chain([0])).collect::<Vec<_>>().leak()
}
