//! `spec BOUNDS SCRIPT...` runs `.wast` scripts under one bounds-check strategy.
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

use thinwall::memory::{Bounds, Memories};
use thinwall::wasmtime::{Config, Engine, Result, format_err};

/// What every script runs on.
struct Host {
    memories: Memories,
    engine: Engine,
}

impl Host {
    fn checks_bounds(&self) -> bool {
        !matches!(self.memories.bounds(), Bounds::None | Bounds::Clamp)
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
    let bounds = args.next().ok_or_else(|| format_err!("usage: spec BOUNDS SCRIPT..."))?.parse()?;
    let mut config = Config::new();
    config.shared_memory(true);
    let memories = Memories::builder().bounds(bounds).configure(&mut config)?;
    let host = Host { memories, engine: Engine::new(&config)? };

    let mut tally = Tally::default();
    for path in args {
        script::run(&host, Path::new(&path), &mut tally)?;
    }
    println!("{} commands passed, {} failed", tally.passed, tally.failed);
    for (reason, count) in &tally.skipped {
        println!("{count} skipped: {reason}");
    }
    Ok(if tally.failed == 0 && tally.passed > 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
