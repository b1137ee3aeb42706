//! State that lives as long as the machine.
#![expect(unsafe_code, reason = "shares state without a lock")]

use core::cell::RefCell;

use x86_64::instructions::interrupts::without_interrupts;

/// A value for a `static`.
pub(crate) struct Global<T>(RefCell<T>);

// SAFETY: there is one processor, and no interrupt comes while `with` borrows or releases the value.
unsafe impl<T> Sync for Global<T> {}

impl<T> Global<T> {
    pub(crate) const fn new(value: T) -> Self {
        Self(RefCell::new(value))
    }

    /// Panics if the value is in use already.
    pub(crate) fn with<R>(&self, f: impl FnOnce(&mut T) -> R) -> R {
        without_interrupts(|| f(&mut self.0.borrow_mut()))
    }
}
