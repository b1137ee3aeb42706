//! Where a trace goes.

use std::fmt;
use std::io::Write;
use std::os::fd::OwnedFd;
use std::time::Duration;

use rustix::io::retry_on_intr;
use rustix::net::{RecvFlags, SendFlags, recv, send};
use serde::{Deserialize, Serialize};
use thinwall_kernel::write_until_stopped;

/// The destination of a trace's records.
pub(crate) enum Sink {
    Writer(Box<dyn Write + Send>),
    /// Events of the crate `tracing`.
    Events,
    /// In a subprocess, a socket to the host. The host has the real sink, and answers each record
    /// once it has emitted it.
    Relay(OwnedFd),
}

/// One call, in printable ASCII.
#[derive(Serialize, Deserialize)]
pub(crate) struct Record {
    pub(super) thread: i32,
    /// Whether the line goes without a `[pid N]` prefix, as those of the first thread do.
    pub(super) is_first: bool,
    pub(super) syscall: String,
    pub(super) args: String,
    pub(super) result: String,
    pub(super) time: Option<Duration>,
    /// How the guest has ended, if it has.
    pub(super) exit: Option<String>,
}

impl Sink {
    /// Writes or sends one record. A failure loses that record, and is otherwise ignored.
    pub(super) fn emit(&mut self, record: &Record) {
        match self {
            Self::Writer(output) => {
                let _ = write_until_stopped(output, record.to_string().as_bytes())
                    .and_then(|()| output.flush());
            }
            Self::Events => tracing::debug!(
                target: "thinwall::syscall",
                syscall = record.syscall,
                args = record.args,
                result = record.result,
                thread = record.thread,
                time_ns = record.time.map(|time| u64::try_from(time.as_nanos()).unwrap_or(u64::MAX)),
            ),
            Self::Relay(socket) => {
                let bytes = postcard::to_allocvec(record).unwrap_or_default();
                let _ = retry_on_intr(|| send(&*socket, &bytes, SendFlags::NOSIGNAL))
                    .and_then(|_| retry_on_intr(|| recv(&*socket, &mut [0], RecvFlags::empty())));
            }
        }
    }
}

impl fmt::Display for Record {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { thread, is_first, syscall, args, result, time, exit } = self;
        let prefix = if *is_first { String::new() } else { format!("[pid {thread}] ") };
        write!(f, "{prefix}{syscall}({args}) = {result}")?;
        time.iter().try_for_each(|time| write!(f, " <{:.6}>", time.as_secs_f64()))?;
        writeln!(f)?;
        exit.iter().try_for_each(|exit| writeln!(f, "{prefix}+++ {exit} +++"))
    }
}
