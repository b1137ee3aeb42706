//! The socket calls that carry descriptors.

use std::mem::offset_of;
use std::num::NonZeroU32;
use std::os::fd::AsFd;

use rustix::net::{self, AddressFamily, Protocol, SocketFlags, SocketType};
use thinwall_abi::args::Args;
use thinwall_abi::consts::{MSG_CMSG_CLOEXEC, MSG_CTRUNC};
use thinwall_abi::layout::Msghdr;
use thinwall_abi::{Errno, args};

use super::descriptors;
use crate::call::forward::forward;
use crate::call::{Call, CallStorage, SyscallResult};
use crate::fd::Pins;
use crate::sys::{MessageParts, cmsg, errno};

pub(super) fn socketpair(call: &Call<'_>, args: args::socketpair) -> SyscallResult {
    let family = u16::try_from(args.domain).map_err(|_| Errno::EAFNOSUPPORT)?;
    let pair = net::socketpair(
        AddressFamily::from_raw(family),
        SocketType::from_raw(args.kind.cast_unsigned()),
        SocketFlags::CLOEXEC,
        NonZeroU32::new(args.protocol.cast_unsigned()).map(Protocol::from_raw),
    );
    descriptors::install_pair(call, args.sv, pair.map_err(errno)?.into(), args.kind)
}

pub(super) fn sendmsg(call: &mut Call<'_>, args: args::sendmsg) -> SyscallResult {
    let args::sendmsg { fd, msg, flags } = args;
    let process = call.process;
    let socket = call.fds().pin(fd)?;
    call.buffers(msg)?;

    let CallStorage { bytes, buffers, header, iovecs, pins, ancillary, overrides, .. } =
        &mut *call.storage;
    let mut pins = Pins::new(process.fds.view(&overrides.held), pins);
    ancillary.clear();
    ancillary.extend_from_slice(&bytes[header.control_copy.range()]);
    cmsg::prepare(ancillary, |fd| {
        process.fds.view(&overrides.held).pin(fd)?.set_shared();
        pins.get(fd)
    })?;
    let parts = MessageParts { stop: &process.stop, memory: &call.memory, buffers, iovecs };
    parts.send(socket.as_fd(), flags, &bytes[header.name_copy.range()], ancillary)
}

pub(super) fn recvmsg(call: &mut Call<'_>, args: args::recvmsg) -> SyscallResult {
    let args::recvmsg { fd, msg, flags } = args;
    let process = call.process;
    let socket = call.fds().pin(fd)?;
    call.buffers(msg)?;

    let CallStorage { buffers, header, iovecs, ancillary, .. } = &mut *call.storage;
    let memory = call.layer_memory.as_ref().unwrap_or(&call.memory);
    ancillary.clear();
    if header.control.address() != 0 {
        ancillary.resize(header.control.len() as usize, 0);
    }
    let parts = MessageParts { stop: &process.stop, memory: &call.memory, buffers, iovecs };
    let mut received = parts.receive(socket.as_fd(), flags, ancillary)?;

    let mut slots: Vec<_> = received.fds.iter().map_while(|_| process.fds.reserve().ok()).collect();
    if slots.len() < received.fds.len() {
        let len = cmsg::keep_descriptors(ancillary, slots.len());
        ancillary.truncate(len);
        received.flags |= MSG_CTRUNC;
    }
    let mut numbers = slots.iter().map(|slot| slot.number());
    cmsg::visit_descriptors(ancillary, |fd| *fd = numbers.next().unwrap_or(-1));
    // The data has been consumed, so on Linux a bad control buffer does not fail the call.
    if !ancillary.is_empty() && memory.write(header.control.address(), ancillary).is_err() {
        ancillary.clear();
        slots.clear();
        received.flags |= MSG_CTRUNC;
    }

    let report = |offset, value| memory.write_field(msg.address(), offset, value);
    let report_all = || {
        if header.name.address() != 0 {
            let len = received.name_len.min(header.name.len()) as usize;
            memory.write(header.name.address(), &received.name[..len])?;
            report(offset_of!(Msghdr, msg_namelen), received.name_len)?;
        }
        report(offset_of!(Msghdr, msg_controllen), u32::try_from(ancillary.len()).unwrap_or(0))?;
        report(
            offset_of!(Msghdr, msg_flags),
            (received.flags & (flags | !MSG_CMSG_CLOEXEC)).cast_unsigned(),
        )
    };
    let reported = report_all();

    let mut slots = slots.into_iter().filter(|_| reported.is_ok());
    for fd in received.fds {
        match slots.next() {
            Some(slot) => _ = slot.install(fd, flags & MSG_CMSG_CLOEXEC != 0),
            None => process.fds.discard(fd, false),
        }
    }
    reported.map(|()| received.bytes)
}

/// The error of a `getsockopt` whose option the table lacks. That depends on whether the socket has
/// the level, so Linux is asked for an option that nothing has, with no room for its value.
pub(super) fn unknown_option(call: &mut Call<'_>) -> Errno {
    let args::getsockopt { optname, optval, .. } = Args::from_raw(call.raw);
    let original = *call.raw;
    (call.raw[optname.in_place::<i32>().index()], call.raw[optval.index()]) = (i32::MAX.into(), 0);
    let result = forward(call);
    *call.raw = original;
    result.err().unwrap_or(Errno::ENOPROTOOPT)
}
