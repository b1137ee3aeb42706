//! Reads a guest's values, and traps on those that break the canonical ABI.
//!
//! Lists can overlap, so a small memory can hold a vast value. Reading therefore has a budget, of
//! about the bytes that the host has to allocate, and looks for a stop as it spends that.
#![expect(clippy::cast_possible_truncation, reason = "the ABI ignores the upper bits of a value")]

use std::borrow::Cow;
use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::ops::Range;

use thinwall_abi::component::{Encoding, UTF16_TAG};

use super::error::{Error, Result};
use super::layout::{Kind, Layout, Place};
use super::{Resource, Stop};

/// By how many bytes a value can be larger than the guest's whole memory.
const ALLOWANCE: usize = 128 << 20;

/// How many bytes are read between two looks for a stop.
pub(super) const PIECE: usize = 1 << 18;

/// A handle in a value.
pub(super) struct Handle {
    /// [`Kind::Own`] or [`Kind::Borrow`].
    pub(super) kind: Kind,
    /// What the embedder knows it as.
    pub(super) resource: Option<Resource>,
    /// Whether the embedder's value has it.
    pub(super) is_kept: bool,
}

/// The handles in a value, by the guest's numbers.
pub(super) type Handles = RefCell<BTreeMap<u32, Handle>>;

/// What the parameters or the result of one call are read from.
pub(super) struct Reader<'a> {
    memory: &'a [u8],
    flat: &'a [u64],
    encoding: Encoding,
    handles: &'a Handles,
    stop: &'a dyn Stop,
    budget: Cell<usize>,
}

/// A value of the guest's.
#[derive(Clone, Copy)]
pub(super) struct Source<'a> {
    pub(super) reader: &'a Reader<'a>,
    pub(super) layout: &'a Layout,
    place: Place,
}

/// Checks a pointer of the guest's, to `size` bytes in a memory of `memory_size`.
#[inline]
pub(super) fn check_range(
    address: u64,
    size: usize,
    align: usize,
    memory_size: usize,
) -> Result<Range<usize>> {
    let address = address as u32 as usize;
    if address & (align - 1) != 0 {
        Err(Error::trap(format_args!("the pointer {address:#x} is not aligned to {align} bytes")))
    } else if address + size > memory_size {
        Err(Error::trap(format_args!("{size} bytes at {address:#x} are not all in the memory")))
    } else {
        Ok(address..address + size)
    }
}

impl<'a> Reader<'a> {
    #[inline]
    pub(super) fn new(
        (memory, stop): (&'a mut [u8], &'a dyn Stop),
        flat: &'a [u64],
        encoding: Encoding,
        handles: &'a Handles,
    ) -> Self {
        let budget = Cell::new(memory.len() + ALLOWANCE);
        Self { memory, flat, encoding, handles, stop, budget }
    }

    /// The whole value, which is in memory if it has more than `most_flat` core values.
    #[inline]
    pub(super) fn root(&'a self, layout: &'a Layout, most_flat: usize) -> Result<Source<'a>> {
        let place = match layout.flat > most_flat {
            true => Place::Memory(self.range(self.flat[0], layout.size, layout.align)?.start),
            false => Place::Flat(0),
        };
        Ok(Source { reader: self, layout, place })
    }

    /// Takes `bytes` from the budget.
    #[inline]
    pub(super) fn spend(&self, bytes: usize) -> Result<()> {
        let before = self.budget.get();
        let after = before.checked_sub(bytes).ok_or_else(|| self.too_large())?;
        self.budget.set(after);
        if before / PIECE == after / PIECE { Ok(()) } else { self.check_stop() }
    }

    #[cold]
    fn too_large(&self) -> Error {
        let most = (self.memory.len() + ALLOWANCE) >> 20;
        Error::trap(format_args!(
            "the whole value would take more than {most} MiB of the host's memory"
        ))
    }

    #[cold]
    pub(super) fn check_stop(&self) -> Result<()> {
        if self.stop.is_stopped() { Err(Error::trap("the guest has been stopped")) } else { Ok(()) }
    }

    #[inline]
    fn range(&self, address: u64, size: usize, align: usize) -> Result<Range<usize>> {
        check_range(address, size, align, self.memory.len())
    }

    /// Loads a number of `size` bytes. One that is passed flat has at least four.
    #[inline]
    fn load(&self, place: Place, size: usize) -> u64 {
        fn bytes<const N: usize>(from: &[u8]) -> [u8; N] {
            *from.first_chunk().expect("the place has been checked")
        }
        match (place, size) {
            (Place::Flat(index), 8) => self.flat[index],
            (Place::Flat(index), _) => (self.flat[index] as u32).into(),
            (Place::Memory(at), 1) => self.memory[at].into(),
            (Place::Memory(at), 2) => u16::from_le_bytes(bytes(&self.memory[at..])).into(),
            (Place::Memory(at), 4) => u32::from_le_bytes(bytes(&self.memory[at..])).into(),
            (Place::Memory(at), _) => u64::from_le_bytes(bytes(&self.memory[at..])),
        }
    }

    fn utf8(&self, mut bytes: &'a [u8]) -> Result<Cow<'a, str>> {
        let check = |bytes| str::from_utf8(bytes).map_err(|_| Error::trap("it is not UTF-8"));
        if bytes.len() <= PIECE {
            return check(bytes).map(Cow::Borrowed);
        }
        let mut text = String::with_capacity(bytes.len());
        while !bytes.is_empty() {
            self.check_stop()?;
            let starts_char = |&at: &usize| bytes.get(at).is_none_or(|byte| byte & 0xc0 != 0x80);
            let end = (PIECE..PIECE + 4).find(starts_char).unwrap_or(PIECE);
            let (piece, rest) = bytes.split_at(end.min(bytes.len()));
            text.push_str(check(piece)?);
            bytes = rest;
        }
        Ok(text.into())
    }

    fn transcode(&self, chars: impl Iterator<Item = Option<char>>) -> Result<Cow<'a, str>> {
        let mut text = String::with_capacity(chars.size_hint().0.min(PIECE));
        for char in chars {
            let char = char.ok_or_else(|| Error::trap("it is not UTF-16"))?;
            self.spend(char.len_utf8())?;
            text.push(char);
        }
        Ok(text.into())
    }
}

impl<'a> Source<'a> {
    /// The bits of a scalar, of flags or of a handle.
    #[inline]
    pub(super) fn bits(self) -> u64 {
        self.reader.load(self.place, self.layout.size)
    }

    pub(super) fn char(self) -> Result<char> {
        let code = self.bits() as u32;
        char::from_u32(code).ok_or_else(|| Error::trap(format_args!("{code:#x} is no character")))
    }

    /// A field, or the payload of a case.
    #[inline]
    pub(super) fn part(self, index: usize) -> Self {
        let part = &self.layout.parts[index];
        Self { layout: &part.layout, place: self.place.of(part), ..self }
    }

    /// The index of a variant's case.
    #[inline]
    pub(super) fn case(self) -> Result<usize> {
        let tag = self.reader.load(self.place, self.layout.tag_size()) as usize;
        let bad = || Error::trap(format_args!("it has no case with the discriminant {tag}"));
        (tag < self.layout.parts.len()).then_some(tag).ok_or_else(bad)
    }

    #[inline]
    fn pointer_and_length(self) -> (u64, usize) {
        (self.reader.load(self.place, 4), self.reader.load(self.place.of_length(), 4) as usize)
    }

    /// The address of a list's items, and their number.
    #[inline]
    pub(super) fn list(self) -> Result<(usize, usize)> {
        let (address, len) = self.pointer_and_length();
        let item = self.layout.item();
        Ok((self.reader.range(address, len * item.size, item.align)?.start, len))
    }

    /// An item of the list whose items are at `start`.
    #[inline]
    pub(super) fn item(self, start: usize, index: usize) -> Self {
        let layout = self.layout.item();
        Self { layout, place: Place::Memory(start + index * layout.size), ..self }
    }

    /// The items of a `list<u8>`, which the caller pays for.
    pub(super) fn bytes(self) -> Result<&'a [u8]> {
        let (start, len) = self.list()?;
        Ok(&self.reader.memory[start..start + len])
    }

    pub(super) fn string(self) -> Result<Cow<'a, str>> {
        let reader = self.reader;
        let (address, len) = self.pointer_and_length();
        let bytes = |size, align| reader.range(address, size, align).map(|at| &reader.memory[at]);
        let units = match reader.encoding {
            Encoding::Utf8 => {
                let bytes = bytes(len, 1)?;
                reader.spend(len)?;
                return reader.utf8(bytes);
            }
            Encoding::Latin1OrUtf16 if len & UTF16_TAG as usize == 0 => {
                return reader.transcode(bytes(len, 2)?.iter().map(|&byte| Some(byte.into())));
            }
            Encoding::Latin1OrUtf16 => len ^ UTF16_TAG as usize,
            Encoding::Utf16 => len,
        };
        let units = bytes(2 * units, 2)?.as_chunks().0.iter().copied().map(u16::from_le_bytes);
        reader.transcode(char::decode_utf16(units).map(Result::ok))
    }

    /// The resource of a handle, which the embedder's value now has.
    pub(super) fn resource(self) -> Result<Resource> {
        let mut handles = self.reader.handles.borrow_mut();
        let resource = handles.get_mut(&(self.bits() as u32)).and_then(|handle| {
            handle.is_kept = true;
            handle.resource
        });
        resource.ok_or_else(|| Error::trap("the handle has changed while it was read"))
    }

    /// Checks the whole value. If `collects`, notes its handles too.
    pub(super) fn check(self, collects: bool) -> Result<()> {
        let check = |part: Self, index| {
            part.check(collects).map_err(|error| error.in_part(self.layout, index))
        };
        self.reader.spend(1)?;
        match self.layout.kind {
            Kind::Char => self.char().map(drop),
            Kind::String => self.string().map(drop),
            Kind::List if self.layout.item().kind == Kind::U8 => self.list().map(drop),
            Kind::List => {
                let (start, len) = self.list()?;
                (0..len).try_for_each(|index| check(self.item(start, index), index))
            }
            Kind::Tuple | Kind::Record => {
                (0..self.layout.parts.len()).try_for_each(|index| check(self.part(index), index))
            }
            Kind::Variant | Kind::Option | Kind::Result => {
                self.case().and_then(|index| check(self.part(index), index))
            }
            kind @ (Kind::Own(_) | Kind::Borrow(_)) if collects => {
                self.reader.spend(2 * size_of::<(u32, Handle)>())?;
                let number = self.bits() as u32;
                let handle = Handle { kind, resource: None, is_kept: false };
                match self.reader.handles.borrow_mut().insert(number, handle) {
                    Some(other) if other.kind != kind || matches!(kind, Kind::Own(_)) => {
                        Err(Error::trap(format_args!("the handle {number} is passed twice")))
                    }
                    _ => Ok(()),
                }
            }
            _ => Ok(()),
        }
    }
}
