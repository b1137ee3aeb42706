//! The strategies that trap, used without `Memories::compile`, beside stock Wasmtime.

use thinwall_memory::{Bounds, Memories};
use wasmtime::{Config, Engine, Instance, Module, Store, Trap};

/// What a fixed series of loads, stores and growths does to a memory of this type.
fn outcomes(bounds: Option<Bounds>, memory: &str) -> Vec<Result<i32, Trap>> {
    let mut config = Config::new();
    config.shared_memory(true).wasm_custom_page_sizes(true);
    if let Some(bounds) = bounds {
        Memories::builder().bounds(bounds).configure(&mut config).unwrap();
    }
    let engine = Engine::new(&config).unwrap();
    let wat = format!(
        r#"(module (memory {memory}) (data (i32.const 0) "seed")
            (func (export "load") (param i32) (result i32) (i32.load (local.get 0)))
            (func (export "far") (param i32) (result i32) (i32.load offset=0xffffffff (local.get 0)))
            (func (export "store") (param i32) (result i32)
                (i32.store8 (local.get 0) (i32.const 9)) (i32.load8_u (local.get 0)))
            (func (export "grow") (param i32) (result i32) (memory.grow (local.get 0))))"#
    );
    let module = Module::new(&engine, wat::parse_str(wat).unwrap()).unwrap();
    let mut store = Store::new(&engine, ());
    let instance = Instance::new(&mut store, &module, &[]).unwrap();
    let mut call = |name, arg| {
        let function = instance.get_typed_func::<i32, i32>(&mut store, name).unwrap();
        function.call(&mut store, arg).map_err(|error| error.downcast().unwrap())
    };

    let mut outcomes = Vec::new();
    for growth in [0, 1, 1, 1] {
        outcomes.push(call("grow", growth));
        for edge in [0, 4, 0x1_0000, 0x2_0000, 0x3_0000, i32::MIN] {
            for address in (-4..2).map(|step| edge.wrapping_add(step)) {
                outcomes.extend(["load", "far", "store"].map(|name| call(name, address)));
            }
        }
    }
    outcomes
}

#[test]
fn every_kind_of_memory_behaves_as_on_stock_wasmtime() {
    for memory in ["1", "1 3", "1 3 shared", "4 4 (pagesize 1)", "4 9 (pagesize 1)"] {
        let stock = outcomes(None, memory);
        assert!(stock.contains(&Err(Trap::MemoryOutOfBounds)) && stock.contains(&Ok(9)));
        for bounds in [Bounds::Trap, Bounds::Mprotect, Bounds::Uffd] {
            assert_eq!(outcomes(Some(bounds), memory), stock, "{bounds}, (memory {memory})");
        }
    }
}
