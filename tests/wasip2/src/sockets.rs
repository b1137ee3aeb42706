//! TCP, UDP and names. The only addresses are the guest's own on loopback, and those it is given.

use std::io::{self, Write};
use std::net::{IpAddr, TcpListener, TcpStream};

use wasip2::clocks::monotonic_clock::subscribe_duration;
use wasip2::io::poll::poll;
use wasip2::io::streams::{InputStream, OutputStream, StreamError};
use wasip2::sockets::instance_network::instance_network;
use wasip2::sockets::ip_name_lookup::resolve_addresses;
use wasip2::sockets::network::IpAddressFamily::{Ipv4, Ipv6};
use wasip2::sockets::network::{
    ErrorCode, IpAddress, IpSocketAddress, Ipv4SocketAddress, Ipv6SocketAddress,
};
use wasip2::sockets::tcp::{ShutdownType, TcpSocket};
use wasip2::sockets::tcp_create_socket::create_tcp_socket;
use wasip2::sockets::udp::{
    IncomingDatagramStream, OutgoingDatagram, OutgoingDatagramStream, UdpSocket,
};
use wasip2::sockets::udp_create_socket::create_udp_socket;

use crate::pattern;

fn loopback(port: u16) -> IpSocketAddress {
    IpSocketAddress::Ipv4(Ipv4SocketAddress { port, address: (127, 0, 0, 1) })
}

/// Children come before their parent, to be dropped first.
pub(crate) struct Connection {
    input: InputStream,
    pub(crate) output: OutputStream,
    socket: TcpSocket,
}

pub(crate) fn listen() -> TcpSocket {
    let socket = create_tcp_socket(Ipv4).unwrap();
    socket
        .start_bind(&instance_network(), loopback(0))
        .and_then(|()| socket.finish_bind())
        .unwrap();
    socket.start_listen().and_then(|()| socket.finish_listen()).unwrap();
    socket
}

fn connect(address: IpSocketAddress) -> Result<Connection, ErrorCode> {
    let socket = create_tcp_socket(Ipv4)?;
    socket.start_connect(&instance_network(), address)?;
    socket.subscribe().block();
    socket.finish_connect().map(|(input, output)| Connection { input, output, socket })
}

/// The client's end, and the server's.
pub(crate) fn pair(listener: &TcpSocket) -> (Connection, Connection) {
    let client = connect(listener.local_address().unwrap()).unwrap();
    listener.subscribe().block();
    let (socket, input, output) = listener.accept().unwrap();
    (client, Connection { input, output, socket })
}

/// Addresses cannot be compared themselves.
fn same(
    one: Result<IpSocketAddress, ErrorCode>,
    other: Result<IpSocketAddress, ErrorCode>,
) -> bool {
    format!("{:?}", one.unwrap()) == format!("{:?}", other.unwrap())
}

pub(crate) fn tcp() {
    let (net, socket) = (instance_network(), create_tcp_socket(Ipv4).unwrap());
    show!(
        socket.local_address(),
        socket.finish_bind(),
        socket.start_listen(),
        socket.accept().err()
    );
    show!(
        socket.finish_connect().err(),
        socket.shutdown(ShutdownType::Both),
        socket.subscribe().ready()
    );
    let v6 =
        Ipv6SocketAddress { port: 0, flow_info: 0, address: (0, 0, 0, 0, 0, 0, 0, 1), scope_id: 0 };
    show!(
        socket.start_bind(&net, IpSocketAddress::Ipv6(v6)),
        socket.start_connect(&net, loopback(0))
    );
    show!(
        socket.set_keep_alive_enabled(true),
        socket.keep_alive_enabled(),
        socket.address_family()
    );
    show!(
        socket.set_keep_alive_idle_time(1),
        socket.keep_alive_idle_time(),
        socket.set_keep_alive_idle_time(0)
    );
    show!(socket.set_keep_alive_interval(u64::MAX), socket.keep_alive_interval());
    show!(
        socket.set_keep_alive_count(u32::MAX),
        socket.keep_alive_count(),
        socket.set_listen_backlog_size(0)
    );
    show!(socket.set_hop_limit(42), socket.hop_limit(), socket.set_hop_limit(0));
    show!(socket.set_receive_buffer_size(20_000), socket.receive_buffer_size());
    show!(socket.set_send_buffer_size(30_000), socket.send_buffer_size());

    let listener = listen();
    let address = listener.local_address().unwrap();
    show!(
        listener.is_listening(),
        listener.accept().err(),
        listener.subscribe().ready(),
        listener.set_listen_backlog_size(9)
    );
    show!(
        socket.start_bind(&net, address),
        listener.start_bind(&net, address),
        listener.remote_address()
    );
    let (client, server) = pair(&listener);
    assert!(same(client.socket.local_address(), server.socket.remote_address()));
    show!(
        server.input.read(9),
        client.output.blocking_write_and_flush(b"hello"),
        server.input.blocking_read(9)
    );
    show!(
        client.socket.shutdown(ShutdownType::Send),
        client.output.check_write(),
        server.input.blocking_read(9)
    );
    show!(server.output.blocking_write_and_flush(b"bye"), client.input.blocking_read(2));
    show!(client.socket.shutdown(ShutdownType::Receive), client.input.read(2));
    // A port that is bound cannot go to another test meanwhile.
    socket.start_bind(&net, loopback(0)).and_then(|()| socket.finish_bind()).unwrap();
    show!(connect(socket.local_address().unwrap()).err());
}

pub(crate) fn bound_udp(address: IpSocketAddress) -> Result<UdpSocket, ErrorCode> {
    let socket =
        create_udp_socket(if let IpSocketAddress::Ipv4(_) = address { Ipv4 } else { Ipv6 })?;
    socket.start_bind(&instance_network(), address)?;
    socket.finish_bind().map(|()| socket)
}

pub(crate) fn any_port() -> IpSocketAddress {
    loopback(0)
}

fn send_to(
    stream: &OutgoingDatagramStream,
    len: usize,
    remote_address: Option<IpSocketAddress>,
) -> Result<u64, ErrorCode> {
    assert_ne!(stream.check_send()?, 0);
    stream.send(&[OutgoingDatagram { data: pattern(len), remote_address }])
}

/// Returns the length of the next datagram, which must be from `sender`.
fn receive(stream: &IncomingDatagramStream, sender: &UdpSocket) -> usize {
    loop {
        stream.subscribe().block();
        if let Some(datagram) = stream.receive(1).unwrap().pop() {
            assert!(same(Ok(datagram.remote_address), sender.local_address()));
            assert!(datagram.data == pattern(datagram.data.len()));
            return datagram.data.len();
        }
    }
}

pub(crate) fn udp() {
    let unbound = create_udp_socket(Ipv4).unwrap();
    show!(
        unbound.stream(None).err(),
        unbound.local_address(),
        unbound.finish_bind(),
        unbound.address_family()
    );
    show!(
        unbound.set_unicast_hop_limit(7),
        unbound.unicast_hop_limit(),
        unbound.subscribe().ready()
    );
    show!(unbound.set_receive_buffer_size(20_000), unbound.receive_buffer_size());
    show!(unbound.set_send_buffer_size(30_000), unbound.send_buffer_size());

    let v6 =
        Ipv6SocketAddress { port: 0, flow_info: 0, address: (0, 0, 0, 0, 0, 0, 0, 1), scope_id: 0 };
    for address in [loopback(0), IpSocketAddress::Ipv6(v6)] {
        // The machine may have no IPv6.
        let [Ok(one), Ok(other), Ok(third)] = [(); 3].map(|()| bound_udp(address)) else {
            assert!(matches!(address, IpSocketAddress::Ipv6(_)));
            continue;
        };
        let (to_one, to_other) = (one.local_address().ok(), other.local_address().ok());
        let (incoming, outgoing) = one.stream(None).unwrap();
        let (replies, requests) = other.stream(to_one).unwrap();
        show!(incoming.receive(9), incoming.subscribe().ready(), one.remote_address());
        show!(
            send_to(&requests, 0, None),
            send_to(&requests, 60_000, to_one),
            send_to(&requests, 70_000, None)
        );
        show!(receive(&incoming, &other), receive(&incoming, &other), outgoing.subscribe().block());
        show!(
            send_to(&outgoing, 1, None),
            send_to(&requests, 1, to_other),
            send_to(&outgoing, 3, to_other)
        );
        show!(receive(&replies, &one), same(other.remote_address(), one.local_address()));

        // What was queued before a socket had its peer is not from that peer.
        send_to(&outgoing, 4, third.local_address().ok()).unwrap();
        drop((replies, requests));
        let (from_other, _) = third.stream(to_other).unwrap();
        let (_, to_third) = other.stream(third.local_address().ok()).unwrap();
        show!(send_to(&to_third, 5, None), receive(&from_other, &other));
    }
}

/// A UDP socket keeps its port when it goes from one peer to another. Nothing is sent.
pub(crate) fn reconnect() {
    let wildcard = IpSocketAddress::Ipv4(Ipv4SocketAddress { port: 0, address: (0, 0, 0, 0) });
    for socket in [wildcard, any_port()].map(|it| bound_udp(it).unwrap()) {
        let [first, second] = [1, 2].map(|port| {
            socket.stream(Some(loopback(port))).unwrap();
            format!("{:?}", socket.local_address())
        });
        assert_eq!(first, second);
    }
}

/// Moves data between its own two sockets, of which the sender has a tiny buffer or a usual one.
pub(crate) fn bulk() {
    let listener = listen();
    for (buffer, len) in [(Some(1), 40_000), (None, 8_000_000)] {
        let (client, server) = pair(&listener);
        buffer.into_iter().for_each(|size| client.socket.set_send_buffer_size(size).unwrap());
        let (bytes, mut received) = (pattern(len), Vec::new());
        let mut rest = &bytes[..];
        loop {
            while !rest.is_empty()
                && let permit @ 1.. = client.output.check_write().unwrap()
            {
                let piece = rest.split_off(..rest.len().min(permit.try_into().unwrap())).unwrap();
                client.output.write(piece).unwrap();
                if rest.is_empty() {
                    client.socket.shutdown(ShutdownType::Send).unwrap();
                }
            }
            match server.input.blocking_read(u64::MAX) {
                Ok(piece) => received.extend(piece),
                Err(error) => break assert!(matches!(error, StreamError::Closed)),
            }
        }
        assert!(received == bytes);
    }
}

/// Polls enough connections for an epoll set, and replaces some of them.
pub(crate) fn many() {
    let listener = listen();
    let mut pairs = Vec::from_iter((0..50).map(|_| pair(&listener)));
    for index in [7, 49, 7, 0] {
        pairs[index].0.output.blocking_write_and_flush(b"x").unwrap();
        let mut pollables =
            Vec::from_iter(pairs.iter().map(|(_, server)| server.input.subscribe()));
        pollables.push(subscribe_duration(60_000_000_000));
        assert_eq!(poll(&Vec::from_iter(&pollables)), [u32::try_from(index).unwrap()]);
        assert_eq!(pairs[index].1.input.read(9).unwrap(), b"x");
        pollables[50] = subscribe_duration(2_000_000);
        assert_eq!(poll(&Vec::from_iter(&pollables)), [50]);
        drop(pollables);
        drop(pairs.remove(index));
        pairs.insert(index, pair(&listener));
    }
}

pub(crate) fn resolve(names: &[&str]) {
    for name in names {
        let all = resolve_addresses(&instance_network(), name).map(|addresses| {
            addresses.subscribe().block();
            let all = std::iter::from_fn(|| addresses.resolve_next_address().unwrap());
            Vec::from_iter(all.map(|address| match address {
                IpAddress::Ipv4(octets) => IpAddr::from(<[u8; 4]>::from(octets)),
                IpAddress::Ipv6(segments) => IpAddr::from(<[u16; 8]>::from(segments)),
            }))
        });
        println!("{}", all.map_or_else(|error| error.name().into(), |all| format!("{all:?}")));
    }
}

pub(crate) fn send(address: &str, len: usize) {
    let sent = TcpStream::connect(address).and_then(|mut stream| stream.write_all(&pattern(len)));
    println!("{:?} {}", sent.map_err(|error| error.kind()), create_udp_socket(Ipv4).is_ok());
}

/// Writes once, and ends without a flush or a drop.
pub(crate) fn abandon(port: u16, exits: bool) {
    let connection = connect(loopback(port)).unwrap();
    assert!(connection.output.check_write().unwrap() >= 4096);
    connection.output.write(&pattern(4096)).unwrap();
    std::mem::forget(connection);
    if exits {
        wasip2::cli::exit::exit(Ok(()));
    }
}

/// Echoes one connection, once it has checked that the address serves one socket at a time.
pub(crate) fn serve(address: &str) {
    let listen = || TcpListener::bind(address);
    if let Ok(_first) = listen() {
        assert_eq!(listen().unwrap_err().kind(), io::ErrorKind::AddrInUse);
    }
    match listen().and_then(|listener| listener.accept()) {
        Ok((stream, _)) => drop(io::copy(&mut &stream, &mut &stream).unwrap()),
        Err(error) => println!("{:?}", error.kind()),
    }
}
