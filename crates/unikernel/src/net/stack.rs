//! The interface, and the way of each frame to its socket.
//!
//! smoltcp looks through a whole set of sockets for each frame, and has no queue for a listener. So
//! each TCP connection has a set of its own, which is made when its SYN arrives.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::vec::Vec;
use core::net::Ipv4Addr;
use core::time::Duration;

use slab::Slab;
use smoltcp::iface::{Config, Interface, PollResult, SocketHandle, SocketSet};
use smoltcp::socket::dhcpv4;
use smoltcp::time::Instant;
use smoltcp::wire::{EthernetAddress, Ipv4Cidr};
use thinwall_abi::boot::Network;
use thinwall_abi::boot::channel::Protocol;

use super::frame::Contents;
use super::nic::{Nic, QUEUE};
use super::tcp::{Connection, Ends, Listener, Owner};
use crate::machine::{Global, clock, random};

/// The least time to the next attempt, when something could not be sent.
const RETRY: Duration = Duration::from_millis(1);

pub(super) static STACK: Global<Option<Stack>> = Global::new(None);

pub(super) struct Stack {
    pub(super) grants: Network,
    pub(super) interface: Interface,
    nic: Nic,
    /// The sockets of UDP and DHCP.
    pub(super) datagrams: SocketSet<'static>,
    dhcp: Option<SocketHandle>,
    pub(super) connections: Slab<Connection>,
    /// The connections that still exchange packets.
    pub(super) live: BTreeMap<Ends, usize>,
    /// When each of those next has something to do, if it has.
    timers: BTreeSet<(Duration, usize)>,
    /// Those whose FIN is [held back](super::fins).
    pub(super) held: BTreeSet<usize>,
    /// Whether the guest is in a wait that reviews those, so that no hold need lapse.
    pub(super) is_reviewing: bool,
    pub(super) listeners: BTreeMap<u16, Listener>,
    /// The ports that sockets are bound to.
    pub(super) ports: BTreeSet<(Protocol, u16)>,
    /// Counts the ports that have been chosen for sockets.
    pub(super) chosen_ports: u64,
}

/// What a batch of frames may have changed.
#[derive(Default)]
struct Touched {
    connections: BTreeSet<usize>,
    neighbours: bool,
}

fn instant(time: Duration) -> Instant {
    Instant::ZERO + time.into()
}

/// When a set of sockets next has something to do. Just after sending, that is never at once.
fn next_due(interface: &mut Interface, sockets: &SocketSet<'_>, now: Duration) -> Option<Duration> {
    interface.poll_delay(instant(now), sockets).map(|delay| now + RETRY.max(delay.into()))
}

impl Stack {
    pub(super) fn new(mut nic: Nic, grants: Network) -> Self {
        let mut config = Config::new(EthernetAddress(nic.address()).into());
        config.random_seed = random::number();
        let mut datagrams = SocketSet::new(Vec::new());
        let mut stack = Self {
            interface: Interface::new(config, &mut nic, instant(clock::now())),
            nic,
            dhcp: grants.address.is_none().then(|| datagrams.add(dhcpv4::Socket::new())),
            datagrams,
            connections: Slab::new(),
            live: BTreeMap::new(),
            timers: BTreeSet::new(),
            held: BTreeSet::new(),
            is_reviewing: false,
            listeners: BTreeMap::new(),
            ports: BTreeSet::new(),
            chosen_ports: random::number() >> 1,
            grants,
        };
        let address = stack.grants.address.map(|it| Ipv4Cidr::new(it.address, it.prefix));
        stack.configure(address, stack.grants.gateway);
        stack
    }

    /// Only a guest with a network can have a socket, which is what calls this.
    pub(super) fn with<R>(f: impl FnOnce(&mut Self) -> R) -> R {
        STACK.with(|stack| f(stack.as_mut().expect("the network is up")))
    }

    fn configure(&mut self, address: Option<Ipv4Cidr>, gateway: Option<Ipv4Addr>) {
        self.interface.update_ip_addrs(|all| *all = address.into_iter().map(Into::into).collect());
        let routes = self.interface.routes_mut();
        routes.remove_default_ipv4_route();
        // A server may name anything, and smoltcp panics if it has to send to this.
        let is_unicast =
            |it: &Ipv4Addr| !(it.is_unspecified() || it.is_broadcast() || it.is_multicast());
        if let Some(gateway) = gateway.filter(is_unicast) {
            routes.add_default_ipv4_route(gateway).expect("the table has room");
        }
    }

    pub(super) fn service(&mut self) {
        self.nic.acknowledge();
        let mut touched = Touched::default();
        for count in 1.. {
            let Some(frame) = self.nic.next_frame() else { break };
            self.receive(frame, &mut touched);
            if count == QUEUE {
                // Under a flood the guest still gets some time.
                clock::wake_at(clock::now() + RETRY);
                break;
            }
        }
        // A connection that waits for a neighbour's hardware address has a timer.
        let until = if touched.neighbours { Duration::MAX } else { clock::now() };
        touched.connections.extend(self.timers.range(..(until, usize::MAX)).map(|(_, id)| id));
        touched.connections.into_iter().for_each(|id| self.advance(id));
        match self.dhcp.and_then(|it| self.datagrams.get_mut::<dhcpv4::Socket<'_>>(it).poll()) {
            Some(dhcpv4::Event::Configured(dhcpv4::Config { address, router, .. })) => {
                self.configure(Some(address), router);
            }
            Some(dhcpv4::Event::Deconfigured) => self.configure(None, None),
            None => {}
        }
        self.send_datagrams();
        self.timers.first().into_iter().for_each(|(time, _)| clock::wake_at(*time));
    }

    /// Processes a frame, unless it is to be dropped, and notes what it may have moved on.
    fn receive(&mut self, frame: Vec<u8>, touched: &mut Touched) -> Option<()> {
        let sockets = match Contents::of(&frame)? {
            Contents::Segment { ends, sequence, opens } => {
                // If the listener is full, the peer tries again.
                if opens
                    && self.listeners.contains_key(&ends.local.port())
                    && !self.live.contains_key(&ends)
                {
                    self.admit(ends)?;
                }
                match self.live.get(&ends) {
                    Some(&id) => {
                        touched.connections.insert(id);
                        self.connections[id].for_segment(sequence)?
                    }
                    None => &mut self.datagrams,
                }
            }
            Contents::Unreachable(ends, error) => {
                let id =
                    *self.live.get(&ends).filter(|id| self.connections[**id].is_connecting())?;
                touched.connections.insert(id);
                self.connections[id].fail(error);
                return Some(());
            }
            Contents::Arp(target) => {
                touched.neighbours |= self.interface.has_ip_addr(target);
                &mut self.datagrams
            }
            Contents::Other => &mut self.datagrams,
        };
        self.nic.pending = Some(frame);
        self.interface.poll_ingress_single(instant(clock::now()), &mut self.nic, sockets);
        Some(())
    }

    /// Whether fragments of a datagram have yet to go to the device.
    pub(super) fn has_fragments(&mut self) -> bool {
        self.interface.poll_at(instant(clock::now()), &SocketSet::new(Vec::new())).is_some()
    }

    pub(super) fn send_datagrams(&mut self) {
        let now = clock::now();
        // Each turn sends at most one fragment, and a datagram has up to 45.
        for _ in 0..64 {
            self.interface.poll_egress(instant(now), &mut self.nic, &mut self.datagrams);
            if self
                .interface
                .poll_at(instant(now), &self.datagrams)
                .is_none_or(|it| it > instant(now))
            {
                break;
            }
        }
        next_due(&mut self.interface, &self.datagrams, now).into_iter().for_each(clock::wake_at);
    }

    /// Sends what a connection has to send, and acts on its new state. Call it after any change.
    pub(super) fn advance(&mut self, id: usize) {
        let (connection, now) = (&mut self.connections[id], clock::now());
        if let Some(due) = connection.due.take() {
            self.timers.remove(&(due, id));
        }
        if connection.is_live {
            connection.before_sending(now, self.is_reviewing);
            while self.interface.poll_egress(instant(now), &mut self.nic, &mut connection.sockets)
                != PollResult::None
                || connection.release_qemu()
            {}
            let due = next_due(&mut self.interface, &connection.sockets, now);
            connection.after_sending();
            if connection.is_live {
                connection.due = due.into_iter().chain(connection.deadline()).min();
                self.timers.extend(connection.due.map(|due| (due, id)));
                connection.due.into_iter().for_each(clock::wake_at);
            } else {
                self.live.remove(&connection.ends);
            }
        }
        match connection.is_live && connection.held_until.is_some() {
            true => self.held.insert(id),
            false => self.held.remove(&id),
        };
        if connection.owner == Owner::Handshake {
            let listener = self.listeners.get_mut(&connection.ends.local.port());
            listener.expect("closing a listener disowns its connections").notice(id, connection);
        }
        if connection.owner == Owner::Nobody && !connection.is_live {
            self.connections.remove(id);
        }
    }

    /// Counts the bytes and the FINs that peers have yet to acknowledge, and the frames that the
    /// device has yet to take.
    pub(super) fn unsent(&mut self) -> usize {
        self.live.values().map(|id| self.connections[*id].unacknowledged()).sum::<usize>()
            + self.nic.unsent()
    }
}
