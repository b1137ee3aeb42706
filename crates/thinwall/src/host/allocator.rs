//! The guest's allocator, which gives the host room in the guest's memory.

use std::ops::RangeInclusive;
use std::sync::Arc;

use wasmtime::{Result, StoreContextMut, format_err};

use super::{StoreData, exports};
use crate::error::Error;
use crate::fused::raw::RawFunc;

/// The exports that [`Command::allocator`](crate::Command::allocator) has named.
#[derive(Debug)]
pub(crate) struct AllocatorNames {
    pub(crate) alloc: String,
    pub(crate) free: Option<String>,
}

/// What a store keeps of its guest's allocator.
#[derive(Default)]
pub(crate) struct AllocatorSlot {
    /// `None` stands for `alloc`, and for `dealloc` if the guest has that.
    pub(crate) names: Option<Arc<AllocatorNames>>,
    found: Option<Allocator>,
}

/// A guest's functions to allocate and to free. The number of a function's parameters tells which
/// convention it follows.
#[derive(Clone, Copy)]
pub(crate) struct Allocator {
    alloc: RawFunc,
    free: Option<RawFunc>,
}

/// The types that one of an allocator's functions can have. All values are `i32`.
struct Types {
    params: &'static [usize],
    results: RangeInclusive<usize>,
    /// The same, for an error.
    text: &'static str,
}

const ALLOC: Types = Types {
    params: &[1, 2, 4],
    results: 1..=1,
    text: "an allocator takes one, two or four `i32`, and returns one",
};

const FREE: Types = Types {
    params: &[1, 2, 3],
    results: 0..=1,
    text: "a function that frees takes one, two or three `i32`, and returns at most one",
};

/// The alignment of bytes.
const ALIGN: u64 = 1;

impl Types {
    fn find(
        &self,
        store: &mut StoreContextMut<'_, StoreData>,
        name: &str,
    ) -> Result<RawFunc, Error> {
        let function = exports::function(&mut *store, name)?;
        let ty = function.ty(&*store);
        let fits = self.params.contains(&ty.params().len())
            && self.results.contains(&ty.results().len())
            && ty.params().chain(ty.results()).all(|ty| ty.is_i32());
        let raw = RawFunc::new(store, function).ok().filter(|_| fits);
        raw.ok_or_else(|| Error::call(name, format_args!("its type is {ty}, but {}", self.text)))
    }
}

impl Allocator {
    /// Looks up the allocator of the store's guest. This runs none of its code.
    pub(crate) fn find(mut store: StoreContextMut<'_, StoreData>) -> Result<Self, Error> {
        if let Some(found) = store.data().allocator.found {
            return Ok(found);
        }
        let names = store.data().allocator.names.clone();
        let (alloc, free) = match &names {
            Some(names) => (&*names.alloc, names.free.as_deref()),
            None if exports::function(&mut store, "alloc").is_err() => {
                let reason = "the guest exports no such function; name its allocator with \
                              `Command::allocator`";
                return Err(Error::call("alloc", reason));
            }
            None => ("alloc", exports::function(&mut store, "dealloc").ok().map(|_| "dealloc")),
        };
        let alloc = ALLOC.find(&mut store, alloc)?;
        let free = free.map(|free| FREE.find(&mut store, free)).transpose()?;
        Ok(*store.data_mut().allocator.found.insert(Self { alloc, free }))
    }

    /// Copies `bytes` into a new allocation, and returns its address and its length. The outer error
    /// is that of the guest's code. After the inner one, the guest can go on.
    pub(crate) fn copy_in(
        self,
        store: &mut StoreContextMut<'_, StoreData>,
        bytes: &[u8],
    ) -> Result<Result<(u32, u32)>> {
        let no_room = || Ok(Err(format_err!("the guest has no room for {} bytes", bytes.len())));
        let Ok(len) = u32::try_from(bytes.len()) else { return no_room() };
        // Those of `cabi_realloc`, or else of `calloc` and `malloc`.
        let args: &[u64] = match self.alloc.params() {
            4 => &[0, 0, ALIGN, len.into()],
            count => &[len.into(), ALIGN][..count],
        };
        #[expect(clippy::cast_possible_truncation, reason = "the result is an `i32`")]
        let address = self.alloc.call(store, args)? as u32;
        if address == 0 && len > 0 {
            return no_room();
        }
        Ok(StoreData::write(store, address, bytes).map(|()| (address, len)))
    }

    /// Frees an allocation, if the guest has a function for that.
    pub(crate) fn free(
        self,
        store: &mut StoreContextMut<'_, StoreData>,
        address: u32,
        len: u32,
    ) -> Result<()> {
        let Some(free) = self.free else { return Ok(()) };
        free.call(store, &[address.into(), len.into(), ALIGN][..free.params()]).map(drop)
    }
}
