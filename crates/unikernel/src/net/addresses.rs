//! Which addresses a guest can use, and what they are on the wire.
//!
//! Under a supervisor they mean what they mean on the host: a port that the guest binds is bound
//! there, and 127.0.0.1 is the host's. Otherwise they are the machine's own, and it has no loopback.

use core::net::{Ipv4Addr, SocketAddrV4};
use core::ops::Range;

use thinwall_abi::Errno;
use thinwall_abi::boot::channel::{Protocol, Request};
use thinwall_abi::boot::{SUPERVISED_ADDRESS, SUPERVISED_GATEWAY};

use super::Result;
use super::stack::Stack;
use crate::supervisor;

/// Linux's ports for sockets that ask for none.
const EPHEMERAL: Range<u16> = 32768..61000;

pub(super) const ANY: SocketAddrV4 = SocketAddrV4::new(Ipv4Addr::UNSPECIFIED, 0);

pub(super) fn check_granted(address: SocketAddrV4) -> Result {
    if Stack::with(|stack| stack.grants.allows(address)) { Ok(()) } else { Err(Errno::EACCES) }
}

/// The machine's own address.
pub(super) fn own() -> Result<Ipv4Addr> {
    Stack::with(|stack| stack.interface.ipv4_addr()).ok_or(Errno::ENETDOWN)
}

fn has_route(ip: Ipv4Addr) -> bool {
    Stack::with(|Stack { interface, .. }| {
        let is_near = interface.ip_addrs().iter().any(|net| net.contains_addr(&ip.into()));
        is_near || ip.is_broadcast() || interface.routes().get_default_ipv4_route().is_some()
    })
}

/// Checks a peer that the guest has named, and returns its address on the wire.
pub(super) fn to_wire(peer: SocketAddrV4) -> Result<SocketAddrV4> {
    let ip = if peer.ip().is_unspecified() { Ipv4Addr::LOCALHOST } else { *peer.ip() };
    check_granted(SocketAddrV4::new(ip, peer.port()))?;
    let is_supervised = supervisor::is_present();
    match ip {
        Ipv4Addr::LOCALHOST if is_supervised => {
            Ok(SocketAddrV4::new(SUPERVISED_GATEWAY, peer.port()))
        }
        // QEMU would take these for the host's loopback.
        _ if is_supervised && (SUPERVISED_ADDRESS.contains(ip) || ip.is_broadcast()) => {
            Err(Errno::ENETUNREACH)
        }
        _ if ip.is_loopback() || ip == own()? || !has_route(ip) => Err(Errno::ENETUNREACH),
        _ => Ok(peer),
    }
}

/// The guest's name for a peer on the wire.
pub(super) fn from_wire(peer: SocketAddrV4) -> SocketAddrV4 {
    match *peer.ip() == SUPERVISED_GATEWAY && supervisor::is_present() {
        true => SocketAddrV4::new(Ipv4Addr::LOCALHOST, peer.port()),
        false => peer,
    }
}

/// A port that a socket holds.
pub(super) struct Binding {
    protocol: Protocol,
    pub(super) address: SocketAddrV4,
    is_forwarded: bool,
}

impl Binding {
    /// For an address that the guest has named.
    pub(super) fn new(protocol: Protocol, address: SocketAddrV4) -> Result<Self> {
        if !supervisor::is_present() {
            let is_own = address.ip().is_unspecified() || *address.ip() == own()?;
            return if is_own { Self::local(protocol, address) } else { Err(Errno::EADDRNOTAVAIL) };
        }
        // The host may choose a port that is free there, but not in the machine.
        for _ in 0..if address.port() == 0 { 64 } else { 1 } {
            let port = supervisor::ask(&Request::Bind { protocol, address, forwards: false }, &[])?;
            if let Ok(binding) =
                Self::local(protocol, SocketAddrV4::new(*address.ip(), port as u16))
            {
                return Ok(binding);
            }
        }
        Err(Errno::EADDRINUSE)
    }

    /// Takes a port of the machine's, of which the host need not know.
    pub(super) fn local(protocol: Protocol, mut address: SocketAddrV4) -> Result<Self> {
        let port = Stack::with(|stack| match address.port() {
            0 => EPHEMERAL.clone().find_map(|_| {
                stack.chosen_ports += 1;
                let port = EPHEMERAL.start + (stack.chosen_ports % EPHEMERAL.len() as u64) as u16;
                stack.ports.insert((protocol, port)).then_some(port)
            }),
            port => stack.ports.insert((protocol, port)).then_some(port),
        });
        address.set_port(port.ok_or(Errno::EADDRINUSE)?);
        Ok(Self { protocol, address, is_forwarded: false })
    }

    /// Makes the port reachable from outside.
    pub(super) fn publish(&mut self) -> Result {
        let Self { protocol, address, .. } = *self;
        if supervisor::is_present() && !self.is_forwarded {
            supervisor::ask(&Request::Bind { protocol, address, forwards: true }, &[])?;
            self.is_forwarded = true;
        }
        Ok(())
    }
}

impl Drop for Binding {
    fn drop(&mut self) {
        let Self { protocol, address, is_forwarded } = *self;
        if is_forwarded {
            let _ = supervisor::ask(&Request::Unbind { protocol, address }, &[]);
        }
        Stack::with(|stack| stack.ports.remove(&(protocol, address.port())));
    }
}
