//! Linux for a WebAssembly guest, on any engine.
//!
//! This crate keeps a guest's descriptors, mappings and signals, checks its syscalls, and passes
//! them to Linux. It knows no engine: [`backend`] has the traits that an engine implements, and
//! `thinwall-kernel-iface` implements them for Wasmtime.
//!
//! To run a guest, use the crate `thinwall`. To write a layer, start at [`Layer`]; all that it
//! needs is at the root of this crate. The public modules are for an engine's adapter.
//!
//! # Floors
//!
//! State lies below, and syscalls on top. No module imports from a higher floor, and no modules
//! form a cycle. `tests/tests/structure.rs` checks both.
//!
//! | Floor | Modules | Holds |
//! |---|---|---|
//! | 6 | [`run`] | Starting, supervising and ending a guest, in this process or another |
//! | 5 | [`dispatch`] | Every route from an import to Linux, with a diagram |
//! | 4 | `syscalls` | The handlers, in a file for each family |
//! | 3 | `call`, `layer` | A decoded [`Call`]; the [`Layer`] trait, and the stack of layers |
//! | 2 | [`process`] | `Process` and `Task`, which own the state below |
//! | 1 | `counters`, [`fd`], [`fs`], `ipc`, [`mm`], `robust_list`, `signal`, [`stop`], [`limits`] | State, tested without an engine |
//! | 0 | `sys`, [`backend`], `error`, `exit` | Syscall wrappers; an engine's traits; plain types |
//!
//! `docs/architecture.md` has a glossary, and the steps to add a syscall, a layer or a limit.
//!
//! # Lock order
//!
//! A thread that holds one of these locks takes only those further down.
//!
//! | Lock | Guards | `fork` takes it |
//! |---|---|---|
//! | `Files::fork_lock` | Calls of a `FileSystem`, each open directory's listing, and the next lock | Yes |
//! | `Space::lengths` | The length of a file in a scratch | No |
//! | `Threads::fork_lock` | Making and dropping instances, compiling for `execve`, and IPC keys | Yes |
//! | `SignalState::state` | A guest's signals and timers | Yes |
//! | `Threads::list` | The thread list | Yes |
//! | `Mappings::table` | A guest's address space | Yes |
//! | `mm::budget::FULL_SINCE` | Counting the host's mappings | No |
//! | `atomic_wait::WAITERS` | The threads in `memory.atomic.wait` | Yes |
//! | `Files::state` | The working directory, the program, and recent files | Yes |
//! | `Locks::holders` | A guest's record locks | No |
//! | `FdMap::admission` | The admission that a running guest keeps | No |
//! | `FdMap::allocator` | A guest's descriptor numbers, and attached values | Yes |
//! | `fd::host_locks::DEFERRED` | Descriptors that cannot be closed yet | No |
//! | `fd::host_locks::LOCK_LIST` | The open `/proc/locks` | No |
//! | `fd::share::POOL` | All guests' counts of descriptors, and the admission queue | Yes |
//! | `watchdog::Budget::next_look` | One check of a guest's CPU time | No |
//! | `watchdog::Budget::processes` | The CPU clock of a process tree | No |
//! | `StopState::targets` | The threads that a stop signals | Yes |
//! | `Threads::loader` | The maker of further instances | Yes |
//! | `Process::arguments` | The arguments and the environment | Yes |
//! | `Threads::failure` | The first trap or panic of any thread | Yes |
//! | `TimerQueue::schedule` | The jobs of one timer thread | No |
//!
//! No lock is taken while one of the rest is held: `Process::directory`, `Process::next_program`,
//! `Capture::bytes` and a layer stack's `hooks`. Signal handlers take no locks.
//!
//! Layers are called with none of these held, so a layer's own locks come before them all. The
//! ready-made layers hold theirs across `fork`; see `crates/layers/src/forking.rs`.
//!
//! `fork` takes those locks so that the child, which has one thread, finds none of them held by
//! a thread that it lacks; a guest with one thread can skip most. A new lock that a forked child uses must join them, or be made anew in
//! the child, as the timer threads' schedules are. The child departs from the order once, while it
//! still has one thread: `ForkGuard::after_fork` unlocks `POOL`, and takes it again.

pub mod backend;
mod call;
mod counters;
pub mod dispatch;
mod error;
mod exit;
pub mod fd;
pub mod fs;
mod ipc;
mod layer;
pub mod limits;
pub mod mm;
pub mod process;
mod robust_list;
pub mod run;
mod signal;
pub mod stop;
mod sys;
mod syscalls;

pub use call::{Arg, Call, Descriptor, FunctionCall, Lookup, Message, Times, Value};
pub use counters::Counters;
pub use error::Error;
pub use exit::{Exit, Fatal, StopReason};
pub use layer::{Layer, LayerFn, LayerList, LayerStack, LayerStates, Next, Setup, layer_fn};
pub use limits::{Limit, NativeRefusal, Refusals, Startup, Usage};
pub use stop::{KillHandle, UnlockedStderr, is_stopping, write_until_stopped};
pub use sys::Buffer;
pub use thinwall_abi::{self as abi, Errno, Syscall, SyscallSet};
pub use thinwall_os as os;
