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

use thinwall_os::lock;

/// The most mappings that one change adds: `mremap` can split two.
const PER_CHANGE: usize = 4;

/// Until it has made this many changes, a guest may go on up to seven eighths,
/// so that one greedy guest does not keep the others from starting.
const NEWCOMER: usize = 128;

/// The most changes that one count allows, since the host maps things too.
const GRANT: usize = 2048;

/// For how long a count that found no room is trusted. Counting a full list is slow.
const RECOUNT_AFTER: Duration = Duration::from_millis(250);

/// How many changes all guests may make before the next count. A short run never
/// needs one.
static ROOM: AtomicUsize = AtomicUsize::new(GRANT);
/// How many changes [newcomers](NEWCOMER) may still make, once [`ROOM`] is used up.
static LAST_ROOM: AtomicUsize = AtomicUsize::new(0);
/// When the last count was made, if it found no room.
static FULL_SINCE: Mutex<Option<Instant>> = Mutex::new(None);

/// Counts the process's mappings, and returns whether there is room for anyone.
fn recount() -> bool {
    let setting = fs::read_to_string("/proc/sys/vm/max_map_count").ok();
    let limit = setting.and_then(|text| text.trim().parse().ok()).unwrap_or(65_530_usize);
    // Without procfs there is no telling.
    let used = File::open("/proc/self/maps")
        .map_or(0, |list| BufReader::new(list).split(b'\n').map_while(Result::ok).count());
    let changes_until =
        |eighths: usize| ((limit / 8 * eighths).saturating_sub(used) / PER_CHANGE).min(GRANT);
    // Room for a few changes would only mean counting again at once.
    let room = Some(changes_until(6)).filter(|room| *room >= GRANT.min(limit / 64)).unwrap_or(0);
    ROOM.store(room, Ordering::Relaxed);
    LAST_ROOM.store(if room == 0 { changes_until(7) } else { 0 }, Ordering::Relaxed);
    room > 0
}

fn take(room: &AtomicUsize) -> bool {
    room.try_update(Ordering::Relaxed, Ordering::Relaxed, |room| room.checked_sub(1)).is_ok()
}

/// Counts one guest's changes to its mappings.
#[derive(Default)]
pub(super) struct Budget {
    changes: usize,
}

impl Budget {
    /// Counts one more change, and returns whether the guest may make it.
    pub(super) fn spend(&mut self) -> bool {
        self.changes += 1;
        if take(&ROOM) {
            return true;
        }
        let mut full_since = lock(&FULL_SINCE);
        if ROOM.load(Ordering::Relaxed) == 0
            && full_since.is_none_or(|time| time.elapsed() > RECOUNT_AFTER)
        {
            *full_since = (!recount()).then(Instant::now);
        }
        take(&ROOM) || self.changes <= NEWCOMER && take(&LAST_ROOM)
    }
}

impl Drop for Budget {
    /// Allows a new count at once: the guest's mappings have gone, so there may be room again.
    fn drop(&mut self) {
        if self.changes > NEWCOMER {
            *lock(&FULL_SINCE) = None;
        }
    }
}
