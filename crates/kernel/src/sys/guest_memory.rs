//! Checked access to a guest's memory. Only here does a guest address become a host pointer.
//!
//! # Safety
//!
//! Guest memory never becomes a Rust reference: another thread may write it,
//! and the guest may have protected a page or truncated the file behind it. It
//! is read and written only by Linux and by [`arch::copy`], which both report a
//! fault instead of dying of it.

use std::cell::Cell;
use std::ffi::CStr;
use std::mem::MaybeUninit;
use std::ops::Range;
use std::ptr::{self, NonNull};

use thinwall_abi::Errno;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::backend::Memory;
use crate::sys::pages::Pages;
use crate::sys::signals::preempt;
use crate::sys::{StopWord, arch};

/// A pointer into Linux's own half of the address space, which every syscall refuses.
///
/// It stands in for a bad guest pointer. Linux then decides whether that is an
/// error, and whether another error comes first.
pub(crate) const FAULTING: usize = usize::MAX << 32;

/// Where the memory of the guest on this thread lies, cached for [`GuestMemory::remembered`].
#[derive(Clone, Copy)]
pub(crate) struct Remembered {
    stop: *const StopWord,
    base: *mut u8,
    size: usize,
}

thread_local! {
    static REMEMBERED: Cell<Remembered> = const { Cell::new(Remembered::NOTHING) };
}

impl Remembered {
    const NOTHING: Self = Self { stop: ptr::null(), base: ptr::null_mut(), size: 0 };

    /// Remembers, for this thread, the memory of the guest whose stop word is `stop`.
    ///
    /// # Safety
    ///
    /// The memory with this extent must stay alive and in place until [`clear`](Self::clear).
    pub(crate) unsafe fn set(stop: &StopWord, (base, size): (*mut u8, usize)) {
        REMEMBERED.set(Self { stop, base, size });
    }

    pub(crate) fn clear() {
        REMEMBERED.set(Self::NOTHING);
    }
}

/// Room on the stack for [`GuestMemory::short_path`].
pub(crate) struct ShortPath([MaybeUninit<u8>; 256]);

impl ShortPath {
    #[inline(always)]
    pub(crate) fn new() -> Self {
        Self([const { MaybeUninit::uninit() }; _])
    }
}

/// A guest's memory, for the length of one call.
pub struct GuestMemory<'a> {
    base: *mut u8,
    size: usize,
    /// The engine's memory, if this can grow. It stands for a `&'a mut`, but is covariant. That
    /// borrow keeps the memory from moving or being freed.
    owner: Option<NonNull<dyn Memory + 'a>>,
}

impl<'a> GuestMemory<'a> {
    /// Borrows an engine's memory.
    #[inline(always)]
    pub fn new(memory: &'a mut dyn Memory) -> Self {
        let (base, size) = memory.extent();
        Self { base, size, owner: Some(NonNull::from(memory)) }
    }

    /// A memory that can neither grow nor take mappings.
    ///
    /// # Safety
    ///
    /// The arguments must be the [extent](Memory::extent) of a memory that stays in place for `'a`.
    #[inline(always)]
    pub unsafe fn from_extent((base, size): (*mut u8, usize)) -> Self {
        Self { base, size, owner: None }
    }

    /// The memory of the guest that runs on this thread, if `stop` is that
    /// guest's. It cannot grow, and may lack what was added since its last decoded call.
    ///
    /// This saves asking the engine, which in Wasmtime takes nine dependent loads.
    #[inline(always)]
    pub fn remembered(stop: &'a StopWord) -> Option<Self> {
        let Remembered { stop: owner, base, size } = REMEMBERED.get();
        ptr::eq(owner, stop).then_some(Self { base, size, owner: None })
    }

    /// Brings [`remembered`](Self::remembered) up to date.
    #[inline]
    pub(crate) fn remember(&self) {
        let known = REMEMBERED.get();
        if known.base == self.base && known.size < self.size {
            REMEMBERED.set(Remembered { size: self.size, ..known });
        }
    }

    /// Lends the memory to a nested call. Call [`refresh`](Self::refresh) afterwards.
    pub(crate) fn reborrow(&mut self) -> GuestMemory<'_> {
        GuestMemory { ..*self }
    }

    /// Where it starts, and its size.
    pub(crate) fn extent(&self) -> (*mut u8, usize) {
        (self.base, self.size)
    }

    /// Its size in bytes.
    pub fn size(&self) -> u64 {
        self.size as u64
    }

    /// Adds at least `bytes` of zeroes, and returns where they lie.
    pub(crate) fn grow(&mut self, bytes: u64) -> Option<Range<u64>> {
        // SAFETY: `self` stands for an exclusive borrow of the owner.
        let owner = unsafe { self.owner?.as_mut() };
        let added = owner.grow(bytes);
        self.refresh();
        added
    }

    /// Takes in what another thread has added to a shared memory.
    pub(crate) fn refresh(&mut self) {
        if let Some(mut owner) = self.owner {
            // SAFETY: `self` stands for an exclusive borrow of the owner.
            (self.base, self.size) = unsafe { owner.as_mut() }.extent();
        }
    }

    /// The host's pointer to a range, or `EFAULT` if that is not all inside the memory. Every
    /// access goes through this check.
    #[inline]
    fn checked(&self, address: u64, len: u64) -> Result<*mut u8, Errno> {
        let offset = usize::try_from(address).map_err(|_| Errno::EFAULT)?;
        match address.checked_add(len) {
            Some(end) if end <= self.size() => Ok(self.base.wrapping_add(offset)),
            _ => Err(Errno::EFAULT),
        }
    }

    /// A pointer through which Linux may access `len` bytes, or [`FAULTING`] for a bad range.
    #[inline]
    pub(crate) fn for_linux(&self, address: u32, len: u64) -> usize {
        match self.checked(address.into(), len) {
            Ok(pointer) => pointer.expose_provenance(),
            // Linux accepts any pointer to no bytes, but not one into its own half.
            Err(_) if len == 0 => self.base.expose_provenance(),
            Err(_) => FAULTING,
        }
    }

    /// As [`for_linux`](Self::for_linux), but `None` for a range outside the memory.
    #[inline]
    pub(crate) fn inside(&self, address: u32, len: u64) -> Option<usize> {
        self.checked(address.into(), len).ok().map(<*mut u8>::expose_provenance)
    }

    /// The host's address of a range, to tell one memory's words from another's.
    pub fn identity(&self, address: u64, len: u64) -> Result<usize, Errno> {
        Ok(self.checked(address, len)?.addr())
    }

    /// Tells the memory's allocator that these pages are about to be mapped or protected.
    pub(crate) fn take_over(&mut self, range: Range<u64>) -> Result<(), Errno> {
        let [start, end] = [range.start, range.end].map(|offset| self.checked(offset, 0));
        let offsets = start?.addr() - self.base.addr()..end?.addr() - self.base.addr();
        let mut owner = self.owner.ok_or(Errno::ENOMEM)?;
        // SAFETY: `self` stands for an exclusive borrow of the owner, whose memory has the range.
        unsafe { owner.as_mut().take_over(offsets) }.map_err(|_| Errno::ENOMEM)
    }

    /// Whole pages, to be mapped or protected.
    pub(crate) fn pages(&self, range: Range<u64>) -> Result<Pages<'_>, Errno> {
        let len = range.end.checked_sub(range.start).ok_or(Errno::EINVAL)?;
        let start = self.checked(range.start, len).map_err(|_| Errno::ENOMEM)?;
        let len = usize::try_from(len).map_err(|_| Errno::ENOMEM)?;
        // SAFETY: the range lies in the linear memory, which `self` borrows.
        unsafe { Pages::new(start, len) }
    }

    /// Copies out of the memory, or fails with `EFAULT`.
    #[inline]
    pub fn read(&self, address: u32, into: &mut [u8]) -> Result<(), Errno> {
        let from = self.checked(address.into(), into.len() as u64)?;
        // SAFETY: `from` was checked for this length, and a fault is recovered.
        let copied = unsafe { arch::copy(into.as_mut_ptr(), from, into.len()) };
        copied.then_some(()).ok_or(Errno::EFAULT)
    }

    /// Copies into the memory, or fails with `EFAULT`.
    #[inline]
    pub fn write(&self, address: u32, from: &[u8]) -> Result<(), Errno> {
        let to = self.checked(address.into(), from.len() as u64)?;
        // SAFETY: `to` was checked for this length, and a fault is recovered.
        let copied = unsafe { arch::copy(to, from.as_ptr(), from.len()) };
        copied.then_some(()).ok_or(Errno::EFAULT)
    }

    /// Copies `len` bytes from `start` in another memory, in pieces, so that a stop need not wait
    /// for the end. Both ranges are checked first.
    #[inline]
    pub fn copy_from(
        &self,
        address: u32,
        other: &GuestMemory<'_>,
        start: u32,
        len: u32,
    ) -> Result<(), Errno> {
        let to = self.checked(address.into(), len.into())?;
        let from = other.checked(start.into(), len.into())?;
        // SAFETY: both were checked for this length.
        unsafe { copy_in_pieces(to, from, len as usize) }
    }

    /// Reads a struct, through a pointer that must not be null.
    #[inline(always)]
    pub(crate) fn read_value<T: FromBytes + IntoBytes>(&self, address: u32) -> Result<T, Errno> {
        let mut value = T::new_zeroed();
        self.read(non_null(address)?, value.as_mut_bytes()).map(|()| value)
    }

    /// Writes a struct or an array, through a pointer that must not be null.
    #[inline(always)]
    pub(crate) fn write_value<T>(&self, address: u32, value: &T) -> Result<(), Errno>
    where
        T: IntoBytes + Immutable + ?Sized,
    {
        self.write(non_null(address)?, value.as_bytes())
    }

    /// Writes the 32-bit field at `offset` in the struct at `address`.
    pub(crate) fn write_field(&self, address: u32, offset: usize, value: u32) -> Result<(), Errno> {
        let field = u32::try_from(offset).ok().and_then(|offset| address.checked_add(offset));
        self.write(field.ok_or(Errno::EFAULT)?, value.as_bytes())
    }

    /// Appends `len` bytes to `into`, or nothing if they cannot be read.
    #[inline]
    pub fn append(&self, address: u32, len: usize, into: &mut Vec<u8>) -> Result<(), Errno> {
        let from = self.checked(address.into(), len as u64)?;
        into.reserve(len);
        // SAFETY: `from` was checked for this length, and a fault is recovered.
        // `into` has the room, and takes the bytes only once all are written.
        unsafe {
            copy_in_pieces(into.spare_capacity_mut().as_mut_ptr().cast(), from, len)?;
            into.set_len(into.len() + len);
        }
        Ok(())
    }

    /// Copies a path into `room`, where nearly all paths fit. Returns `None` for one that is too
    /// long, null or unreadable.
    #[inline(always)]
    pub(crate) fn short_path<'r>(&self, address: u32, room: &'r mut ShortPath) -> Option<&'r CStr> {
        let len = self.string_into(address, &mut room.0).filter(|_| address != 0)?;
        // SAFETY: this much has been written, and its only NUL is at the end.
        Some(unsafe { CStr::from_bytes_with_nul_unchecked(room.0[..len].assume_init_ref()) })
    }

    /// Copies a string into `room`, and returns its length with the NUL. Returns `None` if it does
    /// not fit or cannot be read.
    fn string_into(&self, address: u32, room: &mut [MaybeUninit<u8>]) -> Option<usize> {
        let mut len = 0;
        loop {
            // Pieces end at multiples of 32, so none reaches into a page that the string does not.
            let at = u64::from(address) + len as u64;
            let piece = room.get_mut(len..len + 32 - (at % 32) as usize)?;
            let from = self.checked(at, piece.len() as u64).ok()?;
            // SAFETY: `from` was checked for this length, and a fault is recovered.
            let piece = unsafe {
                arch::copy(piece.as_mut_ptr().cast(), from, piece.len()).then_some(())?;
                piece.assume_init_ref()
            };
            match find_nul(piece) {
                Some(end) => return Some(len + end + 1),
                None => len += piece.len(),
            }
        }
    }

    /// Appends at most `limit` bytes of a string, and a NUL.
    pub(crate) fn append_string(
        &self,
        address: u32,
        limit: usize,
        into: &mut Vec<u8>,
    ) -> Result<(), Errno> {
        // Pieces end at multiples of this, so none reaches into a page that the
        // string does not.
        const PIECE: u32 = 64;

        let start = into.len();
        let mut next = Some(address);
        while into.len() - start < limit {
            let address = next.ok_or(Errno::EFAULT)?;
            let filled = into.len();
            let len = PIECE - address % PIECE;
            self.append(address, len as usize, into)?;
            if let Some(end) = find_nul(&into[filled..]) {
                into.truncate(filled + end);
                break;
            }
            next = address.checked_add(len);
        }
        into.truncate(start + limit);
        into.push(0);
        Ok(())
    }
}

/// Fails with `EINTR` if the guest is stopped meanwhile.
///
/// # Safety
///
/// As for [`arch::copy`].
#[inline(always)]
unsafe fn copy_in_pieces(to: *mut u8, from: *const u8, len: usize) -> Result<(), Errno> {
    use super::transfer::PIECE;

    (0..len).step_by(PIECE).try_for_each(|done| {
        if done > 0 && preempt::is_stopping() {
            return Err(Errno::EINTR);
        }
        // SAFETY: the caller's promise.
        let copied = unsafe { arch::copy(to.add(done), from.add(done), PIECE.min(len - done)) };
        copied.then_some(()).ok_or(Errno::EFAULT)
    })
}

#[inline(always)]
fn non_null(address: u32) -> Result<u32, Errno> {
    if address == 0 { Err(Errno::EFAULT) } else { Ok(address) }
}

/// The position of the first NUL. This uses the C library's search, which is vectorised.
#[inline]
fn find_nul(bytes: &[u8]) -> Option<usize> {
    // SAFETY: it reads no more than this length.
    Some(unsafe { libc::strnlen(bytes.as_ptr().cast(), bytes.len()) })
        .filter(|len| *len < bytes.len())
}
