//! Copies a call's arguments out of the guest, and its updates back in.
//!
//! Decoding never fails. It notes what it could not read and leaves the verdict
//! to Linux, so that layers see every call and errors come in Linux's order.

use thinwall_abi::layout::{Iovec, Msghdr, PollFd};
use thinwall_abi::{Errno, Kind, Layout, MAX_ARGS, Syscall};
use zerocopy::FromBytes;

use crate::backend::ThreadKind;
use crate::call::{ArgCopy, Call, Header, Span};
use crate::sys::Buffer;
use crate::sys::PATH_MAX;

/// Linux's `UIO_MAXIOV`.
pub(super) const MAX_IOVECS: u32 = 1024;

/// The most that is copied of a struct of variable size. None that the table lists is larger.
const MAX_SIZED: u32 = 4096;

/// Linux's default limit on the control messages of one call, `optmem_max`.
const MAX_ANCILLARY: u32 = 128 << 10;

impl Call<'_> {
    /// Makes this a call of `syscall` with the arguments in `self.raw`.
    pub(crate) fn decode(&mut self, syscall: Syscall) {
        self.syscall = syscall;
        self.storage.bytes.clear();
        let mut selected: &[Kind] = &[];
        for (index, mut kind) in syscall.kinds().iter().enumerate().take(MAX_ARGS) {
            if let Kind::ByCommand | Kind::WideByCommand = kind {
                kind = selected.split_off_first().unwrap_or(&Kind::Unused);
            }
            self.kinds[index] = kind;
            match kind {
                Kind::Command(commands) => match commands.find(self.i32(index)) {
                    Some(command) => {
                        selected = command.kinds();
                        self.refusal = command.refused();
                    }
                    None => self.refusal = Some(commands.unknown()),
                },
                _ if kind.is_copied() => {
                    self.updates |= kind.is_updated();
                    self.copies[index] = self.copy(index, kind).unwrap_or_else(ArgCopy::Failed);
                }
                _ => {}
            }
        }
    }

    /// Copies the iovecs of a call such as `readv`, which is all the decoding that it needs.
    #[inline(always)]
    pub(crate) fn decode_iovecs(&mut self) {
        self.storage.bytes.clear();
        self.copies[1] = self
            .copy_iovecs(self.u32(1), self.u32(2), Errno::EINVAL)
            .unwrap_or_else(ArgCopy::Failed);
    }

    /// Copies what the argument at this position points to.
    fn copy(&mut self, index: usize, kind: &Kind) -> Result<ArgCopy, Errno> {
        let address = self.u32(index);
        let len = match *kind {
            Kind::IovecsIn | Kind::IovecsOut => {
                return self.copy_iovecs(address, self.u32(index + 1), Errno::EINVAL);
            }
            Kind::PollFds => match u32::try_from(self.raw[index + 1] & 0xffff_ffff) {
                Ok(0) => return self.copy_bytes(0, 0).map(ArgCopy::Bytes),
                Ok(count) if count <= self.process.fds.limit() => {
                    count as usize * size_of::<PollFd>()
                }
                _ => return Err(Errno::EINVAL),
            },
            _ if address == 0 => return Ok(ArgCopy::Null),
            Kind::MessageIn => return self.copy_message(address, true),
            Kind::MessageOut => return self.copy_message(address, false),
            Kind::Path | Kind::Text => return self.copy_string(address, PATH_MAX, 0),
            Kind::In(name @ Layout::ThreadName) => {
                return self.copy_string(address, name.size() as usize - 1, name.size() as usize);
            }
            Kind::In(first @ Layout::SchedAttr) => {
                let size = Some(self.callers_memory().read_value::<u32>(address)?)
                    .filter(|size| *size <= MAX_SIZED);
                size.unwrap_or(0).max(first.size()) as usize
            }
            Kind::ArrayIn(_) if self.u32(index + 1) > MAX_SIZED => return Err(Errno::E2BIG),
            Kind::ArrayIn(item) => (self.u32(index + 1) * item.size()) as usize,
            Kind::In(layout) | Kind::InOut(layout) => layout.size() as usize,
            // Linux ignores what follows the value of a socket option.
            Kind::SizedIn(Layout::Byte) if self.i32(index + 1) > MAX_SIZED.cast_signed() => {
                self.raw[index + 1] = MAX_SIZED.into();
                MAX_SIZED as usize
            }
            Kind::SizedIn(_) if self.u32(index + 1) > MAX_SIZED => return Err(Errno::EINVAL),
            Kind::SizedIn(_) => self.u32(index + 1) as usize,
            // Linux reads no further than its table of descriptors reaches.
            Kind::FdSet => {
                (self.u32(0) as usize).min(self.process.fds.table_size()).div_ceil(64) * 8
            }
            _ => return Ok(ArgCopy::Nothing),
        };
        self.copy_bytes(address, len).map(ArgCopy::Bytes)
    }

    /// Copies at most `limit` bytes and a NUL, and pads them to `least`.
    fn copy_string(&mut self, address: u32, limit: usize, least: usize) -> Result<ArgCopy, Errno> {
        let bytes = &mut self.storage.bytes;
        let start = bytes.len();
        self.layer_memory.as_ref().unwrap_or(&self.memory).append_string(address, limit, bytes)?;
        bytes.resize(bytes.len().max(start + least), 0);
        Ok(ArgCopy::Bytes(Span { start, len: bytes.len() - start }))
    }

    #[inline]
    pub(crate) fn copy_bytes(&mut self, address: u32, len: usize) -> Result<Span, Errno> {
        let start = self.storage.bytes.len();
        let memory = self.layer_memory.as_ref().unwrap_or(&self.memory);
        match (address, len) {
            (_, 0) => {}
            (0, _) => return Err(Errno::EFAULT),
            _ => memory.append(address, len, &mut self.storage.bytes)?,
        }
        Ok(Span { start, len })
    }

    /// Copies an array of iovecs into `storage.buffers`. `too_many` is the error for a long one.
    #[inline]
    fn copy_iovecs(&mut self, address: u32, count: u32, too_many: Errno) -> Result<ArgCopy, Errno> {
        if count > MAX_IOVECS {
            return Err(too_many);
        }
        let span =
            Span { start: self.storage.bytes.len(), len: count as usize * size_of::<Iovec>() };
        match address {
            _ if count == 0 => {}
            // In a layer's call on its guest's data, 0 is an address like any other. It is for the
            // layer to refuse it.
            0 if self.layer_memory.is_none() => return Err(Errno::EFAULT),
            _ => self.memory.append(address, span.len, &mut self.storage.bytes)?,
        }
        let iovecs =
            <[Iovec]>::ref_from_bytes(&self.storage.bytes[span.range()]).unwrap_or_default();
        self.storage.buffers.clear();
        self.storage
            .buffers
            .extend(iovecs.iter().map(|iov| Buffer::new(iov.iov_base, iov.iov_len)));
        // To a 32-bit Linux such a length is negative. A memory can be large enough for it, though.
        let is_negative = |it: &Buffer| {
            it.len().cast_signed() < 0
                && self.memory.inside(it.address(), it.len().into()).is_none()
        };
        // A linked layer passes on the lengths of its own API, and WASI's have no sign.
        if self.storage.buffers.iter().any(is_negative) && self.thread != ThreadKind::Borrowed {
            return Err(Errno::EINVAL);
        }
        Ok(ArgCopy::Buffers)
    }

    /// Copies a `struct msghdr` and its iovecs, and when `sending`, its name and control messages.
    fn copy_message(&mut self, address: u32, sending: bool) -> Result<ArgCopy, Errno> {
        let raw: Msghdr = self.callers_memory().read_value(address)?;
        let name_len = match raw.msg_name {
            0 => 0,
            _ => u32::try_from(raw.msg_namelen.cast_signed()).map_err(|_| Errno::EINVAL)?,
        };
        let control_len = raw.msg_controllen;
        let mut header = Header {
            name: Buffer::new(raw.msg_name, name_len.min(Layout::Sockaddr.size())),
            control: Buffer::new(raw.msg_control, control_len.min(MAX_ANCILLARY)),
            iovecs: raw.msg_iov,
            ..Header::default()
        };
        if sending {
            header.name_copy =
                self.copy_bytes(header.name.address(), header.name.len() as usize)?;
        }
        self.copy_iovecs(raw.msg_iov, raw.msg_iovlen, Errno::EMSGSIZE)?;
        if sending && control_len > MAX_ANCILLARY {
            return Err(Errno::ENOBUFS);
        } else if sending {
            header.control_copy =
                self.copy_bytes(header.control.address(), control_len as usize)?;
        }
        self.storage.header = header;
        Ok(ArgCopy::Buffers)
    }

    /// Copies the structs that the call updates back to the guest, as Linux or a layer left them.
    pub(crate) fn write_back(&self) -> Result<(), Errno> {
        for index in 0..self.syscall.kinds().len() {
            if let ArgCopy::Bytes(span @ Span { len: 1.., .. }) = self.copies[index]
                && self.kinds[index].is_updated()
            {
                let written = match self.u32(index) {
                    0 => Ok(()),
                    address => {
                        self.callers_memory().write(address, &self.storage.bytes[span.range()])
                    }
                };
                // Linux allows a timeout in memory that cannot be written.
                if !matches!(self.kinds[index], Kind::InOut(Layout::Timespec)) {
                    written?;
                }
            }
        }
        Ok(())
    }
}
