//! The state of one guest.

use std::ffi::CString;
use std::fmt;
use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use crate::call::Scratch;
use crate::fd_map::FdMap;
use crate::handlers::{Captures, Locks, Signals};
use crate::layer::Stack;
use crate::mappings::Mappings;
use crate::stop::Control;
use crate::sys::memory::Linear;
use crate::{KernelBuilder, KillHandle, LayerStates};

/// What Linux would keep for a process: a guest's arguments, descriptors,
/// mappings and signal state, and its layers.
///
/// Keep it in the data of the guest's [`Store`](wasmtime::Store), one to a guest.
pub struct Kernel {
    pub(crate) process: Arc<Process>,
    /// Made by the first call, and taken out for the length of each.
    pub(crate) task: Option<Box<Task>>,
    pub(crate) timeout: Option<Duration>,
    pub(crate) directory: Option<OwnedFd>,
    /// The memory of the guest's Wasm layer, if it has one.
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
        KillHandle(Arc::clone(&self.process.control))
    }

    /// What the layers have recorded, and go on to record.
    pub fn layer_states(&self) -> LayerStates {
        self.process.layers.states.clone()
    }

    /// Sets the bytes that the guest's [`WasmLayer`](crate::WasmLayer) gets as its
    /// settings. What they mean is up to the layer.
    pub fn set_layer_settings(&mut self, settings: impl Into<Arc<[u8]>>) {
        self.layer_settings = settings.into();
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
        f.debug_struct("Kernel").field("args", &self.process.args).finish_non_exhaustive()
    }
}

/// What all of a guest's calls share.
pub(crate) struct Process {
    pub(crate) control: Arc<Control>,
    pub(crate) fds: FdMap,
    pub(crate) layers: Stack,
    pub(crate) args: Vec<CString>,
    /// A line `NAME=value` for each variable.
    pub(crate) environment: Vec<u8>,
    pub(crate) mappings: Mappings,
    pub(crate) locks: Locks,
    pub(crate) captures: Captures,
    pub(crate) signals: Mutex<Signals>,
}

/// What a call needs to itself.
pub(crate) struct Task {
    pub(crate) process: Arc<Process>,
    pub(crate) linear: Linear,
    pub(crate) thread: Thread,
    pub(crate) scratch: Scratch,
}

impl Task {
    pub(crate) fn new(process: &Arc<Process>, linear: Linear, thread: Thread) -> Box<Self> {
        process.fds.add_user();
        Box::new(Self { process: Arc::clone(process), linear, thread, scratch: Scratch::default() })
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        self.process.fds.remove_user();
    }
}

/// How much of its thread a guest may change.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Thread {
    /// None: the embedder has called into the guest, or the call is a Wasm layer's.
    Borrowed,
    /// Everything but the working directory and the umask, which the thread
    /// still shares with the host. Some container profiles forbid `unshare`.
    OwnWithSharedDirectory,
    Own,
}
