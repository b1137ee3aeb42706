//! The address space of one linear memory, under each strategy.

use std::io;
use std::ops::Range;
use std::sync::Arc;

use crate::registry::Registration;
use crate::sys::{Image, Region, Userfaultfd, Watched, dirty_ranges};

/// The largest arena that is reused. For a sparse arena, what counts is how much has been written.
/// Restoring more would cost as much as making a new arena, and keep too much resident.
const REUSABLE: usize = 8 << 20;

/// After this many uses, a sparse arena gives up the pages that its last use did not need.
/// Otherwise one large call of a pure function would make every later call restore as much.
const TRIM_AFTER: u32 = 64;

const HUGE_PAGE: usize = 2 << 20;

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
    image: Option<Arc<Image>>,
    /// The memory's size in bytes, rounded up to whole pages of the host's.
    size: usize,
    /// Whether the memory has its full size from the start, as a pure function's does, and is
    /// expected to touch little of it.
    pub(crate) is_sparse: bool,
    /// How often the arena has been reset, modulo [`TRIM_AFTER`].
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
        image: Option<Arc<Image>>,
        userfaultfd: Option<&Arc<Userfaultfd>>,
    ) -> io::Result<Box<Self>> {
        let region = reserve(layout, needed)?;
        if let Some(image) = &image {
            region.map_image(image)?;
        }
        let userfault = match userfaultfd.filter(|_| layout.fence == Fence::Missing) {
            None => None,
            Some(fd) => {
                let parking = Region::reserve(REUSABLE, 0, true)?;
                fd.register(&parking, 0..REUSABLE)?;
                for part in outside(image.as_deref(), 0..region.len()) {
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
        let checked = image.as_ref().map_or(0, |image| image.range().end)..region.len();
        let registration = Registration::new(
            region.base(),
            checked,
            userfault.as_ref().map(|own| Arc::clone(&own.fd)),
        );
        Ok(Box::new(Self {
            registration,
            userfault,
            region,
            layout,
            image,
            size: 0,
            is_sparse: false,
            uses: 0,
        }))
    }

    pub(crate) fn base(&self) -> *mut u8 {
        self.region.base()
    }

    pub(crate) fn capacity(&self) -> usize {
        self.region.len() - self.layout.guard
    }

    /// Whether this pooled arena can serve a new memory of this layout, image and size.
    pub(crate) fn fits(&self, layout: Layout, image: Option<&Arc<Image>>, size: usize) -> bool {
        self.layout == layout
            && (self.size <= REUSABLE || self.size == size)
            && !self.registration.is_taken_over()
            && self.capacity() >= layout.capacity
            && self.image.as_ref().map(Arc::as_ptr) == image.map(Arc::as_ptr)
    }

    /// Copies in an image that could not be mapped. The image must lie within the memory's size.
    pub(crate) fn copy_in(&self, image: &Image) {
        self.region.restore(image.range(), Some(image));
    }

    pub(crate) fn use_huge_pages(&self) {
        self.region.advise_huge_pages(true);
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
            (_, Some(userfault)) => {
                userfault.supply(&self.region, self.image.as_deref(), old..new)?
            }
            _ => {}
        }
        self.size = new;
        Ok(())
    }

    /// Makes the arena read as it did when it was new. Returns false if it cannot
    /// be reused.
    pub(crate) fn reset(&mut self) -> bool {
        // Writing to pages that were taken over could write to a file.
        if self.size > REUSABLE && !self.is_sparse || self.registration.is_taken_over() {
            return false;
        }
        let region = &self.region;
        let image = self.image.as_deref();
        let is_reachable = matches!(self.layout.fence, Fence::Open | Fence::Sink);
        if is_reachable && region.discard(self.size..region.len()).is_err() {
            return false;
        }
        // Rewriting the pages in place spares the next instance their faults.
        self.uses = (self.uses + 1) % TRIM_AFTER;
        let trims = self.is_sparse && self.uses == 0 && self.userfault.is_none();
        let (mut dirty, mut needed) = (0, 0);
        let restored = dirty_ranges(region, 0..self.size, |range| {
            dirty += range.len();
            if dirty <= REUSABLE {
                needed =
                    trims.then(|| region.end_of_data(range.clone())).flatten().unwrap_or(needed);
                region.restore(range, image);
            }
        });
        if let Some(userfault) = &mut self.userfault {
            userfault.dirty = dirty;
        }
        let trimmed =
            restored.and_then(|()| if trims { region.discard(needed..self.size) } else { Ok(()) });
        dirty <= REUSABLE && trimmed.or_else(|_| self.discard()).is_ok()
    }

    /// Resets the arena by freeing its pages, for when Linux cannot list the dirty ones.
    fn discard(&mut self) -> io::Result<()> {
        match &mut self.userfault {
            Some(userfault) => userfault.forget(&self.region, 0..std::mem::take(&mut self.size)),
            None => self.region.discard(0..self.size),
        }
    }
}

/// Reserves an arena's region. Under [`Fence::Checked`] it may get less than the layout's capacity,
/// but no less than `needed`.
fn reserve(layout: Layout, needed: usize) -> io::Result<Region> {
    let Layout { fence, mut capacity, guard } = layout;
    let alignment = match fence {
        Fence::Missing => Watched::ALIGNMENT,
        // Without gaps between them, Linux keeps many small arenas as one mapping.
        Fence::Checked if capacity < 1 << 30 => 0,
        _ => HUGE_PAGE,
    };
    loop {
        let len = capacity.max(1).checked_add(guard).ok_or(io::ErrorKind::OutOfMemory)?;
        match Region::reserve(len, alignment, fence != Fence::Protected) {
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
fn outside(image: Option<&Image>, range: Range<usize>) -> impl Iterator<Item = Range<usize>> {
    let image = image.map_or(0..0, Image::range);
    let parts = [range.start..range.end.min(image.start), range.start.max(image.end)..range.end];
    parts.into_iter().filter(|part| !part.is_empty())
}

impl Userfault {
    /// Makes the pages in `range` missing: parks them if that pays, and otherwise frees them.
    fn park(&mut self, region: &Region, range: Range<usize>) -> io::Result<()> {
        // The shared page of zeroes is slower to move than to supply. Linux before 6.8 cannot move
        // pages, and no version moves a page that is shared with a forked process.
        let is_worth_moving = self.dirty >= range.len() / 4;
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
        image: Option<&Image>,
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
        self.parked_end = 0;
        self.parking.discard(0..REUSABLE).and_then(|()| region.discard(range))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The integration tests cover the usual reset.
    #[test]
    fn the_reset_for_old_kernels_restores_the_image_and_the_zeroes() {
        const PAGE: usize = 64 << 10;

        let image = Arc::new(Image::new(PAGE, vec![7; PAGE]));
        let userfaultfd = Arc::new(Userfaultfd::open(true).unwrap());
        for fence in [Fence::Open, Fence::Sink, Fence::Checked, Fence::Protected, Fence::Missing] {
            let layout = Layout { fence, capacity: 1 << 32, guard: 1 << 32 };
            let mut arena = Arena::new(layout, 0, Some(image.clone()), Some(&userfaultfd)).unwrap();
            for _ in 0..2 {
                arena.resize(2 * PAGE).unwrap();
                arena.resize(3 * PAGE).unwrap();
                let pages = [0, 1, 2].map(|page| arena.region.swap_byte(page * PAGE + 99, 1));
                assert_eq!(pages, [0, 7, 0]);
                arena.discard().unwrap();
            }
        }
    }
}
