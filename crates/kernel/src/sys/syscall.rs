//! The one way into Linux for a syscall that stopping its guest must interrupt.

use std::os::fd::{FromRawFd, OwnedFd};
use std::ptr;

use syscalls::Sysno;
use thinwall_abi::args::low;
use thinwall_abi::{Errno, MAX_ARGS, Support, Syscall};

use crate::sys::current::{self, Restart};
use crate::sys::{StopWord, arch, transfer};

/// Makes a syscall that stopping the guest interrupts or prevents.
///
/// # Safety
///
/// The arguments must be valid for the syscall.
#[inline(always)]
pub(super) unsafe fn interruptible(
    stop: &StopWord,
    number: usize,
    args: [usize; MAX_ARGS],
) -> Result<i64, Errno> {
    // SAFETY: the caller vouches for the arguments.
    match unsafe { arch::syscall(number, &args, current::word_to_test(stop)) } {
        result @ 0.. => Ok(result),
        result => failure(result),
    }
}

/// As [`interruptible`], but only a stop interrupts it. The guest's signal handlers have to wait.
///
/// # Safety
///
/// The arguments must be valid for the syscall, and it must do no harm to make it again.
pub(super) unsafe fn until_stopped(
    stop: &StopWord,
    number: usize,
    args: [usize; MAX_ARGS],
) -> Result<i64, Errno> {
    while stop.check().is_ok() {
        // SAFETY: the caller vouches for the arguments.
        match unsafe { arch::syscall(number, &args, stop.word()) } {
            arch::NOT_STARTED | arch::ABANDONED => {}
            result if Errno::from_result(result) == Err(Errno::EINTR) => {}
            result => return Errno::from_result(result),
        }
    }
    Err(Errno::EINTR)
}

/// Turns a negative result of [`arch::syscall`] into an errno. For `EINTR`, it also notes whether
/// the call may be restarted.
#[cold]
pub(super) fn failure(result: i64) -> Result<i64, Errno> {
    current::set_restart(match result {
        arch::NOT_STARTED => Restart::Always,
        arch::ABANDONED => Restart::IfAsked,
        _ if Errno::from_result(result) == Err(Errno::EINTR) => Restart::Never,
        _ => return Errno::from_result(result),
    });
    Err(Errno::EINTR)
}

/// A signed argument, as a register holds it.
#[inline]
#[expect(clippy::cast_possible_truncation, reason = "hosts have 64 bits")]
pub(crate) fn word(value: impl Into<i64>) -> usize {
    value.into().cast_unsigned() as usize
}

/// A pointer argument, as a register holds it.
pub(crate) fn pointer<T: ?Sized>(value: *const T) -> usize {
    value.expose_provenance()
}

/// A pointer argument that is null for `None`.
pub(super) fn optional<T>(value: Option<&mut T>) -> usize {
    value.map_or(0, |value| pointer(ptr::from_mut(value)))
}

/// Takes ownership of the descriptor that a syscall has returned.
///
/// # Safety
///
/// `result` must be a descriptor that a syscall has just created.
pub(crate) unsafe fn created(result: i64) -> OwnedFd {
    // SAFETY: nothing else owns a new descriptor.
    unsafe { OwnedFd::from_raw_fd(low(result)) }
}

/// A syscall number that Linux answers with `ENOSYS`.
const NO_NUMBER: u16 = u16::MAX;

/// The host's syscall number for each row. A `Direct` row that has none fails the build.
static NUMBERS: [u16; Syscall::ALL.len()] = {
    let mut numbers = [NO_NUMBER; _];
    let mut row = 0;
    while row < numbers.len() {
        let syscall = Syscall::ALL[row];
        if let Support::Direct | Support::OwnProcess | Support::Handled = syscall.support() {
            numbers[row] = number_of(arch::host_name(syscall.name()));
            assert!(numbers[row] != NO_NUMBER || !matches!(syscall.support(), Support::Direct));
        }
        row += 1;
    }
    numbers
};

const fn number_of(name: &str) -> u16 {
    let mut number = 0;
    while (number as usize) < Sysno::table_size() {
        if let Some(known) = Sysno::new(number as usize)
            && known.name().eq_ignore_ascii_case(name)
        {
            return number;
        }
        number += 1;
    }
    NO_NUMBER
}

/// Makes a row's syscall. Its structs and flags are still the guest's, which are x86-64's, and are
/// translated here for any other host.
///
/// # Safety
///
/// The arguments must be valid for the syscall on x86-64.
#[inline(always)]
pub(crate) unsafe fn enter(
    stop: &StopWord,
    syscall: Syscall,
    args: [usize; MAX_ARGS],
) -> Result<i64, Errno> {
    let number = NUMBERS[syscall as usize].into();
    // SAFETY: the caller's promise, which translating keeps for this architecture.
    unsafe {
        if transfer::is_large(syscall, &args) {
            return transfer::in_pieces(stop, syscall, number, args);
        }
        arch::translated(
            syscall,
            args,
            #[inline(always)]
            |args| interruptible(stop, number, args),
        )
    }
}
