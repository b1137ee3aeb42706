//! `cargo xtask ebpf`: profiles an unmodified runtime from outside, with bpftrace.
//!
//! The method is that of "eWAPA" (Mao, Su, Shan and Li): probes on a runtime's functions and on its
//! syscalls. [`probes`] chooses the functions, [`script`] keeps the accounts in the kernel, and
//! [`view`] reads them back.

mod bpftrace;
mod check;
mod guest;
mod needs;
mod probes;
mod report;
mod script;
mod strace;
mod subject;
mod symbols;
mod syscall_names;
mod table;
mod view;

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

use anyhow::{Context, Result};
use clap::Parser;
use xtask::workspace::Workspace;

use self::bpftrace::Bpftrace;
use self::guest::Guest;
use self::probes::Probes;
use self::subject::Subject;
use self::syscall_names::SyscallNames;
use self::view::View;

/// The peer has no cache, so Thinwall has to compile too.
const THINWALL_RUN: &[&str] = &["run", "--no-cache"];

/// Profile a guest from outside with bpftrace, on Thinwall and on wasmtime-wasi
#[derive(Parser)]
#[command(bin_name = "cargo xtask ebpf")]
struct Options {
    /// Instead, check that `thinwall run --profile`, strace and eBPF count the same syscalls
    #[arg(long)]
    check: bool,
    /// Profile this binary, instead of building one in release mode
    #[arg(long, value_name = "BIN")]
    thinwall: Option<PathBuf>,
    /// Compare with this `wasi-peer` binary, instead of building one in release mode
    #[arg(long, value_name = "BIN")]
    peer: Option<PathBuf>,
    /// Let the guest read and change a directory, which it knows as GUEST
    #[arg(long, value_name = "HOST[::GUEST]", requires = "file_and_args")]
    dir: Vec<OsString>,
    /// Grant the Linux interface, and leave out the peer, which has none
    #[arg(long, requires = "file_and_args")]
    linux: bool,
    /// The module and its arguments, to run once on each runtime [default: 12,000 file operations]
    #[arg(value_names = ["FILE", "ARG"], num_args = 1.., trailing_var_arg = true)]
    file_and_args: Vec<OsString>,
}

fn main() -> ExitCode {
    let options = Options::parse();
    xtask::run(|workspace| run(workspace, &options))
}

fn run(workspace: &Workspace, options: &Options) -> Result<()> {
    // What is missing should be reported before a build that takes minutes.
    let bpftrace = needs::find(options.check)?;
    let guest = Guest::new(options)?;
    let names = SyscallNames::of_host()?;

    let subject = |name, given: Option<&Path>| match given {
        Some(binary) => Subject::copy(binary),
        None => Subject::copy(&workspace.release_binary(name)?),
    };
    let thinwall = subject("thinwall", options.thinwall.as_deref())?;
    if options.check {
        return check::run(&bpftrace, &thinwall, &guest, &names);
    }

    let mut runtimes = vec![("Thinwall", Probes::of_thinwall(&thinwall)?, thinwall, THINWALL_RUN)];
    if !options.linux {
        let peer = subject("wasi-peer", options.peer.as_deref())?;
        runtimes.push(("wasmtime-wasi", Probes::of_peer(&peer)?, peer, &["run"]));
    }
    let mut views = Vec::new();
    for (name, probes, subject, words) in runtimes {
        eprintln!("Tracing {name} with {} uprobes, which Linux is slow to remove", probes.count());
        let view = observe(&bpftrace, &subject, &probes, words, &guest, &names);
        views.push((name, view.with_context(|| format!("cannot profile {name}"))?));
    }
    print!("\n{}", report::render(&views, !options.linux));
    Ok(())
}

fn observe(
    bpftrace: &Bpftrace,
    subject: &Subject,
    probes: &Probes,
    words: &[&str],
    guest: &Guest,
    names: &SyscallNames,
) -> Result<View> {
    let tracing = bpftrace.attach(subject.dir(), &script::for_view(subject.name(), probes))?;
    guest.run(Command::new(subject.path()).args(words))?;
    View::new(&tracing.finish()?, probes, names)
}
