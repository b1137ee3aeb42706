//! `spec BACKEND BOUNDS SCRIPT...` runs `.wast` scripts on one back end, under one bounds-check strategy.
//!
//! It prints how many commands passed, and how many were skipped for each
//! reason. `cargo xtask conformance --spec PATH` builds it and picks the scripts.

mod script;
mod unfold;
mod values;

use std::collections::BTreeMap;
use std::env;
use std::path::Path;
use std::process::ExitCode;

use thinwall::wasmtime::{Result, bail};
use thinwall::{Backend, Bounds};
use thinwall_test_translated::Compiler;

/// What every script runs on.
struct Host {
    backend: Backend,
    compiler: Compiler,
}

impl Host {
    fn checks_bounds(&self) -> bool {
        !matches!(self.compiler.memories.bounds(), Bounds::None | Bounds::Clamp)
    }
}

#[derive(Default)]
struct Tally {
    passed: usize,
    failed: usize,
    skipped: BTreeMap<&'static str, usize>,
}

fn main() -> Result<ExitCode> {
    let mut args = env::args().skip(1);
    let (Some(backend), Some(bounds)) = (args.next(), args.next()) else {
        bail!("usage: spec BACKEND BOUNDS SCRIPT...")
    };
    let backend = backend.parse()?;
    let mut host = Host { backend, compiler: Compiler::new(backend, bounds.parse()?)? };

    let mut tally = Tally::default();
    for path in args {
        script::run(&mut host, Path::new(&path), &mut tally)?;
    }
    println!("{} commands passed, {} failed", tally.passed, tally.failed);
    for (reason, count) in &tally.skipped {
        println!("{count} skipped: {reason}");
    }
    Ok(if tally.failed == 0 && tally.passed > 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
