//! What an argument of a syscall means.

use crate::{Commands, Layout, Names};

/// The meaning of one argument, which decides how it is checked, passed to
/// Linux and printed.
///
/// Where a pointer needs a length, that is the next argument unless the kind
/// says otherwise. Address 0 is null for every pointer except a data buffer.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Kind {
    /// Ignored, and passed to Linux as 0.
    Unused,
    /// A signed 32-bit number.
    Int,
    /// An unsigned 32-bit size or count.
    Size,
    /// A signed 64-bit number.
    Long,
    /// Permission bits.
    Mode,
    /// A set of named bits.
    Flags(&'static Names),
    /// One of several named values.
    Enum(&'static Names),
    /// An address in the guest's memory that the call neither reads nor writes.
    Address,
    /// Selects an operation, and with it the kinds of the later arguments.
    Command(&'static Commands),
    /// Stands for the kind that an earlier [`Kind::Command`] selects.
    ByCommand,
    /// As [`Kind::ByCommand`], but imported as an `i64`.
    WideByCommand,

    /// A descriptor.
    Fd,
    /// The descriptor that a path is relative to, or `AT_FDCWD`.
    DirFd,
    /// A path that Linux resolves.
    Path,
    /// A string that Linux only stores, such as the target of a new symlink.
    Text,

    /// A struct that the call reads.
    In(Layout),
    /// A struct that the call writes.
    Out(Layout),
    /// A struct that the call reads and updates.
    InOut(Layout),
    /// A struct of variable size that the call reads.
    SizedIn(Layout),
    /// A struct of variable size that the call writes. The next argument points
    /// to its capacity.
    SizedOut(Layout),
    /// An array that the call reads.
    ArrayIn(Layout),
    /// An array that the call fills.
    ArrayOut(Layout),
    /// An array that the call reads in place, whose length is the previous argument.
    CountedIn(Layout),
    /// An array that the call fills, whose length is the previous argument.
    CountedOut(Layout),
    /// An array that Linux never sees: the host works out its length, and copies it.
    Implied(Layout),
    /// An array of `struct pollfd`.
    PollFds,
    /// An `fd_set`, with as many bits as the first argument says.
    FdSet,
    /// A 32-bit word that Linux accesses in place.
    Futex,

    /// Data that the call reads.
    BufferIn,
    /// Room for data that the call writes.
    BufferOut,
    /// A System V message to send: a 64-bit type, then data. The length leaves the type out.
    TaggedIn,
    /// Room for a System V message, laid out as for [`Kind::TaggedIn`].
    TaggedOut,
    /// An array of `struct iovec` with data that the call reads.
    IovecsIn,
    /// An array of `struct iovec` with room for data that the call writes.
    IovecsOut,
    /// A `struct msghdr` to send.
    MessageIn,
    /// A `struct msghdr` to receive into.
    MessageOut,
}

impl Kind {
    /// Whether the import takes this argument as an `i64`, not an `i32`.
    pub const fn is_wide(self) -> bool {
        matches!(self, Self::Long | Self::WideByCommand)
    }

    /// Whether the call reads or writes guest memory through this argument.
    pub const fn is_pointer(self) -> bool {
        !matches!(
            self,
            Self::Unused
                | Self::Int
                | Self::Size
                | Self::Long
                | Self::Mode
                | Self::Flags(_)
                | Self::Enum(_)
                | Self::Address
                | Self::Command(_)
                | Self::ByCommand
                | Self::WideByCommand
                | Self::Fd
                | Self::DirFd
        )
    }

    /// Whether the host copies what this argument points to before Linux sees it.
    #[inline]
    pub const fn is_copied(self) -> bool {
        self.is_updated()
            || matches!(
                self,
                Self::Path
                    | Self::Text
                    | Self::In(_)
                    | Self::SizedIn(_)
                    | Self::ArrayIn(_)
                    | Self::IovecsIn
                    | Self::IovecsOut
                    | Self::MessageIn
                    | Self::MessageOut
            )
    }

    /// Whether the call both reads and writes what this argument points to.
    #[inline]
    pub const fn is_updated(self) -> bool {
        matches!(self, Self::InOut(_) | Self::PollFds | Self::FdSet)
    }
}

/// The Rust type that a guest passes for each [`Kind`], under the kind's name.
#[cfg(target_arch = "wasm32")]
pub(crate) mod guest_type {
    use core::ffi::{c_char, c_void};

    pub(crate) type Unused = i32;
    pub(crate) type Int = i32;
    pub(crate) type Size = usize;
    pub(crate) type Long = i64;
    pub(crate) type Mode = u32;
    pub(crate) type Flags = i32;
    pub(crate) type Enum = i32;
    pub(crate) type Address = *mut c_void;
    pub(crate) type Command = i32;
    pub(crate) type ByCommand = usize;
    pub(crate) type WideByCommand = i64;
    pub(crate) type Fd = i32;
    pub(crate) type DirFd = i32;
    pub(crate) type Path = *const c_char;
    pub(crate) type Text = *const c_char;
    pub(crate) type In = *const c_void;
    pub(crate) type Out = *mut c_void;
    pub(crate) type InOut = *mut c_void;
    pub(crate) type SizedIn = *const c_void;
    pub(crate) type SizedOut = *mut c_void;
    pub(crate) type ArrayIn = *const c_void;
    pub(crate) type CountedIn = *const c_void;
    pub(crate) type Implied = *mut c_void;
    pub(crate) type TaggedIn = *const c_void;
    pub(crate) type TaggedOut = *mut c_void;
    pub(crate) type ArrayOut = *mut c_void;
    pub(crate) type CountedOut = *mut c_void;
    pub(crate) type PollFds = *mut c_void;
    pub(crate) type FdSet = *mut c_void;
    pub(crate) type Futex = *mut u32;
    pub(crate) type BufferIn = *const u8;
    pub(crate) type BufferOut = *mut u8;
    pub(crate) type IovecsIn = *const c_void;
    pub(crate) type IovecsOut = *const c_void;
    pub(crate) type MessageIn = *const c_void;
    pub(crate) type MessageOut = *mut c_void;
}
