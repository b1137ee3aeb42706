//! Makes the further instances that a guest needs, for its threads and for `execve`.

use std::io::Read;
use std::path::Path;
use std::sync::{Arc, Weak};

use thinwall_kernel::backend::EngineError;
use thinwall_kernel::process::Process;
use thinwall_kernel::{LayerStack, backend};
use thinwall_rewrite::reserved;
use wasmtime::{
    ExternType, Instance, InstancePre, Linker, Module, Result, SharedMemory, Store, bail,
};

use crate::errors;
use crate::instance::StoreInstance;
use crate::kernel::{Get, Kernel};

/// Makes the first instance of a program that can start threads, for [`spawn`](crate::spawn()).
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
    let mut store = new_store(kernel);
    let mut linker = linker.clone();
    for import in module.imports().filter(|import| import.module() == reserved::MODULE) {
        if let ExternType::Memory(ty) = import.ty() {
            let memory = SharedMemory::new(module.engine(), ty)?;
            linker.define(&store, import.module(), import.name(), memory)?;
        }
    }
    let linked = linker.instantiate_pre(module)?;
    let instance = linked.instantiate(&mut store)?;
    set_loader(get(store.data_mut()), Arc::new(ThreadLoader { linked, new_store }), get);
    Ok((store, instance))
}

/// The [`StoreLoader`] of [`instantiate_with_threads`]. It makes threads, and refuses `execve`.
struct ThreadLoader<T, F> {
    linked: InstancePre<T>,
    new_store: F,
}

impl<T: 'static, F: Fn(Kernel) -> Store<T> + Send + Sync> StoreLoader<T> for ThreadLoader<T, F> {
    fn instantiate(&self, kernel: Kernel) -> Result<(Store<T>, Instance)> {
        let mut store = (self.new_store)(kernel);
        let instance = self.linked.instantiate(&mut store)?;
        Ok((store, instance))
    }

    fn load(&self, _: &Path, _: &mut dyn Read) -> Result<Arc<dyn StoreLoader<T>>> {
        bail!("only a guest that has its process to itself can execute a program")
    }
}

/// Makes instances of one program, each in a store of its own.
pub trait StoreLoader<T: 'static>: Send + Sync {
    /// Makes an instance. If the program has threads, all share the first one's memory.
    fn instantiate(&self, kernel: Kernel) -> Result<(Store<T>, Instance)>;

    /// Compiles another program, for `execve`.
    fn load(&self, path: &Path, wasm: &mut dyn Read) -> Result<Arc<dyn StoreLoader<T>>>;
}

/// Lets a guest start threads and execute Wasm programs.
pub fn set_loader<T: Send + 'static>(
    kernel: &Kernel,
    program: Arc<dyn StoreLoader<T>>,
    get: impl Fn(&mut T) -> &mut Kernel + Copy + Send + Sync + 'static,
) {
    let process = Arc::downgrade(&kernel.process);
    let layers = kernel.layers.clone();
    let settings = Arc::clone(&kernel.linked.settings);
    kernel.process.set_loader(Arc::new(GuestLoader { process, layers, settings, program, get }));
}

/// A [`StoreLoader`] that is tied to one guest, as the kernel's [`backend::Loader`]. The guest's
/// process owns this, and so is held weakly.
struct GuestLoader<T: 'static, G> {
    process: Weak<Process>,
    layers: LayerStack,
    /// The settings of the guest's linked layer.
    settings: Arc<[u8]>,
    program: Arc<dyn StoreLoader<T>>,
    get: G,
}

impl<T: Send, G: Get<T>> backend::Loader for GuestLoader<T, G> {
    fn instantiate(&self) -> Result<Box<dyn backend::Instance>, EngineError> {
        let process = self.process.upgrade().expect("it is the process that calls its loader");
        let mut kernel = Kernel::new(process, self.layers.clone());
        kernel.set_layer_settings(Arc::clone(&self.settings));
        let (store, instance) = self.program.instantiate(kernel).map_err(errors::boxed)?;
        let instance = StoreInstance::for_loader(store, instance, self.get);
        Ok(Box::new(instance.map_err(|error| errors::boxed(error.into()))?))
    }

    fn load(
        &self,
        path: &Path,
        wasm: &mut dyn Read,
    ) -> Result<Arc<dyn backend::Loader>, EngineError> {
        let program = self.program.load(path, wasm).map_err(errors::boxed)?;
        Ok(Arc::new(Self {
            process: self.process.clone(),
            layers: self.layers.clone(),
            settings: Arc::clone(&self.settings),
            program,
            get: self.get,
        }))
    }
}
