//! The memory creator, and the two kinds of memory that it makes.
//!
//! # Safety
//!
//! Wasmtime relies on a memory being zeroed, staying in place, and being
//! followed by the guard that it asked for wherever it leaves out checks.
#![expect(unsafe_code, reason = "Wasmtime's traits for custom memories are unsafe")]

use std::sync::Arc;
use std::sync::atomic::AtomicU32;

use wasmtime::{LinearMemory, MemoryCreator, MemoryType, Result, bail};

use crate::arena::Arena;

pub(crate) struct Creator;

// SAFETY: a `Guarded` memory is fresh anonymous memory with the reservation and
// guard that were asked for. A `Word` has neither, but Wasmtime checks every
// access to a memory whose pages are smaller than the host's.
unsafe impl MemoryCreator for Creator {
    fn new_memory(
        &self,
        ty: MemoryType,
        minimum: usize,
        maximum: Option<usize>,
        reservation: Option<usize>,
        guard: usize,
    ) -> Result<Box<dyn LinearMemory>, String> {
        if ty.page_size() == 1 && minimum == Word::SIZE && maximum == Some(Word::SIZE) {
            return Ok(Box::new(Word::default()));
        }
        let capacity = reservation.unwrap_or(0).max(minimum);
        let mut arena = Arena::reserve(capacity, guard).map_err(|error| {
            let gib = capacity.saturating_add(guard) >> 30;
            format!("cannot reserve {gib} GiB of address space for a linear memory: {error}")
        })?;
        arena.open(minimum).map_err(|error| {
            format!("cannot allocate {minimum} bytes of linear memory: {error}")
        })?;
        Ok(Box::new(Guarded { arena, size: minimum }))
    }
}

/// A memory in an arena of its own.
struct Guarded {
    arena: Arena,
    size: usize,
}

// SAFETY: the arena never moves, and exactly the pages below `size` are open.
unsafe impl LinearMemory for Guarded {
    fn byte_size(&self) -> usize {
        self.size
    }

    fn byte_capacity(&self) -> usize {
        self.arena.capacity()
    }

    fn grow_to(&mut self, new_size: usize) -> Result<()> {
        self.arena.open(new_size)?;
        self.size = new_size;
        Ok(())
    }

    fn as_ptr(&self) -> *mut u8 {
        self.arena.base()
    }
}

/// The memory of a stop flag, which is not worth an arena.
///
/// The word is behind an `Arc` because, unlike a `Box`, that can be moved while
/// pointers into it are in use.
#[derive(Default)]
struct Word(Arc<AtomicU32>);

impl Word {
    const SIZE: usize = size_of::<AtomicU32>();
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
        self.0.as_ptr().cast()
    }
}
