//! Dandelion's structs in a function's memory. `docs/functions.md` describes them.
//!
//! All that the function has written is checked before it is used.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use crate::sets::{ITEM_COST, Item, Set};

/// The sizes of the structs, in words.
const SYSTEM_DATA: usize = 9;
const SET: usize = 3;
const BUFFER: usize = 5;

/// The indices of the fields of the system data that the function writes.
const EXIT_CODE: usize = 0;
const OUTPUT_BUFFERS: usize = 8;

/// The alignment of names, data and the heap. It is enough for any type, vectors included.
const ALIGNMENT: usize = 16;

/// Where one call's structs are.
pub(super) struct Call {
    address: usize,
    system_data: [usize; SYSTEM_DATA],
    output_sets: usize,
}

/// Writes `words` at `at`, as 32 bits each, and advances `at`. Nothing is cut off: every address
/// and length that is passed lies within the memory.
fn put(memory: &mut [u8], at: &mut usize, words: &[usize]) {
    for (to, word) in memory[*at..][..4 * words.len()].as_chunks_mut::<4>().0.iter_mut().zip(words)
    {
        to.copy_from_slice(&word.to_le_bytes()[..4]);
    }
    *at += 4 * words.len();
}

fn range(memory: &[u8], address: u32, len: usize) -> Option<&[u8]> {
    memory.get(address as usize..)?.get(..len)
}

fn word(bytes: &[u8], index: usize) -> u32 {
    u32::from_le_bytes(bytes.as_chunks().0[index])
}

impl Call {
    /// Writes the inputs and the arrays of sets and buffers into the memory, from `start` on. The
    /// system data, at `address`, is left to [`write_system_data`](Self::write_system_data).
    pub(super) fn lay_out(
        memory: &mut [u8],
        address: u32,
        start: usize,
        inputs: &[Set],
        outputs: &[String],
    ) -> Result<Self, String> {
        if range(&memory[..start], address, 4 * SYSTEM_DATA).is_none() {
            return Err(format!("its system data, at {address:#x}, is not in its memory"));
        }
        let items = || inputs.iter().flat_map(Set::items);
        let output_sets = start + 4 * SET * (inputs.len() + 1);
        let buffers = output_sets + 4 * SET * (outputs.len() + 1);
        let mut heap = (buffers + 4 * BUFFER * items().count()).next_multiple_of(ALIGNMENT);
        let names = inputs.iter().map(|set| &set.name).chain(outputs).map(String::len);
        let lengths = names.chain(items().flat_map(|item| [item.name().len(), item.data().len()]));
        let needed = lengths
            .fold(heap - start, |sum, len| sum.saturating_add(len.next_multiple_of(ALIGNMENT)));
        if needed > memory.len() - start {
            let room = memory.len() - start;
            return Err(format!(
                "its inputs take {needed} bytes, and its memory has room for {room}"
            ));
        }

        let mut place = |memory: &mut [u8], bytes: &[u8]| {
            memory[heap..][..bytes.len()].copy_from_slice(bytes);
            let end = heap + bytes.len().next_multiple_of(ALIGNMENT);
            [std::mem::replace(&mut heap, end), bytes.len()]
        };
        let (mut next_set, mut next_buffer, mut count) = (start, buffers, 0);
        for set in inputs {
            let [name, name_len] = place(memory, set.name.as_bytes());
            put(memory, &mut next_set, &[name, name_len, count]);
            for item in &set.items {
                let [name, name_len] = place(memory, item.name().as_bytes());
                let [data, len] = place(memory, item.data());
                put(memory, &mut next_buffer, &[name, name_len, data, len, item.key() as usize]);
            }
            count += set.items.len();
        }
        put(memory, &mut next_set, &[0, 0, count]);
        for name in outputs {
            let [name, name_len] = place(memory, name.as_bytes());
            put(memory, &mut next_set, &[name, name_len, 0]);
        }
        let system_data =
            [0, heap, memory.len(), inputs.len(), start, outputs.len(), output_sets, buffers, 0];
        Ok(Self { address: address as usize, system_data, output_sets })
    }

    /// Writes the system data.
    pub(super) fn write_system_data(&self, memory: &mut [u8]) {
        put(memory, &mut { self.address }, &self.system_data);
    }

    pub(super) fn exit_code(&self, memory: &[u8]) -> i32 {
        word(&memory[self.address..], EXIT_CODE).cast_signed()
    }

    /// Copies the outputs, unless they would take more than `limit` bytes. Any number of
    /// them can name the same part of the memory.
    pub(super) fn outputs(
        &self,
        memory: &[u8],
        names: &[String],
        limit: usize,
    ) -> Result<Vec<Set>, String> {
        let offset = |set: usize| word(&memory[self.output_sets..], SET * set + 2) as usize;
        let (first, count) = (word(&memory[self.address..], OUTPUT_BUFFERS), offset(names.len()));
        let buffers = range(memory, first, 4 * BUFFER * count).or((count == 0).then_some(&[]));
        let buffers = buffers
            .ok_or_else(|| format!("its {count} buffers at {first:#x} are not in its memory"))?;
        let buffers = buffers.as_chunks::<{ 4 * BUFFER }>().0;
        let mut left = limit;

        let mut read = |set: &str, (position, buffer): (usize, &[u8; 4 * BUFFER])| {
            let part = |what, field| {
                let (address, len) = (word(buffer, field), word(buffer, field + 1) as usize);
                range(memory, address, len).or((len == 0).then_some(&[])).ok_or_else(|| {
                    format!("the {what} of item {position} in {set:?}, {len} bytes at {address:#x}, is not in its memory")
                })
            };
            let (name, data) = (part("name", 0)?, part("data", 2)?);
            left = left
                .checked_sub(ITEM_COST + name.len() + data.len())
                .ok_or_else(|| format!("they take more than the limit of {limit} bytes"))?;
            Ok(Item::new(OsStr::from_bytes(name), data).with_key(word(buffer, 4)))
        };
        let sets = names.iter().enumerate().map(|(index, name)| {
            let (start, end) = (offset(index), offset(index + 1));
            let own = buffers.get(start..end).ok_or_else(|| {
                format!("the set {name:?} has the buffers from {start} to {end}, of {count}")
            })?;
            let items = own.iter().enumerate().map(|buffer| read(name, buffer));
            Ok(Set { name: name.clone(), items: items.collect::<Result<_, String>>()? })
        });
        sets.collect()
    }
}
