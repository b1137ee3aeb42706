//! The pages that an arena keeps from one instance to the next.

use std::io;
use std::ops::{ControlFlow, Range};

use crate::sys::{Region, dirty_ranges};

/// The most bytes that an arena keeps. Rewriting a page is several times as fast as freeing it and
/// taking a fault, so this limit is only there to bound what the pool holds.
pub(crate) const MAX_RESIDENT: usize = 8 << 20;

/// The runs of pages that are an arena's own, in order of address.
///
/// Linux cannot say whether a page was written by the last instance or by the reset before it, so a
/// page stays here until it is freed. Runs beyond the memory's size are left from a larger instance.
#[derive(Default)]
pub(crate) struct Resident {
    runs: Vec<Range<usize>>,
}

impl Resident {
    /// Brings the list up to date for a memory of `size` bytes. If it has more than [`MAX_RESIDENT`]
    /// bytes, returns the offset from which the caller has to free them.
    ///
    /// No reset may skip this. Even a process that has had no page fault can have new dirty pages:
    /// a userfaultfd supplies writable ones, and another process's faults count as that process's.
    pub(crate) fn scan(&mut self, region: &Region, size: usize) -> io::Result<Option<usize>> {
        let beyond = self.runs.iter().map(|run| run.start.max(size)..run.end);
        let beyond = Vec::from_iter(beyond.filter(|run| !run.is_empty()));
        self.runs.clear();
        let mut room = MAX_RESIDENT;
        let mut keep = |run: Range<usize>| {
            let end = run.end.min(run.start + room);
            room -= end - run.start;
            self.runs.push(run.start..end);
            if end < run.end { ControlFlow::Break(end) } else { ControlFlow::Continue(()) }
        };
        let excess = dirty_ranges(region, 0..size, &mut keep)?.break_value();
        Ok(excess.or_else(|| beyond.into_iter().try_for_each(keep).break_value()))
    }

    /// The runs that lie before `end`.
    pub(crate) fn before(&self, end: usize) -> impl Iterator<Item = Range<usize>> {
        let runs = self.runs.iter().map(move |run| run.start..run.end.min(end));
        runs.take_while(|run| !run.is_empty())
    }

    /// Forgets the pages from `end` on, and returns whether there were any.
    pub(crate) fn truncate(&mut self, end: usize) -> bool {
        let had_more = self.runs.last().is_some_and(|run| run.end > end);
        self.runs.retain_mut(|run| {
            run.end = run.end.min(end);
            run.start < run.end
        });
        had_more
    }

    /// Forgets the pages that are not needed, and returns them for the caller to free.
    pub(crate) fn trim(&mut self, is_needed: impl Fn(Range<usize>) -> bool) -> Vec<Range<usize>> {
        let (page, mut unneeded) = (rustix::param::page_size(), Vec::new());
        for start in std::mem::take(&mut self.runs).into_iter().flat_map(|run| run.step_by(page)) {
            let runs = if is_needed(start..start + page) { &mut self.runs } else { &mut unneeded };
            match runs.last_mut() {
                Some(last) if last.end == start => last.end += page,
                _ => runs.push(start..start + page),
            }
        }
        unneeded
    }
}
