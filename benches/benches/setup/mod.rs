//! One way to run a module, whether Thinwall or Wasmtime provides its memory.

use thinwall::memory::{Linked, Memories};
use wasmtime::{Config, Engine, Instance, InstancePre, Linker, Module, Store};

/// A compiled module that has no imports, in an engine of its own.
pub(crate) struct Setup {
    engine: Engine,
    module: Ready,
}

enum Ready {
    Wasmtime(InstancePre<()>),
    Thinwall(Linked<()>),
}

impl Setup {
    /// `memories` is what configured `config`, unless Wasmtime is to use its own allocator.
    pub(crate) fn new(config: &Config, memories: Option<Memories>, wasm: &[u8]) -> Self {
        let engine = Engine::new(config).unwrap();
        let linker = Linker::new(&engine);
        let module = match memories {
            Some(memories) => {
                Ready::Thinwall(memories.compile(&engine, wasm).unwrap().link(&linker).unwrap())
            }
            None => {
                let module = Module::new(&engine, wasm).unwrap();
                Ready::Wasmtime(linker.instantiate_pre(&module).unwrap())
            }
        };
        Self { engine, module }
    }

    pub(crate) fn instantiate(&self) -> (Store<()>, Instance) {
        let mut store = Store::new(&self.engine, ());
        let instance = match &self.module {
            Ready::Wasmtime(module) => module.instantiate(&mut store).unwrap(),
            Ready::Thinwall(module) => module.instantiate(&mut store).unwrap(),
        };
        (store, instance)
    }
}
