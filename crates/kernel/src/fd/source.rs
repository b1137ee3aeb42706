//! What the descriptors that a guest starts with are connected to.

use std::fs::File;
use std::io::{self, Seek, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::{Arc, OnceLock};
use std::{fmt, thread};

use thinwall_abi::Errno;
use thinwall_os::{check_file_size, memfd};

use crate::error::Error;
use crate::fd::{FdMap, SharedFd};
use crate::sys::io_error;
use crate::sys::signals::masks;

/// What [`Process::connect`](crate::process::Process::connect) gives a guest.
#[derive(Clone, Default)]
pub enum FdSource {
    /// `/dev/null`.
    #[default]
    Null,
    /// The host's standard stream of the same number.
    Inherit,
    /// A file with these contents.
    Bytes(Arc<Vec<u8>>),
    /// This very descriptor, which stays open for as long as anyone has it.
    Fd(Arc<OwnedFd>),
    /// Output that is kept for [`take_captured`](crate::process::Process::take_captured). To the
    /// guest it looks like a pipe. Only `write` and `writev` on descriptors 1 and 2 themselves are
    /// captured.
    Captured,
}

/// The descriptor of a [`FdSource`].
pub enum OpenedFd {
    /// Made for one guest.
    New(OwnedFd),
    /// The host's, which other guests may have too.
    Shared(SharedFd),
}

impl AsFd for OpenedFd {
    fn as_fd(&self) -> BorrowedFd<'_> {
        match self {
            Self::New(fd) => fd.as_fd(),
            Self::Shared(fd) => fd.as_fd(),
        }
    }
}

impl FdSource {
    /// Whether [`Process::connect`](crate::process::Process::connect) opens a new descriptor for
    /// this source.
    pub fn takes_descriptor(&self) -> bool {
        matches!(self, Self::Bytes(_))
    }

    /// Opens the source for a Linux guest, which gets a `/dev/null` of its own.
    pub fn open_privately(&self, number: u16) -> Result<OpenedFd, Error> {
        match self {
            Self::Null => Ok(OpenedFd::New(open_null(number == 0).map_err(failed)?.into())),
            _ => self.open(number),
        }
    }

    pub(crate) fn open(&self, number: u16) -> Result<OpenedFd, Error> {
        Ok(match self {
            Self::Null => OpenedFd::Shared(null(number == 0).map_err(failed)?),
            Self::Inherit => OpenedFd::Shared(standard_stream(number)),
            Self::Bytes(bytes) => OpenedFd::New(file_with("stdin", bytes).map_err(failed)?),
            Self::Fd(fd) => OpenedFd::Shared(fd.clone()),
            Self::Captured => OpenedFd::Shared(idle_pipe().map_err(failed)?),
        })
    }
}

/// The host's standard input, output or error.
pub fn standard_stream(number: u16) -> SharedFd {
    match number {
        0 => Arc::new(io::stdin()),
        1 => Arc::new(io::stdout()),
        _ => Arc::new(io::stderr()),
    }
}

fn failed(error: io::Error) -> Error {
    Error::resource("pass a descriptor to the guest")(error)
}

impl FdMap {
    /// The embedder's error for a failure to give the guest a descriptor.
    pub(crate) fn cannot_pass(&self, errno: Errno) -> Error {
        match errno {
            Errno::EMFILE => Error::Descriptors { limit: self.host_limit() },
            _ => failed(io_error(errno)),
        }
    }
}

/// A descriptor from which `bytes` can be read. If possible it is a file in memory, which unlike a
/// pipe needs no thread to keep filling it.
pub(crate) fn file_with(name: &str, bytes: &[u8]) -> io::Result<OwnedFd> {
    if check_file_size(bytes.len() as u64).is_err() {
        return pipe_with(bytes.to_vec());
    }
    let mut file = memfd(name)?;
    file.write_all(bytes)?;
    file.rewind()?;
    Ok(file.into())
}

/// A pipe that a new thread fills with `bytes`, for more than `ulimit -f` allows in a file. The
/// thread ends when all are written, or when the pipe has no reader left.
fn pipe_with(bytes: Vec<u8>) -> io::Result<OwnedFd> {
    let (reader, mut writer) = io::pipe()?;
    thread::Builder::new().name("thinwall-input".into()).spawn(move || {
        masks::block_host_signals();
        writer.write_all(&bytes)
    })?;
    Ok(reader.into())
}

/// Returns a descriptor that all guests share, and opens it when the first of them needs it.
fn shared(
    slot: &OnceLock<SharedFd>,
    open: impl FnOnce() -> io::Result<SharedFd>,
) -> io::Result<SharedFd> {
    match slot.get() {
        Some(fd) => Ok(Arc::clone(fd)),
        None => open().map(|fd| Arc::clone(slot.get_or_init(|| fd))),
    }
}

pub(crate) fn null(for_reading: bool) -> io::Result<SharedFd> {
    static NULLS: [OnceLock<SharedFd>; 2] = [const { OnceLock::new() }; 2];
    shared(&NULLS[usize::from(for_reading)], || Ok(Arc::new(open_null(for_reading)?)))
}

fn open_null(for_reading: bool) -> io::Result<File> {
    File::options().read(for_reading).write(!for_reading).open("/dev/null")
}

/// The stand-in for captured output: a pipe that is always writable, since nothing is ever written
/// to it.
fn idle_pipe() -> io::Result<SharedFd> {
    struct Pipe((io::PipeReader, io::PipeWriter));

    impl AsFd for Pipe {
        fn as_fd(&self) -> BorrowedFd<'_> {
            self.0.1.as_fd()
        }
    }

    static PIPE: OnceLock<SharedFd> = OnceLock::new();
    shared(&PIPE, || Ok(Arc::new(Pipe(io::pipe()?))))
}

impl fmt::Debug for FdSource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Null => f.write_str("Null"),
            Self::Inherit => f.write_str("Inherit"),
            Self::Bytes(bytes) => write!(f, "Bytes({} bytes)", bytes.len()),
            Self::Fd(fd) => fd.fmt(f),
            Self::Captured => f.write_str("Captured"),
        }
    }
}
