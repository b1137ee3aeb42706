//! Compiling ahead of time, for this machine or another.

use std::path::Path;
use std::str::FromStr;
use std::sync::{Arc, LazyLock, Mutex};
use std::{env, fmt};

use wasmtime::{Config, Engine, Module};

use crate::memory::Prepared;
use crate::message::describe;
use crate::runtime::source::ModuleSource;
use crate::runtime::{Role, artifact};
use crate::{Bounds, Error, RuntimeBuilder, WasmLayer, rewrite, wasi};

/// The machines that precompiled code is for. The default is any with this one's architecture.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Target {
    triple: String,
    cpu: Cpu,
}

/// Which instructions precompiled code may use. A processor without them refuses to load it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Cpu {
    /// Those that every processor of the architecture has.
    #[default]
    Baseline,
    /// `x86-64-v2`: SSE4.2 and POPCNT.
    X86_64V2,
    /// `x86-64-v3`: AVX2, BMI2 and FMA.
    X86_64V3,
    /// `x86-64-v4`: AVX-512.
    X86_64V4,
    /// All that this machine has.
    Native,
}

impl Cpu {
    const ALL: [Self; 5] =
        [Self::Baseline, Self::X86_64V2, Self::X86_64V3, Self::X86_64V4, Self::Native];

    fn name(self) -> &'static str {
        ["baseline", "x86-64-v2", "x86-64-v3", "x86-64-v4", "native"][self as usize]
    }
}

impl fmt::Display for Cpu {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for Cpu {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        Self::ALL.into_iter().find(|cpu| cpu.name() == name).ok_or_else(|| {
            let names = Self::ALL.map(Self::name).join(", ");
            Error::Target { name: name.into(), reason: format!("the CPUs are {names}") }
        })
    }
}

impl Default for Target {
    fn default() -> Self {
        Self::new(format!("{}-unknown-linux-gnu", env::consts::ARCH))
    }
}

impl Target {
    /// Any machine of a triple such as `aarch64-unknown-linux-gnu`, which a build script finds in
    /// the variable `TARGET`. Another architecture than this one needs the feature `cross`.
    pub fn new(triple: impl Into<String>) -> Self {
        Self { triple: triple.into(), cpu: Cpu::default() }
    }

    /// Narrows it to machines with these instructions, which makes faster code.
    #[must_use]
    pub fn cpu(self, cpu: Cpu) -> Self {
        Self { cpu, ..self }
    }

    /// Returns the triple's architecture, or why this build cannot compile for the target.
    fn architecture(&self) -> Result<&str, Error> {
        let (architecture, system) = self.triple.split_once('-').unwrap_or_default();
        let is_foreign = architecture != env::consts::ARCH;
        let reason = match (architecture, self.cpu) {
            _ if !matches!(architecture, "x86_64" | "aarch64")
                || !system.ends_with("linux-gnu") =>
            {
                "the targets are x86_64-unknown-linux-gnu and aarch64-unknown-linux-gnu".into()
            }
            _ if is_foreign && !cfg!(feature = "cross") => {
                "that needs the Cargo feature `cross`".into()
            }
            (_, Cpu::Native) if !is_foreign => return Ok(architecture),
            ("x86_64", Cpu::X86_64V2 | Cpu::X86_64V3 | Cpu::X86_64V4) | (_, Cpu::Baseline) => {
                return Ok(architecture);
            }
            (_, cpu) => format!("it has no CPU {cpu}"),
        };
        Err(Error::Target { name: self.triple.clone(), reason })
    }

    #[expect(unsafe_code, reason = "Wasmtime does not vouch for any of Cranelift's flags")]
    fn configure(&self, config: &mut Config) -> wasmtime::Result<()> {
        // With any target named, Wasmtime assumes nothing from this machine.
        if self.cpu != Cpu::Native {
            config.target(&self.triple)?;
        }
        if !matches!(self.cpu, Cpu::Baseline | Cpu::Native) {
            // SAFETY: this engine runs no code, and the one that loads it checks the processor.
            unsafe { config.cranelift_flag_enable(self.cpu.name()) };
        }
        Ok(())
    }
}

/// The WebAssembly of the WASI module and of its helper modules. They are found by compiling the
/// layer once, with a compiler that records its inputs.
fn wasi_modules() -> Result<&'static [Vec<u8>], Error> {
    static MODULES: LazyLock<Result<Vec<Vec<u8>>, String>> = LazyLock::new(|| {
        let seen = Arc::new(Mutex::new(Vec::new()));
        let mut config = Config::new();
        config.parallel_compilation(false).cranelift_opt_level(wasmtime::OptLevel::None);
        let engine = Engine::new(&config).map_err(describe)?;
        let log = Arc::clone(&seen);
        let compile = move |wasm: &[u8]| {
            thinwall_os::lock(&log).push(wasm.to_vec());
            Ok(Prepared::from(&Module::from_binary(&engine, wasm)?))
        };
        WasmLayer::with_compiler(wasi::MODULE_BYTES, compile)
            .and_then(|it| it.compile_helpers())
            .map_err(describe)?;
        Ok(thinwall_os::lock(&seen).clone())
    });
    MODULES.as_deref().map_err(Error::engine)
}

impl RuntimeBuilder {
    /// Compiles a module, in binary or as text, for
    /// [`Runtime::load_precompiled`](crate::Runtime::load_precompiled) in a runtime with these
    /// options. The result has all the code that the program needs, WASI's included.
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
        let precompile = |source: &ModuleSource<'_>, role| {
            compiler.generate(source, role, &|_| Ok(()), |module, engine| module.precompile(engine))
        };

        let mut sections = vec![label.into_bytes(), precompile(source, Role::Guest)?];
        let wasm = source.binary()?;
        let imports = rewrite::internal::imports(&wasm).map_err(|error| source.invalid(error))?;
        let helpers = match imports.iter().any(|&(from, _)| from == wasi::IMPORT_MODULE) {
            true => wasi_modules()?.to_vec(),
            false => Vec::from_iter(
                rewrite::internal::shared_memory_module_for(&wasm)
                    .map_err(|it| source.invalid(it))?,
            ),
        };
        for helper in helpers {
            let code = precompile(&ModuleSource::unnamed(&helper), Role::Layer)?;
            sections.extend([helper, code]);
        }
        Ok(artifact::assemble(sections))
    }
}
