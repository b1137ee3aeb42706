//! Compiles modules for the unikernel's engine.

use std::collections::HashSet;
use std::hash::Hash;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use thinwall_abi::boot::MEMORY_GEOMETRY;
use thinwall_os::cache::Entry;
use wasmparser::{Parser, Payload};
use wasmtime::{Collector, Config, Engine, WasmFeatures};

use crate::program::{imports, world_of};
use crate::rewrite::internal::{custom_section, imports as imports_of};
use crate::rewrite::{Rewriter, layer, reserved};
use crate::runtime::WasiModule;
use crate::runtime::compiler::in_pool;
use crate::runtime::cost::{Budget, DEFAULT_LIMIT};
use crate::runtime::source::ModuleSource;
use crate::{Error, RuntimeBuilder, kernel};

/// A compiled module, with what is needed of it besides.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Code {
    pub(super) native: Bytes,
    /// The bytes of the memories and tables that an instance starts with.
    pub(super) memory: u64,
    pub(super) wasi: Option<WasiModule>,
    /// Two of its custom sections.
    pub(super) snapshot: Option<Bytes>,
    pub(super) lines: Option<Bytes>,
}

/// What the sections of a valid module declare.
#[derive(Default)]
struct Declared<'a> {
    memory: u64,
    table_size: u64,
    shares_memory: bool,
    exports: HashSet<&'a str>,
}

impl<'a> Declared<'a> {
    fn of(wasm: &'a [u8]) -> Self {
        let mut all = Self::default();
        for payload in Parser::new(0).parse_all(wasm).flatten() {
            match payload {
                Payload::MemorySection(memories) => memories.into_iter().flatten().for_each(|ty| {
                    let bytes = ty.initial.saturating_mul(1 << ty.page_size_log2.unwrap_or(16));
                    all.memory = all.memory.saturating_add(bytes);
                    all.shares_memory |= ty.shared;
                }),
                Payload::TableSection(tables) => tables.into_iter().flatten().for_each(|table| {
                    all.table_size = table.ty.initial;
                    all.memory = all.memory.saturating_add(table.ty.initial.saturating_mul(8));
                }),
                Payload::ExportSection(exports) => {
                    all.exports.extend(exports.into_iter().flatten().map(|export| export.name));
                }
                _ => {}
            }
        }
        all
    }
}

pub(super) struct Compiler<'a> {
    options: &'a RuntimeBuilder,
    engine: Engine,
    rewriter: Rewriter,
}

impl<'a> Compiler<'a> {
    #[expect(unsafe_code, reason = "Wasmtime does not vouch for any of Cranelift's flags")]
    pub(super) fn new(options: &'a RuntimeBuilder) -> Result<Self, Error> {
        if !cfg!(any(target_arch = "x86_64", feature = "cross")) {
            return Err(Error::engine(
                "the machine is x86-64, which needs the Cargo feature `cross`",
            ));
        }
        let mut config = Config::new();
        config
            .target("x86_64-unknown-none")
            .map_err(Error::engine)?
            // The defaults follow Wasmtime's Cargo features, of which the kernel has fewer.
            .wasm_features(WasmFeatures::all(), false)
            .wasm_features(WasmFeatures::WASM3.difference(WasmFeatures::THREADS), true)
            .wasm_custom_page_sizes(true)
            .concurrency_support(false)
            .collector(Collector::Copying)
            .memory_reservation(MEMORY_GEOMETRY.0)
            .memory_guard_size(MEMORY_GEOMETRY.1)
            .memory_init_cow(false)
            .native_unwind_info(false);
        // SAFETY: this engine runs no code, and the kernel checks its processor. Without SSE4.1,
        // rounding would call into the kernel, which passes floats in other registers.
        unsafe { config.cranelift_flag_enable("x86-64-v2") };
        // The guest is stopped with its machine.
        let mut rewriter = Rewriter::new();
        rewriter.interruptible(false).threads(true).lines(true);
        Ok(Self { options, engine: Engine::new(&config).map_err(Error::engine)?, rewriter })
    }

    pub(super) fn guest(
        &self,
        source: &ModuleSource<'_>,
        stubs_unknown: bool,
    ) -> Result<Code, Error> {
        let sizes = self.options.sizes;
        let key = (
            sizes.module,
            sizes.compile_cost,
            stubs_unknown,
            thinwall_abi::skip_shebang(&source.bytes),
        );
        self.cached(key, || {
            let (budget, original) = Budget::admit(source, sizes.module, sizes.compile_cost)?;
            let wasm = self.rewriter.rewrite(&original).map_err(|it| source.invalid(it))?;
            let wasi = check(source, &wasm, stubs_unknown)?;
            let section = |name| custom_section(&wasm, name).map(Bytes::copy_from_slice);
            Ok(Code {
                wasi,
                snapshot: section(reserved::SNAPSHOT_SECTION),
                lines: section(reserved::LINES_SECTION),
                ..self.compile(source, &budget, &wasm)?
            })
        })
    }

    /// The module, and its accessors.
    pub(super) fn wasi(&self, module: WasiModule) -> Result<[Code; 2], Error> {
        self.cached(module.bytes(), || {
            let source = ModuleSource::unnamed(module.bytes());
            let (budget, wasm) = Budget::admit(&source, u64::MAX, DEFAULT_LIMIT)?;
            let wasm = layer::prepare(&wasm).map_err(Error::engine)?;
            let accessors = layer::accessors(Declared::of(&wasm).table_size);
            Ok([
                self.compile(&source, &budget, &wasm)?,
                self.compile(&source, &budget, &accessors)?,
            ])
        })
    }

    fn compile(
        &self,
        source: &ModuleSource<'_>,
        budget: &Budget<'_>,
        wasm: &[u8],
    ) -> Result<Code, Error> {
        let native = in_pool(budget.threads_for(wasm)?, || self.engine.precompile_module(wasm))?;
        let native = native.map_err(|error| source.invalid(error))?.into();
        Ok(Code { native, memory: Declared::of(wasm).memory, ..Code::default() })
    }

    fn cached<T: Serialize + for<'de> Deserialize<'de>>(
        &self,
        key: impl Hash,
        make: impl FnOnce() -> Result<T, Error>,
    ) -> Result<T, Error> {
        // What is refused depends on the WASI modules, and what is stored on this file.
        let sources = (WasiModule::ALL.map(WasiModule::bytes), include_bytes!("compile.rs"));
        let settings = (self.engine.precompile_compatibility_hash(), &self.rewriter);
        let key = (sources, settings, thinwall_component::FINGERPRINT, key);
        let entry = self.options.cache_dir.as_ref().and_then(|it| Entry::open(it, key).ok());
        if let Some(found) = entry.as_ref().and_then(|it| postcard::from_bytes(&it.read()?).ok()) {
            return Ok(found);
        }
        let made = make()?;
        if let Some(entry) = entry {
            // A cache that cannot be written costs only time.
            let _ = postcard::to_allocvec(&made).map(|bytes| entry.store(&bytes));
        }
        Ok(made)
    }
}

/// Refuses a guest that the kernel cannot run, after its passes. Returns the WASI module that it needs.
fn check(
    source: &ModuleSource<'_>,
    wasm: &[u8],
    stubs_unknown: bool,
) -> Result<Option<WasiModule>, Error> {
    let (program, declared) = (source.program(), Declared::of(wasm));
    let imports = imports_of(wasm).map_err(|it| source.invalid(it))?;
    let uses = |from| imports.iter().any(|(module, _)| *module == from);
    let needs = match uses(thinwall_abi::MODULE) {
        true => Some("the Linux interface"),
        false => (declared.shares_memory || uses(reserved::MODULE)).then_some("threads"),
    };
    if let Some(needs) = needs {
        let reason = format!(
            "it uses {needs}, which the unikernel lacks; build it for wasm32-wasip1 or \
             wasm32-wasip2, or use `thinwall run`"
        );
        return Err(Error::Unsupported { program, reason });
    }

    let wasi = WasiModule::of(&imports);
    let provided = Declared::of(wasi.map_or(&[], WasiModule::bytes)).exports;
    let world =
        world_of(source.name, custom_section(wasm, reserved::WORLD_SECTION).unwrap_or_default())?;
    imports::check(imports, world.as_ref(), |module, name| {
        stubs_unknown || provided.contains(&*format!("{module}#{name}"))
    })
    .map_err(|reason| Error::Link { program: source.program(), reason })?;

    match (declared.exports.contains("_start"), world) {
        (true, _) => Ok(wasi),
        (_, Some(_)) => Err(Error::Start { program, source: kernel::Error::NoRunExport }),
        (_, None) => Err(Error::Start { program, source: kernel::Error::NoEntryPoint }),
    }
}
