//! From the guest's arguments to Rust values.

use alloc::string::String;
use alloc::vec::Vec;

use thinwall_abi::Errno;
use thinwall_abi::component::{Encoding, UTF16_TAG};
use thinwall_wasi_common::sys::guest::Region;
use thinwall_wasi_common::sys::text::PATH_MAX;
use thinwall_wasi_common::{Address, Result};

use super::{CALLER, array};

/// A type that a guest passes as the core values `Core`.
pub(crate) trait Lift<Core> {
    /// Traps if they are no value of this type.
    fn lift(core: Core) -> Self;
}

/// Also flags, of which the canonical ABI ignores the unknown ones.
impl Lift<u32> for u32 {
    fn lift(core: u32) -> Self {
        core
    }
}

impl Lift<u64> for u64 {
    fn lift(core: u64) -> Self {
        core
    }
}

impl Lift<u32> for u8 {
    fn lift(core: u32) -> Self {
        core.to_le_bytes()[0]
    }
}

impl Lift<u32> for u16 {
    #[expect(clippy::cast_possible_truncation, reason = "the canonical ABI ignores the other bits")]
    fn lift(core: u32) -> Self {
        core as Self
    }
}

impl Lift<u32> for bool {
    fn lift(core: u32) -> Self {
        core != 0
    }
}

/// What the case with this number stands for, in the enum or variant that WIT calls `name`.
pub(crate) fn case<T: Copy>(name: &str, cases: &[T], number: u32) -> T {
    *cases
        .get(number as usize)
        .unwrap_or_else(|| trap!("invalid discriminant {number} for `{name}`"))
}

/// A list in the guest's memory, which has not been checked.
#[derive(Clone, Copy)]
pub(crate) struct List {
    pub(crate) address: Address,
    pub(crate) len: usize,
}

impl Lift<[u32; 2]> for List {
    #[inline(always)]
    fn lift([address, len]: [u32; 2]) -> Self {
        Self { address: address as usize, len: len as usize }
    }
}

/// A `list<u8>`, which stays where it is.
impl Lift<[u32; 2]> for Region {
    #[inline(always)]
    fn lift([address, len]: [u32; 2]) -> Self {
        array(address as usize, len as usize, 1, 1)
    }
}

/// A string. Each that WASI takes is a path or a name, so a very long one is not even read.
pub(crate) struct Text(Option<String>);

impl Text {
    pub(crate) fn get(&self) -> Result<&str> {
        self.0.as_deref().ok_or(Errno::ENAMETOOLONG)
    }
}

impl Lift<[u32; 2]> for Text {
    #[inline(never)]
    fn lift([address, len]: [u32; 2]) -> Self {
        let encoding = CALLER.get().encoding;
        let (count, unit, align) = match encoding {
            Encoding::Utf8 => (len, 1, 1),
            Encoding::Utf16 => (len, 2, 2),
            Encoding::Latin1OrUtf16 if len & UTF16_TAG == 0 => (len, 1, 2),
            Encoding::Latin1OrUtf16 => (len & !UTF16_TAG, 2, 2),
        };
        let region = array(address as usize, count as usize, unit, align);
        if count as usize >= PATH_MAX {
            return Self(None);
        }
        let mut bytes = Vec::new();
        region.append_to(&mut bytes);
        Self(Some(match (encoding, unit) {
            (Encoding::Utf8, _) => String::from_utf8(bytes)
                .unwrap_or_else(|_| trap!("the string at {address} is not valid UTF-8")),
            (_, 1) => bytes.into_iter().map(char::from).collect(),
            _ => char::decode_utf16(bytes.as_chunks().0.iter().copied().map(u16::from_le_bytes))
                .map(|it| {
                    it.unwrap_or_else(|_| trap!("the string at {address} is not valid UTF-16"))
                })
                .collect(),
        }))
    }
}
