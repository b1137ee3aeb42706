//! Running the tools, and reading their arguments.

use std::ffi::{OsStr, OsString};
use std::fs;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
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

/// Replaces each `@FILE` by the arguments in that file. As in GCC, it stays if there is no such file.
pub(crate) fn expand_files(args: Vec<OsString>) -> impl Iterator<Item = OsString> {
    let read = |arg: &OsStr| {
        let path = OsStr::from_bytes(arg.as_bytes().strip_prefix(b"@")?);
        Some(
            shlex::bytes::split(&fs::read(path).ok()?)?
                .into_iter()
                .map(OsString::from_vec)
                .collect(),
        )
    };
    args.into_iter().flat_map(move |arg| read(&arg).unwrap_or_else(|| vec![arg]))
}

/// Whether `arg` is one of these options. One that ends in `*` stands for all that start so.
pub(crate) fn is_one_of(arg: &OsStr, options: &str) -> bool {
    options.split_ascii_whitespace().any(|option| match option.strip_suffix('*') {
        Some(start) => arg.as_bytes().starts_with(start.as_bytes()),
        None => arg == option,
    })
}
