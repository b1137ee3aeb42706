//! `cargo xtask docs`: prints docs/syscalls.md from the syscall table.

use std::fmt::Write;

use anyhow::{Result, bail};
use thinwall_abi::{Commands, Kind, Support, Syscall};
use xtask::workspace::Workspace;

use crate::generated::Mode;

const INTRO: &str = "\
# Syscalls

<!-- Generated from the table in crates/abi by `cargo xtask docs`. Edit the table, not this file. -->

A Linux guest makes a syscall by importing `SYS_<name>` from the module `wali`. Every name on this
page links, so a program runs as long as it can do without the calls that fail.
`thinwall inspect FILE` shows which of them a module can reach.
";

const SUPPORTED: &str = "
## Supported

A *direct* call goes to Linux once its descriptors and pointers are checked and translated. A
*handled* call has code or state of its own in Thinwall. A legacy call is carried out *as* its
modern form, which is also what layers see, and shares that form's caveat. A guest under
`Isolation::Thread` is *in a shared process*, and one under `Isolation::Process` in its own.
The latter is *unrestricted* if it has neither mounts nor layers.
Linux alone then decides what its privileges allow.

| Syscall | How | Caveat |
|---|---|---|
";

const REFUSED: &str = "
## Refused

| Syscalls | Error | Reason |
|---|---|---|
";

const COMMANDS: &str = "
## Commands

Some syscalls take a command that decides what their other arguments mean. A command that is not
listed here never reaches Linux, and a refused one fails with the error beside it, unless the guest has
a process of its own.

| Syscall | Commands | Refused | Any other |
|---|---|---|---|
";

pub(crate) fn run(workspace: &Workspace, mode: Mode) -> Result<()> {
    mode.apply(&workspace.root.join("docs/syscalls.md"), page()?.as_bytes(), "docs")
}

fn page() -> Result<String> {
    let mut syscalls = Syscall::ALL.to_vec();
    syscalls.sort_by_key(|syscall| syscall.name());

    let (mut supported, mut refused, mut commands) = (vec![], vec![], vec![]);
    for syscall in syscalls {
        let how = match syscall.support() {
            Support::Direct => "direct".to_owned(),
            Support::OwnProcess => "direct in its own process, or else `EPERM`".to_owned(),
            Support::Handled => "handled".to_owned(),
            Support::Alias(modern, _) | Support::Converted(modern) => format!("as `{modern}`"),
            Support::Refused(errno, reason) => {
                refused.push((code(syscall), format!("`{errno}` | {}", cell(reason))));
                continue;
            }
            other => bail!("the page has no place for {syscall}, which is {other:?}"),
        };
        let caveat = cell(syscall.caveat().unwrap_or_default());
        supported.push(format!("| `{syscall}` | {how} | {caveat} |\n"));
        command_rows(&code(syscall), syscall.kinds(), &mut commands);
    }

    let mut page = INTRO.to_owned();
    writeln!(
        page,
        "\nOf {} syscalls, {} are [supported](#supported) and {} are [refused](#refused).",
        Syscall::ALL.len(),
        supported.len(),
        refused.len(),
    )?;
    page += SUPPORTED;
    page += &supported.concat();
    page += REFUSED;
    page += &merge(refused);
    page += COMMANDS;
    page += &merge(commands);
    Ok(page)
}

/// Adds a row for each set of commands among these parameters, and for the sets nested in those.
fn command_rows(owner: &str, kinds: &[Kind], rows: &mut Vec<(String, String)>) {
    for kind in kinds {
        let Kind::Command(commands) = kind else { continue };
        rows.push((owner.to_owned(), command_cells(commands)));
        for command in commands.all() {
            command_rows(&format!("{owner} at `{}`", command.name()), command.kinds(), rows);
        }
    }
}

fn command_cells(commands: &Commands) -> String {
    let (mut allowed, mut refused) = (vec![], vec![]);
    for command in commands.all() {
        match command.refused() {
            None => allowed.push(code(command.name())),
            Some(errno) => refused.push(format!("`{}` (`{errno}`)", command.name())),
        }
    }
    format!("{} | {} | `{}`", allowed.join(", "), refused.join(", "), commands.unknown())
}

/// Prints table rows, given as the first cell and the rest. Rows with the same rest become one.
fn merge(rows: Vec<(String, String)>) -> String {
    let mut merged: Vec<(String, String)> = vec![];
    for (first, rest) in rows {
        match merged.iter_mut().find(|(_, known)| *known == rest) {
            Some((firsts, _)) => *firsts += &format!(", {first}"),
            None => merged.push((first, rest)),
        }
    }
    merged.iter().map(|(firsts, rest)| format!("| {firsts} | {rest} |\n")).collect()
}

fn code(name: impl std::fmt::Display) -> String {
    format!("`{name}`")
}

/// Escapes text for a table, where a bar would end the cell even inside backticks.
fn cell(text: &str) -> String {
    text.replace('|', "\\|")
}
