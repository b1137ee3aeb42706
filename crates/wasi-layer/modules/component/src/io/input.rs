//! `input-stream`.
//!
//! A list must be allocated at its exact size. So a small read goes to a buffer here and is copied.
//! For a large one it pays to ask Linux how much there is, and then read into the guest's memory.

use alloc::rc::Rc;
use core::cell::Cell;
use core::mem::MaybeUninit;

use thinwall_abi::Errno;
use thinwall_wasi_common::snapshot::{Reader, Writer};
use thinwall_wasi_common::sys::guest::Data;
use thinwall_wasi_common::sys::linux::{self, READABLE};
use thinwall_wasi_common::sys::runtime::{self, Global};

use super::error::{Error, StreamError};
use super::wait::{self, Interest};
use super::{Pollable, capped};
use crate::canon::lift::List;
use crate::canon::lower;
use crate::cli;
use crate::filesystem::File;
use crate::snapshot::{Id, Saved};
use crate::sockets::{TcpSocket, backlog};

/// The most that is read into a [`Buffer`].
const BUFFERED: usize = 32 << 10;

/// Linux copies fastest to the start of a cache line.
#[repr(align(64))]
pub(super) struct Buffer([MaybeUninit<u8>; BUFFERED]);

impl Buffer {
    #[inline(always)]
    pub(super) fn new() -> Self {
        Self([const { MaybeUninit::uninit() }; _])
    }
}

pub(crate) struct InputStream {
    source: Source,
    is_closed: Cell<bool>,
    pub(crate) id: Id,
}

/// Whether to read standard input, or to wait for it, pauses the guest for a snapshot.
static PAUSES: Global<Cell<bool>> = Global::new(Cell::new(false));

pub(crate) fn pause_at_standard_input() {
    PAUSES.set(true);
}

/// Its file, its offset and whether it is closed, unless it is standard input.
impl Saved for InputStream {
    fn save(this: &Rc<Self>, to: &mut Writer) {
        let Source::File { file, offset } = &this.source else {
            return to.refuse(&"a socket open");
        };
        to.optional(Some(file).filter(|file| !file.is_standard()), |to, file| {
            File::save(file, to);
            to.number(offset.get());
            to.number(this.is_closed.get());
        });
    }

    fn restore(from: &mut Reader) -> Rc<Self> {
        let of_file = |from: &mut Reader| {
            let stream = Self::of_file(File::restore(from), from.number());
            Rc::new(Self { is_closed: from.flag().into(), ..stream })
        };
        from.optional(of_file).unwrap_or_else(cli::stdin)
    }
}

enum Source {
    File { file: Rc<File>, offset: Cell<u64> },
    Socket(Rc<TcpSocket>),
}

impl InputStream {
    fn new(source: Source) -> Self {
        Self { source, is_closed: false.into(), id: Id::default() }
    }

    pub(crate) fn of_file(file: Rc<File>, offset: u64) -> Self {
        Self::new(Source::File { file, offset: offset.into() })
    }

    pub(crate) fn of_socket(socket: Rc<TcpSocket>) -> Self {
        Self::new(Source::Socket(socket))
    }

    /// The descriptor, and where to read if it has offsets.
    #[inline(always)]
    fn position(&self) -> (i32, Option<i64>) {
        match &self.source {
            Source::File { file, offset } => (file.fd(), file.at(offset.get())),
            Source::Socket(socket) => (socket.fd(), None),
        }
    }

    /// Comes before each read and each wait.
    #[inline(always)]
    fn check_open(&self) -> Result<(), StreamError> {
        if PAUSES.get() && self.position().0 == 0 {
            runtime::pause();
        }
        let is_shut = matches!(&self.source, Source::Socket(socket) if !socket.receives());
        if self.is_closed.get() || is_shut { Err(StreamError::Closed) } else { Ok(()) }
    }

    pub(super) fn interest(&self) -> Interest {
        match &self.source {
            _ if self.check_open().is_err() => Interest::Ready,
            Source::File { file, .. } if !file.can_block() => Interest::Ready,
            _ => Interest::Events(self.position().0, READABLE),
        }
    }

    /// Calls `read` with the stream's position until that gives something. Returns 0 if there is
    /// nothing yet and the caller does not wait.
    #[inline(always)]
    fn transfer(
        &self,
        waits: bool,
        mut read: impl FnMut(i32, Option<i64>) -> Result<usize, Errno>,
    ) -> Result<usize, StreamError> {
        loop {
            let (fd, at) = self.position();
            // While Linux blocks in a read, nothing would send the sockets' backlogs.
            let may_block = waits && backlog::is_empty();
            let outcome = match &self.source {
                Source::File { file, .. }
                    if !may_block && file.can_block() && !wait::is_ready(fd, READABLE) =>
                {
                    Err(Errno::EAGAIN)
                }
                _ => read(fd, at),
            };
            match (outcome, &self.source) {
                (Ok(count @ 1..), Source::File { offset, .. }) => {
                    offset.update(|offset| offset + count as u64);
                    return Ok(count);
                }
                (Ok(count @ 1..), _) => return Ok(count),
                (Err(Errno::EAGAIN), _) if waits => wait::until(|| Interest::Events(fd, READABLE)),
                (Err(Errno::EAGAIN), _) => {
                    backlog::send_some();
                    return Ok(0);
                }
                (Err(Errno::ESPIPE), Source::File { file, .. }) if at.is_some() => {
                    file.set_sequential();
                }
                (end, source) => {
                    self.is_closed.set(true);
                    let is_of_file = matches!(source, Source::File { .. });
                    let failure = end.err().map(|errno| Error { errno, is_of_file });
                    return Err(failure.map_or(StreamError::Closed, StreamError::Failed));
                }
            }
        }
    }

    #[inline(always)]
    pub(super) fn read_buffered<'a>(
        &self,
        len: usize,
        waits: bool,
        buffer: &'a mut Buffer,
    ) -> Result<&'a [u8], StreamError> {
        self.check_open()?;
        if len == 0 {
            if waits {
                wait::until(|| self.interest());
            }
            return Ok(&[]);
        }
        let mut buffer = linux::ReadBuffer::new(&mut buffer.0[..len.min(BUFFERED)]);
        self.transfer(waits, |fd, at| buffer.read(fd, at))?;
        Ok(buffer.into_filled())
    }

    /// How much there is to read, or 0 if Linux cannot tell.
    fn available(&self) -> u64 {
        match self.position() {
            (fd, Some(at)) => {
                linux::fstat(fd).map_or(0, |it| it.size.saturating_sub(at.cast_unsigned()))
            }
            (fd, None) => linux::bytes_to_read(fd).map_or(0, |count| count.try_into().unwrap_or(0)),
        }
    }

    /// The list is shorter than its allocation if another process takes some of the bytes first.
    #[inline(never)]
    fn read_directly(&self, len: usize, waits: bool) -> Result<List, StreamError> {
        self.check_open()?;
        let address = lower::allocate(len, 1, 1).address();
        let len = self.transfer(waits, |fd, at| linux::read(fd, Data::Buffer(address, len), at))?;
        Ok(List { address, len })
    }

    #[inline(always)]
    pub(crate) fn read(&self, len: u64, waits: bool) -> Result<List, StreamError> {
        if capped(len) > BUFFERED
            && let len = capped(len.min(self.available()))
            && len > BUFFERED
        {
            return self.read_directly(len, waits);
        }
        self.read_buffered(capped(len), waits, &mut Buffer::new()).map(lower::bytes)
    }
}

#[inline(always)]
pub(crate) fn read<const WAITS: bool>(
    stream: Rc<InputStream>,
    len: u64,
) -> Result<List, StreamError> {
    stream.read(len, WAITS)
}

pub(crate) fn skip<const WAITS: bool>(
    stream: Rc<InputStream>,
    len: u64,
) -> Result<u64, StreamError> {
    stream.read_buffered(capped(len), WAITS, &mut Buffer::new()).map(|bytes| bytes.len() as u64)
}

pub(crate) fn subscribe(stream: Rc<InputStream>) -> Rc<Pollable> {
    Rc::new(Pollable::Input(stream))
}
