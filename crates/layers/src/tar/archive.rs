//! Reads an archive into a draft.

use std::cell::{Cell, RefCell};
use std::io::{self, Read};

use tar::{Archive, Entry, EntryType};
use thinwall_abi::consts::{S_IFBLK, S_IFCHR, S_IFIFO};

use super::builder::Draft;
use super::pax::Extended;
use super::{Kind, Node};
use crate::Error;

pub(super) const BLOCK: usize = 512;

/// The most bytes between one file's data and the next one's. The `tar` crate reads
/// long names and extended headers into memory, whatever size they claim.
const MAX_HEADERS: u64 = 4 << 20;

const COMPRESSORS: [(&[u8], &str); 5] = [
    (b"\x1f\x8b", "gzip"),
    (b"BZh", "bzip2"),
    (b"\xfd7zXZ", "xz"),
    (b"\x28\xb5\x2f\xfd", "zstd"),
    (b"PK\x03\x04", "zip"),
];

/// Reads no more than it is allowed, and notes where its input ends.
struct Metered<'a, R> {
    input: R,
    allowed: &'a Cell<u64>,
    has_ended: &'a Cell<bool>,
    /// Gets a copy of what is read, if it is there.
    copy: &'a RefCell<Option<Vec<u8>>>,
}

impl<R: Read> Read for Metered<'_, R> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        if self.allowed.get() == 0 {
            return Err(io::Error::other("a header is absurdly large"));
        }
        let len = self.input.by_ref().take(self.allowed.get()).read(into)?;
        self.allowed.set(self.allowed.get() - len as u64);
        self.has_ended.set(len == 0 && !into.is_empty());
        self.copy.borrow_mut().iter_mut().for_each(|copy| copy.extend(&into[..len]));
        Ok(len)
    }
}

fn damaged(error: impl Into<io::Error>) -> Error {
    match error.into() {
        error if error.raw_os_error().is_some() => Error::io("it cannot be read", error),
        error => Error::new(format_args!("it is damaged: {error}")),
    }
}

pub(super) fn load(draft: &mut Draft, mut input: impl Read) -> Result<(), Error> {
    let mut first = read_block(&mut input)?;
    // GNU's label has no size, which the `tar` crate cannot parse.
    if first.get(156) == Some(&b'V') && first[124..136] == [0; 12] {
        first = read_block(&mut input)?;
    }
    let (allowed, has_ended) = (&Cell::new(MAX_HEADERS), &Cell::new(false));
    let copy = &RefCell::new(Some(Vec::new()));
    let mut archive = Archive::new(Metered { input: first.chain(input), allowed, has_ended, copy });

    let mut last = None;
    for entry in archive.entries().map_err(damaged)? {
        let mut entry = entry.map_err(|error| match &last {
            None if !has_magic(&first) => foreign(&first),
            None => damaged(error),
            Some(name) => damaged(error).within(format_args!("after {name:?}")),
        })?;
        if entry.size() > draft.max_size {
            return Err(draft.too_large());
        }
        allowed.set(entry.size().saturating_add(MAX_HEADERS));
        let extended = Extended::of(&copy.take().unwrap_or_default()).map_err(damaged)?;
        last = Some(add(draft, &mut entry, extended)?);
        // What is skipped must not add to the room for the next headers.
        io::copy(&mut entry, &mut io::sink()).map_err(damaged)?;
        allowed.set(MAX_HEADERS);
        copy.replace(Some(Vec::new()));
    }
    match (has_ended.get(), last) {
        (false, _) if !has_more(archive.into_inner())? => Ok(()),
        (false, Some(name)) => {
            Err(Error::new(format_args!("it is damaged: the header after {name:?} is blank")))
        }
        (_, None) => Err(foreign(&first)),
        (true, Some(name)) => Err(Error::new(format_args!("it is cut off after {name:?}"))),
    }
}

/// Whether the block of zeroes that was taken for the end is a header that has been wiped. The real
/// end has a second one, and then padding, which need not be zeroes.
fn has_more(rest: impl Read) -> Result<bool, Error> {
    let mut bytes = Vec::new();
    rest.take(MAX_HEADERS / 2).read_to_end(&mut bytes).map_err(damaged)?;
    Ok(bytes.iter().take(BLOCK).any(|byte| *byte != 0) || bytes.chunks(BLOCK).any(has_magic))
}

fn read_block(input: impl Read) -> Result<Vec<u8>, Error> {
    let mut block = Vec::new();
    input.take(BLOCK as u64).read_to_end(&mut block).map_err(damaged).map(|_| block)
}

fn has_magic(block: &[u8]) -> bool {
    block.get(257..262) == Some(b"ustar")
}

fn foreign(start: &[u8]) -> Error {
    match COMPRESSORS.iter().find(|(magic, _)| start.starts_with(magic)) {
        _ if start.is_empty() => Error::new("it is empty"),
        Some((_, name)) => Error::new(format_args!(
            "it is compressed with {name}, and must be a plain tar archive"
        )),
        None => Error::new("it is not a tar archive"),
    }
}

/// Returns the entry's name.
fn add(
    draft: &mut Draft,
    entry: &mut Entry<'_, impl Read>,
    extended: Extended,
) -> Result<String, Error> {
    let kind = entry.header().entry_type();
    if kind.is_pax_global_extensions() {
        return Ok("its header".into());
    }
    let path = extended.path.unwrap_or_else(|| entry.header().path_bytes().into_owned());
    let name = String::from_utf8_lossy(&path).into_owned();
    let about = |error: Error| error.within(format_args!("{name:?}"));
    let (header, len) = (entry.header(), entry.size());
    if extended.size.is_some_and(|size| size != len) {
        // The `tar` crate would take its data for the next header.
        return Err(about(Error::new(
            "its size cannot be read past a line break in its pax header",
        )));
    }
    let permissions = header.mode().map_err(damaged).map_err(about)?;
    let modified = extended.modified.unwrap_or_else(|| header.mtime().map_or(0, u64::cast_signed));
    let target = extended
        .target
        .unwrap_or_else(|| header.link_name_bytes().unwrap_or_default().into_owned());

    let kind = match kind {
        // Old archives mark a directory only by its slash, and `D` is one of an incremental dump.
        _ if kind.is_dir() || kind.as_byte() == b'D' || kind.is_file() && path.ends_with(b"/") => {
            Kind::directory()
        }
        EntryType::Symlink => Kind::Symlink(target.into()),
        EntryType::Link => {
            let original = draft.tree.find(&target).filter(|id| !draft.tree[*id].is_directory());
            let missing = "it is a hard link to a file that does not come before it";
            return draft
                .name(&path, |tree| tree.link(&path, original.ok_or(missing)?))
                .map(|()| name);
        }
        EntryType::Char => Kind::Special(S_IFCHR),
        EntryType::Block => Kind::Special(S_IFBLK),
        EntryType::Fifo => Kind::Special(S_IFIFO),
        EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse => {
            match (extended.is_sparse, extended.sparse_len) {
                (false, _) => draft.store(len, &[(0, len)], entry),
                (true, Some(len)) => {
                    sparse_runs(entry).and_then(|runs| draft.store(len, &runs, entry))
                }
                (true, None) => Err(Error::new("it is sparse in a format older than 1.0")),
            }
            .map_err(about)?
        }
        _ => {
            return Err(about(Error::new(format_args!(
                "its type, {:?}, is unknown",
                char::from(kind.as_byte())
            ))));
        }
    };
    draft.add(&path, Node::new(kind, permissions, modified)).map(|()| name)
}

/// The data of a sparse file in pax starts with whole blocks of numbers, one on each line:
/// how many runs it has, and then the offset and the length of each.
fn sparse_runs(entry: &mut impl Read) -> Result<Vec<(u64, u64)>, Error> {
    let (mut numbers, mut number) = (Vec::<u64>::new(), 0_u64);
    let is_whole = |numbers: &[u64]| {
        numbers.first().is_some_and(|runs| runs.saturating_mul(2) < numbers.len() as u64)
    };
    for _ in 0..MAX_HEADERS / BLOCK as u64 {
        let mut block = [0; BLOCK];
        entry.read_exact(&mut block).map_err(damaged)?;
        for byte in block {
            match byte {
                b'0'..=b'9' => {
                    number = number.saturating_mul(10).saturating_add((byte - b'0').into())
                }
                b'\n' => numbers.push(std::mem::take(&mut number)),
                _ => {
                    return Err(Error::new(
                        "it is damaged: the map of its holes is not made of numbers",
                    ));
                }
            }
            if is_whole(&numbers) {
                return Ok(numbers[1..]
                    .as_chunks()
                    .0
                    .iter()
                    .map(|&run| <[u64; 2]>::into(run))
                    .collect());
            }
        }
    }
    Err(Error::new("it has too many holes"))
}
