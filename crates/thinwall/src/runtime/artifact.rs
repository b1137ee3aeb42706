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

const DAMAGED: &str = "it is damaged or cut off";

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

/// An artifact whose checksum is right.
pub(crate) struct Artifact<'a> {
    source: &'a ModuleSource<'a>,
    /// There is at least the label.
    sections: Vec<&'a [u8]>,
}

fn refusal(source: &ModuleSource<'_>, reason: String) -> Error {
    Error::Artifact { program: source.program(), reason }
}

impl<'a> Artifact<'a> {
    pub(crate) fn read(source: &'a ModuleSource<'a>) -> Result<Self, Error> {
        if !source.bytes.starts_with(MAGIC) {
            return Err(source.invalid("it is not precompiled by Thinwall"));
        }
        let sections = sections(&source.bytes).filter(|sections| !sections.is_empty());
        Ok(Self { source, sections: sections.ok_or_else(|| refusal(source, DAMAGED.into()))? })
    }

    /// The keys and the values of its label, escaped for a terminal.
    pub(crate) fn entries(&self) -> Vec<(String, String)> {
        let text = String::from_utf8_lossy(self.sections[0]);
        let pairs = text.lines().filter_map(|line| line.split_once(' '));
        pairs.map(|(key, value)| (describe(key), describe(value))).collect()
    }

    fn recorded(&self, key: &str) -> String {
        let text = String::from_utf8_lossy(self.sections[0]);
        let value = text.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(' '));
        value.map_or_else(|| "unknown".into(), describe)
    }

    /// Fails unless its label has these entries.
    fn check(&self, expected: &[(&str, String)]) -> Result<(), Error> {
        expected.iter().try_for_each(|(key, here)| match self.recorded(key) {
            recorded if recorded == *here => Ok(()),
            recorded => Err(refusal(
                self.source,
                format!("it was made for {key} {recorded}, and here that is {here}"),
            )),
        })
    }

    /// Fails unless its release, build and architecture are those here, which no option changes.
    pub(crate) fn check_build(&self, options: &RuntimeBuilder) -> Result<(), Error> {
        self.check(&label(options, std::env::consts::ARCH)[..3])
    }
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
        let artifact = Artifact::read(source)?;
        artifact.check(&label(&self.options, std::env::consts::ARCH))?;
        let refuse = |reason| refusal(source, reason);
        let [_, guest, library, helpers @ ..] = &artifact.sections[..] else {
            return Err(refuse(DAMAGED.into()));
        };

        // SAFETY: the caller vouches for the code, and the label shows that it suits this engine.
        let module =
            unsafe { self.deserialize(guest, helpers.as_chunks().0) }.map_err(|error| {
                refuse(format!(
                    "it was made for the CPU {}, and Wasmtime refuses it: {}",
                    artifact.recorded("cpu"),
                    describe(error)
                ))
            })?;
        // SAFETY: the same. Wasmtime has checked the processor for the library too.
        unsafe { module.with_library(library) }.map_err(|error| refuse(describe(error)))
    }
}
