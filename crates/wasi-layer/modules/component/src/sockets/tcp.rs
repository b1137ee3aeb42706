//! `tcp-socket`.
//!
//! WASI 0.2 cannot hand a guest a socket. So a guest gets a listener of the host's by binding to
//! that listener's address.

use alloc::rc::Rc;
use alloc::vec::Vec;
use core::cell::{Cell, RefCell};
use core::net::{IpAddr, SocketAddr};

use thinwall_abi::Errno;
use thinwall_abi::consts::*;
use thinwall_wasi_common::sockaddr::Sockaddr;
use thinwall_wasi_common::sys::linux::{self, READABLE, WRITABLE};
use thinwall_wasi_common::sys::runtime::Global;

use super::backlog::Backlog;
use super::options::HasOptions;
use super::types::{ErrorCode, Family, Network};
use super::{Result, Socket, address_of};
use crate::canon::lift;
use crate::fd::{FIRST_LISTENER, Fd};
use crate::io::wait::{self, Interest};
use crate::io::{InputStream, OutputStream, Pollable};
use crate::settings;

/// The host's listeners that one of this guest's sockets is bound to.
static BOUND: Global<RefCell<Vec<i32>>> = Global::new(RefCell::new(Vec::new()));

pub(crate) struct TcpSocket {
    socket: Socket,
    state: Cell<State>,
    /// The host's listener, which then stands in for `socket`. Other guests may share it, so
    /// nothing is set on it.
    listener: Cell<Option<i32>>,
    /// The argument of `listen`.
    queue_len: Cell<i32>,
    receives: Cell<bool>,
    pub(crate) backlog: Backlog,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    Unbound,
    BindStarted,
    Bound,
    ListenStarted,
    Listening,
    ConnectStarted,
    Connected,
    /// An attempt to connect or to listen has failed.
    Closed,
}

type Streams = (Rc<InputStream>, Rc<OutputStream>);

impl TcpSocket {
    fn new(socket: Socket, state: State) -> Rc<Self> {
        Rc::new(Self {
            socket,
            state: state.into(),
            listener: None.into(),
            queue_len: 128.into(),
            receives: true.into(),
            backlog: Backlog::default(),
        })
    }

    #[inline(always)]
    pub(crate) fn fd(&self) -> i32 {
        self.socket.fd.raw()
    }

    fn bound_fd(&self) -> i32 {
        self.listener.get().unwrap_or(self.fd())
    }

    /// Whether the guest has not shut it down for receiving.
    #[inline(always)]
    pub(crate) fn receives(&self) -> bool {
        self.receives.get()
    }

    /// Linux calls a socket writable while a third of its buffer is free.
    pub(crate) fn room_when_writable(&self) -> usize {
        linux::int_option(self.fd(), SOL_SOCKET, SO_SNDBUF)
            .map_or(0, |size| size.unsigned_abs() as usize / 4)
    }

    pub(crate) fn interest(&self) -> Interest {
        match self.state.get() {
            State::Listening => Interest::Events(self.bound_fd(), READABLE),
            State::ConnectStarted => Interest::Events(self.fd(), WRITABLE),
            _ => Interest::Ready,
        }
    }

    fn require(&self, states: &[State]) -> Result {
        if states.contains(&self.state.get()) { Ok(()) } else { Err(ErrorCode::InvalidState) }
    }

    /// Fails unless an operation can start, which it does from these states.
    fn require_idle(&self, states: &[State]) -> Result {
        match self.state.get() {
            State::BindStarted | State::ListenStarted | State::ConnectStarted => {
                Err(ErrorCode::ConcurrencyConflict)
            }
            _ => self.require(states),
        }
    }

    fn finish(&self, started: State, finished: State) -> Result {
        self.require(&[started]).map_err(|_| ErrorCode::NotInProgress)?;
        self.state.set(finished);
        Ok(())
    }

    /// Moves to `state`, or closes the socket if the step there has failed.
    fn advance(&self, step: Result, state: State) -> Result {
        self.state.set(if step.is_ok() { state } else { State::Closed });
        step
    }

    fn streams(self: &Rc<Self>) -> Streams {
        (
            Rc::new(InputStream::of_socket(self.clone())),
            Rc::new(OutputStream::of_socket(self.clone())),
        )
    }
}

impl Drop for TcpSocket {
    fn drop(&mut self) {
        BOUND.borrow_mut().retain(|fd| Some(*fd) != self.listener.get());
    }
}

impl HasOptions for TcpSocket {
    fn socket(&self) -> &Socket {
        &self.socket
    }
}

fn check_unicast(address: SocketAddr) -> Result {
    let is_broadcast = matches!(address.ip(), IpAddr::V4(ip) if ip.is_broadcast());
    if is_broadcast || address.ip().is_multicast() {
        Err(ErrorCode::InvalidArgument)
    } else {
        Ok(())
    }
}

/// The host's listener with this address, or with this port if the address is the wildcard.
fn listener_at(address: SocketAddr) -> Option<i32> {
    let listeners = (FIRST_LISTENER..).take(settings().listeners);
    let matching = listeners.filter_map(|fd| {
        let own = address_of(fd, false).ok()?;
        let is_same = own.ip() == address.ip();
        let suits = own.port() == address.port()
            && own.is_ipv6() == address.is_ipv6()
            && (is_same || address.ip().is_unspecified());
        suits.then_some((fd, is_same))
    });
    matching.min_by_key(|(_, is_same)| !is_same).map(|(fd, _)| fd)
}

pub(crate) fn create(family: Family) -> Result<Rc<TcpSocket>> {
    if !settings().makes_sockets && settings().listeners == 0 {
        return Err(ErrorCode::AccessDenied);
    }
    Ok(TcpSocket::new(Socket::new(family, SOCK_STREAM)?, State::Unbound))
}

pub(crate) fn start_bind(tcp: Rc<TcpSocket>, _: Network, address: SocketAddr) -> Result {
    tcp.require_idle(&[State::Unbound])?;
    tcp.socket.family.check_local(address).and(check_unicast(address))?;
    if let Some(listener) = listener_at(address) {
        if BOUND.borrow().contains(&listener) {
            return Err(ErrorCode::AddressInUse);
        }
        BOUND.borrow_mut().push(listener);
        tcp.listener.set(Some(listener));
    } else if settings().makes_sockets {
        // WASI says that a connection which has just been closed must not keep its port.
        linux::set_int_option(tcp.fd(), SOL_SOCKET, SO_REUSEADDR, 1)?;
        linux::bind(tcp.fd(), Sockaddr::new(address).as_bytes())?;
    } else {
        return Err(ErrorCode::AccessDenied);
    }
    tcp.state.set(State::BindStarted);
    Ok(())
}

pub(crate) fn finish_bind(tcp: Rc<TcpSocket>) -> Result {
    tcp.finish(State::BindStarted, State::Bound)
}

pub(crate) fn start_connect(tcp: Rc<TcpSocket>, _: Network, address: SocketAddr) -> Result {
    tcp.require_idle(&[State::Unbound, State::Bound])?;
    tcp.socket.family.check_remote(address).and(check_unicast(address))?;
    if !settings().makes_sockets || tcp.listener.get().is_some() {
        return tcp.advance(Err(ErrorCode::AccessDenied), State::Closed);
    }
    let step = match linux::connect(tcp.fd(), Sockaddr::new(address).as_bytes()) {
        Ok(()) | Err(Errno::EINPROGRESS | Errno::EALREADY) => Ok(()),
        // There is no free port to connect from.
        Err(Errno::EADDRNOTAVAIL) => Err(ErrorCode::AddressInUse),
        Err(errno) => Err(errno.into()),
    };
    tcp.advance(step, State::ConnectStarted)
}

pub(crate) fn finish_connect(tcp: Rc<TcpSocket>) -> Result<Streams> {
    tcp.require(&[State::ConnectStarted]).map_err(|_| ErrorCode::NotInProgress)?;
    if !wait::is_ready(tcp.fd(), WRITABLE) {
        return Err(ErrorCode::WouldBlock);
    }
    let error = Errno::new(linux::int_option(tcp.fd(), SOL_SOCKET, SO_ERROR)?);
    tcp.advance(error.map_or(Ok(()), |errno| Err(errno.into())), State::Connected)?;
    Ok(tcp.streams())
}

fn listen(tcp: &TcpSocket) -> Result {
    match tcp.listener.get() {
        Some(_) => Ok(()),
        None => Ok(linux::listen(tcp.fd(), tcp.queue_len.get())?),
    }
}

pub(crate) fn start_listen(tcp: Rc<TcpSocket>) -> Result {
    tcp.require_idle(&[State::Bound])?;
    tcp.advance(listen(&tcp), State::ListenStarted)
}

pub(crate) fn finish_listen(tcp: Rc<TcpSocket>) -> Result {
    tcp.finish(State::ListenStarted, State::Listening)
}

pub(crate) fn set_listen_backlog_size(tcp: Rc<TcpSocket>, len: u64) -> Result {
    use State::*;

    let len = super::options::positive(len, i32::MAX)?;
    tcp.require(&[Unbound, BindStarted, Bound, ListenStarted, Listening])?;
    tcp.queue_len.set(len);
    if matches!(tcp.state.get(), ListenStarted | Listening) { listen(&tcp) } else { Ok(()) }
}

pub(crate) fn accept(tcp: Rc<TcpSocket>) -> Result<(Rc<TcpSocket>, Streams)> {
    tcp.require(&[State::Listening])?;
    let fd = Fd::open(|| linux::accept4(tcp.bound_fd(), SOCK_NONBLOCK))?;
    let connection = TcpSocket::new(Socket { fd, family: tcp.socket.family }, State::Connected);
    let streams = connection.streams();
    Ok((connection, streams))
}

pub(crate) fn local_address(tcp: Rc<TcpSocket>) -> Result<SocketAddr> {
    use State::*;

    tcp.require(&[Bound, ListenStarted, Listening, ConnectStarted, Connected])?;
    address_of(tcp.bound_fd(), false)
}

pub(crate) fn remote_address(tcp: Rc<TcpSocket>) -> Result<SocketAddr> {
    tcp.require(&[State::Connected])?;
    address_of(tcp.fd(), true)
}

pub(crate) fn is_listening(tcp: Rc<TcpSocket>) -> u32 {
    (tcp.state.get() == State::Listening).into()
}

pub(crate) fn subscribe(tcp: Rc<TcpSocket>) -> Rc<Pollable> {
    Rc::new(Pollable::Tcp(tcp))
}

pub(crate) fn shutdown(tcp: Rc<TcpSocket>, how: u32) -> Result {
    let how = lift::case("shutdown-type", &[SHUT_RD, SHUT_WR, SHUT_RDWR], how);
    tcp.require(&[State::Connected])?;
    // On Linux, `SHUT_RD` discards nothing and tells the peer nothing.
    if how != SHUT_WR {
        tcp.receives.set(false);
    }
    if how != SHUT_RD {
        tcp.backlog.shut_down(tcp.fd());
    }
    Ok(())
}
