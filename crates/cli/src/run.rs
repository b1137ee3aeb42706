//! `thinwall run`.

use std::env;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, bail};
use thinwall::layers::Trace;
use thinwall::{Bounds, Error, ExitStatus, Isolation, Runtime, Stdio};

use crate::{environment, report};

const TIMED_OUT: u8 = 124;
const TRAPPED: u8 = 134;

/// Runs a program.
///
/// Exits with the guest's own status; 124 on a timeout; 125 if the guest could
/// not be started; 134 on a trap; or dies of the signal that ended the guest.
#[derive(clap::Args)]
pub(crate) struct Run {
    /// Grant the Linux interface, and with it all of your user's authority
    #[arg(long)]
    linux: bool,

    /// Set a variable; without a value, pass on the host's
    #[arg(long, value_name = "NAME[=VALUE]")]
    env: Vec<OsString>,

    /// Set variables from a file with a NAME=VALUE on each line
    #[arg(long, value_name = "FILE")]
    env_file: Vec<PathBuf>,

    /// How accesses outside the guest's memory are caught
    #[arg(long, value_enum, default_value = "mprotect")]
    bounds: BoundsName,

    /// Stop the guest after this long, such as 300ms or 2m
    #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration)]
    timeout: Option<Duration>,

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

#[derive(Clone, Copy, clap::ValueEnum)]
enum BoundsName {
    Mprotect,
}

impl From<BoundsName> for Bounds {
    fn from(name: BoundsName) -> Self {
        match name {
            BoundsName::Mprotect => Self::Mprotect,
        }
    }
}

impl Run {
    pub(crate) fn execute(self) -> Result<ExitCode> {
        let (file, args) = self.file_and_args.split_first().expect("clap requires a file");
        let file = Path::new(file);
        let mut variables = Vec::new();
        for path in &self.env_file {
            variables.extend(environment::from_file(path)?);
        }
        variables.extend(self.env.iter().filter_map(|entry| environment::from_option(entry)));

        let mut runtime = Runtime::builder();
        runtime.bounds(self.bounds.into());
        if let Some(directory) = cache_dir().filter(|_| !self.no_cache) {
            runtime.cache_dir(directory);
        }
        let mut command = runtime.build()?.load(file)?.command();
        command.args(args).envs(variables);
        command.stdin(Stdio::inherit()).stdout(Stdio::inherit()).stderr(Stdio::inherit());
        if self.linux {
            command.linux(Isolation::Thread);
        }
        if let Some(timeout) = self.timeout {
            command.timeout(timeout);
        }
        if self.trace {
            command.layer(Trace::stderr());
        }

        match command.status() {
            Err(Error::LinuxNotGranted { program, .. }) => bail!(
                "{program} uses the Linux interface. Pass --linux before the file to grant it; \
                 the program can then do whatever your user can"
            ),
            status => Ok(conclude(file, &status?)),
        }
    }
}

fn cache_dir() -> Option<PathBuf> {
    let absolute = |path: PathBuf| path.is_absolute().then_some(path);
    let base = env::var_os("XDG_CACHE_HOME").map(PathBuf::from).and_then(absolute);
    Some(base.or_else(|| absolute(env::home_dir()?.join(".cache")))?.join("thinwall").join("code"))
}

fn conclude(file: &Path, status: &ExitStatus) -> ExitCode {
    if let Some(code) = status.code() {
        return u8::try_from(code).unwrap_or(u8::MAX).into();
    }
    if let Some(signal) = status.signal() {
        return die_of(signal);
    }
    let frames = status.trap().into_iter().flat_map(|trap| trap.backtrace().enumerate());
    let backtrace: String = frames.map(|(depth, name)| format!("\n{depth:>4}: {name}")).collect();
    report(format_args!("{} {status}{backtrace}", file.display()));
    if status.timed_out() { TIMED_OUT } else { TRAPPED }.into()
}

/// Ends this process with the signal, so that a shell sees what the guest would have shown it.
#[expect(unsafe_code, reason = "resets a signal's action")]
fn die_of(signal: i32) -> ExitCode {
    // SAFETY: the guest has ended, and nothing is left that relies on a handler.
    unsafe {
        libc::signal(signal, libc::SIG_DFL);
        libc::kill(libc::getpid(), signal);
    }
    // The signal is blocked, or this is the first process of a container.
    u8::try_from(128 + signal).unwrap_or(u8::MAX).into()
}
