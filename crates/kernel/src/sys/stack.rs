//! The native stacks that Wasm code runs on.
//!
//! Wasmtime lets each store use its `max_wasm_stack` from wherever the stack pointer is
//! when the store is entered. So each entry needs that much stack, whatever called it.

use std::cell::RefCell;
use std::{io, ptr};

use corosensei::stack::{DefaultStack, Stack, StackPointer};

/// The bytes of stack for the host's frames, layers included, below the guest's.
const HOST_STACK: usize = 2 << 20;

/// How many stacks a thread keeps: one for a guest, and the others for its Wasm layers and for
/// code that rustc has compiled.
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

/// A stack with room for some bytes of Wasm frames, and for the host's. When it is dropped, the
/// thread keeps it for another call.
pub struct GuestStack {
    /// `None` only while it is dropped.
    stack: Option<DefaultStack>,
    size: usize,
}

impl GuestStack {
    /// Takes a stack that this thread has kept, or else maps one.
    #[inline]
    pub fn new(wasm_stack: usize) -> io::Result<Self> {
        let size = size(wasm_stack);
        let (stack, size) = match SPARE.try_with(|spare| spare.borrow_mut().pop()) {
            Ok(Some((stack, has))) if has >= size => (stack, has),
            _ => (DefaultStack::new(size)?, size),
        };
        Ok(Self { stack: Some(stack), size })
    }

    #[inline]
    fn mapping(&self) -> &DefaultStack {
        self.stack.as_ref().expect("it has not been dropped")
    }
}

// SAFETY: these are the bounds of a `DefaultStack`, which lives as long as `self`.
unsafe impl Stack for GuestStack {
    #[inline]
    fn base(&self) -> StackPointer {
        self.mapping().base()
    }

    #[inline]
    fn limit(&self) -> StackPointer {
        self.mapping().limit()
    }
}

impl Drop for GuestStack {
    #[inline]
    fn drop(&mut self) {
        let Some(stack) = self.stack.take().filter(|stack| !was_deep(stack)) else { return };
        let _ = SPARE.try_with(|spare| {
            let mut spare = spare.borrow_mut();
            if spare.len() < KEPT {
                spare.push((stack, self.size));
            }
        });
    }
}

/// Calls `f` on a [`GuestStack`].
#[inline]
pub fn on_stack<R>(wasm_stack: usize, f: impl FnOnce() -> R) -> io::Result<R> {
    Ok(corosensei::on_stack(GuestStack::new(wasm_stack)?, f))
}

/// Whether a stack has been used to the depth [`DEEP`], judged by a sample there: a new stack holds
/// zeroes, and every frame holds a return address. This can miss a recursion whose frames are large
/// and mostly unwritten.
fn was_deep(stack: &DefaultStack) -> bool {
    let sample = ptr::with_exposed_provenance::<[u64; 64]>(stack.base().get() - DEEP);
    // SAFETY: every stack is larger than this, and nothing runs on it now.
    unsafe { &*sample }.iter().fold(0, |bits, word| bits | word) != 0
}
