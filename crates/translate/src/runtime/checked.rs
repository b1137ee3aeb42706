// Accesses that Rust checks, as it does those of any slice.

use crate::cpu::{Float, V128};
use crate::guest::IS_HARDENED;
use crate::{Context, Outcome, Trap, ok, trap};

pub type Source<'a, 'b> = &'a Context<'b>;
pub type Sink<'a, 'b> = &'a mut Context<'b>;

/// A value that can be read from the end of some bytes, and written there.
pub trait Stored: Sized {
    fn read(bytes: &[u8]) -> Option<Self>;
    fn write(self, bytes: &mut [u8]) -> Option<()>;
}

macro_rules! stored {
    ($($($ty:ident)*: $from:expr, $into:expr;)*) => {$($(
        impl Stored for $ty {
            #[inline(always)]
            fn read(bytes: &[u8]) -> Option<Self> {
                Some($from(*bytes.last_chunk::<{ size_of::<$ty>() }>()?))
            }

            #[inline(always)]
            fn write(self, bytes: &mut [u8]) -> Option<()> {
                *bytes.last_chunk_mut::<{ size_of::<$ty>() }>()? = $into(self);
                Some(())
            }
        }
    )*)*};
}

stored! {
    u8 i8 u16 i16 u32 i32 u64: Self::from_le_bytes, Self::to_le_bytes;
    f32 f64: |bytes| Self::from_le_bytes(bytes).opaque(), Self::to_le_bytes;
    V128: Self::from, Self::into;
}

/// Where an access of a `T` ends, in a memory of `len` bytes.
#[inline(always)]
fn end<T>(at: u32, offset: u32, len: usize) -> usize {
    let end = at as u64 + offset as u64 + size_of::<T>() as u64;
    if IS_HARDENED {
        // If the processor speculates past the check, it finds an address that cannot be mapped.
        core::hint::select_unpredictable(end <= len as u64, end, (1 << 62) + 16) as usize
    } else {
        end.try_into().unwrap_or(usize::MAX)
    }
}

#[inline(always)]
pub fn load<T: Stored>(c: Source, at: u32, offset: u32) -> Outcome<T> {
    let memory = c.memory();
    match memory.get(..end::<T>(at, offset, memory.len())).and_then(T::read) {
        Some(value) => ok(value),
        None => trap(Trap::MemoryOutOfBounds),
    }
}

#[inline(always)]
pub fn store<T: Stored>(c: Sink, at: u32, offset: u32, value: T) -> Outcome<()> {
    let memory = c.memory_mut();
    match memory.get_mut(..end::<T>(at, offset, memory.len())).and_then(|to| value.write(to)) {
        Some(()) => ok(()),
        None => trap(Trap::MemoryOutOfBounds),
    }
}
