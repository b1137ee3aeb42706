//! How the command tells a script, and a person, what became of a guest.

use std::path::Path;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::anyhow;
use thinwall::ExitStatus;

const TIMED_OUT: u8 = 124;
/// The status for anything that kept the guest from starting.
pub(crate) const CANNOT_START: u8 = 125;
pub(crate) const TRAPPED: u8 = 134;

/// The status that a shell would show.
pub(crate) fn code(status: &ExitStatus) -> u8 {
    match status.code().or(status.signal().map(|signal| 128 + signal)) {
        Some(code) => u8::try_from(code).unwrap_or(u8::MAX),
        None if status.timed_out() => TIMED_OUT,
        None => TRAPPED,
    }
}

/// Ends as `Command::exec` would have, had the guest run in place of this program.
pub(crate) fn imitate(file: &Path, status: &ExitStatus, timeout: Option<Duration>) -> ExitCode {
    if status.needs_report() {
        status.report(&file.display().to_string(), timeout);
    }
    if let Some(signal) = status.signal() {
        crate::interrupt::die_of(signal);
    }
    code(status).into()
}

/// The error for a Linux guest without `--linux`. The library's own would name a method, where the
/// remedy here is an option.
pub(crate) fn needs_linux(file: &Path) -> anyhow::Error {
    anyhow!(
        "{} uses the Linux interface. Pass --linux before the file to grant it; \
         the program can then do whatever your user can",
        file.display()
    )
}
