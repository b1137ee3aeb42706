//! How much memory a machine needs, and how much it gets.

use std::fmt;

use anyhow::{Result, ensure};
use thinwall::abi::boot::Initrd;
use thinwall::unikernel::Compiled;

const MIB: u64 = 1 << 20;

/// The memory that the kernel takes for any guest, and for a network.
const KERNEL_MEMORY: u64 = 4 * MIB;
const NETWORK_MEMORY: u64 = 2 * MIB;

/// What it takes for each name in an archive.
const ENTRY_MEMORY: u64 = 640;

/// By default, the guest can grow by this much besides its files, as under `run`.
const SPARE_MEMORY: u64 = 4096 * MIB;

/// QEMU has to put the initrd below its devices.
const MAX_INITRD: u64 = 2048 * MIB;

pub(super) struct Needs {
    /// What the guest needs to start: the bytes for each purpose.
    parts: [(u64, &'static str); 4],
    /// The bytes that it may add to its mounts.
    quotas: u64,
}

impl Needs {
    /// `len` is that of the initrd's bytes.
    pub(super) fn of(guest: &Compiled, initrd: &Initrd<'_>, len: usize) -> Result<Self> {
        let (Initrd { manifest, modules, .. }, len) = (initrd, len as u64);
        ensure!(
            len <= MAX_INITRD,
            "the guest's code and files take {}MiB, and a machine can be given {}MiB; mount fewer files",
            len / MIB,
            MAX_INITRD / MIB
        );
        let entries: u64 = manifest.mounts.iter().map(|mount| mount.entries.len() as u64).sum();
        // Wasmtime unpacks what it knows about the code.
        let contents = len + modules[0].len() as u64 / 8 + entries * ENTRY_MEMORY;
        let parts = [
            (guest.memory(), "its memories"),
            (contents, "its code and files"),
            (manifest.max_stack as u64, "its stack (--max-stack)"),
            (KERNEL_MEMORY + manifest.network.as_ref().map_or(0, |_| NETWORK_MEMORY), "the kernel"),
        ];
        let quotas = manifest.mounts.iter().filter_map(|mount| mount.quota);
        Ok(Self { parts, quotas: quotas.fold(0, |sum, it| sum.saturating_add(it.bytes)) })
    }

    /// In MiB. Page tables take their share.
    fn total(&self) -> u64 {
        let bytes = self.parts.iter().fold(0, |sum, (bytes, _)| bytes.saturating_add(sum));
        bytes.saturating_add(bytes / 256).div_ceil(MIB)
    }

    /// The machine's memory in MiB, given the bytes of `--memory`.
    pub(super) fn choose(&self, asked: Option<u64>) -> Result<u64> {
        let host = rustix::system::sysinfo();
        let most = host.totalram * u64::from(host.mem_unit) / MIB * 7 / 8;
        let ample = self.total() + SPARE_MEMORY / MIB + self.quotas / MIB;
        let memory = asked.map_or(ample.min(most).max(self.total()), |bytes| bytes / MIB);
        ensure!(memory >= self.total(), "it needs a machine of {self}; raise --memory");
        Ok(memory)
    }
}

impl fmt::Display for Needs {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts =
            self.parts.map(|(size, name)| format!("{:.1} for {name}", size as f64 / MIB as f64));
        write!(f, "{}MiB to start: {}", self.total(), parts.join(", "))
    }
}
