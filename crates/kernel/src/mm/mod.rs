//! A guest's address space, inside its linear memory.
//!
//! Whatever the memory held at first, and whatever the guest adds with
//! `memory.grow`, counts as mapped. `mmap` grows the memory when no freed range
//! fits. A range that is not mapped is inaccessible, as on Linux, but still
//! reserved.

mod budget;
mod describing;
mod forking;
mod heap;
mod locking;
mod regions;
mod remap;
mod segments;
#[cfg(test)]
mod tests;

use std::ops::{Range, RangeInclusive};
use std::sync::{Arc, Mutex};

use budget::Budget;
use regions::{Backing, Mapping, Regions, State};
pub(crate) use remap::Destination;
use thinwall_abi::Errno;
use thinwall_abi::consts::PROT_NONE;
use thinwall_os::lock;

use crate::limits::Meter;
use crate::sys::StopWord;
pub use crate::sys::guest_memory::GuestMemory;
use crate::sys::pages::{Detached, PAGE, Pages, READ_WRITE};
use crate::sys::signals::fault_recovery::Extent;

/// The end of a guest's address space.
pub(crate) const ADDRESS_LIMIT: u64 = 1 << 32;

/// No address below this is chosen for a mapping, so that null pointers fault. It is Linux's usual
/// `vm.mmap_min_addr`.
const LOWEST: u64 = 64 << 10;

/// No mapping ends above this, as in a 32-bit process: its address could be taken for an error.
const HIGHEST: u64 = ADDRESS_LIMIT - 2 * PAGE;

/// The least by which the memory grows, to save syscalls.
const GROWTH: u64 = 1 << 20;

/// The gap below the main stack. Wasm code does not probe its stack, so a large
/// frame would step over a small gap. Linux leaves the same.
const STACK_GUARD: u64 = 1 << 20;

/// The sizes that the main stack can have. The largest is Linux's, and the smallest is what linkers
/// give a module.
const STACK_SIZES: RangeInclusive<u64> = 64 << 10..=8 << 20;

/// The stack that a program's first thread keeps in its linear memory.
#[derive(Debug)]
pub struct MainStack {
    /// The inaccessible range below the stack.
    pub guard: Range<u64>,
    /// Where the stack ends, and so where its pointer starts.
    pub top: u64,
}

/// A guest's address space. All changes go through [`edit`](Self::edit).
pub(crate) struct Mappings {
    table: Mutex<Table>,
    extent: Extent,
    meter: Arc<Meter>,
}

/// The part of [`Mappings`] that needs a lock.
#[derive(Default)]
struct Table {
    regions: Regions,
    /// The last number given to a mapped object or an attached segment.
    objects: u64,
    /// Whether the guest has ever locked a page.
    has_locked: bool,
    /// The flags of `mlock2` for each new mapping, after `MCL_FUTURE`.
    future_lock: Option<u32>,
    /// Whether the guest has ever used `MADV_DONTFORK`.
    has_withheld: bool,
    /// The main stack, with its guard.
    stack: Range<u64>,
    /// From where the break has started to where it is, or `0..0`.
    heap: Range<u64>,
    /// The host's address of the memory.
    base: u64,
    budget: Budget,
}

/// Where a new mapping should go.
#[derive(Clone, Copy)]
pub(crate) enum Placement {
    /// At this address if that is free, or else anywhere. 0 means anywhere.
    Near(u64),
    /// At this address, as with `MAP_FIXED`.
    Replacing(u64),
    /// At this address or not at all, as with `MAP_FIXED_NOREPLACE`.
    OnlyIfFree(u64),
}

impl Mappings {
    pub(crate) fn new(meter: Arc<Meter>) -> Self {
        Self { table: Mutex::default(), extent: Extent::default(), meter }
    }

    pub(crate) fn extent(&self) -> &Extent {
        &self.extent
    }

    /// Whether the host can spare the mappings of a thread's stacks and their guards.
    pub(crate) fn reserve_thread(&self) -> bool {
        let budget = &mut lock(&self.table).budget;
        budget.spend() && budget.spend()
    }

    /// Forbids replacing or unmapping the pages below `end`. They can still be protected.
    pub(crate) fn seal(&self, end: u64) {
        self.extent.set_sealed(end);
    }

    /// Calls `f` with the address space locked. What `memory.grow` has added since the last edit is
    /// first recorded as mapped.
    pub(crate) fn edit<R>(
        &self,
        memory: &mut GuestMemory<'_>,
        stop: &StopWord,
        f: impl FnOnce(&mut Space<'_, '_>) -> Result<R, Errno>,
    ) -> Result<R, Errno> {
        let mut table = lock(&self.table);
        // Whoever had the lock may have grown the memory.
        memory.refresh();
        table.base = memory.extent().0.addr() as u64;
        let mut space =
            Space { table: &mut table, extent: &self.extent, meter: &self.meter, stop, memory };
        space.adopt(space.memory.size() / PAGE * PAGE)?;
        f(&mut space)
    }

    /// Maps the largest stack that fits with a guard below it, taking at most half of what the
    /// limit on memory still allows.
    pub(crate) fn map_stack(
        &self,
        memory: &mut GuestMemory<'_>,
        stop: &StopWord,
    ) -> Option<MainStack> {
        let sizes = std::iter::successors(Some(*STACK_SIZES.end()), |size| Some(size / 2));
        sizes.take_while(|size| STACK_SIZES.contains(size)).find_map(|size| {
            let gap = size.min(STACK_GUARD);
            if !self.meter.has_room(2 * (gap + size)) {
                return None;
            }
            let mapped = self.edit(memory, stop, |space| {
                let start = space.map(Placement::Near(0), gap + size, PROT_NONE, None)?;
                let stack = MainStack { guard: start..start + gap, top: start + gap + size };
                space.table.stack = start..stack.top;
                space.protect(stack.guard.end..stack.top, READ_WRITE).map(|()| stack)
            });
            mapped.ok()
        })
    }

    /// Makes the memory an ordinary one again, as its allocator expects: without
    /// files in it, and accessible throughout.
    pub(crate) fn release(&self, memory: &GuestMemory<'_>) {
        let Table { regions, has_locked, .. } = std::mem::take(&mut *lock(&self.table));
        self.extent.set_end(0);
        // Nothing is left to report a failure to.
        for (range, state) in regions.pieces(0..regions.end()) {
            if state.is_some_and(|mapping| mapping.backing != Backing::Anonymous) {
                let _ = memory.pages(range).and_then(|pages| pages.blank());
            }
        }
        let _ = memory.pages(0..regions.end()).and_then(|pages| pages.protect(READ_WRITE));
        if has_locked {
            let _ = memory.pages(0..regions.end()).and_then(|pages| pages.unlock());
        }
    }
}

/// The address space, locked. Every range is made of whole pages.
pub(crate) struct Space<'a, 'm> {
    table: &'a mut Table,
    extent: &'a Extent,
    meter: &'a Meter,
    stop: &'a StopWord,
    memory: &'a mut GuestMemory<'m>,
}

impl Space<'_, '_> {
    /// Maps private anonymous memory, or else `object`, which says whether it is shared. Returns the
    /// address.
    pub(crate) fn map(
        &mut self,
        placement: Placement,
        len: u64,
        protection: i32,
        object: Option<(Detached, bool)>,
    ) -> Result<u64, Errno> {
        self.spend()?;
        let range = self.claim(placement, len)?;
        match object {
            Some((object, is_shared)) => {
                let backing = self.new_object();
                self.attach(
                    object,
                    range.clone(),
                    Mapping { is_shared, ..Mapping::new(backing, protection) },
                )?;
            }
            None => self.fill(range.clone(), protection)?,
        }
        Ok(range.start)
    }

    pub(crate) fn unmap(&mut self, range: Range<u64>) -> Result<(), Errno> {
        let end = self.table.regions.end();
        let range = range.start.min(end)..range.end.min(end);
        if self.table.regions.is_free(range.clone()) {
            return Ok(());
        }
        self.check_unsealed(&range)?;
        // Enlarging a free region adds no mapping, so a guest can always get back under the limit.
        if !self.table.regions.borders_free(&range) {
            self.spend()?;
        }
        self.clear(range)
    }

    /// Changes the protection of `range`. As on Linux, this stops at the first page that is not
    /// mapped.
    pub(crate) fn protect(&mut self, mut range: Range<u64>, protection: i32) -> Result<(), Errno> {
        self.spend()?;
        while !range.is_empty() {
            let (piece, state) = self.table.regions.first_piece(&range);
            let mapping = state.ok_or(Errno::ENOMEM)?;
            self.pages(piece.clone())?.protect(protection)?;
            range.start = piece.end;
            self.set(piece, Some(Mapping { protection, ..mapping }));
        }
        Ok(())
    }

    /// Applies `f` to the mapped parts of `range`. As on Linux, the call then fails if any part was
    /// not mapped. `splits` says that `f` changes attributes, which makes Linux keep the range as a
    /// mapping of its own.
    pub(crate) fn for_mapped(
        &mut self,
        mut range: Range<u64>,
        splits: bool,
        mut f: impl FnMut(Pages<'_>) -> Result<(), Errno>,
    ) -> Result<(), Errno> {
        if splits {
            self.spend().map_err(|_| Errno::EAGAIN)?;
        }
        let mut outcome = Ok(());
        while !range.is_empty() {
            let (piece, state) = self.table.regions.first_piece(&range);
            range.start = piece.end;
            match state {
                Some(_) => f(self.pages(piece)?)?,
                None => outcome = Err(Errno::ENOMEM),
            }
        }
        outcome
    }

    /// As [`for_mapped`](Self::for_mapped), for an `f` that fills pages in. Linux lets no signal
    /// interrupt that, so it is done in pieces, between which the guest can be stopped.
    pub(crate) fn populate(
        &mut self,
        Range { mut start, end }: Range<u64>,
        mut f: impl FnMut(Pages<'_>) -> Result<(), Errno>,
    ) -> Result<(), Errno> {
        const PIECE: u64 = 8 << 20;
        while start < end {
            self.stop.check().map_err(|_| Errno::EINTR)?;
            self.for_mapped(start..end.min(start + PIECE), false, &mut f)?;
            start += PIECE;
        }
        Ok(())
    }

    fn pages(&self, range: Range<u64>) -> Result<Pages<'_>, Errno> {
        self.memory.pages(range)
    }

    fn set(&mut self, range: Range<u64>, state: State) {
        self.table.regions.set(range, state);
        self.extent.set_end(self.table.regions.end());
    }

    /// Records memory that came from elsewhere, up to `end`, as mapped.
    fn adopt(&mut self, end: u64) -> Result<(), Errno> {
        let range = self.table.regions.end()..end;
        if !range.is_empty() {
            self.memory.take_over(range.clone())?;
            self.set(range.clone(), Some(Mapping::new(Backing::Anonymous, READ_WRITE)));
            // It is too late to refuse the growth.
            let _ = self.lock_if_asked(range);
        }
        Ok(())
    }

    fn new_object(&mut self) -> Backing {
        self.table.objects += 1;
        Backing::Object(self.table.objects)
    }

    /// Takes one change from the [`budget`] of the host's mappings.
    fn spend(&mut self) -> Result<(), Errno> {
        if self.table.budget.spend() { Ok(()) } else { Err(Errno::ENOMEM) }
    }

    fn check_unsealed(&self, range: &Range<u64>) -> Result<(), Errno> {
        if range.start < self.extent.sealed() as u64 { Err(Errno::EPERM) } else { Ok(()) }
    }

    /// Puts private anonymous memory in `range`.
    fn fill(&mut self, range: Range<u64>, protection: i32) -> Result<(), Errno> {
        self.clear(range.clone())?;
        if protection != PROT_NONE {
            self.pages(range.clone())?.protect(protection)?;
        }
        self.set(range, Some(Mapping::new(Backing::Anonymous, protection)));
        Ok(())
    }

    /// Frees whatever is in `range`.
    fn clear(&mut self, range: Range<u64>) -> Result<(), Errno> {
        if !self.table.regions.is_free(range.clone()) {
            self.pages(range.clone())?.blank()?;
            self.set(range, None);
        }
        Ok(())
    }

    /// Moves a mapping that was made outside the memory into `range`.
    fn attach(
        &mut self,
        pages: Detached,
        range: Range<u64>,
        mapping: Mapping,
    ) -> Result<(), Errno> {
        pages.attach(&self.pages(range.clone())?)?;
        self.set(range, Some(mapping));
        Ok(())
    }

    /// Chooses the range for a new mapping, and makes the memory reach its end.
    fn claim(&mut self, placement: Placement, len: u64) -> Result<Range<u64>, Errno> {
        loop {
            let regions = &self.table.regions;
            let start = match placement {
                Placement::Near(hint)
                    if hint >= LOWEST
                        && hint + len <= regions.end()
                        && regions.is_free(hint..hint + len) =>
                {
                    hint
                }
                Placement::Near(_) => regions.place(len, LOWEST, &self.room_for_heap()),
                Placement::OnlyIfFree(start) if !regions.is_free(start..start + len) => {
                    return Err(Errno::EEXIST);
                }
                Placement::Replacing(start) | Placement::OnlyIfFree(start) => start,
            };
            let range = start..start + len;
            self.check_unsealed(&range)?;
            if range.end > HIGHEST {
                return Err(Errno::ENOMEM);
            } else if range.end <= regions.end() {
                return Ok(range);
            }
            // Someone who shares the memory may grow it first, so choose again afterwards.
            self.grow_to(range.end)?;
        }
    }

    /// Grows the memory to reach `end`, and records the new pages as free.
    fn grow_to(&mut self, end: u64) -> Result<(), Errno> {
        if end > ADDRESS_LIMIT {
            return Err(Errno::ENOMEM);
        }
        let needed = end - self.table.regions.end();
        let is_generous = needed < GROWTH && self.meter.has_room(GROWTH);
        let generous = is_generous.then(|| self.memory.grow(GROWTH)).flatten();
        let added = generous.or_else(|| self.memory.grow(needed)).ok_or(Errno::ENOMEM)?;
        self.adopt(added.start)?;
        self.memory.take_over(added.clone())?;
        self.pages(added.clone())?.protect(PROT_NONE)?;
        self.set(added, None);
        Ok(())
    }
}
