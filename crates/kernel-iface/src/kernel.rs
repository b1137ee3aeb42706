//! The state of one guest.

use std::ffi::CString;
use std::fmt;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock, Weak};

use crate::call::CallStorage;
use crate::fd_map::FdMap;
use crate::handlers::{Captures, Locks};
use crate::layer::LayerStack;
use crate::life::threads::Threads;
use crate::life::{Loader, Takeover};
use crate::limits::Meter;
use crate::mappings::Mappings;
use crate::stop::{CpuClock, StopState, Subreaper, TimeLimits, Watchdog};
use crate::sys::memory::Linear;
use crate::{Counters, Error, KernelBuilder, KillHandle, LayerStates, lock, signals};

/// What Linux would keep for a process: a guest's arguments, descriptors,
/// mappings and signal state, and its layers.
///
/// Keep it in the data of the guest's [`Store`](wasmtime::Store), one to a guest.
pub struct Kernel {
    pub(crate) process: Arc<Process>,
    /// Made by the first call, and taken out for the length of each.
    pub(crate) task: Option<Box<Task>>,
    pub(crate) time_limits: TimeLimits,
    pub(crate) directory: Option<OwnedFd>,
    /// The instance of the Wasm layer that is linked to the guest, if one is.
    pub(crate) layer_instance: Option<wasmtime::Instance>,
    /// Its memory.
    pub(crate) layer_memory: Linear,
    /// What that layer passes with each call.
    pub(crate) layer_token: i64,
    pub(crate) layer_settings: Arc<[u8]>,
}

impl Kernel {
    /// Starts with nothing granted: no arguments, environment or descriptors.
    pub fn builder() -> KernelBuilder {
        KernelBuilder::default()
    }

    /// A handle with which any thread can kill the guest.
    pub fn kill_handle(&self) -> KillHandle {
        KillHandle(Arc::clone(&self.process.stop))
    }

    #[doc(hidden)]
    pub fn meter(&self) -> &Arc<Meter> {
        &self.process.meter
    }

    #[doc(hidden)]
    pub fn time_limits(&self) -> TimeLimits {
        self.time_limits
    }

    /// What the layers have recorded, and go on to record.
    pub fn layers(&self) -> &LayerStates {
        &self.process.layers.states
    }

    /// The files of the layers' counters, for [`KernelBuilder::inherit_counters`].
    #[doc(hidden)]
    pub fn counter_files(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.process.layers.counters.iter().flat_map(Counters::files)
    }

    /// Sets the bytes that the guest's [`WasmLayer`](crate::WasmLayer) gets as its
    /// settings. What they mean is up to the layer.
    pub fn set_layer_settings(&mut self, settings: impl Into<Arc<[u8]>>) {
        self.layer_settings = settings.into();
    }

    /// Lets the guest start threads and execute Wasm programs.
    #[doc(hidden)]
    pub fn set_loader(&mut self, loader: Arc<dyn Loader>) {
        *lock(&self.process.threads.loader) = Some(loader);
    }

    /// For another instance of the same guest.
    pub(crate) fn of(process: &Arc<Process>) -> Self {
        Self {
            process: Arc::clone(process),
            task: None,
            time_limits: TimeLimits::default(),
            directory: None,
            layer_instance: None,
            layer_memory: Linear::Missing,
            layer_token: 0,
            layer_settings: Arc::default(),
        }
    }

    /// For a run that starts now, and has paid for instantiating.
    pub(crate) fn start_watchdog(&self, clock: CpuClock<'_>) -> Result<Watchdog, Error> {
        let Process { stop, meter, .. } = &*self.process;
        Watchdog::start(self.time_limits.less(meter.usage()), clock, stop, meter)
            .map_err(Error::resource("keep the guest's time"))
    }

    pub(crate) fn check_token(&self, token: i64) -> wasmtime::Result<()> {
        wasmtime::ensure!(
            token == self.layer_token && token != 0,
            "the context in this store is not the one that the guest was instantiated with"
        );
        Ok(())
    }
}

impl fmt::Debug for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Kernel")
            .field("args", &lock(&self.process.arguments).args)
            .finish_non_exhaustive()
    }
}

/// What all of a guest's calls share.
pub(crate) struct Process {
    pub(crate) stop: Arc<StopState>,
    pub(crate) meter: Arc<Meter>,
    pub(crate) fds: FdMap,
    pub(crate) layers: LayerStack,
    pub(crate) arguments: Mutex<Arguments>,
    pub(crate) mappings: Mappings,
    pub(crate) locks: Locks,
    pub(crate) captures: Captures,
    /// Lock it through [`signals`](Self::signals).
    pub(crate) signal_state: Mutex<signals::State>,
    pub(crate) threads: Threads,
    /// What `execve` has loaded, while the old program unwinds.
    pub(crate) next_program: Mutex<Option<Arc<dyn Loader>>>,
    /// Set once the guest has the process to itself.
    pub(crate) takeover: OnceLock<Takeover>,
    pub(crate) is_fork: AtomicBool,
    pub(crate) this: Weak<Self>,
}

impl Process {
    /// Whether the guest has the process to itself.
    #[inline]
    pub(crate) fn owns_process(&self) -> bool {
        self.takeover.get().is_some()
    }

    /// Set in the process that has to enforce the guest's timeout from inside.
    pub(crate) fn subreaper(&self) -> Option<&Subreaper> {
        self.takeover.get()?.subreaper.as_ref().filter(|_| !self.is_fork.load(Ordering::Relaxed))
    }
}

/// What a program is started with.
pub(crate) struct Arguments {
    pub(crate) args: Vec<CString>,
    /// A line `NAME=value` for each variable.
    pub(crate) environment: Vec<u8>,
}

impl Arguments {
    /// Leaves out the variables that have no place on one line.
    pub(crate) fn of_exec(args: Vec<CString>, variables: &[CString]) -> Self {
        let lines = variables.iter().map(|variable| variable.as_bytes());
        let lines = lines.filter(|line| !line.is_empty() && !line.contains(&b'\n'));
        Self {
            args,
            environment: lines.flat_map(|line| [line, b"\n"]).flatten().copied().collect(),
        }
    }
}

/// What a call needs to itself.
pub(crate) struct Task {
    pub(crate) process: Arc<Process>,
    pub(crate) linear: Linear,
    pub(crate) thread: ThreadKind,
    pub(crate) storage: CallStorage,
}

impl Task {
    pub(crate) fn new(process: &Arc<Process>, linear: Linear, thread: ThreadKind) -> Box<Self> {
        process.fds.add_user();
        Box::new(Self {
            process: Arc::clone(process),
            linear,
            thread,
            storage: CallStorage::default(),
        })
    }

    /// For a guest on a thread of the embedder's, unless a layer cannot allow that.
    pub(crate) fn borrowing(process: &Arc<Process>, linear: Linear) -> wasmtime::Result<Box<Self>> {
        wasmtime::ensure!(
            !process.layers.needs_own_thread(),
            "a layer restricts the guest's thread, so it has to be a Linux guest that `spawn` starts"
        );
        Ok(Self::new(process, linear, ThreadKind::Borrowed))
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        // A layer may have panicked.
        self.storage.overrides.held.release(&self.process.fds);
        self.process.fds.remove_user();
    }
}

/// How much of its thread a guest may change.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum ThreadKind {
    /// None: the embedder has called into the guest, or the call is a Wasm layer's.
    Borrowed,
    /// Everything but the working directory and the umask, which the thread
    /// still shares with the host. Some container profiles forbid `unshare`.
    OwnWithSharedDirectory,
    Own,
}
