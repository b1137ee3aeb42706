//! Lets the host functions of another store use a call that is under way.
//!
//! # Safety
//!
//! The pointer is set only inside [`lend`], which borrows its target. [`borrow`] takes the pointer
//! out while it is in use. The closure of `borrow` must accept any lifetime, so it can keep no
//! reference to the call.
#![expect(unsafe_code, reason = "erases the lifetimes of the call")]

use std::ptr::NonNull;

use thinwall_kernel::dispatch::HostedCall;
use wasmtime::{Caller, Store};

/// The place in a store's data for a pointer to the [`HostedCall`] that is lent to that store.
#[derive(Default)]
pub(crate) struct CallCell(Option<NonNull<()>>);

// SAFETY: the cell is empty except while `lend` has the store borrowed on one thread.
unsafe impl Send for CallCell {}

/// Calls `f`, during which the store's host functions can [`borrow`] `call`.
pub(crate) fn lend<T: AsMut<CallCell>, R>(
    store: &mut Store<T>,
    call: &mut HostedCall<'_, '_>,
    f: impl FnOnce(&mut Store<T>) -> R,
) -> R {
    /// Empties the cell when it is dropped, even after a panic.
    struct Reclaim<'a, T: AsMut<CallCell> + 'static>(&'a mut Store<T>);

    impl<T: AsMut<CallCell>> Drop for Reclaim<'_, T> {
        fn drop(&mut self) {
            self.0.data_mut().as_mut().0 = None;
        }
    }

    store.data_mut().as_mut().0 = Some(NonNull::from(call).cast());
    f(Reclaim(store).0)
}

/// Calls `f` with the call that is lent to the caller's store. Returns `None` if nothing is lent.
pub(crate) fn borrow<T: AsMut<CallCell>, R>(
    caller: &mut Caller<'_, T>,
    f: impl FnOnce(&mut Caller<'_, T>, &mut HostedCall<'_, '_>) -> R,
) -> Option<R> {
    let pointer = caller.data_mut().as_mut().0.take()?;
    // SAFETY: see the module's comment.
    let call = unsafe { pointer.cast::<HostedCall<'_, '_>>().as_mut() };
    let result = f(caller, call);
    caller.data_mut().as_mut().0 = Some(pointer);
    Some(result)
}
