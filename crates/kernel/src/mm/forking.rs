//! What `fork` does to the address space.
//!
//! Linux never sees `MADV_DONTFORK`: it would leave a hole in the child's linear memory.

use std::ops::Range;
use std::sync::MutexGuard;

use thinwall_abi::Errno;
use thinwall_os::lock;

use crate::mm::regions::Mapping;
use crate::mm::{GuestMemory, Mappings, Space, Table};

/// Keeps other threads from changing the mappings.
pub(crate) struct ForkGuard<'a>(MutexGuard<'a, Table>);

impl Mappings {
    pub(crate) fn lock_for_fork(&self) -> ForkGuard<'_> {
        ForkGuard(lock(&self.table))
    }
}

impl ForkGuard<'_> {
    /// Takes from the child what it does not inherit.
    pub(crate) fn after_fork(&mut self, memory: &mut GuestMemory<'_>) {
        let Table { regions, future_lock, has_withheld, .. } = &mut *self.0;
        *future_lock = None;
        if !std::mem::take(has_withheld) {
            return;
        }
        memory.refresh();
        let all = regions.pieces(0..regions.end());
        let withheld = all.filter(|(_, state)| state.is_some_and(|it| !it.is_inherited));
        for (range, _) in withheld.collect::<Vec<_>>() {
            if memory.pages(range.clone()).and_then(|pages| pages.blank()).is_ok() {
                regions.set(range, None);
            }
        }
    }
}

impl Space<'_, '_> {
    /// Carries out `MADV_DONTFORK` or `MADV_DOFORK`.
    pub(crate) fn set_inherited(
        &mut self,
        range: Range<u64>,
        is_inherited: bool,
    ) -> Result<(), Errno> {
        self.check_unsealed(&range)?;
        self.spend().map_err(|_| Errno::EAGAIN)?;
        self.table.has_withheld |= !is_inherited;
        let mut outcome = Ok(());
        for (piece, state) in self.table.regions.pieces(range).collect::<Vec<_>>() {
            match state {
                Some(mapping) => self.set(piece, Some(Mapping { is_inherited, ..mapping })),
                None => outcome = Err(Errno::ENOMEM),
            }
        }
        outcome
    }
}
