//! What an engine implements, and the types that pass between it and the kernel.
//!
//! `thinwall-kernel-iface` implements these traits for Wasmtime.
#![expect(unsafe_code, reason = "declares two traits whose implementations the kernel relies on")]

use std::any::Any;
use std::io::{self, Read};
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use crate::exit::{Exit, Fatal, StopReason};

/// A guest's linear memory.
///
/// # Safety
///
/// The bytes that [`extent`](Self::extent) returns must belong to the guest, and stay in place
/// until [`grow`](Self::grow) is called or the borrow of `self` ends.
pub unsafe trait Memory {
    /// Where the memory lies, and its size.
    fn extent(&mut self) -> (*mut u8, usize);

    /// Adds at least `bytes` of zeroes in whole pages of the host's, and returns their offsets.
    fn grow(&mut self, bytes: u64) -> Option<Range<u64>>;

    /// Tells the memory's allocator that the kernel is about to map or protect these pages.
    ///
    /// # Safety
    ///
    /// The offsets must lie within the memory.
    unsafe fn take_over(&mut self, offsets: Range<usize>) -> io::Result<()>;
}

/// The compiled code of a store, which the kernel stops from a signal handler on its thread.
///
/// # Safety
///
/// The methods must be async-signal-safe, and it must be sound to make a [`TrapCall`] that is
/// returned in place of whatever the thread was doing.
pub unsafe trait Code {
    /// Makes the code trap when it next calls a function.
    fn trap_at_next_call(&self);

    /// If the thread is in this code, returns the call that makes it trap now. `frames` walks
    /// the thread's stack, from the interrupted instruction outwards.
    fn trap_now(&self, frames: &mut dyn Iterator<Item = Frame>) -> Option<TrapCall>;

    /// If this code has faulted at `pc` on `address`, and no engine will make a trap of that,
    /// returns the call that does.
    fn trap_for_fault(&self, _pc: usize, _address: usize) -> Option<TrapCall> {
        None
    }
}

/// A frame on a native stack.
#[derive(Clone, Copy, Debug)]
pub struct Frame {
    /// The address at which its function goes on.
    pub pc: usize,
    /// Its frame pointer.
    pub fp: usize,
}

/// A call that stops a guest: that of a Wasm function which takes an `i32` and traps, or of a C
/// function which takes the context and does not return.
#[derive(Clone, Copy, Debug)]
pub struct TrapCall {
    /// The address of the function.
    pub function: usize,
    /// The engine's context, which is passed as the callee's and as the caller's.
    pub context: usize,
    /// The frame pointer that the function finds as its caller's.
    pub caller: usize,
    /// The top of the stack to make the call on, unless that is where the thread is.
    pub stack: Option<usize>,
}

/// An instance of a program. Each of a guest's threads has its own.
pub trait Instance: Send {
    /// Attaches the instance to the kernel, ahead of [`run`](Self::run). If the guest is running
    /// already, this is called on one of its threads.
    fn prepare(&mut self, thread: ThreadKind);

    /// The bytes of native stack that the engine counts on.
    fn wasm_stack_size(&self) -> usize;

    /// Runs the guest's code on this thread, inside [`run::enter`](crate::run::enter).
    fn run(&mut self, entry: EntryPoint) -> Result<(), Unwind>;

    /// Detaches the instance from the kernel, and has the guest's mappings removed from its memory.
    fn release_memory(&mut self);
}

/// Makes the further instances that one guest needs.
pub trait Loader: Send + Sync {
    /// Makes an instance of the program. If that has threads, all share the first one's memory.
    fn instantiate(&self) -> Result<Box<dyn Instance>, EngineError>;

    /// Compiles another program for the same guest, for `execve`.
    fn load(&self, path: &Path, wasm: &mut dyn Read) -> Result<Arc<dyn Loader>, EngineError>;
}

/// The number that tells a guest's threads apart. The first thread has 0.
pub type ThreadIndex = u32;

/// Where a thread starts.
#[derive(Clone, Copy, Debug)]
pub enum EntryPoint {
    /// At `_start`.
    Main(ThreadIndex),
    /// At the function for a new thread.
    Thread {
        /// The new thread.
        index: ThreadIndex,
        /// The function's place in the guest's table, or `None` for that of wasi-threads.
        function: Option<i32>,
        /// Its argument.
        arg: i32,
    },
}

impl EntryPoint {
    pub(crate) fn thread_index(self) -> ThreadIndex {
        let (Self::Main(index) | Self::Thread { index, .. }) = self;
        index
    }
}

/// Whose thread a call is made on, which decides how much of it the guest may change.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ThreadKind {
    /// The embedder's thread, of which the guest may change nothing. A Wasm layer's own calls count
    /// as made on such a thread.
    Borrowed,
    /// The guest's own thread, except that it shares the working directory and the umask with the
    /// host. Some container profiles forbid `unshare`.
    OwnWithSharedDirectory,
    /// The guest's own thread.
    Own,
}

/// An error of the engine's, such as a trap. The kernel only carries it back to the engine.
pub type EngineError = Box<dyn Any + Send>;

/// Why an import unwinds the guest's stack instead of returning.
#[derive(Debug)]
pub enum Unwind {
    /// The whole guest has been stopped.
    Stopped(StopReason),
    /// This thread has called `exit`, and others run on.
    ThreadExit,
    /// Wasm code or a host function has failed.
    Engine(EngineError),
}

impl From<StopReason> for Unwind {
    fn from(reason: StopReason) -> Self {
        Self::Stopped(reason)
    }
}

/// How a guest has ended.
pub type Outcome = Result<Exit, Failure>;

/// What has ended a guest, other than an [`Exit`].
#[derive(Debug)]
pub enum Failure {
    /// The kernel has made the guest trap. The engine's error, if any, can have a backtrace.
    Fatal(Fatal, Option<EngineError>),
    /// Wasm code or a host function has failed.
    Engine(EngineError),
    /// A layer or a host function has panicked, with this payload.
    Panic(Box<dyn Any + Send>),
}
