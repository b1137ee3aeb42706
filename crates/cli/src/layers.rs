//! The options of `thinwall run` that put layers between a guest and Linux.

use std::path::PathBuf;

use anyhow::Result;
use thinwall::layers::{Calls, Endpoints, Fault, Faults, Policy, Profiler, Recorder, Trace};
use thinwall::{Command, Runtime, WasmLayer};

use crate::progress::while_compiling;
use crate::reports::Reports;

#[derive(clap::Args)]
#[command(next_help_heading = "Layers")]
#[group(id = "layers")]
pub(crate) struct Options {
    /// Let the guest make sockets for these addresses and no others, such as localhost:8080 or 10.0.0.0/8:443
    #[arg(long, value_name = "HOSTNAME|CIDR[:PORT]")]
    net: Vec<Endpoints>,

    /// Make these syscalls or groups fail with EPERM, such as unlink,@network
    #[arg(long, value_name = "NAME,...")]
    deny: Vec<Calls>,

    /// Apply the policy in a TOML file
    #[arg(long, value_name = "FILE")]
    policy: Vec<PathBuf>,

    /// Put a Wasm layer beneath the guest; the first is nearest to it
    #[arg(long, value_name = "FILE")]
    layer: Vec<PathBuf>,

    /// Print each syscall, or only these, to standard error
    #[arg(long, value_name = "NAME,...", num_args = 0..=1, require_equals = true, default_missing_value = "@all")]
    trace: Option<Calls>,

    /// Print how long each traced call took
    #[arg(long, requires = "trace")]
    trace_times: bool,

    /// Inject a fault, such as write:error=EIO:chance=0.1, read:short or @files:delay=5ms
    #[arg(long, value_name = "CALLS:EFFECT[:OPTION]...")]
    fault: Vec<Fault>,

    /// Decide by this number which calls the faults strike
    #[arg(long, value_name = "N", default_value_t = 0, requires = "fault")]
    fault_seed: u64,
}

/// The options, with the policies that they name. Those are read before anything is
/// compiled.
pub(crate) struct Loaded {
    options: Options,
    policies: Vec<Policy>,
}

impl Options {
    /// The files that the options name, which no report may overwrite.
    pub(crate) fn files(&self) -> Vec<PathBuf> {
        [&self.policy[..], &self.layer].concat()
    }

    pub(crate) fn load(self) -> Result<Loaded> {
        let mut policies =
            self.policy.iter().map(Policy::from_file).collect::<Result<Vec<_>, _>>()?;
        if !self.deny.is_empty() {
            policies.push(self.deny.iter().cloned().fold(Policy::allow_all(), Policy::deny));
        }
        Ok(Loaded { options: self, policies })
    }
}

impl Loaded {
    pub(crate) fn compile(&self, runtime: &Runtime) -> Result<Vec<WasmLayer>> {
        let compile = |path: &PathBuf| Ok(while_compiling(path, || runtime.load_layer(path))?);
        self.options.layer.iter().map(compile).collect()
    }

    pub(crate) fn apply(
        self,
        wasm_layers: Vec<WasmLayer>,
        reports: &Reports,
        command: &mut Command,
    ) {
        let Self { options, policies } = self;
        wasm_layers.into_iter().fold(&mut *command, Command::layer);
        if reports.has_profile() {
            command.layer(Profiler::new());
        }
        if let Some(calls) = options.trace {
            let trace = Trace::stderr().only(calls);
            command.layer(if options.trace_times { trace.with_times() } else { trace });
        }
        policies.into_iter().fold(&mut *command, Command::layer);
        if reports.has_policy() {
            // What `--net` refuses must not be recorded either. Its own policy lies beneath all
            // layers, so a copy goes before the recorder.
            if !options.net.is_empty() {
                command.layer(
                    options.net.iter().cloned().fold(Policy::allow_all(), Policy::allow_net),
                );
            }
            command.layer(Recorder::new());
        }
        if !options.fault.is_empty() {
            command.layer(
                options.fault.into_iter().fold(Faults::seeded(options.fault_seed), Faults::with),
            );
        }
        options.net.into_iter().fold(command, Command::net);
    }
}
