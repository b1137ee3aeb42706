//! The interface as its specification has it, written down apart from the implementation.

use Param::*;

/// A parameter of a function at the level of Wasm.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Param {
    Fd,
    Int,
    Wide,
    /// A pointer to a result of this size.
    Out(u64),
    /// A pointer to elements of this size, which the next `Len` counts.
    Array(u64),
    Len,
}

pub(crate) const PATH: Param = Array(1);
pub(crate) const IOVECS: Param = Array(8);

pub(crate) type Function = (&'static str, &'static [Param]);

/// Points to a pointer and a length.
const ADDRESS: Param = Out(8);

/// WasmEdge's extension for sockets.
pub(crate) const EXTENSION: [Function; 11] = [
    ("sock_bind", &[Fd, ADDRESS, Int]),
    ("sock_connect", &[Fd, ADDRESS, Int]),
    ("sock_getaddrinfo", &[PATH, Len, PATH, Len, Out(8), Out(4), Int, Out(4)]),
    ("sock_getlocaladdr", &[Fd, ADDRESS, Out(4)]),
    ("sock_getpeeraddr", &[Fd, ADDRESS, Out(4)]),
    ("sock_getsockopt", &[Fd, Int, Int, Out(4), Out(4)]),
    ("sock_listen", &[Fd, Int]),
    ("sock_open", &[Int, Int, Out(4)]),
    ("sock_recv_from", &[Fd, IOVECS, Len, ADDRESS, Int, Out(2), Out(4), Out(2)]),
    ("sock_send_to", &[Fd, IOVECS, Len, ADDRESS, Int, Int, Out(4)]),
    ("sock_setsockopt", &[Fd, Int, Int, Array(1), Len]),
];

/// Those that also have a name that ends in `_v2`.
pub(crate) const SECOND_VERSION: [&str; 11] = [
    "sock_accept",
    "sock_bind",
    "sock_connect",
    "sock_getlocaladdr",
    "sock_getpeeraddr",
    "sock_listen",
    "sock_open",
    "sock_recv",
    "sock_recv_from",
    "sock_send",
    "sock_send_to",
];

/// Those that had other types in its first version.
pub(crate) const FIRST_VERSION: [Function; 4] = [
    ("sock_accept", &[Fd, Out(4)]),
    ("sock_getlocaladdr", &[Fd, ADDRESS, Out(4), Out(4)]),
    ("sock_getpeeraddr", &[Fd, ADDRESS, Out(4), Out(4)]),
    ("sock_recv_from", &[Fd, IOVECS, Len, ADDRESS, Int, Out(4), Out(2)]),
];

/// The sizes given for `args_get` and `environ_get` are those for one string of seven bytes.
pub(crate) const FUNCTIONS: [Function; 46] = [
    ("args_get", &[Out(4), Out(8)]),
    ("args_sizes_get", &[Out(4), Out(4)]),
    ("clock_res_get", &[Int, Out(8)]),
    ("clock_time_get", &[Int, Wide, Out(8)]),
    ("environ_get", &[Out(4), Out(8)]),
    ("environ_sizes_get", &[Out(4), Out(4)]),
    ("fd_advise", &[Fd, Wide, Wide, Int]),
    ("fd_allocate", &[Fd, Wide, Wide]),
    ("fd_close", &[Fd]),
    ("fd_datasync", &[Fd]),
    ("fd_fdstat_get", &[Fd, Out(24)]),
    ("fd_fdstat_set_flags", &[Fd, Int]),
    ("fd_fdstat_set_rights", &[Fd, Wide, Wide]),
    ("fd_filestat_get", &[Fd, Out(64)]),
    ("fd_filestat_set_size", &[Fd, Wide]),
    ("fd_filestat_set_times", &[Fd, Wide, Wide, Int]),
    ("fd_pread", &[Fd, IOVECS, Len, Wide, Out(4)]),
    ("fd_prestat_dir_name", &[Fd, Array(1), Len]),
    ("fd_prestat_get", &[Fd, Out(8)]),
    ("fd_pwrite", &[Fd, IOVECS, Len, Wide, Out(4)]),
    ("fd_read", &[Fd, IOVECS, Len, Out(4)]),
    ("fd_readdir", &[Fd, Array(1), Len, Wide, Out(4)]),
    ("fd_renumber", &[Fd, Fd]),
    ("fd_seek", &[Fd, Wide, Int, Out(8)]),
    ("fd_sync", &[Fd]),
    ("fd_tell", &[Fd, Out(8)]),
    ("fd_write", &[Fd, IOVECS, Len, Out(4)]),
    ("path_create_directory", &[Fd, PATH, Len]),
    ("path_filestat_get", &[Fd, Int, PATH, Len, Out(64)]),
    ("path_filestat_set_times", &[Fd, Int, PATH, Len, Wide, Wide, Int]),
    ("path_link", &[Fd, Int, PATH, Len, Fd, PATH, Len]),
    ("path_open", &[Fd, Int, PATH, Len, Int, Wide, Wide, Int, Out(4)]),
    ("path_readlink", &[Fd, PATH, Len, Array(1), Len, Out(4)]),
    ("path_remove_directory", &[Fd, PATH, Len]),
    ("path_rename", &[Fd, PATH, Len, Fd, PATH, Len]),
    ("path_symlink", &[PATH, Len, Fd, PATH, Len]),
    ("path_unlink_file", &[Fd, PATH, Len]),
    ("poll_oneoff", &[Array(48), Array(32), Len, Out(4)]),
    ("proc_exit", &[Int]),
    ("proc_raise", &[Int]),
    ("random_get", &[Array(1), Len]),
    ("sched_yield", &[]),
    ("sock_accept", &[Fd, Int, Out(4)]),
    ("sock_recv", &[Fd, IOVECS, Len, Int, Out(4), Out(2)]),
    ("sock_send", &[Fd, IOVECS, Len, Int, Out(4)]),
    ("sock_shutdown", &[Fd, Int]),
];

/// What a call returned. An error is the name of its errno.
pub(crate) type Outcome<T = ()> = Result<T, &'static str>;

pub(crate) fn outcome(errno: u64) -> Outcome {
    const NAMES: &str = "E2BIG EACCES EADDRINUSE EADDRNOTAVAIL EAFNOSUPPORT EAGAIN EALREADY EBADF \
        EBADMSG EBUSY ECANCELED ECHILD ECONNABORTED ECONNREFUSED ECONNRESET EDEADLK EDESTADDRREQ \
        EDOM EDQUOT EEXIST EFAULT EFBIG EHOSTUNREACH EIDRM EILSEQ EINPROGRESS EINTR EINVAL EIO \
        EISCONN EISDIR ELOOP EMFILE EMLINK EMSGSIZE EMULTIHOP ENAMETOOLONG ENETDOWN ENETRESET \
        ENETUNREACH ENFILE ENOBUFS ENODEV ENOENT ENOEXEC ENOLCK ENOLINK ENOMEM ENOMSG ENOPROTOOPT \
        ENOSPC ENOSYS ENOTCONN ENOTDIR ENOTEMPTY ENOTRECOVERABLE ENOTSOCK ENOTSUP ENOTTY ENXIO \
        EOVERFLOW EOWNERDEAD EPERM EPIPE EPROTO EPROTONOSUPPORT EPROTOTYPE ERANGE EROFS ESPIPE \
        ESRCH ESTALE ETIMEDOUT ETXTBSY EXDEV ENOTCAPABLE";
    let Some(index) = usize::try_from(errno).unwrap().checked_sub(1) else { return Ok(()) };
    Err(NAMES.split(' ').nth(index).unwrap_or_else(|| panic!("{errno} is not an errno")))
}

// Rights.
pub(crate) const READ: u64 = 1 << 1;
pub(crate) const WRITE: u64 = 1 << 6;
pub(crate) const SEEK: u64 = 1 << 2;
pub(crate) const TELL: u64 = 1 << 5;

// Flags of a lookup.
pub(crate) const FOLLOW: u64 = 1;

// Flags of an open.
pub(crate) const CREAT: u64 = 1;
pub(crate) const DIRECTORY: u64 = 2;
pub(crate) const EXCL: u64 = 4;
pub(crate) const TRUNC: u64 = 8;

// Flags of a descriptor.
pub(crate) const APPEND: u64 = 1;
pub(crate) const DSYNC: u64 = 2;
pub(crate) const NONBLOCK: u64 = 4;
pub(crate) const RSYNC: u64 = 8;
pub(crate) const SYNC: u64 = 16;

// Which times to set.
pub(crate) const ATIM: u64 = 1;
pub(crate) const ATIM_NOW: u64 = 2;
pub(crate) const MTIM: u64 = 4;
pub(crate) const MTIM_NOW: u64 = 8;

// Clocks.
pub(crate) const REALTIME: u64 = 0;
pub(crate) const MONOTONIC: u64 = 1;

pub(crate) mod filetype {
    pub(crate) const UNKNOWN: u64 = 0;
    pub(crate) const CHARACTER_DEVICE: u64 = 2;
    pub(crate) const DIRECTORY: u64 = 3;
    pub(crate) const REGULAR_FILE: u64 = 4;
    pub(crate) const SOCKET_DGRAM: u64 = 5;
    pub(crate) const SOCKET_STREAM: u64 = 6;
    pub(crate) const SYMBOLIC_LINK: u64 = 7;
}

/// The little-endian number in up to eight bytes.
pub(crate) fn number(bytes: &[u8]) -> u64 {
    bytes.iter().rev().fold(0, |number, byte| number << 8 | u64::from(*byte))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Filestat {
    pub(crate) dev: u64,
    pub(crate) ino: u64,
    pub(crate) filetype: u64,
    pub(crate) nlink: u64,
    pub(crate) size: u64,
    pub(crate) atim: u64,
    pub(crate) mtim: u64,
    pub(crate) ctim: u64,
}

impl Filestat {
    pub(crate) fn decode(bytes: Vec<u8>) -> Self {
        let [dev, ino, filetype, nlink, size, atim, mtim, ctim] =
            std::array::from_fn(|index| number(&bytes[index * 8..][..8]));
        Self { dev, ino, filetype: filetype & 0xff, nlink, size, atim, mtim, ctim }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Fdstat {
    pub(crate) filetype: u64,
    pub(crate) flags: u64,
    pub(crate) base: u64,
    pub(crate) inheriting: u64,
}

impl Fdstat {
    pub(crate) fn decode(bytes: Vec<u8>) -> Self {
        let [filetype, flags, base, inheriting] =
            [0..1, 2..4, 8..16, 16..24].map(|field| number(&bytes[field]));
        Self { filetype, flags, base, inheriting }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Dirent {
    pub(crate) name: Vec<u8>,
    pub(crate) filetype: u64,
    pub(crate) ino: u64,
    pub(crate) next: u64,
}

impl Dirent {
    /// Takes an entry off the front, unless it is cut short.
    pub(crate) fn decode(bytes: &mut &[u8]) -> Option<Self> {
        let header = bytes.split_off(..24)?;
        let [next, ino, len, filetype] =
            [0..8, 8..16, 16..20, 20..21].map(|field| number(&header[field]));
        let name = bytes.split_off(..usize::try_from(len).unwrap())?.to_vec();
        Some(Self { name, filetype, ino, next })
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Subscription {
    /// A clock, and nanoseconds from now.
    After(u64, u64),
    /// A clock, and a time on it.
    At(u64, u64),
    Readable(u64),
    Writable(u64),
}

impl Subscription {
    pub(crate) fn tag(self) -> u64 {
        match self {
            Self::After(..) | Self::At(..) => 0,
            Self::Readable(_) => 1,
            Self::Writable(_) => 2,
        }
    }

    pub(crate) fn encode(self, userdata: u64) -> [u8; 48] {
        let (id, timeout, flags) = match self {
            Self::After(clock, timeout) => (clock, timeout, 0),
            Self::At(clock, timeout) => (clock, timeout, 1),
            Self::Readable(fd) | Self::Writable(fd) => (fd, 0, 0),
        };
        let words = [userdata, self.tag(), id, timeout, 0, flags].map(u64::to_le_bytes);
        words.as_flattened().try_into().unwrap()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Event {
    pub(crate) userdata: u64,
    pub(crate) error: Outcome,
    pub(crate) tag: u64,
    pub(crate) nbytes: u64,
    pub(crate) hangup: bool,
}

impl Event {
    pub(crate) fn decode(bytes: &[u8]) -> Self {
        let [userdata, error, tag, nbytes, flags] =
            [0..8, 8..10, 10..11, 16..24, 24..26].map(|field| number(&bytes[field]));
        Self { userdata, error: outcome(error), tag, nbytes, hangup: flags == 1 }
    }
}
