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
use rustix::process::{Gid, Uid, geteuid};
use rustix::thread::{set_no_new_privs, set_thread_gid, set_thread_groups, set_thread_uid};
use thinwall::{Bounds, Cpu, Mount, Runtime, Target};

use crate::loading;
use crate::run::Run;

const NOBODY: u32 = 65534;

/// Compiles the module on standard input for this machine, to standard output.
#[derive(clap::Args)]
pub(crate) struct ContainerCompile {
    #[arg(long)]
    bounds: Option<String>,

    /// The module's name in messages
    name: PathBuf,
}

impl ContainerCompile {
    pub(crate) fn execute(self) -> Result<ExitCode> {
        give_up_privileges().context("cannot confine the compiler")?;
        let bounds = self.bounds.map(|it| it.parse::<Bounds>()).transpose();
        let bounds = bounds.context("the annotation thinwall/bounds is wrong")?;
        let (mut builder, target) = (Runtime::builder(), Target::default().cpu(Cpu::Native));
        let code = builder.bounds(bounds.unwrap_or_default()).precompile_from(
            &target,
            &self.name,
            io::stdin(),
        )?;
        io::stdout().write_all(&code)?;
        Ok(ExitCode::SUCCESS)
    }
}

/// The module is a pod's, and this runs outside its container. There is only one thread yet.
fn give_up_privileges() -> Result<()> {
    // containerd's processes are the last to be killed for lack of memory. This is to be the first.
    fs::write("/proc/self/oom_score_adj", "1000")?;
    if geteuid().is_root() {
        match unshare(CloneFlags::CLONE_NEWNET) {
            // A root that may not do this cannot start a container either.
            Ok(()) | Err(nix::Error::EPERM) => {}
            Err(error) => return Err(error.into()),
        }
        set_thread_groups(&[])?;
        set_thread_gid(Gid::from_raw(NOBODY))?;
        set_thread_uid(Uid::from_raw(NOBODY))?;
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
            if !setup.uses_linux && !has_directories {
                // WASI has no working directory, but Go takes it from this variable.
                setup.command.mount(Mount::dir("/", "/")).env("PWD", env::current_dir()?);
            }
            setup.run("", None)
        })
    }
}

#[expect(unsafe_code, reason = "takes over an inherited descriptor")]
fn read_and_close(fd: RawFd) -> io::Result<Vec<u8>> {
    // SAFETY: `thinwall-oci` has passed it on for this alone.
    let mut file = unsafe { File::from_raw_fd(fd) };
    let mut bytes = Vec::new();
    file.read_to_end(&mut bytes).map(|_| bytes)
}
