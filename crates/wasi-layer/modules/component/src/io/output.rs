//! `output-stream`.
//!
//! A write goes from the guest's memory to Linux at once, so a guest need not flush before it ends.
//! It does not block, because `check-write` permits only what Linux has room for. That room is an
//! estimate for a socket, which therefore has a [`backlog`].

use alloc::rc::Rc;
use alloc::vec;
use core::cell::Cell;

use thinwall_abi::Errno;
use thinwall_wasi_common::snapshot::{Reader, Writer, damaged};
use thinwall_wasi_common::sys::guest::{Data, Region};
use thinwall_wasi_common::sys::linux::{self, PIPE_BUF, WRITABLE};

use super::error::{Error, StreamError};
use super::input::Buffer;
use super::wait::{self, Interest};
use super::{InputStream, MAX_TRANSFER, Pollable, capped};
use crate::canon::resources;
use crate::cli;
use crate::filesystem::File;
use crate::snapshot::{Id, Saved};
use crate::sockets::{TcpSocket, backlog};

/// While a permit is this large, Linux is not asked for a larger one.
const AMPLE: usize = 16 << 10;

/// The most that WASI lets a blocking write take.
const MAX_BLOCKING: usize = 4096;

/// What a packet takes of a socket's buffer, beside its data.
const PACKET_OVERHEAD: usize = 1024;

type Outcome<T = ()> = Result<T, StreamError>;

/// Data to write.
#[derive(Clone, Copy)]
pub(crate) enum Bytes<'a> {
    Guest(Region),
    Own(&'a [u8]),
}

impl Bytes<'_> {
    #[inline(always)]
    pub(crate) fn len(self) -> usize {
        match self {
            Self::Guest(region) => region.len(),
            Self::Own(bytes) => bytes.len(),
        }
    }

    /// Makes one syscall, and takes what that wrote off the front. Returns how much it was.
    #[inline(always)]
    pub(crate) fn write(&mut self, fd: i32, at: Option<i64>) -> Result<usize, Errno> {
        let count = match self {
            Self::Guest(region) => {
                let count = linux::write(fd, Data::Buffer(region.address(), region.len()), at)?;
                region.take(count).len()
            }
            Self::Own(bytes) => {
                let count = linux::write_own(fd, bytes, at)?;
                bytes.split_off(..count).map_or(0, <[u8]>::len)
            }
        };
        // Linux never returns 0, but a host layer might, and for ever.
        if count == 0 { Err(Errno::EIO) } else { Ok(count) }
    }
}

pub(crate) struct OutputStream {
    sink: Sink,
    /// How much can be written without blocking, if the sink can block at all.
    permit: Cell<usize>,
    is_closed: Cell<bool>,
    pub(crate) id: Id,
}

/// The number of the standard stream that it is, and its permit.
impl Saved for OutputStream {
    fn save(this: &Rc<Self>, to: &mut Writer) {
        match &this.sink {
            Sink::File { file, .. } if file.is_standard() => to.number(file.fd()),
            // This refuses, and names the file.
            Sink::File { file, .. } => File::save(file, to),
            Sink::Socket(_) => to.refuse(&"a socket open"),
        }
        to.number(this.permit.get());
    }

    fn restore(from: &mut Reader) -> Rc<Self> {
        let stream = match from.number() {
            1_u8 => cli::output::<1>(),
            2 => cli::output::<2>(),
            _ => damaged(),
        };
        stream.permit.set(capped(from.number()));
        stream
    }
}

enum Sink {
    /// Without an offset, it appends.
    File {
        file: Rc<File>,
        offset: Cell<Option<u64>>,
    },
    Socket(Rc<TcpSocket>),
}

impl OutputStream {
    fn new(sink: Sink) -> Self {
        Self { sink, permit: 0.into(), is_closed: false.into(), id: Id::default() }
    }

    pub(crate) fn of_file(file: Rc<File>, offset: Option<u64>) -> Self {
        Self::new(Sink::File { file, offset: offset.into() })
    }

    pub(crate) fn of_socket(socket: Rc<TcpSocket>) -> Self {
        Self::new(Sink::Socket(socket))
    }

    #[cold]
    fn fail(&self, errno: Errno) -> StreamError {
        self.is_closed.set(true);
        let is_of_file = matches!(self.sink, Sink::File { .. });
        match errno {
            Errno::EPIPE => StreamError::Closed,
            _ => StreamError::Failed(Error { errno, is_of_file }),
        }
    }

    #[inline(always)]
    fn check_open(&self) -> Outcome {
        match &self.sink {
            _ if self.is_closed.get() => Err(StreamError::Closed),
            Sink::File { .. } => Ok(()),
            Sink::Socket(socket) => socket.backlog.status().map_err(|errno| self.fail(errno)),
        }
    }

    pub(super) fn interest(&self) -> Interest {
        let fd = match &self.sink {
            _ if self.is_closed.get() => return Interest::Ready,
            Sink::File { file, .. } if !file.can_block() => return Interest::Ready,
            Sink::File { file, .. } => file.fd(),
            Sink::Socket(socket) if socket.backlog.status().is_err() => return Interest::Ready,
            Sink::Socket(socket) if !socket.backlog.is_empty() => return Interest::Backlog,
            Sink::Socket(socket) => socket.fd(),
        };
        if self.permit.get() > 0 { Interest::Ready } else { Interest::Events(fd, WRITABLE) }
    }

    #[inline]
    fn check_write(&self) -> Outcome<usize> {
        backlog::send_some();
        self.check_open()?;
        let room = match &self.sink {
            Sink::File { file, .. } if !file.can_block() => return Ok(MAX_TRANSFER),
            Sink::Socket(socket) if !socket.backlog.is_empty() => return Ok(0),
            _ if self.permit.get() >= AMPLE => return Ok(self.permit.get()),
            Sink::File { file, .. } => file.room(),
            Sink::Socket(socket) if wait::is_ready(socket.fd(), WRITABLE) => {
                socket.room_when_writable().max(PIPE_BUF)
            }
            Sink::Socket(_) => 0,
        };
        self.permit.update(|permit| permit.max(room).min(MAX_TRANSFER));
        Ok(self.permit.get())
    }

    /// Writes all of `bytes`. A file blocks if that is more than was permitted.
    #[inline(never)]
    fn write(&self, bytes: Bytes<'_>) -> Outcome {
        self.check_open()?;
        let (outcome, overhead) = match &self.sink {
            Sink::File { file, offset } => (write_file(file, offset, bytes), 0),
            Sink::Socket(socket) => (backlog::send(socket, bytes), PACKET_OVERHEAD),
        };
        self.permit.update(|permit| permit.saturating_sub(bytes.len() + overhead));
        outcome.map_err(|errno| self.fail(errno))
    }

    /// Only a socket insists on its permit, since it alone would have to keep the excess.
    #[inline(always)]
    fn write_permitted(&self, bytes: Bytes<'_>) -> Outcome {
        if matches!(self.sink, Sink::Socket(_)) && bytes.len() > self.permit.get() {
            self.check_open()?;
            not_permitted(bytes.len() as u64, self.permit.get())
        }
        self.write(bytes)
    }

    #[inline(always)]
    fn write_and_flush(&self, bytes: Bytes<'_>) -> Outcome {
        self.write(bytes)?;
        self.wait_until_sent();
        self.check_open()
    }

    #[inline(always)]
    fn wait_until_sent(&self) {
        if let Sink::Socket(socket) = &self.sink {
            socket.backlog.wait_until_sent();
        }
    }
}

#[inline(always)]
fn write_file(file: &File, offset: &Cell<Option<u64>>, mut bytes: Bytes<'_>) -> Result<(), Errno> {
    while bytes.len() > 0 {
        // The file's reader may be waiting for a socket's backlog.
        if !backlog::is_empty() && file.can_block() {
            wait::until(|| Interest::Events(file.fd(), WRITABLE));
        }
        let at = file.prepare_write(offset.get())?;
        match bytes.write(file.fd(), at) {
            Ok(count) => offset.set(offset.get().map(|offset| offset + count as u64)),
            // The host has made its own stream non-blocking.
            Err(Errno::EAGAIN) => wait::until(|| Interest::Events(file.fd(), WRITABLE)),
            Err(Errno::ESPIPE) if at.is_some() => file.set_sequential(),
            Err(errno) => return Err(errno),
        }
    }
    Ok(())
}

#[cold]
#[inline(never)]
fn not_permitted(len: u64, permit: usize) -> ! {
    trap!("the guest wrote {len} bytes to a stream, but only {permit} are permitted in one call")
}

/// The length of a write. Traps if it is more than `limit`.
#[inline(always)]
fn at_most(len: u64, limit: usize) -> usize {
    if len > limit as u64 { not_permitted(len, limit) } else { capped(len) }
}

pub(crate) fn check_write(stream: Rc<OutputStream>) -> Outcome<u64> {
    stream.check_write().map(|permit| permit as u64)
}

pub(crate) fn write(stream: Rc<OutputStream>, contents: Region) -> Outcome {
    stream.write_permitted(Bytes::Guest(contents))
}

pub(crate) fn write_zeroes(stream: Rc<OutputStream>, len: u64) -> Outcome {
    stream.write_permitted(Bytes::Own(&vec![0; at_most(len, MAX_TRANSFER)]))
}

pub(crate) fn blocking_write_and_flush(stream: Rc<OutputStream>, contents: Region) -> Outcome {
    at_most(contents.len() as u64, MAX_BLOCKING);
    stream.write_and_flush(Bytes::Guest(contents))
}

pub(crate) fn blocking_write_zeroes_and_flush(stream: Rc<OutputStream>, len: u64) -> Outcome {
    stream.write_and_flush(Bytes::Own(&vec![0; at_most(len, MAX_BLOCKING)]))
}

pub(crate) fn flush(stream: Rc<OutputStream>) -> Outcome {
    backlog::send_some();
    stream.check_open()
}

/// It does not wait for room, which would keep a guest that has just filled a pipe from ending.
pub(crate) fn blocking_flush(stream: Rc<OutputStream>) -> Outcome {
    stream.wait_until_sent();
    stream.check_open()
}

pub(crate) fn splice(stream: Rc<OutputStream>, source: Rc<InputStream>, len: u64) -> Outcome<u64> {
    let len = capped(len).min(stream.check_write()?);
    let mut buffer = Buffer::new();
    let bytes = source.read_buffered(len, false, &mut buffer)?;
    stream.write(Bytes::Own(bytes)).map(|()| bytes.len() as u64)
}

pub(crate) fn blocking_splice(
    stream: Rc<OutputStream>,
    source: Rc<InputStream>,
    len: u64,
) -> Outcome<u64> {
    stream.check_open()?;
    let mut buffer = Buffer::new();
    let bytes = source.read_buffered(capped(len), len > 0, &mut buffer)?;
    stream.write_and_flush(Bytes::Own(bytes)).map(|()| bytes.len() as u64)
}

pub(crate) fn subscribe(stream: Rc<OutputStream>) -> Rc<Pollable> {
    Rc::new(Pollable::Output(stream))
}

pub(crate) fn drop(rep: u32) {
    resources::drop::<OutputStream>(rep).wait_until_sent();
}
