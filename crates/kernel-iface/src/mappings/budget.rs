//! Keeps guests from using up the host's mappings.
//!
//! Linux allows a process about 65,000. Beyond that the host's allocator fails,
//! and Rust aborts. So all guests together get half.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering};

/// What a guest may always have, whatever the others have taken. Staying below
/// it also spares a small guest from reading the limit.
const GUARANTEED: usize = 64;

static TAKEN: AtomicUsize = AtomicUsize::new(0);

static LIMIT: LazyLock<usize> = LazyLock::new(|| {
    let setting = std::fs::read_to_string("/proc/sys/vm/max_map_count").ok();
    setting.and_then(|text| text.trim().parse().ok()).unwrap_or(65_530) / 2
});

/// One guest's share.
#[derive(Default)]
pub(super) struct Budget {
    taken: usize,
}

impl Budget {
    pub(super) fn has_room(&self) -> bool {
        self.taken == 0 || TAKEN.load(Ordering::Relaxed) < *LIMIT
    }

    pub(super) fn update(&mut self, mappings: usize) {
        let taken = mappings.saturating_sub(GUARANTEED);
        if taken != self.taken {
            TAKEN.fetch_add(taken.wrapping_sub(self.taken), Ordering::Relaxed);
            self.taken = taken;
        }
    }
}

impl Drop for Budget {
    fn drop(&mut self) {
        self.update(0);
    }
}
