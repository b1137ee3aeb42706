//! A program's instance in its store, as the kernel runs it.

use std::ptr;
use std::sync::Arc;
use std::sync::atomic::AtomicU32;

use thinwall_abi::args::low;
use thinwall_kernel::backend::{EntryPoint, Outcome, ThreadKind, Unwind};
use thinwall_kernel::mm::GuestMemory;
use thinwall_kernel::process::Process;
use thinwall_kernel::run::{InstanceInfo, ParentLink};
use thinwall_kernel::{Error, Exit, LayerStack, Limit, Usage, backend, run};
use thinwall_rewrite::reserved;
use wasmtime::{AsContextMut, Global, Instance, Memory, Store, StoreContextMut, Val};

use crate::kernel::Kernel;
use crate::memory::{Linear, StoreMemory};
use crate::preempt::Preemptible;
use crate::{errors, faults, preempt};

/// An instance with its store: the kernel's [`backend::Instance`] for Wasmtime.
pub struct StoreInstance<T: 'static, G> {
    pub(crate) store: Store<T>,
    /// Finds the [`Kernel`] in the store's data.
    get: G,
    instance: Instance,
    pub(crate) process: Arc<Process>,
    pub(crate) layers: LayerStack,
    linear: Linear,
    /// How much of the memory's start must not be remapped.
    sealed: u64,
}

impl<T: Send, G: Fn(&mut T) -> &mut Kernel + Send + 'static> StoreInstance<T, G> {
    /// Wraps an instance for the kernel to run. Fails if it has no `_start`, or if its engine
    /// cannot run a Linux guest safely.
    pub fn new(mut store: Store<T>, instance: Instance, get: G) -> Result<Self, Error> {
        run::init()?;
        instance.get_typed_func::<(), ()>(&mut store, "_start").map_err(|_| Error::NoEntryPoint)?;
        Self::for_loader(store, instance, get)
    }

    /// As [`new`](Self::new), for a further instance of a guest. A reactor's has no `_start`.
    pub(crate) fn for_loader(
        mut store: Store<T>,
        instance: Instance,
        get: G,
    ) -> Result<Self, Error> {
        let linear = Linear::from(instance.get_export(&mut store, "memory"));
        let sealed = check_engine(&store, &linear)?;
        let kernel = get(store.data_mut());
        let process = Arc::clone(&kernel.process);
        let layers = kernel.layers.clone();
        Ok(Self { store, get, instance, process, layers, linear, sealed })
    }

    /// Gives this process over to the guest; see [`run::take_over`]. `finish` ends the process. It
    /// gets the guest's outcome, its usage, and whether this is a child that the guest has forked.
    pub fn take_over(
        self,
        link: Option<ParentLink>,
        finish: impl Fn(wasmtime::Result<Exit>, Usage, bool) + Send + Sync + 'static,
    ) -> Error {
        let process = Arc::clone(&self.process);
        let layers = self.layers.clone();
        let finish = move |outcome: Outcome, usage, is_fork| {
            finish(outcome.map_err(errors::trap), usage, is_fork);
        };
        run::take_over(&process, &layers, Box::new(self), link, Box::new(finish))
    }

    fn kernel(&mut self) -> &mut Kernel {
        (self.get)(self.store.data_mut())
    }

    /// Tells the kernel where the instance's memories lie, and what the passes have added to it.
    fn info(&mut self) -> InstanceInfo {
        let has_linked_layer = self.kernel().linked.instance.is_some();
        let Self { store, instance, linear, sealed, .. } = self;
        let flag = instance.get_memory(&mut *store, reserved::SIGNAL_FLAG);
        let mut store = store.as_context_mut();
        let [has_polls, has_threads, is_rust] =
            [reserved::DELIVER, reserved::THREAD, reserved::RUST_SIG_IGN]
                .map(|name| instance.get_export(&mut store, name).is_some());
        InstanceInfo {
            memory: linear.extent(&mut store),
            sealed: *sealed,
            signal_flag: signal_flag(&store, flag),
            has_polls,
            has_threads,
            is_rust,
            has_linked_layer,
        }
    }

    /// Runs the deferred start function and then `entry`, in such a way that a stop can end either.
    fn run_code(&mut self, entry: EntryPoint) -> wasmtime::Result<()> {
        self.kernel().note_entry();
        let instances = [Some(self.instance), self.kernel().linked.instance];
        let Self { store, instance, process, linear, .. } = self;
        let instances = instances.map(|instance| Preemptible::new(&mut *store, instance?));
        preempt::with_code(store.as_context_mut(), process.stop(), instances, |mut store| {
            errors::check(process.stop())?;
            // In a threaded program this initialises the memory only once.
            if let Some(start) = instance.get_func(&mut store, reserved::START) {
                start.call(&mut store, &[], &mut [])?;
            }
            let result = match entry {
                EntryPoint::Main(_) => {
                    let start = instance.get_typed_func::<(), ()>(&mut store, "_start")?;
                    let stack = replace_stack(store.as_context_mut(), *instance, process, linear)?;
                    let result = start.call(&mut store, ());
                    if stack.is_some_and(|stack| stack.has_overflowed(&mut store)) {
                        process.meter().hit(Limit::Stack);
                    }
                    result
                }
                EntryPoint::Thread { function: Some(function), arg, .. } => {
                    let thread = instance.get_typed_func(&mut store, reserved::THREAD)?;
                    thread.call(&mut store, (function, run::gettid(), arg))
                }
                EntryPoint::Thread { function: None, index, arg } => {
                    let thread =
                        instance.get_typed_func(&mut store, reserved::WASI_THREAD_START)?;
                    thread.call(&mut store, (index, arg))
                }
            };
            result.map_err(|error| faults::run_handler(store, *instance, process, error))
        })
    }
}

impl<T: Send, G: Fn(&mut T) -> &mut Kernel + Send + 'static> backend::Instance
    for StoreInstance<T, G>
{
    fn prepare(&mut self, thread: ThreadKind) {
        let memory = self.linear.clone();
        let kernel = self.kernel();
        match &mut kernel.attached {
            Some(attached) => {
                attached.router.set_thread(thread);
                attached.memory = memory;
            }
            None => kernel.attached = Some(kernel.attach(memory, thread)),
        }
    }

    fn wasm_stack_size(&self) -> usize {
        self.store.engine().get_max_wasm_stack()
    }

    #[expect(unsafe_code, reason = "vouches for where the memories lie")]
    fn run(&mut self, entry: EntryPoint) -> Result<(), Unwind> {
        let process = Arc::clone(&self.process);
        let info = self.info();
        // SAFETY: the store keeps both memories alive. `check_engine` has found that the guest's
        // cannot move, and `signal_flag` that the flag's cannot.
        unsafe { run::enter(&process, entry, &info, || self.run_code(entry)) }
            .map_err(errors::unwound)
    }

    fn release_memory(&mut self) {
        self.kernel().attached = None;
        let mut stored = StoreMemory { store: self.store.as_context_mut(), linear: &self.linear };
        self.process.release_memory(&GuestMemory::new(&mut stored));
    }
}

/// The word that a guest's polls load, or null if it has none.
fn signal_flag<T>(store: &StoreContextMut<'_, T>, memory: Option<Memory>) -> *const AtomicU32 {
    // A memory that cannot grow cannot move.
    let memory = memory.filter(|memory| {
        let ty = memory.ty(store);
        memory.data_size(store) >= size_of::<AtomicU32>() && ty.maximum() == Some(ty.minimum())
    });
    let word = memory.map(|memory| memory.data_ptr(store).cast_const().cast::<AtomicU32>());
    word.filter(|word| word.is_aligned()).unwrap_or(ptr::null())
}

/// Checks that the engine and the memory suit a Linux guest, which can map and protect pages.
/// Returns how much of the memory's start must not be remapped.
fn check_engine<T>(store: &Store<T>, linear: &Linear) -> Result<u64, Error> {
    let engine = store.engine();
    if !engine.get_signals_based_traps() {
        return Err(run::unsupported_host(
            "a guest can protect its pages, so the engine needs `signals_based_traps`",
        ));
    }
    let Linear::Unshared(memory) = linear else { return Ok(0) };
    let ty = memory.ty(store);
    let largest = ty.maximum().map_or(1 << 32, |pages| pages.saturating_mul(ty.page_size()));
    let may_move = engine.get_memory_may_move() && engine.get_memory_reservation() < largest;
    if ty.is_64() || may_move && !thinwall_memory::never_moves(memory.data_ptr(store)) {
        return Err(run::unsupported_host(
            "a guest can map files, so its memory must have 32-bit addresses and never move",
        ));
    }
    // Wasmtime expects to find its copy-on-write image where it put it.
    Ok(if engine.get_memory_init_cow() { ty.minimum() * ty.page_size() } else { 0 })
}

/// The stack that a C or Rust program keeps in its linear memory, once the host has mapped it.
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
    let mut stored = StoreMemory { store: store.as_context_mut(), linear };
    let Some(stack) = process.map_main_stack(&mut GuestMemory::new(&mut stored)) else {
        return Ok(None);
    };
    pointer.set(store, Val::I32(low(stack.top.cast_signed())))?;
    Ok(Some(ShadowStack { pointer, guard: stack.guard }))
}
