//! A layer's *accessors*, the imports by which it reads and writes its guest's memory, as host
//! functions. They serve where no module can import both memories.

use thinwall_abi::Errno;
use thinwall_kernel::mm::GuestMemory;
use thinwall_rewrite::reserved::ACCESSORS;
use wasmtime::{Caller, Linker, Result, Trap};

/// The body of one accessor. It takes the guest's memory, and then the layer's.
pub(super) type Access<'a> = &'a dyn Fn(&GuestMemory<'_>, &GuestMemory<'_>) -> Result<u64>;

/// Defines the six accessors. `with` finds the two memories, and runs an [`Access`] on them.
pub(super) fn define<T: 'static>(
    linker: &mut Linker<T>,
    with: impl Fn(&mut Caller<'_, T>, Access<'_>) -> Result<u64> + Copy + Send + Sync + 'static,
) -> Result<()> {
    let done = |outcome: Result<(), Errno>| {
        Ok(outcome.map(|()| 0).map_err(|_| Trap::MemoryOutOfBounds)?)
    };
    linker
        .func_wrap(ACCESSORS, "size", move |mut it: Caller<'_, T>| {
            with(&mut it, &|guest, _| Ok(guest.size()))
        })?
        .func_wrap(ACCESSORS, "load64", move |mut it: Caller<'_, T>, at: u32| {
            with(&mut it, &|guest, _| {
                let mut bytes = [0; 8];
                done(guest.read(at, &mut bytes)).map(|_| u64::from_le_bytes(bytes))
            })
        })?
        .func_wrap(ACCESSORS, "store32", move |mut it: Caller<'_, T>, at: u32, value: u32| {
            with(&mut it, &|guest, _| done(guest.write(at, &value.to_le_bytes()))).map(drop)
        })?
        .func_wrap(ACCESSORS, "store64", move |mut it: Caller<'_, T>, at: u32, value: u64| {
            with(&mut it, &|guest, _| done(guest.write(at, &value.to_le_bytes()))).map(drop)
        })?
        .func_wrap(
            ACCESSORS,
            "copy_in",
            move |mut it: Caller<'_, T>, to: u32, from: u32, len: u32| {
                with(&mut it, &|guest, own| done(own.copy_from(to, guest, from, len))).map(drop)
            },
        )?
        .func_wrap(
            ACCESSORS,
            "copy_out",
            move |mut it: Caller<'_, T>, to: u32, from: u32, len: u32| {
                with(&mut it, &|guest, own| done(guest.copy_from(to, own, from, len))).map(drop)
            },
        )
        .map(drop)
}
