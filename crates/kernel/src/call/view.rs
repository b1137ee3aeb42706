//! A call's arguments as the typed [views](thinwall_abi::args) that the table generates. The
//! kernel's handlers and users' layers read them in the same way.

use std::ffi::{CStr, OsStr};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use thinwall_abi::args::{Args, Buffers, Copied, InPlace};
use thinwall_abi::{Errno, MAX_ARGS};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::call::{ArgCopy, Call};
use crate::sys::Buffer;

impl Call<'_> {
    /// The arguments by name and type, if this is a call of `A`'s syscall.
    ///
    /// ```
    /// use thinwall_kernel::abi::{args, consts::O_CREAT};
    /// use thinwall_kernel::{Errno, Syscall, layer_fn};
    ///
    /// let no_new_logs = layer_fn([Syscall::openat], |call, next| {
    ///     if let Some(args::openat { path, flags, .. }) = call.view()
    ///         && flags & O_CREAT != 0
    ///         && call.path(path)?.extension().is_some_and(|it| it == "log")
    ///     {
    ///         return Err(Errno::EACCES);
    ///     }
    ///     next.run(call)
    /// });
    /// ```
    #[inline]
    pub fn view<A: Args>(&self) -> Option<A> {
        (self.syscall == A::SYSCALL).then(|| A::from_raw(self.raw))
    }

    /// Changes the numbers, flags and descriptors to those of `view`.
    ///
    /// # Errors
    ///
    /// `EINVAL`, with nothing changed, if the view is another syscall's, or differs in a pointer
    /// or in a [command](thinwall_abi::Kind::Command).
    pub fn set_view<A: Args>(&mut self, view: A) -> Result<(), Errno> {
        let (old, new) = (self.view::<A>().ok_or(Errno::EINVAL)?.to_raw(), view.to_raw());
        let mut changed = (0..MAX_ARGS).filter(|&index| old[index] != new[index]);
        if !changed.clone().all(|index| self.is_number(index)) {
            return Err(Errno::EINVAL);
        }
        changed.try_for_each(|index| self.set_int_at(index, new[index]))
    }

    /// The struct that an argument points to, or `None` for a null pointer. After the call has
    /// been passed on, a struct that it updates has its new contents.
    ///
    /// # Errors
    ///
    /// `EFAULT` if it could not be read.
    #[inline]
    pub fn get<T: FromBytes>(&self, arg: Copied<T>) -> Result<Option<T>, Errno> {
        let parse = |bytes| T::read_from_prefix(bytes).map(|it| it.0).map_err(|_| Errno::EINVAL);
        self.bytes(arg)?.map(parse).transpose()
    }

    /// The bytes of the array, or struct of variable size, that an argument points to. This is
    /// like [`get`](Self::get), but also fails, with another error, if the argument is too large.
    #[inline]
    pub fn bytes<T: ?Sized>(&self, arg: Copied<T>) -> Result<Option<&[u8]>, Errno> {
        self.copy_at(arg.index())
    }

    /// The path or other string that an argument points to, as the guest spells it.
    ///
    /// # Errors
    ///
    /// `EFAULT` if the pointer is null or could not be read.
    pub fn path(&self, arg: Copied<CStr>) -> Result<&Path, Errno> {
        let bytes = self.bytes(arg)?.ok_or(Errno::EFAULT)?;
        Ok(OsStr::from_bytes(bytes.strip_suffix(b"\0").ok_or(Errno::EINVAL)?).as_ref())
    }

    /// The places that the call's iovecs name, also those of a `struct msghdr`.
    ///
    /// # Errors
    ///
    /// `EFAULT` if they could not be read, and another error if they are too many.
    pub fn buffers(&self, arg: Copied<Buffers>) -> Result<&[Buffer], Errno> {
        match self.copies[arg.index()] {
            ArgCopy::Buffers => Ok(&self.storage.buffers),
            ArgCopy::Failed(errno) => Err(errno),
            _ => Err(Errno::EFAULT),
        }
    }

    /// Changes a struct that the call reads. If the call also updates the struct, the guest gets
    /// the change.
    ///
    /// # Errors
    ///
    /// As for [`set_struct`](Self::set_struct).
    pub fn set<T>(&mut self, arg: Copied<T>, value: &T) -> Result<(), Errno>
    where
        T: IntoBytes + Immutable + ?Sized,
    {
        self.set_struct_at(arg.index(), value.as_bytes())
    }

    /// Writes a result into the guest's memory, such as to answer the call.
    ///
    /// # Errors
    ///
    /// `EFAULT` if the pointer is null, or the guest could not write there either.
    #[inline]
    pub fn put<T>(&self, arg: InPlace<T>, value: &T) -> Result<(), Errno>
    where
        T: IntoBytes + Immutable + ?Sized,
    {
        self.memory.write_value(arg.address(), value)
    }

    /// Writes a result as [`put`](Self::put) does, but does nothing for a null pointer.
    #[inline]
    pub(crate) fn put_optional<T>(&self, arg: InPlace<T>, value: &T) -> Result<(), Errno>
    where
        T: IntoBytes + Immutable,
    {
        if arg.address() == 0 { Ok(()) } else { self.put(arg, value) }
    }

    /// Reads a struct as [`get`](Self::get) does, but fails with `EFAULT` for a null pointer.
    #[inline]
    pub(crate) fn required<T: FromBytes>(&self, arg: Copied<T>) -> Result<T, Errno> {
        self.get(arg)?.ok_or(Errno::EFAULT)
    }

    pub(crate) fn c_str(&self, arg: Copied<CStr>) -> Result<&CStr, Errno> {
        self.c_str_at(arg.index())
    }

    /// Where an argument's copy lies in [`CallStorage::bytes`](super::CallStorage::bytes). The
    /// range is empty for a null pointer.
    #[inline]
    pub(crate) fn range_of<T: ?Sized>(&self, arg: Copied<T>) -> Result<Range<usize>, Errno> {
        match self.copies[arg.index()] {
            ArgCopy::Bytes(span) => Ok(span.range()),
            ArgCopy::Failed(errno) => Err(errno),
            _ => Ok(0..0),
        }
    }
}
