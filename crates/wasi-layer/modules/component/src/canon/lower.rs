//! From Rust values to the guest's results.
//!
//! A tuple stands for a record too, and a `Result` for any variant with two cases.

use alloc::vec::Vec;

use thinwall_abi::component::{Encoding, UTF16_TAG};
use thinwall_wasi_common::Address;
use thinwall_wasi_common::sys::guest::Region;

use super::lift::List;
use super::{CALLER, array};
use crate::sys::imports;

/// The size of WASI's largest result, which is that of `stat`.
const LARGEST: usize = 104;

/// A value that is returned as one `i32`, such as a handle.
pub(crate) trait Flat {
    fn flat(self) -> u32;
}

impl Flat for u32 {
    #[inline(always)]
    fn flat(self) -> u32 {
        self
    }
}

/// A value with a layout in the guest's memory.
pub(crate) trait Lower {
    const ALIGN: usize;
    const SIZE: usize;

    /// Writes it at the start of `zeroes`.
    fn lower(self, zeroes: &mut [u8]);
}

impl<T: Flat> Lower for T {
    const ALIGN: usize = 4;
    const SIZE: usize = 4;

    #[inline(always)]
    fn lower(self, zeroes: &mut [u8]) {
        zeroes[..4].copy_from_slice(&self.flat().to_le_bytes());
    }
}

macro_rules! integers {
    ($($type:ty)*) => {$(
        impl Lower for $type {
            const ALIGN: usize = size_of::<Self>();
            const SIZE: usize = size_of::<Self>();

            #[inline(always)]
            fn lower(self, zeroes: &mut [u8]) {
                zeroes[..Self::SIZE].copy_from_slice(&self.to_le_bytes());
            }
        }
    )*};
}

integers!(u8 u16 u64 usize);

/// Implements [`Lower`] for a type by turning it into another.
macro_rules! lower_as {
    ($type:ty => $other:ty, |$value:pat_param| $convert:expr) => {
        impl $crate::canon::lower::Lower for $type {
            const ALIGN: usize = <$other as $crate::canon::lower::Lower>::ALIGN;
            const SIZE: usize = <$other as $crate::canon::lower::Lower>::SIZE;

            #[inline(always)]
            fn lower(self, zeroes: &mut [u8]) {
                let $value = self;
                <$other as $crate::canon::lower::Lower>::lower($convert, zeroes);
            }
        }
    };
}
pub(crate) use lower_as;

lower_as!(bool => u8, |value| value.into());
lower_as!(List => (usize, usize), |list| (list.address, list.len));

const fn max(a: usize, b: usize) -> usize {
    if a > b { a } else { b }
}

macro_rules! tuples {
    ($(($($field:ident: $type:ident),+))*) => {$(
        impl<$($type: Lower),+> Lower for ($($type,)+) {
            const ALIGN: usize = {
                let mut align = 1;
                $(align = max(align, $type::ALIGN);)+
                align
            };
            const SIZE: usize = {
                let mut end = 0_usize;
                $(end = end.next_multiple_of($type::ALIGN) + $type::SIZE;)+
                end.next_multiple_of(Self::ALIGN)
            };

            #[inline(always)]
            fn lower(self, zeroes: &mut [u8]) {
                let ($($field,)+) = self;
                let mut end = 0_usize;
                $(
                    end = end.next_multiple_of($type::ALIGN) + $type::SIZE;
                    $field.lower(&mut zeroes[end - $type::SIZE..]);
                )+
            }
        }
    )*};
}

tuples!((a: A, b: B) (a: A, b: B, c: C) (a: A, b: B, c: C, d: D));

impl Lower for () {
    const ALIGN: usize = 1;
    const SIZE: usize = 0;

    fn lower(self, _: &mut [u8]) {}
}

impl<T: Lower + Copy, const N: usize> Lower for [T; N] {
    const ALIGN: usize = T::ALIGN;
    const SIZE: usize = T::SIZE * N;

    #[inline(always)]
    fn lower(self, zeroes: &mut [u8]) {
        for (index, item) in self.iter().enumerate() {
            item.lower(&mut zeroes[index * T::SIZE..]);
        }
    }
}

impl<T: Lower, E: Lower> Lower for Result<T, E> {
    const ALIGN: usize = max(T::ALIGN, E::ALIGN);
    const SIZE: usize = (Self::ALIGN + max(T::SIZE, E::SIZE)).next_multiple_of(Self::ALIGN);

    #[inline(always)]
    fn lower(self, zeroes: &mut [u8]) {
        match self {
            Ok(value) => value.lower(&mut zeroes[Self::ALIGN..]),
            Err(error) => {
                zeroes[0] = 1;
                error.lower(&mut zeroes[Self::ALIGN..]);
            }
        }
    }
}

impl<T: Lower> Lower for Option<T> {
    const ALIGN: usize = <Result<(), T>>::ALIGN;
    const SIZE: usize = <Result<(), T>>::SIZE;

    #[inline(always)]
    fn lower(self, zeroes: &mut [u8]) {
        self.map_or(Ok(()), Err).lower(zeroes);
    }
}

/// Writes a value to the guest's memory. Traps if `address` will not do.
#[inline]
pub(crate) fn store<T: Lower>(value: T, address: Address) {
    let mut bytes = [0; LARGEST];
    value.lower(&mut bytes);
    let mut to = array(address, 1, T::SIZE, T::ALIGN);
    // A few stores take less time than one copy.
    if T::ALIGN >= 4 && T::SIZE <= 16 {
        to.fill_words(&bytes[..T::SIZE]);
    } else {
        to.fill(&bytes[..T::SIZE]);
    }
}

/// Has the guest allocate room for a list.
pub(crate) fn allocate(count: usize, size: usize, align: usize) -> Region {
    array(imports::alloc(align, count.saturating_mul(size)), count, size, align)
}

/// Gives the guest a list. It is allocated before any item is made, as the canonical ABI has it.
pub(crate) fn list<T: Lower>(len: usize, items: impl IntoIterator<Item = T>) -> List {
    let mut rest = allocate(len, T::SIZE, T::ALIGN);
    let address = rest.address();
    items.into_iter().take(len).for_each(|item| store(item, rest.take(T::SIZE).address()));
    List { address, len }
}

/// Gives the guest a `list<u8>`.
pub(crate) fn bytes(bytes: &[u8]) -> List {
    List { address: copy(bytes, 1), len: bytes.len() }
}

/// Gives the guest a string, in its encoding.
pub(crate) fn string(text: &str) -> List {
    let tag = match CALLER.get().encoding {
        Encoding::Utf8 => return bytes(text.as_bytes()),
        Encoding::Utf16 => 0,
        Encoding::Latin1OrUtf16 => {
            match text.chars().map(u8::try_from).collect::<Result<Vec<_>, _>>() {
                Ok(latin1) => return List { address: copy(&latin1, 2), len: latin1.len() },
                Err(_) => UTF16_TAG as usize,
            }
        }
    };
    let units = Vec::from_iter(text.encode_utf16().map(u16::to_le_bytes));
    List { address: copy(units.as_flattened(), 2), len: units.len() | tag }
}

fn copy(bytes: &[u8], align: usize) -> Address {
    let region = allocate(bytes.len(), 1, align);
    { region }.fill(bytes);
    region.address()
}
