//! A progress bar on standard error, if that is a terminal.
//!
//! It is drawn between turns and has no thread, so it takes no time from a guest.

use std::fmt;

use crate::progress;

const CELLS: usize = 20;

/// The progress bar, which counts rounds.
pub(super) struct Progress {
    done: usize,
    total: usize,
    enabled: bool,
}

impl Progress {
    pub(super) fn new(total: usize) -> Self {
        Self { done: 0, total, enabled: progress::is_shown() }
    }

    pub(super) fn advance(&mut self) {
        self.done += 1;
    }

    pub(super) fn show(&self, activity: fmt::Arguments<'_>) {
        let percent = self.done * 100 / self.total;
        let bar = "#".repeat(percent * CELLS / 100);
        self.replace_line(format_args!("[{bar:-<CELLS$}] {percent:>2}% {activity}"));
    }

    /// Makes way for other output.
    pub(super) fn clear(&self) {
        self.replace_line(format_args!(""));
    }

    fn replace_line(&self, line: fmt::Arguments<'_>) {
        if self.enabled {
            progress::replace_line(line);
        }
    }
}
