//! A guest's standard streams.

use std::fmt;
use std::fs::File;
use std::io::{self, PipeReader, PipeWriter, Seek, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;

use rustix::fs::{MemfdFlags, memfd_create};

use crate::kernel::KernelBuilder;

/// What one of a guest's standard streams is connected to.
///
/// Besides these constructors, a [`File`], an end of a pipe or any [`OwnedFd`]
/// converts into one. The [`Command`](crate::Command) keeps that open, and every
/// run shares it.
#[derive(Clone)]
pub struct Stdio(Stream);

#[derive(Clone)]
enum Stream {
    Null,
    Inherit,
    Piped,
    Bytes(Arc<Vec<u8>>),
    Fd(Arc<OwnedFd>),
}

impl Stdio {
    /// `/dev/null`.
    pub fn null() -> Self {
        Self(Stream::Null)
    }

    /// The same stream of the host.
    pub fn inherit() -> Self {
        Self(Stream::Inherit)
    }

    /// A pipe, whose other end is in the [`Child`](crate::Child).
    pub fn piped() -> Self {
        Self(Stream::Piped)
    }

    /// Standard input with these contents. Each run gets them from the start,
    /// as if from a file.
    pub fn bytes(bytes: impl Into<Vec<u8>>) -> Self {
        Self(Stream::Bytes(Arc::new(bytes.into())))
    }

    pub(crate) fn connect_input(
        &self,
        kernel: &mut KernelBuilder,
    ) -> io::Result<Option<PipeWriter>> {
        match &self.0 {
            Stream::Null => kernel.fd(0, File::open("/dev/null")?),
            Stream::Inherit => kernel.fd(0, io::stdin().as_fd().try_clone_to_owned()?),
            Stream::Fd(fd) => kernel.fd(0, fd.try_clone()?),
            Stream::Bytes(bytes) => {
                // Unlike a pipe, a file in memory needs nobody to keep filling it.
                let mut file = File::from(memfd_create("stdin", MemfdFlags::CLOEXEC)?);
                file.write_all(bytes)?;
                file.rewind()?;
                kernel.fd(0, file)
            }
            Stream::Piped => {
                let (reader, writer) = io::pipe()?;
                kernel.fd(0, reader);
                return Ok(Some(writer));
            }
        };
        Ok(None)
    }

    pub(crate) fn connect_output(
        &self,
        kernel: &mut KernelBuilder,
        number: u16,
    ) -> io::Result<Option<PipeReader>> {
        match &self.0 {
            Stream::Null => kernel.fd(number, File::options().write(true).open("/dev/null")?),
            Stream::Inherit if number == 1 => {
                kernel.fd(1, io::stdout().as_fd().try_clone_to_owned()?)
            }
            Stream::Inherit => kernel.fd(number, io::stderr().as_fd().try_clone_to_owned()?),
            Stream::Fd(fd) => kernel.fd(number, fd.try_clone()?),
            Stream::Bytes(_) => {
                let reason = "`Stdio::bytes` is only for standard input";
                return Err(io::Error::new(io::ErrorKind::InvalidInput, reason));
            }
            Stream::Piped => {
                let (reader, writer) = io::pipe()?;
                kernel.fd(number, writer);
                return Ok(Some(reader));
            }
        };
        Ok(None)
    }
}

impl From<OwnedFd> for Stdio {
    fn from(fd: OwnedFd) -> Self {
        Self(Stream::Fd(Arc::new(fd)))
    }
}

impl From<File> for Stdio {
    fn from(file: File) -> Self {
        OwnedFd::from(file).into()
    }
}

impl From<PipeReader> for Stdio {
    fn from(reader: PipeReader) -> Self {
        OwnedFd::from(reader).into()
    }
}

impl From<PipeWriter> for Stdio {
    fn from(writer: PipeWriter) -> Self {
        OwnedFd::from(writer).into()
    }
}

impl fmt::Debug for Stdio {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Stream::Null => f.write_str("Null"),
            Stream::Inherit => f.write_str("Inherit"),
            Stream::Piped => f.write_str("Piped"),
            Stream::Bytes(bytes) => write!(f, "Bytes({} bytes)", bytes.len()),
            Stream::Fd(fd) => fd.fmt(f),
        }
    }
}
