//! A module's bytes, in either format, and the name that errors call it by.

use std::borrow::Cow;
use std::ffi::OsStr;
use std::fmt::Display;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use crate::Error;
use crate::error::describe;

pub(crate) struct Source<'a> {
    pub(crate) name: &'a OsStr,
    pub(crate) bytes: Cow<'a, [u8]>,
}

impl<'a> Source<'a> {
    pub(crate) fn read(path: &'a Path, limit: u64) -> Result<Self, Error> {
        let file = File::open(path).map_err(|source| Error::Read { path: path.into(), source })?;
        Self::read_from(path, file, limit)
    }

    /// Stops reading once it is beyond the limit, since a file can be endless.
    pub(crate) fn read_from(path: &'a Path, file: impl Read, limit: u64) -> Result<Self, Error> {
        let mut bytes = Vec::new();
        let read = file.take(limit.saturating_add(1)).read_to_end(&mut bytes);
        read.map_err(|source| Error::Read { path: path.into(), source })?;
        Self { name: path.as_os_str(), bytes: bytes.into() }.within(limit)
    }

    pub(crate) fn within(self, limit: u64) -> Result<Self, Error> {
        if self.bytes.len() as u64 > limit {
            return Err(Error::TooLarge { program: self.name.display().to_string(), limit });
        }
        Ok(self)
    }

    pub(crate) fn unnamed(bytes: &'a [u8]) -> Self {
        Self { name: "<bytes>".as_ref(), bytes: bytes.into() }
    }

    pub(crate) fn invalid(&self, reason: impl Display) -> Error {
        Error::Invalid { program: self.name.display().to_string(), reason: describe(reason) }
    }

    pub(crate) fn binary(&self) -> Result<Cow<'_, [u8]>, Error> {
        if self.bytes.starts_with(crate::artifact::MAGIC) {
            return Err(Error::Precompiled { program: self.name.display().to_string() });
        }
        let bytes = self.bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&self.bytes);
        match wat::Detect::from_bytes(bytes) {
            wat::Detect::Unknown => Err(self.invalid(what_else(bytes))),
            _ => wat::parse_bytes(bytes).map_err(|mut error| {
                error.set_path(self.name);
                self.invalid(error)
            }),
        }
    }
}

/// What people have in place of the module that they meant.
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
