//! An instance, ready to run on one thread.

use std::io::Read;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use thinwall_rewrite::reserved;
use wasmtime::{AsContextMut, Global, Instance, Store, StoreContextMut, TypedFunc, Val};

use crate::kernel::{Process, Task, ThreadKind};
use crate::sys::current::ThreadIndex;
use crate::sys::memory::{GuestMemory, Linear, Stored};
use crate::sys::preempt::{self, Preemptible};
use crate::{Error, Kernel, Limit, sys};

/// Makes the further instances that a guest needs.
pub trait Loader: Send + Sync {
    /// An instance of this program. If that has threads, all share the first one's memory.
    fn instantiate(&self, kernel: Kernel) -> wasmtime::Result<Loaded>;

    /// Compiles another program, for `execve`.
    fn load(&self, path: &Path, wasm: &mut dyn Read) -> wasmtime::Result<Arc<dyn Loader>>;
}

/// Where a thread starts.
#[derive(Clone, Copy)]
pub(crate) enum EntryPoint {
    Main(ThreadIndex),
    Thread { thread_index: ThreadIndex, slot: i32, arg: i32 },
}

impl EntryPoint {
    pub(super) fn thread_index(self) -> ThreadIndex {
        let (Self::Main(thread_index) | Self::Thread { thread_index, .. }) = self;
        thread_index
    }
}

/// An instance with its store, whatever the type of that.
pub struct Loaded(pub(super) Box<dyn GuestInstance>);

impl Loaded {
    /// Fails if this is no program, or if its engine cannot run one safely.
    pub fn new<T: Send + 'static>(
        store: Store<T>,
        instance: Instance,
        get: impl Fn(&mut T) -> &mut Kernel + Send + 'static,
    ) -> Result<Self, Error> {
        Ok(Self(Box::new(StoreInstance::new(store, instance, get)?)))
    }
}

pub(super) trait GuestInstance: Send {
    fn kernel(&mut self) -> &mut Kernel;

    /// Must precede [`run`](Self::run), on a thread that the guest is using already, if there is one.
    fn prepare(&mut self, thread: ThreadKind);

    fn stack_size(&self) -> usize;

    fn run(&mut self, entry: EntryPoint) -> wasmtime::Result<()>;

    /// Removes the guest's mappings, once no thread uses them.
    fn release_memory(&mut self);
}

pub(super) struct StoreInstance<T: 'static, G> {
    pub(super) store: Store<T>,
    get: G,
    instance: Instance,
    start: TypedFunc<(), ()>,
    process: Arc<Process>,
    linear: Linear,
    /// How much of the memory's start must not be remapped.
    sealed: u64,
}

impl<T, G: Fn(&mut T) -> &mut Kernel> StoreInstance<T, G> {
    pub(super) fn new(mut store: Store<T>, instance: Instance, get: G) -> Result<Self, Error> {
        sys::init()?;
        let start =
            instance.get_typed_func(&mut store, "_start").map_err(|_| Error::NoEntryPoint)?;
        let linear = Linear::from(instance.get_export(&mut store, "memory"));
        let sealed = check_engine(&store, &linear)?;
        let process = Arc::clone(&get(store.data_mut()).process);
        Ok(Self { store, get, instance, start, process, linear, sealed })
    }
}

impl<T: Send, G: Fn(&mut T) -> &mut Kernel + Send> GuestInstance for StoreInstance<T, G> {
    fn kernel(&mut self) -> &mut Kernel {
        (self.get)(self.store.data_mut())
    }

    fn prepare(&mut self, thread: ThreadKind) {
        let earlier = self.kernel().task.take();
        let stopwatch = earlier.map(|mut task| std::mem::take(&mut task.storage.stopwatch));
        let mut task = Task::new(&self.process, self.linear.clone(), thread);
        task.storage.stopwatch = stopwatch.unwrap_or_default();
        self.kernel().task = Some(task);
    }

    fn stack_size(&self) -> usize {
        sys::stack::size(self.store.engine())
    }

    fn run(&mut self, entry: EntryPoint) -> wasmtime::Result<()> {
        let instances = [Some(self.instance), self.kernel().layer_instance];
        let Self { store, instance, start, process, linear, sealed, .. } = self;
        if let EntryPoint::Main(_) = entry {
            process.mappings.seal(*sealed);
            let has_threads = instance.get_export(&mut *store, reserved::THREAD).is_some();
            process.threads.are_possible.store(has_threads, Ordering::Relaxed);
        }
        let flag = instance.get_memory(&mut *store, reserved::SIGNAL_FLAG);
        let has_polls = instance.get_export(&mut *store, reserved::DELIVER).is_some();
        let is_rust = instance.get_export(&mut *store, reserved::RUST_SIG_IGN).is_some();
        let (who, memory) =
            ((&*process.stop, entry.thread_index()), (&*linear, process.mappings.extent()));
        let instances = instances.map(|instance| Preemptible::new(&mut *store, instance?));
        let run = |mut store: StoreContextMut<'_, T>| {
            process.stop.check()?;
            process.signals().start(has_polls, is_rust);
            // In a threaded program this initialises the memory only once.
            if let Some(start) = instance.get_func(&mut store, reserved::START) {
                start.call(&mut store, &[], &mut [])?;
            }
            match entry {
                EntryPoint::Main(_) => {
                    let stack = replace_stack(store.as_context_mut(), *instance, process, linear)?;
                    let result = start.call(&mut store, ());
                    if stack.is_some_and(|stack| stack.has_overflowed(store)) {
                        process.meter.hit(Limit::Stack);
                    }
                    result
                }
                EntryPoint::Thread { slot, arg, .. } => {
                    let thread = instance.get_typed_func(&mut store, reserved::THREAD)?;
                    thread.call(store, (slot, sys::thread::id(), arg))
                }
            }
        };
        sys::thread::run(store.as_context_mut(), who, memory, flag, |store| {
            preempt::with_code(store, &process.stop, instances, run)
        })
    }

    fn release_memory(&mut self) {
        self.kernel().task = None;
        let mut stored = Stored { store: self.store.as_context_mut(), linear: &self.linear };
        self.process.mappings.release(&GuestMemory::new(&mut stored));
    }
}

/// Returns how much of the memory's start must not be remapped.
fn check_engine<T>(store: &Store<T>, linear: &Linear) -> Result<u64, Error> {
    let engine = store.engine();
    if !engine.get_signals_based_traps() {
        return Err(Error::UnsupportedHost {
            reason: "a guest can protect its pages, so the engine needs `signals_based_traps`"
                .into(),
        });
    }
    let Linear::Unshared(memory) = linear else { return Ok(0) };
    let ty = memory.ty(store);
    let largest = ty.maximum().map_or(1 << 32, |pages| pages.saturating_mul(ty.page_size()));
    let may_move = engine.get_memory_may_move() && engine.get_memory_reservation() < largest;
    if ty.is_64() || may_move && !thinwall_memory::never_moves(memory.data_ptr(store)) {
        return Err(Error::UnsupportedHost {
            reason:
                "a guest can map files, so its memory must have 32-bit addresses and never move"
                    .into(),
        });
    }
    // Wasmtime expects to find its copy-on-write image where it put it.
    Ok(if engine.get_memory_init_cow() { ty.minimum() * ty.page_size() } else { 0 })
}

struct ShadowStack {
    pointer: Global,
    guard: std::ops::Range<u64>,
}

impl ShadowStack {
    fn has_overflowed(&self, store: impl AsContextMut) -> bool {
        let pointer = self.pointer.get(store).i32().unwrap_or(0).cast_unsigned();
        self.guard.contains(&pointer.into())
    }
}

/// Points the shadow stack at a new mapping, if the memory has room for one.
fn replace_stack<T>(
    mut store: StoreContextMut<'_, T>,
    instance: Instance,
    process: &Process,
    linear: &Linear,
) -> wasmtime::Result<Option<ShadowStack>> {
    let Some(pointer) = instance.get_global(&mut store, reserved::STACK_POINTER) else {
        return Ok(None);
    };
    let mut stored = Stored { store: store.as_context_mut(), linear };
    let Some(stack) = process.mappings.map_stack(&mut GuestMemory::new(&mut stored)) else {
        return Ok(None);
    };
    pointer.set(store, Val::I32(crate::call::low(stack.top.cast_signed())))?;
    Ok(Some(ShadowStack { pointer, guard: stack.guard }))
}
