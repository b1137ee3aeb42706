//! `thinwall inspect`.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use thinwall::abi::{IMPORT_PREFIX, MODULE, Support};
use thinwall::inspect::{Item, Kind, Provision};
use thinwall::{Errno, Inspection};

use crate::loading;

/// Options that grant something, what they are for, and the imports of WASI that can use it. A
/// snapshot has settled the first two.
const GRANTS: [(&str, &str, &[&str]); 5] = [
    ("--dir or another mount", "files", &["fd_prestat_get", "path_open", "get-directories"]),
    ("--env", "variables", &["environ_get", "get-environment"]),
    (
        "--net CIDR",
        "sockets",
        &["sock_open", "sock_open_v2", "create-tcp-socket", "create-udp-socket"],
    ),
    ("--net HOSTNAME", "the addresses of hosts", &["sock_getaddrinfo", "resolve-addresses"]),
    ("--tcplisten", "listening sockets", &["sock_accept", "sock_accept_v2"]),
];

/// Says what a file is, what it imports and exports, what it needs granted, and whether it will run.
#[derive(clap::Args)]
pub(crate) struct Inspect {
    #[command(flatten)]
    limits: loading::Limits,

    /// The module or the component, in binary or as text
    file: PathBuf,
}

impl Inspect {
    pub(crate) fn execute(self) -> Result<ExitCode> {
        let inspection = self.limits.builder().inspect(&self.file)?;
        let mut report = match inspection.kind() {
            Kind::Precompiled(_) => Vec::new(),
            Kind::Linux => [syscalls(&inspection), items(&inspection)].concat(),
            _ => items(&inspection),
        };
        // The lists can be long, so this comes last, where a terminal still shows it.
        report.push(summary(&inspection));
        match io::stdout().write_all(report.join("\n").as_bytes()) {
            Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
            _ => Ok(ExitCode::SUCCESS),
        }
    }
}

fn syscalls(inspection: &Inspection) -> Vec<String> {
    let (mut supported, mut unsupported) = (Vec::new(), Vec::new());
    let mut refuse = |name: &str, errno: Errno, reason: &str| {
        unsupported.push(format!("{name:<20} {errno}: {reason}"));
    };
    for syscall in inspection.syscalls().iter() {
        match syscall.support() {
            Support::Refused(errno, reason) => refuse(syscall.name(), errno, reason),
            _ => supported.push(syscall.name().to_owned()),
        }
    }
    for name in inspection.other_imports().filter_map(syscall_name) {
        refuse(&name.escape_debug().to_string(), Errno::ENOSYS, "unknown");
    }
    vec![
        format!("Supported syscalls: {}\n{}", supported.len(), words(supported, "  ")),
        lines("Unsupported syscalls", unsupported),
    ]
}

fn syscall_name<'a>((module, name): (&str, &'a str)) -> Option<&'a str> {
    name.strip_prefix(IMPORT_PREFIX).filter(|_| module == MODULE)
}

/// The other imports, and the exports. What the user has to provide or to call has its type.
fn items(inspection: &Inspection) -> Vec<String> {
    let with = |provisions: &'static [Provision]| {
        inspection.imports().iter().filter(|import| {
            provisions.contains(&import.provision())
                && syscall_name((import.module(), import.name())).is_none()
        })
    };
    let typed = |item: &Item| format!("{item}: {}", item.ty());
    let missing = with(&[Provision::Missing, Provision::Mistyped]).map(typed).collect();
    let sections = [
        by_module("Imports that Thinwall provides", with(&[Provision::Provided])),
        by_module(
            "Imports that Thinwall lacks, whose calls are refused",
            with(&[Provision::Refused]),
        ),
        lines("Imports that a host has to provide", missing),
        lines("Exports", inspection.exports().iter().map(typed).collect()),
    ];
    sections.into_iter().filter(|section| !section.ends_with(": 0\n")).collect()
}

fn summary(inspection: &Inspection) -> String {
    let role = if inspection.is_command() { "a command" } else { "a library or a plug-in" };
    let (what, how) = match inspection.kind() {
        Kind::Wasi => (format!("a module for WASI preview 1, and {role}"), "run".into()),
        Kind::WasiThreads => {
            (format!("a module for WASI preview 1 with threads, and {role}"), "run".into())
        }
        Kind::Component => (format!("a component, and {role}"), "run".into()),
        Kind::Linux => {
            (format!("a module for the Linux interface, and {role}"), "run --linux".into())
        }
        Kind::Function => ("a pure function".into(), "invoke".into()),
        Kind::Layer => ("a layer".into(), "run --layer".into()),
        Kind::Precompiled(label) => {
            let bounds = label.iter().find(|(key, _)| key == "bounds").map_or("", |it| &it.1);
            let label = label.iter().map(|(key, value)| format!("\n  {key}: {value}"));
            let what = format!("precompiled code, for{}", String::from_iter(label));
            (what, format!("run --allow-precompiled --bounds {bounds}"))
        }
        _ => (format!("a module that uses neither WASI nor Linux, and {role}"), "run".into()),
    };
    let mut text = format!("It is {what}\n");

    let is_used = |names: &[&str]| {
        let provided = |import: &&Item| import.provision() == Provision::Provided;
        inspection.imports().iter().filter(provided).any(|import| names.contains(&import.name()))
    };
    if *inspection.kind() == Kind::Linux {
        text += "It needs --linux, and can then do whatever your user can\n";
    }
    let mut grants = &GRANTS[..];
    if let Some(mounts) = inspection.snapshot_mounts() {
        text += &format!(
            "It is a snapshot, which has its arguments and variables, and needs the mounts {mounts:?}\n"
        );
        grants = &GRANTS[2..];
    }
    for (options, purpose, _) in grants.iter().filter(|(.., names)| is_used(names)) {
        text += &format!("It can use {purpose}, which it gets only with {options}\n");
    }

    let has_entry =
        inspection.is_command() || matches!(inspection.kind(), Kind::Layer | Kind::Precompiled(_));
    text + &match inspection.problem() {
        Some(problem) => format!("It will not run by itself: {problem}\n"),
        None if has_entry => format!("It will run, with `thinwall {how}`\n"),
        None if matches!(inspection.kind(), Kind::Plain | Kind::Wasi | Kind::WasiThreads) => {
            "It will run with `thinwall run --invoke EXPORT`, or in a Rust program that calls its \
             exports; it has no entry point\n"
                .into()
        }
        None => {
            "It will run in a Rust program that calls its exports; it has no entry point\n".into()
        }
    }
}

/// A heading with a count, and the items in order, each on a line.
fn lines(heading: &str, mut items: Vec<String>) -> String {
    items.sort();
    items
        .iter()
        .fold(format!("{heading}: {}\n", items.len()), |text, item| text + "  " + item + "\n")
}

/// A heading with a count, and each module with its names.
fn by_module<'a>(heading: &str, items: impl Iterator<Item = &'a Item>) -> String {
    let (mut modules, mut count) = (BTreeMap::<_, Vec<_>>::new(), 0);
    for item in items {
        modules.entry(item.module()).or_default().push(item.name().escape_debug().to_string());
        count += 1;
    }
    modules.into_iter().fold(format!("{heading}: {count}\n"), |text, (module, names)| {
        text + &format!("  {}\n{}", module.escape_debug(), words(names, "    "))
    })
}

/// The words in order, in lines of about 80 columns.
fn words(mut words: Vec<String>, indent: &str) -> String {
    words.sort();
    let mut lines = Vec::<String>::new();
    for word in words {
        match lines.last_mut().filter(|line| line.len() + word.len() < 80) {
            Some(line) => *line += &format!(" {word}"),
            None => lines.push(format!("{indent}{word}")),
        }
    }
    lines.into_iter().map(|line| line + "\n").collect()
}
