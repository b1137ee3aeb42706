//! A limit that several memories share.

use std::io;
use std::sync::Arc;

/// A budget of bytes to which all the memories of one guest are charged.
pub trait Account: Send + Sync {
    /// The size of the budget, and so also the most that any one memory can have.
    fn limit(&self) -> u64;

    /// Charges `bytes`. Returns false, and charges nothing, if that would exceed the limit.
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

/// What one memory has been charged. Dropping this refunds it.
pub(crate) struct Charge {
    account: Arc<dyn Account>,
    purpose: Purpose,
    bytes: u64,
}

impl Charge {
    pub(crate) fn new(account: Arc<dyn Account>, purpose: Purpose) -> Self {
        Self { account, purpose, bytes: 0 }
    }

    /// Charges or refunds the difference, so that the charge becomes `size`.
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
