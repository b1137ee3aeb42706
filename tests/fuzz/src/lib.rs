//! What `cargo xtask fuzz` throws its inputs at. A target panics if it finds a fault.

mod behaviour;
mod function;
mod fusing;
mod legacy;
mod modules;
mod parsers;
mod player;
mod resolver;
mod snapshot;
mod stopping;
mod syscalls;
mod translated;
mod wasi;

use std::sync::LazyLock;

use arbitrary::{Result, Unstructured};
use thinwall::Runtime;

/// Returns an error if the input was of no use.
pub type Target = fn(&mut Unstructured<'_>) -> Result<()>;

/// By name.
pub const TARGETS: [(&str, Target); 13] = [
    ("passes", modules::passes),
    ("behaviour", behaviour::run),
    ("fusing", fusing::run),
    ("legacy", legacy::run),
    ("snapshot", snapshot::run),
    ("stopping", stopping::run),
    ("syscalls", syscalls::run),
    ("wasi", wasi::run),
    ("wasip2", wasi::run_component),
    ("resolver", resolver::run),
    ("function", function::run),
    ("tar", parsers::tar),
    ("text", parsers::text),
];

static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());

const USELESS: Result<()> = Err(arbitrary::Error::IncorrectFormat);

#[cfg(test)]
mod tests {
    use proptest::prelude::Rng;
    use proptest::test_runner::TestRunner;
    use thinwall_tests::{seeded, unprivileged};

    use super::*;

    #[test]
    fn each_target_gets_through_some_input() {
        unprivileged(|_| {
            let mut runner = TestRunner::new(seeded(1));
            for (name, target) in TARGETS {
                // This user may have no rustc, and what needs that has a test of its own.
                let target = if name == "behaviour" { behaviour::rewritten } else { target };
                let mut noise = |_| {
                    let mut bytes = vec![0; 2000];
                    runner.rng().fill_bytes(&mut bytes);
                    bytes
                };
                let mut inputs = Vec::from_iter((0..30).map(&mut noise));
                inputs.extend([
                    vec![0; 2000],
                    include_bytes!("../../tests/layers/policy-1.toml").into(),
                ]);
                let used =
                    inputs.iter().filter(|bytes| target(&mut Unstructured::new(bytes)).is_ok());
                assert!(used.count() > 0, "{name} had no use for any input");
            }
        });
    }
}
