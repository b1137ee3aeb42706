//! The values of `wasi:filesystem/types`, and what they are on Linux.

use thinwall_abi::Errno;
use thinwall_wasi_common::sys::linux::{Stat, Timespec};

use crate::canon::lift::{self, Lift};
use crate::canon::lower::lower_as;
use crate::clocks::Datetime;

/// `descriptor-flags`.
pub(super) mod flags {
    pub(crate) const READ: u8 = 1 << 0;
    pub(crate) const WRITE: u8 = 1 << 1;
    pub(crate) const FILE_INTEGRITY_SYNC: u8 = 1 << 2;
    pub(crate) const DATA_INTEGRITY_SYNC: u8 = 1 << 3;
    pub(crate) const REQUESTED_WRITE_SYNC: u8 = 1 << 4;
    pub(crate) const MUTATE_DIRECTORY: u8 = 1 << 5;
    pub(crate) const ALL: u8 = (1 << 6) - 1;
}

/// `error-code`. It stays Linux's error until it is lowered.
#[derive(Clone, Copy)]
pub(crate) struct ErrorCode(Errno);

impl From<Errno> for ErrorCode {
    fn from(errno: Errno) -> Self {
        Self(errno)
    }
}

impl ErrorCode {
    /// An error that WASI has no name for is `io`.
    #[inline(never)]
    fn number(self) -> u8 {
        const IO: u8 = 13;
        #[rustfmt::skip]
        static IN_ORDER: [Errno; 37] = [
            Errno::EACCES, Errno::EAGAIN, Errno::EALREADY, Errno::EBADF, Errno::EBUSY,
            Errno::EDEADLK, Errno::EDQUOT, Errno::EEXIST, Errno::EFBIG, Errno::EILSEQ,
            Errno::EINPROGRESS, Errno::EINTR, Errno::EINVAL, Errno::EIO, Errno::EISDIR,
            Errno::ELOOP, Errno::EMLINK, Errno::EMSGSIZE, Errno::ENAMETOOLONG, Errno::ENODEV,
            Errno::ENOENT, Errno::ENOLCK, Errno::ENOMEM, Errno::ENOSPC, Errno::ENOTDIR,
            Errno::ENOTEMPTY, Errno::ENOTRECOVERABLE, Errno::EOPNOTSUPP, Errno::ENOTTY,
            Errno::ENXIO, Errno::EOVERFLOW, Errno::EPERM, Errno::EPIPE, Errno::EROFS,
            Errno::ESPIPE, Errno::ETXTBSY, Errno::EXDEV,
        ];

        (0..).zip(&IN_ORDER).find(|(_, errno)| **errno == self.0).map_or(IO, |(number, _)| number)
    }
}

lower_as!(ErrorCode => u8, |code| code.number());

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum DescriptorType {
    Unknown,
    BlockDevice,
    CharacterDevice,
    Directory,
    Fifo,
    SymbolicLink,
    RegularFile,
    Socket,
}

impl DescriptorType {
    /// From the `d_type` of a directory entry.
    pub(super) fn of_entry(kind: u32) -> Self {
        match kind {
            1 => Self::Fifo,
            2 => Self::CharacterDevice,
            4 => Self::Directory,
            6 => Self::BlockDevice,
            8 => Self::RegularFile,
            10 => Self::SymbolicLink,
            12 => Self::Socket,
            _ => Self::Unknown,
        }
    }

    pub(super) fn of(stat: &Stat) -> Self {
        Self::of_entry(stat.mode >> 12)
    }
}

lower_as!(DescriptorType => u8, |kind| kind as u8);

/// The type, the number of links, the size, and the times of access, modification and change.
pub(crate) type DescriptorStat = (DescriptorType, u64, u64, [Option<Datetime>; 3]);

#[inline(always)]
pub(super) fn descriptor_stat(stat: &Stat) -> DescriptorStat {
    let times = [stat.accessed.parts(), stat.modified.parts(), stat.changed.parts()];
    (DescriptorType::of(stat), stat.links, stat.size, times)
}

/// C libraries take the first half for the inode and have no device. So that half depends on both,
/// and stays the same when the file is changed.
pub(super) fn metadata_hash(stat: &Stat) -> [u64; 2] {
    /// Any large odd number spreads the devices' small numbers.
    const SPREAD: u64 = 0x9e37_79b9_7f4a_7c15;

    [stat.inode ^ stat.device.wrapping_mul(SPREAD), stat.device]
}

/// `new-timestamp`. It is an error if Linux cannot express the time.
pub(crate) struct NewTimestamp(Result<Timespec, Errno>);

impl Lift<(u32, u64, u32)> for NewTimestamp {
    fn lift((case, seconds, nanos): (u32, u64, u32)) -> Self {
        let cases = [Ok(Timespec::OMIT), Ok(Timespec::NOW), Timespec::new(seconds, nanos)];
        Self(lift::case("new-timestamp", &cases, case))
    }
}

/// The argument of `utimensat`.
pub(super) fn times(
    accessed: NewTimestamp,
    modified: NewTimestamp,
) -> Result<[Timespec; 2], Errno> {
    Ok([accessed.0?, modified.0?])
}
