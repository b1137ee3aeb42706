//! `thinwall run`.

use std::ffi::OsString;
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use clap::Parser;
use thinwall::layers::{Recorded, Recorder};
use thinwall::{Command, Error, Isolation, kernel};

use crate::export::ExportCall;
use crate::{environment, guest, layers, loading, mounts, reports, status};

/// Runs a program.
///
/// Exits with the guest's own status; 124 on a timeout; 125 if the guest could
/// not be started; 134 on a trap; or dies of the signal that ended the guest.
#[derive(Parser)]
pub(crate) struct Run {
    #[command(flatten)]
    pub(crate) linux: guest::Linux,

    #[command(flatten)]
    pub(crate) guest: guest::Options,

    #[command(flatten)]
    mounts: mounts::Options,

    #[command(flatten)]
    identity: environment::Identity,

    /// Call this export in place of _start, with the ARGs as its parameters, and print its results
    #[arg(long, value_name = "EXPORT")]
    invoke: Option<String>,

    /// Start the guest although nothing provides some functions that it imports; calling one traps
    #[arg(long)]
    stub_unknown_imports: bool,

    /// Give the guest a socket that listens here, such as 127.0.0.1:8080, as descriptor 3 and up
    #[arg(long, value_name = "ADDR")]
    tcplisten: Vec<String>,

    #[command(flatten)]
    pub(crate) loading: loading::Options,

    /// The module, in binary or as text, and then the guest's arguments
    #[arg(value_names = ["FILE", "ARG"], num_args = 1.., required = true, trailing_var_arg = true)]
    file_and_args: Vec<OsString>,

    #[command(flatten)]
    layers: layers::Options,

    #[command(flatten)]
    reports: reports::Options,

    #[arg(skip)]
    traps_as_signals: bool,
}

/// The command that the options describe, and what remains to be done with it.
pub(crate) struct Setup<'a> {
    pub(crate) file: &'a Path,
    pub(crate) uses_linux: bool,
    pub(crate) command: Command,
    pub(crate) call: Option<ExportCall<'a>>,
    pub(crate) mounts: mounts::Loaded<'a>,
    pub(crate) reports: reports::Reports,
}

impl Run {
    /// The files that it reads, which no output may overwrite.
    pub(crate) fn inputs(&self) -> Vec<PathBuf> {
        let file = PathBuf::from(&self.file_and_args[0]);
        [&[file], self.identity.files(), &self.layers.files(), &self.mounts.files()].concat()
    }

    pub(crate) fn with_setup<R>(self, f: impl FnOnce(Setup<'_>) -> Result<R>) -> Result<R> {
        let (file, args) = self.file_and_args.split_first().expect("clap requires a file");
        let file = Path::new(file);
        let variables = self.identity.read_files()?;
        let reports = self.reports.open(&self.inputs())?;
        let layers = self.layers.load()?;
        let mounts = self.mounts.load()?;

        let listeners =
            self.tcplisten.iter().map(|address| listen(address)).collect::<Result<Vec<_>>>()?;

        let runtime = self.loading.runtime()?;
        let wasm_layers = layers.compile(&runtime)?;
        let program = self.loading.load(&runtime, file, |module, name| {
            self.stub_unknown_imports || wasm_layers.iter().any(|it| it.provides(module, name))
        })?;
        let call = self.invoke.as_deref().map(|name| ExportCall::new(&program, file, name, args));
        let call = call.transpose()?;
        let mut command = program.command();
        if self.stub_unknown_imports {
            command.stub_unknown_imports();
        }
        if let Some(name) = &self.identity.argv0 {
            command.arg0(name);
        }
        command.envs(self.identity.inherited(program.reads_environment_file()));
        listeners.into_iter().fold(&mut command, Command::listener);
        command.args(args.iter().filter(|_| call.is_none()));
        command.envs(variables).traps_as_signals(self.traps_as_signals);
        self.guest.apply(&mut command);
        layers.apply(wasm_layers, &reports, &mut command);
        if self.linux.is_granted && program.uses_linux() {
            command.linux(Isolation::Process);
        }
        f(Setup { file, uses_linux: program.uses_linux(), command, call, mounts, reports })
    }

    pub(crate) fn execute(self) -> Result<ExitCode> {
        let words: Vec<_> = self.file_and_args.iter().map(|word| word.to_string_lossy()).collect();
        let (title, timeout) = (words.join(" "), self.guest.timeout);
        self.with_setup(|setup| setup.run(&title, timeout))
    }
}

impl Setup<'_> {
    /// `title` names the run in a profile.
    pub(crate) fn run(self, title: &str, timeout: Option<Duration>) -> Result<ExitCode> {
        let Self { file, uses_linux, mut command, call, mounts, reports } = self;
        let output = if let Some(call) = call {
            call.run(&mut command, &mounts)
        } else if reports.is_empty() && !mounts.has_scratch() {
            mounts.apply(&mut command)?;
            Err(command.exec().into())
        } else {
            reports::run_beside(&mut command, &mounts)
        };
        let output = output.map_err(|error| match error.downcast_ref() {
            Some(Error::LinuxNotGranted { .. }) => status::needs_linux(file),
            Some(Error::Start { source: kernel::Error::NoEntryPoint, .. }) if !uses_linux => {
                anyhow!("{error:#}; to call another export, pass --invoke EXPORT before the file")
            }
            _ => error,
        })?;
        if output.layers.get::<Recorder>().is_some_and(Recorded::has_missed_addresses) {
            crate::report(format_args!(
                "the policy allows only the first {} addresses that were used; \
                 replace them with ranges, such as 10.0.0.0/8:443",
                Recorded::MAX_ADDRESSES
            ));
        }
        Ok(status::imitate(file, &reports.write(&output, title)?, timeout))
    }
}

/// `thinwall exec`.
pub(crate) fn exec(file_and_args: Vec<OsString>) -> Result<ExitCode> {
    ensure!(!file_and_args.is_empty(), "exec needs a file: thinwall exec FILE [ARG]...");
    let options = ["run", "--linux", "--inherit-env", "--"].map(OsString::from);
    let run = Run::try_parse_from(options.into_iter().chain(file_and_args))?;
    Run { traps_as_signals: true, ..run }.execute()
}

/// Opens a listener for `--tcplisten`. If Linux chose the port, it prints the address.
fn listen(address: &str) -> Result<TcpListener> {
    ensure!(
        address.contains(':'),
        "cannot listen on {address}: write an address and a port, such as 127.0.0.1:8080"
    );
    let listener =
        TcpListener::bind(address).with_context(|| format!("cannot listen on {address}"))?;
    // The standard library's backlog, 128, would make a burst of clients wait for seconds.
    rustix::net::listen(&listener, i32::MAX)?;
    if address.ends_with(":0") {
        crate::report(format_args!("listening on {}", listener.local_addr()?));
    }
    Ok(listener)
}
