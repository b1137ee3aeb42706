//! The memory creator, and the two kinds of memory that it makes: [`InArena`] for a guest's data,
//! and [`Word`] for the flag that its polls load.
//!
//! # Safety
//!
//! Wasmtime relies on a memory being zeroed and staying in place. Wherever it
//! leaves out checks, it relies on nothing else lying within the reservation and
//! the guard that it asked for.
#![expect(unsafe_code, reason = "Wasmtime's traits for custom memories are unsafe")]

use std::sync::Arc;

use wasmtime::{LinearMemory, MemoryCreator, MemoryType, Result, bail, ensure};

use crate::account::{Charge, Purpose};
use crate::arena::{Arena, Fence, Layout};
use crate::pool::Pool;
use crate::prepared::Request;
use crate::registry::open_userfaultfd;
use crate::sys::{Image, Userfaultfd, Word};
use crate::{Bounds, Error};

const WASM_PAGE: usize = 64 << 10;
const FOUR_GIB: usize = 1 << 32;

/// A memory gets huge pages once it has this many bytes beyond its image. With fewer, rounding what
/// a guest touches up to 2 MiB would cost more than it saves.
const LARGE: usize = 32 << 20;

/// The reservation and the guard of the heap for exceptions and GC. That heap comes from the
/// creator too, which recognises it by these sizes, and protects it whatever the strategy.
pub(crate) const GC_HEAP: (usize, usize) = (FOUR_GIB, 32 << 20);

/// Makes an engine's linear memories under one strategy, as Wasmtime's [`MemoryCreator`].
pub(crate) struct Creator {
    pub(crate) bounds: Bounds,
    pool: Arc<Pool>,
    huge_pages: bool,
    max_memory: u64,
    userfaultfd: Option<Arc<Userfaultfd>>,
}

impl Creator {
    pub(crate) fn new(
        bounds: Bounds,
        pool: Pool,
        huge_pages: bool,
        max_memory: u64,
    ) -> Result<Self, Error> {
        let userfaultfd = match bounds {
            Bounds::Uffd if !cfg!(feature = "uffd") => return Err(Error::UffdCompiledOut),
            Bounds::Uffd => Some(open_userfaultfd(!pool.is_off()).map_err(Error::UffdUnavailable)?),
            _ => None,
        };
        let huge_pages = huge_pages && userfaultfd.is_none();
        Ok(Self { bounds, pool: Arc::new(pool), huge_pages, max_memory, userfaultfd })
    }

    /// Takes an arena from the pool or makes one, and gives it its size and its image. An image
    /// that has to be copied, and not mapped, is taken out of `image`.
    fn arena(
        &self,
        layout: Layout,
        image: &mut Option<Arc<Image>>,
        size: usize,
        purpose: Purpose,
    ) -> Result<Box<Arena>, String> {
        let size = size.max(layout.fixed_size.unwrap_or(0));
        let copied = image.take_if(|image| !image.can_be_mapped());
        let mut arena = match self.pool.take(layout, image.as_ref()) {
            Some(arena) => arena,
            None => Arena::new(layout, size, image.as_ref(), self.userfaultfd.as_ref()).map_err(
                |error| {
                    let gib = layout.capacity.saturating_add(layout.guard).div_ceil(1 << 30);
                    let (what, advice) = match purpose {
                        Purpose::References => ("exceptions and `longjmp`", "no strategy needs less"),
                        Purpose::Linear => ("a linear memory", "the strategy trap, with a memory limit, needs only as much as that limit"),
                    };
                    format!("cannot reserve {gib} GiB of address space for {what}: {error}; {advice}")
                },
            )?,
        };
        arena
            .resize(size)
            .map_err(|error| format!("cannot allocate {size} bytes of linear memory: {error}"))?;
        if let Some(image) = copied {
            arena.copy_in(&image);
        }
        Ok(arena)
    }
}

// SAFETY: an arena is zeroed, but for an image that stands in for the module's
// own segments, and spans the reservation and the guard that were asked for. A
// `Word` does not, but Wasmtime checks every access to a memory whose pages are
// smaller than the host's.
unsafe impl MemoryCreator for Creator {
    fn new_memory(
        &self,
        ty: MemoryType,
        minimum: usize,
        maximum: Option<usize>,
        reservation: Option<usize>,
        guard: usize,
    ) -> Result<Box<dyn LinearMemory>, String> {
        let reservation = reservation.unwrap_or(0);
        let is_gc_heap = (reservation, guard) == GC_HEAP;
        if !is_gc_heap && (reservation, guard) != self.bounds.geometry() {
            return Err(format!(
                "the engine's reservation or guard size was changed after it was configured for the strategy {}",
                self.bounds
            ));
        }
        let mut request = if is_gc_heap { Request::for_gc_heap() } else { Request::next() };
        let minimum = request.image.as_ref().map_or(0, |image| image.memory_size()).max(minimum);
        if request.image.as_ref().is_some_and(|image| image.range().end > minimum) {
            return Err("another module was instantiated in the middle of a prepared one".into());
        }
        if ty.page_size() == 1 && minimum == Word::SIZE && maximum == Some(Word::SIZE) {
            return match Word::new(reservation + guard) {
                Ok(word) => Ok(Box::new(word)),
                Err(error) => Err(format!(
                    "cannot make a flag for signals: {error}; the strategy trap needs no address space for it"
                )),
            };
        }

        let cap = usize::try_from(self.max_memory.min(request.max_memory)).unwrap_or(usize::MAX);
        let mut limit = maximum.unwrap_or(usize::MAX).min(cap).min(FOUR_GIB);
        let (fence, capacity) = match self.bounds {
            _ if is_gc_heap => (Fence::Protected, reservation),
            Bounds::None => (Fence::Open, reservation),
            Bounds::Clamp if request.is_clamped => {
                // The clamps hold the size in 32 bits.
                limit = limit.min(FOUR_GIB - WASM_PAGE);
                (Fence::Sink, reservation)
            }
            Bounds::Clamp => {
                return Err("the strategy clamp runs only modules that `Memories::compile` has \
                            clamped, instantiated through `Prepared::link`"
                    .into());
            }
            Bounds::Trap => (Fence::Checked, limit.next_multiple_of(WASM_PAGE)),
            Bounds::Mprotect => (Fence::Protected, reservation),
            Bounds::Uffd => (Fence::Missing, reservation),
        };
        let purpose = if is_gc_heap { Purpose::References } else { Purpose::Linear };
        let mut charge = request.account.take().map(|account| Charge::new(account, purpose));
        if let Some(charge) = &mut charge {
            charge.set(minimum).map_err(|error| error.to_string())?;
        }
        if minimum > limit {
            return Err(format!("a memory starts with {minimum} bytes, and the limit is {limit}"));
        }

        let fixed_size = (request.grows_to > 0).then_some(request.grows_to);
        let layout = Layout { fence, capacity, guard, fixed_size };
        let arena = self.arena(layout, &mut request.image, minimum, purpose)?;
        let mut memory = InArena {
            arena: Some(arena),
            image: request.image,
            size: minimum,
            limit,
            charge,
            wants_huge_pages: self.huge_pages && fixed_size.is_none(),
            pool: request.is_pooled.then(|| Arc::clone(&self.pool)),
        };
        memory.consider_huge_pages();
        Ok(Box::new(memory))
    }
}

/// A memory in an arena, which goes back to the pool afterwards.
struct InArena {
    /// `None` only while the memory is being dropped.
    arena: Option<Box<Arena>>,
    /// The image that the arena maps.
    image: Option<Arc<Image>>,
    size: usize,
    /// The most bytes that the memory may grow to.
    limit: usize,
    charge: Option<Charge>,
    wants_huge_pages: bool,
    pool: Option<Arc<Pool>>,
}

impl InArena {
    fn arena(&self) -> &Arena {
        self.arena.as_ref().expect("the memory is alive")
    }

    fn arena_mut(&mut self) -> &mut Arena {
        self.arena.as_mut().expect("the memory is alive")
    }

    fn charge(&mut self, size: usize) -> Result<()> {
        Ok(self.charge.as_mut().map_or(Ok(()), |charge| charge.set(size))?)
    }

    fn resize(&mut self, size: usize) -> Result<()> {
        ensure!(size <= self.limit, "a memory may have at most {} bytes", self.limit);
        self.arena_mut().resize(size)?;
        self.size = size;
        self.consider_huge_pages();
        Ok(())
    }

    fn consider_huge_pages(&mut self) {
        if self.wants_huge_pages && self.size >= self.arena().image_end() + LARGE {
            self.wants_huge_pages = false;
            self.arena_mut().use_huge_pages();
        }
    }
}

// SAFETY: the arena never moves, and its first `size` bytes are accessible.
unsafe impl LinearMemory for InArena {
    fn byte_size(&self) -> usize {
        self.size
    }

    fn byte_capacity(&self) -> usize {
        self.arena().capacity()
    }

    fn grow_to(&mut self, new_size: usize) -> Result<()> {
        self.charge(new_size)?;
        self.resize(new_size).or_else(|error| self.charge(self.size).and(Err(error)))
    }

    fn as_ptr(&self) -> *mut u8 {
        self.arena().base()
    }
}

impl Drop for InArena {
    fn drop(&mut self) {
        if let (Some(arena), Some(pool)) = (self.arena.take(), &self.pool) {
            pool.give(arena, self.image.as_deref());
        }
    }
}

// SAFETY: the word is aligned, allows writes through a shared reference, and
// stays in place for as long as the memory lives.
unsafe impl LinearMemory for Word {
    fn byte_size(&self) -> usize {
        Self::SIZE
    }

    fn byte_capacity(&self) -> usize {
        Self::SIZE
    }

    fn grow_to(&mut self, _: usize) -> Result<()> {
        bail!("this memory is at its maximum size")
    }

    fn as_ptr(&self) -> *mut u8 {
        self.address()
    }
}
