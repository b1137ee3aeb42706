//! The structs that the cases exchange with Linux, and the constants that
//! Thinwall has no need to know.
//!
//! The structs are written from Linux's and WALI's definitions, not from
//! `thinwall_abi::layout`, so a wrong offset there shows as a difference.

use core::fmt;

pub(crate) use thinwall_abi::consts::*;
use thinwall_guest_rt::Arg;

pub(crate) const NULL: i64 = 0;
pub(crate) const PAGE: i64 = 4096;
pub(crate) const PATH_MAX: usize = 4096;
pub(crate) const UTIME_NOW: i64 = (1 << 30) - 1;
pub(crate) const UTIME_OMIT: i64 = (1 << 30) - 2;
pub(crate) const SIG_DFL: isize = 0;
pub(crate) const SIG_IGN: isize = if cfg!(target_arch = "wasm32") { -2 } else { 1 };

/// Seconds and nanoseconds, or seconds and microseconds.
pub(crate) type Time = [i64; 2];

pub(crate) const NO_TIME: Time = [0, 0];
pub(crate) const MILLISECOND: Time = [0, 1_000_000];

/// The set that holds one signal.
pub(crate) const fn bit(signal: i32) -> u64 {
    1 << (signal - 1)
}

/// A pointer as a struct holds it.
pub(crate) fn pointer(target: impl Arg) -> usize {
    usize::try_from(target.word().cast_unsigned()).expect("not an address")
}

/// A descriptor or a result as a struct holds it.
pub(crate) fn int(value: i64) -> i32 {
    value.try_into().expect("not an int")
}

#[repr(C)]
#[derive(Clone, Copy, Default)]
pub(crate) struct Stat {
    pub(crate) dev: u64,
    pub(crate) ino: u64,
    pub(crate) nlink: u64,
    pub(crate) mode: u32,
    pub(crate) uid: u32,
    pub(crate) gid: u32,
    pub(crate) rdev: u64,
    pub(crate) size: i64,
    pub(crate) blksize: i64,
    pub(crate) blocks: i64,
    pub(crate) atime: Time,
    pub(crate) mtime: Time,
    pub(crate) ctime: Time,
    unused: [i64; 3],
}

impl Stat {
    pub(crate) fn is_same_file(&self, other: &Self) -> bool {
        self.ino != 0 && (self.dev, self.ino) == (other.dev, other.ino)
    }
}

impl fmt::Debug for Stat {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { mode, nlink, uid, gid, rdev, size, .. } = self;
        write!(f, "{{mode {mode:#o}, links {nlink}, owner {uid}:{gid}, rdev {rdev}, size {size}}}")
    }
}

#[repr(C)]
#[derive(Clone, Copy)]
pub(crate) struct Iovec {
    base: usize,
    len: usize,
}

pub(crate) fn iovec(base: impl Arg, len: usize) -> Iovec {
    Iovec { base: pointer(base), len }
}

/// In a guest, musl pads two fields that Linux makes `size_t`.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub(crate) struct Msghdr {
    pub(crate) name: usize,
    pub(crate) name_len: u32,
    pub(crate) iov: usize,
    pub(crate) iov_len: usize,
    #[cfg(target_arch = "wasm32")]
    pub(crate) iov_padding: u32,
    pub(crate) control: usize,
    pub(crate) control_len: usize,
    #[cfg(target_arch = "wasm32")]
    pub(crate) control_padding: u32,
    pub(crate) flags: i32,
}

#[repr(C)]
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct SockaddrIn {
    pub(crate) family: u16,
    pub(crate) port: [u8; 2],
    pub(crate) address: [u8; 4],
    zero: [u8; 8],
}

/// Any free port of the loopback interface.
pub(crate) const LOOPBACK: SockaddrIn =
    SockaddrIn { family: 2, port: [0; 2], address: [127, 0, 0, 1], zero: [0; 8] };

impl fmt::Debug for SockaddrIn {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let port = if self.port == [0; 2] { "no port" } else { "a port" };
        write!(f, "{{family {}, {:?}, {port}}}", self.family, self.address)
    }
}

/// A `struct sockaddr_un`.
pub(crate) fn unix_address(path: &[u8]) -> [u8; 110] {
    let mut address = [0; 110];
    address[0] = 1;
    address[2..][..path.len()].copy_from_slice(path);
    address
}
