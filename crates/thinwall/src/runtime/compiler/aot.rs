//! Compiling ahead of time, for this machine or another.

use std::cell::Cell;
use std::io::Read;
use std::path::Path;
use std::sync::{Arc, Mutex, OnceLock};

use wasmtime::{Config, Engine, Module};

use crate::memory::Prepared;
use crate::message::describe;
use crate::rewrite::internal::shared_memory_module_for;
use crate::runtime::source::ModuleSource;
use crate::runtime::{CheckImports, Role, WasiModule, artifact};
use crate::{Backend, Bounds, Error, RuntimeBuilder, Target, WasmLayer};

/// The WebAssembly of a WASI module and of its helper modules. They are found by compiling the
/// layer with a compiler that records its inputs.
fn wasi_modules(module: WasiModule) -> Result<&'static [Vec<u8>], Error> {
    static MODULES: [OnceLock<Result<Vec<Vec<u8>>, String>>; WasiModule::ALL.len()] =
        [const { OnceLock::new() }; _];

    let record = || {
        let seen = Arc::new(Mutex::new(Vec::new()));
        let mut config = Config::new();
        config.parallel_compilation(false).cranelift_opt_level(wasmtime::OptLevel::None);
        let engine = Engine::new(&config).map_err(describe)?;
        let log = Arc::clone(&seen);
        let compile = move |wasm: &[u8]| {
            thinwall_os::lock(&log).push(wasm.to_vec());
            Ok(Prepared::from(&Module::from_binary(&engine, wasm)?))
        };
        WasmLayer::with_compiler(module.bytes(), compile)
            .and_then(|it| it.compile_helpers())
            .map_err(describe)?;
        let mut seen = thinwall_os::lock(&seen).clone();
        seen.extend(shared_memory_module_for(module.bytes()).map_err(describe)?);
        Ok(seen)
    };
    MODULES[module as usize].get_or_init(record).as_deref().map_err(Error::engine)
}

impl RuntimeBuilder {
    /// Compiles a module, in binary or as text, for
    /// [`Runtime::load_precompiled`](crate::Runtime::load_precompiled) in a runtime with these
    /// options. The result has all the code that the program needs, WASI's included. The target
    /// also [chooses the compiler](Target::backend).
    ///
    /// ```no_run
    /// // In build.rs:
    /// use thinwall::{Runtime, Target};
    ///
    /// let code = Runtime::builder().precompile(&Target::new(std::env::var("TARGET")?), "app.wasm")?;
    /// std::fs::write(std::path::Path::new(&std::env::var("OUT_DIR")?).join("app.bin"), code)?;
    /// println!("cargo::rerun-if-changed=app.wasm");
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn precompile(&self, target: &Target, path: impl AsRef<Path>) -> Result<Vec<u8>, Error> {
        self.precompile_source(target, &ModuleSource::read(path.as_ref(), self.sizes.module)?)
    }

    /// As [`precompile`](Self::precompile), for a module in memory.
    pub fn precompile_bytes(
        &self,
        target: &Target,
        bytes: impl AsRef<[u8]>,
    ) -> Result<Vec<u8>, Error> {
        self.precompile_source(
            target,
            &ModuleSource::unnamed(bytes.as_ref()).within(self.sizes.module)?,
        )
    }

    /// As [`precompile`](Self::precompile), for the module of this name in a stream.
    #[doc(hidden)]
    pub fn precompile_from(
        &self,
        target: &Target,
        name: &Path,
        module: impl Read,
    ) -> Result<Vec<u8>, Error> {
        self.precompile_source(target, &ModuleSource::read_from(name, module, self.sizes.module)?)
    }

    fn precompile_source(
        &self,
        target: &Target,
        source: &ModuleSource<'_>,
    ) -> Result<Vec<u8>, Error> {
        source.catching(|| self.assemble(target, source))
    }

    /// Compiles the guest and the helper modules that it needs, and joins them into an artifact.
    fn assemble(&self, target: &Target, source: &ModuleSource<'_>) -> Result<Vec<u8>, Error> {
        let label = artifact::label(self, target.architecture()?);
        let about = [("target", target.triple.clone()), ("cpu", target.cpu.to_string())];
        let label: String =
            label.iter().chain(&about).map(|(key, value)| format!("{key} {value}\n")).collect();

        let mut options = self.clone();
        // `Mprotect` gets the same code as `Uffd`, and works where userfaultfd is not allowed.
        options.bounds(if self.bounds == Bounds::Uffd { Bounds::Mprotect } else { self.bounds });
        let compiler = options.compiler(|config| target.configure(config))?;
        let precompile = |source: &ModuleSource<'_>, role, check: &CheckImports<'_>| {
            compiler.generate(source, role, check, |module, engine| module.precompile(engine))
        };
        let wasi = Cell::new(None);
        let precompile_guest = |source: &ModuleSource<'_>| {
            precompile(source, Role::Guest, &|imports, _| {
                wasi.set(WasiModule::of(imports));
                Ok(())
            })
        };

        let (code, library) = match target.backend.unwrap_or(Backend::Cranelift) {
            Backend::Cranelift => (precompile_guest(source)?, Vec::new()),
            backend => self.translate_for_runtime(backend, target, source, |stub| {
                precompile_guest(&source.with_bytes(stub))
            })?,
        };
        let mut sections = vec![label.into_bytes(), code, library];
        let mut helpers = wasi.get().map_or(Ok(&[][..]), wasi_modules)?.to_vec();
        helpers.extend(
            shared_memory_module_for(&source.core_module(self.sizes.module)?)
                .map_err(|it| source.invalid(it))?,
        );
        for helper in helpers {
            let code = precompile(&ModuleSource::unnamed(&helper), Role::Layer, &|_, _| Ok(()))?;
            sections.extend([helper, code]);
        }
        Ok(artifact::assemble(sections))
    }
}
