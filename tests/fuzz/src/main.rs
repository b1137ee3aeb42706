//! Runs the target that `THINWALL_FUZZ` names: under libFuzzer, or else once on each file given.
#![cfg_attr(fuzzing, no_main)]

use std::sync::LazyLock;

use thinwall_fuzz::{TARGETS, Target};

static TARGET: LazyLock<Target> = LazyLock::new(|| {
    let name = std::env::var("THINWALL_FUZZ").unwrap_or_default();
    let found = TARGETS.iter().find(|(own, _)| *own == name);
    found.unwrap_or_else(|| panic!("set THINWALL_FUZZ to one of {:?}", TARGETS.map(|it| it.0))).1
});

#[cfg(fuzzing)]
libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let _ = TARGET(&mut arbitrary::Unstructured::new(bytes));
});

#[cfg(not(fuzzing))]
fn main() {
    for path in std::env::args_os().skip(1) {
        let outcome = TARGET(&mut arbitrary::Unstructured::new(&std::fs::read(&path).unwrap()));
        println!("{}: {outcome:?}", path.display());
    }
}
