//! The kernel interface in a plain Wasmtime embedding, with an engine, a store
//! and a linker of your own.
//!
//! ```sh
//! cargo run --example own_linker
//! ```

use thinwall::kernel::{self, Exit, Kernel};
use thinwall::wasmtime::{Engine, Linker, Module, Result, Store, StoreLimits, StoreLimitsBuilder};

struct Host {
    kernel: Kernel,
    limits: StoreLimits,
}

fn main() -> Result<()> {
    // Programs built with WALI's libc define a shared memory, for which the
    // engine needs `Config::shared_memory`. They also want the repairs of
    // `thinwall::rewrite`. This guest needs neither.
    let engine = Engine::default();
    let module = Module::new(&engine, include_bytes!("../guests/tools.wasm"))?;

    let mut linker = Linker::new(&engine);
    kernel::add_to_linker(&mut linker, |host: &mut Host| &mut host.kernel)?;

    let host = Host {
        kernel: Kernel::builder().args(["tools", "hello", "embedder"]).inherit_stdio().build()?,
        limits: StoreLimitsBuilder::new().memory_size(64 << 20).build(),
    };
    let mut store = Store::new(&engine, host);
    store.limiter(|host| &mut host.limits);
    let instance = linker.instantiate(&mut store, &module)?;

    let (exit, _store) = kernel::spawn(store, instance, |host| &mut host.kernel)?.join();
    assert_eq!(exit?, Exit::Code(0));
    Ok(())
}
