//! A decoded argument.

use std::ffi::OsStr;
use std::fmt;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use thinwall_abi::{Kind, Layout};
use zerocopy::FromBytes;

use crate::call::{ArgCopy, Call};
use crate::sys::Buffer;

/// One argument of a [`Call`].
#[derive(Clone, Copy)]
pub struct Arg<'a> {
    call: &'a Call<'a>,
    index: usize,
}

/// What an argument holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Value<'a> {
    /// A number, a set of flags, a command, or an address that is not followed.
    Int(i64),
    /// A descriptor by the guest's number, or `AT_FDCWD`.
    Fd(i32),
    /// A path that Linux will resolve.
    Path(&'a Path),
    /// The copy of a struct, or of a string without its NUL. After the call has
    /// been passed on, a struct that it updates has its new contents.
    Bytes(&'a [u8]),
    /// A place in the guest's memory that Linux accesses directly: data, or a
    /// struct that the call only writes. It has not been checked yet.
    Buffer(Buffer),
    /// The places that an array of `struct iovec` names.
    Buffers(&'a [Buffer]),
    /// A `struct msghdr`.
    Message(Message<'a>),
    /// A null pointer.
    Null,
    /// A pointer to something that could not be read, or that is too large.
    Unreadable,
}

/// The parts of a `struct msghdr`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Message<'a> {
    /// The socket address to send to. Empty if there is none, and when receiving.
    pub name: &'a [u8],
    /// Where the data is, or goes.
    pub buffers: &'a [Buffer],
    /// The control messages to send. Empty when receiving.
    pub control: &'a [u8],
}

impl<'a> Arg<'a> {
    pub(super) fn new(call: &'a Call<'a>, index: usize) -> Self {
        Self { call, index }
    }

    /// The parameter's name.
    pub fn name(self) -> &'static str {
        self.call.syscall.param_names()[self.index]
    }

    /// The parameter's kind. Where that depends on a command, it is the kind
    /// for this call's command.
    pub fn kind(self) -> Kind {
        *self.call.kinds[self.index]
    }

    /// For a pointer, the address that the guest passed.
    pub fn address(self) -> u32 {
        self.call.u32(self.index)
    }

    /// The decoded value.
    pub fn value(self) -> Value<'a> {
        let Self { call, index } = self;
        let storage = &*call.storage;
        match (self.kind(), call.copies[index]) {
            (_, ArgCopy::Null) => Value::Null,
            (_, ArgCopy::Failed(_)) => Value::Unreadable,
            (kind, ArgCopy::Bytes(span)) => match (kind, &storage.bytes[span.range()]) {
                (Kind::Path, [path @ .., _nul]) => Value::Path(OsStr::from_bytes(path).as_ref()),
                (Kind::Text, [text @ .., _nul]) => Value::Bytes(text),
                (_, bytes) => Value::Bytes(bytes),
            },
            (Kind::MessageIn | Kind::MessageOut, ArgCopy::Buffers) => Value::Message(Message {
                name: &storage.bytes[storage.header.name_copy.range()],
                buffers: &storage.buffers,
                control: &storage.bytes[storage.header.control_copy.range()],
            }),
            (_, ArgCopy::Buffers) => Value::Buffers(&storage.buffers),
            (kind, ArgCopy::Nothing) => self.in_place(kind),
        }
    }

    /// The value of an argument that has no copy: a number, or a place in the guest's memory.
    fn in_place(self, kind: Kind) -> Value<'a> {
        let Self { call, index } = self;
        let array = |count: u32, layout: Layout| count.saturating_mul(layout.size());
        let len = match kind {
            Kind::Fd | Kind::DirFd => return Value::Fd(call.i32(index)),
            Kind::Long => return Value::Int(call.raw[index]),
            Kind::Size | Kind::Mode | Kind::Address | Kind::Implied(_) => {
                return Value::Int(call.u32(index).into());
            }
            Kind::BufferIn | Kind::BufferOut => {
                return Value::Buffer(Buffer::new(self.address(), call.u32(index + 1)));
            }
            Kind::Futex => 4,
            Kind::Out(layout) => layout.size(),
            Kind::ArrayOut(layout) => array(call.u32(index + 1), layout),
            Kind::TaggedIn | Kind::TaggedOut => call.u32(index + 1).saturating_add(8),
            Kind::CountedIn(layout) | Kind::CountedOut(layout) => {
                array(call.u32(index - 1), layout)
            }
            Kind::SizedOut(_) => {
                let capacity = call.copy_at(index + 1).ok().flatten();
                capacity.and_then(|bytes| u32::read_from_bytes(bytes).ok()).unwrap_or(0)
            }
            _ => return Value::Int(call.i32(index).into()),
        };
        match self.address() {
            0 => Value::Null,
            address => Value::Buffer(Buffer::new(address, len)),
        }
    }
}

impl fmt::Debug for Arg<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Arg").field("name", &self.name()).field("value", &self.value()).finish()
    }
}
