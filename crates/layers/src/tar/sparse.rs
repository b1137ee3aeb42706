//! Where a sparse file has data, in each of GNU tar's formats.

use std::io::Read;
use std::mem;

use tar::{GnuExtSparseHeader, GnuSparseHeader, Header};

use super::archive::{BLOCK, MAX_HEADER, damaged};
use crate::Error;

/// The offset and the length of each stretch of data.
type Runs = Vec<(u64, u64)>;

/// What the headers say of a file's holes. By default it has none.
#[derive(Default)]
pub(super) struct Layout {
    /// The real name. The header has another, for programs that know nothing of holes.
    pub(super) name: Option<Vec<u8>>,
    /// The length with the holes.
    pub(super) len: Option<u64>,
    /// Offsets and lengths, in turn.
    pub(super) map: Vec<u64>,
    pub(super) map_is_in_data: bool,
}

impl Layout {
    /// For a header of the type `S`, whose map can go on in the blocks after it.
    pub(super) fn of_gnu(header: &Header, mut input: impl Read) -> Result<Self, Error> {
        let header = header.as_gnu().ok_or_else(bad_map)?;
        let mut layout =
            Self { len: Some(header.real_size().map_err(damaged)?), ..Self::default() };
        layout.add(&header.sparse)?;
        let (mut block, mut goes_on) = (GnuExtSparseHeader::new(), header.is_extended());
        for _ in 0..MAX_HEADER / BLOCK as u64 {
            if !goes_on {
                return Ok(layout);
            }
            input.read_exact(block.as_mut_bytes()).map_err(damaged)?;
            layout.add(block.sparse())?;
            goes_on = block.is_extended();
        }
        Err(too_many_holes())
    }

    fn add(&mut self, runs: &[GnuSparseHeader]) -> Result<(), Error> {
        for run in runs.iter().filter(|run| !run.is_empty()) {
            self.map.extend([run.offset().map_err(damaged)?, run.length().map_err(damaged)?]);
        }
        Ok(())
    }

    /// The length and the runs of a file for which the archive has `stored` bytes of `data`.
    pub(super) fn runs(self, stored: u64, data: impl Read) -> Result<(u64, Runs), Error> {
        let map = if self.map_is_in_data { read_map(data)? } else { self.map };
        match (self.len, map.as_chunks::<2>()) {
            (None, ([], [])) if !self.map_is_in_data => Ok((stored, vec![(0, stored)])),
            (Some(len), (runs, [])) => Ok((len, runs.iter().map(|&run| run.into()).collect())),
            _ => Err(bad_map()),
        }
    }
}

/// In format 1.0 the data starts with whole blocks of numbers, one on each line: how many runs
/// there are, and then the map.
fn read_map(mut data: impl Read) -> Result<Vec<u64>, Error> {
    let (mut numbers, mut number) = (Vec::<u64>::new(), 0_u64);
    for _ in 0..MAX_HEADER / BLOCK as u64 {
        let mut block = [0; BLOCK];
        data.read_exact(&mut block).map_err(damaged)?;
        for byte in block {
            match byte {
                b'0'..=b'9' => {
                    number = number.saturating_mul(10).saturating_add((byte - b'0').into())
                }
                b'\n' => numbers.push(mem::take(&mut number)),
                _ => return Err(bad_map()),
            }
            if numbers.first().is_some_and(|runs| runs.saturating_mul(2) < numbers.len() as u64) {
                return Ok(numbers.split_off(1));
            }
        }
    }
    Err(too_many_holes())
}

fn bad_map() -> Error {
    Error::new("it is damaged: the map of its holes cannot be read")
}

fn too_many_holes() -> Error {
    Error::new("it has too many holes")
}
