//! The options that say what a guest gets, for every subcommand that runs one.

use std::ffi::OsString;
use std::time::Duration;

use anyhow::{Result, ensure};
use thinwall::Command;

use crate::{environment, mounts, size};

#[derive(clap::Args)]
pub(crate) struct Linux {
    /// Grant the Linux interface, and with it all of your user's authority
    #[arg(long = "linux")]
    pub(crate) is_granted: bool,
}

#[derive(clap::Args)]
pub(crate) struct Options {
    #[command(flatten)]
    pub(crate) directories: mounts::Directories,

    /// Set a variable; without a value, pass on the host's
    #[arg(long, value_name = "NAME[=VALUE]")]
    env: Vec<OsString>,

    /// Keep the guest's memories and tables within this size, such as 64MiB [default: 4GiB, or
    /// 128MiB for a pure function]
    #[arg(long, value_name = "SIZE", value_parser = size::memory, allow_negative_numbers = true)]
    max_memory: Option<u64>,

    /// Stop the guest after this long, such as 300ms or 2m
    #[arg(long, value_name = "DURATION", value_parser = time_limit)]
    pub(crate) timeout: Option<Duration>,

    /// Stop the guest once it has used this much CPU time, in all its threads and children
    #[arg(long, value_name = "DURATION", value_parser = time_limit)]
    max_cpu: Option<Duration>,

    /// Keep the guest's tables and its heap for exceptions and GC within this size [default: 64MiB
    /// with --timeout or --max-cpu]
    #[arg(long, value_name = "SIZE", value_parser = size::memory, allow_negative_numbers = true)]
    max_gc_heap: Option<u64>,

    /// Let the guest have this many threads at once [default: 1024 for Linux; for WASI, one more
    /// than --max-memory divided by --max-stack]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    max_threads: Option<u32>,
}

impl Options {
    pub(crate) fn has_time_limit(&self) -> bool {
        self.timeout.is_some() || self.max_cpu.is_some()
    }

    pub(crate) fn apply(&self, command: &mut Command) {
        // The guest has no neighbours to share descriptors with.
        command.max_descriptors(u32::MAX);
        command.envs(self.env.iter().filter_map(|entry| environment::from_option(entry)));
        self.directories.apply(command);
        if let Some(timeout) = self.timeout {
            command.timeout(timeout);
        }
        if let Some(budget) = self.max_cpu {
            command.max_cpu(budget);
        }
        if let Some(bytes) = self.max_gc_heap {
            command.max_gc_heap(bytes);
        }
        if let Some(limit) = self.max_threads {
            command.max_threads(limit);
        }
        if let Some(bytes) = self.max_memory {
            command.max_memory(bytes);
        }
    }
}

/// Parses a limit on time. Zero is refused, because other programs take it for "no limit".
pub(crate) fn time_limit(text: &str) -> Result<Duration> {
    let limit = humantime::parse_duration(text)?;
    ensure!(!limit.is_zero(), "for no limit, leave the option out");
    Ok(limit)
}
