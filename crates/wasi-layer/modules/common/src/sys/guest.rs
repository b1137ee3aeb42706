//! The guest's memory.
//!
//! The accessors trap outside it, so each use goes through a checked [`Region`].

use alloc::vec::Vec;
use core::mem::MaybeUninit;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use thinwall_abi::Errno;

use crate::{Address, Result};

#[link(wasm_import_module = "guest")]
unsafe extern "C" {
    safe fn size() -> u64;
    safe fn load64(address: Address) -> u64;
    safe fn store32(address: Address, value: usize);
    safe fn store64(address: Address, value: u64);
    fn copy_in(to: *mut u8, from: Address, len: usize);
    fn copy_out(to: Address, from: *const u8, len: usize);
}

/// The memory's size when it was last asked for. It never shrinks.
static KNOWN_SIZE: AtomicU64 = AtomicU64::new(0);

/// To be called when the accessors have been given another of the guest's memories.
pub fn forget_size() {
    KNOWN_SIZE.store(0, Relaxed);
}

/// Bytes that are known to lie in the guest's memory.
#[derive(Clone, Copy)]
pub struct Region {
    address: Address,
    len: usize,
}

impl Region {
    #[inline(always)]
    pub fn new(address: Address, len: usize) -> Result<Self> {
        let end = address as u64 + len as u64;
        if end > KNOWN_SIZE.load(Relaxed) {
            core::hint::cold_path();
            let size = size();
            KNOWN_SIZE.store(size, Relaxed);
            if end > size {
                return Err(Errno::EFAULT);
            }
        }
        Ok(Self { address, len })
    }

    pub fn array(address: Address, count: usize, item: usize) -> Result<Self> {
        Self::new(address, count.checked_mul(item).ok_or(Errno::EFAULT)?)
    }

    pub fn address(self) -> Address {
        self.address
    }

    pub fn len(self) -> usize {
        self.len
    }

    /// Takes up to `len` bytes off the front.
    #[inline]
    pub fn take(&mut self, len: usize) -> Self {
        let front = Self { len: len.min(self.len), ..*self };
        *self = Self { address: self.address.wrapping_add(front.len), len: self.len - front.len };
        front
    }

    /// Copies as much as `buffer` holds, and returns the copy.
    #[inline]
    pub fn read<T: Plain>(self, buffer: &mut [MaybeUninit<T>]) -> &mut [T] {
        let count = buffer.len().min(self.len / size_of::<T>());
        // SAFETY: the import fills these items, for which any bytes will do.
        unsafe {
            copy_in(buffer.as_mut_ptr().cast(), self.address, count * size_of::<T>());
            buffer[..count].assume_init_mut()
        }
    }

    /// Copies as much as `buffer` holds, and returns how much that is.
    pub fn read_bytes(self, buffer: &mut [u8]) -> usize {
        let len = buffer.len().min(self.len);
        // SAFETY: the import writes no more than `buffer` has.
        unsafe { copy_in(buffer.as_mut_ptr(), self.address, len) };
        len
    }

    #[inline]
    pub fn append_to(self, bytes: &mut Vec<u8>) {
        bytes.reserve(self.len);
        self.read(bytes.spare_capacity_mut());
        // SAFETY: these bytes have just been written.
        unsafe { bytes.set_len(bytes.len() + self.len) }
    }

    /// Copies as much of `items` as fits, and takes that off the front.
    #[inline]
    pub fn fill<T: Plain>(&mut self, items: &[T]) {
        let front = self.take(size_of_val(items));
        // SAFETY: the import reads no more than `items` has.
        unsafe { copy_out(front.address, items.as_ptr().cast(), front.len) }
    }

    /// As [`fill`](Self::fill), for a few words of four bytes.
    #[inline(always)]
    pub fn fill_words(&mut self, bytes: &[u8]) {
        let front = self.take(bytes.len());
        let (pairs, rest) = bytes[..front.len].as_chunks();
        for (index, pair) in pairs.iter().enumerate() {
            store64(front.address + 8 * index, u64::from_le_bytes(*pair));
        }
        if let Some(word) = rest.first_chunk() {
            store32(front.address + 8 * pairs.len(), usize::from_le_bytes(*word));
        }
    }
}

/// # Safety
///
/// The type must have no padding, and any bytes must be a value of it.
pub unsafe trait Plain: Copy {}

// SAFETY: this holds for integers.
unsafe impl Plain for u8 {}
// SAFETY: this holds for integers.
unsafe impl Plain for u64 {}
// SAFETY: an array has nothing but its items.
unsafe impl<T: Plain, const N: usize> Plain for [T; N] {}

/// The place for a result of `N` bytes.
#[derive(Clone, Copy)]
pub struct Place<const N: usize>(Address);

impl<const N: usize> Place<N> {
    #[inline(always)]
    pub fn new(address: Address) -> Result<Self> {
        Region::new(address, N).map(|_| Self(address))
    }
}

impl Place<4> {
    #[inline(always)]
    pub fn put(self, value: usize) {
        store32(self.0, value);
    }
}

impl Place<8> {
    #[inline(always)]
    pub fn set(self, value: u64) {
        store64(self.0, value);
    }

    #[inline(always)]
    pub fn get(self) -> u64 {
        load64(self.0)
    }
}

/// Data in the guest's memory, which only the host checks and only Linux touches.
#[derive(Clone, Copy)]
pub enum Data {
    Buffer(Address, usize),
    /// WASI's iovecs are laid out as the kernel interface's are.
    Iovecs(Address, usize),
}

impl Data {
    /// One iovec becomes a plain buffer, which Linux handles faster.
    #[inline(always)]
    pub fn new(iovecs: Address, count: usize) -> Result<Self> {
        if count != 1 {
            return Ok(Self::Iovecs(iovecs, count));
        }
        let (address, len) = halves(Place::new(iovecs)?.get());
        Ok(Self::Buffer(address, len))
    }
}

/// The low and the high half of a word.
#[inline(always)]
#[expect(clippy::cast_possible_truncation, reason = "that is the purpose")]
pub fn halves(word: u64) -> (usize, usize) {
    (word as usize, (word >> 32) as usize)
}
