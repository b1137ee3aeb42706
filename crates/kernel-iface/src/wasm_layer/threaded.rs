//! A linked layer whose guest starts threads through wasi-threads.
//!
//! Each thread has an instance of the guest and one of the layer. The layer's instances share a
//! memory, which they import, and so share the layer's state. Each also gets a page of that memory
//! to itself: the layer's export `__stack_pointer` is set to the page's end. The page is zeroed, or
//! is as an earlier thread has left it.
//!
//! For its locks, the layer can import `layer.wait(address, expected)` and `layer.notify(address)`.
//! They are `memory.atomic.wait32` without a timeout, and `notify` for one waiter. Unlike `futex`,
//! they are no syscalls, so no other layer can refuse them.

use thinwall_abi::Errno;
use thinwall_kernel::dispatch::AtomicWord;
use thinwall_kernel::run;
use thinwall_rewrite::reserved;
use wasmtime::{AsContextMut, Caller, Linker, Result, Store, Trap};

use crate::kernel::{Get, with_router};
use crate::layer_memory::LayerMemory;
use crate::{errors, memory};

/// What `thread-spawn` returns if it fails: WASI's `EAGAIN`, negated.
const CANNOT_SPAWN: i32 = -6;

/// Defines the layer's imports for threads: its memory, `wait` and `notify`.
pub(super) fn define_imports<T: 'static>(
    shared: &LayerMemory,
    linker: &mut Linker<T>,
    store: &Store<T>,
    get: impl Get<T>,
) -> Result<()> {
    let (module, name) = reserved::LAYER_MEMORY;
    linker.define(store, module, name, shared.memory.clone())?;
    linker.func_wrap(
        "layer",
        "wait",
        move |caller: Caller<'_, T>, at, expected: u32, _: i64| {
            with_word(caller, get, at, |word| word.wait(expected.to_le_bytes(), -1))
        },
    )?;
    linker.func_wrap("layer", "notify", move |caller: Caller<'_, T>, at, _: i64| {
        with_word(caller, get, at, |word| Ok(word.notify(1)))
    })?;
    Ok(())
}

/// Calls `f` with a word of the layer's memory.
fn with_word<T>(
    mut caller: Caller<'_, T>,
    get: impl Get<T>,
    address: u32,
    f: impl FnOnce(AtomicWord<'_>) -> Result<i32, Errno>,
) -> Result<()> {
    let mut store = caller.as_context_mut();
    let (memory, data) = memory::in_data(&mut store, |data| &get(data).linked.memory);
    let process = &get(data).process;
    AtomicWord::new(process, &memory, address, 4)
        .and_then(f)
        .map_err(|_| Trap::MemoryOutOfBounds)?;
    errors::check(process.stop())
}

/// Defines the guest's import `thread-spawn`, unless `linker` has it already.
pub(super) fn define_spawn<T: 'static>(linker: &mut Linker<T>, get: impl Get<T>) {
    let (module, name) = reserved::WASI_THREAD_SPAWN;
    let spawn = move |mut caller: Caller<'_, T>, arg: i32| {
        with_router(&mut caller, get, |attached, _| {
            Ok(run::spawn_wasi_thread(&attached.router, arg).map_or(CANNOT_SPAWN, u32::cast_signed))
        })
    };
    let _ = linker.allow_shadowing(false).func_wrap(module, name, spawn);
}
