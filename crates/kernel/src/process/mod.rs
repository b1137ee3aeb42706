//! [`Process`] and `Task`, which own a guest's state.
//!
//! | Type | One for each | Holds |
//! |---|---|---|
//! | [`Process`] | guest, and each child that it forks | What all its threads share |
//! | `Task` | Wasm instance, and so each thread | That instance's hold on the process |
//! | [`Router`](crate::dispatch::Router) | task | The task, the layers, and room for its calls |
//! | [`StopState`] | process | Why it has ended, and the threads to interrupt |
//! | [`ThreadKind`] | task | Whether the thread is the guest's or the embedder's |
//! | [`ThreadIndex`](crate::backend::ThreadIndex) | thread | Its number, for signals and stops |

mod mounts;
mod settings;
mod streams;
mod takeover;
mod threads;

use std::ffi::{CStr, CString};
use std::fmt;
use std::os::fd::OwnedFd;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex, OnceLock};

use thinwall_abi::layout::{SiginfoHead, Sigset};
use thinwall_os::lock;

pub(crate) use self::settings::Arguments;
pub use self::settings::Settings;
pub use self::takeover::Finish;
pub(crate) use self::takeover::Takeover;
use self::threads::Threads;
use crate::backend::{Loader, ThreadKind};
use crate::error::Error;
use crate::exit::{Exit, StopReason};
use crate::fd::{Admission, Captures, FdMap, FdView};
use crate::fs::{Describe, ENVIRONMENT_PATH, Files, Locks, Resolver};
use crate::ipc::IpcObjects;
use crate::limits::Meter;
use crate::mm::{GuestMemory, MainStack, Mappings};
use crate::robust_list::RobustLists;
pub use crate::signal::delivery::{HandlerCall, RESTART};
use crate::signal::{SignalState, Signals, delivery};
use crate::stop::StopState;
use crate::sys::signals::{FAULTS, bit};

/// What Linux would keep for a process, and all of a guest's threads share.
pub struct Process {
    pub(crate) stop: Arc<StopState>,
    pub(crate) meter: Arc<Meter>,
    pub(crate) fds: FdMap,
    pub(crate) files: Files,
    pub(crate) ipc: IpcObjects,
    pub(crate) captures: Captures,
    pub(crate) locks: Locks,
    pub(crate) mappings: Mappings,
    pub(crate) robust_lists: RobustLists,
    pub(crate) signals: Arc<SignalState>,
    pub(crate) threads: Threads,
    pub(crate) arguments: Mutex<Arguments>,
    /// The real working directory, until the first thread has entered it.
    pub(crate) directory: Mutex<Option<OwnedFd>>,
    /// The loader of the program that `execve` has compiled, while the old program unwinds.
    pub(crate) next_program: Mutex<Option<Arc<dyn Loader>>>,
    /// Set once the guest owns its process.
    pub(crate) takeover: OnceLock<Takeover>,
    /// Whether this is a child that the guest has forked.
    pub(crate) is_fork: AtomicBool,
    /// Whether the present program has forked, in this process or an ancestor.
    pub(crate) has_forked: AtomicBool,
}

impl Process {
    /// A process with no descriptors and no mounts yet.
    pub(crate) fn new(settings: &Settings, admission: &Admission) -> Result<Self, Error> {
        let stop = Arc::<StopState>::default();
        let meter = Meter::new(settings.limits);
        let arguments = Arguments::new(settings)?;
        Ok(Self {
            fds: FdMap::new(admission.share(), Arc::clone(&stop), Arc::clone(&meter)),
            files: Files::default(),
            ipc: IpcObjects::default(),
            captures: Captures::default(),
            locks: Locks::default(),
            mappings: Mappings::new(Arc::clone(&meter)),
            robust_lists: RobustLists::default(),
            signals: SignalState::new(Arc::clone(&stop)),
            threads: Threads::new(settings.limits.max_threads()),
            arguments: arguments.into(),
            directory: Mutex::default(),
            next_program: Mutex::default(),
            takeover: OnceLock::new(),
            is_fork: AtomicBool::new(false),
            has_forked: AtomicBool::new(false),
            stop,
            meter,
        })
    }

    /// The guest's stop state, which says whether it has ended.
    #[inline]
    pub fn stop(&self) -> &Arc<StopState> {
        &self.stop
    }

    /// The guest's limits, and its use of them.
    pub fn meter(&self) -> &Arc<Meter> {
        &self.meter
    }

    /// Lets the guest start threads and execute Wasm programs.
    pub fn set_loader(&self, loader: Arc<dyn Loader>) {
        *lock(&self.threads.loader) = Some(loader);
    }

    /// Calls `f`, which makes or drops an instance, while no thread can `fork`.
    pub fn without_forks<R>(&self, f: impl FnOnce() -> R) -> R {
        let _fork_lock = lock(&self.threads.fork_lock);
        f()
    }

    /// Ends the guest when the current import returns, as `exit_group` does.
    pub fn exit(&self, status: i32) {
        self.stop.record(StopReason::Exit(Exit::with_status(status)));
        self.finish_early();
    }

    /// Calls `f` with the program's arguments.
    pub fn with_args<R>(&self, f: impl FnOnce(&[CString]) -> R) -> R {
        f(&lock(&self.arguments).args)
    }

    /// The program's variables as `NAME=value`, each followed by a NUL.
    pub fn environment(&self) -> Vec<u8> {
        concat(&lock(&self.arguments).environment)
    }

    /// The path of a file with a line for each variable, or `None` if that would be empty.
    pub fn environment_path(&self) -> Option<&'static CStr> {
        (!lock(&self.arguments).environment_file().is_empty()).then_some(ENVIRONMENT_PATH)
    }

    /// Fails if a variable has a newline, and so would be missing from that file.
    pub fn check_environment_file(&self) -> Result<(), Error> {
        lock(&self.arguments).check_environment_file()
    }

    /// Maps a stack for the first thread, if the memory has room for one.
    pub fn map_main_stack(&self, memory: &mut GuestMemory<'_>) -> Option<MainStack> {
        self.mappings.map_stack(memory, &self.stop)
    }

    /// Removes the guest's mappings from its memory, once no thread uses them.
    pub fn release_memory(&self, memory: &GuestMemory<'_>) {
        self.mappings.release(memory);
    }

    /// Takes a signal that is due on this thread, and returns how the guest is to call its handler.
    pub fn begin_handler(&self, memory: &GuestMemory<'_>, stack_pointer: u32) -> HandlerCall {
        delivery::begin(&self.signals, memory, stack_pointer, |info| self.info_for_guest(info))
    }

    /// Puts the guest's number for a descriptor in a signal that Linux has sent for `F_SETSIG`. The
    /// number is -1 if the guest has closed it.
    pub(crate) fn info_for_guest(&self, info: SiginfoHead) -> SiginfoHead {
        /// From `POLL_IN` to `POLL_HUP`, and `SI_SIGIO`.
        const CODES: [i32; 7] = [1, 2, 3, 4, 5, 6, libc::SI_SIGIO];
        /// The signals for which the positive codes mean something else.
        const OWN_CODES: Sigset =
            FAULTS | bit(libc::SIGTRAP) | bit(libc::SIGCHLD) | bit(libc::SIGSYS);

        if !CODES.contains(&info.si_code) || info.si_code > 0 && bit(info.si_signo) & OWN_CODES != 0
        {
            return info;
        }
        // `si_fd` has the place of `si_value`.
        let is_it = |number: &i32| self.fds.pin(*number).is_ok_and(|it| it.raw() == info.si_value);
        let number = self.fds.list().into_iter().map(|(number, _)| number).find(is_it);
        SiginfoHead { si_value: number.unwrap_or(-1), ..info }
    }

    /// Makes the signal of a fault at `address` due on this thread, if the guest has a handler for it
    /// and does not block it. Returns whether it has.
    pub fn raise_fault(&self, signal: i32, address: u32) -> bool {
        delivery::raise_fault(&self.signals, signal, address)
    }

    /// Restores the signal mask once a handler has returned. `context` and `mask` are those of its
    /// [`HandlerCall`].
    pub fn end_handler(&self, memory: &GuestMemory<'_>, context: u32, mask: u64) {
        delivery::end(&self.signals, memory, context, mask);
    }

    /// Records the guest's stack pointer for `sigaltstack`. Call this before each call of that.
    pub fn set_stack_pointer(&self, pointer: u32) {
        self.signals().own().stack_pointer = pointer;
    }

    /// The resolver for a call that sees the descriptors as `fds` does.
    pub(crate) fn resolver<'a, 'h>(&'a self, fds: FdView<'a, 'h>) -> Resolver<'a, 'h> {
        Resolver { files: &self.files, fds, stop: &self.stop, meter: &self.meter, guest: self }
    }

    /// Locks the guest's signals.
    pub(crate) fn signals(&self) -> Signals<'_> {
        self.signals.lock()
    }
}

/// Joins strings, with their NULs.
fn concat(strings: &[CString]) -> Vec<u8> {
    strings.iter().flat_map(CString::as_bytes_with_nul).copied().collect()
}

impl Describe for Process {
    fn cmdline(&self) -> Vec<u8> {
        self.with_args(concat)
    }

    fn maps(&self) -> String {
        self.mappings.describe()
    }

    fn smaps(&self, hosts: &str) -> String {
        self.mappings.describe_usage(hosts)
    }
}

impl fmt::Debug for Process {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Process").field("args", &lock(&self.arguments).args).finish_non_exhaustive()
    }
}

/// One instance's hold on its process. Each task counts as a user of the descriptor map, and most
/// calls pin their descriptors only while there are several users.
pub(crate) struct Task {
    pub(crate) process: Arc<Process>,
    pub(crate) thread: ThreadKind,
}

impl Task {
    pub(crate) fn new(process: &Arc<Process>, thread: ThreadKind) -> Self {
        process.fds.add_user();
        Self { process: Arc::clone(process), thread }
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        self.process.fds.remove_user();
    }
}
