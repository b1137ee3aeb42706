//! Why a guest could not be set up.

use std::ffi::OsString;
use std::io;
use std::path::PathBuf;

/// A failure before the guest ran.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// An argument cannot be passed to the guest.
    #[error("the argument {0:?} contains a NUL byte")]
    InvalidArgument(OsString),

    /// The environment variable with this name cannot be passed to the guest.
    #[error(
        "cannot pass the environment variable {0:?}: a name must not be empty or contain `=`, \
         and neither name nor value may contain a NUL byte or, for a program with WALI's own C \
         library, a newline"
    )]
    InvalidEnvironment(OsString),

    /// The guest's working directory cannot be entered.
    #[error("cannot use {} as the working directory", path.display())]
    #[non_exhaustive]
    WorkingDirectory {
        /// The directory.
        path: PathBuf,
        /// What Linux reported.
        source: io::Error,
    },

    /// A directory for the guest cannot be opened.
    #[error("cannot open the directory {} for the guest", path.display())]
    #[non_exhaustive]
    Mount {
        /// The directory on the host.
        path: PathBuf,
        /// What Linux reported.
        source: io::Error,
    },

    /// The guest's name for a directory cannot be passed to it.
    #[error("{0:?} cannot name a directory in the guest: it is empty or contains a NUL byte")]
    InvalidMountPoint(OsString),

    /// Two mounts have the same path in the guest.
    #[error("two mounts are at {}, where one would hide the other; move one of them", .0.display())]
    DuplicateMount(PathBuf),

    /// A mount's files can only be opened through procfs, which is missing.
    #[error("the mount at {} needs /proc; mount procfs there, or use a directory", .0.display())]
    NoProcfs(PathBuf),

    /// The paths of the mounts have too many names.
    #[error("the paths of the mounts have more than 65,000 names; mount fewer directories")]
    TooManyMounts,

    /// A [layer](crate::Layer::start) cannot be set up.
    #[error(transparent)]
    Layer(io::Error),

    /// The module has no entry point.
    #[error("the module does not export a function `_start` without parameters and results")]
    NoEntryPoint,

    /// The component is not a command.
    #[error(
        "the component does not export `wasi:cli/run`, so it is not a command; `thinwall inspect` \
         lists its functions, which a Rust program can call"
    )]
    NoRunExport,

    /// The machine, the process or the engine lacks something that guests need.
    #[error("this host cannot run guests: {reason}")]
    #[non_exhaustive]
    UnsupportedHost {
        /// What it lacks.
        reason: String,
    },

    /// The process has no descriptors to spare for the guest, and waiting would bring none.
    #[error(
        "too many of the process's {limit} descriptors are in use; raise `ulimit -n`, \
         or keep fewer guests and files open"
    )]
    #[non_exhaustive]
    Descriptors {
        /// The process's `RLIMIT_NOFILE`.
        limit: u32,
    },

    /// The host ran out of a resource, such as descriptors or threads.
    #[error("cannot {action}")]
    #[non_exhaustive]
    Resource {
        /// What was being done.
        action: &'static str,
        /// What Linux reported.
        source: io::Error,
    },
}

impl Error {
    /// A function for `map_err`, which makes an [`Error::Resource`] that reads "cannot `action`".
    pub(crate) fn resource<E: Into<io::Error>>(action: &'static str) -> impl Fn(E) -> Self {
        move |source| Self::Resource { action, source: source.into() }
    }
}
