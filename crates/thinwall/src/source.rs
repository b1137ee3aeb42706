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
        if self.bytes.is_empty() {
            return Err(self.invalid("it is empty"));
        } else if self.bytes.starts_with(crate::artifact::MAGIC) {
            return Err(Error::Precompiled { program: self.name.display().to_string() });
        }
        match wat::Detect::from_bytes(&self.bytes) {
            wat::Detect::Unknown => {
                Err(self.invalid("it is not WebAssembly, in binary or as text"))
            }
            _ => wat::parse_bytes(&self.bytes).map_err(|mut error| {
                error.set_path(self.name);
                self.invalid(error)
            }),
        }
    }
}
