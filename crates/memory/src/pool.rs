//! Arenas that wait to be used again.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::thread;

use crate::arena::{Arena, Layout};
use crate::sys::Image;

/// Room for one arena, on a cache line of its own.
#[derive(Default)]
#[repr(align(128))]
struct Slot(Mutex<Option<Box<Arena>>>);

/// Arenas that wait for reuse, in a fixed number of slots. Each thread starts its search at a
/// different slot, so it usually finds the arena that it used last. No thread waits for a slot.
pub(crate) struct Pool {
    slots: Box<[Slot]>,
}

impl Pool {
    pub(crate) fn new(size: usize) -> Self {
        Self { slots: (0..size).map(|_| Slot::default()).collect() }
    }

    pub(crate) fn is_off(&self) -> bool {
        self.slots.is_empty()
    }

    /// All the slots, starting at this thread's own.
    fn nearby(&self) -> impl Iterator<Item = &Slot> {
        static THREADS: AtomicUsize = AtomicUsize::new(0);
        thread_local! {
            // A stride that leaves each thread a few slots, and that visits all of most pools.
            static HOME: usize = THREADS.fetch_add(7, Ordering::Relaxed);
        }
        let home = HOME.with(|home| home.checked_rem(self.slots.len())).unwrap_or(0);
        let (before, after) = self.slots.split_at(home);
        after.iter().chain(before)
    }

    pub(crate) fn take(&self, layout: Layout, image: Option<&Arc<Image>>) -> Option<Box<Arena>> {
        self.nearby()
            .find_map(|slot| slot.0.try_lock().ok()?.take_if(|arena| arena.fits(layout, image)))
    }

    /// Resets an arena, which maps `image`, and keeps it for reuse, or else unmaps it.
    pub(crate) fn give(self: &Arc<Self>, mut arena: Box<Arena>, image: Option<&Image>) {
        static EVICTIONS: AtomicUsize = AtomicUsize::new(0);

        if self.is_off() || !arena.reset(image) {
            return;
        }
        if let Some(image) = image {
            image.on_drop(|| {
                let pool = Arc::downgrade(self);
                move || pool.upgrade().iter().for_each(|pool| pool.evict_orphans())
            });
        }
        let empty =
            self.nearby().find_map(|slot| slot.0.try_lock().ok().filter(|slot| slot.is_none()));
        // In a full pool the arena evicts another.
        let slot = empty.or_else(|| {
            let victim = EVICTIONS.fetch_add(1, Ordering::Relaxed) % self.slots.len();
            self.nearby().nth(victim)?.0.try_lock().ok()
        });
        let _evicted = slot.and_then(|mut slot| slot.replace(arena));
    }

    /// Unmaps the arenas whose image has gone. Each would keep all of that image in memory.
    fn evict_orphans(&self) {
        for slot in &self.slots {
            // A slot is locked only for a moment, or else for ever in a forked child.
            let lock = |_| slot.0.try_lock().inspect_err(|_| thread::yield_now()).ok();
            let _evicted =
                (0..100).find_map(lock).and_then(|mut slot| slot.take_if(|it| it.is_orphan()));
        }
    }
}
