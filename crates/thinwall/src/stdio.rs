//! A guest's standard streams.

use std::fmt;
use std::fs::File;
use std::io::{self, PipeReader, PipeWriter, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;

use thinwall_kernel::fd::{FdSource, standard_stream};

/// What one of a guest's standard streams is connected to.
///
/// Besides these constructors, a [`File`], an end of a pipe or any [`OwnedFd`]
/// converts into one. The [`Command`](crate::Command) keeps that open, and every
/// run shares it.
#[derive(Clone)]
pub struct Stdio(
    /// `None` is a pipe.
    Option<FdSource>,
);

/// Who gets the output of a [piped](Stdio::piped) stream.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Reader {
    /// The embedder, through the pipes of a [`Child`](crate::Child).
    Child,
    /// A buffer, which captures the output.
    Memory,
    /// The output is dropped.
    Nobody,
}

impl Stdio {
    /// `/dev/null`.
    pub fn null() -> Self {
        Self(Some(FdSource::Null))
    }

    /// The same stream of the host.
    pub fn inherit() -> Self {
        Self(Some(FdSource::Inherit))
    }

    /// A pipe, whose other end is in the [`Child`](crate::Child). Where there is
    /// no child, input is empty, and output is captured or else dropped.
    pub fn piped() -> Self {
        Self(None)
    }

    /// Standard input with these contents. Each run gets them from the start,
    /// as if from a file.
    pub fn bytes(bytes: impl Into<Vec<u8>>) -> Self {
        Self(Some(FdSource::Bytes(Arc::new(bytes.into()))))
    }

    pub(crate) fn is_descriptor(&self) -> bool {
        matches!(self.0, Some(FdSource::Fd(_)))
    }

    /// How many descriptors are opened to make this a WASI guest's stream `number`.
    pub(crate) fn descriptors(&self, number: u16, reader: Reader) -> u32 {
        match &self.0 {
            Some(source) => source.takes_descriptor().into(),
            None if number == 0 || reader == Reader::Child => 2,
            None => 0,
        }
    }

    /// Writes what the guest would have written to this as its stream `number`.
    pub(crate) fn write(&self, number: u16, bytes: &[u8]) -> io::Result<()> {
        let fd = match &self.0 {
            Some(FdSource::Fd(fd)) => fd.try_clone()?,
            Some(FdSource::Inherit) => standard_stream(number).as_fd().try_clone_to_owned()?,
            _ => return Ok(()),
        };
        File::from(fd).write_all(bytes)
    }

    /// The guest's end of stream `number`, and the host's if it is a pipe to a child.
    pub(crate) fn open(
        &self,
        number: u16,
        reader: Reader,
    ) -> io::Result<(FdSource, Option<OwnedFd>)> {
        let has_child = reader == Reader::Child;
        match (&self.0, number) {
            (Some(FdSource::Bytes(_)), 1..) => {
                let reason = "`Stdio::bytes` is only for standard input";
                Err(io::Error::new(io::ErrorKind::InvalidInput, reason))
            }
            (None | Some(FdSource::Inherit), 3..) => {
                let reason = "only a standard stream can be piped or inherited";
                Err(io::Error::new(io::ErrorKind::InvalidInput, reason))
            }
            (Some(source), _) => Ok((source.clone(), None)),
            (None, 1..) if reader == Reader::Nobody => Ok((FdSource::Null, None)),
            (None, 1..) if reader == Reader::Memory => Ok((FdSource::Captured, None)),
            (None, _) => {
                let (reader, writer) = io::pipe()?;
                let (reader, writer) = (OwnedFd::from(reader), OwnedFd::from(writer));
                let (guest, host) = if number == 0 { (reader, writer) } else { (writer, reader) };
                Ok((FdSource::Fd(Arc::new(guest)), has_child.then_some(host)))
            }
        }
    }
}

impl From<OwnedFd> for Stdio {
    fn from(fd: OwnedFd) -> Self {
        Self(Some(FdSource::Fd(Arc::new(fd))))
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
            Some(source) => source.fmt(f),
            None => f.write_str("Piped"),
        }
    }
}
