//! Compression: loads of single bytes, hashing, and branches that are hard to predict.

use crate::random::Random;
use crate::{Heap, checksum};

/// A position in a block fits in 16 bits.
const BLOCK: usize = 1 << 16;
const SHORTEST_MATCH: usize = 3;
const LONGEST_MATCH: usize = 64;
const HASH_BITS: u32 = 12;
const CANDIDATES: usize = 16;

/// A block, and room to compare past its end.
type Text = [u8; BLOCK + LONGEST_MATCH];

/// Ziv and Lempel's greedy parse, with chains of earlier positions that hash alike.
pub(crate) fn lz77(mut heap: Heap<'_>) -> u64 {
    let text = prose(&mut heap);
    let latest = heap.array::<u16, { 1 << HASH_BITS }>(|| 0);
    let previous = heap.array::<u16, BLOCK>(|| 0);
    let (mut sum, mut covered) = (0, 0);
    for position in 0..u16::MAX {
        let at = usize::from(position);
        let prefix = u32::from_le_bytes([text[at], text[at + 1], text[at + 2], 0]);
        let hash = (prefix.wrapping_mul(0x9e37_79b1) >> (32 - HASH_BITS)) as usize;
        (previous[at], latest[hash]) = (latest[hash], position);
        if at < covered {
            continue;
        }
        let (length, from) = longest_match(text, previous, position);
        let (length, token) = match length {
            ..SHORTEST_MATCH => (1, text[at].into()),
            _ => (length, position - from),
        };
        sum = checksum::mix(sum, (length as u64) << 16 | u64::from(token));
        covered = at + length;
    }
    sum
}

fn longest_match(text: &Text, previous: &[u16; BLOCK], position: u16) -> (usize, u16) {
    let (mut best, mut candidate) = ((0, 0), position);
    for _ in 0..CANDIDATES {
        candidate = previous[usize::from(candidate)];
        if candidate == 0 {
            break;
        }
        let (old, new) = (usize::from(candidate), usize::from(position));
        let length = (0..LONGEST_MATCH).take_while(|i| text[old + i] == text[new + i]).count();
        if length > best.0 {
            best = (length, candidate);
        }
    }
    best
}

/// Words from a small vocabulary, in random order.
fn prose<'a>(heap: &mut Heap<'a>) -> &'a Text {
    let mut random = Random::new();
    let words = heap.matrix::<_, 256, 6>(|| b'a' + random.byte() % 8);
    let mut letters = words[0].iter();
    heap.array(|| {
        letters.next().copied().unwrap_or_else(|| {
            letters = words[usize::from(random.byte())].iter();
            b' '
        })
    })
}
