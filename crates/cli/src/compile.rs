//! `thinwall compile`.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use thinwall::{Bounds, Cpu, Target};

use crate::destination::Destination;
use crate::{bounds, loading, progress};

/// Compiles a module ahead of time, with all the code that it needs.
///
/// Run the result with --allow-precompiled and the same --bounds, on the same release.
#[derive(clap::Args)]
pub(crate) struct Compile {
    /// The machines that it is for, such as aarch64-unknown-linux-gnu [default: like this one]
    #[arg(long, value_name = "TRIPLE")]
    target: Option<String>,

    /// Which instructions it may use: baseline, x86-64-v2, x86-64-v3, x86-64-v4 or native
    #[arg(long, default_value = "baseline")]
    cpu: Cpu,

    /// What happens to an access outside the guest's memory
    #[arg(long, value_name = "STRATEGY", value_parser = bounds::one(), default_value = "mprotect")]
    bounds: Bounds,

    #[command(flatten)]
    limits: loading::Limits,

    /// Where the native code goes
    #[arg(short, long, value_name = "OUT")]
    output: PathBuf,

    /// The module, in binary or as text
    file: PathBuf,
}

impl Compile {
    pub(crate) fn execute(self) -> Result<ExitCode> {
        let output = Destination::open(&self.output, std::slice::from_ref(&self.file))?;
        let target = self.target.map(Target::new).unwrap_or_default().cpu(self.cpu);
        let code = progress::while_compiling(&self.file, || {
            self.limits.builder().bounds(self.bounds).precompile(&target, &self.file)
        })?;
        output.write(&code)?;
        Ok(ExitCode::SUCCESS)
    }
}
