//! A supervised machine's network, whose peers are sockets of this test's on loopback.

use std::io::ErrorKind;
use std::net::{Shutdown, TcpListener, UdpSocket};

use crate::memory::take_all;
use crate::puppet::{Arg, Arg::*, BULK, Puppet, buffer, bulk, number};
use crate::*;

const EACCES: u64 = 2;
const EADDRINUSE: u64 = 3;
const EAGAIN: u64 = 6;
const ECONNREFUSED: u64 = 14;
const ECONNRESET: u64 = 15;

const DATAGRAM: u64 = 1;
const STREAM: u64 = 2;

fn loopback() -> Arg {
    buffer([127, 0, 0, 1])
}

impl Puppet {
    fn socket(&mut self, kind: u64) -> u64 {
        self.get("sock_open", &[N(1), N(kind)]).unwrap()
    }

    fn connect(&mut self, port: u16) -> Result<u64, u64> {
        let fd = self.socket(STREAM);
        match self.call("sock_connect", &[N(fd), loopback(), N(port.into())]).0 {
            0 => Ok(fd),
            errno => Err(errno),
        }
    }

    /// Binds a socket to a free port of loopback.
    fn bind(&mut self, fd: u64) -> SocketAddr {
        self.ok("sock_bind", &[N(fd), loopback(), N(0)]);
        let port = self.get("sock_getlocaladdr", &[N(fd), buffer([0; 4])]).unwrap();
        ([127, 0, 0, 1], port.try_into().unwrap()).into()
    }

    fn receive(&mut self, fd: u64) -> Result<Vec<u8>, u64> {
        match self.call("fd_read", &[N(fd), buffer([0; 100]), N(1), Out(4)]) {
            (0, results) => Ok(results[0][..number(&results[1]).try_into().unwrap()].into()),
            (errno, _) => Err(errno),
        }
    }
}

#[test]
fn a_server_holds_800_connections() {
    let Some(folder) = Folder::new() else { return };
    let mut server =
        folder.spawn(BOOT, "--memory 64MiB --tcplisten 127.0.0.1:0 --tar site.tar::/ server.wasm");
    let address = server.address();
    let streams = Vec::from_iter((0..800).map(|_| connect(address)));
    for mut stream in &streams {
        stream.write_all(b"HEAD / HTTP/1.1\r\n\r\n").unwrap();
    }
    for stream in &streams {
        let head =
            BufReader::new(stream).lines().map(Result::unwrap).take_while(|it| !it.is_empty());
        assert_eq!(Vec::from_iter(head)[0], "HTTP/1.1 200 OK");
    }
    streams.into_iter().rev().for_each(get_page);
}

#[test]
fn connections_leave_no_memory_behind() {
    let Some(folder) = Folder::new() else { return };
    let [few, many] = [10, 2000].map(|count| {
        let mut puppet = Puppet::new(&folder, BOOT, "--memory 32MiB --tcplisten 127.0.0.1:0");
        let address = puppet.process.address();
        for turn in 0..count {
            let stream = connect(address);
            let fd = puppet.get("sock_accept", &[N(3), N(0)]).unwrap();
            // Either side may close first.
            if turn % 2 == 0 {
                stream.shutdown(Shutdown::Both).unwrap();
                assert_eq!(puppet.receive(fd), Ok(Vec::new()));
            }
            puppet.ok("fd_close", &[N(fd)]);
        }
        let held = fs::read_dir(puppet.process.qemu().join("fd")).unwrap().count();
        assert!(held < 100, "QEMU has {held} descriptors");
        take_all(&mut puppet)
    });
    assert!(few > 200 && many + 8 > few, "{many} pages are left, in place of {few}");
}

#[test]
fn a_slow_client_gets_all_that_a_guest_has_sent_before_its_end() {
    let Some(folder) = Folder::new() else { return };
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    rustix::net::sockopt::set_socket_recv_buffer_size(&listener, 4096).unwrap();
    let address = listener.local_addr().unwrap();
    let mut guest =
        folder.spawn(BOOT, &format!("--net {address} scenarios.wasm send {address} 6000000"));
    let (mut stream, mut received) = (listener.accept().unwrap().0, Vec::new());
    while Read::take(&mut stream, 20_000).read_to_end(&mut received).unwrap() > 0 {
        thread::sleep(Duration::from_millis(3));
    }
    assert!(received == Vec::from_iter((0..127).cycle().take(6_000_000)), "{}", received.len());
    assert_eq!(guest.code(), Some(0));
}

#[test]
fn a_component_has_sockets_as_on_linux() {
    let Some(folder) = Folder::new() else { return };
    for name in ["bulk", "many", "reconnect"] {
        assert_eq!(folder.same(&format!("--net 127.0.0.1 scenarios.wasm {name}"), "").0, Some(0));
    }
    let (code, _, stderr) = texts(folder.output(BOOT, "--net 127.0.0.1 scenarios.wasm udp", b""));
    assert_eq!(code, Some(0), "{stderr}");

    // It binds the wildcard, and gets the listener that it was given.
    let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let line = format!("--tcplisten {address} scenarios.wasm serve 0.0.0.0:{}", address.port());
    let (mut guest, mut stream) = (folder.spawn(BOOT, &line), None);
    wait_until(|| TcpStream::connect(address).map(|it| stream = Some(it)).is_ok());
    let mut stream = stream.unwrap();
    stream.write_all(b"echo").and_then(|()| stream.shutdown(Shutdown::Write)).unwrap();
    assert_eq!((std::io::read_to_string(stream).unwrap(), guest.code()), ("echo".into(), Some(0)));
}

#[test]
fn wasmedges_tcp_works_as_on_linux() {
    let Some(folder) = Folder::new() else { return };
    for how in [RUN, BOOT] {
        let mut puppet = Puppet::new(&folder, how, "--net 127.0.0.1");
        let listener = puppet.socket(STREAM);
        let address = puppet.bind(listener);
        assert_eq!(puppet.connect(address.port()), Err(ECONNREFUSED), "{how}");
        puppet.ok("sock_listen", &[N(listener), N(8)]);
        let other = puppet.socket(STREAM);
        assert_eq!(
            puppet.call("sock_bind", &[N(other), loopback(), N(address.port().into())]).0,
            EADDRINUSE
        );

        let mut client = connect(address);
        let fd = puppet.get("sock_accept", &[N(listener), N(4)]).unwrap();
        let peer = puppet.ok("sock_getpeeraddr", &[N(fd), buffer([0; 4]), Out(4)]);
        assert_eq!(
            (&*peer[0], number(&peer[1])),
            (&[127, 0, 0, 1][..], client.local_addr().unwrap().port().into())
        );
        assert_eq!(puppet.receive(fd), Err(EAGAIN));
        puppet.ok("fd_fdstat_set_flags", &[N(fd), N(0)]);
        client.write_all(b"ping").and_then(|()| client.shutdown(Shutdown::Write)).unwrap();
        assert_eq!([puppet.receive(fd), puppet.receive(fd)], [Ok(b"ping".into()), Ok(Vec::new())]);
        let reader = thread::spawn(move || client.read_to_end(&mut Vec::new()).unwrap() as u64);
        assert_eq!(puppet.get("fd_write", &[N(fd), bulk(BULK), N(1)]), Ok(BULK.into()));
        puppet.ok("sock_shutdown", &[N(fd), N(2)]);
        assert_eq!(reader.join().unwrap(), u64::from(BULK));

        puppet.ok("fd_close", &[N(listener)]);
        assert_eq!(TcpStream::connect(address).unwrap_err().kind(), ErrorKind::ConnectionRefused);
    }
}

#[test]
fn wasmedges_udp_works_as_on_linux() {
    let Some(folder) = Folder::new() else { return };
    for how in [RUN, BOOT] {
        let (mut puppet, peer) =
            (Puppet::new(&folder, how, "--net 127.0.0.1"), UdpSocket::bind("127.0.0.1:0").unwrap());
        let (fd, port) = (puppet.socket(DATAGRAM), u64::from(peer.local_addr().unwrap().port()));
        let address = puppet.bind(fd);
        peer.set_read_timeout(Some(PATIENCE)).unwrap();
        peer.send_to(&[7; 5000], address).unwrap();
        let args = [N(fd), buffer([0; 3]), N(1), buffer([0; 4]), N(0), Out(2), Out(4), Out(2)];
        let results = puppet.ok("sock_recv_from", &args);
        assert_eq!(results[..2], [&[7; 3][..], &[127, 0, 0, 1]], "{how}");
        assert_eq!(Vec::from_iter(results[2..].iter().map(|it| number(it))), [port, 3, 1]);

        puppet.get("sock_send_to", &[N(fd), bulk(9000), N(1), loopback(), N(port), N(0)]).unwrap();
        assert_eq!(puppet.finish(), Some(0));
        assert_eq!(peer.recv_from(&mut [0; 10_000]).unwrap(), (9000, address), "{how}");
    }
}

#[test]
fn nothing_is_reached_that_was_not_granted() {
    let Some(folder) = Folder::new() else { return };
    let [granted, other] = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
    let [port, other_port] = [&granted, &other].map(|it| it.local_addr().unwrap().port());
    let mut puppet = Puppet::new(&folder, BOOT, "--tcplisten 127.0.0.1:0");
    assert_eq!(puppet.get("sock_open", &[N(1), N(STREAM)]), Err(EACCES));

    let mut puppet = Puppet::new(&folder, BOOT, &format!("--net localhost:{port} --net 192.0.2.2"));
    assert_eq!((puppet.connect(port).is_ok(), puppet.connect(other_port)), (true, Err(EACCES)));
    // QEMU's name for the host's loopback.
    let fd = puppet.socket(STREAM);
    assert_ne!(
        puppet.call("sock_connect", &[N(fd), buffer([192, 0, 2, 2]), N(other_port.into())]).0,
        0
    );
    puppet.bind(fd);
    assert_eq!(puppet.call("sock_listen", &[N(fd), N(1)]).0, EACCES);
    let fd = puppet.socket(DATAGRAM);
    assert_eq!(
        puppet.get(
            "sock_send_to",
            &[N(fd), buffer("x"), N(1), loopback(), N(other_port.into()), N(0)]
        ),
        Err(EACCES)
    );
    other.set_nonblocking(true).unwrap();
    assert_eq!(other.accept().unwrap_err().kind(), ErrorKind::WouldBlock);
}

#[test]
fn a_reset_is_not_taken_for_the_end_of_the_data() {
    const WAIT_FOR_ALL: u64 = 2;

    let Some(folder) = Folder::new() else { return };
    for how in [RUN, BOOT] {
        let mut puppet = Puppet::new(&folder, how, "--net 127.0.0.1");
        let server = TcpListener::bind("127.0.0.1:0").unwrap();
        let fd = puppet.connect(server.local_addr().unwrap().port()).unwrap();
        let (mut stream, _) = server.accept().unwrap();
        stream.write_all(b"abc").unwrap();
        puppet.ok("sock_recv", &[N(fd), buffer([0]), N(1), N(0), Out(4), Out(2)]);
        rustix::net::sockopt::set_socket_linger(&stream, Some(Duration::ZERO)).unwrap();
        drop(stream);
        let rest =
            puppet.ok("sock_recv", &[N(fd), buffer([0; 9]), N(1), N(WAIT_FOR_ALL), Out(4), Out(2)]);
        assert_eq!((number(&rest[1]), puppet.receive(fd)), (2, Err(ECONNRESET)), "{how}");
    }
}

#[test]
fn each_socket_that_asks_for_any_port_gets_one() {
    let Some(folder) = Folder::new() else { return };
    let mut puppet = Puppet::new(&folder, BOOT, "--net 127.0.0.1");
    let addresses = std::collections::BTreeSet::from_iter((0..500).map(|_| {
        let fd = puppet.socket(STREAM);
        puppet.bind(fd)
    }));
    assert_eq!(addresses.len(), 500);
}

#[test]
fn a_client_that_has_closed_its_half_and_stalls_loses_nothing() {
    const LEN: u32 = 50_000;

    let Some(folder) = Folder::new() else { return };
    let mut puppet = Puppet::new(&folder, BOOT, "--tcplisten 127.0.0.1:0");
    let address = puppet.process.address();
    // Fill each connection's way, and then close it. Linux and QEMU hold no more for one than for another.
    let mut send = |most: u64, closes_first: bool| {
        let client = connect(address);
        let close_half = || client.shutdown(Shutdown::Write).unwrap();
        closes_first.then(close_half);
        let fd = puppet.get("sock_accept", &[N(3), N(4)]).unwrap();
        let (mut sent, mut refusals) = (0, 0);
        while sent < most && refusals < 20 {
            match puppet.get("fd_write", &[N(fd), bulk(LEN), N(1)]) {
                Ok(len) => (sent, refusals) = (sent + len, 0),
                Err(_) => {
                    refusals += 1;
                    thread::sleep(Duration::from_millis(10));
                }
            }
        }
        puppet.ok("fd_close", &[N(fd)]);
        (!closes_first).then(close_half);
        (client, sent)
    };
    let first = send(u64::MAX, true);
    let others =
        [(100_000, true), (130_000, false), (160_000, true)].map(|it| send(first.1 - it.0, it.1));
    drop(puppet.process.0.stdin.take());
    // QEMU would give up on the others after 10 s.
    thread::sleep(Duration::from_secs(12));
    for (mut client, sent) in others.into_iter().chain([first]) {
        assert_eq!(std::io::copy(&mut client, &mut std::io::sink()).unwrap(), sent);
    }
    assert_eq!(puppet.finish(), Some(0));
}

#[test]
fn a_client_that_has_gone_delays_neither_another_nor_the_end() {
    let Some(folder) = Folder::new() else { return };
    let mut puppet = Puppet::new(&folder, BOOT, "--tcplisten 127.0.0.1:0");
    let address = puppet.process.address();
    drop(connect(address));
    let mut client = connect(address);
    client.shutdown(Shutdown::Write).unwrap();
    for _ in 0..2 {
        let fd = puppet.get("sock_accept", &[N(3), N(0)]).unwrap();
        assert_eq!(puppet.receive(fd), Ok(Vec::new()));
        (0..2).for_each(|_| _ = puppet.get("fd_write", &[N(fd), bulk(10_000), N(1)]));
        puppet.ok("fd_close", &[N(fd)]);
    }
    // The guest now waits for its standard input.
    assert_eq!(client.read_to_end(&mut Vec::new()).unwrap(), 20_000);
    assert_eq!(puppet.finish(), Some(0));
}
