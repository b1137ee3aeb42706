//! `thinwall boot`.

mod files;
mod memory;
mod network;
mod qemu;
mod streams;
mod supervisor;
mod usernet;

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::Parser;
use signal_hook::consts::SIGXFSZ;
use thinwall::abi::boot::{Initrd, Manifest};
use thinwall::unikernel::{Compiled, Settings};
use thinwall::wasi::Offer;

use self::files::Files;
use self::memory::Needs;
use self::qemu::{Accelerator, Qemu};
use crate::destination::{self, Destination};
use crate::{environment, guest, loading, mounts, progress, size, status};

/// What `cargo xtask guests` has built from `crates/unikernel`.
const KERNEL: &[u8] = include_bytes!("../../unikernel.elf");

/// Runs a WASI program as a unikernel, in a virtual machine of QEMU's.
///
/// Exits with the guest's own status; 124 on a timeout; 125 if the guest could
/// not be started; or 134 on a trap.
#[derive(Parser)]
pub(crate) struct Boot {
    #[command(flatten)]
    mounts: mounts::Options,

    #[command(flatten)]
    identity: environment::Identity,

    /// Set a variable; without a value, pass on the host's
    #[arg(long, value_name = "NAME[=VALUE]")]
    env: Vec<OsString>,

    /// Start the guest although nothing provides some functions that it imports; calling one traps
    #[arg(long)]
    stub_unknown_imports: bool,

    /// These two are `run`'s, and get a hint.
    #[arg(long, alias = "ro-dir", hide = true)]
    dir: Vec<OsString>,

    /// Give the machine this much memory, which also holds its files [default: what the guest needs
    /// to start, its scratches and overlays, and 4GiB, as far as the host has that]
    #[arg(long, value_name = "SIZE", value_parser = size::memory, allow_negative_numbers = true)]
    memory: Option<u64>,

    /// Stop the guest after this long, such as 300ms or 2m
    #[arg(long, value_name = "DURATION", value_parser = guest::time_limit)]
    timeout: Option<Duration>,

    #[command(flatten)]
    network: network::Options,

    /// Use the processor's virtualisation, or emulate it [default: kvm, if this user can have it]
    #[arg(long, conflicts_with = "output")]
    accel: Option<Accelerator>,

    /// Boot nothing, and write the files `kernel` and `initrd` into this directory
    #[arg(short, long, value_name = "DIR")]
    output: Option<PathBuf>,

    #[command(flatten)]
    compiling: loading::Compiling,

    /// The module, in binary or as text, and then the guest's arguments
    #[arg(value_names = ["FILE", "ARG"], num_args = 1.., required = true, trailing_var_arg = true)]
    file_and_args: Vec<OsString>,
}

impl Boot {
    pub(crate) fn execute(self) -> Result<ExitCode> {
        ensure!(
            self.dir.is_empty(),
            "a virtual machine shares no directory with the host; to give it a copy, pass --overlay DIR::GUEST"
        );
        let file = Path::new(&self.file_and_args[0]);
        let Some(directory) = &self.output else {
            let qemu = Qemu::find(self.accel)?;
            // As under `run`, output beyond `ulimit -f` is an error for the guest.
            signal_hook::flag::register(SIGXFSZ, Arc::default())?;
            let Image { guest, manifest, initrd, memory } = self.build(file)?;
            let machine = qemu.start(KERNEL, initrd, memory, manifest.network.as_ref());
            let machine = machine.context("cannot start the machine")?;
            let ending = supervisor::supervise(machine, manifest.network, self.timeout)?;
            return Ok(status::imitate(file, &guest.status(ending), self.timeout));
        };
        fs::create_dir_all(directory)
            .with_context(|| format!("cannot make the directory {}", directory.display()))?;
        let inputs = [&[file.into()], self.identity.files(), &self.mounts.files()].concat();
        let [to_kernel, to_initrd] =
            ["kernel", "initrd"].map(|name| Destination::open(&directory.join(name), &inputs));
        let (to_kernel, to_initrd) = (to_kernel?, to_initrd?);
        let Image { initrd, .. } = self.build(file)?;
        destination::write_all(&[(&to_kernel, KERNEL), (&to_initrd, &initrd)])?;
        Ok(ExitCode::SUCCESS)
    }

    fn build(&self, file: &Path) -> Result<Image> {
        let is_supervised = self.output.is_none();
        let mut settings = Settings { args: self.file_and_args.clone(), ..Settings::default() };
        let from_files = self.identity.read_files()?;
        let mounts = self.mounts.load_in_memory()?;
        let (network, hosts) = self.network.resolve(is_supervised)?;
        let offer = Offer {
            mounts: mounts.iter().map(|mount| mount.name).collect(),
            listeners: network.as_ref().map_or(0, |it| it.listeners.len()),
            makes_sockets: self.network.makes_sockets(),
            hosts: &hosts,
        };
        if let Some(name) = &self.identity.argv0 {
            settings.args[0].clone_from(name);
        }
        let variables = &mut settings.environment;
        variables.extend(self.identity.inherited(false));
        variables.extend(
            (offer.listeners > 0)
                .then(|| ("LISTEN_FDS".into(), offer.listeners.to_string().into())),
        );
        variables.extend(from_files);
        variables.extend(self.env.iter().filter_map(|entry| environment::from_option(entry)));

        let Files { mounts, contents, has_dev } = Files::new(&mounts)?;
        let guest = progress::while_compiling(file, || {
            Compiled::new(&self.compiling.builder(), file, self.stub_unknown_imports)
        })?;
        let Initrd { manifest, modules, .. } = guest.initrd(settings, &offer, has_dev)?;
        // A supervisor keeps the time itself, and need not trust the kernel for that.
        let timeout = self.timeout.filter(|_| !is_supervised);
        let manifest = Manifest { is_supervised, timeout, network, mounts, ..manifest };
        let initrd = Initrd { manifest, files: &contents, modules };
        let bytes = initrd.encode();
        let needs = Needs::of(&guest, &initrd, bytes.len())?;
        let memory =
            needs.choose(self.memory).with_context(|| format!("cannot boot {}", file.display()))?;
        if !is_supervised {
            crate::report(format_args!("the machine needs {needs}, and more as the guest grows"));
        }
        let manifest = initrd.manifest;
        Ok(Image { guest, manifest, initrd: bytes, memory })
    }
}

/// All that a machine is started with.
struct Image {
    guest: Compiled,
    manifest: Manifest,
    initrd: Vec<u8>,
    /// In MiB.
    memory: u64,
}
