//! A module's bytes, in either format, and the name that errors call it by.

use std::borrow::Cow;
use std::ffi::OsStr;
use std::fmt::Display;
use std::fs::File;
use std::io::Read;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;

use crate::Error;
use crate::message::describe;
use crate::runtime::artifact::MAGIC;
use crate::runtime::text;

/// What was given to be loaded: a module in binary or as text, or precompiled code.
pub(crate) struct ModuleSource<'a> {
    pub(crate) name: &'a OsStr,
    pub(crate) bytes: Cow<'a, [u8]>,
}

impl<'a> ModuleSource<'a> {
    /// The name of a module that comes from memory.
    pub(crate) const UNNAMED: &'static str = "<bytes>";

    pub(crate) fn read(path: &'a Path, limit: u64) -> Result<Self, Error> {
        Self::read_from(path, open(path)?, limit)
    }

    /// Reads a module from `file`. It stops once it is beyond the limit, since a file can be
    /// endless.
    pub(crate) fn read_from(path: &'a Path, file: impl Read, limit: u64) -> Result<Self, Error> {
        Self::read_start(
            path,
            file,
            |is_precompiled| if is_precompiled { 0 } else { limit.saturating_add(1) },
        )?
        .within(limit)
    }

    /// Reads all of a precompiled file, which is trusted, and only the start of any other.
    pub(crate) fn read_precompiled(path: &'a Path) -> Result<Self, Error> {
        Self::read_start(
            path,
            open(path)?,
            |is_precompiled| if is_precompiled { u64::MAX } else { 0 },
        )
    }

    /// Reads as many bytes as [`MAGIC`] has, and then as many as `more` says. `more` is told
    /// whether the file starts as a precompiled one.
    fn read_start(
        path: &'a Path,
        mut file: impl Read,
        more: impl FnOnce(bool) -> u64,
    ) -> Result<Self, Error> {
        let mut bytes = Vec::new();
        (file.by_ref().take(MAGIC.len() as u64).read_to_end(&mut bytes))
            .and_then(|_| file.take(more(bytes == MAGIC)).read_to_end(&mut bytes))
            .map_err(|source| Error::Read { path: path.into(), source })?;
        Ok(Self { name: path.as_os_str(), bytes: bytes.into() })
    }

    /// Fails if this is a module of more than `limit` bytes. Precompiled code passes, so that
    /// [`binary`](Self::binary) can refuse it for what it is, whatever its size.
    pub(crate) fn within(self, limit: u64) -> Result<Self, Error> {
        if self.bytes.len() as u64 > limit && !self.bytes.starts_with(MAGIC) {
            return Err(Error::TooLarge { program: self.program(), limit });
        }
        Ok(self)
    }

    pub(crate) fn unnamed(bytes: &'a [u8]) -> Self {
        Self { name: Self::UNNAMED.as_ref(), bytes: bytes.into() }
    }

    /// Another module that stands for this one, and so has its name.
    #[cfg(feature = "compiler")]
    pub(crate) fn with_bytes(&self, bytes: Vec<u8>) -> Self {
        Self { name: self.name, bytes: bytes.into() }
    }

    /// Its name in an [`Error`].
    pub(crate) fn program(&self) -> String {
        self.name.display().to_string()
    }

    pub(crate) fn invalid(&self, reason: impl Display) -> Error {
        Error::Invalid { program: self.program(), reason: describe(reason) }
    }

    /// Calls `load`, and turns a panic into an error. Cranelift has limits that it enforces in no
    /// other way.
    pub(crate) fn catching<R>(&self, load: impl FnOnce() -> Result<R, Error>) -> Result<R, Error> {
        catch_unwind(AssertUnwindSafe(load)).unwrap_or_else(|panic| {
            let text = panic.downcast_ref::<String>().map(String::as_str);
            let text = text.or(panic.downcast_ref().copied()).unwrap_or("a panic");
            Err(self.invalid(format_args!("the compiler has failed on it: {text}")))
        })
    }

    /// As [`binary`](Self::binary), and fuses a component into a module of at most `max_size` bytes.
    pub(crate) fn core_module(&self, max_size: u64) -> Result<Cow<'_, [u8]>, Error> {
        let wasm = self.binary()?;
        if !is_component(&wasm) {
            return Ok(wasm);
        }
        cfg_select! {
            feature = "compiler" => self.catching(|| {
                thinwall_component::fuse::fuse(&wasm, max_size).map(Cow::from).map_err(|it| self.invalid(it))
            }),
            _ => {
                let _ = max_size;
                Err(Error::NoCompiler)
            }
        }
    }

    /// Returns the module in the binary format, and converts text if need be.
    pub(crate) fn binary(&self) -> Result<Cow<'_, [u8]>, Error> {
        if self.bytes.starts_with(MAGIC) {
            return Err(Error::Precompiled { program: self.program() });
        }
        let bytes = self.bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&self.bytes);
        let bytes = thinwall_abi::skip_shebang(bytes);
        match wat::Detect::from_bytes(bytes) {
            wat::Detect::Unknown => Err(self.invalid(what_else(bytes))),
            wat::Detect::WasmBinary => Ok(bytes.into()),
            wat::Detect::WasmText => {
                let parsed = text::parse(str::from_utf8(bytes).map_err(|it| self.invalid(it))?);
                parsed
                    .map(Cow::from)
                    .map_err(|reason| Error::Invalid { program: self.program(), reason })
            }
        }
    }
}

/// Whether a binary is a component, by the last half of its header.
pub(crate) fn is_component(wasm: &[u8]) -> bool {
    wasm.get(6..8) == Some(&[1, 0])
}

fn open(path: &Path) -> Result<File, Error> {
    File::open(path).map_err(|source| Error::Read { path: path.into(), source })
}

/// Says what bytes that are not WebAssembly seem to be, from the files that people often load by
/// mistake.
fn what_else(bytes: &[u8]) -> &'static str {
    const KNOWN: [(&[u8], &str); 8] = [
        (b"\x7fELF", "it is a native program (ELF), and not WebAssembly"),
        (b"version https://git-lfs", "it is a Git LFS pointer: get the module with `git lfs pull`"),
        (b"\x1f\x8b", "it is compressed with gzip: unpack it first"),
        (b"PK\x03\x04", "it is a zip archive: unpack it first"),
        (b"#!", "it is a script, and not WebAssembly"),
        (b"<", "it is a web page or XML, and not WebAssembly"),
        (b"\xff\xfe", "it is UTF-16 text: save it as UTF-8"),
        (b"\xfe\xff", "it is UTF-16 text: save it as UTF-8"),
    ];
    match bytes.trim_ascii_start() {
        [] => "it is empty",
        bytes if b"\0asm".starts_with(bytes) => "it is cut off",
        bytes => KNOWN
            .iter()
            .find(|(start, _)| bytes.starts_with(start))
            .map_or("it is not WebAssembly, in binary or as text", |(_, what)| what),
    }
}
