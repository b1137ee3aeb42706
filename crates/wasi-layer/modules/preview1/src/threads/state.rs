//! What one thread keeps from call to call.
#![expect(unsafe_code, reason = "finds the state in the thread's page")]

use alloc::boxed::Box;
use alloc::vec::Vec;
use core::ptr;

use super::lock::Lock;
use super::table::{SharedTable, Table};
use crate::listing::Listing;
use crate::settings::Settings;
use crate::sys::linux::PollFd;
use crate::sys::runtime::PAGE;
use crate::{Fd, Result};

/// Nothing here is tied to a thread between calls, so a new thread takes over the state that an
/// earlier one has left in its page.
pub(crate) struct State {
    pub(crate) settings: Settings,
    pub(crate) table: Table,
    /// Room for the argument of `ppoll`.
    pub(crate) polled: Vec<PollFd>,
}

impl State {
    #[cold]
    #[inline(never)]
    fn new() -> Result<&'static mut Self> {
        static SHARED: Lock<Option<&(Settings, SharedTable)>> = Lock::new(None);

        let &(settings, ref table) = SHARED.with(|shared| match *shared {
            Some(shared) => Ok(shared),
            None => Settings::load().and_then(|settings| {
                let table = SharedTable::new(&settings)?;
                Ok(*shared.insert(Box::leak(Box::new((settings, table)))))
            }),
        })?;
        Ok(Box::leak(Box::new(Self { settings, table: Table::new(table)?, polled: Vec::new() })))
    }

    /// Calls `list` with the listing for a directory, which no other thread moves in meanwhile.
    pub(crate) fn with_listing(
        &mut self,
        fd: Fd,
        list: impl FnOnce(&mut Listing) -> Result,
    ) -> Result {
        self.table.file(fd)?.listing.with(list)
    }
}

#[inline(always)]
pub(crate) fn with_state(function: impl FnOnce(&mut State) -> Result) -> Result {
    // Thread-locals need nightly Rust, but any local variable lies in the thread's page.
    let local = core::mem::MaybeUninit::<u8>::uninit();
    let page = local.as_ptr().expose_provenance() & !(PAGE - 1);
    // SAFETY: the stack never takes half of the page, so it does not reach the first word. That is
    // zero, which is `None`, or was written here. A thread makes one call at a time.
    let slot = unsafe { &mut *ptr::with_exposed_provenance_mut::<Option<&mut State>>(page) };
    let state = match slot {
        Some(state) => state,
        None => slot.insert(State::new()?),
    };
    let result = function(state);
    state.table.end_call();
    result
}
