//! Lets the host functions of another store use a call that is under way.
//!
//! # Safety
//!
//! The pointer is set only inside [`lend`], which borrows its target. [`borrow`] takes it out
//! while it is in use, and its closure can keep nothing of any lifetime.
#![expect(unsafe_code, reason = "erases the lifetimes of the call")]

use std::ptr::NonNull;

use thinwall_kernel::dispatch::HostedCall;
use wasmtime::{Caller, Store};

#[derive(Default)]
pub(crate) struct CallCell(Option<NonNull<()>>);

// SAFETY: it is empty except while `lend` has the store borrowed on one thread.
unsafe impl Send for CallCell {}

pub(crate) fn lend<T: AsMut<CallCell>, R>(
    store: &mut Store<T>,
    call: &mut HostedCall<'_, '_>,
    f: impl FnOnce(&mut Store<T>) -> R,
) -> R {
    struct Reclaim<'a, T: AsMut<CallCell> + 'static>(&'a mut Store<T>);

    impl<T: AsMut<CallCell>> Drop for Reclaim<'_, T> {
        fn drop(&mut self) {
            self.0.data_mut().as_mut().0 = None;
        }
    }

    store.data_mut().as_mut().0 = Some(NonNull::from(call).cast());
    f(Reclaim(store).0)
}

/// Returns `None` if nothing is lent.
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
