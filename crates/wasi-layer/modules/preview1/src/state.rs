//! What the module keeps from call to call.

use alloc::vec::Vec;
use core::cell::RefCell;

use thinwall_abi::Errno;
use thinwall_wasi_common::epoll::Epoll;

use crate::listing::Listing;
use crate::settings::Settings;
use crate::sys::linux::PollFd;
use crate::sys::runtime::{Global, Heap};
use crate::table::Table;
use crate::{Fd, Result};

#[global_allocator]
static HEAP: Heap = Heap;

pub(crate) struct State {
    pub(crate) settings: Settings,
    pub(crate) table: Table,
    pub(crate) listing: Listing,
    /// Room for the argument of `ppoll`.
    pub(crate) polled: Vec<PollFd>,
    pub(crate) epoll: Epoll,
}

impl State {
    #[cold]
    fn new() -> Result<Self> {
        let settings = Settings::load()?;
        let table = Table::new(&settings)?;
        let (listing, polled, epoll) = Default::default();
        Ok(Self { settings, table, listing, polled, epoll })
    }

    /// Calls `list` with the listing for a directory.
    #[inline(always)]
    pub(crate) fn with_listing(
        &mut self,
        _: Fd,
        list: impl FnOnce(&mut Listing) -> Result,
    ) -> Result {
        list(&mut self.listing)
    }
}

static STATE: Global<RefCell<Option<State>>> = Global::new(RefCell::new(None));

#[inline(always)]
pub(crate) fn with_state(function: impl FnOnce(&mut State) -> Result) -> Result {
    // A trap in an earlier call, as when fuel runs out, has left it half done.
    let mut state = STATE.try_borrow_mut().map_err(|_| Errno::ENOTRECOVERABLE)?;
    if state.is_none() {
        initialize(&mut state)?;
    }
    state.as_mut().map_or(Err(Errno::ENOMEM), function)
}

#[cold]
#[inline(never)]
fn initialize(state: &mut Option<State>) -> Result {
    State::new().map(|new| *state = Some(new))
}
