//! The server's calls in WASI preview1, and its entry point.
#![expect(unsafe_code, reason = "calls imports")]

use std::io::{self, ErrorKind};

const EAGAIN: u32 = 6;
const NONBLOCK: u32 = 4;
const FOLLOW_SYMLINKS: u32 = 1;
const RIGHT_TO_READ: u64 = 2;

type Subscription = [u64; 6];
type Event = [u64; 4];

#[link(wasm_import_module = "wasi_snapshot_preview1")]
unsafe extern "C" {
    safe fn fd_close(fd: u32) -> u32;
    safe fn fd_fdstat_set_flags(fd: u32, flags: u32) -> u32;
    safe fn proc_exit(status: i32) -> !;
    safe fn sock_accept(fd: u32, flags: u32, accepted: &mut u32) -> u32;
    fn fd_read(fd: u32, iovecs: &[usize; 2], count: usize, len: &mut usize) -> u32;
    fn fd_write(fd: u32, iovecs: &[usize; 2], count: usize, len: &mut usize) -> u32;
    fn poll_oneoff(from: *const Subscription, to: *mut Event, len: usize, ready: &mut usize)
    -> u32;
    fn path_open(
        directory: u32,
        lookup: u32,
        path: *const u8,
        len: usize,
        oflags: u32,
        rights: u64,
        inheriting: u64,
        flags: u32,
        opened: &mut u32,
    ) -> u32;
}

/// Listeners come after the standard streams, and mounts after them.
#[unsafe(no_mangle)]
extern "C" fn _start() {
    if fd_fdstat_set_flags(3, NONBLOCK) == 0 {
        crate::serve(&Fd(3), Fd(4));
    }
    proc_exit(1)
}

/// An open descriptor.
pub struct Fd(u32);

impl Drop for Fd {
    fn drop(&mut self) {
        fd_close(self.0);
    }
}

/// Makes a call that has one result.
fn get<T: Default>(call: impl FnOnce(&mut T) -> u32) -> io::Result<T> {
    let mut result = T::default();
    match call(&mut result) {
        0 => Ok(result),
        EAGAIN => Err(ErrorKind::WouldBlock.into()),
        _ => Err(ErrorKind::Other.into()),
    }
}

pub(crate) enum Interest {
    Read = 1,
    Write = 2,
}

#[derive(Default)]
pub(crate) struct Poller {
    subscriptions: Vec<Subscription>,
    events: Vec<Event>,
}

impl Poller {
    /// Adds the positions of those that are ready.
    pub(crate) fn wait<'a>(
        &mut self,
        interests: impl Iterator<Item = (&'a Fd, Interest)>,
        ready: &mut Vec<usize>,
    ) -> io::Result<()> {
        let Self { subscriptions, events } = self;
        let subscribe = |(position, (fd, interest)): (u64, (&Fd, _))| {
            [position, interest as u64, fd.0.into(), 0, 0, 0]
        };
        subscriptions.clear();
        subscriptions.extend((0..).zip(interests).map(subscribe));
        events.resize(subscriptions.len(), [0; 4]);
        // SAFETY: both arrays have that many elements.
        let count = get(|count| unsafe {
            poll_oneoff(subscriptions.as_ptr(), events.as_mut_ptr(), events.len(), count)
        })?;
        ready.extend(events[..count].iter().flat_map(|event| usize::try_from(event[0])));
        Ok(())
    }
}

pub(crate) fn accept(listener: &Fd) -> io::Result<Fd> {
    get(|accepted| sock_accept(listener.0, NONBLOCK, accepted)).map(Fd)
}

pub(crate) fn open(directory: &Fd, path: &str) -> io::Result<Fd> {
    let (path, len) = (path.as_ptr(), path.len());
    // SAFETY: the length is the path's.
    get(|fd| unsafe {
        path_open(directory.0, FOLLOW_SYMLINKS, path, len, 0, RIGHT_TO_READ, 0, 0, fd)
    })
    .map(Fd)
}

pub(crate) fn read(fd: &Fd, buffer: &mut [u8]) -> io::Result<usize> {
    let iovec = [buffer.as_mut_ptr().expose_provenance(), buffer.len()];
    // SAFETY: the iovec describes the buffer.
    get(|len| unsafe { fd_read(fd.0, &iovec, 1, len) })
}

pub(crate) fn write(fd: &Fd, bytes: &[u8]) -> io::Result<usize> {
    let iovec = [bytes.as_ptr().expose_provenance(), bytes.len()];
    // SAFETY: the iovec describes the bytes.
    get(|len| unsafe { fd_write(fd.0, &iovec, 1, len) })
}
