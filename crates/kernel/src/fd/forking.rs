//! Keeps the descriptor map consistent across a `fork`.

use std::sync::MutexGuard;
use std::sync::atomic::Ordering::Relaxed;

use thinwall_os::lock;

use crate::fd::share::FdPool;
use crate::fd::{Allocator, FdEntry, FdMap};

/// The locks that keep other threads from changing the map and the pool during a `fork`.
pub(crate) struct ForkGuard<'a> {
    map: &'a FdMap,
    allocator: MutexGuard<'a, Allocator>,
    pool: Option<MutexGuard<'a, FdPool>>,
}

impl FdMap {
    pub(crate) fn lock_for_fork(&self) -> ForkGuard<'_> {
        ForkGuard { map: self, allocator: lock(&self.allocator), pool: Some(FdPool::lock()) }
    }
}

impl ForkGuard<'_> {
    /// In the child, releases what the parent's other threads had pinned or reserved. The calling
    /// thread must hold no pin and no reservation.
    pub(crate) fn after_fork(&mut self) {
        let Self { map, allocator, pool } = self;
        *pool = None;
        if map.users.swap(1, Relaxed) == 1 {
            return;
        }
        let mut is_open = vec![false; allocator.files_made as usize];
        for number in allocator.numbers().collect::<Vec<_>>() {
            match map.slot(number).ok().and_then(|word| FdEntry::decode(word.load(Relaxed))) {
                Some(slot) => is_open[slot.file as usize] = true,
                None => {
                    allocator.set_taken(number.cast_unsigned(), false);
                    map.share.give_back();
                }
            }
        }
        for (index, is_open) in (0..).zip(is_open) {
            let Some(file) = map.files.get(index as usize) else { continue };
            if file.references.swap(is_open.into(), Relaxed) > 0 && !is_open {
                let _ = map.finish(allocator.retire(index, file));
            }
        }
    }
}
