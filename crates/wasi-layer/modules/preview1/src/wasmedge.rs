//! WasmEdge's extension, with which a guest makes sockets of its own.
//!
//! Which addresses it may use is left to the host's layers.

use thinwall_abi::Errno;
use thinwall_abi::consts::*;
use thinwall_wasi_common::sockaddr::Sockaddr;

use crate::addresses::{self, INET4, INET6, Room};
use crate::descriptor::{Descriptor, Origin};
use crate::errno::ENOTCAPABLE;
use crate::sockets::{self, socket};
use crate::sys::guest::{Place, Region};
use crate::sys::linux;
use crate::wasi::Filetype;
use crate::wasi::rights::{FD_READ, FD_WRITE};
use crate::{Address, Fd, Result, State};

/// WasmEdge's types of socket.
pub(crate) const DATAGRAM: u8 = 1;
pub(crate) const STREAM: u8 = 2;

/// A socket that the guest was given must not lead it to any other address.
fn made(state: &mut State, fd: Fd, rights: u64) -> Result<&mut Descriptor> {
    let socket = socket(state, fd, rights)?;
    if matches!(socket.origin, Origin::Socket) { Ok(socket) } else { Err(ENOTCAPABLE) }
}

pub(crate) fn sock_open(state: &mut State, family: u32, kind: u32, opened: Address) -> Result {
    let opened = Place::new(opened)?;
    let family = match family.try_into() {
        _ if !state.settings.makes_sockets => return Err(Errno::EACCES),
        Ok(INET4) => AF_INET,
        Ok(INET6) => AF_INET6,
        _ => return Err(Errno::EAFNOSUPPORT),
    };
    let (kind, filetype) = match kind.try_into() {
        Ok(DATAGRAM) => (SOCK_DGRAM, Filetype::DatagramSocket),
        Ok(STREAM) => (SOCK_STREAM, Filetype::StreamSocket),
        _ => return Err(Errno::EINVAL),
    };
    let vacancy = state.table.vacancy()?;
    let socket = Descriptor::socket(linux::socket(family, kind)?, Origin::Socket, filetype);
    opened.put(state.table.insert(vacancy, socket));
    Ok(())
}

pub(crate) fn sock_bind(state: &mut State, fd: Fd, address: Address, port: u32) -> Result {
    linux::bind(made(state, fd, 0)?.linux, addresses::read(address, port)?.as_bytes())
}

pub(crate) fn sock_connect(state: &mut State, fd: Fd, address: Address, port: u32) -> Result {
    linux::connect(made(state, fd, 0)?.linux, addresses::read(address, port)?.as_bytes())
}

pub(crate) fn sock_listen(state: &mut State, fd: Fd, backlog: i32) -> Result {
    linux::listen(made(state, fd, 0)?.linux, backlog)
}

pub(crate) fn sock_accept_v1(state: &mut State, fd: Fd, accepted: Address) -> Result {
    sockets::sock_accept(state, fd, 0, accepted)
}

/// `version` gets 4 or 6.
fn report_address(
    state: &mut State,
    (fd, is_peer): (Fd, bool),
    to: Address,
    version: Option<Address>,
    port: Address,
) -> Result {
    let socket = socket(state, fd, 0)?;
    let (to, version, port) =
        (Room::new(to)?, version.map(Place::new).transpose()?, Place::new(port)?);
    let mut address = Sockaddr::default();
    linux::address_of(socket.linux, is_peer, &mut address.0)?;
    let number = match addresses::parts(&address).0 {
        INET4 => 4,
        INET6 => 6,
        _ => return Err(Errno::EAFNOSUPPORT),
    };
    to.write(&address);
    version.into_iter().for_each(|version| version.put(number));
    port.put(addresses::port(&address).into());
    Ok(())
}

pub(crate) fn sock_getlocaladdr(state: &mut State, fd: Fd, to: Address, port: Address) -> Result {
    report_address(state, (fd, false), to, None, port)
}

pub(crate) fn sock_getpeeraddr(state: &mut State, fd: Fd, to: Address, port: Address) -> Result {
    report_address(state, (fd, true), to, None, port)
}

pub(crate) fn sock_getlocaladdr_v1(
    state: &mut State,
    fd: Fd,
    to: Address,
    version: Address,
    port: Address,
) -> Result {
    report_address(state, (fd, false), to, Some(version), port)
}

pub(crate) fn sock_getpeeraddr_v1(
    state: &mut State,
    fd: Fd,
    to: Address,
    version: Address,
    port: Address,
) -> Result {
    report_address(state, (fd, true), to, Some(version), port)
}

#[expect(clippy::too_many_arguments, reason = "the signature is WasmEdge's")]
pub(crate) fn sock_send_to(
    state: &mut State,
    fd: Fd,
    iovecs: Address,
    count: usize,
    address: Address,
    port: u32,
    flags: u32,
    sent: Address,
) -> Result {
    let (socket, address) = (made(state, fd, FD_WRITE)?, addresses::read(address, port)?);
    sockets::send(socket, (iovecs, count, flags), sent, address.as_bytes())
}

/// Returns the sender's port.
fn receive_from(
    state: &mut State,
    fd: Fd,
    data: (Address, usize, u32),
    from: Address,
    results: [Address; 2],
) -> Result<u16> {
    let (socket, from, mut sender) =
        (socket(state, fd, FD_READ)?, Room::new(from)?, Sockaddr::default());
    sockets::receive(socket, data, results, &mut sender.0)?;
    from.write(&sender);
    Ok(addresses::port(&sender))
}

#[expect(clippy::too_many_arguments, reason = "the signature is WasmEdge's")]
pub(crate) fn sock_recv_from(
    state: &mut State,
    fd: Fd,
    iovecs: Address,
    count: usize,
    from: Address,
    flags: u32,
    port: Address,
    received: Address,
    out_flags: Address,
) -> Result {
    // Unlike the extension's other ports, this one has two bytes.
    let mut port = Region::new(port, 2)?;
    receive_from(state, fd, (iovecs, count, flags), from, [received, out_flags])
        .map(|it| port.fill(&it.to_le_bytes()))
}

#[expect(clippy::too_many_arguments, reason = "the signature is WasmEdge's")]
pub(crate) fn sock_recv_from_v1(
    state: &mut State,
    fd: Fd,
    iovecs: Address,
    count: usize,
    from: Address,
    flags: u32,
    received: Address,
    out_flags: Address,
) -> Result {
    receive_from(state, fd, (iovecs, count, flags), from, [received, out_flags]).map(drop)
}
