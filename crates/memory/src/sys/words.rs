//! The memories of the flags that guests poll for signals, which are not worth an arena each.
//!
//! Wasmtime takes every memory to span the engine's reservation and guard, and
//! panics if a guest's fault lies in two. So a word cannot be on the heap, which
//! may have an arena just above it. All words lie at the start of one region,
//! and the rest of that stays empty.
//!
//! # Safety
//!
//! The region is never unmapped, and its start is only accessed atomically.

use std::cell::Cell;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::sync::{Arc, OnceLock};
use std::{io, slice};

use super::Region;

/// How many words there is room for. Linux has address space for a sixteenth as many arenas.
const WORDS: usize = 1 << 18;

/// One word's slot. It has a cache line to itself, since a guest loads its word in every loop.
#[repr(C, align(64))]
struct CacheLine {
    word: AtomicU32,
    is_taken: AtomicBool,
}

thread_local! {
    /// Where this thread last took or returned a word.
    static RECENT: Cell<usize> = const { Cell::new(0) };
}

/// A linear memory of four bytes, which starts as 0 and stays in place.
pub(crate) struct Word(Home);

/// Where a word lies.
enum Home {
    /// In the common region, at this index.
    Shared(&'static [CacheLine], usize),
    /// On the heap, for an engine with no reservation or guard. Unlike a `Box`, an `Arc` can be
    /// moved while pointers into it are in use.
    Heap(Arc<AtomicU32>),
}

impl Word {
    pub(crate) const SIZE: usize = size_of::<AtomicU32>();

    /// Makes a word with no arena within `span` bytes above it. `span` must be 0, or the same in
    /// every call.
    pub(crate) fn new(span: usize) -> io::Result<Self> {
        if span == 0 {
            return Ok(Self(Home::Heap(Arc::default())));
        }
        let slots = slots(span)?;
        let recent = RECENT.get();
        let take = |slot: &CacheLine| {
            !slot.is_taken.load(Ordering::Relaxed) && !slot.is_taken.swap(true, Ordering::Acquire)
        };
        let index = (recent..WORDS).chain(0..recent).find(|index| take(&slots[*index]));
        let index = index.ok_or_else(|| io::Error::other(format!("{WORDS} guests are alive")))?;
        RECENT.set(index);
        slots[index].word.store(0, Ordering::Relaxed);
        Ok(Self(Home::Shared(slots, index)))
    }

    pub(crate) fn address(&self) -> *mut u8 {
        match &self.0 {
            Home::Shared(slots, index) => slots[*index].word.as_ptr().cast(),
            Home::Heap(word) => word.as_ptr().cast(),
        }
    }
}

impl Drop for Word {
    fn drop(&mut self) {
        if let Home::Shared(slots, index) = self.0 {
            slots[index].is_taken.store(false, Ordering::Release);
            RECENT.set(index);
        }
    }
}

/// The slots of the common region, which the first call maps.
fn slots(span: usize) -> io::Result<&'static [CacheLine]> {
    const BYTES: usize = WORDS * size_of::<CacheLine>();
    static REGION: OnceLock<Region> = OnceLock::new();

    let region = match REGION.get() {
        Some(region) => region,
        None => {
            let region = Region::reserve(BYTES + span, 0, false)?;
            region.set_writable(0..BYTES, true)?;
            REGION.get_or_init(|| region)
        }
    };
    assert!(region.len() >= BYTES + span);
    // SAFETY: see the module's comment. Zeroes are a free slot.
    Ok(unsafe { slice::from_raw_parts(region.base().cast(), WORDS) })
}
