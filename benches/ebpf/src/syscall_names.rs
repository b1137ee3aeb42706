//! What the numbers of the host's syscalls stand for.

use std::collections::BTreeMap;
use std::process::{Command, Stdio};

use anyhow::{Context, Result};
use thinwall_abi::Syscall;
use xtask::process::CommandExt;

pub(super) struct SyscallNames(BTreeMap<i64, String>);

impl SyscallNames {
    /// Asks the C compiler, which building Thinwall needs anyway.
    pub(super) fn of_host() -> Result<Self> {
        let mut cc = Command::new("cc");
        cc.args(["-E", "-dM", "-include", "asm/unistd.h", "-"]).stdin(Stdio::null());
        Ok(Self::parse(&cc.read().context("cannot list the host's syscalls")?))
    }

    pub(super) fn parse(macros: &str) -> Self {
        let entries = macros.lines().filter_map(|line| {
            let (name, number) = line.strip_prefix("#define __NR_")?.split_once(' ')?;
            Some((number.parse().ok()?, name.to_owned()))
        });
        Self(entries.collect())
    }

    /// The kernel may be newer than its headers.
    pub(super) fn get(&self, number: i64) -> String {
        self.0.get(&number).cloned().unwrap_or_else(|| format!("syscall {number}"))
    }
}

/// The row of Thinwall's table for the syscall that Linux calls `name`.
pub(super) fn row(name: &str) -> Option<Syscall> {
    if name == "fadvise64" { Some(Syscall::fadvise) } else { Syscall::from_name(name) }
}
