//! Loads a shared library from memory.
//!
//! `dlopen` would need a file that may be executed, a name that is never used twice, and a lock that
//! a forked child can find taken. This library has no dependencies, constructors or writable data.
#![expect(unsafe_code, reason = "maps native code")]

use std::ffi::c_void;
use std::ops::Range;
use std::{ptr, slice};

use ::bytes::Bytes;
use object::read::elf::ElfFile64;
use object::{
    LittleEndian, Object, ObjectSegment, ObjectSymbol, ObjectSymbolTable, RelocationTarget,
};
use rustix::mm::{self, MapFlags, MprotectFlags, ProtFlags};
use thinwall_translate::protocol;
use wasmtime::error::Context;
use wasmtime::{Result, bail};

use super::{bytes, call};

/// A module's code as rustc has compiled it, ready to run.
pub struct Library {
    /// The file that it was loaded from.
    pub(crate) elf: Bytes,
    pub(super) export: protocol::Library,
    pub(super) text: Range<usize>,
    _mapping: Mapping,
}

struct Mapping {
    start: usize,
    len: usize,
}

impl Mapping {
    fn at(&self, offset: usize) -> *mut c_void {
        ptr::with_exposed_provenance_mut(self.start + offset)
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: whatever runs the code holds the library.
        let _ = unsafe { mm::munmap(self.at(0), self.len) };
    }
}

/// The address of a function that a library may import.
fn import(name: &str) -> Result<usize> {
    let function = match name {
        "thinwall_suspend" => call::thinwall_suspend as *const (),
        "thinwall_trap" => call::thinwall_trap as _,
        "memcpy" | "memmove" => bytes::memmove as _,
        "memset" => bytes::memset as _,
        "memcmp" | "bcmp" => bytes::memcmp as _,
        // `core` refers to it, and nothing unwinds.
        "rust_eh_personality" => ptr::null(),
        _ => bail!("its code needs the function `{name}`"),
    };
    Ok(function.expose_provenance())
}

impl Library {
    /// Loads what `thinwall_translate::Module::library` has made.
    ///
    /// # Safety
    ///
    /// `elf` must be that, from this release and for this machine.
    pub unsafe fn load(elf: Bytes) -> Result<Self> {
        let file = ElfFile64::<LittleEndian>::parse(&*elf)?;
        let size = |number: u64| usize::try_from(number).expect("hosts have 64 bits");
        let len = file.segments().map(|it| size(it.address() + it.size())).max().unwrap_or(0);
        let writable = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: Linux chooses the address.
        let start = unsafe {
            mm::mmap_anonymous(
                ptr::null_mut(),
                len,
                writable,
                MapFlags::PRIVATE | MapFlags::POPULATE,
            )?
        };
        let mapping = Mapping { start: start.expose_provenance(), len };
        // SAFETY: the mapping is new, and this is not used once it is read-only.
        let image = unsafe { slice::from_raw_parts_mut(start.cast::<u8>(), len) };

        let mut text = 0..0;
        for segment in file.segments() {
            let (at, data) = (size(segment.address()), segment.data()?);
            image[at..][..data.len()].copy_from_slice(data);
            if segment.permissions().executable() {
                text = at..at + data.len();
            }
        }
        // Every relocation that such a library has is an address in 64 bits.
        let symbols = file.dynamic_symbol_table().context("its code has no symbols")?;
        for (at, relocation) in file.dynamic_relocations().into_iter().flatten() {
            let target = match relocation.target() {
                RelocationTarget::Symbol(index) => import(symbols.symbol_by_index(index)?.name()?)?,
                _ => mapping.start,
            };
            let address = target.wrapping_add_signed(relocation.addend().try_into()?);
            image[size(at)..][..size_of::<usize>()].copy_from_slice(&address.to_ne_bytes());
        }
        let export = symbols.symbols().find(|symbol| symbol.name() == Ok("THINWALL_LIBRARY"));
        let export = size(export.context("its code has no entry")?.address());

        let first_page = text.start - text.start % rustix::param::page_size();
        let executable = MprotectFlags::READ | MprotectFlags::EXEC;
        // SAFETY: these lie in the mapping, and the caller vouches for its contents.
        let export = unsafe {
            mm::mprotect(start, len, MprotectFlags::READ)?;
            mm::mprotect(mapping.at(first_page), text.end - first_page, executable)?;
            mapping.at(export).cast::<protocol::Library>().read()
        };
        let text = mapping.start + text.start..mapping.start + text.end;
        Ok(Self { elf: elf.clone(), export, text, _mapping: mapping })
    }
}
