//! A component that is fused into one module does what it does on Wasmtime's component runtime.

mod composed;
mod linking;
mod refusals;
mod strings;

use std::sync::LazyLock;

use thinwall::Runtime;
use thinwall::wasmtime::component::{Component, Instance, Linker};
use thinwall::wasmtime::{Engine, Store};

static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());
static STOCK: LazyLock<Engine> = LazyLock::new(Engine::default);

fn compile_on_stock(text: &str) -> Component {
    Component::new(&STOCK, wat::parse_str(text).unwrap()).unwrap()
}

/// Instantiates a component that imports nothing.
fn instantiate_on_stock(component: &Component) -> (Store<()>, Instance) {
    let mut store = Store::new(&STOCK, ());
    let instance = Linker::new(&STOCK).instantiate(&mut store, component).unwrap();
    (store, instance)
}
