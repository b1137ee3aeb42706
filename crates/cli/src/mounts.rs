//! The values of `--dir`, `--ro-dir` and `--tar`.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

use anyhow::{Context, Result, ensure};
use clap::builder::{OsStringValueParser, TypedValueParser};
use thinwall::{Mount, Tar};

/// Parses `HOST[::GUEST]`.
pub(crate) fn directory() -> impl TypedValueParser<Value = Mount> {
    OsStringValueParser::new().try_map(|value: OsString| -> Result<_> {
        let (host, guest) = split(&value).unwrap_or((&value, &value));
        ensure!(!host.is_empty() && !guest.is_empty(), "expected a directory, or HOST::GUEST");
        Ok(Mount::dir(host, guest))
    })
}

/// A tar mount that has not been loaded yet.
#[derive(Clone)]
pub(crate) struct Archive {
    pub(crate) path: OsString,
    guest: OsString,
}

impl Archive {
    pub(crate) fn parser() -> impl TypedValueParser<Value = Self> {
        OsStringValueParser::new().try_map(|value: OsString| -> Result<_> {
            let parts = split(&value).filter(|(path, guest)| !path.is_empty() && !guest.is_empty());
            let (path, guest) =
                parts.context("expected ARCHIVE::GUEST, such as site.tar::/site")?;
            Ok(Self { path: path.into(), guest: guest.into() })
        })
    }

    pub(crate) fn load(&self) -> Result<Mount> {
        Ok(Mount::tar(&Tar::open(&self.path)?, &self.guest))
    }
}

fn split(value: &OsStr) -> Option<(&OsStr, &OsStr)> {
    let bytes = value.as_bytes();
    let at = bytes.windows(2).position(|pair| pair == b"::")?;
    Some((OsStr::from_bytes(&bytes[..at]), OsStr::from_bytes(&bytes[at + 2..])))
}
