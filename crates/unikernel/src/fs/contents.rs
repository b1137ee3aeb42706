//! The bytes of a file.

use alloc::boxed::Box;
use alloc::collections::BTreeMap;
use alloc::collections::btree_map::Entry;
use alloc::vec;
use core::ops::Range;

use crate::machine::{PAGE, frames};

#[derive(Default)]
pub(crate) struct Contents {
    /// What the initrd has. A block that is not in `blocks` has these bytes, and zeroes after them.
    original: &'static [u8],
    /// By number.
    blocks: BTreeMap<usize, Box<[u8]>>,
    len: usize,
}

/// Splits a range of the file into the number of each block, and the range within that.
fn pieces(range: Range<usize>) -> impl Iterator<Item = (usize, Range<usize>)> {
    let blocks = if range.is_empty() { 0..0 } else { range.start / PAGE..range.end.div_ceil(PAGE) };
    blocks.map(move |number| {
        let start = number * PAGE;
        (number, range.start.saturating_sub(start)..(range.end - start).min(PAGE))
    })
}

/// Copies from `original` at `offset`, and fills up with zeroes.
fn copy_original(original: &[u8], offset: usize, into: &mut [u8]) {
    let rest = original.get(offset..).unwrap_or_default();
    let (front, back) = into.split_at_mut(rest.len().min(into.len()));
    front.copy_from_slice(&rest[..front.len()]);
    back.fill(0);
}

impl Contents {
    pub(super) fn new(original: &'static [u8]) -> Self {
        Self { original, blocks: BTreeMap::new(), len: original.len() }
    }

    pub(super) fn len(&self) -> usize {
        self.len
    }

    pub(super) fn read(&self, offset: usize, into: &mut [u8]) -> usize {
        let mut done = 0;
        for (number, part) in pieces(offset..self.len.min(offset + into.len())) {
            let into = &mut into[done..][..part.len()];
            match self.blocks.get(&number) {
                Some(block) => into.copy_from_slice(&block[part]),
                None => copy_original(self.original, offset + done, into),
            }
            done += into.len();
        }
        done
    }

    /// How many blocks of a range have no memory of their own.
    pub(super) fn lacking(&self, range: Range<usize>) -> usize {
        let blocks = range.start / PAGE..range.end.div_ceil(PAGE);
        blocks.len() - self.blocks.range(blocks).count()
    }

    /// Gives a range memory of its own, and has `fill` change each piece of it. Returns how much of
    /// the range there was memory for.
    pub(super) fn change(&mut self, range: Range<usize>, mut fill: impl FnMut(&mut [u8])) -> usize {
        let mut done = 0;
        for (number, part) in pieces(range.clone()) {
            let block = match self.blocks.entry(number) {
                Entry::Occupied(block) => block.into_mut(),
                Entry::Vacant(_) if !frames::has_room(PAGE) => break,
                Entry::Vacant(place) => {
                    let block = place.insert(vec![0; PAGE].into());
                    copy_original(self.original, number * PAGE, block);
                    block
                }
            };
            done += part.len();
            fill(&mut block[part]);
            self.len = self.len.max(range.start + done);
        }
        done
    }

    pub(super) fn resize(&mut self, len: usize) {
        self.original = &self.original[..len.min(self.original.len())];
        self.blocks.split_off(&len.div_ceil(PAGE));
        if let Some(last) = self.blocks.get_mut(&(len / PAGE)) {
            last[len % PAGE..].fill(0);
        }
        self.len = len;
    }
}
