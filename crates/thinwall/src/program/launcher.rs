//! Makes the instances of one run: its first, and those for its threads and its `execve`.

use std::io::Read;
use std::path::Path;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use wasmtime::{Instance, Linker, Store};

use crate::fused::Fused;
use crate::host::StoreData;
use crate::host::exports::Exports;
use crate::kernel::Kernel;
use crate::kernel::internal::{ExportedMemory, StoreLoader, account, layer_account, set_loader};
use crate::memory::Linked;
use crate::message::describe;
use crate::program::linking::SharedMemories;
use crate::program::{Interface, Linking, Resolved};
use crate::rewrite::reserved;
use crate::runtime::source::ModuleSource;
use crate::{Error, Limit, Program};

/// Makes the instances of one program in one run. For a guest that can start threads or
/// programs, it is the kernel's loader.
pub(crate) struct Launcher {
    program: Program,
    linking: Linking,
    #[cfg(feature = "tokio")]
    executor: Option<tokio::runtime::Handle>,
    /// A program with threads, linked to this run's memory.
    threaded: OnceLock<Resolved>,
}

impl Launcher {
    pub(crate) fn new(program: Program, linking: Linking) -> Self {
        Self {
            program,
            linking,
            #[cfg(feature = "tokio")]
            executor: tokio::runtime::Handle::try_current().ok(),
            threaded: OnceLock::new(),
        }
    }

    /// Makes the first instance, and runs none of the guest's code.
    pub(crate) fn first<S: Send + 'static>(
        self,
        kernel: Kernel,
        state: S,
    ) -> Result<(Store<StoreData>, Instance), Error> {
        let (store, instance) = self.make(kernel, state, true)?;
        if self.program.uses_linux() || self.program.has_wasi_threads() {
            set_loader(&store.data().kernel, Arc::new(self), StoreData::kernel);
        }
        Ok((store, instance))
    }

    /// Makes an instance in a new store. `is_first` is false for that of a thread or an `execve`.
    fn make<S: Send + 'static>(
        &self,
        kernel: Kernel,
        state: S,
        is_first: bool,
    ) -> Result<(Store<StoreData>, Instance), Error> {
        let resolved = self.program.resolve::<S>(&self.linking)?;
        let mut store =
            Store::new(self.program.prepared().module().engine(), StoreData::new(kernel, state));
        store.limiter(|data| &mut data.tables);
        #[cfg(feature = "tokio")]
        store.data_mut().executor.clone_from(&self.executor);
        let resolved = match resolved {
            Resolved::Threaded { linker, memories } => {
                self.with_memories(linker, memories, &store)?
            }
            resolved => resolved,
        };
        // Compile the layer's helper modules now, so that their time does not count as the guest's.
        if let Resolved::Layered(pre) = resolved {
            pre.compile_for(&store.data().kernel)
                .map_err(|error| self.program.cannot_link(error))?;
        }
        let meter = Arc::clone(store.data().kernel.process().meter());
        let instance = meter.instantiating(is_first, || match resolved {
            Resolved::Direct(pre) => pre.instantiate_for(account(&meter), &mut store),
            Resolved::Layered(pre) => pre.instantiate(&mut store),
            Resolved::Threaded { .. } => unreachable!("it has been given its memories"),
        });
        let instance = instance.map_err(|error| self.cannot_instantiate(error, &store))?;
        if let Some(snapshot) = self.program.snapshot().filter(|_| is_first) {
            let restored = snapshot.restore(&mut store, instance);
            // A backtrace would show only the WASI module.
            let cause = |error: wasmtime::Error| wasmtime::format_err!("{}", error.root_cause());
            restored.map_err(|error| self.cannot_instantiate(cause(error), &store))?;
        }
        store.data_mut().memory = ExportedMemory::new(instance.get_export(&mut store, "memory"));
        store.data_mut().exports = Exports::new(instance);
        store.data_mut().allocator.names.clone_from(&self.linking.allocator);
        if let Some(abi) = self.program.abi() {
            store.data_mut().fused = Fused::new(instance, abi);
        }
        Ok((store, instance))
    }

    /// Links a program with threads to this run's shared memories, which the first call makes.
    fn with_memories(
        &self,
        linker: &Linker<StoreData>,
        memories: &SharedMemories,
        store: &Store<StoreData>,
    ) -> Result<&Resolved, Error> {
        if let Some(resolved) = self.threaded.get() {
            return Ok(resolved);
        }
        let make = |definer: &Linked<()>, account| {
            // A store that imported a memory of its own would hold it twice, and Wasmtime would
            // then panic on a stray access.
            let mut elsewhere = Store::new(store.engine(), ());
            let definer = definer.instantiate_for(account, &mut elsewhere);
            let definer = definer.map_err(|error| self.cannot_instantiate(error, store))?;
            Ok::<_, Error>(definer.get_shared_memory(elsewhere, "memory").expect("it exports one"))
        };
        let meter = store.data().kernel.process().meter();
        let memory = make(&memories.guest, account(meter))?;
        let layer_account = || layer_account(meter, meter.limits().max_threads() - 1);
        let for_layer = memories.layer.as_ref().map(|it| make(it, layer_account())).transpose()?;
        let (mut linker, guest) = (linker.clone(), self.program.prepared());
        let resolved = linker
            .define(store, reserved::MODULE, reserved::SHARED_MEMORY, memory)
            .and_then(|linker| match (self.program.interface(), for_layer) {
                (Interface::Wasi(layer), Some(memory)) => layer
                    .link_threaded(linker, guest, memory, store, StoreData::kernel)
                    .map(Resolved::Layered),
                _ => guest.link(linker).map(Resolved::Direct),
            })
            .map_err(|error| self.program.cannot_link(error))?;
        Ok(self.threaded.get_or_init(|| resolved))
    }

    fn cannot_instantiate(&self, mut error: wasmtime::Error, store: &Store<StoreData>) -> Error {
        if store.data().usage().hit(Limit::Memory) {
            error = error.context("it starts with more memory than it may have");
        } else if store.data().usage().hit(Limit::GcHeap) {
            error = error.context("its tables and its GC heap start out larger than they may be");
        }
        Error::Instantiate { program: self.program.name(), reason: describe(error) }
    }
}

impl StoreLoader<StoreData> for Launcher {
    fn instantiate(&self, kernel: Kernel) -> wasmtime::Result<(Store<StoreData>, Instance)> {
        Ok(self.make(kernel, (), false)?)
    }

    fn load(
        &self,
        path: &Path,
        wasm: &mut dyn Read,
    ) -> wasmtime::Result<Arc<dyn StoreLoader<StoreData>>> {
        let runtime = self.program.runtime();
        let source = ModuleSource::read_from(path, wasm, runtime.max_module_size())?;
        let program = runtime.load_source(source, Duration::ZERO, &|_, _| Ok(()))?;
        wasmtime::ensure!(!matches!(program.interface(), Interface::Wasi(_)), "it is a WASI guest");
        program.check_is_command()?;
        let linking = self.linking.for_another_program();
        program.resolve::<()>(&linking)?;
        Ok(Arc::new(Self::new(program, linking)))
    }
}
