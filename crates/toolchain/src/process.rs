//! Running the tools, and reading their arguments.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode, Stdio};

use anyhow::{Context, Result, ensure};

/// Runs a tool in place of this process.
pub(crate) fn exec(command: &mut Command) -> Result<ExitCode> {
    Err(command.exec()).with_context(|| cannot_start(command))
}

/// Runs a tool and returns its output. Its messages are shown only if it fails.
pub(crate) fn output(command: &mut Command) -> Result<String> {
    let output = command.output().with_context(|| cannot_start(command))?;
    let (program, messages) = (command.get_program(), String::from_utf8_lossy(&output.stderr));
    ensure!(output.status.success(), "{program:?} failed ({}):\n{messages}", output.status);
    Ok(String::from_utf8(output.stdout)?)
}

/// Asks a tool that may not be there.
pub(crate) fn ask(command: &mut Command) -> Option<String> {
    output(command.stdin(Stdio::null())).ok()
}

pub(crate) fn cannot_start(command: &Command) -> String {
    format!("cannot start {}", command.get_program().display())
}

/// Whether `arg` is one of these options. One that ends in `*` stands for all that start so.
pub(crate) fn is_one_of(arg: &OsStr, options: &str) -> bool {
    options.split_ascii_whitespace().any(|option| match option.strip_suffix('*') {
        Some(start) => arg.as_bytes().starts_with(start.as_bytes()),
        None => arg == option,
    })
}
