//! Reads an archive into a draft, as GNU tar extracts it.
//!
//! The `tar` crate only decodes a header's fields here. Its own reader skips data after every
//! header that states a size, and ends a pax record at any line break, so it loses members.

use std::io::{self, BufReader, Read};
use std::mem;

use tar::Header;
use thinwall_kernel::abi::consts::{S_IFBLK, S_IFCHR, S_IFIFO};

use super::builder::Draft;
use super::pax::Extended;
use super::{Kind, Node, quoted, sparse};
use crate::Error;

pub(super) const BLOCK: usize = 512;

/// The most bytes in a long name, a pax header or a map of holes, which are read into memory.
pub(super) const MAX_HEADER: u64 = 4 << 20;

pub(super) fn damaged(error: io::Error) -> Error {
    match error.raw_os_error() {
        Some(_) => Error::io("it cannot be read", error),
        None if error.kind() == io::ErrorKind::UnexpectedEof => Error::new("it is cut off"),
        None => Error::new(format_args!("it is damaged: {error}")),
    }
}

/// Buffers an input that is sure to end. A read is short only at that end, as [`has_more`] needs.
pub(super) struct Finite<R>(pub(super) BufReader<R>);

impl<R: Read> Read for Finite<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut filled = 0;
        while filled < buffer.len() {
            match self.0.read(&mut buffer[filled..]) {
                Ok(0) => break,
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                len => filled += len?,
            }
        }
        Ok(filled)
    }
}

pub(super) fn load(draft: &mut Draft, input: impl Read) -> Result<(), Error> {
    let mut loader = Loader {
        draft,
        input,
        extended: Extended::default(),
        global: Extended::default(),
        long_path: None,
        long_target: None,
        awaits_member: false,
    };
    let (mut last, mut is_first) = (None::<String>, true);
    loop {
        let after = |error: Error| match &last {
            Some(name) => error.within(format_args!("after {name}")),
            None => error,
        };
        let mut block = Vec::with_capacity(BLOCK);
        loader.input.by_ref().take(BLOCK as u64).read_to_end(&mut block).map_err(damaged)?;
        if mem::take(&mut is_first) && !starts_an_archive(&block) {
            return Err(Error::new(if block.is_empty() {
                "it is empty"
            } else {
                "it is not a tar archive"
            }));
        } else if is_blank(&block) {
            return loader.finish(block.len()).map_err(after);
        }
        let header = checked(&block).map_err(after)?;
        if !loader.extend(header).map_err(after)? {
            last = Some(loader.add(header)?);
        }
    }
}

struct Loader<'a, R> {
    draft: &'a mut Draft,
    input: R,
    /// What has been said of the next member.
    extended: Extended,
    /// What has been said of all later members.
    global: Extended,
    /// GNU's long names for the next member. A pax record counts for more.
    long_path: Option<Vec<u8>>,
    long_target: Option<Vec<u8>>,
    awaits_member: bool,
}

impl<R: Read> Loader<'_, R> {
    /// Lends the next `len` bytes to `read`, and then skips to the next header.
    fn with_data<T>(
        &mut self,
        len: u64,
        read: impl FnOnce(&mut Draft, &mut io::Take<&mut R>) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let mut data = self.input.by_ref().take(len);
        let value = read(self.draft, &mut data)?;
        data.set_limit(data.limit().saturating_add(len.wrapping_neg() % BLOCK as u64));
        io::copy(&mut data, &mut io::sink()).map_err(damaged)?;
        if data.limit() == 0 { Ok(value) } else { Err(Error::new("it is cut off")) }
    }

    /// Reads a header that describes other members, and returns false for a member's own.
    fn extend(&mut self, header: &Header) -> Result<bool, Error> {
        let kind = header.as_old().linkflag[0];
        if !b"xXgLKV".contains(&kind) {
            return Ok(false);
        }
        let len = stated_size(header)?;
        if len > MAX_HEADER {
            return Err(Error::new("it is damaged: a header is absurdly large"));
        }
        let data = self.with_data(len, |_, data| {
            let mut bytes = Vec::new();
            data.read_to_end(&mut bytes).map_err(damaged).map(|_| bytes)
        })?;
        let name = || data.split(|byte| *byte == 0).next().unwrap_or_default().to_vec();
        match kind {
            b'x' | b'X' => self.extended = Extended::read(&data)?,
            b'g' => self.global = Extended::read(&data)?,
            b'L' => self.long_path = Some(name()),
            b'K' => self.long_target = Some(name()),
            _ => (self.extended, self.long_path, self.long_target) = Default::default(),
        }
        self.awaits_member = !b"gV".contains(&kind);
        Ok(true)
    }

    /// Adds a member, and returns its name for messages.
    fn add(&mut self, header: &Header) -> Result<String, Error> {
        let mut extended = mem::take(&mut self.extended);
        self.awaits_member = false;
        let path = extended.sparse.name.take().or(extended.path.take());
        let path = path.or(self.long_path.take()).unwrap_or_else(|| own_path(header));
        let name = quoted(&path);
        let about = |error: Error| error.within(&name);
        let permissions = header.mode().unwrap_or(0o644);
        let modified = extended.modified.or(self.global.modified);
        let modified = modified.unwrap_or_else(|| header.mtime().map_or(0, u64::cast_signed));
        let target = extended.target.take().or(self.long_target.take());
        let target = target.unwrap_or_else(|| header.link_name_bytes().unwrap_or_default().into());

        // No data follows a directory, a link or a device, whatever size its header states.
        let kind = match header.as_old().linkflag[0] {
            b'1' => return self.draft.link(&path, &target).map(|()| name),
            b'2' => Kind::Symlink(target.into()),
            b'3' => Kind::Special(S_IFCHR),
            b'4' => Kind::Special(S_IFBLK),
            b'5' => Kind::directory(),
            b'6' => Kind::Special(S_IFIFO),
            // Old archives mark a directory only by its slash.
            0 | b'0' | b'7' if path.ends_with(b"/") => Kind::directory(),
            b'M' => return Err(about(Error::new("it continues a file from another volume"))),
            _ => self.contents(header, extended).map_err(about)?,
        };
        self.draft.add(&path, Node::new(kind, permissions, modified)).map(|()| name)
    }

    /// Reads a member that has data. POSIX makes one of an unknown type a regular file.
    fn contents(&mut self, header: &Header, extended: Extended) -> Result<Kind, Error> {
        let stored = extended.size.map_or_else(|| stated_size(header), Ok)?;
        if stored > self.draft.max_size {
            return Err(self.draft.too_large());
        }
        let layout = match header.as_old().linkflag[0] {
            // A directory of an incremental dump, whose data lists its names.
            b'D' => return self.with_data(stored, |_, _| Ok(Kind::directory())),
            b'S' => sparse::Layout::of_gnu(header, &mut self.input)?,
            _ => extended.sparse,
        };
        self.with_data(stored, |draft, data| {
            let (len, runs) = layout.runs(stored, &mut *data)?;
            draft.store(len, &runs, data)
        })
    }

    /// Checks that the archive really ends, where `zeroes` bytes stood in place of a header.
    fn finish(&mut self, zeroes: usize) -> Result<(), Error> {
        if self.awaits_member {
            Err(Error::new("it is cut off"))
        } else if zeroes == BLOCK && has_more(&mut self.input, self.draft.max_size)? {
            Err(Error::new("it is damaged: a header is blank, and more follows"))
        } else {
            Ok(())
        }
    }
}

/// Whether a block of zeroes was a header that has been wiped, and not the end.
///
/// The end has a second such block, and then perhaps padding or a signature. After a wiped header
/// come up to `limit` bytes of its file, which can be zeroes too, and then another header or end.
///
/// A stream need not end with its archive, so this stops at the first read that does not fill the
/// buffer. The buffer has one byte more than whole blocks, so no archive fills it exactly.
fn has_more(mut rest: impl Read, limit: u64) -> Result<bool, Error> {
    let (mut buffer, mut filled) = (vec![0; 128 * BLOCK + 1], 0);
    let (mut seen, mut last_data) = (0_u64, None);
    loop {
        let len = match rest.read(&mut buffer[filled..]) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
            len => len.map_err(damaged)?,
        };
        filled += len;
        let (blocks, part) = buffer[..filled].as_chunks::<BLOCK>();
        for block in blocks {
            if is_blank(block) {
                if last_data.is_some_and(|last| seen - last >= 2) {
                    return Ok(true);
                }
            } else if seen == 0 || checked(block).is_ok() {
                return Ok(true);
            } else {
                last_data = Some(seen);
            }
            seen += 1;
        }
        let is_drained = len == 0 || seen > 0 && filled < buffer.len();
        if is_drained || seen > limit / BLOCK as u64 + 2 {
            return Ok(false);
        }
        let start = filled - part.len();
        buffer.copy_within(start..filled, 0);
        filled -= start;
    }
}

/// With its prefix. The `tar` crate adds that only if the version is 00, and GNU tar for any.
fn own_path(header: &Header) -> Vec<u8> {
    const MAGIC: usize = 257;

    let mut header = header.clone();
    let (magic, version) = header.as_mut_bytes()[MAGIC..][..8].split_at_mut(6);
    if magic == b"ustar\0" {
        version.copy_from_slice(b"00");
    }
    header.path_bytes().into_owned()
}

fn is_blank(block: &[u8]) -> bool {
    *block == [0; BLOCK][..block.len()]
}

/// The block as a header, if it is whole and has its checksum.
fn checked(block: &[u8]) -> Result<&Header, Error> {
    if block.len() < BLOCK {
        return Err(Error::new("it is cut off"));
    }
    let header = Header::from_byte_slice(block);
    let bytes = || block[..148].iter().chain(b"        ").chain(&block[156..]);
    // Some old programs added the bytes up as signed.
    let unsigned = || bytes().map(|byte| i64::from(*byte)).sum::<i64>();
    let signed = || bytes().map(|byte| i64::from(byte.cast_signed())).sum::<i64>();
    match header.cksum().map(i64::from) {
        Ok(sum) if sum == unsigned() || sum == signed() => Ok(header),
        _ => Err(Error::new("it is damaged: a header has the wrong checksum")),
    }
}

fn stated_size(header: &Header) -> Result<u64, Error> {
    // GNU tar leaves the field of a label blank.
    if is_blank(&header.as_old().size) { Ok(0) } else { header.entry_size().map_err(damaged) }
}

pub(super) fn starts_an_archive(block: &[u8]) -> bool {
    let has_magic = block.get(257..262) == Some(b"ustar");
    has_magic || block == [0; BLOCK] || checked(block).is_ok()
}
