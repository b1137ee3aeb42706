//! `thinwall run`.

use std::env;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Result;
use thinwall::layers::Trace;
use thinwall::{Bounds, Error, ExitStatus, Runtime, Stdio};

use crate::{bounds, environment, guest, report, status};

/// Runs a program.
///
/// Exits with the guest's own status; 124 on a timeout; 125 if the guest could
/// not be started; 134 on a trap; or dies of the signal that ended the guest.
#[derive(clap::Args)]
pub(crate) struct Run {
    #[command(flatten)]
    guest: guest::Options,

    /// Set variables from a file with a NAME=VALUE on each line
    #[arg(long, value_name = "FILE")]
    env_file: Vec<PathBuf>,

    /// What happens to an access outside the guest's memory; none and clamp let it go unnoticed
    #[arg(long, value_name = "STRATEGY", value_parser = bounds::one(), default_value = "mprotect")]
    bounds: Bounds,

    /// Print each syscall to standard error
    #[arg(long)]
    trace: bool,

    /// Neither use nor fill the cache of compiled code
    #[arg(long)]
    no_cache: bool,

    /// The module, in binary or as text, and then the guest's arguments
    #[arg(value_names = ["FILE", "ARG"], num_args = 1.., required = true, trailing_var_arg = true)]
    file_and_args: Vec<OsString>,
}

impl Run {
    pub(crate) fn execute(self) -> Result<ExitCode> {
        let (file, args) = self.file_and_args.split_first().expect("clap requires a file");
        let file = Path::new(file);
        let mut variables = Vec::new();
        for path in &self.env_file {
            variables.extend(environment::from_file(path)?);
        }

        let mut runtime = Runtime::builder();
        runtime.bounds(self.bounds);
        if let Some(directory) = cache_dir().filter(|_| !self.no_cache) {
            runtime.cache_dir(directory);
        }
        let mut command = runtime.build()?.load(file)?.command();
        command.args(args).envs(variables);
        command.stdin(Stdio::inherit()).stdout(Stdio::inherit()).stderr(Stdio::inherit());
        self.guest.apply(&mut command);
        if self.trace {
            command.layer(Trace::stderr());
        }

        match command.status() {
            Err(Error::LinuxNotGranted { .. }) => Err(status::needs_linux(file)),
            status => Ok(conclude(file, &status?)),
        }
    }
}

fn cache_dir() -> Option<PathBuf> {
    let absolute = |path: PathBuf| path.is_absolute().then_some(path);
    let base = env::var_os("XDG_CACHE_HOME").map(PathBuf::from).and_then(absolute);
    Some(base.or_else(|| absolute(env::home_dir()?.join(".cache")))?.join("thinwall").join("code"))
}

fn conclude(file: &Path, ending: &ExitStatus) -> ExitCode {
    if let Some(signal) = ending.signal() {
        // This returns if the signal is blocked, or in the first process of a container.
        die_of(signal);
    } else if ending.code().is_none() {
        report(format_args!("{} {}", file.display(), status::with_backtrace(ending)));
    }
    status::code(ending).into()
}

/// Ends this process with the signal, so that a shell sees what the guest would have shown it.
#[expect(unsafe_code, reason = "resets a signal's action")]
fn die_of(signal: i32) {
    // SAFETY: the guest has ended, and nothing is left that relies on a handler.
    unsafe {
        libc::signal(signal, libc::SIG_DFL);
        libc::kill(libc::getpid(), signal);
    }
}
