//! Attaching and detaching System V shared memory.

use thinwall_abi::Errno;

use crate::mm::regions::{Backing, Mapping};
use crate::mm::{Placement, Space};
use crate::sys::pages::Detached;

impl Space<'_, '_> {
    /// Moves an attached segment of `len` bytes into the guest's memory, and returns its address.
    pub(crate) fn attach_segment(
        &mut self,
        placement: Placement,
        (segment, len): (Detached, u64),
        protection: i32,
    ) -> Result<u64, Errno> {
        self.spend()?;
        let range = self.claim(placement, len)?;
        self.table.objects += 1;
        let backing = Backing::Segment { attachment: self.table.objects, origin: range.start };
        self.attach(segment, range.clone(), Mapping::new(backing, protection))?;
        self.lock_new(range.clone(), false).map(|()| range.start)
    }

    /// Unmaps whatever is left of the segment that was attached at `address`.
    pub(crate) fn detach_segment(&mut self, address: u64) -> Result<(), Errno> {
        let regions = &self.table.regions;
        let pieces: Vec<_> = regions
            .pieces(address..regions.end())
            .filter_map(|(range, state)| match state?.backing {
                Backing::Segment { attachment, origin } if origin == address => {
                    Some((range, attachment))
                }
                _ => None,
            })
            .collect();
        let &(_, first) = pieces.first().ok_or(Errno::EINVAL)?;
        let mut own = pieces.into_iter().filter(|(_, attachment)| *attachment == first);
        own.try_for_each(|(range, _)| self.clear(range))
    }
}
