//! Wasmtime's memories, as the kernel sees them.
#![expect(unsafe_code, reason = "vouches for where a memory lies")]

use std::io;
use std::ops::Range;
use std::ptr::NonNull;

use thinwall_abi::Errno;
use thinwall_kernel::backend;
use thinwall_kernel::mm::GuestMemory;
use wasmtime::{AsContextMut, Extern, Memory, SharedMemory, StoreContextMut};

/// A guest's linear memory, as Wasmtime names it.
#[derive(Clone, Default)]
pub(crate) enum Linear {
    Unshared(Memory),
    Shared(SharedMemory),
    /// The guest exports none, so every pointer is bad.
    #[default]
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
    /// The memory's base address, and its size in bytes.
    #[inline(always)]
    pub(crate) fn extent<T>(&self, store: &mut StoreContextMut<'_, T>) -> (*mut u8, usize) {
        self.location().extent(store)
    }

    #[inline(always)]
    pub(crate) fn location(&self) -> Location {
        match self {
            Self::Unshared(memory) => Location::InStore(*memory),
            Self::Shared(memory) => {
                let data = memory.data();
                Location::Fixed(data.as_ptr().cast_mut().cast(), data.len())
            }
            Self::Missing => Location::Fixed(NonNull::dangling().as_ptr(), 0),
        }
    }
}

/// A memory together with the store that keeps it alive.
pub(crate) struct StoreMemory<'a, T: 'static> {
    pub(crate) store: StoreContextMut<'a, T>,
    pub(crate) linear: &'a Linear,
}

// SAFETY: Wasmtime moves or frees a memory only through its store, which this borrows.
unsafe impl<T> backend::Memory for StoreMemory<'_, T> {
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
        if page < 4096 {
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

    unsafe fn take_over(&mut self, offsets: Range<usize>) -> io::Result<()> {
        // SAFETY: the range lies in the linear memory, and Linux refuses part of a page.
        unsafe { thinwall_memory::take_over(self.extent().0, offsets) }
    }
}

/// What it takes to find a memory's extent. Unlike a clone of its [`Linear`], this counts no
/// reference, for which a guest's threads would contend.
#[derive(Clone, Copy)]
pub(crate) enum Location {
    InStore(Memory),
    /// A base and a size.
    Fixed(*mut u8, usize),
}

impl Location {
    #[inline(always)]
    fn extent<T>(self, store: &mut StoreContextMut<'_, T>) -> (*mut u8, usize) {
        match self {
            // `data_ptr` and `data_size` would each look the memory up. Nothing is accessed through
            // the slice.
            Self::InStore(memory) => {
                let data = memory.data_mut(store);
                (data.as_mut_ptr(), data.len())
            }
            Self::Fixed(base, size) => (base, size),
        }
    }
}

/// Borrows two memories of one store at once. Neither can be grown through the result.
///
/// A shared memory must be one that an instance in this store uses.
#[inline(always)]
pub(crate) fn pair<'a, T>(
    store: &'a mut StoreContextMut<'_, T>,
    memories: [Location; 2],
) -> [GuestMemory<'a>; 2] {
    let extents = [memories[0].extent(store), memories[1].extent(store)];
    // SAFETY: the result borrows the store, which keeps both alive.
    unsafe { [GuestMemory::from_extent(extents[0]), GuestMemory::from_extent(extents[1])] }
}

/// Borrows the memory that `linear` finds in a store's data, together with that data. The memory
/// cannot be grown through the result.
///
/// A shared memory must be one that an instance in this store uses.
#[inline(always)]
pub(crate) fn in_data<'a, T>(
    store: &'a mut StoreContextMut<'_, T>,
    linear: impl FnOnce(&mut T) -> &Linear,
) -> (GuestMemory<'a>, &'a mut T) {
    let extent = linear(store.data_mut()).location().extent(store);
    // SAFETY: the result borrows the store, and its data cannot grow a memory without it.
    (unsafe { GuestMemory::from_extent(extent) }, store.data_mut())
}

/// A guest's export `memory`, plain or shared, for the embedder to copy from and to.
#[derive(Clone)]
pub struct ExportedMemory(Linear);

impl ExportedMemory {
    /// Wraps the export. If that is missing or is not a memory, every range is bad.
    pub fn new(export: Option<Extern>) -> Self {
        Self(export.into())
    }

    /// Copies `len` bytes out of the memory. The range is checked before anything is allocated.
    pub fn read(&self, mut store: impl AsContextMut, at: u32, len: u32) -> Result<Vec<u8>, Errno> {
        let mut stored = StoreMemory { store: store.as_context_mut(), linear: &self.0 };
        let mut bytes = Vec::new();
        GuestMemory::new(&mut stored).append(at, len as usize, &mut bytes).map(|()| bytes)
    }

    /// Copies `bytes` into the memory. Nothing is written if the range is outside it.
    pub fn write(&self, mut store: impl AsContextMut, at: u32, bytes: &[u8]) -> Result<(), Errno> {
        let mut stored = StoreMemory { store: store.as_context_mut(), linear: &self.0 };
        GuestMemory::new(&mut stored).write(at, bytes)
    }
}
