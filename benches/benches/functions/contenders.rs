//! The ways to call a function. Each checks its answer.
#![expect(unsafe_code, reason = "loads the native code that it has just compiled")]

use std::hint::black_box;
use std::time::Duration;

use thinwall::functions::Function;
use thinwall::{Backend, Command, Cpu, Runtime, Target};
use wasmtime::Module;

use crate::load::{Load, multiply};
use crate::peer::{self, Peer};

pub(crate) type Call<'a> = Box<dyn Fn() + Sync + 'a>;

/// The first is the baseline, `rustc` needs precompiled code, and `native` a matrix.
pub(crate) const NAMES: [&str; 6] =
    ["pooling", "pooling, presized", "thinwall", "deadline", "rustc", "native"];

/// The places in [`NAMES`] of Wasmtime at its best, and of Thinwall with its defaults.
pub(crate) const PRESIZED: usize = 1;
pub(crate) const THINWALL: usize = 2;

/// How much is ready before a call.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Start {
    /// The function is loaded and linked.
    Hot,
    /// There is a runtime, and precompiled code in memory.
    Cold,
    /// There is only the module.
    OneShot,
}

impl Start {
    pub(crate) const ALL: [(Self, &str); 3] =
        [(Self::Hot, "hot"), (Self::Cold, "cold"), (Self::OneShot, "one-shot")];

    pub(crate) fn contenders(self, load: &Load) -> Vec<Call<'_>> {
        let (presized, initial) = peer::presize(&load.wasm);
        let mut all = vec![
            self.pooling(load, load.wasm.clone(), initial),
            self.pooling(load, presized, initial),
            self.thinwall(load, Backend::Cranelift, |command| command),
            self.thinwall(load, Backend::Cranelift, |command| {
                command.timeout(Duration::from_secs(10))
            }),
        ];
        if self != Self::OneShot {
            all.push(self.thinwall(load, Backend::Rustc, |command| command));
        }
        if let (Self::Hot, Some(matrix)) = (self, &load.matrix) {
            all.push(Box::new(|| drop(black_box(multiply(black_box(matrix))))));
        }
        all
    }

    fn pooling(self, load: &Load, wasm: Vec<u8>, initial: u64) -> Call<'_> {
        let call =
            |peer: &Peer| assert!(peer.invoke(load.inputs[0].items()[0].data()) == load.output);
        let module = Module::new(&peer::engine(), &wasm).unwrap();
        let (hot, code) = (Peer::new(&module, initial), module.serialize().unwrap());
        Box::new(move || match self {
            Self::Hot => call(&hot),
            // SAFETY: this engine has made the code.
            Self::Cold => call(&Peer::new(
                &unsafe { Module::deserialize(module.engine(), &code) }.unwrap(),
                initial,
            )),
            Self::OneShot => {
                call(&Peer::new(&Module::new(&peer::engine(), &wasm).unwrap(), initial))
            }
        })
    }

    fn thinwall(
        self,
        load: &Load,
        backend: Backend,
        adjust: fn(&mut Command) -> &mut Command,
    ) -> Call<'_> {
        let call = |it: &Function| {
            assert!(it.invoke(&load.inputs).unwrap()[0].items()[0].data() == load.output)
        };
        let function = move |program: thinwall::Program| {
            adjust(&mut program.command()).function([""]).unwrap()
        };
        let options = Runtime::builder();
        let runtime = options.build().unwrap();
        let target = Target::default().cpu(Cpu::Native).backend(backend);
        let code = options.precompile_bytes(&target, &load.wasm).unwrap();
        // SAFETY: the code has been compiled just above.
        let cold = move || function(unsafe { runtime.load_precompiled_bytes(&code) }.unwrap());
        let hot = cold();
        Box::new(move || match self {
            Self::Hot => call(&hot),
            Self::Cold => call(&cold()),
            Self::OneShot => {
                call(&function(options.build().unwrap().load_bytes(&load.wasm).unwrap()))
            }
        })
    }
}
