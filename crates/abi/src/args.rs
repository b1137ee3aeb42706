//! The arguments of each syscall as a struct, generated from its row in the table.
//!
//! A number, a set of flags or a descriptor is a plain integer. A pointer is a handle, [`Copied`]
//! or [`InPlace`], whose type says what it points to. The host's `Call` follows it.
//!
//! ```
//! use thinwall_abi::args::{self, Args};
//!
//! let write = args::write::from_raw(&[1, 0x100, 5, 0, 0, 0]);
//! assert_eq!((write.fd, write.buf.address(), write.count), (1, 0x100, 5));
//! ```

use core::fmt;
use core::marker::PhantomData;

pub use crate::table::views::*;
use crate::{MAX_ARGS, Syscall};

/// The arguments of a call as its import got them, with zeroes for those that it lacks.
pub type RawArgs = [i64; MAX_ARGS];

/// The arguments of one syscall. It is implemented by the structs of this module alone.
pub trait Args: Copy + 'static {
    /// That syscall.
    const SYSCALL: Syscall;

    /// Gives the arguments their names and types.
    fn from_raw(raw: &RawArgs) -> Self;

    /// The reverse of [`from_raw`](Self::from_raw).
    fn to_raw(self) -> RawArgs;
}

/// Code that is compiled anew for each syscall; see [`Syscall::visit`].
pub trait Visitor {
    /// What it returns.
    type Output;

    /// Is called with the struct for the syscall's arguments.
    fn visit<A: Args>(self) -> Self::Output;
}

/// The type of a field of those structs.
pub(crate) trait Field {
    fn from_raw(index: usize, raw: i64) -> Self;

    fn to_raw(self) -> i64;
}

/// The value of a 32-bit argument. Like Linux, this ignores the high bits.
#[inline]
#[expect(clippy::cast_possible_truncation, reason = "that is its purpose")]
pub const fn low(raw: i64) -> i32 {
    raw as i32
}

macro_rules! numbers {
    ($($ty:ty: $convert:expr;)*) => {$(
        impl Field for $ty {
            #[inline]
            fn from_raw(_: usize, raw: i64) -> Self {
                $convert(raw)
            }

            #[inline]
            fn to_raw(self) -> i64 {
                self.into()
            }
        }
    )*};
}

numbers! {
    i32: low;
    u32: |raw| low(raw).cast_unsigned();
    i64: core::convert::identity;
}

macro_rules! pointers {
    ($($(#[$doc:meta])* $name:ident)*) => {$(
        $(#[$doc])*
        pub struct $name<T: ?Sized> {
            index: usize,
            address: u32,
            target: PhantomData<fn(&T)>,
        }

        impl<T: ?Sized> $name<T> {
            /// The address that the guest passed. For any but a data buffer, 0 is null.
            pub fn address(self) -> u32 {
                self.address
            }

            /// The position of the argument.
            pub fn index(self) -> usize {
                self.index
            }
        }

        impl<T: ?Sized> Field for $name<T> {
            #[inline]
            fn from_raw(index: usize, raw: i64) -> Self {
                Self { index, address: low(raw).cast_unsigned(), target: PhantomData }
            }

            #[inline]
            fn to_raw(self) -> i64 {
                self.address.into()
            }
        }

        impl<T: ?Sized> Clone for $name<T> {
            fn clone(&self) -> Self {
                *self
            }
        }

        impl<T: ?Sized> Copy for $name<T> {}

        impl<T: ?Sized> fmt::Debug for $name<T> {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                write!(f, "{:#x}", self.address)
            }
        }
    )*};
}

pointers! {
    /// Points to a path, or to a struct that the call reads. The host copies that once, so layers
    /// and Linux see the same.
    Copied
    /// Points to data, or to a struct that the call only writes. That stays in the guest's memory.
    InPlace
}

/// The target of a pointer that leads to further buffers: iovecs, or a `struct msghdr`.
#[derive(Debug)]
pub enum Buffers {}

/// An argument whose type depends on the call's command, such as the last of `fcntl`.
#[derive(Clone, Copy, Debug)]
pub struct ByCommand {
    index: usize,
    raw: i64,
}

impl ByCommand {
    /// For a command that takes a number.
    pub fn int(self) -> i32 {
        low(self.raw)
    }

    /// For a command that reads a `T`.
    pub fn copied<T: ?Sized>(self) -> Copied<T> {
        Field::from_raw(self.index, self.raw)
    }

    /// For a command that writes a `T`.
    pub fn in_place<T: ?Sized>(self) -> InPlace<T> {
        Field::from_raw(self.index, self.raw)
    }
}

impl Field for ByCommand {
    #[inline]
    fn from_raw(index: usize, raw: i64) -> Self {
        Self { index, raw }
    }

    #[inline]
    fn to_raw(self) -> i64 {
        self.raw
    }
}

/// The type of the field for each [`Kind`](crate::Kind).
macro_rules! field_type {
    (Unused) => { i32 };
    (Int) => { i32 };
    (Flags $names:ident) => { i32 };
    (Enum $names:ident) => { i32 };
    (Command $commands:ident) => { i32 };
    (Fd) => { i32 };
    (DirFd) => { i32 };
    (Size) => { u32 };
    (Mode) => { u32 };
    (Address) => { u32 };
    (Long) => { i64 };
    (ByCommand) => { ByCommand };
    (WideByCommand) => { ByCommand };
    (Path) => { Copied<core::ffi::CStr> };
    (Text) => { Copied<core::ffi::CStr> };
    (In $ty:ident) => { Copied<layout::$ty> };
    (InOut $ty:ident) => { Copied<layout::$ty> };
    (SizedIn $ty:ident) => { Copied<[u8]> };
    (FdSet) => { Copied<[u8]> };
    (ArrayIn $ty:ident) => { Copied<[layout::$ty]> };
    (PollFds) => { Copied<[layout::PollFd]> };
    (IovecsIn) => { Copied<Buffers> };
    (IovecsOut) => { Copied<Buffers> };
    (MessageIn) => { Copied<Buffers> };
    (MessageOut) => { Copied<Buffers> };
    (Out $ty:ident) => { InPlace<layout::$ty> };
    (Futex) => { InPlace<u32> };
    (ArrayOut $ty:ident) => { InPlace<[layout::$ty]> };
    (CountedIn $ty:ident) => { InPlace<[layout::$ty]> };
    (CountedOut $ty:ident) => { InPlace<[layout::$ty]> };
    (Implied $ty:ident) => { InPlace<[layout::$ty]> };
    (SizedOut $ty:ident) => { InPlace<[u8]> };
    (BufferIn) => { InPlace<[u8]> };
    (BufferOut) => { InPlace<[u8]> };
    (TaggedIn) => { InPlace<[u8]> };
    (TaggedOut) => { InPlace<[u8]> };
}

/// Defines the struct for one row.
macro_rules! view {
    ($name:ident($($param:ident: $kind:ident $($detail:ident)?),*)) => {
        #[doc = concat!("The arguments of [`Syscall::", stringify!($name), "`].")]
        #[derive(Clone, Copy, Debug)]
        pub struct $name {$(
            #[doc = concat!("A [`Kind::", stringify!($kind), "`](crate::Kind).")]
            pub $param: $crate::args::field_type!($kind $($detail)?),
        )*}

        impl Args for $name {
            const SYSCALL: Syscall = Syscall::$name;

            #[inline(always)]
            fn from_raw(raw: &RawArgs) -> Self {
                let mut _indices = 0..raw.len();
                Self {$($param: {
                    let index = _indices.next().expect("a row has at most six parameters");
                    Field::from_raw(index, raw[index])
                }),*}
            }

            #[inline(always)]
            fn to_raw(self) -> RawArgs {
                let (given, mut raw): (&[i64], _) = (&[$(self.$param.to_raw()),*], RawArgs::default());
                raw[..given.len()].copy_from_slice(given);
                raw
            }
        }
    };
}

pub(crate) use field_type;
pub(crate) use view;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_view_keeps_each_argument_in_its_place() {
        struct RoundTrip;

        impl Visitor for RoundTrip {
            type Output = (Syscall, RawArgs);

            fn visit<A: Args>(self) -> Self::Output {
                (A::SYSCALL, A::from_raw(&[1, 2, 3, 4, 5, 6]).to_raw())
            }
        }

        for &syscall in Syscall::ALL {
            let mut expected = [1, 2, 3, 4, 5, 6];
            expected[syscall.kinds().len()..].fill(0);
            assert_eq!(syscall.visit(RoundTrip), syscall.is_typed().then_some((syscall, expected)));
        }
    }
}
