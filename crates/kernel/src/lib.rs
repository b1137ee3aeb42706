//! Linux for a WebAssembly guest, on any engine.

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
