//! The guest's strings, copied and given the NUL that Linux expects.

use core::ffi::CStr;
use core::mem::MaybeUninit;

use thinwall_abi::Errno;

use super::guest::Region;
use crate::Result;

/// The longest path that Linux takes, with its NUL.
pub const PATH_MAX: usize = 4096;

pub struct Text<'a> {
    /// The last is the only NUL.
    bytes: &'a mut [u8],
    has_slash: bool,
}

impl<'a> Text<'a> {
    #[inline(always)]
    pub fn copy(from: Region, room: &'a mut [MaybeUninit<u8>; PATH_MAX]) -> Result<Self> {
        let room = room.get_mut(..=from.len()).ok_or(Errno::ENAMETOOLONG)?;
        let mut has_slash = false;
        for &byte in &*from.read(room) {
            has_slash |= byte == b'/';
            if byte == 0 {
                return Err(Errno::EINVAL);
            }
        }
        room[from.len()].write(0);
        // SAFETY: all of it has just been written.
        Ok(Self { bytes: unsafe { room.assume_init_mut() }, has_slash })
    }

    /// As [`copy`](Self::copy), from this module's memory.
    #[inline(always)]
    pub fn of_bytes(from: &[u8], room: &'a mut [MaybeUninit<u8>; PATH_MAX]) -> Result<Self> {
        let room = room.get_mut(..=from.len()).ok_or(Errno::ENAMETOOLONG)?;
        let mut has_slash = false;
        for (to, &byte) in room.iter_mut().zip(from) {
            has_slash |= *to.write(byte) == b'/';
            if byte == 0 {
                return Err(Errno::EINVAL);
            }
        }
        room[from.len()].write(0);
        // SAFETY: all of it has just been written.
        Ok(Self { bytes: unsafe { room.assume_init_mut() }, has_slash })
    }

    #[inline(always)]
    pub fn as_c_str(&self) -> &CStr {
        // SAFETY: see the field's comment.
        unsafe { CStr::from_bytes_with_nul_unchecked(self.bytes) }
    }

    #[inline(always)]
    pub fn has_slash(&self) -> bool {
        self.has_slash
    }

    /// What comes before and after the byte at `separator`, if there is one.
    pub fn split_at(self, separator: Option<usize>) -> (Option<&'a CStr>, &'a CStr) {
        let (before, after) = self.bytes.split_at_mut(separator.map_or(0, |at| at + 1));
        if let Some(last) = before.last_mut() {
            *last = 0;
        }
        let c_str = |bytes: &'a [u8]| CStr::from_bytes_until_nul(bytes).ok();
        (c_str(before), c_str(after).unwrap_or_default())
    }
}
