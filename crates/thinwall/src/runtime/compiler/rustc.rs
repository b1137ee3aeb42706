//! Translating a module to Rust: for a runtime, as an object file, or as a package.

use std::path::Path;

use thinwall_translate::{self as translate, Accesses, Module, Package};

use crate::message::{describe, printable};
use crate::runtime::cost::Budget;
use crate::runtime::source::ModuleSource;
use crate::{Backend, Bounds, Error, RuntimeBuilder, Target, wasi};

/// The accesses by which a back end that uses rustc keeps a strategy's promise, or why it cannot.
pub fn accesses(
    backend: Backend,
    bounds: Bounds,
    spectre_hardening: bool,
) -> Result<Accesses, String> {
    let why = match (backend, bounds) {
        (Backend::Rustc, Bounds::Mprotect | Bounds::Uffd) => return Ok(Accesses::Unchecked),
        (Backend::SafeRust, Bounds::Trap) if spectre_hardening => return Ok(Accesses::Hardened),
        (Backend::SafeRust, Bounds::Trap | Bounds::Mprotect | Bounds::Uffd) => {
            return Ok(Accesses::Checked);
        }
        (Backend::Rustc, _) => "it relies on guard pages, which only mprotect and uffd have",
        _ => "a stray access always traps, as under trap, mprotect and uffd",
    };
    Err(format!("the strategy {bounds} cannot hold on the back end {backend}: {why}"))
}

impl RuntimeBuilder {
    /// Compiles a WASI command to an object file, for any target that rustc has.
    ///
    /// The file exports `wasker_main`, and leaves `memory_base`, `memory_grow` and the guest's
    /// imports to the host that it is linked with. Its accesses are checked, unless the target's
    /// back end is [`Backend::Rustc`]. The host then has to reserve 8 GiB at `memory_base`.
    pub fn emit_object(&self, target: &Target, path: impl AsRef<Path>) -> Result<Vec<u8>, Error> {
        let accesses = match target.backend {
            Some(Backend::Cranelift) => {
                return Err(target.refuse("an object file needs the back end safe-rust or rustc"));
            }
            Some(Backend::Rustc) => Accesses::Unchecked,
            Some(Backend::SafeRust) | None => Accesses::Checked,
        };
        target.check_cpu()?;
        let source = ModuleSource::read(path.as_ref(), self.sizes.module)?;
        self.translate(&source, "", |module| {
            module.object(accesses, &target.for_rustc(), wasi::MODULE_BYTES)
        })
    }

    /// Translates a module to a Cargo package of safe `no_std` Rust, with its imports as a trait.
    /// The package has this name, changed as far as Cargo requires.
    pub fn emit_rust(&self, name: &str, path: impl AsRef<Path>) -> Result<Package, Error> {
        let source = ModuleSource::read(path.as_ref(), self.sizes.module)?;
        self.translate(&source, "", |module| module.package(name))
    }

    /// Returns what `compile_stub` makes of the module's stub, and its library.
    pub(super) fn translate_for_runtime(
        &self,
        backend: Backend,
        target: &Target,
        source: &ModuleSource<'_>,
        compile_stub: impl FnOnce(Vec<u8>) -> Result<Vec<u8>, Error>,
    ) -> Result<(Vec<u8>, Vec<u8>), Error> {
        let accesses = accesses(backend, self.bounds, self.switches.spectre_hardening)
            .map_err(|reason| Error::Translate { program: source.program(), reason })?;
        self.translate(source, "; use the back end cranelift", |module| {
            // The passes may refuse the stub, which is better learnt before rustc has run.
            Ok(match compile_stub(module.stub()?) {
                Ok(stub) => Ok((stub, module.library(accesses, &target.for_rustc())?)),
                Err(refusal) => Err(refusal),
            })
        })?
    }

    /// `advice` follows the reason for a refusal.
    fn translate<R>(
        &self,
        source: &ModuleSource<'_>,
        advice: &str,
        make: impl FnOnce(&Module<'_>) -> Result<R, translate::Error>,
    ) -> Result<R, Error> {
        let (_, wasm) = Budget::admit(source, self.sizes.module, self.sizes.compile_cost)?;
        let program = source.program();
        Module::parse(&wasm).and_then(|module| make(&module)).map_err(|error| match error {
            translate::Error::Invalid(error) => source.invalid(error),
            translate::Error::Unsupported(why) => {
                Error::Translate { program, reason: describe(why) + advice }
            }
            error => {
                let lines =
                    error.to_string().lines().map(|it| printable(it, 500)).collect::<Vec<_>>();
                Error::Rustc { program, reason: lines.join("\n") }
            }
        })
    }
}
