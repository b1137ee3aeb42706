//! `thinwall snapshot`.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use thinwall::Stdio;

use crate::destination::Destination;
use crate::run::{Run, Setup};
use crate::{interrupt, progress};

/// Captures a program once it has started, as a module that goes on from there.
///
/// A WASI command is captured when it first reads its standard input. A reactor is captured after
/// its _initialize, and after any export that --invoke names.
#[derive(clap::Args)]
pub(crate) struct Snapshot {
    /// Where the module goes
    #[arg(short, long, value_name = "OUT")]
    output: PathBuf,

    /// Capture a guest that has drawn random bytes, although all its runs then share that state
    #[arg(long)]
    share_random_state: bool,

    #[command(flatten)]
    run: Run,
}

impl Snapshot {
    pub(crate) fn execute(self) -> Result<ExitCode> {
        let output = Destination::for_module(&self.output, &self.run.inputs())?;
        self.run.with_setup(|Setup { file, mut command, call, mounts, reports, .. }| {
            ensure!(reports.is_empty(), "a report is of a whole run; ask `thinwall run` for it");
            ensure!(!output.is_stdout(), "standard output is the guest's; give -o a file");
            if self.share_random_state {
                command.share_random_state();
            }
            command.stdout(Stdio::inherit()).stderr(Stdio::inherit());
            let mut capture = || {
                let scratches = mounts.apply(&mut command)?;
                let call = call.as_ref().map(|call| (call.name, &call.args[..]));
                let snapshot = command.snapshot_of_any_kind(call, interrupt::kill_on_signal)?;
                for scratch in &scratches {
                    ensure!(
                        scratch.is_untouched()?,
                        "cannot make a snapshot of {}: it has changed a --scratch or an --overlay, \
                         which no run would find; mount a directory with --dir",
                        file.display()
                    );
                }
                Ok(snapshot.to_bytes()?)
            };
            // Hold signals back if there are scratch directories to remove.
            let wasm = progress::while_compiling(file, || match mounts.has_scratch() {
                true => interrupt::defer(capture)?,
                false => capture(),
            });
            output.write(&wasm?).map(|()| ExitCode::SUCCESS)
        })
    }
}
