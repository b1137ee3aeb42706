//! The one door to a guest's memory.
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
use wasmtime::{AsContextMut, Extern, Memory, SharedMemory, StoreContextMut};

use super::arch;
use super::pages::{PAGE, Pages};
use crate::stop::StopState;

/// A pointer into the kernel's half of the address space, which Linux refuses.
///
/// It stands in for a bad guest pointer. Linux then decides whether that is an
/// error, and whether another error comes first.
pub(super) const FAULTING: usize = usize::MAX << 32;

/// A guest's linear memory, as Wasmtime names it.
#[derive(Clone)]
pub(crate) enum Linear {
    Unshared(Memory),
    Shared(SharedMemory),
    /// The guest exports none, so every pointer is bad.
    Missing,
}

impl From<Option<Extern>> for Linear {
    fn from(export: Option<Extern>) -> Self {
        match export {
            Some(Extern::Memory(memory)) => Self::Unshared(memory),
            Some(Extern::SharedMemory(memory)) => Self::Shared(memory),
            _ => Self::Missing,
        }
    }
}

impl Linear {
    /// Where it lies and how large it is.
    #[inline(always)]
    fn extent<T>(&self, store: &mut StoreContextMut<'_, T>) -> (*mut u8, usize) {
        match self {
            // `data_ptr` and `data_size` would each walk to the memory. The slice is not used.
            Self::Unshared(memory) => {
                let data = memory.data_mut(store);
                (data.as_mut_ptr(), data.len())
            }
            Self::Shared(memory) => shared_extent(memory),
            Self::Missing => (NonNull::dangling().as_ptr(), 0),
        }
    }
}

#[inline(always)]
fn shared_extent(memory: &SharedMemory) -> (*mut u8, usize) {
    let data = memory.data();
    (data.as_ptr().cast_mut().cast(), data.len())
}

/// A guest's export `memory`, plain or shared, for the embedder to copy from and to.
#[derive(Clone)]
pub struct Exported(Linear);

impl Exported {
    /// Without a memory, every range is bad.
    pub fn new(export: Option<Extern>) -> Self {
        Self(export.into())
    }

    /// Checks the range before it allocates anything.
    pub fn read(&self, mut store: impl AsContextMut, at: u32, len: u32) -> Result<Vec<u8>, Errno> {
        let mut stored = Stored { store: store.as_context_mut(), linear: &self.0 };
        let mut bytes = Vec::new();
        GuestMemory::new(&mut stored).append(at, len as usize, &mut bytes).map(|()| bytes)
    }

    /// Writes nothing if the range is outside the memory.
    pub fn write(&self, mut store: impl AsContextMut, at: u32, bytes: &[u8]) -> Result<(), Errno> {
        let mut stored = Stored { store: store.as_context_mut(), linear: &self.0 };
        GuestMemory::new(&mut stored).write(at, bytes)
    }
}

/// A memory together with the store that keeps it alive.
pub(crate) struct Stored<'a, T: 'static> {
    pub(crate) store: StoreContextMut<'a, T>,
    pub(crate) linear: &'a Linear,
}

/// [`Stored`] without its type parameter.
trait Owner {
    fn extent(&mut self) -> (*mut u8, usize);
    fn grow(&mut self, bytes: u64) -> Option<Range<u64>>;
}

impl<T> Owner for Stored<'_, T> {
    #[inline(always)]
    fn extent(&mut self) -> (*mut u8, usize) {
        self.linear.extent(&mut self.store)
    }

    fn grow(&mut self, bytes: u64) -> Option<Range<u64>> {
        let page = match self.linear {
            Linear::Unshared(memory) => memory.page_size(&self.store),
            Linear::Shared(memory) => memory.page_size(),
            Linear::Missing => return None,
        };
        // With smaller pages, the memory may not be made of whole host pages.
        if page < PAGE {
            return None;
        }
        let pages = bytes.div_ceil(page);
        let before = match self.linear {
            Linear::Unshared(memory) => memory.grow(&mut self.store, pages).ok()?,
            Linear::Shared(memory) => memory.grow(pages).ok()?,
            Linear::Missing => return None,
        };
        Some(before * page..(before + pages) * page)
    }
}

/// Where the memory of the guest on this thread lies.
#[derive(Clone, Copy)]
pub(super) struct Remembered {
    stop: *const StopState,
    base: *mut u8,
    size: usize,
}

thread_local! {
    static REMEMBERED: Cell<Remembered> = const { Cell::new(Remembered::NOTHING) };
}

impl Remembered {
    const NOTHING: Self = Self { stop: ptr::null(), base: ptr::null_mut(), size: 0 };

    /// Returns the memory's base.
    ///
    /// # Safety
    ///
    /// The memory must stay alive and in place until [`clear`](Self::clear).
    pub(super) unsafe fn set(stop: &StopState, memory: &GuestMemory<'_>) -> *mut u8 {
        REMEMBERED.set(Self { stop, base: memory.base, size: memory.size });
        memory.base
    }

    pub(super) fn clear() {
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
pub(crate) struct GuestMemory<'a> {
    base: *mut u8,
    size: usize,
    /// A `&'a mut`, but covariant. That borrow keeps the memory from moving or being freed.
    owner: Option<NonNull<dyn Owner + 'a>>,
}

impl<'a> GuestMemory<'a> {
    #[inline]
    pub(crate) fn new<T>(stored: &'a mut Stored<'_, T>) -> Self {
        let (base, size) = stored.extent();
        Self { base, size, owner: Some(NonNull::from(stored as &mut dyn Owner)) }
    }

    /// Two memories of one store. Neither can grow.
    #[inline(always)]
    pub(crate) fn pair<T>(
        store: &'a mut StoreContextMut<'_, T>,
        memories: [&'a Linear; 2],
    ) -> [Self; 2] {
        let mut view = |linear: &Linear| {
            let (base, size) = linear.extent(store);
            Self { base, size, owner: None }
        };
        [view(memories[0]), view(memories[1])]
    }

    /// The memory that a store's data names, and that data. It cannot grow.
    ///
    /// A shared memory must be one that an instance in this store uses.
    #[inline(always)]
    pub(crate) fn find<T>(
        store: &'a mut StoreContextMut<'_, T>,
        linear: impl FnOnce(&mut T) -> &Linear,
    ) -> (Self, &'a mut T) {
        let (base, size) = match linear(store.data_mut()) {
            Linear::Unshared(memory) => Linear::Unshared(*memory).extent(store),
            Linear::Shared(memory) => shared_extent(memory),
            Linear::Missing => Linear::Missing.extent(store),
        };
        (Self { base, size, owner: None }, store.data_mut())
    }

    /// The memory of the guest that runs on this thread, if `stop` is that
    /// guest's. It cannot grow, and may lack what was added since [`remember`].
    ///
    /// This saves asking Wasmtime, which takes nine dependent loads.
    ///
    /// [`remember`]: Self::remember
    #[inline(always)]
    pub(crate) fn remembered(stop: &'a StopState) -> Option<Self> {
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

    /// The same memory for a call within this one. [`refresh`](Self::refresh) afterwards.
    pub(crate) fn reborrow(&mut self) -> GuestMemory<'_> {
        GuestMemory { ..*self }
    }

    pub(crate) fn size(&self) -> u64 {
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

    /// The check that every access goes through.
    #[inline]
    fn checked(&self, address: u64, len: u64) -> Result<*mut u8, Errno> {
        let offset = usize::try_from(address).map_err(|_| Errno::EFAULT)?;
        match address.checked_add(len) {
            Some(end) if end <= self.size() => Ok(self.base.wrapping_add(offset)),
            _ => Err(Errno::EFAULT),
        }
    }

    /// A pointer through which Linux may access `len` bytes.
    #[inline]
    pub(super) fn for_linux(&self, address: u32, len: u64) -> usize {
        match self.checked(address.into(), len) {
            Ok(pointer) => pointer.expose_provenance(),
            // Linux accepts any pointer to no bytes, but not one into its own half.
            Err(_) if len == 0 => self.base.expose_provenance(),
            Err(_) => FAULTING,
        }
    }

    /// As [`for_linux`](Self::for_linux), but `None` for a range outside the memory.
    #[inline]
    pub(super) fn inside(&self, address: u32, len: u64) -> Option<usize> {
        self.checked(address.into(), len).ok().map(<*mut u8>::expose_provenance)
    }

    /// The host's address of a range, to tell one memory's words from another's.
    pub(crate) fn identity(&self, address: u64, len: u64) -> Result<usize, Errno> {
        Ok(self.checked(address, len)?.addr())
    }

    /// Tells the memory's allocator that these pages are about to be mapped or protected.
    pub(crate) fn take_over(&self, range: Range<u64>) -> Result<(), Errno> {
        let [start, end] = [range.start, range.end].map(|offset| self.checked(offset, 0));
        let offsets = start?.addr() - self.base.addr()..end?.addr() - self.base.addr();
        // SAFETY: the range lies in the linear memory, and Linux refuses part of a page.
        unsafe { thinwall_memory::take_over(self.base, offsets) }.map_err(|_| Errno::ENOMEM)
    }

    /// Whole pages, to be mapped or protected.
    pub(crate) fn pages(&self, range: Range<u64>) -> Result<Pages<'_>, Errno> {
        let len = range.end.checked_sub(range.start).ok_or(Errno::EINVAL)?;
        let start = self.checked(range.start, len).map_err(|_| Errno::ENOMEM)?;
        let len = usize::try_from(len).map_err(|_| Errno::ENOMEM)?;
        // SAFETY: the range lies in the linear memory, which `self` borrows.
        unsafe { Pages::new(start, len) }
    }

    #[inline]
    pub(crate) fn read(&self, address: u32, into: &mut [u8]) -> Result<(), Errno> {
        let from = self.checked(address.into(), into.len() as u64)?;
        // SAFETY: `from` was checked for this length, and a fault is recovered.
        let copied = unsafe { arch::copy(into.as_mut_ptr(), from, into.len()) };
        copied.then_some(()).ok_or(Errno::EFAULT)
    }

    #[inline]
    pub(crate) fn write(&self, address: u32, from: &[u8]) -> Result<(), Errno> {
        let to = self.checked(address.into(), from.len() as u64)?;
        // SAFETY: `to` was checked for this length, and a fault is recovered.
        let copied = unsafe { arch::copy(to, from.as_ptr(), from.len()) };
        copied.then_some(()).ok_or(Errno::EFAULT)
    }

    /// Appends `len` bytes to `into`, or nothing if they cannot be read.
    #[inline]
    pub(crate) fn append(&self, address: u32, len: usize, into: &mut Vec<u8>) -> Result<(), Errno> {
        use super::transfer::PIECE;

        let from = self.checked(address.into(), len as u64)?;
        into.reserve(len);
        // SAFETY: `from` was checked for this length, and a fault is recovered.
        // `into` has the room, and takes the bytes only once all are written.
        unsafe {
            let to = into.spare_capacity_mut().as_mut_ptr().cast::<u8>();
            for done in (0..len).step_by(PIECE) {
                if done > 0 && super::preempt::is_stopping() {
                    return Err(Errno::EINTR);
                } else if !arch::copy(to.add(done), from.add(done), PIECE.min(len - done)) {
                    return Err(Errno::EFAULT);
                }
            }
            into.set_len(into.len() + len);
        }
        Ok(())
    }

    /// Copies a path that is relative and short, as nearly all are.
    #[inline(always)]
    pub(crate) fn short_path<'r>(&self, address: u32, room: &'r mut ShortPath) -> Option<&'r CStr> {
        let len = self.string_into(address, &mut room.0).filter(|_| address != 0)?;
        // SAFETY: this much has been written, and its only NUL is at the end.
        let path = unsafe { CStr::from_bytes_with_nul_unchecked(room.0[..len].assume_init_ref()) };
        (!path.to_bytes().starts_with(b"/")).then_some(path)
    }

    /// Returns the length of a string with its NUL, if that much could be copied.
    fn string_into(&self, address: u32, room: &mut [MaybeUninit<u8>]) -> Option<usize> {
        let mut len = 0;
        loop {
            // As below, no piece reaches into a page that the string does not.
            let at = u64::from(address) + len as u64;
            let piece = room.get_mut(len..len + 32 - (at % 32) as usize)?;
            let from = self.checked(at, piece.len() as u64).ok()?;
            // SAFETY: `from` was checked for this length, and a fault is recovered.
            let piece = unsafe {
                arch::copy(piece.as_mut_ptr().cast(), from, piece.len()).then_some(())?;
                piece.assume_init_ref()
            };
            match piece.iter().position(|byte| *byte == 0) {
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
            let (address, filled) = (next.ok_or(Errno::EFAULT)?, into.len());
            let len = PIECE - address % PIECE;
            self.append(address, len as usize, into)?;
            if let Ok(text) = CStr::from_bytes_until_nul(&into[filled..]) {
                into.truncate(filled + text.count_bytes());
                break;
            }
            next = address.checked_add(len);
        }
        into.truncate(start + limit);
        into.push(0);
        Ok(())
    }
}
