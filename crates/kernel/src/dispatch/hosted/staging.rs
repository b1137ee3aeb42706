//! Puts the copies of a call's paths and structs in a layer's memory, and takes its updates back.
//!
//! The layer then has the arguments in the form in which `wali.guest` takes them.

use thinwall_abi::args::{RawArgs, low};
use thinwall_abi::layout::msghdr;
use thinwall_abi::{Errno, Kind, Layout, MAX_ARGS};

use crate::call::{ArgCopy, Call};
use crate::dispatch::HostedCall;
use crate::sys::fields::Fields;
use crate::sys::guest_memory::GuestMemory;

/// Stands for a pointer that could not be read. Nothing fits there.
const UNREADABLE: u32 = u32::MAX;

/// Pages that the host has added to the layer's memory.
#[derive(Default)]
pub struct StagingArea {
    start: u32,
    len: usize,
    /// What is to go there.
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

    fn stage(&mut self, call: &Call<'_>) -> [i64; MAX_ARGS] {
        self.staged.clear();
        std::array::from_fn(|index| match (call.kinds[index], call.copies[index]) {
            (_, ArgCopy::Failed(_)) => UNREADABLE.into(),
            (Kind::IovecsIn | Kind::IovecsOut, _) | (_, ArgCopy::Nothing) => call.raw[index],
            (_, ArgCopy::Null) => 0,
            (kind, ArgCopy::Buffers) => self.message(call, matches!(kind, Kind::MessageIn)).into(),
            (Kind::In(Layout::SigsetRef), ArgCopy::Bytes(span)) => {
                let (mut outer, mut set) =
                    (call.storage.bytes[span.range()].array_at::<16>(0), [0; 8]);
                if let address @ 1.. = outer.u32_at(0) {
                    let read = call.callers_memory().read(address, &mut set);
                    outer.put(0, read.map_or(UNREADABLE, |()| self.push(&set, 8)).to_le_bytes());
                }
                self.push(&outer, outer.len()).into()
            }
            (_, ArgCopy::Bytes(span)) => {
                self.push(&call.storage.bytes[span.range()], span.len()).into()
            }
        })
    }

    /// Returns the address of `len` bytes that start with `bytes`.
    fn push(&mut self, bytes: &[u8], len: usize) -> u32 {
        let offset = self.staged.len();
        self.staged.extend_from_slice(bytes);
        self.staged.resize((offset + len + 1).next_multiple_of(8), 0);
        self.start.wrapping_add(offset.try_into().unwrap_or(UNREADABLE))
    }

    fn message(&mut self, call: &Call<'_>, is_sent: bool) -> u32 {
        let (storage, mut header) = (&*call.storage, [0; msghdr::SIZE]);
        let own = &storage.header;
        let parts = [
            (msghdr::NAME, own.name, own.name_copy),
            (msghdr::CONTROL, own.control, own.control_copy),
        ];
        for (field, place, copy) in parts.into_iter().filter(|(_, place, _)| place.address() != 0) {
            let bytes = if is_sent { &storage.bytes[copy.range()] } else { &[] };
            header.put(field, self.push(bytes, place.len() as usize).to_le_bytes());
            header.put(field + 4, place.len().to_le_bytes());
        }
        header.put(msghdr::IOV, own.iovecs.to_le_bytes());
        header
            .put(msghdr::IOV_LEN, u32::try_from(storage.buffers.len()).unwrap_or(0).to_le_bytes());
        self.push(&header, header.len())
    }

    /// Gives the call what the layer has left in the structs that it updates.
    pub fn report(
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
                (kind, ArgCopy::Bytes(_)) if kind.is_updated() => {
                    memory.read(address, call.updated(index))
                }
                // Linux answers a version or a size that it does not know with its own.
                (Kind::In(Layout::CapHeader | Layout::SchedAttr), ArgCopy::Bytes(_)) => {
                    let mut first = [0; 4];
                    memory.read(address, &mut first)?;
                    match call.required(index)?.starts_with(&first) {
                        true => Ok(()),
                        false => call.callers_memory().write(call.u32(index), &first),
                    }
                }
                _ => Ok(()),
            }
        })
    }

    fn report_message(
        &mut self,
        from: &GuestMemory<'_>,
        at: u32,
        call: &Call<'_>,
    ) -> Result<(), Errno> {
        let (to, own, mut header) =
            (call.callers_memory(), &call.storage.header, [0; msghdr::SIZE]);
        from.read(at, &mut header)?;
        let report = |field: usize| {
            let offset = u32::try_from(field).expect("the struct is small");
            to.write(call.u32(1) + offset, &header.array_at::<4>(field))
        };
        for (field, place) in [(msghdr::NAME, own.name), (msghdr::CONTROL, own.control)] {
            if place.address() != 0 {
                let len = header.u32_at(field + 4).min(place.len()) as usize;
                self.staged.clear();
                from.append(header.u32_at(field), len, &mut self.staged)?;
                to.write(place.address(), &self.staged).and_then(|()| report(field + 4))?;
            }
        }
        report(msghdr::CONTROL_LEN).and_then(|()| report(msghdr::FLAGS))
    }
}
