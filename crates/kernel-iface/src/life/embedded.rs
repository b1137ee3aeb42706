//! Threads for a guest in an embedder's own linker and stores.

use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use thinwall_rewrite::reserved;
use wasmtime::{
    ExternType, Instance, InstancePre, Linker, Module, Result, SharedMemory, Store, bail,
};

use super::{Loaded, Loader};
use crate::Kernel;
use crate::entry::Get;

/// Makes the first instance of a program that can start threads, for [`spawn`](crate::spawn).
///
/// The module must have gone through a [`Rewriter`](thinwall_rewrite::Rewriter::threads) with
/// `threads` on. Each thread is an instance in a store of its own, over one shared memory that
/// this makes. `new_store` is called for each, with that thread's view of the guest's kernel. A
/// program that starts no threads is simply instantiated.
///
/// ```
/// use thinwall_kernel_iface::{Exit, Kernel, add_to_linker, instantiate_with_threads, spawn};
/// use thinwall_rewrite::Rewriter;
/// use wasmtime::{Config, Engine, Linker, Module, Store};
///
/// # let wasm = wat::parse_str(r#"(module
/// #     (import "wali" "__wasm_thread_spawn" (func $spawn (param i32 i32) (result i32)))
/// #     (import "wali" "SYS_exit_group" (func $exit (param i32) (result i64)))
/// #     (memory (export "memory") 1 1 shared) (table 2 funcref) (elem (i32.const 1) $thread)
/// #     (func $thread (param i32 i32) (drop (call $exit (local.get 1))))
/// #     (func (export "_start")
/// #         (if (i32.gt_s (call $spawn (i32.const 1) (i32.const 7)) (i32.const 0)) (then (loop (br 0))))))"#)?;
/// let engine = Engine::new(Config::new().shared_memory(true).wasm_custom_page_sizes(true))?;
/// let module = Module::new(&engine, Rewriter::new().threads(true).rewrite(&wasm)?)?;
/// let mut linker = Linker::new(&engine);
/// add_to_linker(&mut linker, |kernel| kernel)?;
///
/// let (kernel, new_store) = (Kernel::builder().build()?, move |it| Store::new(&engine, it));
/// let (store, instance) =
///     instantiate_with_threads(&linker, &module, kernel, new_store, |kernel| kernel)?;
/// let (exit, _store) = spawn(store, instance, |kernel| kernel)?.join();
/// assert_eq!(exit?, Exit::Code(7));
/// # Ok::<(), wasmtime::Error>(())
/// ```
pub fn instantiate_with_threads<T: Send + 'static>(
    linker: &Linker<T>,
    module: &Module,
    kernel: Kernel,
    new_store: impl Fn(Kernel) -> Store<T> + Send + Sync + 'static,
    get: impl Fn(&mut T) -> &mut Kernel + Copy + Send + Sync + 'static,
) -> Result<(Store<T>, Instance)> {
    let (mut store, mut linker) = (new_store(kernel), linker.clone());
    for import in module.imports().filter(|import| import.module() == reserved::MODULE) {
        if let ExternType::Memory(ty) = import.ty() {
            let memory = SharedMemory::new(module.engine(), ty)?;
            linker.define(&store, import.module(), import.name(), memory)?;
        }
    }
    let linked = linker.instantiate_pre(module)?;
    let instance = linked.instantiate(&mut store)?;
    get(store.data_mut()).set_loader(Arc::new(ThreadLoader { linked, new_store, get }));
    Ok((store, instance))
}

struct ThreadLoader<T, F, G> {
    linked: InstancePre<T>,
    new_store: F,
    get: G,
}

impl<T: Send + 'static, F: Fn(Kernel) -> Store<T> + Send + Sync, G: Get<T>> Loader
    for ThreadLoader<T, F, G>
{
    fn instantiate(&self, kernel: Kernel) -> Result<Loaded> {
        let mut store = (self.new_store)(kernel);
        let instance = self.linked.instantiate(&mut store)?;
        Ok(Loaded::new(store, instance, self.get)?)
    }

    fn load(&self, _: &Path, _: &mut dyn Read) -> Result<Arc<dyn Loader>> {
        bail!("only a guest that has its process to itself can execute a program")
    }
}
