//! Compiled modules whose code can be sent to a subprocess, and a runtime's store of helpers.

use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use thinwall_os::lock;
use wasmtime::Linker;

use super::{Compiler, Role};
use crate::error::Error;
use crate::memory::Prepared;
use crate::native::{Get, Library};
use crate::runtime::source::ModuleSource;

/// A compiled module.
pub(crate) struct Compiled {
    pub(crate) prepared: Prepared,
    /// The code that rustc has compiled, if `prepared` is only its stub.
    library: Option<Arc<Library>>,
    /// What it was compiled from, for a snapshot.
    pub(crate) source: Option<Bytes>,
    /// The module serialised, once a subprocess has needed it.
    code: OnceLock<Bytes>,
}

impl From<Prepared> for Compiled {
    fn from(prepared: Prepared) -> Self {
        Self { prepared, library: None, source: None, code: OnceLock::new() }
    }
}

#[expect(unsafe_code, reason = "loads native code")]
impl Compiled {
    /// Adds the library of which this is the stub, unless `elf` is empty.
    ///
    /// # Safety
    ///
    /// The two must have been made together by Thinwall, for the options of the module's runtime.
    pub(crate) unsafe fn with_library(self, elf: &[u8]) -> wasmtime::Result<Self> {
        // SAFETY: the caller's promise.
        let load = || unsafe { Library::load(Bytes::copy_from_slice(elf)) }.map(Arc::new);
        Ok(Self { library: (!elf.is_empty()).then(load).transpose()?, ..self })
    }

    /// A snapshot that has the same code and the same source.
    pub(crate) fn with(&self, prepared: Prepared) -> Self {
        Self { source: self.source.clone(), ..prepared.into() }
    }

    /// What [`with_library`](Self::with_library) was given.
    pub(crate) fn library(&self) -> Bytes {
        self.library.as_ref().map(|library| library.elf.clone()).unwrap_or_default()
    }

    /// A new linker for this module, for stores that each have one instance of it.
    pub(crate) fn linker<T: 'static>(&self, get: impl Get<T>) -> wasmtime::Result<Linker<T>> {
        let mut linker = Linker::new(self.prepared.module().engine());
        if let Some(library) = &self.library {
            // SAFETY: the library was made for this stub and this strategy, whose memories never
            // move.
            unsafe { library.add_to_linker(&mut linker, get)? };
        }
        Ok(linker)
    }
}

impl Compiler {
    /// The serialised form of a module.
    pub(crate) fn code(&self, module: &Compiled) -> Result<Bytes, Error> {
        let code = match module.code.get() {
            Some(code) => code.clone(),
            None => self.serialize(&module.prepared)?.into(),
        };
        Ok(module.code.get_or_init(|| code).clone())
    }

    /// Compiles a layer or a helper module, which gets none of a guest's passes. One that has been
    /// kept is reused.
    pub(super) fn helper(&self, wasm: &[u8]) -> Result<Prepared, Error> {
        let known = lock(&self.helpers).get(wasm).map(|helper| helper.prepared.clone());
        known.map_or_else(
            || self.compile(&ModuleSource::unnamed(wasm), Role::Layer, &|_, _| Ok(())),
            Ok,
        )
    }

    /// Keeps the helper module that was compiled from `wasm`, unless there is one already.
    pub(super) fn keep_helper(&self, wasm: &[u8], helper: Compiled) {
        lock(&self.helpers).entry(Bytes::copy_from_slice(wasm)).or_insert_with(|| helper.into());
    }

    /// The WebAssembly and the code of each helper module that has been kept.
    pub(crate) fn helper_code(&self) -> Result<Vec<[Bytes; 2]>, Error> {
        let helpers: Vec<(Bytes, Arc<Compiled>)> = Vec::from_iter(lock(&self.helpers).clone());
        helpers.into_iter().map(|(wasm, helper)| Ok([wasm, self.code(&helper)?])).collect()
    }

    /// Loads serialised code, and keeps the helper modules that go with it.
    ///
    /// # Safety
    ///
    /// All the code must have been made by Thinwall, for this compiler's options.
    #[expect(unsafe_code, reason = "loads native code")]
    pub(crate) unsafe fn deserialize(
        &self,
        code: &[u8],
        helpers: &[[impl AsRef<[u8]>; 2]],
    ) -> wasmtime::Result<Compiled> {
        let load = |code: &[u8]| -> wasmtime::Result<Compiled> {
            // SAFETY: the caller's promise.
            let module = Compiled::from(unsafe { self.memories.deserialize(&self.engine, code)? });
            // Without the compiler, Wasmtime cannot give the code back.
            if !cfg!(feature = "compiler") {
                module.code.get_or_init(|| Bytes::copy_from_slice(code));
            }
            Ok(module)
        };
        let module = load(code)?;
        for [wasm, code] in helpers {
            if !lock(&self.helpers).contains_key(wasm.as_ref()) {
                self.keep_helper(wasm.as_ref(), load(code.as_ref())?);
            }
        }
        Ok(module)
    }
}
