//! A bulk instruction that is split must do what it does whole on stock Wasmtime.

mod common;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use thinwall_rewrite::Rewriter;
use wasmtime::{Instance, Module, Store, Trap};

const MIB: u32 = 1 << 20;

static MODULES: std::sync::LazyLock<[Module; 2]> = std::sync::LazyLock::new(|| {
    let functions = ["memory.fill", "memory.copy", "memory.copy 0 1", "memory.init 0"].map(|it| {
        format!(r#"(func (export "{it}") (param i32 i32 i32) ({it} (local.get 0) (local.get 1) (local.get 2)))"#)
    });
    let text = format!(
        r#"(module (memory (export "memory") 64) (memory (export "other") 48) (data "{}") {}
            (func (export "drop") (data.drop 0)))"#,
        "abcdefg".repeat(3 * MIB as usize / 7),
        functions.concat()
    );
    let wasm = wat::parse_str(text).unwrap();
    [Rewriter::new().rewrite(&wasm).unwrap(), wasm]
        .map(|it| Module::new(&common::ENGINE, it).unwrap())
});

fn run(
    module: &Module,
    name: &str,
    operands: (u32, u32, u32),
    drops: bool,
) -> (Option<Trap>, Vec<u8>) {
    let mut store = Store::new(&common::ENGINE, ());
    let instance = Instance::new(&mut store, module, &[]).unwrap();
    let memories = ["memory", "other"].map(|name| instance.get_memory(&mut store, name).unwrap());
    for (memory, period) in memories.into_iter().zip([251, 241]) {
        let pattern =
            Vec::from_iter(1..=period).repeat(memory.data_size(&store) / usize::from(period));
        memory.write(&mut store, 0, &pattern).unwrap();
    }
    if drops {
        instance
            .get_typed_func::<(), ()>(&mut store, "drop")
            .unwrap()
            .call(&mut store, ())
            .unwrap();
    }
    let function = instance.get_typed_func::<_, ()>(&mut store, name).unwrap();
    let trap = function.call(&mut store, operands).err().map(|error| error.downcast().unwrap());
    (trap, memories[0].data(&store).to_vec())
}

/// At or beside a multiple of the size of a piece, or where it would wrap around.
fn near(pieces: std::ops::Range<u32>) -> impl Strategy<Value = u32> {
    (pieces, prop_oneof![3 => 0..3, 1 => -2..0, 1 => 0..99_999])
        .prop_map(|(pieces, offset)| (pieces * MIB).wrapping_add_signed(offset))
}

proptest! {
    #![proptest_config(Config {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        cases: 300,
        ..Config::default()
    })]

    #[test]
    fn the_memory_and_the_trap_are_the_same(
        name in prop::sample::select(&["memory.fill", "memory.copy", "memory.copy 0 1", "memory.init 0"][..]),
        operands in (near(0..3), near(0..2), near(1..4)),
        drops in prop::bool::weighted(0.2),
    ) {
        let [split, whole] = MODULES.each_ref().map(|module| run(module, name, operands, drops));
        prop_assert_eq!(split.0, whole.0);
        prop_assert!(split.1 == whole.1);
    }
}
