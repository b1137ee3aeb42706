//! The program's break.
//!
//! A linear memory has no distant addresses for mappings to keep to, so the break moves within a
//! small range that is set aside for it.

use thinwall_abi::Errno;
use thinwall_abi::consts::PROT_NONE;

use crate::mm::{Placement, Space};
use crate::sys::pages::{PAGE, READ_WRITE};

/// The size of that range.
const ROOM: u64 = 256 << 10;

impl Space<'_, '_> {
    /// Moves the break to `wanted` if that is possible, and returns where it is. Fails if the range
    /// cannot be set aside.
    pub(crate) fn set_break(&mut self, wanted: u64) -> Result<u64, Errno> {
        if self.table.heap.start == 0 {
            // Under a tight limit on memory, `mmap` has a better use for the pages.
            if !self.meter.has_room(16 * ROOM) {
                return Err(Errno::ENOMEM);
            }
            let start = self.map(Placement::Near(0), ROOM, PROT_NONE, None)?;
            self.table.heap = start..start;
        }
        let heap = self.table.heap.clone();
        if (heap.start..=heap.start + ROOM).contains(&wanted) {
            let [old, new] = [heap.end, wanted].map(|end| end.next_multiple_of(PAGE));
            let moved = match new < old {
                true => self.fill(new..old, PROT_NONE),
                false => {
                    self.protect(old..new, READ_WRITE).and_then(|()| self.lock_if_asked(old..new))
                }
            };
            if moved.is_ok() {
                self.table.heap.end = wanted;
            }
        }
        Ok(self.table.heap.end)
    }
}
