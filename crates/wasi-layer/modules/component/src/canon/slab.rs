//! Values that are known by small numbers.

use alloc::vec::Vec;
use core::mem;

use thinwall_wasi_common::snapshot::{Reader, Writer};

/// How many handles a component instance may have, and how many resources there may be of a type.
const LIMIT: u32 = 1_000_000;

/// Numbers start at 1. As in the canonical ABI, the one that was freed last is used first.
pub(crate) struct Slab<T> {
    slots: Vec<Slot<T>>,
    /// 0 if there is none.
    first_free: u32,
}

enum Slot<T> {
    Used(T),
    Free { next: u32 },
}

impl<T> Slab<T> {
    pub(super) const fn new() -> Self {
        Self { slots: Vec::new(), first_free: 0 }
    }

    #[inline(always)]
    fn slot(&mut self, number: u32) -> Option<&mut Slot<T>> {
        self.slots.get_mut(number.wrapping_sub(1) as usize)
    }

    #[inline(always)]
    pub(crate) fn get(&mut self, number: u32) -> Option<&mut T> {
        match self.slot(number)? {
            Slot::Used(value) => Some(value),
            Slot::Free { .. } => None,
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.slots.iter().all(|slot| matches!(slot, Slot::Free { .. }))
    }

    /// Writes the first free number, and a list of the slots. A free one has the next free number.
    /// `write` gets the number and the value of each other.
    pub(crate) fn save(&self, to: &mut Writer, write: impl Fn(&mut Writer, u32, &T)) {
        let mut numbers = 1..;
        to.number(self.first_free);
        to.list(&self.slots, |to, slot| {
            let number = numbers.next().unwrap_or_default();
            match slot {
                Slot::Free { next } => to.optional(Some(*next), Writer::number),
                Slot::Used(value) => {
                    to.number(false);
                    write(to, number, value);
                }
            }
        });
    }

    pub(crate) fn restore(from: &mut Reader, read: impl Fn(&mut Reader) -> T) -> Self {
        let slot = |from: &mut Reader| match from.optional(Reader::number) {
            Some(next) => Slot::Free { next },
            None => Slot::Used(read(from)),
        };
        Self { first_free: from.number(), slots: from.list(slot) }
    }

    pub(super) fn insert(&mut self, value: T) -> u32 {
        let number = self.first_free;
        if let Some(slot @ &mut Slot::Free { next }) = self.slot(number) {
            *slot = Slot::Used(value);
            self.first_free = next;
            return number;
        }
        let Ok(number @ ..=LIMIT) = u32::try_from(self.slots.len() + 1) else {
            trap!(
                "the guest has more than {LIMIT} handles: it must drop those that it is done with"
            )
        };
        self.slots.push(Slot::Used(value));
        number
    }

    pub(super) fn remove(&mut self, number: u32) -> Option<T> {
        self.get(number)?;
        let next = mem::replace(&mut self.first_free, number);
        match mem::replace(self.slot(number)?, Slot::Free { next }) {
            Slot::Used(value) => Some(value),
            Slot::Free { .. } => None,
        }
    }
}
