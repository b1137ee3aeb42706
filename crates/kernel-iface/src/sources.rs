//! What the descriptors that a guest starts with are connected to.

use std::fmt;
use std::fs::File;
use std::io::{self, Seek, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use rustix::fs::{MemfdFlags, Mode, OFlags, memfd_create};

use crate::fd_map::Lent;
use crate::{Errno, Error, Kernel};

/// What [`Kernel::connect`] gives a guest.
#[derive(Clone, Default)]
pub enum Source {
    /// `/dev/null`.
    #[default]
    Null,
    /// The host's standard stream of the same number.
    Inherit,
    /// A file with these contents.
    Bytes(Arc<Vec<u8>>),
    /// This very descriptor, which stays open for as long as anyone has it.
    Fd(Arc<OwnedFd>),
    /// A directory, opened anew for each guest.
    Directory(PathBuf),
    /// What looks like a pipe, and ends up in [`Kernel::take_captured`]. Only
    /// `write` and `writev` on descriptors 1 and 2 themselves get there.
    Captured,
}

impl Kernel {
    /// Gives the guest a descriptor under this number. Unlike
    /// [`KernelBuilder::fd`](crate::KernelBuilder::fd), this makes no duplicate,
    /// so most guests take up none of the host's descriptors.
    #[doc(hidden)]
    pub fn connect(&mut self, number: u16, source: &Source) -> Result<(), Error> {
        let fd = source.open(number)?;
        if let Source::Captured = source {
            self.process.captures.start(number, fd.as_fd());
        }
        let fds = &self.process.fds;
        let is_new = matches!(source, Source::Bytes(_) | Source::Directory(_));
        let room = if is_new { fds.check_headroom(fd.as_fd()) } else { Ok(()) };
        room.and_then(|()| fds.lend(number.into(), fd)).map_err(refused)
    }

    /// The same with a descriptor of its own, as a Linux guest needs: it can change
    /// the flags of a null, make a socket linger, and tell two streams apart in epoll.
    #[doc(hidden)]
    pub fn connect_privately(&mut self, number: u16, source: &Source) -> Result<(), Error> {
        self.process
            .fds
            .replace(number.into(), source.open_privately(number)?, false)
            .map_err(refused)
    }

    /// What the guest has written to a captured stream since this was last called.
    #[doc(hidden)]
    pub fn take_captured(&mut self, number: u16) -> Vec<u8> {
        self.process.captures.take(number)
    }
}

impl Source {
    /// A descriptor for one guest alone; see [`Kernel::connect_privately`].
    pub fn open_privately(&self, number: u16) -> Result<OwnedFd, Error> {
        match self {
            Self::Null => open_null(number == 0).map(OwnedFd::from),
            _ => self.open(number)?.as_fd().try_clone_to_owned(),
        }
        .map_err(failed)
    }

    fn open(&self, number: u16) -> Result<Lent, Error> {
        Ok(match self {
            Source::Null => null(number == 0).map_err(failed)?,
            Source::Inherit if number == 0 => Arc::new(io::stdin()),
            Source::Inherit if number == 1 => Arc::new(io::stdout()),
            Source::Inherit => Arc::new(io::stderr()),
            Source::Bytes(bytes) => Arc::new(file_with(c"stdin", bytes).map_err(failed)?),
            Source::Fd(fd) => fd.clone(),
            Source::Directory(path) => {
                let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC;
                let mount =
                    |error| Error::Mount { path: path.clone(), source: io::Error::from(error) };
                Arc::new(rustix::fs::open(path, flags, Mode::empty()).map_err(mount)?)
            }
            Source::Captured => idle_pipe().map_err(failed)?,
        })
    }
}

fn failed(error: io::Error) -> Error {
    Error::resource("pass a descriptor to the guest")(error)
}

fn refused(errno: Errno) -> Error {
    failed(io::Error::from_raw_os_error(errno.number()))
}

/// Unlike a pipe, a file in memory needs nobody to keep filling it.
pub(crate) fn file_with(name: &std::ffi::CStr, bytes: &[u8]) -> io::Result<OwnedFd> {
    let mut file = File::from(memfd_create(name, MemfdFlags::CLOEXEC)?);
    file.write_all(bytes)?;
    file.rewind()?;
    Ok(file.into())
}

/// Opens what all guests share, when the first of them needs it.
fn shared(slot: &OnceLock<Lent>, open: impl FnOnce() -> io::Result<Lent>) -> io::Result<Lent> {
    match slot.get() {
        Some(fd) => Ok(Arc::clone(fd)),
        None => open().map(|fd| Arc::clone(slot.get_or_init(|| fd))),
    }
}

fn null(for_reading: bool) -> io::Result<Lent> {
    static NULLS: [OnceLock<Lent>; 2] = [const { OnceLock::new() }; 2];
    shared(&NULLS[usize::from(for_reading)], || Ok(Arc::new(open_null(for_reading)?)))
}

fn open_null(for_reading: bool) -> io::Result<File> {
    File::options().read(for_reading).write(!for_reading).open("/dev/null")
}

/// A pipe that is always writable, since nothing is ever written to it.
fn idle_pipe() -> io::Result<Lent> {
    struct Pipe((io::PipeReader, io::PipeWriter));

    impl AsFd for Pipe {
        fn as_fd(&self) -> std::os::fd::BorrowedFd<'_> {
            self.0.1.as_fd()
        }
    }

    static PIPE: OnceLock<Lent> = OnceLock::new();
    shared(&PIPE, || Ok(Arc::new(Pipe(io::pipe()?))))
}

impl fmt::Debug for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Null => f.write_str("Null"),
            Self::Inherit => f.write_str("Inherit"),
            Self::Bytes(bytes) => write!(f, "Bytes({} bytes)", bytes.len()),
            Self::Fd(fd) => fd.fmt(f),
            Self::Directory(path) => path.fmt(f),
            Self::Captured => f.write_str("Captured"),
        }
    }
}
