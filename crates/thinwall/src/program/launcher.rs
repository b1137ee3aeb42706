//! Makes the instances of one run: its first, and those for its threads and its `execve`.

use std::io::Read;
use std::path::Path;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use wasmtime::{Instance, Linker, Store};

use crate::host::StoreData;
use crate::kernel::Kernel;
use crate::kernel::internal::{ExportedMemory, StoreLoader, account, set_loader};
use crate::memory::Linked;
use crate::message::describe;
use crate::program::{Interface, Linking, Resolved};
use crate::rewrite::reserved;
use crate::runtime::source::ModuleSource;
use crate::{Error, Limit, Program};

/// Makes the instances of one program in one run. For a Linux guest it is the kernel's loader.
pub(crate) struct Launcher {
    program: Program,
    linking: Linking,
    #[cfg(feature = "tokio")]
    executor: Option<tokio::runtime::Handle>,
    /// A program with threads, linked to this run's memory.
    threaded: OnceLock<Linked<StoreData>>,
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
        if let Interface::Linux = self.program.interface() {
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
        // Compile the layer's helper modules now, so that their time does not count as the guest's.
        if let Resolved::Layered(pre) = resolved {
            pre.compile_for(&kernel).map_err(|error| self.program.cannot_link(error))?;
        }
        let mut store =
            Store::new(self.program.prepared().module().engine(), StoreData::new(kernel, state));
        store.limiter(|data| &mut data.tables);
        #[cfg(feature = "tokio")]
        store.data_mut().executor.clone_from(&self.executor);
        let meter = Arc::clone(store.data().kernel.process().meter());
        let instance = meter.instantiating(is_first, || {
            Ok::<_, Error>(match resolved {
                Resolved::Direct(pre) => pre.instantiate_for(account(&meter), &mut store),
                Resolved::Layered(pre) => pre.instantiate(&mut store),
                Resolved::Threaded { linker, memory } => self
                    .with_memory(linker, memory, &mut store)?
                    .instantiate_for(account(&meter), &mut store),
            })
        })?;
        let instance = instance.map_err(|error| self.cannot_instantiate(error, &store))?;
        store.data_mut().memory = ExportedMemory::new(instance.get_export(&mut store, "memory"));
        Ok((store, instance))
    }

    /// Links a program with threads to this run's shared memory, which the first call makes.
    ///
    /// The memory is that of an instance of `definer`, because only a memory that a module defines
    /// comes from the strategy's creator.
    fn with_memory(
        &self,
        linker: &Linker<StoreData>,
        definer: &Linked<()>,
        store: &mut Store<StoreData>,
    ) -> Result<&Linked<StoreData>, Error> {
        if let Some(linked) = self.threaded.get() {
            return Ok(linked);
        }
        // A store that imported a memory of its own would hold it twice, and Wasmtime would
        // then panic on a stray access.
        let mut elsewhere = Store::new(store.engine(), ());
        let definer =
            definer.instantiate_for(account(store.data().kernel.process().meter()), &mut elsewhere);
        let memory = definer
            .map_err(|error| self.cannot_instantiate(error, store))?
            .get_export(&mut elsewhere, "memory");
        let mut linker = linker.clone();
        let linked = linker
            .define(
                store,
                reserved::MODULE,
                reserved::SHARED_MEMORY,
                memory.expect("it exports one"),
            )
            .and_then(|linker| self.program.prepared().link(linker))
            .map_err(|error| self.program.cannot_link(error))?;
        Ok(self.threaded.get_or_init(|| linked))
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
        let program = runtime.load_source(&source, Duration::ZERO, &|_| Ok(()))?;
        wasmtime::ensure!(!matches!(program.interface(), Interface::Wasi(_)), "it is a WASI guest");
        program.check_is_command()?;
        let linking = self.linking.for_another_program();
        program.resolve::<()>(&linking)?;
        Ok(Arc::new(Self::new(program, linking)))
    }
}
