//! Locking pages in RAM.
//!
//! Linux never sees `mlockall`: it would count the host's memory, and the gigabytes that are only
//! reserved.

use std::ops::Range;

use rustix::process::{Resource, getrlimit};
use rustix::thread::{CapabilitySet, capabilities};
use thinwall_abi::Errno;
use thinwall_abi::consts::{MCL_CURRENT, MCL_FUTURE, MCL_ONFAULT, MLOCK_ONFAULT};

use crate::mm::Space;
use crate::sys::pages::PAGE;

const ON_FAULT: u32 = MLOCK_ONFAULT.cast_unsigned();

/// The size of the stack that Linux gives a new program.
const FIRST_STACK: u64 = 128 << 10;

/// How many bytes this thread may lock, if there is a limit.
fn limit() -> Option<u64> {
    let is_exempt =
        capabilities(None).is_ok_and(|sets| sets.effective.contains(CapabilitySet::IPC_LOCK));
    getrlimit(Resource::Memlock).current.filter(|_| !is_exempt)
}

impl Space<'_, '_> {
    /// Carries out `mlock2`.
    pub(crate) fn lock(&mut self, range: Range<u64>, flags: u32) -> Result<(), Errno> {
        self.table.has_locked = true;
        // This decides whether the pages fit in the limit.
        self.for_mapped(range.clone(), true, |pages| pages.lock(ON_FAULT))?;
        if flags == ON_FAULT { Ok(()) } else { self.populate(range, |pages| pages.lock(flags)) }
    }

    /// Carries out `mlockall`.
    pub(crate) fn lock_all(&mut self, flags: i32) -> Result<(), Errno> {
        let each = if flags & MCL_ONFAULT == 0 { 0 } else { ON_FAULT };
        let limit = limit();
        if limit == Some(0) {
            return Err(Errno::EPERM);
        } else if flags & MCL_CURRENT != 0 {
            // Linux counts a stack only as far as it has grown.
            let (unused, regions) = (self.unused_stack()?, &self.table.regions);
            let pieces =
                regions.pieces(0..unused.start).chain(regions.pieces(unused.end..regions.end()));
            let mapped: Vec<_> = pieces.filter_map(|(range, state)| state.map(|_| range)).collect();
            if limit
                .is_some_and(|limit| mapped.iter().map(|it| it.end - it.start).sum::<u64>() > limit)
            {
                return Err(Errno::ENOMEM);
            }
            mapped.into_iter().try_for_each(|range| self.lock_leniently(range, each))?;
            if limit.is_none() {
                // In a user namespace, the capability exempts nobody.
                let _ = self.lock(unused, ON_FAULT);
            }
        }
        self.table.future_lock = (flags & MCL_FUTURE != 0).then_some(each);
        Ok(())
    }

    pub(crate) fn unlock_all(&mut self) -> Result<(), Errno> {
        self.table.future_lock = None;
        self.pages(0..self.table.regions.end())?.unlock()
    }

    /// Locks a new mapping if it has `MAP_LOCKED`, or after `MCL_FUTURE`. If that fails, the
    /// mapping is removed.
    pub(crate) fn lock_new(&mut self, range: Range<u64>, is_locked: bool) -> Result<(), Errno> {
        let locked = match self.table.future_lock {
            None if is_locked => self.lock_leniently(range.clone(), 0),
            _ => self.lock_if_asked(range.clone()),
        };
        locked.or_else(|errno| {
            self.clear(range)?;
            Err(if errno == Errno::EPERM { errno } else { Errno::EAGAIN })
        })
    }

    /// Locks new pages after `MCL_FUTURE`.
    pub(super) fn lock_if_asked(&mut self, range: Range<u64>) -> Result<(), Errno> {
        self.table.future_lock.map_or(Ok(()), |flags| self.lock_leniently(range, flags))
    }

    /// As [`lock`](Self::lock), but pages that cannot be filled in are no error.
    fn lock_leniently(&mut self, range: Range<u64>, flags: u32) -> Result<(), Errno> {
        self.lock(range.clone(), ON_FAULT)?;
        let _ = self.lock(range, flags);
        Ok(())
    }

    /// The main stack's guard, and the pages above that which are not in use.
    fn unused_stack(&self) -> Result<Range<u64>, Errno> {
        let Range { start, end } = self.table.stack;
        let mut resident = Vec::new();
        self.pages(start..end.saturating_sub(FIRST_STACK).max(start))?.residence(&mut resident)?;
        Ok(start..start + PAGE * resident.iter().take_while(|page| **page & 1 == 0).count() as u64)
    }
}
