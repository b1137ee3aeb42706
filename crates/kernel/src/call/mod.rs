//! [`Call`]: one syscall on its way from a guest to Linux.

mod actions;
mod argument;
mod decode;
mod descriptors;
pub(crate) mod forward;
mod locate;
mod overrides;
mod timing;
pub(crate) mod translate;
mod view;

use std::any::Any;
use std::ffi::{CStr, OsStr};
use std::fmt;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

pub use argument::{Arg, Message, Value};
pub use descriptors::Descriptor;
pub(crate) use locate::Intent;
pub use locate::Lookup;
pub(crate) use overrides::CallOverrides;
use thinwall_abi::args::low;
use thinwall_abi::consts::AT_FDCWD;
use thinwall_abi::layout::PollFd;
use thinwall_abi::{Errno, Kind, MAX_ARGS, Syscall};
pub use timing::{FunctionCall, Times};
pub(crate) use timing::{Stopwatch, calibrate};

use crate::backend::ThreadKind;
use crate::exit::{Exit, StopReason};
use crate::fd::FdView;
use crate::fs::Resolver;
use crate::process::Process;
use crate::sys::guest_memory::GuestMemory;
use crate::sys::{Buffer, HostIovec};

/// A syscall with its arguments decoded, as a [`Layer`](crate::Layer) sees it.
///
/// Paths and structs have been copied out of the guest's memory, and Linux
/// gets those copies, so the guest cannot change them after a layer has looked.
/// Data buffers stay where they are.
///
/// Read the arguments of a syscall that you know through its [`view`](Self::view). For code that
/// serves many, there are [`args`](Self::args) and the methods that take a parameter's
/// [name](Syscall::param_names).
pub struct Call<'a> {
    pub(crate) syscall: Syscall,
    /// The arguments' kinds as the row has them, but with [`Kind::ByCommand`] resolved.
    pub(crate) kinds: [&'static Kind; MAX_ARGS],
    pub(crate) raw: &'a mut [i64; MAX_ARGS],
    pub(crate) copies: [ArgCopy; MAX_ARGS],
    /// The error to fail with, if decoding found that the call must not reach Linux.
    pub(crate) refusal: Option<Errno>,
    /// Whether any argument has to be written back.
    pub(crate) updates: bool,
    pub(crate) storage: &'a mut CallStorage,
    /// The memory that holds the call's data.
    pub(crate) memory: GuestMemory<'a>,
    /// The layer's memory, in a Wasm layer's call on its guest's data. Paths and structs are then
    /// copied from here, and not from `memory`.
    pub(crate) layer_memory: Option<GuestMemory<'a>>,
    pub(crate) process: &'a Process,
    pub(crate) thread: ThreadKind,
    /// Whether anything may have been put in [`CallStorage::overrides`].
    pub(crate) has_overrides: bool,
    /// Carries the call out once it has come through the layers.
    pub(crate) last_step: LastStep,
}

/// What a syscall returns.
pub(crate) type SyscallResult = Result<i64, Errno>;

/// The end of a call's route, which [`dispatch`](crate::dispatch) chooses.
pub(crate) type LastStep = fn(&mut Call<'_>) -> SyscallResult;

/// Who makes a call, with the memories that its pointers lead into.
pub enum CallOrigin<'a> {
    /// The guest.
    Guest(GuestMemory<'a>),
    /// A Wasm layer, in its own memory.
    Layer(GuestMemory<'a>),
    /// A Wasm layer, [on its guest's data](thinwall_abi::GUEST_MODULE).
    LayerForGuest {
        /// The guest's memory, which has the data.
        guest: GuestMemory<'a>,
        /// The layer's memory, which has the paths and structs.
        layer: GuestMemory<'a>,
    },
}

/// What decoding copied for one argument.
#[derive(Clone, Copy)]
pub(crate) enum ArgCopy {
    /// The argument is not of a kind that is copied.
    Nothing,
    Null,
    Bytes(Span),
    /// Iovecs, which are in [`CallStorage::buffers`]. A message also has [`CallStorage::header`].
    Buffers,
    /// The argument could not be read, or is too large.
    Failed(Errno),
}

/// A part of [`CallStorage::bytes`].
#[derive(Clone, Copy, Default)]
pub(crate) struct Span {
    start: usize,
    len: usize,
}

impl Span {
    #[inline]
    pub(crate) fn start(self) -> usize {
        self.start
    }

    #[inline]
    pub(crate) fn len(self) -> usize {
        self.len
    }

    #[inline]
    pub(crate) fn range(self) -> Range<usize> {
        self.start..self.start + self.len
    }
}

/// What is kept of a `struct msghdr`.
#[derive(Clone, Copy, Default)]
pub(crate) struct Header {
    pub(crate) name: Buffer,
    pub(crate) control: Buffer,
    /// The address of the message's iovecs.
    pub(crate) iovecs: u32,
    /// The copies of `name` and `control`, in a message to send.
    pub(crate) name_copy: Span,
    pub(crate) control_copy: Span,
}

/// A thread's working space, which grows to what its calls need and then saves
/// them from allocating.
#[derive(Default)]
pub(crate) struct CallStorage {
    /// The copies of the call's paths and structs.
    pub(crate) bytes: Vec<u8>,
    /// The call's iovecs, with the guest's addresses.
    pub(crate) buffers: Vec<Buffer>,
    pub(crate) header: Header,
    /// `buffers` with the host's addresses.
    pub(crate) iovecs: Vec<HostIovec>,
    /// Room for the list of a [`Pins`](crate::fd::Pins).
    pub(crate) pins: Vec<u32>,
    /// The entries that `ppoll` gets, with the host's descriptors.
    pub(crate) polls: Vec<PollFd>,
    /// The control messages that Linux reads or writes.
    pub(crate) ancillary: Vec<u8>,
    pub(crate) overrides: CallOverrides,
    pub(crate) stopwatch: Stopwatch,
    /// This thread's instances of hosted layers.
    pub(crate) instances: Vec<Box<dyn Any + Send>>,
    /// The storage for the calls that a hosted layer makes. It is taken out for the length of each.
    pub(crate) nested: Option<Box<Self>>,
}

impl Call<'_> {
    /// Which syscall this is. It is never a legacy one, and every way of opening a file
    /// arrives as `openat`.
    #[inline]
    pub fn syscall(&self) -> Syscall {
        self.syscall
    }

    /// The arguments, in order.
    pub fn args(&self) -> impl Iterator<Item = Arg<'_>> {
        (0..self.syscall.kinds().len()).map(|index| Arg::new(self, index))
    }

    /// The argument with this name.
    pub fn arg(&self, name: &str) -> Option<Arg<'_>> {
        self.position(name).ok().map(|index| Arg::new(self, index))
    }

    /// The argument with this name, if it is a number, a set of flags or a descriptor.
    pub fn int(&self, name: &str) -> Option<i64> {
        match self.arg(name)?.value() {
            Value::Int(value) => Some(value),
            Value::Fd(fd) => Some(fd.into()),
            _ => None,
        }
    }

    /// The paths as the guest spells them, in order. Most calls have one or none.
    /// To judge where one leads, [`locate`](Self::locate) it.
    pub fn paths(&self) -> impl Iterator<Item = &Path> {
        self.args().filter_map(|arg| match arg.value() {
            Value::Path(path) => Some(path),
            _ => None,
        })
    }

    /// Changes an argument that is a number, a set of flags or a descriptor.
    ///
    /// # Errors
    ///
    /// `EINVAL` if the call has no such argument, or if it is a
    /// [command](Kind::Command), on which the meaning of the others depends.
    pub fn set_int(&mut self, name: &str, value: i64) -> Result<(), Errno> {
        self.set_int_at(self.position(name)?, value)
    }

    /// Changes an argument that is a path or another string.
    ///
    /// # Errors
    ///
    /// `EINVAL` if the call has no such argument, or if `path` contains a NUL.
    pub fn set_path(&mut self, name: &str, path: impl AsRef<OsStr>) -> Result<(), Errno> {
        let index = self.position(name)?;
        let path = path.as_ref().as_bytes();
        if !matches!(self.kinds[index], Kind::Path | Kind::Text) || path.contains(&0) {
            return Err(Errno::EINVAL);
        }
        self.supply(index, &[path, b"\0"].concat());
        self.storage.overrides.located[index] = None;
        Ok(())
    }

    /// Changes an argument that is a struct which the call reads or updates.
    ///
    /// # Errors
    ///
    /// `EINVAL` if the call has no such argument, or if `bytes` has the wrong
    /// size. For a struct of variable size, the argument that gives its length changes too.
    pub fn set_struct(&mut self, name: &str, bytes: &[u8]) -> Result<(), Errno> {
        self.set_struct_at(self.position(name)?, bytes)
    }

    /// Changes the socket address that the call passes in, as an argument or as the name of a
    /// [`Message`].
    ///
    /// # Errors
    ///
    /// `EINVAL` if the call takes none, or if it sends a message that has no name.
    pub fn set_address(&mut self, address: &[u8]) -> Result<(), Errno> {
        if self.syscall != Syscall::sendmsg {
            return self.set_struct("addr", address);
        }
        let has_name = matches!(self.copies[1], ArgCopy::Buffers)
            && !self.storage.header.name_copy.range().is_empty();
        let len = u32::try_from(address.len()).ok().filter(|_| has_name).ok_or(Errno::EINVAL)?;
        let span = self.keep(address);
        let header = &mut self.storage.header;
        (header.name, header.name_copy) = (Buffer::new(header.name.address(), len), span);
        Ok(())
    }

    /// Copies from the guest's memory, such as from a [`Buffer`]. If a
    /// Wasm layer makes the call, this is whichever memory
    /// holds the call's buffers.
    ///
    /// # Errors
    ///
    /// `EFAULT` if the guest could not read all of it either.
    pub fn read_memory(&self, address: u32, into: &mut [u8]) -> Result<(), Errno> {
        self.memory.read(address, into)
    }

    /// Copies into the guest's memory, such as to answer a call.
    ///
    /// # Errors
    ///
    /// `EFAULT` if the guest could not write all of it either.
    pub fn write_memory(&mut self, address: u32, from: &[u8]) -> Result<(), Errno> {
        self.memory.write(address, from)
    }

    /// How the guest ended, if it has. It will not see this call's result then.
    #[inline]
    pub fn exit(&self) -> Option<Exit> {
        match self.process.stop.check() {
            Err(StopReason::Exit(exit)) => Some(exit),
            _ => None,
        }
    }
}

/// The methods that the kernel itself uses. Code that serves any row finds arguments by position.
impl<'a> Call<'a> {
    /// A call whose arguments are not decoded yet.
    #[inline(always)]
    pub(crate) fn new(
        syscall: Syscall,
        raw: &'a mut [i64; MAX_ARGS],
        process: &'a Process,
        thread: ThreadKind,
        storage: &'a mut CallStorage,
        origin: CallOrigin<'a>,
        last_step: LastStep,
    ) -> Self {
        let (memory, layer_memory) = match origin {
            CallOrigin::Guest(memory) | CallOrigin::Layer(memory) => (memory, None),
            CallOrigin::LayerForGuest { guest, layer } => (guest, Some(layer)),
        };
        Self {
            syscall,
            kinds: [&Kind::Unused; MAX_ARGS],
            raw,
            copies: [ArgCopy::Nothing; MAX_ARGS],
            refusal: None,
            updates: false,
            storage,
            memory,
            layer_memory,
            process,
            thread,
            has_overrides: false,
            last_step,
        }
    }

    /// The guest's descriptors as this call sees them.
    #[inline]
    pub(crate) fn fds(&self) -> FdView<'a, '_> {
        self.process.fds.view(&self.storage.overrides.held)
    }

    /// The resolver that opens this call's paths.
    pub(crate) fn resolver(&self) -> Resolver<'a, '_> {
        self.process.resolver(self.fds())
    }

    /// The descriptor that the path at this position is relative to.
    pub(crate) fn directory_of(&self, index: usize) -> i32 {
        let has_dirfd = index > 0 && matches!(self.kinds[index - 1], Kind::DirFd);
        if has_dirfd { self.i32(index - 1) } else { AT_FDCWD }
    }

    fn position(&self, name: &str) -> Result<usize, Errno> {
        self.syscall.param_names().iter().position(|own| *own == name).ok_or(Errno::EINVAL)
    }

    /// The memory that paths and structs are copied from.
    #[inline]
    pub(crate) fn callers_memory(&self) -> &GuestMemory<'_> {
        self.layer_memory.as_ref().unwrap_or(&self.memory)
    }

    #[inline]
    pub(crate) fn i32(&self, index: usize) -> i32 {
        low(self.raw[index])
    }

    #[inline]
    pub(crate) fn u32(&self, index: usize) -> u32 {
        self.i32(index).cast_unsigned()
    }

    /// The copy of an argument, or `None` if that is null.
    #[inline]
    pub(crate) fn copy_at(&self, index: usize) -> Result<Option<&[u8]>, Errno> {
        match self.copies[index] {
            ArgCopy::Bytes(span) => Ok(Some(&self.storage.bytes[span.range()])),
            ArgCopy::Failed(errno) => Err(errno),
            _ => Ok(None),
        }
    }

    pub(crate) fn c_str_at(&self, index: usize) -> Result<&CStr, Errno> {
        let bytes = self.copy_at(index)?.ok_or(Errno::EFAULT)?;
        CStr::from_bytes_until_nul(bytes).map_err(|_| Errno::EINVAL)
    }

    /// Whether an argument is neither a pointer nor a command, and so can change without changing
    /// the meaning of another.
    fn is_number(&self, index: usize) -> bool {
        !self.kinds[index].is_pointer() && !matches!(self.kinds[index], Kind::Command(_))
    }

    fn set_int_at(&mut self, index: usize, value: i64) -> Result<(), Errno> {
        if !self.is_number(index) {
            return Err(Errno::EINVAL);
        }
        self.raw[index] = value;
        if let Kind::DirFd = self.kinds[index] {
            self.storage.overrides.located[index + 1] = None;
        }
        Ok(())
    }

    fn set_struct_at(&mut self, index: usize, bytes: &[u8]) -> Result<(), Errno> {
        match (self.kinds[index], self.copies[index]) {
            (Kind::In(layout) | Kind::InOut(layout), _)
                if layout.size() as usize == bytes.len() => {}
            (Kind::PollFds | Kind::FdSet, ArgCopy::Bytes(span)) if span.len == bytes.len() => {}
            (Kind::SizedIn(_), _) => {
                self.raw[index + 1] = u32::try_from(bytes.len()).map_err(|_| Errno::EINVAL)?.into();
            }
            _ => return Err(Errno::EINVAL),
        }
        self.supply(index, bytes);
        Ok(())
    }

    /// Makes `bytes` the copy of an argument.
    #[inline]
    pub(crate) fn supply(&mut self, index: usize, bytes: &[u8]) {
        self.copies[index] = ArgCopy::Bytes(self.keep(bytes));
    }

    /// Appends to [`CallStorage::bytes`].
    fn keep(&mut self, bytes: &[u8]) -> Span {
        let span = Span { start: self.storage.bytes.len(), len: bytes.len() };
        self.storage.bytes.extend_from_slice(bytes);
        span
    }
}

impl fmt::Debug for Call<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut call = f.debug_struct(self.syscall.name());
        for arg in self.args() {
            call.field(arg.name(), &arg.value());
        }
        call.finish()
    }
}
