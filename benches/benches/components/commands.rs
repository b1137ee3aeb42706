//! The whole life of a command: a small one, and Python.

use std::cell::LazyCell;
use std::fs;
use std::path::Path;
use std::time::Instant;

use criterion::Criterion;
use thinwall::{Mount, Program, Runtime, Stdio};
use thinwall_benches::{Rounds, Table, race};
use wasmtime::Engine;
use wasmtime_wasi::FsPerms;

use crate::COMPONENT;
use crate::peer::{Peer, pooling_engine};

/// The first is the baseline.
const CONTENDERS: [&str; 3] = ["wasmtime-wasi", "wasmtime-wasi-pooling", "thinwall"];

/// Where `cargo xtask conformance --componentize` leaves it. It runs its first argument.
const PYTHON: &str = concat!(env!("CARGO_TARGET_TMPDIR"), "/../componentize/apps/python.wasm");

const SCRIPTS: [(&str, &str); 3] = [
    ("python-pass", "pass"),
    ("python-compute", "assert sum(n * n % 7 for n in range(70_000)) == 140_000"),
    (
        "python-files",
        "import os
for n in range(100):
    with open(f'/{n}', 'wb') as file: file.write(bytes(10_000))
for name in os.listdir('/'):
    with open('/' + name, 'rb') as file: assert len(file.read()) == 10_000
    os.remove('/' + name)",
    ),
];

enum Compiled {
    Peer(Peer),
    Thinwall(Program),
}

impl Compiled {
    fn new(contender: usize, wasm: &[u8]) -> Self {
        match contender {
            0 => Self::Peer(Peer::new(&Engine::default(), wasm)),
            1 => Self::Peer(Peer::new(&pooling_engine(), wasm)),
            _ => Self::Thinwall(Runtime::new().unwrap().load_bytes(wasm).unwrap()),
        }
    }

    /// Runs it so many times with null streams, and with any script and its folder.
    fn run(&self, count: u32, script: Option<(&str, &Path)>) {
        match self {
            Self::Peer(peer) => (0..count).for_each(|_| {
                peer.run(|wasi| {
                    if let Some((script, folder)) = script {
                        wasi.args(&["python", script]);
                        wasi.preopened_dir(folder, "/", FsPerms::ReadWrite).unwrap();
                    }
                });
            }),
            Self::Thinwall(program) => {
                let mut command = program.command();
                command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
                if let Some((script, folder)) = script {
                    command.arg(script).mount(Mount::dir(folder, "/"));
                }
                (0..count).for_each(|_| assert_eq!(command.status().unwrap().code(), Some(0)));
            }
        }
    }
}

pub(crate) fn small(criterion: &mut Criterion, complete: &mut bool) -> Table {
    let compiled = [0, 1, 2].map(|index| LazyCell::new(move || Compiled::new(index, COMPONENT)));
    let mut table = Table::new("components-start", ["Embedding", "µs", "Ratio"]);
    let run = |index: usize, count| compiled[index].run(count, None);
    let Some(times) = race(criterion, "start", &CONTENDERS, run) else {
        *complete = false;
        return table;
    };
    for (index, name) in CONTENDERS.into_iter().enumerate() {
        let micros = format!("{:.1}", times.median(index, |&time| time) / 1e3);
        table.push([name.to_owned(), micros, format!("{:.2}", times.ratio(index, 0, |&it| it))]);
    }
    table
}

pub(crate) fn python(criterion: &mut Criterion, complete: &mut bool) -> Table {
    let times = CONTENDERS.map(|name| format!("{name}, ms"));
    let header = ["Load".to_owned()].into_iter().chain(times).chain(["Ratio".to_owned()]);
    let mut table = Table::new("components-python", header);
    let Ok(wasm) = &fs::read(PYTHON) else {
        println!("Skipping Python, which `cargo xtask conformance --componentize` builds.");
        return table;
    };
    let compiled = [0, 1, 2].map(|index| {
        LazyCell::new(move || {
            let start = Instant::now();
            (Compiled::new(index, wasm), start.elapsed().as_secs_f64() * 1e9)
        })
    });
    let mut push = |name: &str, times: &Rounds<f64>| {
        let millis = [0, 1, 2].map(|index| format!("{:.2}", times.median(index, |&it| it) / 1e6));
        let ratio = format!("{:.2}", times.ratio(2, 0, |&time| time));
        table.push([name.to_owned()].into_iter().chain(millis).chain([ratio]));
    };

    let folder = tempfile::tempdir().unwrap();
    for (name, script) in SCRIPTS {
        let run = |index: usize, count| compiled[index].0.run(count, Some((script, folder.path())));
        match race(criterion, name, &CONTENDERS, run) {
            Some(times) => push(name, &times),
            None => *complete = false,
        }
    }
    if *complete {
        push("python-compile", &Rounds::once(compiled.iter().map(|it| it.1).collect()));
    }
    table
}
