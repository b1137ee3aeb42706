//! Linux for a WebAssembly guest, on any engine.
//!
//! This crate keeps a guest's descriptors, mappings and signals, checks its syscalls, and passes
//! them to Linux. It knows no engine: [`backend`] has the traits that one implements, and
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
//! | 1 | [`fd`], `fs`, [`mm`], `signal`, [`stop`], [`limits`] | State, each with unit tests that need no engine |
//! | 0 | `sys`, [`backend`], `error`, `exit` | Wrappers named as their syscalls; an engine's traits; plain types |
//!
//! `docs/architecture.md` has a glossary, and the steps to add a syscall, a layer or a limit.
//!
//! # Lock order
//!
//! A thread that holds one of these locks takes only those further down.
//!
//! 1. `Threads::fork_lock`
//! 2. `SignalState::state`
//! 3. `Threads::list`
//! 4. `Mappings::table`
//! 5. `atomic_wait::WAITERS`
//! 6. `FdMap::allocator`
//! 7. `fd::share::POOL`
//! 8. `StopState::targets`
//! 9. `Threads::loader`
//! 10. `Process::arguments`
//!
//! `fork` takes all ten, so that the child, which has one thread, finds none held. A new lock that
//! a forked child uses must join them, or be made anew in the child.
//!
//! Two locks come before some of those: `Locks::holders` before 6 and 7, and a watchdog's
//! `next_look` before 8. A `TimerThread`'s schedule comes last. Signal handlers take no locks.

pub mod backend;
mod call;
pub mod dispatch;
mod error;
mod exit;
pub mod fd;
mod fs;
mod layer;
pub mod limits;
pub mod mm;
pub mod process;
pub mod run;
mod signal;
pub mod stop;
mod sys;
mod syscalls;

pub use call::{Arg, Call, Descriptor, FunctionCall, Lookup, Message, Times, Value};
pub use error::Error;
pub use exit::{Exit, Fatal, StopReason};
pub use layer::{
    Counters, Layer, LayerFn, LayerList, LayerStack, LayerStates, Next, Setup, layer_fn,
};
pub use limits::{Limit, Startup, Usage};
pub use stop::{KillHandle, UnlockedStderr, is_stopping, write_until_stopped};
pub use sys::Buffer;
pub use thinwall_abi::{self as abi, Errno, Syscall, SyscallSet};
pub use thinwall_os as os;
