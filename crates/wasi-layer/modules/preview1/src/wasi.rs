//! The values of preview1 that more than one function uses.

use thinwall_abi::Errno;

use crate::Result;

/// What a descriptor may be used for.
pub(crate) mod rights {
    pub(crate) const FD_DATASYNC: u64 = 1 << 0;
    pub(crate) const FD_READ: u64 = 1 << 1;
    pub(crate) const FD_SEEK: u64 = 1 << 2;
    pub(crate) const FD_FDSTAT_SET_FLAGS: u64 = 1 << 3;
    pub(crate) const FD_SYNC: u64 = 1 << 4;
    pub(crate) const FD_TELL: u64 = 1 << 5;
    pub(crate) const FD_WRITE: u64 = 1 << 6;
    pub(crate) const FD_ADVISE: u64 = 1 << 7;
    pub(crate) const FD_ALLOCATE: u64 = 1 << 8;
    pub(crate) const PATH_CREATE_DIRECTORY: u64 = 1 << 9;
    pub(crate) const PATH_CREATE_FILE: u64 = 1 << 10;
    pub(crate) const PATH_LINK_SOURCE: u64 = 1 << 11;
    pub(crate) const PATH_LINK_TARGET: u64 = 1 << 12;
    pub(crate) const PATH_OPEN: u64 = 1 << 13;
    pub(crate) const FD_READDIR: u64 = 1 << 14;
    pub(crate) const PATH_READLINK: u64 = 1 << 15;
    pub(crate) const PATH_RENAME_SOURCE: u64 = 1 << 16;
    pub(crate) const PATH_RENAME_TARGET: u64 = 1 << 17;
    pub(crate) const PATH_FILESTAT_GET: u64 = 1 << 18;
    pub(crate) const PATH_FILESTAT_SET_SIZE: u64 = 1 << 19;
    pub(crate) const PATH_FILESTAT_SET_TIMES: u64 = 1 << 20;
    pub(crate) const FD_FILESTAT_GET: u64 = 1 << 21;
    pub(crate) const FD_FILESTAT_SET_SIZE: u64 = 1 << 22;
    pub(crate) const FD_FILESTAT_SET_TIMES: u64 = 1 << 23;
    pub(crate) const PATH_SYMLINK: u64 = 1 << 24;
    pub(crate) const PATH_REMOVE_DIRECTORY: u64 = 1 << 25;
    pub(crate) const PATH_UNLINK_FILE: u64 = 1 << 26;
    pub(crate) const POLL_FD_READWRITE: u64 = 1 << 27;
    pub(crate) const SOCK_SHUTDOWN: u64 = 1 << 28;
    pub(crate) const SOCK_ACCEPT: u64 = 1 << 29;

    pub(crate) const ALL: u64 = (1 << 30) - 1;
    pub(crate) const OF_SOCKETS: u64 = SOCK_SHUTDOWN | SOCK_ACCEPT;
    pub(crate) const OF_MOUNTS: u64 = ALL & !OF_SOCKETS;
    /// Those that mean nothing for a directory.
    pub(crate) const OF_CONTENTS: u64 =
        FD_READ | FD_WRITE | FD_SEEK | FD_TELL | FD_ALLOCATE | FD_FILESTAT_SET_SIZE;
    /// Those that mean nothing for anything else.
    pub(crate) const OF_DIRECTORIES: u64 = FD_READDIR
        | PATH_OPEN
        | PATH_READLINK
        | PATH_FILESTAT_GET
        | PATH_CREATE_DIRECTORY
        | PATH_CREATE_FILE
        | PATH_LINK_SOURCE
        | PATH_LINK_TARGET
        | PATH_RENAME_SOURCE
        | PATH_RENAME_TARGET
        | PATH_FILESTAT_SET_SIZE
        | PATH_FILESTAT_SET_TIMES
        | PATH_SYMLINK
        | PATH_REMOVE_DIRECTORY
        | PATH_UNLINK_FILE;
}

/// The flags of a descriptor.
pub(crate) mod fd_flags {
    use thinwall_abi::consts::{O_APPEND, O_DSYNC, O_NONBLOCK, O_SYNC};

    pub(crate) const APPEND: u32 = 1;
    pub(crate) const NONBLOCK: u32 = 4;

    /// By bit. On Linux, `O_RSYNC` is `O_SYNC`.
    pub(crate) const ON_LINUX: [i32; 5] = [O_APPEND, O_DSYNC, O_NONBLOCK, O_SYNC, O_SYNC];
}

/// Translates a set of flags, given Linux's flag for each bit.
#[inline]
pub(crate) fn linux_flags<const N: usize>(flags: u32, by_bit: [i32; N]) -> Result<i32> {
    if flags >> N != 0 {
        return Err(Errno::EINVAL);
    }
    let present = by_bit.iter().enumerate().filter(|(bit, _)| flags >> bit & 1 == 1);
    Ok(present.fold(0, |all, (_, flag)| all | flag))
}

/// Whether lookup flags ask for a last symlink to be followed.
pub(crate) fn follows(lookup: u32) -> Result<bool> {
    if lookup <= 1 { Ok(lookup == 1) } else { Err(Errno::EINVAL) }
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Filetype {
    /// WASI has no type for a pipe, so that is one of these.
    Unknown = 0,
    BlockDevice = 1,
    CharacterDevice = 2,
    Directory = 3,
    RegularFile = 4,
    DatagramSocket = 5,
    StreamSocket = 6,
    Symlink = 7,
}

impl Filetype {
    /// From the `d_type` of a directory entry.
    pub(crate) fn of_entry(kind: u32) -> Self {
        match kind {
            2 => Self::CharacterDevice,
            4 => Self::Directory,
            6 => Self::BlockDevice,
            8 => Self::RegularFile,
            10 => Self::Symlink,
            12 => Self::StreamSocket,
            _ => Self::Unknown,
        }
    }

    pub(crate) fn of_mode(mode: u32) -> Self {
        Self::of_entry(mode >> 12)
    }

    pub(crate) fn is_socket(self) -> bool {
        matches!(self, Self::DatagramSocket | Self::StreamSocket)
    }
}
