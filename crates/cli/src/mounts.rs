//! The values of `--dir` and `--ro-dir`.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

use anyhow::{Result, ensure};
use clap::builder::{OsStringValueParser, TypedValueParser};
use thinwall::Mount;

pub(crate) fn parser() -> impl TypedValueParser<Value = Mount> {
    OsStringValueParser::new().try_map(parse)
}

/// `HOST::GUEST`, or one path for both.
fn parse(value: OsString) -> Result<Mount> {
    let bytes = value.as_bytes();
    let (host, guest) = match bytes.windows(2).position(|pair| pair == b"::") {
        Some(at) => (&bytes[..at], &bytes[at + 2..]),
        None => (bytes, bytes),
    };
    ensure!(!host.is_empty() && !guest.is_empty(), "expected a directory, or HOST::GUEST");
    Ok(Mount::dir(OsStr::from_bytes(host), OsStr::from_bytes(guest)))
}
