//! Lets the host functions of another store use a call that is under way.
//!
//! # Safety
//!
//! The pointer is set only inside [`lend`], which borrows its target. [`borrow`] takes it out
//! while it is in use, and its closure can keep nothing of any lifetime.

use std::ptr::NonNull;

use wasmtime::{Caller, Store};

use crate::{Call, Next};

#[derive(Default)]
pub(crate) struct CallCell(Option<NonNull<()>>);

// SAFETY: it is empty except while `lend` has the store borrowed on one thread.
unsafe impl Send for CallCell {}

struct LentCall<'a, 'c> {
    call: &'a mut Call<'c>,
    next: Next<'a>,
}

pub(crate) fn lend<T: AsMut<CallCell>, R>(
    store: &mut Store<T>,
    (call, next): (&mut Call<'_>, Next<'_>),
    f: impl FnOnce(&mut Store<T>) -> R,
) -> R {
    struct Reclaim<'a, T: AsMut<CallCell> + 'static>(&'a mut Store<T>);

    impl<T: AsMut<CallCell>> Drop for Reclaim<'_, T> {
        fn drop(&mut self) {
            self.0.data_mut().as_mut().0 = None;
        }
    }

    let mut lent = LentCall { call, next };
    store.data_mut().as_mut().0 = Some(NonNull::from(&mut lent).cast());
    f(Reclaim(store).0)
}

/// Returns `None` if nothing is lent.
pub(crate) fn borrow<T: AsMut<CallCell>, R>(
    caller: &mut Caller<'_, T>,
    f: impl FnOnce(&mut Caller<'_, T>, &mut Call<'_>, Next<'_>) -> R,
) -> Option<R> {
    let pointer = caller.data_mut().as_mut().0.take()?;
    // SAFETY: see the module's comment.
    let LentCall { call, next } = unsafe { pointer.cast::<LentCall<'_, '_>>().as_mut() };
    let result = f(caller, call, *next);
    caller.data_mut().as_mut().0 = Some(pointer);
    Some(result)
}
