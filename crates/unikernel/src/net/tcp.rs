//! TCP connections and listeners.

use alloc::collections::VecDeque;
use alloc::vec;
use alloc::vec::Vec;
use core::net::SocketAddrV4;
use core::time::Duration;

use smoltcp::iface::{SocketHandle, SocketSet, SocketStorage};
use smoltcp::socket::tcp::{self, SocketBuffer, State};
use smoltcp::wire::TcpSeqNumber;
use thinwall_abi::Errno;
use thinwall_abi::consts::{POLLERR, POLLHUP, POLLIN, POLLOUT, POLLRDHUP};

use super::Result;
use super::options::Options;
use super::stack::Stack;
use crate::machine::{PAGE, clock, frames};
use crate::supervisor;

/// How long a peer may stay silent during the handshake, and when it owes any other answer.
const HANDSHAKE_PATIENCE: Duration = Duration::from_secs(30);
const PATIENCE: Duration = Duration::from_secs(120);

/// The most connections that wait at a listener, which is Linux's `somaxconn`.
const MAX_BACKLOG: usize = 4096;

/// The most handshakes at a listener, each of which has its buffers already.
const MAX_HANDSHAKES: usize = 512;

/// No segment that matters is so far from what the guest has read.
const MAX_DISTANCE: u32 = 1 << 24;

/// Linux takes this much at once from any new connection, so QEMU never has to keep any of it.
const SURELY_TAKEN: usize = 16 << 10;

/// How long a FIN is held back without a review.
const HOLD: Duration = Duration::from_millis(500);

/// The addresses of a connection, as they are on the wire.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Ends {
    pub(super) local: SocketAddrV4,
    pub(super) peer: SocketAddrV4,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Owner {
    /// A listener, which waits for it to be established.
    Handshake,
    /// A listener, from which it can be accepted.
    Queue,
    Guest,
    /// It goes when it has ended.
    Nobody,
}

pub(super) struct Connection {
    pub(super) ends: Ends,
    pub(super) owner: Owner,
    /// Has only `handle`.
    pub(super) sockets: SocketSet<'static>,
    handle: SocketHandle,
    /// Whether it still exchanges packets. What it has received can be read either way.
    pub(super) is_live: bool,
    /// Its entry among the stack's timers.
    pub(super) due: Option<Duration>,
    /// Since when the peer has been silent, and how long it may be.
    silence: Option<(Duration, Duration)>,
    /// The peer's sequence number, as far as the guest has read.
    sequence: TcpSeqNumber,
    /// How long the peer may stay silent although it owes nothing.
    keep_alive: Option<Duration>,
    last_state: State,
    /// Why it has failed. Reading and writing leave this, so no partial transfer can swallow it.
    pub(super) error: Option<Errno>,
    has_shut_reading: bool,
    /// How much the guest has sent that QEMU may still have.
    sent: usize,
    /// Until when its FIN is [held back](super::fins), unless that is reviewed.
    pub(super) held_until: Option<Duration>,
}

pub(super) struct Listener {
    pub(super) options: Options,
    pub(super) backlog: usize,
    handshakes: usize,
    pub(super) queue: VecDeque<usize>,
}

impl Listener {
    pub(super) fn new(options: Options, backlog: usize) -> Self {
        Self { options, backlog, handshakes: 0, queue: VecDeque::new() }
    }

    /// Acts on the end of a handshake, if it is over.
    pub(super) fn notice(&mut self, id: usize, connection: &mut Connection) {
        if connection.is_connecting() {
            return;
        }
        self.handshakes -= 1;
        connection.owner = if connection.is_live { Owner::Queue } else { Owner::Nobody };
        self.queue.extend(connection.is_live.then_some(id));
    }
}

/// A buffer of the size that is `wanted`. By default it has up to 64 KiB, and less when memory is short.
fn buffer(wanted: Option<usize>) -> Option<SocketBuffer<'static>> {
    let default = || (frames::available() / 2048).next_power_of_two().clamp(PAGE, 64 << 10);
    let len = wanted.unwrap_or_else(default);
    frames::has_block(len).then(|| SocketBuffer::new(vec![0; len]))
}

impl Stack {
    fn open(
        &mut self,
        ends: Ends,
        owner: Owner,
        options: &Options,
        begin: impl FnOnce(&mut Self, &mut tcp::Socket<'static>) -> Result,
    ) -> Result<usize> {
        frames::has_room_in(&self.connections).then_some(()).ok_or(Errno::ENOBUFS)?;
        let buffers = buffer(options.receive_buffer).zip(buffer(options.send_buffer));
        let (received, sent) = buffers.ok_or(Errno::ENOBUFS)?;
        let mut socket = tcp::Socket::new(received, sent);
        socket.set_nagle_enabled(false);
        // Also the last acknowledgement has to go at once, since nothing is kept in TIME-WAIT.
        socket.set_ack_delay(None);
        socket.set_congestion_control(tcp::CongestionControl::Reno);
        begin(self, &mut socket)?;
        let mut sockets = SocketSet::new(vec![SocketStorage::EMPTY]);
        let mut connection = Connection {
            ends,
            owner,
            last_state: socket.state(),
            handle: sockets.add(socket),
            sockets,
            is_live: true,
            due: None,
            silence: None,
            sequence: TcpSeqNumber(0),
            keep_alive: None,
            error: None,
            has_shut_reading: false,
            sent: 0,
            held_until: None,
        };
        connection.configure(options);
        let id = self.connections.insert(connection);
        self.live.insert(ends, id);
        Ok(id)
    }

    /// Makes a connection for a SYN, if its listener has room.
    pub(super) fn admit(&mut self, ends: Ends) -> Option<usize> {
        let port = ends.local.port();
        let Listener { options, backlog, handshakes, ref queue } = self.listeners[&port];
        if handshakes >= MAX_HANDSHAKES || queue.len() > backlog.min(MAX_BACKLOG) {
            return None;
        }
        let listen = |_: &mut _, it: &mut tcp::Socket<'_>| it.listen(port).or(Err(Errno::EINVAL));
        let id = self.open(ends, Owner::Handshake, &options, listen).ok()?;
        self.listeners.get_mut(&port)?.handshakes += 1;
        Some(id)
    }

    pub(super) fn connect(&mut self, ends: Ends, options: &Options) -> Result<usize> {
        if self.live.contains_key(&ends) {
            return Err(Errno::EADDRNOTAVAIL);
        }
        let id = self.open(ends, Owner::Guest, options, |stack, socket| {
            let context = stack.interface.context();
            socket.connect(context, ends.peer, ends.local).or(Err(Errno::ECONNREFUSED))
        })?;
        self.advance(id);
        Ok(id)
    }

    /// Closes a listener, and resets the connections that nobody has accepted.
    pub(super) fn stop_listening(&mut self, port: u16) {
        self.listeners.remove(&port);
        let waiting = self.connections.iter().filter(|(_, it)| {
            it.ends.local.port() == port && matches!(it.owner, Owner::Handshake | Owner::Queue)
        });
        for id in Vec::from_iter(waiting.map(|(id, _)| id)) {
            self.change(id, |connection| connection.close(true));
        }
    }

    /// Changes a connection, and sends what it then has to send.
    pub(super) fn change<R>(&mut self, id: usize, f: impl FnOnce(&mut Connection) -> R) -> R {
        let result = f(&mut self.connections[id]);
        self.advance(id);
        result
    }
}

impl Connection {
    pub(super) fn socket(&self) -> &tcp::Socket<'static> {
        self.sockets.get(self.handle)
    }

    fn socket_mut(&mut self) -> &mut tcp::Socket<'static> {
        self.sockets.get_mut(self.handle)
    }

    pub(super) fn configure(&mut self, options: &Options) {
        let probing = options.keep_alive();
        self.keep_alive = probing.map(|(_, patience)| patience);
        self.socket_mut().set_keep_alive(probing.map(|(interval, _)| interval.into()));
        self.socket_mut().set_hop_limit(Some(options.hops));
    }

    pub(super) fn is_connecting(&self) -> bool {
        self.is_live && matches!(self.socket().state(), State::SynSent | State::SynReceived)
    }

    /// Its set, for a segment that has arrived. One that is far outside the window gets none, since
    /// smoltcp can panic at it.
    pub(super) fn for_segment(
        &mut self,
        sequence: TcpSeqNumber,
    ) -> Option<&mut SocketSet<'static>> {
        match self.socket().state() {
            State::Listen | State::SynSent => self.sequence = sequence,
            State::Closed => {}
            state => self.last_state = state,
        }
        if sequence.0.wrapping_sub(self.sequence.0).unsigned_abs() > MAX_DISTANCE {
            return None;
        }
        // A SYN that is repeated must not keep a handshake open.
        self.silence = self.silence.filter(|_| self.is_connecting());
        Some(&mut self.sockets)
    }

    /// When it times out, unless the peer sends something, or else sends a FIN that is held back.
    pub(super) fn deadline(&self) -> Option<Duration> {
        self.silence
            .map(|(since, patience)| since + patience)
            .into_iter()
            .chain(self.held_until)
            .min()
    }

    /// Keeps the peer's time, and resets the connection if that is up or nobody will read it.
    pub(super) fn before_sending(&mut self, now: Duration, is_reviewing: bool) {
        if self.held_until.take_if(|until| *until <= now).is_some() {
            if is_reviewing { self.finish_sending() } else { self.socket_mut().close() }
        }
        let patience = match self.is_connecting() {
            true => Some(HANDSHAKE_PATIENCE),
            false if self.unacknowledged() > 0 || self.owner == Owner::Nobody => Some(PATIENCE),
            false => self.keep_alive,
        };
        if patience != self.silence.map(|(_, patience)| patience) {
            self.silence = patience.map(|patience| (now, patience));
        }
        if self.deadline().is_some_and(|deadline| now >= deadline) {
            self.fail(Errno::ETIMEDOUT);
        } else if self.owner == Owner::Nobody && self.socket().can_recv() {
            self.socket_mut().abort();
        }
    }

    pub(super) fn fail(&mut self, error: Errno) {
        self.error = Some(error);
        self.socket_mut().abort();
    }

    /// Follows the last FIN with a reset, if QEMU has nothing left to send, and returns whether it has. QEMU
    /// would otherwise keep a descriptor and buffers for 10 s. For either, it closes its socket in order.
    pub(super) fn release_qemu(&mut self) -> bool {
        let is_over = self.socket().state() == State::LastAck && self.socket().send_queue() == 0;
        let releases = is_over && self.sent <= SURELY_TAKEN && supervisor::is_present();
        if releases {
            self.last_state = State::LastAck;
            self.socket_mut().abort();
        }
        releases
    }

    /// Notes whether it has ended, and why.
    pub(super) fn after_sending(&mut self) {
        let state = self.socket().state();
        // A reset may have to wait for the device, or for a neighbour's hardware address.
        if state == State::Closed
            && self.socket().remote_endpoint().is_some()
            && self.error.is_none()
        {
            return;
        }
        // smoltcp would discard unread data after TIME-WAIT. It listens again if a handshake fails.
        self.is_live = !matches!(state, State::Closed | State::TimeWait | State::Listen);
        self.error = self.error.or(match (state, self.last_state) {
            (State::Closed, State::SynSent) => Some(Errno::ECONNREFUSED),
            (State::Closed, State::CloseWait | State::Closing) => Some(Errno::EPIPE),
            (State::Closed, State::LastAck | State::TimeWait) => None,
            (State::Closed, _) => Some(Errno::ECONNRESET),
            _ => None,
        });
        self.last_state = state;
    }

    /// Counts the bytes, and the FIN or the reset, that the peer has yet to get.
    pub(super) fn unacknowledged(&self) -> usize {
        let socket = self.socket();
        let has_fin = matches!(
            socket.state(),
            State::FinWait1 | State::Closing | State::LastAck | State::Closed
        );
        socket.send_queue() + usize::from(has_fin || self.held_until.is_some())
    }

    fn has_received_all(&self) -> bool {
        let is_open =
            matches!(self.socket().state(), State::Established | State::FinWait1 | State::FinWait2);
        self.has_shut_reading || !(is_open || self.is_connecting())
    }

    pub(super) fn receive(&mut self, into: &mut [u8], peeks: bool) -> Result<usize> {
        let socket = self.socket_mut();
        match if peeks { socket.peek_slice(into) } else { socket.recv_slice(into) } {
            Ok(len @ 1..) => {
                self.sequence += if peeks { 0 } else { len };
                Ok(len)
            }
            _ if into.is_empty() => Ok(0),
            _ if self.has_received_all() => {
                self.error.filter(|it| *it != Errno::EPIPE).map_or(Ok(0), Err)
            }
            _ => Err(Errno::EAGAIN),
        }
    }

    pub(super) fn send(&mut self, bytes: &[u8]) -> Result<usize> {
        if self.held_until.is_some() {
            return Err(Errno::EPIPE);
        }
        match self.socket_mut().send_slice(bytes) {
            Ok(0) if !bytes.is_empty() => Err(Errno::EAGAIN),
            Ok(len) => {
                self.sent += len;
                Ok(len)
            }
            Err(_) if self.is_connecting() => Err(Errno::EAGAIN),
            Err(_) => Err(self.error.unwrap_or(Errno::EPIPE)),
        }
    }

    /// Those of `poll`.
    pub(super) fn events(&self) -> i32 {
        let socket = self.socket();
        let has_sent_all = !socket.may_send() && !self.is_connecting();
        let has_room = socket.may_send() && socket.send_queue() <= socket.send_capacity() / 2;
        let events = [
            (socket.can_recv(), POLLIN),
            (self.has_received_all(), POLLIN | POLLRDHUP),
            (has_room || has_sent_all, POLLOUT),
            (self.has_received_all() && has_sent_all, POLLHUP),
            (self.error.is_some(), POLLERR),
        ];
        events.into_iter().fold(0, |all, (holds, events)| if holds { all | events } else { all })
    }

    pub(super) fn shut_down(&mut self, reading: bool, writing: bool) -> Result {
        self.has_shut_reading |= reading;
        if writing {
            self.finish_sending();
        }
        if self.is_live { Ok(()) } else { Err(Errno::ENOTCONN) }
    }

    pub(super) fn close(&mut self, resets: bool) {
        self.owner = Owner::Nobody;
        if resets { self.socket_mut().abort() } else { self.finish_sending() }
    }

    fn finish_sending(&mut self) {
        let holds =
            self.sent > SURELY_TAKEN && self.socket().may_send() && supervisor::is_present();
        self.held_until = holds.then(|| clock::now() + HOLD);
        if !holds {
            self.socket_mut().close();
        }
    }

    /// Sends a FIN that was held back if the peer has taken all, and otherwise holds it for longer.
    pub(super) fn review_fin(&mut self, is_taken: bool) {
        self.sent = if is_taken { 0 } else { self.sent };
        // It is the peer that is slow, and not QEMU that is silent.
        self.silence = None;
        self.finish_sending();
    }
}
