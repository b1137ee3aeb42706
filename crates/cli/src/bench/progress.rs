//! A progress bar on standard error, if that is a terminal.
//!
//! It is drawn between turns and has no thread, so it takes no time from a guest.

use std::io::{self, IsTerminal, Write};
use std::{env, fmt};

const CELLS: usize = 20;

pub(super) struct Progress {
    done: usize,
    total: usize,
    enabled: bool,
}

impl Progress {
    pub(super) fn new(total: usize) -> Self {
        let is_dumb = env::var_os("TERM").is_some_and(|term| term == "dumb");
        Self { done: 0, total, enabled: io::stderr().is_terminal() && !is_dumb }
    }

    pub(super) fn advance(&mut self) {
        self.done += 1;
    }

    pub(super) fn show(&self, activity: fmt::Arguments<'_>) {
        let percent = self.done * 100 / self.total;
        let bar = "#".repeat(percent * CELLS / 100);
        // With wrapping turned off, a long line cannot leave a row behind that `\r` misses.
        self.replace_line(format_args!(
            "\x1b[?7l[{bar:-<CELLS$}] {percent:>2}% {activity}\x1b[?7h"
        ));
    }

    /// Makes way for other output.
    pub(super) fn clear(&self) {
        self.replace_line(format_args!(""));
    }

    fn replace_line(&self, line: fmt::Arguments<'_>) {
        if self.enabled {
            // One write, so that an interrupt never finds wrapping still off.
            let _ = io::stderr().write_all(format!("\r\x1b[K{line}").as_bytes());
        }
    }
}
