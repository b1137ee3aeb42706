//! Which functions are kept loaded.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use super::lock;
use crate::Error;
use crate::functions::Function;

type Load = dyn Fn() -> Result<Function, Error> + Send + Sync;

/// A function that has been registered.
pub(super) struct Entry {
    load: Box<Load>,
    /// The function, if it is loaded. This is locked during loading, so that callers load it once.
    loaded: Mutex<Option<Function>>,
    /// The value of [`Lru::uses`] at the function's last call.
    last_use: AtomicU64,
}

/// The functions that are loaded, of which at most `capacity` are kept.
pub(super) struct Lru {
    entries: Mutex<Vec<Arc<Entry>>>,
    capacity: usize,
    /// Counts the calls of all functions, and so serves as a clock.
    uses: AtomicU64,
}

impl Entry {
    pub(super) fn new(load: Box<Load>) -> Arc<Self> {
        Arc::new(Self { load, loaded: Mutex::default(), last_use: AtomicU64::default() })
    }
}

impl Lru {
    pub(super) fn new(capacity: usize) -> Self {
        Self { entries: Mutex::default(), capacity, uses: AtomicU64::default() }
    }

    /// Loads the function if need be, in place of the one that was used longest ago.
    pub(super) fn get(&self, entry: &Arc<Entry>) -> Result<Function, Error> {
        entry.last_use.store(self.uses.fetch_add(1, Relaxed), Relaxed);
        let function = match &mut *lock(&entry.loaded) {
            Some(function) => return Ok(function.clone()),
            cold => cold.insert((entry.load)()?).clone(),
        };
        let mut entries = lock(&self.entries);
        entries.push(Arc::clone(entry));
        let oldest = (0..entries.len()).min_by_key(|index| entries[*index].last_use.load(Relaxed));
        let evicted =
            oldest.filter(|_| entries.len() > self.capacity).map(|it| entries.swap_remove(it));
        drop(entries);
        evicted.iter().for_each(|entry| *lock(&entry.loaded) = None);
        Ok(function)
    }

    pub(super) fn remove(&self, entry: &Arc<Entry>) {
        lock(&self.entries).retain(|other| !Arc::ptr_eq(other, entry));
    }
}
