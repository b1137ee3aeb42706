//! The `thinwall` command.

mod bench;
mod boot;
mod bounds;
mod compile;
mod container;
mod destination;
mod environment;
mod export;
mod guest;
mod inspect;
mod interrupt;
mod invoke;
mod layers;
mod loading;
mod mounts;
mod pack;
mod progress;
mod reports;
mod run;
mod size;
mod snapshot;
mod status;
mod tools;

use std::env;
use std::io::{self, Write};
use std::process::ExitCode;

use clap::Parser;

use crate::status::CANNOT_START;

/// Runs WebAssembly programs on a thin, checked interface to Linux.
#[derive(Parser)]
#[command(name = "thinwall", version)]
enum Cli {
    Run(Box<run::Run>),
    Invoke(invoke::Invoke),
    Snapshot(Box<snapshot::Snapshot>),
    Boot(Box<boot::Boot>),
    Pack(pack::Pack),
    Compile(compile::Compile),
    Bench(bench::Bench),
    Inspect(inspect::Inspect),
    #[command(hide = true)]
    ContainerCompile(container::ContainerCompile),
    #[command(hide = true)]
    ContainerRun(container::ContainerRun),
    #[command(flatten)]
    Tool(tools::Tool),
}

fn main() -> ExitCode {
    // What follows a tool's name is not for clap.
    let tool = tools::Tool::try_parse_from(env::args_os().take(2));
    let parsed = tool.map(Cli::Tool).or_else(|_| Cli::try_parse());
    let outcome = interrupt::end_as_init().and_then(|()| match parsed {
        Ok(Cli::Tool(tool)) => tool.execute(env::args_os().skip(2).collect()),
        Ok(Cli::Run(run)) => run.execute(),
        Ok(Cli::Invoke(invoke)) => invoke.execute(),
        Ok(Cli::Snapshot(snapshot)) => snapshot.execute(),
        Ok(Cli::Boot(boot)) => boot.execute(),
        Ok(Cli::Pack(pack)) => pack.execute(),
        Ok(Cli::Compile(compile)) => compile.execute(),
        Ok(Cli::Bench(bench)) => bench.execute(),
        Ok(Cli::Inspect(inspect)) => inspect.execute(),
        Ok(Cli::ContainerCompile(compile)) => compile.execute(),
        Ok(Cli::ContainerRun(run)) => run.execute(),
        Err(usage) => {
            let _ = usage.print();
            // Not clap's 2, which a script would take for the guest's status.
            Ok(if usage.use_stderr() { CANNOT_START.into() } else { ExitCode::SUCCESS })
        }
    });
    outcome.unwrap_or_else(|error| {
        match error.downcast_ref() {
            // The library's message would name a method.
            Some(thinwall::Error::Precompiled { program, .. }) => {
                report(format_args!(
                    "{program} is precompiled; give the module that it was made from"
                ));
            }
            _ => report(format_args!("{error:#}")),
        }
        CANNOT_START.into()
    })
}

/// Prints a message to standard error. Unlike `eprintln!`, this does not panic when that is a
/// closed pipe.
fn report(message: impl std::fmt::Display) {
    let _ = writeln!(io::stderr(), "thinwall: {message}");
}
