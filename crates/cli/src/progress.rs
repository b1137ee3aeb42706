//! A line on standard error that shows progress, if that is a terminal.

use std::io::{self, IsTerminal, Write};
use std::path::Path;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;
use std::{env, fmt, thread};

pub(crate) fn is_shown() -> bool {
    io::stderr().is_terminal() && env::var_os("TERM").is_none_or(|term| term != "dumb")
}

/// Writes over what was shown last.
pub(crate) fn replace_line(line: fmt::Arguments<'_>) {
    // With wrapping turned off, a long line cannot leave a row behind that `\r` misses. It is one
    // write, so that Ctrl-C never leaves wrapping off.
    let _ = io::stderr().write_all(format!("\r\x1b[K\x1b[?7l{line}\x1b[?7h").as_bytes());
}

/// Runs `compile`, and after a second starts to show how long it has taken. No compiler tells how
/// far it is.
pub(crate) fn while_compiling<R>(file: &Path, compile: impl FnOnce() -> R) -> R {
    if !is_shown() {
        return compile();
    }
    let name = file.to_string_lossy();
    thread::scope(|scope| {
        let (_until_done, done) = mpsc::channel::<()>();
        // Without the thread, only the line is missing.
        let _ = thread::Builder::new().spawn_scoped(scope, move || {
            let mut seconds = 0;
            while done.recv_timeout(Duration::from_secs(1)) == Err(RecvTimeoutError::Timeout) {
                seconds += 1;
                replace_line(format_args!(
                    "thinwall: compiling {}, {seconds} s",
                    name.escape_debug()
                ));
            }
            if seconds > 0 {
                replace_line(format_args!(""));
            }
        });
        compile()
    })
}
