//! The back ends that use rustc run guests as Cranelift does.
#![expect(unsafe_code, reason = "loads native code")]

mod components;
mod guests;
mod refusals;
mod running;

use std::sync::LazyLock;

use thinwall::{Backend, Bounds, Program, Runtime, RuntimeBuilder, Target};

const TRANSLATED: [Backend; 2] = [Backend::Rustc, Backend::SafeRust];

fn compile(options: &RuntimeBuilder, backend: Backend, module: impl AsRef<[u8]>) -> Vec<u8> {
    options.precompile_bytes(&Target::default().backend(backend), module).unwrap()
}

fn load(options: &RuntimeBuilder, code: &[u8]) -> Program {
    // SAFETY: these tests have compiled the code.
    unsafe { options.build().unwrap().load_precompiled_bytes(code) }.unwrap()
}

/// The module on both back ends, with the default options.
fn on_both(module: impl AsRef<[u8]>) -> [Program; 2] {
    let options = Runtime::builder();
    TRANSLATED.map(|backend| load(&options, &compile(&options, backend, &module)))
}

const REACTOR: &str = include_str!("reactor.wat");

/// The options and the code of [`REACTOR`], for each back end and each strategy that it has.
static BUILDS: LazyLock<Vec<(RuntimeBuilder, Vec<u8>)>> = LazyLock::new(|| {
    let all = [
        (Backend::Rustc, Bounds::Mprotect),
        (Backend::Rustc, Bounds::Uffd),
        (Backend::SafeRust, Bounds::Mprotect),
        (Backend::SafeRust, Bounds::Trap),
    ];
    let available = all.into_iter().filter(|it| thinwall_tests::strategies().contains(&it.1));
    let build = |(backend, bounds)| {
        let options = Runtime::builder().bounds(bounds).clone();
        let code = compile(&options, backend, REACTOR);
        (options, code)
    };
    available.map(build).collect()
});
