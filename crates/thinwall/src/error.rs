//! Why a guest never ran, or a call into it failed.

use std::io;
use std::path::PathBuf;

use crate::message::describe;
use crate::{ExitStatus, Output};

/// A failure to load or start a guest, or to call an [`Instance`](crate::Instance).
///
/// What happens to a command once it runs, a trap included, is in its
/// [`ExitStatus`] instead. A `program` below is the path that was loaded, or
/// `<bytes>`.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The file cannot be read.
    #[error("cannot read {}", path.display())]
    #[non_exhaustive]
    Read {
        /// The file.
        path: PathBuf,
        /// What Linux reported.
        source: io::Error,
    },

    /// The bytes are not a WebAssembly module that Thinwall can compile.
    #[error("cannot load {program}: {reason}")]
    #[non_exhaustive]
    Invalid {
        /// Which program.
        program: String,
        /// What is wrong with it.
        reason: String,
    },

    /// The module is larger than
    /// [`RuntimeBuilder::max_module_size`](crate::RuntimeBuilder::max_module_size).
    #[error(
        "cannot load {program}: it is larger than the limit of {limit} bytes; raise that with \
         `RuntimeBuilder::max_module_size` or --max-module-size"
    )]
    #[non_exhaustive]
    TooLarge {
        /// Which program.
        program: String,
        /// The limit, in bytes.
        limit: u64,
    },

    /// Compiling the module would cost more than
    /// [`RuntimeBuilder::max_compile_cost`](crate::RuntimeBuilder::max_compile_cost) allows.
    #[error(
        "cannot load {program}: its estimated compile cost is {cost}, and the limit is {limit}; \
         if you trust it, raise that with `RuntimeBuilder::max_compile_cost` or --max-compile-cost"
    )]
    #[non_exhaustive]
    TooCostly {
        /// Which program.
        program: String,
        /// Its cost, in percent of the default limit for a module of its size.
        cost: u64,
        /// The limit, in the same unit.
        limit: u64,
    },

    /// The bytes are precompiled, and only
    /// [`Runtime::load_precompiled`](crate::Runtime::load_precompiled) loads native code.
    #[error("{program} is precompiled native code, which only `Runtime::load_precompiled` loads")]
    #[non_exhaustive]
    Precompiled {
        /// Which program.
        program: String,
    },

    /// Precompiled code is damaged, or was made by another release, for another machine
    /// or with other options.
    #[error("cannot load {program}: {reason}; compile it again")]
    #[non_exhaustive]
    Artifact {
        /// Which program.
        program: String,
        /// What does not match.
        reason: String,
    },

    /// Nothing can be precompiled for this target or CPU.
    #[error("cannot compile for {name:?}: {reason}")]
    #[non_exhaustive]
    Target {
        /// What was asked for.
        name: String,
        /// Why not.
        reason: String,
    },

    /// The module, or the strategy, is beyond the back ends that use rustc.
    #[error("cannot translate {program} to Rust: {reason}")]
    #[non_exhaustive]
    Translate {
        /// Which program.
        program: String,
        /// What cannot be translated.
        reason: String,
    },

    /// rustc is missing, or has failed.
    #[error("cannot compile {program}: {reason}")]
    #[non_exhaustive]
    Rustc {
        /// Which program.
        program: String,
        /// What went wrong, with the start of rustc's own messages.
        reason: String,
    },

    /// The module imports something that Thinwall does not provide.
    #[error("cannot link {program}: {reason}")]
    #[non_exhaustive]
    Link {
        /// Which program.
        program: String,
        /// All the imports that are missing, or else what is wrong with one.
        reason: String,
    },

    /// The module uses Linux syscalls, and [`Command::linux`](crate::Command::linux)
    /// has not granted them.
    #[error("{program} uses the Linux interface, which `Command::linux` has to grant")]
    #[non_exhaustive]
    LinuxNotGranted {
        /// Which program.
        program: String,
    },

    /// The command asks for something that this kind of guest cannot have.
    #[error("cannot run {program}: {reason}")]
    #[non_exhaustive]
    Unsupported {
        /// Which program.
        program: String,
        /// What was asked for.
        reason: String,
    },

    /// An export of an instance cannot be used as asked. The instance lives on.
    #[error("cannot use the export {name:?}: {reason}")]
    #[non_exhaustive]
    Call {
        /// Which export.
        name: String,
        /// What is wrong.
        reason: String,
    },

    /// A component's [`Resource`](crate::Resource) cannot be made or used. The instance lives on.
    #[error(transparent)]
    Resource(#[from] crate::ResourceError),

    /// An instance trapped, exited, timed out or was killed during this call, or a function failed.
    #[error("the guest {0}")]
    Ended(ExitStatus),

    /// An instance ended in an earlier call, and takes no more.
    #[error("the guest takes no more calls, because it {0}")]
    AlreadyEnded(ExitStatus),

    /// An instance has written more than can be [captured](crate::Command::max_output). It lives
    /// on.
    #[error(
        "the guest's output has been cut off; take it more often, or raise `Command::max_output`"
    )]
    OutputLimit,

    /// No snapshot can be made or written. An instance lives on.
    #[error("cannot make a snapshot of {program}: {reason}")]
    #[non_exhaustive]
    Snapshot {
        /// Which program.
        program: String,
        /// What stands in the way, and the remedy.
        reason: String,
        /// How the guest has ended, if it did so before it read its input.
        status: Option<Box<ExitStatus>>,
    },

    /// A function's outputs are too large, or cannot be read.
    #[error("cannot take the outputs of {program}: {reason}")]
    #[non_exhaustive]
    Outputs {
        /// Which program.
        program: String,
        /// What is wrong with them.
        reason: String,
    },

    /// A dispatcher's queue is full.
    #[error("too many calls are waiting")]
    Busy,

    /// A dispatcher has nothing with this name.
    #[error("nothing is registered as {name:?}")]
    #[non_exhaustive]
    Unregistered {
        /// The name.
        name: String,
    },

    /// A composition's sets do not fit together.
    #[error("cannot use the composition {name:?}: {reason}")]
    #[non_exhaustive]
    Composition {
        /// Which composition.
        name: String,
        /// What is wrong.
        reason: String,
    },

    /// A composition's step that runs your own code has failed.
    #[error("a step of the composition {composition:?} has failed")]
    #[non_exhaustive]
    Step {
        /// Which composition.
        composition: String,
        /// What the step returned.
        source: Box<dyn std::error::Error + Send + Sync>,
    },

    /// No instance can be made, as when there is no address space for its memory.
    #[error("cannot instantiate {program}: {reason}")]
    #[non_exhaustive]
    Instantiate {
        /// Which program.
        program: String,
        /// What Wasmtime reported.
        reason: String,
    },

    /// The guest cannot be started as the command describes it.
    #[error("cannot start {program}")]
    #[non_exhaustive]
    Start {
        /// Which program.
        program: String,
        /// Why.
        source: crate::kernel::Error,
    },

    /// The process has no descriptors to spare for the guest, and waiting would bring none.
    #[error("cannot start {program}: {reason}")]
    #[non_exhaustive]
    Descriptors {
        /// Which program.
        program: String,
        /// The process's limit, and the remedy.
        reason: String,
    },

    /// No process can be started for the guest.
    #[error("cannot start a process for {program}")]
    #[non_exhaustive]
    Spawn {
        /// Which program.
        program: String,
        /// What Linux reported.
        source: io::Error,
    },

    /// The guest's process has gone without a status, because something has killed the monitor,
    /// which is the process between the host and the guest.
    #[error("cannot tell how the guest has ended: {reason}")]
    #[non_exhaustive]
    Wait {
        /// Why not.
        reason: String,
    },

    /// No thread can be started for an async run or call.
    #[error("cannot start a thread for the guest")]
    #[non_exhaustive]
    Thread {
        /// What Linux reported.
        source: io::Error,
    },

    /// The guest's standard streams cannot be set up or read.
    #[error("cannot connect the guest's standard streams")]
    #[non_exhaustive]
    Stdio {
        /// What Linux reported.
        source: io::Error,
    },

    /// Wasmtime cannot run on this machine as configured.
    #[error("cannot set up Wasmtime: {reason}")]
    #[non_exhaustive]
    Engine {
        /// What it reported.
        reason: String,
    },

    /// The strategy for bounds checks is not available.
    #[error(transparent)]
    Bounds(crate::memory::Error),

    /// Thinwall was built without its feature `compiler`.
    #[error(
        "this build cannot compile modules: precompile them, or enable the feature `compiler` of `thinwall`"
    )]
    NoCompiler,

    /// An error of your own, such as from the loader of a dispatcher's function.
    #[error(transparent)]
    Other(Box<dyn std::error::Error + Send + Sync>),
}

impl Error {
    /// What was captured of the standard output of a guest that has [ended](Self::Ended) while
    /// it was instantiated or before its [snapshot](Self::Snapshot), or of a function that has failed.
    /// For any other error it is empty.
    pub fn stdout(&self) -> &[u8] {
        self.captured(0)
    }

    /// What was captured of standard error, in the same cases as for [`stdout`](Self::stdout).
    pub fn stderr(&self) -> &[u8] {
        self.captured(1)
    }

    fn captured(&self, index: usize) -> &[u8] {
        let status = match self {
            Self::Ended(status) => status,
            Self::Snapshot { status: Some(status), .. } => status,
            _ => return &[],
        };
        status.captured.as_ref().map_or(&[], |streams| &streams[index])
    }

    /// Makes an [`Ended`](Self::Ended) that carries the guest's captured output.
    pub(crate) fn ended(output: Output) -> Self {
        Self::Ended(output.into_status())
    }

    #[cfg(feature = "tokio")]
    pub(crate) fn thread(source: io::Error) -> Self {
        Self::Thread { source }
    }

    pub(crate) fn call(name: &str, reason: impl std::fmt::Display) -> Self {
        Self::Call { name: name.to_owned(), reason: describe(reason) }
    }

    pub(crate) fn stdio(source: io::Error) -> Self {
        Self::Stdio { source }
    }

    pub(crate) fn engine(error: impl std::fmt::Display) -> Self {
        Self::Engine { reason: describe(error) }
    }
}
