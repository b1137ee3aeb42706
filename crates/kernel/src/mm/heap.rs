//! The program's break.
//!
//! A linear memory has no distant addresses for mappings to keep to, so they only leave a small
//! range free for the break.

use std::ops::Range;

use thinwall_abi::Errno;

use crate::mm::{LOWEST, Placement, Space};
use crate::sys::pages::{PAGE, READ_WRITE};

/// The size of that range.
const ROOM: u64 = 256 << 10;

impl Space<'_, '_> {
    /// Moves the break to `wanted` if that is possible, and returns where it is.
    pub(crate) fn set_break(&mut self, wanted: u64) -> u64 {
        // Under a tight limit on memory, `mmap` has a better use for the pages.
        if self.table.heap.start == 0 && self.meter.has_room(16 * ROOM) {
            let start = self.table.regions.place(ROOM, LOWEST, &(0..0));
            self.table.heap = start..start;
        }
        if (1..=wanted).contains(&self.table.heap.start) && self.move_break(wanted).is_ok() {
            self.table.heap.end = wanted;
        }
        self.table.heap.end
    }

    fn move_break(&mut self, wanted: u64) -> Result<(), Errno> {
        let [old, new] = [self.table.heap.end, wanted].map(|end| end.next_multiple_of(PAGE));
        if new > self.room_for_heap().end {
            return Err(Errno::ENOMEM);
        } else if new <= old {
            return self.unmap(new..old);
        }
        self.map(Placement::OnlyIfFree(old), new - old, READ_WRITE, None)?;
        self.lock_new(old..new, false)
    }

    /// The range in which no address is chosen for a mapping.
    pub(super) fn room_for_heap(&self) -> Range<u64> {
        match self.table.heap.start {
            0 => 0..0,
            start => start..start + ROOM,
        }
    }
}
