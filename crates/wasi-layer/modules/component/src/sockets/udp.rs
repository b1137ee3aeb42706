//! `udp-socket`, and its streams of datagrams.

use alloc::rc::{Rc, Weak};
use alloc::vec::Vec;
use core::cell::{Cell, RefCell};
use core::net::SocketAddr;

use thinwall_abi::Errno;
use thinwall_abi::consts::SOCK_DGRAM;
use thinwall_wasi_common::sockaddr::Sockaddr;
use thinwall_wasi_common::sys::guest::Region;
use thinwall_wasi_common::sys::linux::{self, READABLE};

use super::options::HasOptions;
use super::types::{self, ErrorCode, Family, Network};
use super::{Result, Socket, address_of};
use crate::canon::lift::{Lift, List};
use crate::canon::{self, lower};
use crate::io::Pollable;
use crate::io::wait::Interest;
use crate::settings;

/// The most datagrams that one call sends or receives.
const MAX_BATCH: u8 = 16;

/// No datagram is larger.
const MAX_SIZE: usize = 64 << 10;

/// An `outgoing-datagram` in the guest's memory: its data, and an optional address.
type OutgoingDatagram = [[u8; 4]; 11];

pub(crate) struct UdpSocket {
    socket: Socket,
    state: Cell<State>,
    /// Whether it was bound to the wildcard address.
    has_wildcard: Cell<bool>,
    peer: Cell<Option<SocketAddr>>,
    /// The latest streams.
    streams: RefCell<(Weak<IncomingDatagrams>, Weak<OutgoingDatagrams>)>,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    Unbound,
    BindStarted,
    Bound,
}

pub(crate) struct IncomingDatagrams {
    udp: Rc<UdpSocket>,
    /// An error that came after some datagrams, and is left for the next call.
    error: Cell<Option<Errno>>,
}

pub(crate) struct OutgoingDatagrams {
    udp: Rc<UdpSocket>,
    /// Whether `check-send` has been called since the last `send`.
    is_permitted: Cell<bool>,
}

impl UdpSocket {
    fn fd(&self) -> i32 {
        self.socket.fd.raw()
    }

    fn require(&self, state: State) -> Result {
        if self.state.get() == state { Ok(()) } else { Err(ErrorCode::InvalidState) }
    }

    fn disconnect(&self) -> Result {
        let before = address_of(self.fd(), false)?;
        linux::connect(self.fd(), Sockaddr::default().as_bytes())?;
        self.peer.set(None);
        // Linux gives up a port that it chose itself. If that cannot be had again, another will do.
        let mut address = address_of(self.fd(), false)?;
        if address.port() == 0 {
            let mut bind = |port| {
                address.set_port(port);
                linux::bind(self.fd(), Sockaddr::new(address).as_bytes())
            };
            bind(before.port()).or_else(|_| bind(0))?;
        }
        Ok(())
    }

    fn connect(&self, peer: SocketAddr) -> Result {
        self.socket.family.check_remote(peer)?;
        // Otherwise Linux keeps the local address that it chose for the last peer.
        if self.has_wildcard.get() && self.peer.get().is_some_and(|last| last.ip() != peer.ip()) {
            self.disconnect()?;
        }
        linux::connect(self.fd(), Sockaddr::new(peer).as_bytes())?;
        self.peer.set(Some(peer));
        Ok(())
    }
}

impl HasOptions for UdpSocket {
    fn socket(&self) -> &Socket {
        &self.socket
    }
}

pub(crate) fn create(family: Family) -> Result<Rc<UdpSocket>> {
    if !settings().makes_sockets {
        return Err(ErrorCode::AccessDenied);
    }
    let socket = Socket::new(family, SOCK_DGRAM)?;
    Ok(Rc::new(UdpSocket {
        socket,
        state: State::Unbound.into(),
        has_wildcard: false.into(),
        peer: None.into(),
        streams: RefCell::default(),
    }))
}

pub(crate) fn start_bind(udp: Rc<UdpSocket>, _: Network, address: SocketAddr) -> Result {
    if udp.state.get() == State::BindStarted {
        return Err(ErrorCode::ConcurrencyConflict);
    }
    udp.require(State::Unbound)?;
    udp.socket.family.check_local(address)?;
    linux::bind(udp.fd(), Sockaddr::new(address).as_bytes())?;
    udp.has_wildcard.set(address.ip().is_unspecified());
    udp.state.set(State::BindStarted);
    Ok(())
}

pub(crate) fn finish_bind(udp: Rc<UdpSocket>) -> Result {
    udp.require(State::BindStarted).map_err(|_| ErrorCode::NotInProgress)?;
    udp.state.set(State::Bound);
    Ok(())
}

pub(crate) fn stream(
    udp: Rc<UdpSocket>,
    peer: Option<SocketAddr>,
) -> Result<(Rc<IncomingDatagrams>, Rc<OutgoingDatagrams>)> {
    let mut latest = udp.streams.borrow_mut();
    if latest.0.strong_count() + latest.1.strong_count() > 0 {
        trap!("the guest asked a UDP socket for new streams before it dropped the earlier ones")
    }
    udp.require(State::Bound)?;
    match peer {
        _ if peer == udp.peer.get() => {}
        Some(peer) => udp.connect(peer)?,
        None => udp.disconnect()?,
    }
    let incoming = Rc::new(IncomingDatagrams { udp: udp.clone(), error: None.into() });
    let outgoing = Rc::new(OutgoingDatagrams { udp: udp.clone(), is_permitted: false.into() });
    *latest = (Rc::downgrade(&incoming), Rc::downgrade(&outgoing));
    Ok((incoming, outgoing))
}

pub(crate) fn local_address(udp: Rc<UdpSocket>) -> Result<SocketAddr> {
    udp.require(State::Bound)?;
    address_of(udp.fd(), false)
}

pub(crate) fn remote_address(udp: Rc<UdpSocket>) -> Result<SocketAddr> {
    udp.peer.get().ok_or(ErrorCode::InvalidState)
}

impl IncomingDatagrams {
    pub(crate) fn interest(&self) -> Interest {
        self.error.get().map_or(Interest::Events(self.udp.fd(), READABLE), |_| Interest::Ready)
    }
}

fn is_same_endpoint(one: SocketAddr, other: SocketAddr) -> bool {
    one.ip() == other.ip() && one.port() == other.port()
}

pub(crate) fn receive(stream: Rc<IncomingDatagrams>, max: u64) -> Result<List> {
    let mut room = Vec::with_capacity(MAX_SIZE);
    let mut datagrams = Vec::new();
    while (datagrams.len() as u64) < max.min(MAX_BATCH.into()) && stream.error.get().is_none() {
        let mut data = linux::ReadBuffer::new(room.spare_capacity_mut());
        let mut sender = Sockaddr::default();
        match data.receive_from(stream.udp.fd(), &mut sender.0).map(|_| sender.get()) {
            // What others sent before the socket had its peer is still queued.
            Ok(Some(sender))
                if stream.udp.peer.get().is_none_or(|peer| is_same_endpoint(peer, sender)) =>
            {
                datagrams.push((lower::bytes(data.into_filled()), sender));
            }
            Ok(_) => {}
            Err(Errno::EAGAIN) => break,
            Err(errno) => stream.error.set(Some(errno)),
        }
    }
    if datagrams.is_empty()
        && let Some(errno) = stream.error.take()
    {
        return Err(errno.into());
    }
    Ok(lower::list(datagrams.len(), datagrams))
}

pub(crate) fn subscribe_incoming(stream: Rc<IncomingDatagrams>) -> Rc<Pollable> {
    Rc::new(Pollable::Incoming(stream))
}

impl OutgoingDatagrams {
    pub(crate) fn fd(&self) -> i32 {
        self.udp.fd()
    }

    fn send(&self, data: Region, receiver: Option<SocketAddr>) -> Result {
        let address = match (receiver, self.udp.peer.get()) {
            (Some(receiver), None) => {
                self.udp.socket.family.check_remote(receiver)?;
                Some(Sockaddr::new(receiver))
            }
            (None, Some(_)) => None,
            (Some(receiver), Some(peer)) if is_same_endpoint(receiver, peer) => None,
            _ => return Err(ErrorCode::InvalidArgument),
        };
        Ok(linux::sendto(self.fd(), data, address.as_ref().map_or(&[], Sockaddr::as_bytes))?)
    }
}

/// It asks Linux nothing, because `send` may take fewer datagrams than were permitted.
pub(crate) fn check_send(stream: Rc<OutgoingDatagrams>) -> Result<u64> {
    stream.is_permitted.set(true);
    Ok(MAX_BATCH.into())
}

pub(crate) fn send(stream: Rc<OutgoingDatagrams>, datagrams: List) -> Result<u64> {
    let mut rest = canon::array(datagrams.address, datagrams.len, size_of::<OutgoingDatagram>(), 4);
    let permit = if datagrams.len > 0 && stream.is_permitted.take() { MAX_BATCH } else { 0 };
    if datagrams.len > permit.into() {
        trap!("the guest sent {} datagrams, but `check-send` has permitted {permit}", datagrams.len)
    }
    let mut sent = 0;
    while rest.len() > 0 {
        let mut words = OutgoingDatagram::default();
        rest.take(size_of_val(&words)).read_bytes(words.as_flattened_mut());
        let [address, len, receiver @ ..] = words.map(u32::from_le_bytes);
        match stream.send(Region::lift([address, len]), types::load_optional_address(receiver)) {
            Ok(()) => sent += 1,
            Err(error) if sent == 0 && error != ErrorCode::WouldBlock => return Err(error),
            Err(_) => break,
        }
    }
    Ok(sent)
}

pub(crate) fn subscribe_outgoing(stream: Rc<OutgoingDatagrams>) -> Rc<Pollable> {
    Rc::new(Pollable::Outgoing(stream))
}
