//! A limit that several memories share.

use std::io;
use std::sync::Arc;

/// Pays for the memories of one guest.
pub trait Account: Send + Sync {
    /// No one memory can be larger.
    fn limit(&self) -> u64;

    /// Returns false, and charges nothing, if that would exceed the limit.
    fn charge(&self, purpose: Purpose, bytes: u64) -> bool;

    /// Takes back a charge.
    fn refund(&self, purpose: Purpose, bytes: u64);
}

/// What a guest takes memory for.
#[derive(Clone, Copy)]
pub enum Purpose {
    /// A linear memory.
    Linear,
    /// A table, or the heap for exceptions and GC.
    References,
}

/// What one memory has been charged, until this is dropped.
pub(crate) struct Charge {
    account: Arc<dyn Account>,
    purpose: Purpose,
    bytes: u64,
}

impl Charge {
    pub(crate) fn new(account: Arc<dyn Account>, purpose: Purpose) -> Self {
        Self { account, purpose, bytes: 0 }
    }

    pub(crate) fn set(&mut self, size: usize) -> io::Result<()> {
        match (size as u64).checked_sub(self.bytes) {
            Some(more) if self.account.charge(self.purpose, more) => {}
            Some(_) => {
                let limit = self.account.limit();
                return Err(io::Error::other(format!(
                    "a memory needs {size} bytes, and the limit for all of them is {limit}"
                )));
            }
            None => self.account.refund(self.purpose, self.bytes - size as u64),
        }
        self.bytes = size as u64;
        Ok(())
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.account.refund(self.purpose, self.bytes);
    }
}
