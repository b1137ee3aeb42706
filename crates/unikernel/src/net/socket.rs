//! A socket as Linux has it.
//!
//! A call that could block takes the flags of `recv`, in which `MSG_DONTWAIT` says that it must not.

use alloc::vec::Vec;
use core::net::SocketAddrV4;
use core::time::Duration;

use thinwall_abi::Errno;
use thinwall_abi::boot::channel::Protocol;
use thinwall_abi::consts::*;

use super::addresses::{self, ANY, Binding};
use super::options::Options;
use super::stack::{STACK, Stack};
use super::tcp::{Ends, Listener, Owner};
use super::udp::Udp;
use super::{Result, fins};
use crate::machine::clock;

pub(crate) struct Socket {
    protocol: Protocol,
    options: Options,
    /// An accepted connection has none, but its listener's `address`.
    binding: Option<Binding>,
    address: SocketAddrV4,
    state: State,
}

enum State {
    Idle,
    Listening,
    /// With the stack's number for its connection.
    Connected(usize),
    /// With its peer on the wire, if it has one.
    Datagrams(Udp, Option<SocketAddrV4>),
}

/// What [`Socket::receive`] has got.
pub(crate) struct Received {
    pub(crate) len: usize,
    /// Only a datagram has one.
    pub(crate) sender: Option<SocketAddrV4>,
    /// Whether a datagram was longer than the room for it.
    pub(crate) is_cut: bool,
}

/// Repeats `attempt` after each interrupt while it gives `EAGAIN`, if the flags allow that.
fn block<T>(
    flags: i32,
    timeout: Option<Duration>,
    mut attempt: impl FnMut() -> Result<T>,
) -> Result<T> {
    let timeout = if flags & MSG_DONTWAIT == 0 { timeout } else { Some(Duration::ZERO) };
    let settled = || Some(attempt()).filter(|it| !matches!(it, Err(Errno::EAGAIN)));
    fins::wait(timeout.map(|it| clock::now() + it), settled).unwrap_or(Err(Errno::EAGAIN))
}

/// Has `step` move the bytes from each offset on, until it has moved `len` or can move no more.
fn transfer(len: usize, mut step: impl FnMut(usize) -> Result<usize>) -> Result<usize> {
    let mut done = step(0)?;
    while (1..len).contains(&done)
        && let Ok(more @ 1..) = step(done)
    {
        done += more;
    }
    Ok(done)
}

impl Socket {
    pub(crate) fn new(protocol: Protocol) -> Result<Self> {
        STACK.with(|stack| stack.as_ref().map(drop)).ok_or(Errno::EACCES)?;
        let options = Options::default();
        Ok(Self { protocol, options, binding: None, address: ANY, state: State::Idle })
    }

    /// A listener that the guest is given, and so needs no grant for.
    pub(crate) fn given(address: SocketAddrV4) -> Result<Self> {
        let mut socket = Self::new(Protocol::Tcp)?;
        socket.hold(Binding::new(Protocol::Tcp, address)?)?;
        socket.start_listening(usize::MAX).map(|()| socket)
    }

    fn hold(&mut self, binding: Binding) -> Result {
        if self.protocol == Protocol::Udp {
            self.state = State::Datagrams(Udp::new(binding.address.port())?, None);
        }
        self.address = self.binding.insert(binding).address;
        Ok(())
    }

    fn bind_if_unbound(&mut self) -> Result {
        if self.binding.is_some() { Ok(()) } else { self.hold(Binding::local(self.protocol, ANY)?) }
    }

    pub(crate) fn bind(&mut self, address: SocketAddrV4) -> Result {
        if address.port() != 0 {
            addresses::check_granted(address)?;
        }
        if self.address.port() != 0 {
            return Err(Errno::EINVAL);
        }
        let mut binding = Binding::new(self.protocol, address)?;
        if self.protocol == Protocol::Udp && addresses::check_granted(binding.address).is_ok() {
            binding.publish()?;
        }
        self.hold(binding)
    }

    pub(crate) fn listen(&mut self, backlog: usize) -> Result {
        addresses::check_granted(self.address)?;
        match self.state {
            _ if self.protocol == Protocol::Udp => return Err(Errno::EOPNOTSUPP),
            State::Idle if self.binding.is_none() => {
                self.hold(Binding::new(self.protocol, ANY)?)?
            }
            State::Idle | State::Listening => {}
            _ => return Err(Errno::EINVAL),
        }
        self.start_listening(backlog)
    }

    fn start_listening(&mut self, backlog: usize) -> Result {
        // The listener comes first, since connections can arrive as soon as the port is published.
        let (port, listener) = (self.address.port(), Listener::new(self.options, backlog));
        Stack::with(|stack| stack.listeners.entry(port).or_insert(listener).backlog = backlog);
        let published = self.binding.iter_mut().try_for_each(Binding::publish);
        match published {
            Ok(()) => self.state = State::Listening,
            Err(_) => Stack::with(|stack| stack.stop_listening(port)),
        }
        published
    }

    pub(crate) fn accept(&self, flags: i32) -> Result<Self> {
        let State::Listening = self.state else {
            return Err(if self.protocol == Protocol::Udp {
                Errno::EOPNOTSUPP
            } else {
                Errno::EINVAL
            });
        };
        let next = |stack: &mut Stack| {
            let id = stack.listeners.get_mut(&self.address.port())?.queue.pop_front()?;
            stack.connections[id].owner = Owner::Guest;
            Some(id)
        };
        let id =
            block(flags, self.options.receive_timeout, || Stack::with(next).ok_or(Errno::EAGAIN))?;
        Ok(Self { binding: None, state: State::Connected(id), ..*self })
    }

    /// `None` takes a UDP socket's peer away.
    pub(crate) fn connect(&mut self, peer: Option<SocketAddrV4>, flags: i32) -> Result {
        let peer = peer.map(|peer| self.route(peer)).transpose()?;
        self.bind_if_unbound()?;
        let id = match (&mut self.state, peer) {
            (State::Datagrams(_, current), _) => {
                *current = peer;
                return Ok(());
            }
            (_, None) => return Err(Errno::EAFNOSUPPORT),
            (State::Listening, _) => return Err(Errno::EISCONN),
            (&mut State::Connected(id), _) => {
                let connection = Stack::with(|it| {
                    (it.connections[id].is_connecting(), it.connections[id].error.is_none())
                });
                match connection {
                    (true, _) => return Err(Errno::EALREADY),
                    (_, true) => return Err(Errno::EISCONN),
                    _ => id,
                }
            }
            (State::Idle, Some(peer)) => {
                let local = SocketAddrV4::new(addresses::own()?, self.address.port());
                Stack::with(|stack| stack.connect(Ends { local, peer }, &self.options))?
            }
        };
        self.state = State::Connected(id);
        let outcome = |stack: &mut Stack| match &mut stack.connections[id] {
            connection if connection.is_connecting() => Err(Errno::EAGAIN),
            connection => connection.error.map_or(Ok(()), Err),
        };
        match block(flags, self.options.send_timeout, || Stack::with(outcome)) {
            Err(Errno::EAGAIN) => Err(Errno::EINPROGRESS),
            // The socket can be used for another attempt.
            outcome => outcome.inspect_err(|_| self.close()),
        }
    }

    fn route(&self, peer: SocketAddrV4) -> Result<SocketAddrV4> {
        let (ip, peer) = (peer.ip(), addresses::to_wire(peer)?);
        match self.protocol {
            Protocol::Tcp if ip.is_broadcast() || ip.is_multicast() => Err(Errno::ENETUNREACH),
            Protocol::Udp if ip.is_broadcast() && !self.options.broadcasts => Err(Errno::EACCES),
            _ => Ok(peer),
        }
    }

    pub(crate) fn send(
        &mut self,
        bytes: &[u8],
        to: Option<SocketAddrV4>,
        flags: i32,
    ) -> Result<usize> {
        let to =
            to.filter(|_| self.protocol == Protocol::Udp).map(|to| self.route(to)).transpose()?;
        if to.is_some() {
            self.bind_if_unbound()?;
        }
        match self.state {
            State::Datagrams(ref udp, peer) => {
                udp.send(bytes, to.or(peer).ok_or(Errno::EDESTADDRREQ)?, self.options.hops)
            }
            State::Connected(id) => transfer(bytes.len(), |done| {
                let send = || Stack::with(|stack| stack.change(id, |it| it.send(&bytes[done..])));
                block(flags, self.options.send_timeout, send)
            }),
            _ if self.protocol == Protocol::Udp => Err(Errno::EDESTADDRREQ),
            _ => Err(Errno::EPIPE),
        }
    }

    pub(crate) fn receive(&self, into: &mut [u8], flags: i32) -> Result<Received> {
        let (peeks, timeout) = (flags & MSG_PEEK != 0, self.options.receive_timeout);
        match self.state {
            State::Datagrams(ref udp, peer) => block(flags, timeout, || {
                udp.receive(peer, peeks, |bytes, sender| {
                    let len = bytes.len().min(into.len());
                    into[..len].copy_from_slice(&bytes[..len]);
                    let sender = Some(addresses::from_wire(sender));
                    Received { len, sender, is_cut: len < bytes.len() }
                })
            }),
            State::Connected(id) => {
                let wanted = if flags & MSG_WAITALL != 0 && !peeks { into.len() } else { 0 };
                let len = transfer(wanted, |done| {
                    block(flags, timeout, || {
                        Stack::with(|stack| {
                            stack.change(id, |it| it.receive(&mut into[done..], peeks))
                        })
                    })
                });
                len.map(|len| Received { len, sender: None, is_cut: false })
            }
            _ if self.protocol == Protocol::Udp => block(flags, timeout, || Err(Errno::EAGAIN)),
            _ => Err(Errno::ENOTCONN),
        }
    }

    /// `FIONREAD`.
    pub(crate) fn available(&self) -> Result<usize> {
        match self.state {
            State::Idle => Ok(0),
            State::Listening => Err(Errno::EINVAL),
            State::Connected(id) => Ok(Stack::with(|it| it.connections[id].socket().recv_queue())),
            State::Datagrams(ref udp, peer) => udp.receive(peer, true, |it, _| it.len()).or(Ok(0)),
        }
    }

    /// Those of `poll`.
    pub(crate) fn events(&self) -> i32 {
        match self.state {
            State::Idle if self.protocol == Protocol::Udp => POLLOUT,
            State::Idle => POLLOUT | POLLHUP,
            State::Listening => Stack::with(|stack| {
                if stack.listeners[&self.address.port()].queue.is_empty() { 0 } else { POLLIN }
            }),
            State::Connected(id) => Stack::with(|stack| stack.connections[id].events()),
            State::Datagrams(ref udp, peer) => {
                udp.receive(peer, true, |_, _| POLLIN | POLLOUT).unwrap_or(POLLOUT)
            }
        }
    }

    pub(crate) fn shut_down(&self, how: i32) -> Result {
        match (how, &self.state) {
            (SHUT_RD | SHUT_WR | SHUT_RDWR, &State::Connected(id)) => Stack::with(|stack| {
                stack.change(id, |it| it.shut_down(how != SHUT_WR, how != SHUT_RD))
            }),
            (SHUT_RD | SHUT_WR | SHUT_RDWR, _) => Err(Errno::ENOTCONN),
            _ => Err(Errno::EINVAL),
        }
    }

    pub(crate) fn peer(&self) -> Result<SocketAddrV4> {
        let peer = match self.state {
            State::Connected(id) => Stack::with(|stack| {
                Some(&stack.connections[id])
                    .filter(|it| it.is_live && !it.is_connecting())
                    .map(|it| it.ends.peer)
            }),
            State::Datagrams(_, peer) => peer,
            _ => None,
        };
        peer.map(addresses::from_wire).ok_or(Errno::ENOTCONN)
    }

    /// With a peer, a wildcard becomes the address by which that is reached.
    pub(crate) fn local(&self) -> Result<SocketAddrV4> {
        let peer = match self.state {
            State::Connected(id) => Some(Stack::with(|stack| stack.connections[id].ends.peer)),
            State::Datagrams(_, peer) => peer,
            _ => None,
        };
        let ip = match peer.filter(|_| self.address.ip().is_unspecified()).map(addresses::from_wire)
        {
            Some(peer) if peer.ip().is_loopback() => *peer.ip(),
            Some(_) => addresses::own()?,
            None => *self.address.ip(),
        };
        Ok(SocketAddrV4::new(ip, self.address.port()))
    }

    pub(crate) fn set_option(&mut self, level: i32, name: i32, value: &[u8]) -> Result {
        self.options.set(level, name, value)?;
        Stack::with(|stack| match self.state {
            State::Connected(id) => stack.change(id, |it| it.configure(&self.options)),
            State::Listening => {
                stack
                    .listeners
                    .entry(self.address.port())
                    .and_modify(|it| it.options = self.options);
            }
            _ => {}
        });
        Ok(())
    }

    pub(crate) fn option(&self, level: i32, name: i32) -> Result<Vec<u8>> {
        let number = match (level, name, &self.state) {
            (SOL_SOCKET, SO_TYPE, _) if self.protocol == Protocol::Udp => SOCK_DGRAM,
            (SOL_SOCKET, SO_TYPE, _) => SOCK_STREAM,
            (SOL_SOCKET, SO_ACCEPTCONN, state) => matches!(state, State::Listening).into(),
            (SOL_SOCKET, SO_ERROR, &State::Connected(id)) => {
                Stack::with(|stack| stack.connections[id].error.take()).map_or(0, Errno::number)
            }
            (SOL_SOCKET, SO_ERROR, _) => 0,
            _ => return self.options.get(level, name),
        };
        Ok(number.to_le_bytes().into())
    }

    fn close(&mut self) {
        match core::mem::replace(&mut self.state, State::Idle) {
            State::Listening => Stack::with(|stack| stack.stop_listening(self.address.port())),
            State::Connected(id) => {
                Stack::with(|stack| {
                    stack.change(id, |it| it.close(self.options.resets_on_close()))
                });
            }
            State::Idle | State::Datagrams(..) => {}
        }
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        // The port is withdrawn first, so that a late client is refused and not reset.
        self.binding = None;
        self.close();
    }
}
