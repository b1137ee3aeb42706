//! `thinwall run`.

use std::env;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Result;
use thinwall::{Bounds, Error, Isolation, Runtime};

use crate::{bounds, environment, guest, layers, reports, status};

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

    /// Neither use nor fill the cache of compiled code
    #[arg(long)]
    no_cache: bool,

    /// The module, in binary or as text, and then the guest's arguments
    #[arg(value_names = ["FILE", "ARG"], num_args = 1.., required = true, trailing_var_arg = true)]
    file_and_args: Vec<OsString>,

    #[command(flatten)]
    layers: layers::Options,

    #[command(flatten)]
    reports: reports::Options,
}

impl Run {
    pub(crate) fn execute(self) -> Result<ExitCode> {
        let (file, args) = self.file_and_args.split_first().expect("clap requires a file");
        let file = Path::new(file);
        let mut variables = Vec::new();
        for path in &self.env_file {
            variables.extend(environment::from_file(path)?);
        }
        let inputs = [&[file.into()], &self.env_file[..], &self.layers.policy, &self.layers.layer];
        let (reports, layers) = (self.reports.open(&inputs.concat())?, self.layers.load()?);

        let mut runtime = Runtime::builder();
        runtime.bounds(self.bounds);
        if let Some(directory) = cache_dir().filter(|_| !self.no_cache) {
            runtime.cache_dir(directory);
        }
        let runtime = runtime.build()?;
        let mut command = runtime.load(file)?.command();
        command.args(args).envs(variables);
        self.guest.apply(&mut command);
        layers.apply(&runtime, &reports, &mut command)?;
        if self.guest.linux {
            command.linux(Isolation::Process);
        }

        let output = if reports.is_empty() {
            Err(command.exec().into())
        } else {
            reports::run_beside(&mut command)
        };
        let output = output.map_err(|error| match error.downcast_ref() {
            Some(Error::LinuxNotGranted { .. }) => status::needs_linux(file),
            _ => error,
        })?;
        let words: Vec<_> = self.file_and_args.iter().map(|word| word.to_string_lossy()).collect();
        Ok(status::imitate(file, &reports.write(&output, &words.join(" "))?))
    }
}

fn cache_dir() -> Option<PathBuf> {
    let absolute = |path: PathBuf| path.is_absolute().then_some(path);
    let base = env::var_os("XDG_CACHE_HOME").map(PathBuf::from).and_then(absolute);
    Some(base.or_else(|| absolute(env::home_dir()?.join(".cache")))?.join("thinwall").join("code"))
}
