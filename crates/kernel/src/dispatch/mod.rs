//! Every route from a call of an import to Linux.
//!
//! The decoded route can take any call. The others skip work that a call does not need. When the
//! fast path meets anything unusual, it hands over to the decoded route, having done nothing. A
//! call that came through `no_copy` has passed the layers by then, and joins that route below them.
//! The engine's adapter chooses the route, in `crates/kernel-iface/src/syscalls.rs`.
//!
//! ```text
//!                                  import SYS_name
//!                                         │
//!            does the row have a fast path, and the import its usual type?
//!                       yes │                                       │ no
//!            does a layer want this syscall?                        │
//!               no │                     │ yes                      │
//!                  │     is it a modern form, with no command       │
//!                  │       and nothing to copy but iovecs?          │
//!                  │                 yes │             │ no         │
//!                  │              no_copy: layers      └──────────► │
//!                  ▼                     │                          ▼
//!              fast_path ◄───────────────┘                       decoded ◄── hosted: a Wasm
//!            │     │     └── anything unusual ────────────────────► │        layer's own calls
//!            │  fast_handlers                          legacy, batch: the modern form
//!            │     │                                                │
//!            │     │                                  the layers that it has yet to pass
//!            │     │                                                │
//!            │     │                                   the row's handler in `syscalls`,
//!            │     │                                         or `call::forward`
//!            ▼     ▼                                                ▼
//!            Linux, unless a layer, a handler or the vDSO has the answer
//! ```
//!
//! Every route forwards a call with `call::translate` and `sys::syscall::enter`, so all share one
//! set of checks. A handler that does not forward its call checks the arguments itself, and uses
//! the wrappers in `sys`, or rustix.
//!
//! The fast path is instantiated for each row of the table by [`Syscall::visit`]: a new `Direct`
//! row has it without being listed anywhere, unless it returns a descriptor. So does an `Alias` of
//! such a row. "Anything unusual" includes a bad pointer, a long path, a path that is not direct,
//! a stand-in, and a linked layer's call with pointers into two memories.
//!
//! A shortcut stays only while a benchmark defends it. These are the nanoseconds that a call adds
//! to Linux's own time, on two cores of an AMD EPYC (Zen 5), with the shortcut and with it
//! switched off:
//!
//! | Shortcut | Benchmark | With | Without |
//! |---|---|---|---|
//! | `fast_path` | `syscalls`: `getpid`, `read`, `stat` | 26, 23, 64 | 51, 60, 149 |
//! | `fast_handlers` | `syscalls`: `clock_gettime`, `poll`, `access` | 11, 71, 41 | 23, 138, 113 |
//! | `no_copy` | `layers`: a layer that passes the call on | 20 | 38 to 50 |

mod batch;
mod by_descriptor;
mod decoded;
mod fast_handlers;
mod fast_path;
mod hosted;
mod legacy;
mod no_copy;

use std::sync::Arc;

use thinwall_abi::args::RawArgs;
use thinwall_abi::{Errno, Syscall};

pub use self::fast_path::FastPath;
pub use self::hosted::{HostedCall, StagingArea};
pub use self::no_copy::NoCopy;
use crate::backend::{ThreadKind, Unwind};
pub use crate::call::CallOrigin;
use crate::call::{Call, CallStorage, LastStep, SyscallResult};
use crate::layer::LayerStack;
use crate::process::{Process, Task};
use crate::signal::delivery;
pub use crate::syscalls::atomic_wait::AtomicWord;

/// Takes the calls of one instance to Linux. An engine keeps one with each instance.
pub struct Router {
    pub(crate) task: Task,
    layers: LayerStack,
    storage: CallStorage,
}

impl Router {
    /// Makes the router of an instance that runs on a thread of this kind. If the guest is running
    /// already, call this on one of its threads.
    pub fn new(process: &Arc<Process>, layers: &LayerStack, thread: ThreadKind) -> Self {
        let mut storage = CallStorage::default();
        storage.stopwatch.is_on = layers.is_timed;
        Self { task: Task::new(process, thread), layers: layers.clone(), storage }
    }

    /// Notes that the instance moves to a thread of this kind.
    pub fn set_thread(&mut self, thread: ThreadKind) {
        self.task.thread = thread;
    }

    /// The instance's process.
    #[inline]
    pub fn process(&self) -> &Process {
        &self.task.process
    }

    /// Carries out any call by the decoded route, and returns the result of its import.
    #[inline(always)]
    pub fn dispatch(
        &mut self,
        syscall: Syscall,
        raw: &mut RawArgs,
        origin: CallOrigin<'_>,
    ) -> Result<i64, Unwind> {
        self.route(syscall, raw, origin, decoded::last_step, decoded::run)
    }

    /// Makes a [`Call`] that is not decoded yet, and has `take` take it along its route.
    #[inline(always)]
    fn route(
        &mut self,
        syscall: Syscall,
        raw: &mut RawArgs,
        origin: CallOrigin<'_>,
        last_step: LastStep,
        take: impl FnOnce(&mut Call<'_>, &LayerStack) -> SyscallResult,
    ) -> Result<i64, Unwind> {
        let Self { task: Task { process, thread }, layers, storage } = self;
        // A linked layer must not change the thread, even on its guest's behalf.
        let thread = if let CallOrigin::Guest(_) = origin { *thread } else { ThreadKind::Borrowed };
        storage.stopwatch.enter();
        let mut call = Call::new(syscall, raw, process, thread, storage, origin, last_step);
        call.memory.remember();
        let result = take(&mut call, layers);
        let ended = call.end();
        let result = import_result(result, process, thread != ThreadKind::Borrowed);
        ended.map(|()| result)
    }

    /// Names the functions of a linked layer, for a run that is timed.
    pub fn set_function_names(&mut self, names: Arc<[Box<str>]>) {
        self.storage.stopwatch.names = names;
    }

    /// Notes that the guest calls the function with this index among those names.
    #[inline]
    pub fn enter_function(&mut self, index: usize) {
        self.storage.stopwatch.enter_function(index);
    }

    /// Tells the layers that the [entered](Self::enter_function) function has returned.
    #[inline]
    pub fn leave_function(&mut self, result: Option<i32>) {
        if let Some(function) = self.storage.stopwatch.leave_function(result) {
            self.layers.returned(function);
        }
    }
}

impl Drop for Router {
    fn drop(&mut self) {
        // If a layer has panicked, its call still holds descriptors.
        self.storage.overrides.held.release(&self.task.process.fds);
    }
}

/// What an import returns for a syscall's result. `has_signals` says that the call is the guest's
/// own, on a thread that was started for it.
#[inline(always)]
fn import_result(result: SyscallResult, process: &Process, has_signals: bool) -> i64 {
    match result {
        Ok(result) => result,
        Err(errno @ (Errno::EINTR | Errno::EPIPE | Errno::EFBIG)) if has_signals => {
            delivery::after_failure(&process.signals, errno)
        }
        Err(errno) => -i64::from(errno.number()),
    }
}
