//! Keeps guests from using up the host's mappings.
//!
//! Linux allows a process about 65,000. Beyond that the host's allocator fails,
//! and Rust aborts. So guests may add none once three quarters are in use.
//!
//! Whether Linux merges two mappings depends on their history, so only Linux can
//! count them. Each change is assumed to add as many as it could, and when that
//! has used up the room, the process's list is counted again.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use crate::lock;

/// The most mappings that one change adds: `mremap` can split two.
const PER_CHANGE: usize = 4;

/// How many changes a guest may make whatever the others have done. A short-lived
/// one thus never causes a count.
const GUARANTEED: usize = 128;

/// How long a count that found no room holds. Counting a full list is slow.
const PATIENCE: Duration = Duration::from_millis(250);

/// How many changes all guests may make before the next count.
static ROOM: AtomicUsize = AtomicUsize::new(0);
static FULL_SINCE: Mutex<Option<Instant>> = Mutex::new(None);

fn count_room() -> usize {
    let setting = fs::read_to_string("/proc/sys/vm/max_map_count").ok();
    let limit = setting.and_then(|text| text.trim().parse().ok()).unwrap_or(65_530_usize);
    // Without procfs there is no telling.
    let used = File::open("/proc/self/maps")
        .map_or(0, |list| BufReader::new(list).split(b'\n').map_while(Result::ok).count());
    // Room for a few changes would only mean counting again at once.
    Some((limit / 4 * 3).saturating_sub(used)).filter(|room| *room > limit / 16).unwrap_or(0)
        / PER_CHANGE
}

fn take_room() -> bool {
    ROOM.fetch_update(Ordering::Relaxed, Ordering::Relaxed, |room| room.checked_sub(1)).is_ok()
}

/// One guest's part.
#[derive(Default)]
pub(super) struct Budget {
    changes: usize,
}

impl Budget {
    /// Whether the guest may make one more change.
    pub(super) fn spend(&mut self) -> bool {
        self.changes += 1;
        if self.changes <= GUARANTEED || take_room() {
            return true;
        }
        let mut full_since = lock(&FULL_SINCE);
        if ROOM.load(Ordering::Relaxed) == 0
            && full_since.is_none_or(|time| time.elapsed() > PATIENCE)
        {
            let room = count_room();
            *full_since = (room == 0).then(Instant::now);
            ROOM.store(room, Ordering::Relaxed);
        }
        take_room()
    }
}

impl Drop for Budget {
    /// The guest's mappings have gone, so there may be room again.
    fn drop(&mut self) {
        if self.changes > GUARANTEED {
            *lock(&FULL_SINCE) = None;
        }
    }
}
