//! Precompiled programs: their format, and loading them.
//!
//! An artifact is [`MAGIC`], some sections that each have their length before them in 64 bits,
//! and the CRC-32 of all that. The first section is the label, with a line `KEY VALUE` for each
//! thing that it was built for. The second is the guest's code from Cranelift, and the third that
//! from rustc, if any. Then each helper module has two: its WebAssembly, by which it is found, and
//! its code.
//!
//! An artifact is only a cache, so its format may change. But the framing and the label's first
//! line stay as they are, so that any release can say which other has made a file.

use std::hash::Hash;
use std::sync::LazyLock;

use super::{Compiled, Compiler, Switches, WasiModule};
use crate::message::describe;
use crate::rewrite::Rewriter;
use crate::runtime::source::ModuleSource;
use crate::{Error, RuntimeBuilder};

pub(crate) const MAGIC: &[u8] = b"\0thinwall precompiled\n";

/// The entries of the label: what has to be the same when the code is made and when it is loaded.
pub(crate) fn label(options: &RuntimeBuilder, architecture: &str) -> [(&'static str, String); 7] {
    /// Tells apart two builds with one version number.
    static SOURCES: LazyLock<u32> = LazyLock::new(|| {
        let mut hasher = crc32fast::Hasher::new();
        WasiModule::ALL.map(WasiModule::bytes).hash(&mut hasher);
        (Rewriter::new(), thinwall_component::FINGERPRINT, thinwall_translate::PROTOCOL)
            .hash(&mut hasher);
        hasher.finalize()
    });

    let Switches { spectre_hardening, huge_pages: _, interruptible, adapt_casts } =
        options.switches;
    [
        ("release", env!("CARGO_PKG_VERSION").into()),
        ("build", format!("{:08x}", *SOURCES)),
        ("architecture", architecture.into()),
        ("bounds", options.bounds.to_string()),
        ("spectre_hardening", spectre_hardening.to_string()),
        ("interruptible", interruptible.to_string()),
        ("adapt_casts", adapt_casts.to_string()),
    ]
}

/// Joins sections into an artifact.
#[cfg(feature = "compiler")]
pub(crate) fn assemble(sections: impl IntoIterator<Item = Vec<u8>>) -> Vec<u8> {
    let mut bytes = MAGIC.to_vec();
    for section in sections {
        bytes.extend((section.len() as u64).to_le_bytes());
        bytes.extend(section);
    }
    bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
    bytes
}

/// Splits an artifact into its sections. Returns `None` if it is damaged or cut off.
fn sections(bytes: &[u8]) -> Option<Vec<&[u8]>> {
    let (checked, checksum) = bytes.split_last_chunk()?;
    let mut rest = checked
        .strip_prefix(MAGIC)
        .filter(|_| crc32fast::hash(checked) == u32::from_le_bytes(*checksum))?;
    let mut sections = Vec::new();
    while let Some((len, after)) = rest.split_first_chunk() {
        let section;
        (section, rest) = after.split_at_checked(u64::from_le_bytes(*len).try_into().ok()?)?;
        sections.push(section);
    }
    Some(sections)
}

impl Compiler {
    /// Checks an artifact, keeps its helper modules, and returns the guest's.
    ///
    /// # Safety
    ///
    /// As for [`load_precompiled`](crate::Runtime::load_precompiled).
    #[expect(unsafe_code, reason = "loads native code")]
    pub(crate) unsafe fn open_artifact(
        &self,
        source: &ModuleSource<'_>,
    ) -> Result<Compiled, Error> {
        let refuse =
            |reason| Error::Artifact { program: source.name.display().to_string(), reason };
        if !source.bytes.starts_with(MAGIC) {
            return Err(source.invalid("it is not precompiled by Thinwall"));
        }
        let sections = sections(&source.bytes).unwrap_or_default();
        let damaged = || refuse("it is damaged or cut off".into());
        let text = String::from_utf8_lossy(sections.first().ok_or_else(damaged)?);
        let recorded = |key: &str| {
            let value = text.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(' '));
            describe(value.unwrap_or("unknown"))
        };
        for (key, here) in label(&self.options, std::env::consts::ARCH) {
            if recorded(key) != here {
                return Err(refuse(format!(
                    "it was made for {key} {}, and here that is {here}",
                    recorded(key)
                )));
            }
        }

        let [_, guest, library, helpers @ ..] = &sections[..] else { return Err(damaged()) };

        // SAFETY: the caller vouches for the code, and the label shows that it suits this engine.
        let module =
            unsafe { self.deserialize(guest, helpers.as_chunks().0) }.map_err(|error| {
                refuse(format!(
                    "it was made for the CPU {}, and Wasmtime refuses it: {}",
                    recorded("cpu"),
                    describe(error)
                ))
            })?;
        // SAFETY: the same. Wasmtime has checked the processor for the library too.
        unsafe { module.with_library(library) }.map_err(|error| refuse(describe(error)))
    }
}
