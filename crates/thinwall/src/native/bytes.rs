//! C's functions on bytes, for a library, in which it can be stopped.
//!
//! The stop signal leaves a thread alone while it is in libc. A guest can be there whenever a signal
//! comes, even with short copies, and LLVM also makes such calls of loops. So each looks for a stop.
#![expect(unsafe_code, reason = "stands in for C's functions")]

use std::ffi::{c_int, c_void};

use thinwall_kernel::stop;
use thinwall_translate::Trap;

use super::call::thinwall_trap;

/// Under a millisecond's work, even on pages that have never been touched.
const PIECE: usize = 1 << 20;

#[inline(always)]
fn check_stop() {
    if stop::is_stopping() {
        thinwall_trap(Trap::Stopped);
    }
}

/// Calls `work` with the start and the length of each piece of `0..len`.
#[cold]
fn in_pieces(len: usize, is_backwards: bool, work: impl Fn(usize, usize)) {
    for done in (0..len).step_by(PIECE) {
        let piece = PIECE.min(len - done);
        work(if is_backwards { len - done - piece } else { done }, piece);
    }
}

pub(super) unsafe extern "C" fn memmove(
    to: *mut c_void,
    from: *const c_void,
    len: usize,
) -> *mut c_void {
    check_stop();
    // SAFETY: the caller keeps C's contract. A piece is read before it is overwritten.
    unsafe {
        if len <= PIECE {
            return libc::memmove(to, from, len);
        }
        in_pieces(len, to.cast_const() > from, move |at, len| {
            _ = memmove(to.add(at), from.add(at), len)
        });
    }
    to
}

pub(super) unsafe extern "C" fn memset(to: *mut c_void, byte: c_int, len: usize) -> *mut c_void {
    check_stop();
    // SAFETY: the caller keeps C's contract.
    unsafe {
        if len <= PIECE {
            return libc::memset(to, byte, len);
        }
        in_pieces(len, false, move |at, len| _ = memset(to.add(at), byte, len));
    }
    to
}

/// LLVM calls this only in place of a row of comparisons, which is short.
pub(super) unsafe extern "C" fn memcmp(a: *const c_void, b: *const c_void, len: usize) -> c_int {
    check_stop();
    // SAFETY: the caller keeps C's contract.
    unsafe { libc::memcmp(a, b, len) }
}
