//! The native stacks that Wasm code runs on.
//!
//! Wasmtime lets each store use its `max_wasm_stack` from wherever the stack pointer is
//! when the store is entered. So each entry needs that much stack, whatever called it.

use std::cell::RefCell;
use std::{io, ptr};

use corosensei::stack::{DefaultStack, Stack};

/// The bytes of stack for the host's frames, layers included, below the guest's.
const HOST_STACK: usize = 2 << 20;

/// How many stacks a thread keeps: one for a guest, and the others for its Wasm layers.
const KEPT: usize = 4;

/// A stack that was used to this depth is not kept, since its pages would stay resident.
const DEEP: usize = 1 << 20;

thread_local! {
    /// Stacks that no call is using, with their sizes.
    static SPARE: RefCell<Vec<(DefaultStack, usize)>> = const { RefCell::new(Vec::new()) };
}

/// The size of a stack for code that may use `wasm_stack` bytes.
pub(crate) fn size(wasm_stack: usize) -> usize {
    wasm_stack.saturating_add(HOST_STACK)
}

/// Calls `f` on a stack with room for `wasm_stack` bytes of Wasm frames, and for the host's.
#[inline]
pub fn on_stack<R>(wasm_stack: usize, f: impl FnOnce() -> R) -> io::Result<R> {
    let size = size(wasm_stack);
    let (mut stack, size) = match SPARE.try_with(|spare| spare.borrow_mut().pop()) {
        Ok(Some((stack, has))) if has >= size => (stack, has),
        _ => (DefaultStack::new(size)?, size),
    };
    let result = corosensei::on_stack(&mut stack, f);
    if !was_deep(&stack) {
        let _ = SPARE.try_with(|spare| {
            let mut spare = spare.borrow_mut();
            if spare.len() < KEPT {
                spare.push((stack, size));
            }
        });
    }
    Ok(result)
}

/// Whether a stack has been used to the depth [`DEEP`], judged by a sample there: a new stack holds
/// zeroes, and every frame holds a return address. This can miss a recursion whose frames are large
/// and mostly unwritten.
fn was_deep(stack: &DefaultStack) -> bool {
    let sample = ptr::with_exposed_provenance::<[u64; 64]>(stack.base().get() - DEEP);
    // SAFETY: every stack is larger than this, and nothing runs on it now.
    unsafe { &*sample }.iter().fold(0, |bits, word| bits | word) != 0
}
