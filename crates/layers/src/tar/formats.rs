//! Tells the kinds of archive apart by their first bytes, and unpacks the compressed ones.

use std::io::{self, Read};

use super::archive::{self, BLOCK, damaged};
use super::builder::Draft;
use crate::Error;

const MAGIC: [(&[u8], &str); 7] = [
    (b"\x1f\x8b", "gzip"),
    (b"\x28\xb5\x2f\xfd", "zstd"),
    // The frame without data that pzstd starts with.
    (b"\x50\x2a\x4d\x18", "zstd"),
    (b"PK\x03\x04", "zip"),
    (b"PK\x05\x06", "zip"),
    (b"BZh", "bzip2"),
    (b"\xfd7zXZ", "xz"),
];

/// Adds the files of an archive of any kind.
pub(super) fn load(draft: &mut Draft, mut input: impl Read) -> Result<(), Error> {
    let mut start = Vec::new();
    input.by_ref().take(BLOCK as u64).read_to_end(&mut start).map_err(damaged)?;
    let found = MAGIC.iter().find(|(magic, _)| start.starts_with(magic));
    let format = found.filter(|_| !archive::starts_an_archive(&start)).map(|(_, name)| *name);
    let input = io::Cursor::new(start).chain(input);
    match format {
        None => archive::load(draft, input),
        #[cfg(feature = "gzip")]
        Some("gzip") => {
            use flate2::bufread::GzDecoder;

            frames::load(draft, input, |input| Ok(GzDecoder::new(input)), GzDecoder::into_inner)
        }
        #[cfg(feature = "zstd")]
        Some("zstd") => {
            use zstd::Decoder;

            frames::load(
                draft,
                input,
                |it| Ok(Decoder::with_buffer(it)?.single_frame()),
                Decoder::finish,
            )
        }
        #[cfg(feature = "zip")]
        Some("zip") => super::zip::load(draft, input),
        Some(name @ ("bzip2" | "xz")) => Err(Error::new(format_args!(
            "it is compressed with {name}; use gzip, zstd or zip, or a plain tar archive"
        ))),
        Some(name) => Err(Error::new(format_args!(
            "it is compressed with {name}, which needs Thinwall's Cargo feature `{name}`"
        ))),
    }
}

#[cfg(any(feature = "gzip", feature = "zstd"))]
mod frames {
    use std::io::{BufRead, BufReader};

    use super::*;

    /// Decompresses one frame after another, up to the zeroes with which BSD tar pads its output.
    struct Frames<R, D> {
        decoder: Option<D>,
        open: fn(BufReader<R>) -> io::Result<D>,
        close: fn(D) -> BufReader<R>,
    }

    impl<R: Read, D: Read> Read for Frames<R, D> {
        fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
            while let Some(decoder) = self.decoder.as_mut().filter(|_| !buffer.is_empty()) {
                if let len @ 1.. = decoder.read(buffer)? {
                    return Ok(len);
                } else if let Some(mut rest) = self.decoder.take().map(self.close)
                    && rest.fill_buf()?.first().is_some_and(|byte| *byte != 0)
                {
                    self.decoder = Some((self.open)(rest)?);
                }
            }
            Ok(0)
        }
    }

    /// Adds the files of a compressed tar.
    pub(super) fn load<R: Read, D: Read>(
        draft: &mut Draft,
        input: R,
        open: fn(BufReader<R>) -> io::Result<D>,
        close: fn(D) -> BufReader<R>,
    ) -> Result<(), Error> {
        let decoder = Some(open(BufReader::new(input)).map_err(damaged)?);
        // Headers and padding do not count as files, but must not go on for ever either.
        let most = draft.max_size.saturating_mul(16).saturating_add(1 << 20);
        let mut tar = Frames { decoder, open, close }.take(most);
        // The checksum is at the very end.
        let loaded = archive::load(draft, archive::Finite(BufReader::new(&mut tar)))
            .and_then(|()| io::copy(&mut tar, &mut io::sink()).map(drop).map_err(damaged));
        if tar.limit() == 0 { Err(draft.too_large()) } else { loaded }
    }
}
