//! Puts the copies of a call's paths and structs in a layer's memory, and takes its updates back.
//!
//! The layer then has the arguments in the form in which `wali.guest` takes them.

use std::mem::offset_of;

use thinwall_abi::args::{Args, RawArgs, low};
use thinwall_abi::layout::{Msghdr, Sigset, SigsetRef};
use thinwall_abi::{Errno, Kind, Layout, MAX_ARGS, args};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

use crate::call::{ArgCopy, Call, CallStorage, Span};
use crate::dispatch::HostedCall;
use crate::sys::Buffer;
use crate::sys::guest_memory::GuestMemory;

/// The address that the layer gets for something that could not be read. Nothing fits there.
const UNREADABLE: u32 = u32::MAX;

/// Pages that the host has added to a hosted layer's memory, to hold a call's paths and structs.
#[derive(Default)]
pub struct StagingArea {
    start: u32,
    len: usize,
    /// The bytes that are to be written at `start`.
    staged: Vec<u8>,
}

impl StagingArea {
    /// Copies the call's paths and structs into the layer's memory, and returns the arguments for
    /// the layer. Returns `None` if that memory has no room.
    pub fn fill(
        &mut self,
        memory: &mut GuestMemory<'_>,
        hosted: &HostedCall<'_, '_>,
    ) -> Option<RawArgs> {
        let mut raw = self.stage(hosted.call);
        if self.staged.len() > self.len {
            let len = self.staged.len().next_power_of_two().max(64 << 10);
            // Address 0 would be taken for a null pointer.
            let added = memory.grow(len as u64 + 8)?;
            (self.start, self.len) = (u32::try_from(added.start + 8).ok()?, len);
            raw = self.stage(hosted.call);
        }
        memory.write(self.start, &self.staged).ok().map(|()| raw)
    }

    /// Lays out the call's copies in `staged`, and returns arguments that point to them.
    fn stage(&mut self, call: &Call<'_>) -> [i64; MAX_ARGS] {
        self.staged.clear();
        std::array::from_fn(|index| match (call.kinds[index], call.copies[index]) {
            (_, ArgCopy::Failed(_)) => UNREADABLE.into(),
            (Kind::IovecsIn | Kind::IovecsOut, _) | (_, ArgCopy::Nothing) => call.raw[index],
            (_, ArgCopy::Null) => 0,
            (kind, ArgCopy::Buffers) => self.message(call, matches!(kind, Kind::MessageIn)).into(),
            (Kind::In(Layout::SigsetRef), ArgCopy::Bytes(span)) => {
                let bytes = &call.storage.bytes[span.range()];
                let mut outer = SigsetRef::read_from_bytes(bytes).expect("it was copied whole");
                if outer.ss != 0 {
                    let set = call.callers_memory().read_value::<Sigset>(outer.ss);
                    outer.ss = set.map_or(UNREADABLE, |set| self.push_value(&set));
                }
                self.push_value(&outer).into()
            }
            (_, ArgCopy::Bytes(span)) => {
                self.push(&call.storage.bytes[span.range()], span.len()).into()
            }
        })
    }

    /// Stages `bytes`, padded with zeroes to `len`, and returns their address.
    fn push(&mut self, bytes: &[u8], len: usize) -> u32 {
        let offset = self.staged.len();
        self.staged.extend_from_slice(bytes);
        self.staged.resize((offset + len + 1).next_multiple_of(8), 0);
        self.start.wrapping_add(offset.try_into().unwrap_or(UNREADABLE))
    }

    fn push_value(&mut self, value: &(impl IntoBytes + Immutable)) -> u32 {
        self.push(value.as_bytes(), size_of_val(value))
    }

    /// Stages the call's `struct msghdr`, with its name and control messages. Returns its address.
    fn message(&mut self, call: &Call<'_>, is_sent: bool) -> u32 {
        let CallStorage { bytes, buffers, header, .. } = &*call.storage;
        let mut stage = |place: Buffer, copy: Span| match place.address() {
            0 => (0, 0),
            _ => {
                let bytes = if is_sent { &bytes[copy.range()] } else { &[] };
                (self.push(bytes, place.len() as usize), place.len())
            }
        };
        let (msg_name, msg_namelen) = stage(header.name, header.name_copy);
        let (msg_control, msg_controllen) = stage(header.control, header.control_copy);
        self.push_value(&Msghdr {
            msg_name,
            msg_namelen,
            msg_iov: header.iovecs,
            msg_iovlen: u32::try_from(buffers.len()).unwrap_or(0),
            msg_control,
            msg_controllen,
            ..Msghdr::new_zeroed()
        })
    }

    /// Copies the structs that the call updates back from the layer's memory. `raw` is what
    /// [`fill`](Self::fill) returned, and `result` is the layer's answer.
    pub fn copy_back(
        &mut self,
        memory: &GuestMemory<'_>,
        hosted: &mut HostedCall<'_, '_>,
        raw: &[i64; MAX_ARGS],
        result: i64,
    ) -> Result<(), Errno> {
        let call = &mut *hosted.call;
        (0..MAX_ARGS).try_for_each(|index| {
            let address = low(raw[index]).cast_unsigned();
            match (call.kinds[index], call.copies[index]) {
                (Kind::MessageOut, ArgCopy::Buffers) if result >= 0 => {
                    self.report_message(memory, address, call)
                }
                (kind, ArgCopy::Bytes(span)) if kind.is_updated() => {
                    memory.read(address, &mut call.storage.bytes[span.range()])
                }
                // Linux answers a version or a size that it does not know with its own.
                (Kind::In(Layout::CapHeader | Layout::SchedAttr), ArgCopy::Bytes(span)) => {
                    let mut first = [0; 4];
                    memory.read(address, &mut first)?;
                    match call.storage.bytes[span.range()].starts_with(&first) {
                        true => Ok(()),
                        false => call.callers_memory().write(call.u32(index), &first),
                    }
                }
                _ => Ok(()),
            }
        })
    }

    /// Copies a received message's name, control messages and flags from the layer to the caller.
    fn report_message(
        &mut self,
        from: &GuestMemory<'_>,
        at: u32,
        call: &Call<'_>,
    ) -> Result<(), Errno> {
        let header: Msghdr = from.read_value(at)?;
        let to = call.callers_memory();
        let own = &call.storage.header;
        let guests = args::recvmsg::from_raw(call.raw).msg.address();
        let mut copy_back = |place: Buffer, address: u32, len: u32| {
            self.staged.clear();
            from.append(address, len.min(place.len()) as usize, &mut self.staged)?;
            to.write(place.address(), &self.staged)
        };
        if own.name.address() != 0 {
            copy_back(own.name, header.msg_name, header.msg_namelen)?;
            to.write_field(guests, offset_of!(Msghdr, msg_namelen), header.msg_namelen)?;
        }
        if own.control.address() != 0 {
            copy_back(own.control, header.msg_control, header.msg_controllen)?;
        }
        to.write_field(guests, offset_of!(Msghdr, msg_controllen), header.msg_controllen)?;
        to.write_field(guests, offset_of!(Msghdr, msg_flags), header.msg_flags.cast_unsigned())
    }
}
