//! Runs a translated module in a plain Wasmtime store, with any imports and exports.

mod adapt;

use std::collections::HashMap;
use std::env;
use std::sync::Arc;

use thinwall::internal::{Library, NativeInstance, accesses};
use thinwall::memory::{Memories, Prepared};
use thinwall::wasmtime::{Config, Engine, Error, Instance, Linker, Result, Store};
use thinwall::{Backend, Bounds};
use thinwall_translate::{Accesses, Module, Target};

pub use self::adapt::{adapt, reference};

/// One back end under one strategy.
pub struct Compiler {
    /// What the modules run on.
    pub engine: Engine,
    /// What makes their memories.
    pub memories: Memories,
    /// `None` for Cranelift.
    accesses: Option<Accesses>,
    /// By their source, since rustc is slow.
    libraries: HashMap<String, Arc<Library>>,
}

impl Compiler {
    /// Makes the same choices as a runtime with its defaults.
    pub fn new(backend: Backend, bounds: Bounds) -> Result<Self> {
        let accesses = match backend {
            Backend::Cranelift => None,
            _ => Some(accesses(backend, bounds, true).map_err(Error::msg)?),
        };
        let mut config = Config::new();
        config.shared_memory(true).parallel_compilation(false);
        let memories = Memories::builder().bounds(bounds).configure(&mut config)?;
        Ok(Self { engine: Engine::new(&config)?, memories, accesses, libraries: HashMap::new() })
    }

    /// A failure to translate is a [`thinwall_translate::Error`].
    #[expect(unsafe_code, reason = "loads native code")]
    pub fn compile(&mut self, wasm: &[u8]) -> Result<Compiled> {
        let Some(accesses) = self.accesses else {
            return Ok(self.memories.compile(&self.engine, wasm)?.into());
        };
        let module = Module::parse(wasm)?;
        let source = module.library_source(accesses)?;
        let prepared = self.memories.compile(&self.engine, &module.stub()?)?;
        if !self.libraries.contains_key(&source) {
            let triple = format!("{}-unknown-linux-gnu", env::consts::ARCH);
            let elf = module.library(accesses, &Target { triple: &triple, cpu: None })?;
            // SAFETY: it has just been compiled for this machine.
            let library = unsafe { Library::load(elf.into())? };
            self.libraries.insert(source.clone(), Arc::new(library));
        }
        Ok(Compiled { prepared, library: Some(Arc::clone(&self.libraries[&source])) })
    }
}

/// A module on any back end.
pub struct Compiled {
    /// The module itself, or else its stub.
    prepared: Prepared,
    library: Option<Arc<Library>>,
}

impl From<Prepared> for Compiled {
    fn from(prepared: Prepared) -> Self {
        Self { prepared, library: None }
    }
}

/// The part of a store's data that its translated instances need.
#[derive(Default)]
pub struct NativeInstances(Vec<NativeInstance>);

impl AsMut<Self> for NativeInstances {
    fn as_mut(&mut self) -> &mut Self {
        self
    }
}

impl Compiled {
    /// What Wasmtime sees.
    pub fn module(&self) -> &thinwall::wasmtime::Module {
        self.prepared.module()
    }

    /// Makes an instance, whose own imports come from `linker`.
    #[expect(unsafe_code, reason = "runs native code")]
    pub fn instantiate<T: AsMut<NativeInstances>>(
        &self,
        linker: &Linker<T>,
        store: &mut Store<T>,
    ) -> Result<Instance> {
        let mut linker = linker.clone();
        if let Some(library) = &self.library {
            let NativeInstances(instances) = store.data_mut().as_mut();
            let index = instances.len();
            instances.push(NativeInstance::default());
            // SAFETY: only this instance of the stub gets the linker and the index. The store is
            // of the compiler's engine, whose strategy suits the library's accesses.
            unsafe {
                library.add_to_linker(linker.allow_shadowing(true), move |data: &mut T| {
                    &mut data.as_mut().0[index]
                })?;
            }
        }
        self.prepared.link(&linker)?.instantiate(store)
    }
}
