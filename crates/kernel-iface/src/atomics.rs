//! The imports with which a pass replaces `memory.atomic.wait` and `notify`, so that a wait can be
//! interrupted.

use thinwall_abi::Errno;
use thinwall_kernel::dispatch::AtomicWord;
use thinwall_kernel::mm::GuestMemory;
use thinwall_rewrite::reserved::{self, MODULE, NOTIFY, WAIT32, WAIT64};
use wasmtime::{Caller, Linker, Result, Trap};

use crate::kernel::{Get, with_router};
use crate::memory::StoreMemory;

pub(crate) const NAMES: [&str; 3] = [WAIT32, WAIT64, NOTIFY];

/// The operands that name a word: its address, the static offset and the memory.
struct Place(u32, u32, u32);

/// Defines the import `name` if it is one of [`NAMES`], and otherwise does nothing.
pub(crate) fn define<T: 'static>(
    linker: &mut Linker<T>,
    name: &str,
    get: impl Get<T>,
) -> Result<()> {
    match name {
        WAIT32 => linker.func_wrap(
            MODULE,
            name,
            move |mut caller: Caller<'_, T>, address, expected: u32, timeout, offset, memory| {
                with_word(&mut caller, get, Place(address, offset, memory), 4, |word| {
                    word.wait(expected.to_le_bytes(), timeout)
                })
            },
        )?,
        WAIT64 => linker.func_wrap(
            MODULE,
            name,
            move |mut caller: Caller<'_, T>, address, expected: u64, timeout, offset, memory| {
                with_word(&mut caller, get, Place(address, offset, memory), 8, |word| {
                    word.wait(expected.to_le_bytes(), timeout)
                })
            },
        )?,
        NOTIFY => linker.func_wrap(
            MODULE,
            name,
            move |mut caller: Caller<'_, T>, address, count, offset, memory| {
                with_word(&mut caller, get, Place(address, offset, memory), 4, |word| {
                    Ok(word.notify(count))
                })
            },
        )?,
        _ => linker,
    };
    Ok(())
}

/// Calls `f` with the word of `size` bytes at a [`Place`]. A misaligned or stray address traps, as
/// it would in the instruction.
fn with_word<T>(
    caller: &mut Caller<'_, T>,
    get: impl Get<T>,
    Place(address, offset, memory): Place,
    size: u64,
    f: impl FnOnce(AtomicWord<'_>) -> Result<i32, Errno>,
) -> Result<i32> {
    let address = u64::from(address) + u64::from(offset);
    if !address.is_multiple_of(size) {
        return Err(Trap::HeapMisaligned.into());
    }
    let address = u32::try_from(address).map_err(|_| Trap::MemoryOutOfBounds)?;
    let linear = caller.get_export(&reserved::memory(memory)).into();

    with_router(caller, get, |attached, store| {
        let mut memory = StoreMemory { store, linear: &linear };
        let memory = GuestMemory::new(&mut memory);
        let word = AtomicWord::new(attached.router.process(), &memory, address, size);
        Ok(word.and_then(f).map_err(|_| Trap::MemoryOutOfBounds)?)
    })
}
