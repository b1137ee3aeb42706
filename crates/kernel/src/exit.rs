//! How a guest ends.

use std::fmt;

use thinwall_abi::Names;

/// How a guest ended, if it did not trap.
///
/// This is also the error that unwinds the guest's calls, so an embedder who
/// calls an export directly can downcast to it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Exit {
    /// It exited with this status, from 0 to 255.
    Code(i32),
    /// It was ended by this signal. [`KillHandle::kill`](crate::KillHandle::kill)
    /// counts as `SIGKILL`.
    Signal(i32),
    /// It ran out of time, or of CPU time.
    TimedOut,
}

impl Exit {
    /// The exit of a program that passes `status` to `exit`. As on Linux, only the low byte is
    /// kept.
    pub(crate) fn with_status(status: i32) -> Self {
        Self::Code(status & 0xff)
    }
}

impl fmt::Display for Exit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Code(code) => write!(f, "exited with status {code}"),
            Self::Signal(signal) => write!(f, "killed by {}", signal_name(signal)),
            Self::TimedOut => f.write_str("timed out"),
        }
    }
}

impl std::error::Error for Exit {}

fn signal_name(signal: i32) -> String {
    Names::SIGNALS.get(signal).map_or_else(|| format!("signal {signal}"), str::to_owned)
}

/// A trap that the kernel raises.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[expect(missing_docs, reason = "the messages describe the variants")]
pub enum Fatal {
    #[error("a bulk operation touched a protected page, or one past the end of a mapped file")]
    MemoryFault,
    #[error(
        "{} reached a handler, which runs only in a guest that Thinwall has rewritten and started",
        signal_name(*.0)
    )]
    SignalHandler(i32),
    #[error("the guest maps memory, so it must be started with `thinwall::kernel::spawn`")]
    NotSpawned,
    #[error("another of the guest's threads has trapped")]
    OtherThread,
    #[error("the guest is executing another program")]
    Replaced,
}

/// Why a guest must not run on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StopReason {
    /// It has ended.
    Exit(Exit),
    /// The kernel has made it trap.
    Fatal(Fatal),
}

impl StopReason {
    /// Encodes the reason for the stop word, so that a signal handler can record it and a syscall
    /// can test for it. The result is never zero.
    pub(crate) fn to_word(self) -> u32 {
        let (tag, number) = match self {
            Self::Exit(Exit::Code(code)) => (1, code),
            Self::Exit(Exit::Signal(signal)) => (2, signal),
            Self::Exit(Exit::TimedOut) => (3, 0),
            Self::Fatal(Fatal::MemoryFault) => (4, 0),
            Self::Fatal(Fatal::SignalHandler(signal)) => (5, signal),
            Self::Fatal(Fatal::NotSpawned) => (6, 0),
            Self::Fatal(Fatal::OtherThread) => (7, 0),
            Self::Fatal(Fatal::Replaced) => (8, 0),
        };
        tag << 8 | number.cast_unsigned() & 0xff
    }

    pub(crate) fn from_word(word: u32) -> Option<Self> {
        let number = (word & 0xff).cast_signed();
        Some(match word >> 8 {
            1 => Self::Exit(Exit::Code(number)),
            2 => Self::Exit(Exit::Signal(number)),
            3 => Self::Exit(Exit::TimedOut),
            4 => Self::Fatal(Fatal::MemoryFault),
            5 => Self::Fatal(Fatal::SignalHandler(number)),
            6 => Self::Fatal(Fatal::NotSpawned),
            7 => Self::Fatal(Fatal::OtherThread),
            8 => Self::Fatal(Fatal::Replaced),
            _ => return None,
        })
    }
}
