//! The canonical ABI: how values and handles pass between a component and this module.

pub(crate) mod handles;
pub(crate) mod lift;
pub(crate) mod lower;
pub(crate) mod resources;
pub(crate) mod slab;

use core::cell::Cell;

use thinwall_abi::component::Encoding;
use thinwall_wasi_common::Address;
use thinwall_wasi_common::snapshot::{Reader, Writer};
use thinwall_wasi_common::sys::guest::Region;
use thinwall_wasi_common::sys::runtime::Global;

use crate::sys::imports;

/// The component instance whose calls are being answered.
#[derive(Clone, Copy)]
struct Caller {
    instance: u32,
    memory: u32,
    encoding: Encoding,
}

static CALLER: Global<Cell<Caller>> =
    Global::new(Cell::new(Caller { instance: 0, memory: 0, encoding: Encoding::Utf8 }));

pub(crate) fn select(instance: u32, memory: u32, encoding: u32) {
    let encoding = lift::case("string-encoding", &Encoding::ALL, encoding);
    if CALLER.replace(Caller { instance, memory, encoding }).memory != memory {
        imports::select_memory(memory);
    }
}

pub(crate) fn save_caller(to: &mut Writer) {
    let Caller { instance, memory, encoding } = CALLER.get();
    [instance, memory, encoding as u32].into_iter().for_each(|number| to.number(number));
}

pub(crate) fn restore_caller(from: &mut Reader) {
    select(from.number(), from.number(), from.number());
}

/// The bytes of an array in the guest's memory. Traps if they are misaligned or out of bounds.
#[inline(always)]
pub(crate) fn array(address: Address, count: usize, size: usize, align: usize) -> Region {
    match Region::array(address, count, size) {
        Ok(region) if address.is_multiple_of(align) => region,
        _ => bad_pointer(address, count as u64 * size as u64, align),
    }
}

#[cold]
#[inline(never)]
fn bad_pointer(address: Address, len: u64, align: usize) -> ! {
    if address.is_multiple_of(align) {
        trap!("the {len} bytes at pointer {address} are out of bounds of the guest's memory")
    }
    trap!("pointer {address} is not aligned to {align} bytes")
}
