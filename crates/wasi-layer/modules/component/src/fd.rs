//! The kernel's descriptors, and the guest's limit on them.

use core::cell::Cell;

use thinwall_abi::Errno;
use thinwall_wasi_common::Result;
use thinwall_wasi_common::sys::linux;
use thinwall_wasi_common::sys::runtime::{self, Global};

use crate::io::wait;
use crate::settings;

/// The host numbers the streams from 0, then the listeners from here, and then the preopens.
pub(crate) const FIRST_LISTENER: i32 = 3;

/// How many descriptors the guest has opened and not closed.
static OPENED: Global<Cell<usize>> = Global::new(Cell::new(0));

/// A descriptor. If the guest has opened it, it is closed when this is dropped.
pub(crate) struct Fd {
    raw: i32,
    is_owned: bool,
}

impl Fd {
    /// One that the host has given the guest.
    pub(crate) fn given(raw: i32) -> Self {
        Self { raw, is_owned: false }
    }

    /// Calls `open`, unless the guest is at its limit.
    #[inline(always)]
    pub(crate) fn open(open: impl FnOnce() -> Result<i32>) -> Result<Self> {
        let settings = settings();
        let given = FIRST_LISTENER as usize + settings.listeners + settings.preopens.count;
        if given + OPENED.get() >= settings.max_descriptors {
            runtime::out_of_descriptors();
            return Err(Errno::EMFILE);
        }
        let raw = open()?;
        OPENED.update(|count| count + 1);
        Ok(Self { raw, is_owned: true })
    }

    pub(crate) fn is_given(&self) -> bool {
        !self.is_owned
    }

    #[inline(always)]
    pub(crate) fn raw(&self) -> i32 {
        self.raw
    }
}

impl Drop for Fd {
    #[inline(always)]
    fn drop(&mut self) {
        if self.is_owned {
            OPENED.update(|count| count - 1);
            wait::forget(self.raw);
            // Dropping a resource cannot fail.
            let _ = linux::close(self.raw);
        }
    }
}
