//! Interpreters that are commands, and read a script from standard input.

use std::time::Duration;

use thinwall::{Command, Runtime, Stdio};
use thinwall_benches::Rounds;
use wasmtime_wasi::p2::pipe::{MemoryInputPipe, MemoryOutputPipe};
use wasmtime_wasi::{I32Exit, WasiCtxBuilder};

use crate::peer::Peer;

/// The manual's driver also seeds `random` again, and catches exceptions.
const SERVE_PYTHON: &str = "import json, os, sys
exec(sys.stdin.read()); sys.stdout.flush(); os._exit(0)";

pub(crate) const PYTHON_JSON: &str = "print(json.dumps({'sum': sum(json.loads('[1, 2, 3]'))}))";

/// Each prints how many milliseconds its work has taken.
pub(crate) const PYTHON_LOOP: &str = "import time; start = time.perf_counter()
sorted({str(n * n % 7919): n for n in range(100_000)})
print((time.perf_counter() - start) * 1e3)";
pub(crate) const JS_LOOP: &str = "const start = performance.now(), seen = new Map();
for (let n = 0; n < 200000; n++) seen.set(String(n * n % 7919), n);
print(performance.now() - start)";

pub(crate) struct Interpreter {
    args: &'static [&'static str],
    cold: Command,
    pub(crate) snapshot: Command,
    /// Cold, and from the same snapshot.
    peers: [Peer; 2],
}

pub(crate) fn python(wasm: &[u8]) -> Interpreter {
    Interpreter::new(wasm, &["python", "-c", SERVE_PYTHON])
}

pub(crate) fn quickjs(wasm: &[u8]) -> Interpreter {
    const SERVE: &str = "std.evalScript(std.in.readAsString()); std.out.flush(); std.exit(0)";
    Interpreter::new(wasm, &["qjs", "--std", "-e", SERVE])
}

fn answer(command: &Command, script: &str) -> String {
    let output = command.clone().stdin(Stdio::bytes(script)).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

impl Interpreter {
    fn new(wasm: &[u8], args: &'static [&'static str]) -> Self {
        let mut cold = Runtime::new().unwrap().load_bytes(wasm).unwrap().command();
        let snapshot = cold.arg0(args[0]).args(&args[1..]).share_random_state().snapshot().unwrap();
        let peers = [wasm, &snapshot.to_bytes().unwrap()].map(Peer::new);
        Self { args, cold, snapshot: snapshot.command(), peers }
    }

    fn contenders<A: FnMut() + 'static, B: FnMut() + 'static>(
        &self,
        ours: impl Fn(Command) -> A,
        theirs: impl Fn(Peer) -> B,
    ) -> [Box<dyn FnMut()>; 4] {
        let [cold, warm] = self.peers.clone().map(|peer| Box::new(theirs(peer)));
        [Box::new(ours(self.cold.clone())), cold, Box::new(ours(self.snapshot.clone())), warm]
    }

    /// Makes an instance and drops it, and runs none of the guest's code.
    pub(crate) fn instantiate(&self) -> [Box<dyn FnMut()>; 4] {
        let args = self.args;
        self.contenders(
            |command| move || drop(command.instantiate().unwrap()),
            |peer| move || drop(peer.instantiate(WasiCtxBuilder::new().args(args))),
        )
    }

    pub(crate) fn request(
        &self,
        script: &'static str,
        expected: &'static str,
    ) -> [Box<dyn FnMut()>; 4] {
        let args = self.args;
        let theirs = move |peer: &Peer| {
            let (mut wasi, output) = (WasiCtxBuilder::new(), MemoryOutputPipe::new(1 << 10));
            wasi.args(args).stdin(MemoryInputPipe::new(script)).stdout(output.clone());
            let (mut store, instance) = peer.instantiate(&mut wasi);
            let start = instance.get_typed_func::<(), ()>(&mut store, "_start").unwrap();
            assert!(start.call(&mut store, ()).unwrap_err().is::<I32Exit>());
            assert_eq!(output.contents(), expected);
        };
        self.contenders(
            |command| move || assert_eq!(answer(&command, script), expected),
            |peer| move || theirs(&peer),
        )
    }

    /// A row that compares the time of a script's work, by the guest's own clock.
    pub(crate) fn later(&self, name: &str, script: &str) -> [String; 4] {
        let times = Rounds::play(2, Duration::from_secs(6), |_, index| {
            answer([&self.cold, &self.snapshot][index], script).trim().parse::<f64>().unwrap()
        });
        let [cold, warm] = [0, 1].map(|index| format!("{:.1}", times.median(index, |&it| it)));
        [name.into(), cold, warm, format!("{:.2}", times.ratio(1, 0, |&it| it))]
    }
}
