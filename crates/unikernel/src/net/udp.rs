//! A UDP socket that has a port.

use alloc::vec;
use core::net::SocketAddrV4;
use core::time::Duration;

use smoltcp::iface::{SocketHandle, SocketStorage};
use smoltcp::socket::udp::{self, PacketBuffer, PacketMetadata};
use smoltcp::wire::IpAddress;
use thinwall_abi::Errno;

use super::Result;
use super::stack::Stack;
use crate::machine::{clock, frames};

/// The most data in a datagram.
const MAX_LEN: usize = 65_507;

/// The datagrams and the bytes that can wait to be received.
const QUEUE: (usize, usize) = (256, 192 << 10);

/// How long a datagram waits for the hardware address of its next hop.
const ARP_PATIENCE: Duration = Duration::from_secs(3);

pub(super) struct Udp(SocketHandle);

fn buffer((count, len): (usize, usize)) -> Option<PacketBuffer<'static>> {
    let senders = vec![PacketMetadata::EMPTY; count];
    frames::has_block(len).then(|| PacketBuffer::new(senders, vec![0; len]))
}

impl Udp {
    pub(super) fn new(port: u16) -> Result<Self> {
        // The set of sockets doubles when it is full.
        let count = Stack::with(|stack| stack.datagrams.iter().count());
        frames::has_block(2 * count * size_of::<SocketStorage<'_>>())
            .then_some(())
            .ok_or(Errno::ENOBUFS)?;
        let (received, sent) = buffer(QUEUE).zip(buffer((1, MAX_LEN))).ok_or(Errno::ENOBUFS)?;
        let mut socket = udp::Socket::new(received, sent);
        socket.bind(port).or(Err(Errno::EINVAL))?;
        Ok(Self(Stack::with(|stack| stack.datagrams.add(socket))))
    }

    fn with<R>(&self, f: impl FnOnce(&mut udp::Socket<'static>) -> R) -> R {
        Stack::with(|stack| f(stack.datagrams.get_mut(self.0)))
    }

    /// Returns once the datagram has left, so that closing the socket cannot lose it.
    pub(super) fn send(&self, bytes: &[u8], to: SocketAddrV4, hops: u8) -> Result<usize> {
        if bytes.len() > MAX_LEN {
            return Err(Errno::EMSGSIZE);
        }
        self.with(|socket| {
            socket.set_hop_limit(Some(hops));
            socket.send_slice(bytes, to).or(Err(Errno::EINVAL))
        })?;
        Stack::with(Stack::send_datagrams);
        let has_left = || {
            (self.with(|it| it.can_send()) && !Stack::with(Stack::has_fragments))
                .then_some(bytes.len())
        };
        clock::wait(Some(clock::now() + ARP_PATIENCE), has_left).ok_or_else(|| {
            // smoltcp would try for ever, and has no other way to take a datagram back.
            self.with(|socket| {
                let endpoint = socket.endpoint();
                socket.close();
                socket.bind(endpoint).expect("it was bound so before");
            });
            Errno::EHOSTUNREACH
        })
    }

    /// Has `take` look at the next datagram and its sender, and removes it unless it `peeks`. Those
    /// from others than `peer` are discarded.
    pub(super) fn receive<R>(
        &self,
        peer: Option<SocketAddrV4>,
        peeks: bool,
        take: impl FnOnce(&[u8], SocketAddrV4) -> R,
    ) -> Result<R> {
        self.with(|socket| {
            while let Ok((bytes, about)) = socket.peek() {
                let IpAddress::Ipv4(ip) = about.endpoint.addr;
                let sender = SocketAddrV4::new(ip, about.endpoint.port);
                if peer.is_none_or(|peer| peer == sender) {
                    let taken = take(bytes, sender);
                    let _ = (!peeks).then(|| socket.recv());
                    return Ok(taken);
                }
                let _ = socket.recv();
            }
            Err(Errno::EAGAIN)
        })
    }
}

impl Drop for Udp {
    fn drop(&mut self) {
        Stack::with(|stack| stack.datagrams.remove(self.0));
    }
}
