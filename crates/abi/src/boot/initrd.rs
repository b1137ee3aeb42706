//! The format of the initrd.
//!
//! A [`Header`] is followed by the manifest as postcard encodes it, the contents of the files, and
//! the compiled modules. Each module starts at a page, so that it can run where it lies.
//!
//! An initrd holds native code, so it is as trusted as the kernel: the checksum catches damage,
//! and no forgery. It is also a cache, which only the kernel that was written with it reads.

use alloc::vec::Vec;
use core::fmt;

use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::Manifest;

const MAGIC: [u8; 16] = *b"thinwall initrd\n";

const PAGE: usize = 4096;

/// Changes with the release, and with any change to what a manifest means.
const VERSION: u32 = hash(&[
    env!("CARGO_PKG_VERSION").as_bytes(),
    include_bytes!("mod.rs"),
    include_bytes!("initrd.rs"),
]);

#[derive(FromBytes, Immutable, IntoBytes)]
#[repr(C)]
struct Header {
    magic: [u8; 16],
    version: u32,
    /// The CRC-32 of all that follows it.
    checksum: u32,
    /// Those of the manifest, the files and the three modules.
    lengths: [u64; 5],
}

const CHECKED: usize = core::mem::offset_of!(Header, lengths);

/// A guest, and all that it is given.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Initrd<'a> {
    /// What it is given.
    pub manifest: Manifest,
    /// The contents of all files, one after the other.
    pub files: &'a [u8],
    /// The code of the guest, of its WASI module, and of that module's accessors. The last two are
    /// empty for a guest that imports nothing.
    pub modules: [&'a [u8]; 3],
}

/// Why bytes are no [`Initrd`]. It displays as a message with a remedy.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Damage {
    /// They are something else.
    Foreign,
    /// They are for another kernel.
    Stale,
    /// They were cut off or changed.
    Corrupt,
}

impl<'a> Initrd<'a> {
    /// The bytes of the file.
    pub fn encode(&self) -> Vec<u8> {
        let manifest = postcard::to_allocvec(&self.manifest).expect("it is plain data");
        let [guest, wasi, accessors] = self.modules;
        let parts = [&manifest[..], self.files, guest, wasi, accessors];
        let lengths = parts.map(|part| part.len() as u64);
        let mut header = Header { magic: MAGIC, version: VERSION, checksum: 0, lengths };
        let mut bytes = header.as_bytes().to_vec();
        for (index, part) in parts.into_iter().enumerate() {
            bytes.resize(start_of(index, bytes.len()), 0);
            bytes.extend_from_slice(part);
        }
        header.checksum = crc32fast::hash(&bytes[CHECKED..]);
        bytes[..size_of::<Header>()].copy_from_slice(header.as_bytes());
        bytes
    }

    /// Reads what [`encode`](Self::encode) has written. A boot loader may have padded it.
    pub fn decode(bytes: &'a [u8]) -> Result<Self, Damage> {
        let header = Header::read_from_prefix(bytes).ok().map(|(header, _)| header);
        let header = header.filter(|it| it.magic == MAGIC).ok_or(Damage::Foreign)?;
        if header.version != VERSION {
            return Err(Damage::Stale);
        }
        let (mut parts, mut end) = ([&bytes[..0]; 5], size_of::<Header>());
        for (index, len) in header.lengths.into_iter().enumerate() {
            let start = start_of(index, end);
            let part = || bytes.get(start..)?.get(..len.try_into().ok()?);
            parts[index] = part().ok_or(Damage::Corrupt)?;
            end = start + parts[index].len();
        }
        if crc32fast::hash(&bytes[CHECKED..end]) != header.checksum {
            return Err(Damage::Corrupt);
        }
        let [manifest, files, modules @ ..] = parts;
        let manifest = postcard::from_bytes(manifest).map_err(|_| Damage::Corrupt)?;
        Ok(Self { manifest, files, modules })
    }
}

/// Where the part with this index starts, if the one before it ends at `end`.
fn start_of(index: usize, end: usize) -> usize {
    if index < 2 { end } else { end.next_multiple_of(PAGE) }
}

/// FNV-1a, which the compiler can work out.
const fn hash(mut texts: &[&[u8]]) -> u32 {
    let mut hash: u32 = 0x811c_9dc5;
    while let [first, others @ ..] = texts {
        let mut text = *first;
        while let [byte, rest @ ..] = text {
            hash = (hash ^ *byte as u32).wrapping_mul(0x0100_0193);
            text = rest;
        }
        texts = others;
    }
    hash
}

impl fmt::Display for Damage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let problem = match self {
            Self::Foreign => "missing, or not Thinwall's",
            Self::Stale => "from another release than this kernel",
            Self::Corrupt => "damaged",
        };
        write!(f, "the initrd is {problem}; write both again with `thinwall boot --output`")
    }
}
