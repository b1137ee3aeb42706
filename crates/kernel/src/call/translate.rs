//! Turns a guest's argument into Linux's, by its [`Kind`] alone. Every route does that here.

use std::os::fd::RawFd;

use thinwall_abi::args::{RawArgs, low};
use thinwall_abi::consts::AT_FDCWD;
use thinwall_abi::{Errno, Kind, Layout};

use crate::sys::syscall::word;

/// Where Linux finds what a call's arguments refer to: in the copies of a decoded call, or, on the
/// fast path, where the guest has it.
///
/// Each pointer that is returned must be null, one that Linux refuses, or valid for the length that
/// was asked for until the syscall has returned. `index` is the argument's position, and `address`
/// its value.
pub(crate) trait Targets {
    /// The host's descriptor for one of the guest's.
    fn descriptor(&mut self, fd: i32) -> Result<RawFd, Errno>;

    /// A pointer to data, or to room for a result, in the guest's memory.
    fn in_place(&self, address: u32, len: u64) -> Result<usize, Errno>;

    /// A pointer to a struct or an array that Linux reads, and perhaps updates.
    fn structure(&self, index: usize, address: u32, len: u64) -> Result<usize, Errno>;

    /// A pointer to room for a struct, whose size the argument at position `capacity` points to.
    fn sized_out(&self, address: u32, capacity: usize) -> Result<usize, Errno>;

    /// A pointer to a string that ends in a NUL.
    fn string(&mut self, index: usize, address: u32, is_path: bool) -> Result<usize, Errno>;

    /// A pointer to an array of the host's iovecs.
    fn iovecs(&mut self, index: usize, address: u32, count: u32) -> Result<usize, Errno>;
}

/// Linux's form of the argument at `index`. With a constant `kind`, this compiles to one arm.
#[inline(always)]
pub(crate) fn translate(
    kind: &Kind,
    index: usize,
    raw: &RawArgs,
    targets: &mut impl Targets,
) -> Result<usize, Errno> {
    let unsigned = |index: usize| low(raw[index]).cast_unsigned();
    let (value, address) = (low(raw[index]), unsigned(index));
    let next = || u64::from(unsigned(index + 1));
    let array = |count: u64, item: Layout| count * u64::from(item.size());
    let nullable = |len: u64| if address == 0 { Ok(0) } else { targets.in_place(address, len) };
    match *kind {
        Kind::Unused => Ok(0),
        Kind::Int | Kind::Mode | Kind::Flags(_) | Kind::Enum(_) | Kind::Command(_) => {
            Ok(word(value))
        }
        Kind::Size => Ok(word(address)),
        Kind::Long => Ok(word(raw[index])),
        Kind::DirFd if value == AT_FDCWD => Ok(word(value)),
        Kind::Fd | Kind::DirFd => targets.descriptor(value).map(word),

        Kind::BufferIn | Kind::BufferOut => targets.in_place(address, next()),
        Kind::Futex => nullable(4),
        Kind::Out(layout) => nullable(layout.size().into()),
        Kind::ArrayOut(item) => nullable(array(next(), item)),
        Kind::CountedIn(item) | Kind::CountedOut(item) => {
            nullable(array(unsigned(index - 1).into(), item))
        }
        Kind::TaggedIn | Kind::TaggedOut => nullable(8 + next()),
        Kind::SizedOut(_) if address == 0 => Ok(0),
        Kind::SizedOut(_) => targets.sized_out(address, index + 1),

        Kind::In(layout) | Kind::InOut(layout) => {
            targets.structure(index, address, layout.size().into())
        }
        Kind::SizedIn(_) => targets.structure(index, address, next()),
        Kind::ArrayIn(item) => targets.structure(index, address, array(next(), item)),
        Kind::Path => targets.string(index, address, true),
        Kind::Text => targets.string(index, address, false),
        Kind::IovecsIn | Kind::IovecsOut => targets.iovecs(index, address, unsigned(index + 1)),

        // The other kinds mean nothing to Linux without a handler.
        _ => Err(Errno::ENOSYS),
    }
}
