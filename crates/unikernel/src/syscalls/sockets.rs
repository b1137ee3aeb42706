//! Calls on sockets, and the layout of their addresses.

use core::net::SocketAddrV4;

use thinwall_abi::Errno;
use thinwall_abi::args::{self, Copied, InPlace};
use thinwall_abi::boot::channel::Protocol;
use thinwall_abi::consts::*;
use thinwall_abi::layout::Msghdr;

use super::{Call, File, Memories, Result, Side};
use crate::net::Socket;

const AF_UNSPEC: i32 = 0;

/// A `struct sockaddr_in`.
type Sockaddr = [u8; 16];

fn sockaddr(address: SocketAddrV4) -> Sockaddr {
    let mut bytes = [0; _];
    bytes[0] = AF_INET.to_le_bytes()[0];
    bytes[2..4].copy_from_slice(&address.port().to_be_bytes());
    bytes[4..8].copy_from_slice(&address.ip().octets());
    bytes
}

/// Reads an address. It is `None` if it is null, or of no family.
fn read_address(memory: &mut dyn Memories, address: u32, len: u32) -> Result<Option<SocketAddrV4>> {
    if address == 0 {
        return Ok(None);
    }
    let bytes = memory.bytes(Side::Copied, address, len as usize)?;
    let [family, 0, high, low, a, b, c, d, ..]: Sockaddr =
        *bytes.first_chunk().ok_or(Errno::EINVAL)?
    else {
        return Err(Errno::EAFNOSUPPORT);
    };
    match family.into() {
        AF_UNSPEC => Ok(None),
        AF_INET => {
            Ok(Some(SocketAddrV4::new([a, b, c, d].into(), u16::from_be_bytes([high, low]))))
        }
        _ => Err(Errno::EAFNOSUPPORT),
    }
}

/// Writes as much of `value` as `len` has room for, and then its whole length there.
fn write_sized(
    memory: &mut dyn Memories,
    to: InPlace<[u8]>,
    len: Copied<i32>,
    value: &[u8],
) -> Result {
    if to.address() == 0 {
        return Ok(0);
    }
    let room = usize::try_from(memory.load::<i32>(len.address())?).or(Err(Errno::EINVAL))?;
    memory.store(Side::InPlace, to.address(), &value[..room.min(value.len())])?;
    memory.store(Side::Copied, len.address(), &(value.len() as u32))
}

pub(super) fn socket(call: Call<'_>, args: args::socket) -> Result {
    let protocol = match (args.domain, args.kind & !(SOCK_NONBLOCK | SOCK_CLOEXEC), args.protocol) {
        (AF_INET, SOCK_STREAM, 0) => Protocol::Tcp,
        (AF_INET, SOCK_DGRAM, 0) => Protocol::Udp,
        (AF_INET, ..) => return Err(Errno::EPROTONOSUPPORT),
        _ => return Err(Errno::EAFNOSUPPORT),
    };
    call.fds.add(O_RDWR | args.kind & SOCK_NONBLOCK, |_| {
        Ok(File::Socket(Socket::new(protocol)?.into()))
    })
}

pub(super) fn bind(Call { memory, fds }: Call<'_>, args: args::bind) -> Result {
    let address = read_address(memory, args.addr.address(), args.addrlen)?;
    fds.socket(args.fd)?.0.bind(address.ok_or(Errno::EAFNOSUPPORT)?).map(|()| 0)
}

pub(super) fn listen(call: Call<'_>, args: args::listen) -> Result {
    call.fds.socket(args.fd)?.0.listen(args.backlog.cast_unsigned() as usize).map(|()| 0)
}

/// WASI never asks for the peer's address here.
pub(super) fn accept4(call: Call<'_>, args: args::accept4) -> Result {
    if args.addr.address() != 0 {
        return Err(Errno::EOPNOTSUPP);
    }
    call.fds.add(O_RDWR | args.flags & SOCK_NONBLOCK, |fds| {
        let (listener, waiting) = fds.socket(args.fd)?;
        listener.accept(waiting).map(|socket| File::Socket(socket.into()))
    })
}

pub(super) fn connect(Call { memory, fds }: Call<'_>, args: args::connect) -> Result {
    let (socket, waiting) = fds.socket(args.fd)?;
    socket.connect(read_address(memory, args.addr.address(), args.addrlen)?, waiting).map(|()| 0)
}

pub(super) fn shutdown(call: Call<'_>, args: args::shutdown) -> Result {
    call.fds.socket(args.fd)?.0.shut_down(args.how).map(|()| 0)
}

pub(super) fn sendto(Call { memory, fds }: Call<'_>, args: args::sendto) -> Result {
    let (socket, waiting) = fds.socket(args.fd)?;
    let to = read_address(memory, args.addr.address(), args.addrlen)?;
    socket.send(memory.data(args.buf, args.len)?, to, args.flags | waiting)
}

pub(super) fn sendmsg(Call { memory, fds }: Call<'_>, args: args::sendmsg) -> Result {
    let (socket, waiting) = fds.socket(args.fd)?;
    let header: Msghdr = memory.load(args.msg.address())?;
    let to = read_address(memory, header.msg_name, header.msg_namelen)?;
    let iovecs = memory.iovecs(header.msg_iov, header.msg_iovlen as usize)?;
    iovecs.gather(memory, |bytes, _| socket.send(bytes, to, args.flags | waiting))
}

pub(super) fn recvfrom(Call { memory, fds }: Call<'_>, args: args::recvfrom) -> Result {
    let (socket, waiting) = fds.socket(args.fd)?;
    let received = socket.receive(memory.data(args.buf, args.len)?, args.flags | waiting)?;
    let sender = received.sender.map(sockaddr);
    write_sized(memory, args.addr, args.addrlen, sender.as_slice().as_flattened())?;
    Ok(received.len)
}

pub(super) fn recvmsg(Call { memory, fds }: Call<'_>, args: args::recvmsg) -> Result {
    let (socket, waiting) = fds.socket(args.fd)?;
    let mut header: Msghdr = memory.load(args.msg.address())?;
    let (iovecs, mut sender) = (memory.iovecs(header.msg_iov, header.msg_iovlen as usize)?, None);
    let repeats = args.flags & (MSG_WAITALL | MSG_PEEK) == MSG_WAITALL;
    let len = iovecs.scatter(memory, repeats, |into, _| {
        let received = socket.receive(into, args.flags | waiting)?;
        sender = received.sender.map(sockaddr);
        header.msg_flags = if received.is_cut { MSG_TRUNC } else { 0 };
        Ok(received.len)
    })?;
    let name = sender.as_slice().as_flattened();
    memory.store(
        Side::Copied,
        header.msg_name,
        &name[..name.len().min(header.msg_namelen as usize)],
    )?;
    header.msg_namelen = name.len() as u32;
    memory.store(Side::Copied, args.msg.address(), &header).map(|_| len)
}

pub(super) fn getsockname(Call { memory, fds }: Call<'_>, args: args::getsockname) -> Result {
    write_sized(memory, args.addr, args.addrlen, &sockaddr(fds.socket(args.fd)?.0.local()?))
}

pub(super) fn getpeername(Call { memory, fds }: Call<'_>, args: args::getpeername) -> Result {
    write_sized(memory, args.addr, args.addrlen, &sockaddr(fds.socket(args.fd)?.0.peer()?))
}

pub(super) fn setsockopt(Call { memory, fds }: Call<'_>, args: args::setsockopt) -> Result {
    let value = memory.structure(Side::Copied, args.optval.address(), args.optlen as usize)?;
    fds.socket(args.fd)?.0.set_option(args.level, args.optname.int(), value).map(|()| 0)
}

pub(super) fn getsockopt(Call { memory, fds }: Call<'_>, args: args::getsockopt) -> Result {
    let value = fds.socket(args.fd)?.0.option(args.level, args.optname.int())?;
    write_sized(memory, args.optval, args.optlen, &value)
}
