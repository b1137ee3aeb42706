//! A guest's usage, in a file that its processes write and its host reads.
//!
//! A process that is killed can report nothing at its end, so each writes as it goes.

use std::fs::File;
use std::os::fd::OwnedFd;
use std::os::unix::fs::FileExt;
use std::time::Duration;

use thinwall_os::check_file_size;

use crate::limits::{Limit, Refusals, Usage, refusals};

/// The offsets of the file's 64-bit numbers. From `HITS` on, each limit has a number of its own, so
/// that no write undoes another.
const PEAK: u64 = 0;
const WALL_NANOS: u64 = 8;
const HITS: u64 = 16;
/// After those numbers comes a byte for each bit of [`Refusals`].
const REFUSALS: u64 = HITS + 8 * Limit::ALL.len() as u64;

/// The file in which a subprocess and its forks report their usage to the host.
pub(crate) struct SharedUsage(File);

impl From<OwnedFd> for SharedUsage {
    fn from(file: OwnedFd) -> Self {
        Self(file.into())
    }
}

impl SharedUsage {
    /// Reads a number. One that has not been written is 0.
    fn get(&self, offset: u64) -> u64 {
        let mut bytes = [0; _];
        self.0.read_exact_at(&mut bytes, offset).map_or(0, |()| u64::from_le_bytes(bytes))
    }

    /// Writes a number. A failure is ignored, since it loses only a figure.
    fn set(&self, offset: u64, value: u64) {
        let _ = check_file_size(offset + 8)
            .and_then(|()| self.0.write_all_at(&value.to_le_bytes(), offset));
    }

    pub(super) fn hit(&self, limit: Limit) {
        self.set(HITS + 8 * limit as u64, 1);
    }

    pub(super) fn refuse(&self, bit: usize) {
        let offset = REFUSALS + bit as u64;
        let _ = check_file_size(offset + 1).and_then(|()| self.0.write_all_at(&[1], offset));
    }

    fn refusals(&self) -> Refusals {
        let (mut bytes, mut refusals) = ([0; refusals::BITS], Refusals::default());
        let _ = self.0.read_at(&mut bytes, REFUSALS);
        for (bit, byte) in bytes.into_iter().enumerate() {
            refusals.0[bit / 64] |= u64::from(byte) << (bit % 64);
        }
        refusals
    }

    pub(super) fn raise_peak(&self, bytes: u64) {
        if bytes > self.get(PEAK) {
            self.set(PEAK, bytes);
        }
    }

    pub(crate) fn set_wall_time(&self, time: Duration) {
        self.set(WALL_NANOS, time.as_nanos().try_into().unwrap_or(u64::MAX));
    }

    /// Reads the wall time, the peak of memory, the hits and the refusals. The CPU time comes from the monitor
    /// instead, and is left at zero.
    pub(crate) fn usage(&self) -> Usage {
        let hits = Limit::ALL.into_iter().filter(|limit| self.get(HITS + 8 * *limit as u64) != 0);
        Usage {
            wall_time: Duration::from_nanos(self.get(WALL_NANOS)),
            peak_memory: self.get(PEAK),
            hits: hits.map(Limit::bit).sum(),
            refusals: self.refusals(),
            ..Usage::default()
        }
    }
}
