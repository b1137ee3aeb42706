//! Writes values into a guest.
//!
//! The host cannot free what it has had the guest allocate. So a value that needs memory or handles
//! is serialised twice. The first time is a rehearsal, which finds every mismatch and the length of
//! every list, and does not touch the guest.
#![expect(clippy::cast_possible_truncation, reason = "stores the lower bytes of a value")]

use std::collections::VecDeque;

use thinwall_abi::component::{Encoding, UTF16_TAG};

use super::calls::{Callee, Site};
use super::error::{Error, Result};
use super::layout::{Kind, Layout, MOST_FLAT, Place};
use super::read::check_range;
use super::resources::Hold;
use super::{Guest, Resource};

/// What the parameters or the result of one call are written to.
pub(super) struct Writer<'a> {
    pub(super) guest: &'a mut dyn Guest,
    site: Site<'a>,
    pub(super) flat: [u64; MOST_FLAT],
    pub(super) is_rehearsal: bool,
    /// The lengths that the rehearsal has counted, of the lists which did not tell theirs.
    pub(super) lengths: VecDeque<usize>,
    /// Whether the guest has been given a borrowing handle, which it has to drop.
    pub(super) has_lent: bool,
}

/// Room for a value in the guest.
pub(super) struct Target<'a, 'w> {
    pub(super) writer: &'w mut Writer<'a>,
    pub(super) layout: &'a Layout,
    pub(super) place: Place,
}

impl<'a> Writer<'a> {
    #[inline]
    pub(super) fn new(guest: &'a mut dyn Guest, site: Site<'a>) -> Self {
        let lengths = VecDeque::new();
        Self { guest, site, flat: [0; _], is_rehearsal: false, lengths, has_lent: false }
    }

    #[inline]
    pub(super) fn memory(&mut self) -> &mut [u8] {
        self.guest.memory(self.site.context.memory).0
    }

    /// Has the guest allocate `size` bytes, and returns their address.
    pub(super) fn alloc(&mut self, size: usize, align: usize) -> Result<usize> {
        if size >= UTF16_TAG as usize {
            return Err(Error::mismatch("it takes 2 GiB or more"));
        } else if self.is_rehearsal {
            return Ok(0);
        }
        let args = [self.site.context_index.into(), align as u64, size as u64];
        let address = self.guest.call(Callee::Alloc, &args)?;
        Ok(check_range(address, size, align, self.memory().len())?.start)
    }

    #[inline]
    fn store(&mut self, place: Place, size: usize, bits: u64) {
        match place {
            _ if self.is_rehearsal => {}
            Place::Flat(index) => self.flat[index] = bits,
            Place::Memory(at) => {
                let to = &mut self.memory()[at..];
                match size {
                    1 => to[0] = bits as u8,
                    2 => to[..2].copy_from_slice(&(bits as u16).to_le_bytes()),
                    4 => to[..4].copy_from_slice(&(bits as u32).to_le_bytes()),
                    _ => to[..8].copy_from_slice(&bits.to_le_bytes()),
                }
            }
        }
    }
}

impl<'a, 'w> Target<'a, 'w> {
    #[inline]
    pub(super) fn reborrow(&mut self) -> Target<'a, '_> {
        Target { writer: self.writer, layout: self.layout, place: self.place }
    }

    /// Writes a scalar or flags.
    #[inline]
    pub(super) fn bits(&mut self, bits: u64) {
        self.writer.store(self.place, self.layout.size, bits);
    }

    /// The room for a field.
    #[inline]
    pub(super) fn part(self, index: usize) -> Self {
        let part = &self.layout.parts[index];
        Self { layout: &part.layout, place: self.place.of(part), ..self }
    }

    /// Chooses a variant's case, and returns the room for its payload.
    #[inline]
    pub(super) fn case(self, index: usize) -> Self {
        self.writer.store(self.place, self.layout.tag_size(), index as u64);
        self.part(index)
    }

    /// Makes room for a list's items, and returns their address.
    pub(super) fn list(&mut self, len: usize) -> Result<usize> {
        let item = self.layout.item();
        self.point_to(len.saturating_mul(item.size), item.align, len)
    }

    /// The room for an item of the list whose items are at `start`.
    #[inline]
    pub(super) fn item(self, start: usize, index: usize) -> Self {
        let layout = self.layout.item();
        Self { layout, place: Place::Memory(start + index * layout.size), ..self }
    }

    /// Allocates `size` bytes, and writes their address and `len`.
    fn point_to(&mut self, size: usize, align: usize, len: usize) -> Result<usize> {
        let start = self.writer.alloc(size, align)?;
        self.writer.store(self.place, 4, start as u64);
        self.writer.store(self.place.of_length(), 4, len as u64);
        Ok(start)
    }

    /// As [`point_to`](Self::point_to), and has `fill` write the bytes.
    fn fill(
        mut self,
        size: usize,
        align: usize,
        len: usize,
        fill: impl FnOnce(&mut [u8]),
    ) -> Result<()> {
        let start = self.point_to(size, align, len)?;
        if !self.writer.is_rehearsal {
            fill(&mut self.writer.memory()[start..start + size]);
        }
        Ok(())
    }

    pub(super) fn bytes(self, bytes: &[u8]) -> Result<()> {
        self.fill(bytes.len(), 1, bytes.len(), |to| to.copy_from_slice(bytes))
    }

    pub(super) fn string(self, text: &str) -> Result<()> {
        let tag = match self.writer.site.context.encoding {
            Encoding::Utf8 => return self.bytes(text.as_bytes()),
            Encoding::Latin1OrUtf16 if text.chars().all(|it| u8::try_from(it).is_ok()) => {
                let len = text.chars().count();
                return self.fill(len, 2, len, |to| {
                    to.iter_mut().zip(text.chars()).for_each(|(to, char)| *to = char as u8);
                });
            }
            Encoding::Latin1OrUtf16 => UTF16_TAG as usize,
            Encoding::Utf16 => 0,
        };
        let len = text.encode_utf16().count();
        self.fill(2 * len, 2, len | tag, |to| {
            let units = to.as_chunks_mut().0.iter_mut().zip(text.encode_utf16());
            units.for_each(|(to, unit)| *to = unit.to_le_bytes());
        })
    }

    /// Gives or lends a resource.
    pub(super) fn resource(mut self, resource: Resource) -> Result<()> {
        let (ty, hold) = match self.layout.kind {
            Kind::Own(ty) => (ty, Hold::Promised),
            Kind::Borrow(ty) => (ty, Hold::Lent),
            _ => return Err(Error::mismatch("the Rust value is a `Resource`")),
        };
        let Writer { guest, site, is_rehearsal, has_lent, .. } = self.writer;
        if *is_rehearsal {
            return guest.resources().reserve(resource, ty, hold).map_err(Error::mismatch);
        }
        let rep = guest.resources().pass(resource, ty, hold).ok_or_else(changed)?;
        let instance = site.context.instance;
        let args = [instance, ty, rep].map(u64::from);
        let handle = if hold == Hold::Promised {
            guest.call(Callee::Insert, &args)?
        } else if site.world.resources[ty as usize].owner == Some(instance) {
            rep.into()
        } else {
            if !std::mem::replace(has_lent, true) {
                guest.call(Callee::Enter, &[])?;
            }
            guest.call(Callee::Borrow, &args)?
        };
        self.bits((handle as u32).into());
        Ok(())
    }
}

/// The error for a value that differs from its rehearsal.
pub(super) fn changed() -> Error {
    Error::trap("the Rust value has changed while it was serialised")
}
