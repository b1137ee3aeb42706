//! A module's bytes, in either format, and the name that errors call it by.

use std::borrow::Cow;
use std::ffi::OsStr;
use std::fmt::Display;
use std::path::Path;

use crate::Error;
use crate::error::describe;

pub(crate) struct Source<'a> {
    pub(crate) name: &'a OsStr,
    pub(crate) bytes: Cow<'a, [u8]>,
}

impl<'a> Source<'a> {
    pub(crate) fn read(path: &'a Path) -> Result<Self, Error> {
        let bytes =
            std::fs::read(path).map_err(|source| Error::Read { path: path.into(), source })?;
        Ok(Self { name: path.as_os_str(), bytes: bytes.into() })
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
