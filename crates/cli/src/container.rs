//! The two subcommands that `thinwall-oci` calls: one on the node, and one in the container.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{FromRawFd, RawFd};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::{env, fs};

use anyhow::{Context, Result, anyhow, ensure};
use clap::Parser;
use nix::sched::{CloneFlags, unshare};
use rustix::process::{
    Gid, Resource, Rlimit, Uid, chdir, chroot, geteuid, getrlimit, nice, setrlimit,
};
use rustix::thread::{set_no_new_privs, set_thread_gid, set_thread_groups, set_thread_uid};
use thinwall::{Bounds, Command, Cpu, Mount, Runtime, Tar, Target};

use crate::loading;
use crate::run::Run;

/// The compiler's user and group. It is not `nobody`, as which many pods run.
const COMPILER_ID: u32 = 65533;

/// The most memory in bytes, and CPU time in seconds, that the node spends on one module. The limit on
/// the cost of compiling grows with a module's size, and so is no bound.
const COMPILER_LIMITS: [(Resource, u64); 2] = [(Resource::Data, 8 << 30), (Resource::Cpu, 1200)];

/// Compiles the module on standard input for this machine, to standard output.
#[derive(clap::Args)]
pub(crate) struct ContainerCompile {
    bounds: String,

    /// The module's name in messages
    name: PathBuf,
}

impl ContainerCompile {
    pub(crate) fn execute(self) -> Result<ExitCode> {
        give_up_privileges().context("cannot confine the compiler")?;
        let bounds: Bounds =
            self.bounds.parse().context("the annotation thinwall/bounds is wrong")?;
        let (mut builder, target) = (Runtime::builder(), Target::default().cpu(Cpu::Native));
        let code = builder.bounds(bounds).precompile_from(&target, &self.name, io::stdin())?;
        io::stdout().write_all(&code)?;
        Ok(ExitCode::SUCCESS)
    }
}

/// The module is a pod's, and this runs outside its container. There is only one thread yet.
fn give_up_privileges() -> Result<()> {
    // containerd's processes are the last to be killed for lack of memory. This is to be the first.
    fs::write("/proc/self/oom_score_adj", "1000")?;
    for (resource, most) in COMPILER_LIMITS {
        let most = Some(getrlimit(resource).current.map_or(most, |now| now.min(most)));
        setrlimit(resource, Rlimit { current: most, maximum: most })?;
    }
    nice(10)?;
    if geteuid().is_root() {
        // That leaves it no file and no process to look at, and needs no folder to be made.
        chroot("/proc/self/fdinfo").and_then(|()| chdir("/"))?;
        match unshare(CloneFlags::CLONE_NEWNET) {
            // A root that may not do this cannot start a container either.
            Ok(()) | Err(nix::Error::EPERM) => {}
            Err(error) => return Err(error.into()),
        }
        set_thread_groups(&[])?;
        set_thread_gid(Gid::from_raw(COMPILER_ID))?;
        set_thread_uid(Uid::from_raw(COMPILER_ID))?;
    }
    Ok(set_no_new_privs(true)?)
}

/// Runs a container's module, with the code that the node has compiled.
#[derive(clap::Args)]
pub(crate) struct ContainerRun {
    /// The descriptor of that code
    #[arg(long, value_parser = clap::value_parser!(RawFd).range(3..))]
    code: RawFd,

    /// Where Kubernetes looks for the reason of a failure
    #[arg(long)]
    termination_log: Option<PathBuf>,

    /// A directory that a WASI guest may change. With any, it can also read the container's other files
    #[arg(long)]
    writable: Vec<PathBuf>,

    /// As for `thinwall run`
    words: Vec<OsString>,
}

impl ContainerRun {
    pub(crate) fn execute(self) -> Result<ExitCode> {
        let log = self.termination_log.clone();
        self.run().inspect_err(|error| {
            log.inspect(|log| _ = fs::write(log, format!("thinwall: {error:#}")));
        })
    }

    fn run(self) -> Result<ExitCode> {
        let code = read_and_close(self.code).context("cannot read the compiled code")?;
        let run = Run::try_parse_from([OsString::new()].into_iter().chain(self.words)).map_err(
            |error| {
                let text = error.to_string();
                let cause =
                    text.trim_start_matches("error: ").split("\n\n").next().unwrap_or_default();
                anyhow!("an annotation is wrong: {cause}")
            },
        )?;
        let (grants_linux, has_directories) =
            (run.linux.is_granted, !run.guest.directories.is_empty());
        loading::move_cache(
            grants_linux.then(|| Path::new(thinwall_oci::CONTAINER_CACHE).join("thinwall")),
        );
        run.loading.code.set(Some(code));
        run.with_setup(|mut setup| {
            ensure!(
                grants_linux || !setup.uses_linux,
                "{} uses the Linux interface. Grant it with the annotation thinwall/linux: \"true\", \
                 or with `thinwall pack --linux`",
                setup.file.display()
            );
            if self.writable.is_empty() && !has_directories {
                setup.command.mount(Mount::tar(&Tar::builder().build()?, "/"));
            } else if !self.writable.is_empty() && !setup.uses_linux {
                mount_container(&mut setup.command, &self.writable)?;
            }
            setup.run("", None)
        })
    }
}

/// Gives a WASI guest the container's files. A guest that could change the image's could replace a
/// probe, or add `/etc/ld.so.preload`, and so run native code.
fn mount_container(command: &mut Command, writable: &[PathBuf]) -> Result<()> {
    command.mount(Mount::dir("/", "/").read_only());
    for directory in writable.iter().filter(|it| it.is_dir() && it.parent().is_some()) {
        command.mount(Mount::dir(directory, directory));
    }
    // It would tell the runtime's addresses.
    command.mount(Mount::tar(&Tar::builder().build()?, "/proc"));
    // WASI has no working directory, but Go takes it from this variable.
    command.env("PWD", env::current_dir()?);
    Ok(())
}

#[expect(unsafe_code, reason = "takes over an inherited descriptor")]
fn read_and_close(fd: RawFd) -> io::Result<Vec<u8>> {
    // SAFETY: `thinwall-oci` has passed it on for this alone.
    let mut file = unsafe { File::from_raw_fd(fd) };
    let mut bytes = Vec::new();
    file.read_to_end(&mut bytes).map(|_| bytes)
}
