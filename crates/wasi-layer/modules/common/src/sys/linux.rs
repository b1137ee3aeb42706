//! The syscalls that this module makes. Descriptors here are the kernel
//! interface's, which the guest never sees.

use core::ffi::CStr;
use core::mem::MaybeUninit;
use core::mem::offset_of;
use core::ptr::{self, without_provenance, without_provenance_mut};

use thinwall_abi::consts::*;
use thinwall_abi::layout::Msghdr;
use thinwall_abi::{Errno, Layout, for_guest, guest as own};

use super::guest::{Data, Region, halves};
use crate::{Address, Result, snapshot};

const SECOND: u64 = 1_000_000_000;

#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Timespec {
    seconds: i64,
    nanos: i64,
}

impl Timespec {
    /// For `utimensat`.
    pub const NOW: Self = Self { seconds: 0, nanos: (1 << 30) - 1 };
    pub const OMIT: Self = Self { seconds: 0, nanos: (1 << 30) - 2 };

    pub fn from_nanos(nanos: u64) -> Self {
        Self { seconds: (nanos / SECOND).cast_signed(), nanos: (nanos % SECOND).cast_signed() }
    }

    pub fn new(seconds: u64, nanos: u32) -> Result<Self> {
        if u64::from(nanos) >= SECOND {
            return Err(Errno::EINVAL);
        }
        Ok(Self { seconds: seconds.try_into().map_err(|_| Errno::EOVERFLOW)?, nanos: nanos.into() })
    }

    /// The seconds and the nanoseconds, unless it is before 1970.
    #[inline(always)]
    pub fn parts(self) -> Option<(u64, u32)> {
        self.seconds.try_into().ok().zip(self.nanos.try_into().ok())
    }

    /// The nearest time that WASI can express: from 1970 to 2554.
    #[inline(always)]
    pub fn to_nanos(self) -> u64 {
        const LAST: i64 = (u64::MAX / SECOND).cast_signed();
        match self.seconds {
            0..LAST => self.seconds.cast_unsigned() * SECOND + self.nanos.cast_unsigned(),
            ..0 => 0,
            _ => u64::MAX,
        }
    }
}

#[repr(C)]
pub struct Stat {
    pub device: u64,
    pub inode: u64,
    pub links: u64,
    pub mode: u32,
    _owners: [u32; 3],
    pub special_device: u64,
    pub size: u64,
    _blocks: [u64; 2],
    pub accessed: Timespec,
    pub modified: Timespec,
    pub changed: Timespec,
    _unused: [u64; 3],
}

impl Stat {
    pub fn is_symlink(&self) -> bool {
        self.mode >> 12 == 10
    }
}

const _: () = assert!(size_of::<Stat>() == Layout::Stat.size() as usize);

#[derive(Clone, Copy)]
#[repr(C)]
pub struct PollFd {
    pub fd: i32,
    pub events: i16,
    pub revents: i16,
}

// The events of a `struct pollfd`, at the width of its fields.
pub const READABLE: i16 = 0x1;
pub const WRITABLE: i16 = 0x4;
pub const FAILED: i16 = 0x8;
pub const HUNG_UP: i16 = 0x10;
pub const INVALID: i16 = 0x20;
pub const PEER_DONE: i16 = 0x2000;

/// A pipe that is writable has room for this much.
pub const PIPE_BUF: usize = 4096;

/// For `fadvise`, by WASI's number. WASI has "sequential" before "random".
pub const ADVICE: [i32; 6] = [0, 2, 1, 3, 4, 5];

/// WASI has no signals, so a guest never sees `EINTR`. If it is being stopped,
/// the import does not return.
#[inline(always)]
fn retry(mut call: impl FnMut() -> i64) -> Result<i64> {
    loop {
        match call() {
            result @ 0.. => return Ok(result),
            result if Errno::from_result(result) == Err(Errno::EINTR) => {}
            result => return Errno::from_result(result),
        }
    }
}

#[inline(always)]
fn status(call: impl FnMut() -> i64) -> Result {
    retry(call).map(drop)
}

#[inline(always)]
fn count(call: impl FnMut() -> i64) -> Result<usize> {
    retry(call).map(|count| halves(count.cast_unsigned()).0)
}

#[inline(always)]
fn int(call: impl FnMut() -> i64) -> Result<i32> {
    retry(call).and_then(|number| number.try_into().map_err(|_| Errno::EOVERFLOW))
}

/// # Safety
///
/// Any bytes must be a `T`, and `call` must fill one if it succeeds.
#[inline(always)]
unsafe fn filled<T>(call: impl Fn(*mut core::ffi::c_void) -> i64) -> Result<T> {
    let mut value = MaybeUninit::<T>::uninit();
    status(|| call(value.as_mut_ptr().cast()))?;
    // SAFETY: the caller vouches for this.
    Ok(unsafe { value.assume_init() })
}

fn to_int(count: usize) -> i32 {
    count.try_into().unwrap_or(i32::MAX)
}

#[inline(always)]
pub fn read(fd: i32, data: Data, offset: Option<i64>) -> Result<usize> {
    let (buffer, iovecs) = (without_provenance_mut, without_provenance);
    // SAFETY: these touch only the guest's memory.
    count(|| unsafe {
        match (data, offset) {
            (Data::Buffer(at, len), None) => for_guest::read(fd, buffer(at), len),
            (Data::Buffer(at, len), Some(from)) => for_guest::pread64(fd, buffer(at), len, from),
            (Data::Iovecs(at, n), None) => for_guest::readv(fd, iovecs(at), to_int(n)),
            (Data::Iovecs(at, n), Some(from)) => {
                for_guest::preadv(fd, iovecs(at), to_int(n), from, 0)
            }
        }
    })
}

#[inline(always)]
pub fn write(fd: i32, data: Data, offset: Option<i64>) -> Result<usize> {
    let (buffer, iovecs) = (without_provenance, without_provenance);
    // SAFETY: these touch only the guest's memory.
    count(|| unsafe {
        match (data, offset) {
            (Data::Buffer(at, len), None) => for_guest::write(fd, buffer(at), len),
            (Data::Buffer(at, len), Some(to)) => for_guest::pwrite64(fd, buffer(at), len, to),
            (Data::Iovecs(at, n), None) => for_guest::writev(fd, iovecs(at), to_int(n)),
            (Data::Iovecs(at, n), Some(to)) => for_guest::pwritev(fd, iovecs(at), to_int(n), to, 0),
        }
    })
}

/// Writes from this module's memory.
pub fn write_own(fd: i32, bytes: &[u8], offset: Option<i64>) -> Result<usize> {
    // SAFETY: the calls only read.
    count(|| unsafe {
        match offset {
            None => own::write(fd, bytes.as_ptr(), bytes.len()),
            Some(to) => own::pwrite64(fd, bytes.as_ptr(), bytes.len(), to),
        }
    })
}

/// Room in this module's memory, for a call to fill.
pub struct ReadBuffer<'a> {
    room: &'a mut [MaybeUninit<u8>],
    filled: usize,
}

impl<'a> ReadBuffer<'a> {
    #[inline(always)]
    pub fn new(room: &'a mut [MaybeUninit<u8>]) -> Self {
        Self { room, filled: 0 }
    }

    /// `call` gets the room, and must return how much of it has been filled.
    #[inline(always)]
    fn fill(&mut self, call: impl Fn(*mut u8, usize) -> i64) -> Result<usize> {
        let len = self.room.len();
        self.filled = count(|| call(self.room.as_mut_ptr().cast(), len))?.min(len);
        Ok(self.filled)
    }

    #[inline(always)]
    pub fn read(&mut self, fd: i32, offset: Option<i64>) -> Result<usize> {
        // SAFETY: the calls write only the room.
        self.fill(|room, len| unsafe {
            match offset {
                None => own::read(fd, room, len),
                Some(from) => own::pread64(fd, room, len, from),
            }
        })
    }

    pub fn read_link(&mut self, dir: i32, name: &CStr) -> Result<usize> {
        // SAFETY: the call writes only the room.
        self.fill(|room, len| unsafe { own::readlinkat(dir, name.as_ptr(), room, len) })
    }

    pub fn receive_from(&mut self, fd: i32, sender: &mut [u8]) -> Result<usize> {
        let mut sender_len = sender.len();
        let sender_len = (&raw mut sender_len).cast();
        let sender = sender.as_mut_ptr().cast();
        // SAFETY: the call writes only the room, the sender and its length.
        self.fill(|room, len| unsafe { own::recvfrom(fd, room, len, 0, sender, sender_len) })
    }

    #[inline(always)]
    pub fn into_filled(self) -> &'a [u8] {
        // SAFETY: a call has written these bytes.
        unsafe { self.room[..self.filled].assume_init_ref() }
    }
}

#[inline(always)]
pub fn lseek(fd: i32, offset: i64, whence: i32) -> Result<u64> {
    // SAFETY: no pointers.
    retry(|| unsafe { own::lseek(fd, offset, whence) }).map(i64::cast_unsigned)
}

/// The descriptor is gone even if this fails.
#[inline(always)]
pub fn close(fd: i32) -> Result {
    // SAFETY: no pointers.
    match Errno::from_result(unsafe { own::close(fd) }) {
        Ok(_) | Err(Errno::EINTR) => Ok(()),
        Err(errno) => Err(errno),
    }
}

/// Wraps syscalls that write no memory, and return nothing.
macro_rules! plain {
    ($($name:ident($($param:ident: $ty:ty),*) = ($($arg:expr),*);)*) => {$(
        pub fn $name($($param: $ty),*) -> Result {
            // SAFETY: the call writes no memory, and strings end in a NUL.
            status(|| unsafe { own::$name($($arg),*) })
        }
    )*};
}

plain! {
    fsync(fd: i32) = (fd);
    fdatasync(fd: i32) = (fd);
    fadvise(fd: i32, offset: i64, len: i64, advice: i32) = (fd, offset, len, advice);
    fallocate(fd: i32, offset: i64, len: i64) = (fd, 0, offset, len);
    ftruncate(fd: i32, len: i64) = (fd, len);
    shutdown(fd: i32, how: i32) = (fd, how);
    bind(fd: i32, address: &[u8]) = (fd, address.as_ptr().cast(), address.len());
    listen(fd: i32, backlog: i32) = (fd, backlog);
    setsockopt(fd: i32, level: i32, name: i32, value: &[u8])
        = (fd, level, name.unsigned_abs() as usize, value.as_ptr().cast(), value.len());
    epoll_ctl(epoll: i32, change: i32, fd: i32, event: &EpollEvent) = (epoll, change, fd, event.as_ptr().cast());
    sched_yield() = ();
    mkdirat(dir: i32, name: &CStr) = (dir, name.as_ptr(), 0o777);
    unlinkat(dir: i32, name: &CStr, flags: i32) = (dir, name.as_ptr(), flags);
    symlinkat(target: &CStr, dir: i32, name: &CStr) = (target.as_ptr(), dir, name.as_ptr());
    renameat2(old_dir: i32, old: &CStr, new_dir: i32, new: &CStr)
        = (old_dir, old.as_ptr(), new_dir, new.as_ptr(), 0);
    linkat(old_dir: i32, old: &CStr, new_dir: i32, new: &CStr, flags: i32)
        = (old_dir, old.as_ptr(), new_dir, new.as_ptr(), flags);
    utimensat(dir: i32, name: Option<&CStr>, times: &[Timespec; 2], flags: i32)
        = (dir, name.map_or(ptr::null(), CStr::as_ptr), times.as_ptr().cast(), flags);
}

pub fn exit(status: i32) -> ! {
    // SAFETY: no pointers.
    unsafe { own::exit_group(status) };
    // A host layer has answered the call, but the guest counts on not running on.
    core::arch::wasm32::unreachable()
}

#[inline(always)]
pub fn openat2(dir: i32, path: &CStr, flags: i32, resolve: i32) -> Result<i32> {
    let mode = if flags & O_CREAT == 0 { 0 } else { 0o666 };
    let how: [u64; 3] = [flags.cast_unsigned().into(), mode, resolve.cast_unsigned().into()];
    // SAFETY: the call only reads.
    int(|| unsafe { own::openat2(dir, path.as_ptr(), how.as_ptr().cast(), size_of_val(&how)) })
}

#[inline(always)]
pub fn fstat(fd: i32) -> Result<Stat> {
    // SAFETY: the call fills a `Stat`.
    unsafe { filled(|stat| own::fstat(fd, stat)) }
}

/// Does not follow a symlink.
#[inline(always)]
pub fn lstatat(dir: i32, name: &CStr) -> Result<Stat> {
    // SAFETY: the call fills a `Stat`.
    unsafe { filled(|stat| own::newfstatat(dir, name.as_ptr(), stat, AT_SYMLINK_NOFOLLOW)) }
}

pub fn readlinkat(dir: i32, name: &CStr, into: Region) -> Result<usize> {
    let (buffer, len) = (without_provenance_mut(into.address()), into.len().min(isize::MAX as _));
    // SAFETY: the call writes only the guest's memory.
    count(|| unsafe { for_guest::readlinkat(dir, name.as_ptr(), buffer, len) })
}

pub fn getdents64(fd: i32, into: &mut [u8]) -> Result<usize> {
    // SAFETY: see the parent module's comment.
    count(|| unsafe { own::getdents64(fd, into.as_mut_ptr(), into.len()) })
}

pub fn status_flags(fd: i32) -> Result<i32> {
    // SAFETY: no pointers.
    int(|| unsafe { own::fcntl(fd, F_GETFL, 0) })
}

/// Fails if it is no pipe.
pub fn pipe_capacity(fd: i32) -> Result<usize> {
    // SAFETY: no pointers.
    count(|| unsafe { own::fcntl(fd, F_GETPIPE_SZ, 0) })
}

pub fn set_status_flags(fd: i32, flags: i32) -> Result {
    // SAFETY: no pointers.
    status(|| unsafe { own::fcntl(fd, F_SETFL, flags.into()) })
}

/// Whether a directory is in a mount that cannot be changed.
pub fn is_read_only(dir: i32) -> bool {
    // SAFETY: the call only reads.
    status(|| unsafe { own::faccessat2(dir, c".".as_ptr(), W_OK, 0) }) == Err(Errno::EROFS)
}

pub fn is_terminal(fd: i32) -> bool {
    type Termios = [u8; Layout::Termios.size() as usize];
    // SAFETY: the call fills a `Termios`.
    unsafe { filled::<Termios>(|termios| own::ioctl(fd, TCGETS, termios.expose_provenance())) }
        .is_ok()
}

#[inline(always)]
pub fn bytes_to_read(fd: i32) -> Result<i32> {
    // SAFETY: the call fills an `int`.
    unsafe { filled(|count| own::ioctl(fd, FIONREAD, count.expose_provenance())) }
}

/// Leaves the time that remains in `timeout`.
#[inline(always)]
pub fn ppoll(fds: &mut [PollFd], timeout: Option<&mut Timespec>) -> Result<usize> {
    let timeout = timeout.map_or(ptr::null_mut(), ptr::from_mut).cast();
    let len = (fds.len() as u64).cast_signed();
    // SAFETY: see the parent module's comment.
    count(|| unsafe { own::ppoll(fds.as_mut_ptr().cast(), len, timeout, ptr::null(), 0) })
}

#[inline(always)]
pub fn clock_gettime(clock: i32) -> Result<u64> {
    // SAFETY: the call fills a `Timespec`.
    unsafe { filled(|time| own::clock_gettime(clock, time)) }.map(Timespec::to_nanos)
}

pub fn clock_getres(clock: i32) -> Result<u64> {
    // SAFETY: the call fills a `Timespec`.
    unsafe { filled(|time| own::clock_getres(clock, time)) }.map(Timespec::to_nanos)
}

pub fn fill_random(mut rest: Region) -> Result {
    snapshot::note_random();
    while rest.len() > 0 {
        let into = without_provenance_mut(rest.address());
        // SAFETY: the call writes only the guest's memory.
        match count(|| unsafe { for_guest::getrandom(into, rest.len(), 0) })? {
            // Linux never returns this, but a host layer might, and for ever.
            0 => return Err(Errno::EIO),
            filled => rest.take(filled),
        };
    }
    Ok(())
}

/// Linux fills up to 256 bytes in one call.
pub fn random_words<const N: usize>() -> Result<[u64; N]> {
    snapshot::note_random();
    let mut words = [0; N];
    let size = size_of_val(&words);
    // SAFETY: see the parent module's comment.
    let filled = count(|| unsafe { own::getrandom(words.as_mut_ptr().cast(), size, 0) })?;
    if filled == size { Ok(words) } else { Err(Errno::EIO) }
}

pub fn socket_type(fd: i32) -> Result<i32> {
    int_option(fd, SOL_SOCKET, SO_TYPE)
}

pub fn int_option(fd: i32, level: i32, name: i32) -> Result<i32> {
    let mut value = [0; 4];
    get_option(fd, level, name, &mut value).map(|_| i32::from_le_bytes(value))
}

pub fn set_int_option(fd: i32, level: i32, name: i32, value: i32) -> Result {
    setsockopt(fd, level, name, &value.to_le_bytes())
}

/// Returns the value's length.
pub fn get_option(fd: i32, level: i32, name: i32, into: &mut [u8]) -> Result<usize> {
    let (name, mut len) = (name.unsigned_abs() as usize, into.len());
    // SAFETY: the call fills no more than `len` bytes, and updates that.
    status(|| unsafe {
        own::getsockopt(fd, level, name, into.as_mut_ptr().cast(), (&raw mut len).cast())
    })?;
    Ok(len.min(into.len()))
}

pub fn socket(family: i32, kind: i32) -> Result<i32> {
    // SAFETY: no pointers.
    int(|| unsafe { own::socket(family, kind, 0) })
}

pub fn connect(fd: i32, address: &[u8]) -> Result {
    let mut is_repeat = false;
    status(|| {
        // SAFETY: the call only reads.
        let result = unsafe { own::connect(fd, address.as_ptr().cast(), address.len()) };
        // An attempt that was interrupted has gone on by itself.
        let has_worked = core::mem::replace(&mut is_repeat, true)
            && Errno::from_result(result) == Err(Errno::EISCONN);
        if has_worked { 0 } else { result }
    })
}

/// The socket's own address, or its peer's.
pub fn address_of(fd: i32, is_peer: bool, into: &mut [u8]) -> Result {
    let (into, mut len) = (into.as_mut_ptr().cast(), into.len());
    let len = (&raw mut len).cast();
    // SAFETY: the call fills no more than `len` bytes, and updates that.
    status(|| unsafe {
        if is_peer { own::getpeername(fd, into, len) } else { own::getsockname(fd, into, len) }
    })
}

/// Its events, and the two halves of its data.
pub type EpollEvent = [u32; 3];

pub fn epoll_create() -> Result<i32> {
    // SAFETY: no pointers.
    int(|| unsafe { own::epoll_create1(0) })
}

/// Unlike the others, this fails if it is interrupted, since it cannot tell what time is left.
pub fn epoll_wait(fd: i32, into: &mut [EpollEvent], timeout: Option<&Timespec>) -> Result<usize> {
    let (room, timeout) = (to_int(into.len()), timeout.map_or(ptr::null(), ptr::from_ref).cast());
    // SAFETY: see the parent module's comment.
    let result =
        unsafe { own::epoll_pwait2(fd, into.as_mut_ptr().cast(), room, timeout, ptr::null(), 0) };
    Errno::from_result(result).map(|count| halves(count.cast_unsigned()).0)
}

pub fn accept4(fd: i32, flags: i32) -> Result<i32> {
    // SAFETY: no pointers.
    int(|| unsafe { own::accept4(fd, ptr::null_mut(), ptr::null_mut(), flags) })
}

/// `to` is empty for the socket's peer.
pub fn sendto(fd: i32, data: Region, to: &[u8]) -> Result {
    let address = if to.is_empty() { ptr::null() } else { to.as_ptr().cast() };
    let buffer = without_provenance(data.address());
    // SAFETY: the call only reads.
    status(|| unsafe { for_guest::sendto(fd, buffer, data.len(), 0, address, to.len()) })
}

fn message(
    (iovecs, count): (Address, usize),
    name: *const [u8],
) -> [usize; size_of::<Msghdr>() / 4] {
    let mut header = [0; _];
    (header[offset_of!(Msghdr, msg_iov) / 4], header[offset_of!(Msghdr, msg_iovlen) / 4]) =
        (iovecs, count);
    if !name.is_empty() {
        (header[offset_of!(Msghdr, msg_name) / 4], header[offset_of!(Msghdr, msg_namelen) / 4]) =
            (name.expose_provenance(), name.len());
    }
    header
}

pub fn sendmsg(fd: i32, iovecs: (Address, usize), flags: i32, to: &[u8]) -> Result<usize> {
    let header = message(iovecs, to);
    // SAFETY: the call only reads.
    count(|| unsafe { for_guest::sendmsg(fd, header.as_ptr().cast(), flags) })
}

/// Returns the length, and whether the message was cut short.
pub fn recvmsg(
    fd: i32,
    iovecs: (Address, usize),
    flags: i32,
    from: &mut [u8],
) -> Result<(usize, bool)> {
    let mut header = message(iovecs, ptr::from_mut(from));
    // SAFETY: of this module's memory, the call writes only the header and `from`.
    let received = count(|| unsafe { for_guest::recvmsg(fd, header.as_mut_ptr().cast(), flags) })?;
    Ok((received, header[offset_of!(Msghdr, msg_flags) / 4] & MSG_TRUNC as usize != 0))
}
