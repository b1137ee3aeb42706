//! Starts QEMU, and makes sure that it ends.

use std::env;
use std::fs::File;
use std::io::{self, PipeReader, Write};
use std::os::fd::{AsFd, AsRawFd, RawFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result};
use nix::sys::signal::{SIGHUP, SIGINT, SIGQUIT, SigSet};
use rustix::fs::Access;
use rustix::io::FdFlags;
use rustix::process::{self, Resource, Rlimit, Signal};
use thinwall::abi::boot::{Network, SUPERVISED_ADDRESS, SUPERVISED_GATEWAY};

const PROGRAM: &str = "qemu-system-x86_64";

/// A machine with nothing but virtio devices and a serial port, which leads to QEMU's own output.
const MACHINE: &str = "-M microvm,acpi=off,pit=off,pic=off,rtc=off -cpu max -nodefaults \
    -no-user-config -display none -no-reboot -serial stdio -global virtio-mmio.force-legacy=false \
    -sandbox on,obsolete=deny,elevateprivileges=deny,spawn=deny,resourcecontrol=deny \
    -device virtio-rng-device -device virtio-serial-device,max_ports=1 -device virtconsole,chardev=channel";

/// Its buffer for translated code would otherwise take 1 GiB of addresses.
const TCG: &str = "tcg,tb-size=256";

#[derive(Clone, Copy, clap::ValueEnum)]
pub(super) enum Accelerator {
    Kvm,
    Tcg,
}

/// The program, and the accelerators that it is to try in turn.
pub(super) struct Qemu {
    program: PathBuf,
    accelerators: &'static [&'static str],
}

/// A running QEMU.
pub(super) struct Machine {
    pub(super) process: KillOnDrop,
    /// Leads to the kernel.
    pub(super) channel: UnixStream,
    /// Speaks QMP, if the machine has a network.
    pub(super) monitor: UnixStream,
    /// What the kernel and QEMU have to say. It ends when QEMU does.
    pub(super) log: PipeReader,
}

pub(super) struct KillOnDrop(pub(super) Child);

impl Drop for KillOnDrop {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

/// Lets QEMU have a descriptor, and returns its number.
fn inherit(fd: impl AsFd) -> io::Result<RawFd> {
    rustix::io::fcntl_setfd(&fd, FdFlags::empty())?;
    Ok(fd.as_fd().as_raw_fd())
}

fn in_memory(contents: &[u8]) -> io::Result<File> {
    thinwall_os::check_file_size(contents.len() as u64)?;
    let mut file = thinwall_os::memfd("thinwall-boot")?;
    file.write_all(contents).map(|()| file)
}

impl Qemu {
    pub(super) fn find(accelerator: Option<Accelerator>) -> Result<Self> {
        let path = env::var_os("PATH").unwrap_or_default();
        let mut candidates = env::split_paths(&path).map(|directory| directory.join(PROGRAM));
        let program =
            candidates.find(|it| it.is_file() && rustix::fs::access(it, Access::EXEC_OK).is_ok());
        let program = program.with_context(|| {
            format!(
                "{PROGRAM} is not on the PATH. Install QEMU, as with `apt install qemu-system-x86`, \
                 or pass --output DIR to get the files for another hypervisor"
            )
        })?;
        let has_kvm = || rustix::fs::access("/dev/kvm", Access::READ_OK | Access::WRITE_OK);
        let accelerators: &[&str] = match accelerator {
            Some(Accelerator::Kvm) => {
                has_kvm().context("cannot use /dev/kvm; join its group, or pass --accel tcg")?;
                &["kvm"]
            }
            None if cfg!(target_arch = "x86_64") && has_kvm().is_ok() => &["kvm", TCG],
            _ => &[TCG],
        };
        Ok(Self { program, accelerators })
    }

    /// `memory` is in MiB.
    #[expect(unsafe_code, reason = "runs code between fork and exec")]
    pub(super) fn start(
        &self,
        kernel: &[u8],
        initrd: Vec<u8>,
        memory: u64,
        network: Option<&Network>,
    ) -> Result<Machine> {
        let files = [kernel, &initrd]
            .map(|it| in_memory(it).context("cannot copy the kernel and the initrd"));
        let ((channel, its_channel), (monitor, its_monitor)) =
            (UnixStream::pair()?, UnixStream::pair()?);
        let (log, its_log) = io::pipe()?;
        let [kernel, initrd] = files;
        let (kernel, initrd) = (kernel?, initrd?);

        let mut options = format!(
            "{MACHINE} -m {memory} -kernel /proc/self/fd/{} -initrd /proc/self/fd/{} \
             -chardev socket,id=channel,fd={}",
            inherit(&kernel)?,
            inherit(&initrd)?,
            inherit(&its_channel)?,
        );
        options.extend(self.accelerators.iter().map(|it| format!(" -accel {it}")));
        if let Some(network) = network {
            // Unless the guest may make sockets, QEMU lets nothing out but answers.
            let restrict = if network.allowed.is_empty() { "on" } else { "off" };
            options += &format!(
                " -netdev user,id=net,ipv6=off,restrict={restrict},net={}/{},host={SUPERVISED_GATEWAY} \
                 -device virtio-net-device,netdev=net -chardev socket,id=qmp,fd={} -mon qmp,mode=control",
                SUPERVISED_ADDRESS.address,
                SUPERVISED_ADDRESS.prefix,
                inherit(&its_monitor)?,
            );
            // Each of the guest's connections takes one of QEMU's descriptors.
            let Rlimit { maximum, .. } = process::getrlimit(Resource::Nofile);
            process::setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum })?;
        }

        let mut command = Command::new(&self.program);
        command.args(options.split_ascii_whitespace());
        command.stdin(Stdio::null()).stdout(its_log.try_clone()?).stderr(its_log);
        // From a terminal these reach both processes, and the command may be ignoring them.
        let for_command = SigSet::from_iter([SIGHUP, SIGINT, SIGQUIT]);
        let parent = process::getpid();
        let end_with_parent = move || {
            for_command.thread_block()?;
            process::set_parent_process_death_signal(Some(Signal::KILL))?;
            if process::getppid() == Some(parent) {
                Ok(())
            } else {
                Err(io::ErrorKind::Other.into())
            }
        };
        // SAFETY: the closure only makes syscalls.
        let child = unsafe { command.pre_exec(end_with_parent) }.spawn();
        let child = child.with_context(|| format!("cannot start {}", self.program.display()))?;
        Ok(Machine { process: KillOnDrop(child), channel, monitor, log })
    }
}
