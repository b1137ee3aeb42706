//! The ways in which a [`Runtime`] loads a [`Program`].

use std::path::Path;
use std::time::{Duration, Instant};

use super::{Interface, Program, world_of};
use crate::error::Error;
use crate::runtime::source::ModuleSource;
use crate::runtime::{CheckImports, Compiled, Role, Runtime};

impl Runtime {
    /// Loads a module from a file, in binary or as text. The path becomes the
    /// program's first argument. Here and everywhere else, a `#!` line may precede a binary module.
    pub fn load(&self, path: impl AsRef<Path>) -> Result<Program, Error> {
        self.load_file(path.as_ref(), &|_, _| Ok(()))
    }

    /// As [`load`](Self::load), for a caller who knows what it will add to the program's commands.
    ///
    /// `provides` says whether a host function or a [Wasm layer](crate::WasmLayer::provides) will
    /// answer an import, given its module and its name. Imports that nobody provides are then
    /// reported before the module is compiled, and not when it first runs.
    ///
    /// ```no_run
    /// let runtime = thinwall::Runtime::new()?;
    /// let program = runtime.load_checked("app.wasm", |module, name| (module, name) == ("env", "log"))?;
    /// # Ok::<(), thinwall::Error>(())
    /// ```
    pub fn load_checked(
        &self,
        path: impl AsRef<Path>,
        provides: impl Fn(&str, &str) -> bool,
    ) -> Result<Program, Error> {
        let name = path.as_ref().as_os_str();
        let program = self.load_file(path.as_ref(), &|imports, world| {
            let world = world_of(name, world)?;
            Interface::of(self, name, imports)?.check(name, imports, world.as_ref(), &provides)
        })?;
        // A module that came from the cache has not been checked yet.
        program.check_imports(&provides).map(|()| program)
    }

    fn load_file(&self, path: &Path, check: &CheckImports<'_>) -> Result<Program, Error> {
        let start = Instant::now();
        let source = ModuleSource::read(path, self.max_module_size())?;
        self.load_source(source, start.elapsed(), check)
    }

    /// Loads a module from memory, in binary or as text.
    pub fn load_bytes(&self, bytes: impl AsRef<[u8]>) -> Result<Program, Error> {
        let source = ModuleSource::unnamed(bytes.as_ref()).within(self.max_module_size())?;
        self.load_source(source, Duration::ZERO, &|_, _| Ok(()))
    }

    /// Compiles a module, or takes it from the cache. `load` is how long reading the source took.
    pub(crate) fn load_source(
        &self,
        source: ModuleSource<'_>,
        load: Duration,
        check: &CheckImports<'_>,
    ) -> Result<Program, Error> {
        let start = Instant::now();
        let prepared = source.catching(|| self.compiler().compile(&source, Role::Guest, check))?;
        let mut module = Compiled::from(prepared);
        module.source = Some(source.bytes.into_owned().into());
        Program::new(self, source.name, module, (load, start))
    }
}

#[expect(unsafe_code, reason = "loads native code")]
impl Runtime {
    /// Loads what `RuntimeBuilder::precompile` or `thinwall compile` has made, which needs no
    /// compiler.
    ///
    /// # Errors
    ///
    /// [`Error::Artifact`] if it is damaged, or does not suit this release, this machine or the
    /// options of this runtime.
    ///
    /// # Safety
    ///
    /// The file is native code, which runs unchecked. It must come from someone whom you would let
    /// change your program. The checks here catch mistakes, and no forgery.
    pub unsafe fn load_precompiled(&self, path: impl AsRef<Path>) -> Result<Program, Error> {
        let start = Instant::now();
        let source = ModuleSource::read_precompiled(path.as_ref())?;
        // SAFETY: the caller vouches for the file.
        unsafe { self.load_artifact(&source, start.elapsed()) }
    }

    /// As [`load_precompiled`](Self::load_precompiled), from memory, such as from `include_bytes!`.
    ///
    /// # Safety
    ///
    /// As for [`load_precompiled`](Self::load_precompiled).
    pub unsafe fn load_precompiled_bytes(&self, bytes: impl AsRef<[u8]>) -> Result<Program, Error> {
        // SAFETY: the caller vouches for the bytes.
        unsafe { self.load_artifact(&ModuleSource::unnamed(bytes.as_ref()), Duration::ZERO) }
    }

    /// Loads the module at `path`, whose precompiled code this is.
    ///
    /// # Safety
    ///
    /// As for [`load_precompiled`](Self::load_precompiled).
    #[doc(hidden)]
    pub unsafe fn load_with_code(&self, path: &Path, code: Vec<u8>) -> Result<Program, Error> {
        let source = ModuleSource { name: path.as_os_str(), bytes: code.into() };
        // SAFETY: the caller vouches for the code.
        unsafe { self.load_artifact(&source, Duration::ZERO) }
    }

    /// # Safety
    ///
    /// As for [`load_precompiled`](Self::load_precompiled).
    unsafe fn load_artifact(
        &self,
        source: &ModuleSource<'_>,
        load: Duration,
    ) -> Result<Program, Error> {
        let start = Instant::now();
        // SAFETY: the caller's promise.
        let module = unsafe { self.compiler().open_artifact(source)? };
        Program::new(self, source.name, module, (load, start))
    }
}
