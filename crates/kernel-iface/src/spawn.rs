//! Runs a program from start to end, on a thread of its own.

use std::os::fd::OwnedFd;
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};
use std::{fmt, panic};

use thinwall_rewrite::reserved;
use wasmtime::{AsContextMut, Instance, Store, StoreContextMut, TypedFunc, Val, WasmBacktrace};

use crate::exit::Ending;
use crate::kernel::{Process, Task, Thread};
use crate::stop::{Control, Deadline};
use crate::sys::memory::{GuestMemory, Linear, Stored};
use crate::{Error, Exit, Kernel, KillHandle, sys};

/// The size of the main stack, as on Linux.
const MAIN_STACK: u64 = 8 << 20;

/// The native stack for the host's frames, layers included, below the guest's.
pub(crate) const HOST_STACK: usize = 2 << 20;

/// Starts the program in `instance` on a new thread, which takes the store along.
///
/// The thread has a working directory and a umask of its own, and the host's
/// signals are blocked there. Only a guest that was started this way may change
/// those, map memory, or be stopped while it is blocked.
///
/// If the module went through `thinwall-rewrite`, this also runs its deferred
/// start function, gives it a main stack of 8 MiB, and lets it be stopped while
/// it computes. When the guest ends, its descriptors are closed and its
/// mappings removed. Until then nothing else may use its memory, if that is
/// shared: the guest can protect any page of it.
pub fn spawn<T: Send + 'static>(
    mut store: Store<T>,
    instance: Instance,
    get: impl Fn(&mut T) -> &mut Kernel + Send + 'static,
) -> Result<Guest<T>, Error> {
    sys::init()?;
    let entry = instance.get_typed_func(&mut store, "_start").map_err(|_| Error::NoEntryPoint)?;
    let linear = Linear::from(instance.get_export(&mut store, "memory"));
    let sealed = check_engine(&store, &linear)?;

    let kernel = get(store.data_mut());
    let (process, kill_handle) = (Arc::clone(&kernel.process), kernel.kill_handle());
    let directory = kernel.directory.take();
    let deadline = match kernel.timeout {
        Some(timeout) => Deadline::after(timeout, &process.control)
            .map_err(Error::resource("start the thread that keeps time"))?,
        None => None,
    };

    // Only entering a directory can fail on the new thread, so only that is waited for.
    let (report, entered) = directory.is_some().then(mpsc::channel).unzip();
    let stack_size = store.engine().get_max_wasm_stack().saturating_add(HOST_STACK);
    let run = move || {
        sys::thread::block_host_signals();
        let isolated = isolate(directory);
        let thread = *isolated.as_ref().unwrap_or(&Thread::OwnWithSharedDirectory);
        if isolated.is_err() {
            process.control.record(Ending::Exit(Exit::Code(0)));
        }
        if let Some(report) = report {
            let _ = report.send(isolated);
        }

        let mut life = Life { store, process, linear };
        get(life.store.data_mut()).task =
            Some(Task::new(&life.process, life.linear.clone(), thread));
        let outcome =
            panic::catch_unwind(panic::AssertUnwindSafe(|| life.run(instance, entry, sealed)));
        get(life.store.data_mut()).task = None;
        life.end();
        drop(deadline);
        outcome.map(|outcome| (outcome, life.store))
    };
    let thread = thread::Builder::new()
        .name("thinwall-guest".into())
        .stack_size(stack_size)
        .spawn(run)
        .map_err(Error::resource("start a thread for the guest"))?;

    if let Some(Ok(Err(error))) = entered.map(|entered| entered.recv()) {
        return Err(Error::resource("give the guest a working directory of its own")(error));
    }
    Ok(Guest { thread, kill_handle })
}

/// Returns how much of the memory's start must not be remapped.
fn check_engine<T>(store: &Store<T>, linear: &Linear) -> Result<u64, Error> {
    let engine = store.engine();
    if !engine.get_signals_based_traps() {
        return Err(Error::UnsupportedHost(
            "a guest can protect its pages, so the engine needs `signals_based_traps`",
        ));
    }
    let Linear::Plain(memory) = linear else { return Ok(0) };
    let ty = memory.ty(store);
    let largest = ty.maximum().map_or(1 << 32, |pages| pages.saturating_mul(ty.page_size()));
    let may_move = engine.get_memory_may_move() && engine.get_memory_reservation() < largest;
    if ty.is_64() || may_move && !thinwall_memory::never_moves(memory.data_ptr(store)) {
        return Err(Error::UnsupportedHost(
            "a guest can map files, so its memory must have 32-bit addresses and never move",
        ));
    }
    // Wasmtime expects to find its copy-on-write image where it put it.
    Ok(if engine.get_memory_init_cow() { ty.minimum() * ty.page_size() } else { 0 })
}

fn isolate(directory: Option<OwnedFd>) -> rustix::io::Result<Thread> {
    match (sys::thread::unshare_filesystem(), directory) {
        (Ok(()), Some(directory)) => rustix::process::fchdir(directory).map(|()| Thread::Own),
        (Ok(()), None) => Ok(Thread::Own),
        (Err(error), Some(_)) => Err(error),
        (Err(_), None) => Ok(Thread::OwnWithSharedDirectory),
    }
}

/// A guest on its thread.
struct Life<T: 'static> {
    store: Store<T>,
    process: Arc<Process>,
    linear: Linear,
}

impl<T> Life<T> {
    fn run(&mut self, instance: Instance, entry: TypedFunc<(), ()>, sealed: u64) -> Outcome {
        let Self { store, process, linear } = self;
        process.mappings.seal(sealed);
        let flag = instance.get_memory(&mut *store, reserved::STOP_FLAG);
        let memory = (&*linear, process.mappings.extent());
        let result = sys::thread::run(
            store.as_context_mut(),
            &process.control,
            memory,
            flag,
            |mut store| {
                process.control.check()?;
                if let Some(start) = instance.get_func(&mut store, reserved::START) {
                    start.call(&mut store, &[], &mut [])?;
                }
                replace_stack(store.as_context_mut(), instance, process, linear)?;
                entry.call(store, ())
            },
        );
        conclude(&process.control, result)
    }

    /// Does what Linux does for a process that exits.
    fn end(&mut self) {
        // As on Linux, the guest's own sockets no longer linger. One that it left
        // in flight still can, so the thread stays a target until the end.
        self.process.control.record(Ending::Exit(Exit::Code(0)));
        let mut stored = Stored { store: self.store.as_context_mut(), linear: &self.linear };
        self.process.mappings.release(&GuestMemory::new(&mut stored));
        self.process.locks.release_all();
        self.process.fds.close_all();
        self.process.control.set_target(None);
    }
}

/// Points the shadow stack at a new mapping, if the memory has room for one.
fn replace_stack<T>(
    mut store: StoreContextMut<'_, T>,
    instance: Instance,
    process: &Process,
    linear: &Linear,
) -> wasmtime::Result<()> {
    let Some(pointer) = instance.get_global(&mut store, reserved::STACK_POINTER) else {
        return Ok(());
    };
    let mut stored = Stored { store: store.as_context_mut(), linear };
    match process.mappings.map_stack(&mut GuestMemory::new(&mut stored), MAIN_STACK) {
        Ok(top) => pointer.set(store, Val::I32(crate::call::low(top))),
        Err(_) => Ok(()),
    }
}

/// An error is a trap.
pub(crate) type Outcome = wasmtime::Result<Exit>;

/// How a guest ended, given what the call into it returned.
pub(crate) fn conclude(control: &Control, result: wasmtime::Result<()>) -> Outcome {
    // A guest that was stopped has trapped in a check; the word has the real cause.
    match (control.check(), result) {
        (Err(Ending::Exit(exit)), _) => Ok(exit),
        (Err(Ending::Fatal(fatal)), Err(trap)) if !trap.is::<crate::exit::Fatal>() => {
            let error = wasmtime::Error::new(fatal);
            Err(match trap.downcast::<WasmBacktrace>() {
                Ok(backtrace) => error.context(backtrace),
                Err(_) => error,
            })
        }
        (Err(fatal), Ok(())) => Err(fatal.into()),
        (_, result) => result.map(|()| Exit::Code(0)),
    }
}

/// A guest that [`spawn`] has started. Dropping this leaves it running.
pub struct Guest<T: 'static> {
    thread: JoinHandle<thread::Result<(Outcome, Store<T>)>>,
    kill_handle: KillHandle,
}

impl<T> Guest<T> {
    /// A handle with which any thread can kill the guest.
    pub fn kill_handle(&self) -> KillHandle {
        self.kill_handle.clone()
    }

    /// Whether [`join`](Self::join) would return at once.
    pub fn is_finished(&self) -> bool {
        self.thread.is_finished()
    }

    /// Waits for the guest to end, and hands back its store. An error is a trap.
    ///
    /// # Panics
    ///
    /// Passes on a panic of a layer or of another host function.
    pub fn join(self) -> (wasmtime::Result<Exit>, Store<T>) {
        self.thread.join().flatten().unwrap_or_else(|panic| panic::resume_unwind(panic))
    }
}

impl<T> fmt::Debug for Guest<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Guest").field("finished", &self.is_finished()).finish_non_exhaustive()
    }
}
