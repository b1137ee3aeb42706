//! Resizing and moving a mapping.

use std::ops::Range;

use thinwall_abi::Errno;

use crate::mm::regions::{Backing, Mapping};
use crate::mm::{Placement, Space};
use crate::sys::pages::{Detached, READ_WRITE};

/// Where `mremap` may put a mapping.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Destination {
    InPlace,
    /// In place if it can, or else anywhere.
    MayMove,
    /// At the address `fixed`, or without one anywhere but in place. `keep_old` is
    /// `MREMAP_DONTUNMAP`.
    Elsewhere {
        fixed: Option<u64>,
        keep_old: bool,
    },
}

impl Space<'_, '_> {
    /// Carries out `mremap`, and returns the new address.
    pub(crate) fn remap(
        &mut self,
        old: Range<u64>,
        len: u64,
        to: Destination,
    ) -> Result<u64, Errno> {
        let old_len = old.end - old.start;
        self.table.regions.first_piece(&old).1.ok_or(Errno::EFAULT)?;
        self.check_unsealed(&old)?;
        let kept = old.start..old.start + len.min(old_len);
        let moves = matches!(to, Destination::Elsewhere { .. });
        if len <= old_len && !moves {
            self.unmap(kept.end..old.end)?;
            return Ok(old.start);
        }

        let mapping = self.single_mapping(kept.clone())?;
        self.spend()?;
        let (placement, keep_old) = match to {
            Destination::Elsewhere { fixed, keep_old } => {
                (fixed.map_or(Placement::Near(0), Placement::Replacing), keep_old)
            }
            _ => match self.claim(Placement::OnlyIfFree(old.end), len - old_len) {
                Ok(added) => return self.extend(old, added, mapping),
                Err(_) if to == Destination::MayMove => (Placement::Near(0), false),
                Err(_) => return Err(Errno::ENOMEM),
            },
        };
        let new = self.claim(placement, len)?;
        self.relocate(kept, new.clone(), mapping)?;
        if !keep_old {
            self.clear(old.start..old.end.min(self.table.regions.end()))?;
        }
        Ok(new.start)
    }

    /// The one mapping that `range` lies in.
    fn single_mapping(&self, range: Range<u64>) -> Result<Mapping, Errno> {
        let (piece, state) = self.table.regions.first_piece(&range);
        state.filter(|_| piece == range).ok_or(Errno::EFAULT)
    }

    /// Grows a mapping in place, into the free range `added` that follows it.
    fn extend(
        &mut self,
        old: Range<u64>,
        added: Range<u64>,
        mapping: Mapping,
    ) -> Result<u64, Errno> {
        if mapping.backing != Backing::Anonymous {
            // Only Linux knows which file this is, and Linux extends a mapping only into a hole. A
            // free range is no hole, so the mapping moves out, grows, and moves back.
            self.relocate(old.clone(), old.start..added.end, mapping)?;
        } else {
            self.fill(added.clone(), mapping.protection)?;
            self.set(added.clone(), Some(mapping));
            self.lock_new(added, false)?;
        }
        Ok(old.start)
    }

    /// Moves the pages of `old` to `new`, which may be longer. `old` is not freed.
    fn relocate(
        &mut self,
        old: Range<u64>,
        new: Range<u64>,
        mapping: Mapping,
    ) -> Result<(), Errno> {
        let mut detached = match Detached::take(&self.pages(old.clone())?) {
            // The host holds the range as several mappings, which it cannot move at once.
            Err(Errno::EFAULT) if mapping.backing == Backing::Anonymous => {
                return self.copy(old, new, mapping);
            }
            taken => taken?,
        };
        if let Err(error) = detached.fit(&self.pages(new.clone())?) {
            detached.attach(&self.pages(old)?)?;
            return Err(error);
        }
        let backing = match mapping.backing {
            Backing::Anonymous => Backing::Anonymous,
            Backing::Object(_) => self.new_object(),
            Backing::Segment { attachment, origin } => {
                let origin = origin.wrapping_add(new.start).wrapping_sub(old.start);
                Backing::Segment { attachment, origin }
            }
        };
        self.attach(detached, new, Mapping { backing, ..mapping })
    }

    /// Moves anonymous memory by copying it, where Linux cannot move its pages.
    fn copy(&mut self, old: Range<u64>, new: Range<u64>, mapping: Mapping) -> Result<(), Errno> {
        let protection = mapping.protection;
        self.fill(new.clone(), READ_WRITE)?;
        let source = self.pages(old)?;
        source.protect(READ_WRITE)?;
        self.pages(new.clone())?.copy_from(&source)?;
        // A mapping that has moved leaves zeroes behind.
        source.blank()?;
        source.protect(protection)?;
        self.pages(new.clone())?.protect(protection)?;
        self.set(new, Some(mapping));
        Ok(())
    }
}
