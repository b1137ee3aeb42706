//! The address space of one linear memory, under each strategy.

use std::io;
use std::ops::Range;
use std::sync::{Arc, Weak};

use crate::registry::Registration;
use crate::resident::{MAX_RESIDENT, Resident};
use crate::sys::{Image, Region, Userfaultfd, Watched};

/// Every so many uses, an arena frees the pages that its last use did not change. Otherwise one
/// instance that wrote much would make every later reset rewrite as much.
const TRIM_AFTER: u32 = 64;

/// After this many uses an arena is unmapped. That is the only way to be rid of all its page tables,
/// which each reset has to scan, even those of pages that one instance has merely read.
const RETIRE_AFTER: u32 = 4096;

/// Under [`Fence::Missing`], a memory's pages are parked only if it had at most this size.
const PARKING: usize = MAX_RESIDENT;

const HUGE_PAGE: usize = 2 << 20;

/// The addresses that one table of huge pages covers.
const DIRECTORY: usize = 1 << 30;

/// How much of a memory of fixed size lies before the start of a [`DIRECTORY`]. While the rest is
/// untouched it has no table, and a scan passes it in one step, not one for each huge page.
const HEAD: usize = 8 << 20;

/// The size of the *sink*: the bytes just past a memory's end, in which clamped accesses land.
const SINK: usize = 16;

/// What lies beyond a memory's size.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Fence {
    /// Writable pages, which a guest can reach.
    Open,
    /// Writable pages, of which a clamped guest can reach the first [`SINK`] bytes.
    Sink,
    /// Writable pages, which checks in the code keep a guest from.
    Checked,
    /// Inaccessible pages.
    Protected,
    /// Pages that a userfaultfd refuses to supply.
    Missing,
}

/// The shape of an arena. A pooled arena is reused only for a memory with the same layout.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Layout {
    pub(crate) fence: Fence,
    /// How far the memory can grow.
    pub(crate) capacity: usize,
    /// How many bytes are reserved beyond the capacity.
    pub(crate) guard: usize,
    /// The size of a memory that has all of it from the start, as a pure function's does. It is
    /// expected to touch little of that.
    pub(crate) fixed_size: Option<usize>,
}

/// The reserved addresses of one linear memory, which the pool reuses.
pub(crate) struct Arena {
    /// This field and the next come before `region`, so that they are dropped before its address
    /// can be reused.
    registration: Registration,
    userfault: Option<Userfault>,
    region: Region,
    /// The layout that was asked for. Under a limit on address space, the region may be smaller.
    layout: Layout,
    /// The image that is mapped. The reference is weak, so that the pool keeps no image alive.
    image: Option<Weak<Image>>,
    /// Where the image lies. Empty if there is none.
    image_range: Range<usize>,
    /// The memory's size in bytes, rounded up to whole pages of the host's.
    size: usize,
    resident: Resident,
    has_huge_pages: bool,
    /// How often the arena has been reset.
    uses: u32,
}

/// An arena's userfaultfd and what goes with it, under [`Fence::Missing`].
///
/// The pages of a memory that has shrunk are *parked* in a second region, at the same offsets.
/// Moving them back is much faster than having Linux free them and supply new ones.
struct Userfault {
    fd: Arc<Userfaultfd>,
    _watched: Watched,
    parking: Region,
    /// The pages from the memory's size up to here are parked.
    parked_end: usize,
    /// How many bytes the last instance had written.
    dirty: usize,
}

impl Arena {
    /// Makes an arena of size 0, that can grow to at least `needed`.
    pub(crate) fn new(
        layout: Layout,
        needed: usize,
        image: Option<&Arc<Image>>,
        userfaultfd: Option<&Arc<Userfaultfd>>,
    ) -> io::Result<Box<Self>> {
        let region = reserve(layout, needed)?;
        let image_range = image.map_or(0..0, |image| image.range());
        if let Some(image) = image {
            region.map_image(image)?;
        }
        let userfault = match userfaultfd.filter(|_| layout.fence == Fence::Missing) {
            None => None,
            Some(fd) => {
                let parking = Region::reserve(PARKING, 0, true)?;
                fd.register(&parking, 0..PARKING)?;
                for part in outside(&image_range, 0..region.len()) {
                    fd.register(&region, part)?;
                }
                Some(Userfault {
                    fd: Arc::clone(fd),
                    _watched: Watched::new(&region)?,
                    parking,
                    parked_end: 0,
                    dirty: 0,
                })
            }
        };
        let registration = Registration::new(
            region.base(),
            image_range.end..region.len(),
            userfault.as_ref().map(|own| Arc::clone(&own.fd)),
        );
        Ok(Box::new(Self {
            registration,
            userfault,
            region,
            layout,
            image: image.map(Arc::downgrade),
            image_range,
            size: 0,
            resident: Resident::default(),
            has_huge_pages: false,
            uses: 0,
        }))
    }

    pub(crate) fn base(&self) -> *mut u8 {
        self.region.base()
    }

    pub(crate) fn capacity(&self) -> usize {
        self.region.len() - self.layout.guard
    }

    pub(crate) fn image_end(&self) -> usize {
        self.image_range.end
    }

    /// Whether this pooled arena can serve a new memory of this layout and image.
    pub(crate) fn fits(&self, layout: Layout, image: Option<&Arc<Image>>) -> bool {
        self.layout == layout
            && !self.registration.is_taken_over()
            && self.capacity() >= layout.capacity
            && self.image.as_ref().map(Weak::as_ptr) == image.map(Arc::as_ptr)
    }

    /// Whether its image has been dropped, so that no memory can use it again.
    pub(crate) fn is_orphan(&self) -> bool {
        self.image.as_ref().is_some_and(|image| image.strong_count() == 0)
    }

    /// Copies in an image that could not be mapped. The image must lie within the memory's size.
    pub(crate) fn copy_in(&self, image: &Image) {
        self.region.restore(image.range(), Some(image));
    }

    /// Asks for huge pages beyond the image, until the next reset.
    pub(crate) fn use_huge_pages(&mut self) {
        self.has_huge_pages = true;
        self.region.advise_huge_pages(self.image_end()..self.region.len(), true);
    }

    /// Grows, or shrinks after a [`reset`](Self::reset).
    ///
    /// Pages that stay are left as they are: Thinwall's kernel may have protected them or mapped a
    /// file there.
    pub(crate) fn resize(&mut self, size: usize) -> io::Result<()> {
        if size > self.capacity() {
            return Err(io::ErrorKind::OutOfMemory.into());
        }
        let (old, new) = (self.size, size.next_multiple_of(rustix::param::page_size()));
        match (self.layout.fence, &mut self.userfault) {
            _ if new == old => {}
            (Fence::Protected, _) => {
                self.region.set_writable(old.min(new)..old.max(new), new > old)?
            }
            // Clear the old sink, which becomes part of the memory. A new arena has no sink yet,
            // and may have its image there.
            (Fence::Sink, _) if new > old && (old > 0 || self.image.is_none()) => {
                self.region.zero(old..old + SINK)
            }
            (_, Some(userfault)) if new < old => userfault.park(&self.region, new..old)?,
            (_, Some(userfault)) => userfault.supply(&self.region, &self.image_range, old..new)?,
            _ => {}
        }
        self.size = new;
        Ok(())
    }

    /// Makes the arena read as it did when it was new, given the image that it maps. Returns false
    /// if it cannot be reused.
    pub(crate) fn reset(&mut self, image: Option<&Image>) -> bool {
        self.uses += 1;
        // Writing to pages that were taken over could write to a file.
        !self.registration.is_taken_over()
            && self.uses < RETIRE_AFTER
            && self.restore(image).is_ok()
    }

    /// Rewrites the dirty pages in place, which spares the next instance their faults, and frees
    /// those that are not worth keeping.
    fn restore(&mut self, image: Option<&Image>) -> io::Result<()> {
        if std::mem::take(&mut self.has_huge_pages) {
            // The next instance may be small, and clearing a huge page is most of its fault.
            self.region.advise_huge_pages(self.image_end()..self.region.len(), false);
            self.free_from(self.image_end())?;
        } else if matches!(self.layout.fence, Fence::Open | Fence::Sink) {
            self.free_from(self.size)?;
        }
        // Where Linux cannot list the dirty pages, all are freed.
        if let Some(excess) = self.resident.scan(&self.region, self.size).unwrap_or(Some(0)) {
            self.free_from(excess)?;
        }
        if self.uses.is_multiple_of(TRIM_AFTER) {
            self.trim(image)?;
        }
        self.resident.before(self.size).for_each(|run| self.region.restore(run, image));
        if let Some(userfault) = &mut self.userfault {
            userfault.dirty = self.resident.before(self.size).map(|run| run.len()).sum();
        }
        Ok(())
    }

    /// Frees the pages that the last instance has not changed.
    fn trim(&mut self, image: Option<&Image>) -> io::Result<()> {
        if self.resident.truncate(self.size) {
            self.free_from(self.size)?;
        }
        let unchanged = self.resident.trim(|page| !self.region.is_unchanged(page, image));
        unchanged.into_iter().try_for_each(|run| self.free(run))
    }

    /// Frees all pages from `start` on, parked ones included.
    fn free_from(&mut self, start: usize) -> io::Result<()> {
        self.resident.truncate(start);
        if let Some(userfault) = &mut self.userfault {
            userfault.free_parked()?;
        }
        self.free(start..self.region.len())
    }

    /// Frees the pages in `range`, which then read as they did at first.
    fn free(&self, range: Range<usize>) -> io::Result<()> {
        self.region.discard(range.clone())?;
        let Some(userfault) = &self.userfault else { return Ok(()) };
        outside(&self.image_range, range.start..range.end.min(self.size))
            .try_for_each(|part| userfault.fd.fill(&self.region, part))
    }
}

/// Reserves an arena's region. Under [`Fence::Checked`] it may get less than the layout's capacity,
/// but no less than `needed`.
fn reserve(layout: Layout, needed: usize) -> io::Result<Region> {
    let Layout { fence, mut capacity, guard, fixed_size } = layout;
    let (offset, alignment) = match fence {
        Fence::Missing => (0, Watched::ALIGNMENT),
        // Without gaps between them, Linux keeps many small arenas as one mapping.
        Fence::Checked if capacity < 1 << 30 => (0, 0),
        Fence::Open | Fence::Sink | Fence::Protected if fixed_size.is_some() => (HEAD, DIRECTORY),
        _ => (0, HUGE_PAGE),
    };
    loop {
        let len = capacity.max(1).checked_add(guard).ok_or(io::ErrorKind::OutOfMemory)?;
        match Region::reserve_aligned_at(offset, len, alignment, fence != Fence::Protected) {
            // Checked code needs no particular capacity, so take what a limit on
            // address space leaves.
            Err(_) if fence == Fence::Checked && capacity > needed => {
                capacity = (capacity / 2).max(needed)
            }
            reserved => return reserved,
        }
    }
}

/// The parts of `range` that are not mapped from the image.
fn outside(
    image: &Range<usize>,
    range: Range<usize>,
) -> impl Iterator<Item = Range<usize>> + use<> {
    let parts = [range.start..range.end.min(image.start), range.start.max(image.end)..range.end];
    parts.into_iter().filter(|part| !part.is_empty())
}

impl Userfault {
    /// Makes the pages in `range` missing: parks them if that pays, and otherwise frees them.
    fn park(&mut self, region: &Region, range: Range<usize>) -> io::Result<()> {
        // The shared page of zeroes is slower to move than to supply. Linux before 6.8 cannot move
        // pages, and no version moves a page that is shared with a forked process.
        let is_worth_moving = range.end <= PARKING && self.dirty >= range.len() / 4;
        if !is_worth_moving || self.fd.move_pages(region, &self.parking, range.clone()).is_err() {
            return self.forget(region, range);
        }
        self.parked_end = self.parked_end.max(range.end);
        Ok(())
    }

    /// Makes the pages in `range` present, from the parked ones or as zeroes. It fills in all at
    /// once: a syscall that touched a missing page would fail, where the guest's own code could
    /// take a signal.
    fn supply(
        &mut self,
        region: &Region,
        image: &Range<usize>,
        range: Range<usize>,
    ) -> io::Result<()> {
        let mut parked = range.start..self.parked_end.clamp(range.start, range.end);
        if !parked.is_empty() && self.fd.move_pages(&self.parking, region, parked.clone()).is_err()
        {
            self.forget(region, parked.clone())?;
            parked.end = parked.start;
        }
        let filled =
            outside(image, parked.end..range.end).try_for_each(|part| self.fd.fill(region, part));
        // After a failure the memory has not grown, so no new page may stay behind.
        filled.or_else(|error| self.forget(region, range).and(Err(error)))
    }

    /// Frees the pages in `range`, and all parked pages.
    fn forget(&mut self, region: &Region, range: Range<usize>) -> io::Result<()> {
        self.free_parked().and_then(|()| region.discard(range))
    }

    fn free_parked(&mut self) -> io::Result<()> {
        self.parked_end = 0;
        self.parking.discard(0..PARKING)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_memory_of_fixed_size_has_only_its_head_in_its_first_directory() {
        let (fence, fixed_size) = (Fence::Protected, Some(128 << 20));
        let region = reserve(Layout { fence, capacity: 1 << 32, guard: 0, fixed_size }, 0).unwrap();
        assert_eq!(region.base().addr() % DIRECTORY, DIRECTORY - HEAD);
        region.set_writable(0..region.len(), true).unwrap();
        assert_eq!([0, region.len() - 1].map(|offset| region.swap_byte(offset, 1)), [0, 0]);
    }

    /// The integration tests cover the usual reset.
    #[test]
    fn the_reset_for_old_kernels_restores_the_image_and_the_zeroes() {
        const PAGE: usize = 64 << 10;

        let image = Arc::new(Image::new(PAGE, vec![7; PAGE], 0));
        let userfaultfd = Arc::new(Userfaultfd::open(true).unwrap());
        for fence in [Fence::Open, Fence::Sink, Fence::Checked, Fence::Protected, Fence::Missing] {
            let layout = Layout { fence, capacity: 1 << 32, guard: 1 << 32, fixed_size: None };
            let mut arena = Arena::new(layout, 0, Some(&image), Some(&userfaultfd)).unwrap();
            for _ in 0..2 {
                arena.resize(2 * PAGE).unwrap();
                arena.resize(3 * PAGE).unwrap();
                let pages = [0, 1, 2].map(|page| arena.region.swap_byte(page * PAGE + 99, 1));
                assert_eq!(pages, [0, 7, 0]);
                arena.free_from(0).unwrap();
            }
        }
    }
}
