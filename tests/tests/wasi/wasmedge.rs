//! WasmEdge's extension, against the standard library's sockets on loopback.

use std::io::{self, Write};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, TcpStream, UdpSocket};
use std::sync::LazyLock;
use std::time::Duration;

use thinwall::wasi::{Context, Wasi};
use thinwall::wasmtime::{Engine, Linker, Module, Store};
use thinwall::{Command, Program};
use thinwall_tests::can_run;

use crate::guest::{Guest, MEMORY, OUT, PAGE, RUNTIME, puppet_of};
use crate::preview1::Subscription::*;
use crate::preview1::*;

const DATAGRAM: u64 = 1;
const STREAM: u64 = 2;
const LOOPBACK: IpAddr = IpAddr::V4(Ipv4Addr::LOCALHOST);

fn puppet_with(replacements: &[Function]) -> Program {
    let kept = FUNCTIONS
        .iter()
        .chain(&EXTENSION)
        .filter(|it| replacements.iter().all(|new| new.0 != it.0));
    RUNTIME
        .load_bytes(puppet_of(&Vec::from_iter(kept.chain(replacements).copied()), MEMORY))
        .unwrap()
}

fn puppet() -> Command {
    static PUPPET: LazyLock<Program> = LazyLock::new(|| puppet_with(&[]));
    PUPPET.command()
}

fn granted(mut command: Command, endpoints: &[&str]) -> Guest {
    endpoints.iter().for_each(|it| _ = command.net(it.parse().unwrap()));
    Guest::of(command.timeout(Duration::from_secs(20)))
}

/// Each family that this machine has, with an address of each form.
fn forms() -> Vec<(IpAddr, bool)> {
    let has_v6 = can_run(UdpSocket::bind("[::1]:0").is_ok(), "IPv6 on loopback");
    let ips = [LOOPBACK].into_iter().chain(has_v6.then_some(Ipv6Addr::LOCALHOST.into()));
    ips.flat_map(|ip| [(ip, false), (ip, true)]).collect()
}

fn family(ip: IpAddr) -> u8 {
    if ip.is_ipv4() { 1 } else { 2 }
}

fn encode(ip: IpAddr, is_long: bool) -> Vec<u8> {
    let mut bytes = match ip {
        IpAddr::V4(ip) => ip.octets().to_vec(),
        IpAddr::V6(ip) => ip.octets().to_vec(),
    };
    if is_long {
        bytes.splice(..0, [family(ip), 0]);
        bytes.resize(128, 0);
    }
    bytes
}

impl Guest {
    fn socket(&mut self, ip: IpAddr, kind: u64) -> Outcome<u64> {
        self.get("sock_open", &[&u64::from(family(ip)), &kind])
    }

    fn address(&mut self, bytes: &[u8]) -> u64 {
        let at = self.put(bytes);
        self.iovecs(&[(at, bytes.len() as u64)])
    }

    /// What an [`address`](Self::address) holds now.
    fn address_at(&mut self, at: u64) -> Vec<u8> {
        let [buffer, len] = [at, at + 4].map(|field| number(&self.load(field, 4)));
        self.load(buffer, len)
    }

    fn aim(&mut self, name: &str, fd: u64, to: SocketAddr, is_long: bool) -> Outcome {
        let address = self.address(&encode(to.ip(), is_long));
        self.call(name, &[&fd, &address, &u64::from(to.port())])
    }

    /// Checks the address that a function reports, and returns it with the port.
    fn reports(&mut self, name: &str, fd: u64, ip: IpAddr, is_long: bool) -> SocketAddr {
        let room = self.address(&vec![0; encode(ip, is_long).len()]);
        let port = self.get(name, &[&fd, &room]).unwrap();
        assert_eq!(self.address_at(room), encode(ip, is_long));
        SocketAddr::new(ip, port.try_into().unwrap())
    }

    fn send_to(&mut self, fd: u64, text: &str, to: SocketAddr) -> Outcome<u64> {
        let address = self.address(&encode(to.ip(), true));
        self.gather("sock_send_to", fd, &[text], &[&address, &u64::from(to.port()), &0])
    }
}

#[test]
fn a_guest_listens_and_connects() {
    for (ip, is_long) in forms() {
        let mut guest = granted(puppet(), &["127.0.0.1", "::1"]);
        let listener = guest.socket(ip, STREAM).unwrap();
        guest.aim("sock_bind", listener, (ip, 0).into(), is_long).unwrap();
        guest.call("sock_listen", &[&listener, &8]).unwrap();
        let mut client =
            TcpStream::connect(guest.reports("sock_getlocaladdr", listener, ip, is_long)).unwrap();
        let served = guest.get("sock_accept", &[&listener, &0]).unwrap();
        assert_eq!(
            guest.reports("sock_getpeeraddr", served, ip, is_long),
            client.local_addr().unwrap()
        );
        client.write_all(b"ping").unwrap();
        assert_eq!(guest.read(served).unwrap(), "ping");

        let (server, socket) =
            (TcpListener::bind((ip, 0)).unwrap(), guest.socket(ip, STREAM).unwrap());
        guest.aim("sock_connect", socket, server.local_addr().unwrap(), is_long).unwrap();
        guest.write(socket, "pong").and_then(|_| guest.call("fd_close", &[&socket])).unwrap();
        assert_eq!(io::read_to_string(server.accept().unwrap().0).unwrap(), "pong");
    }
}

#[test]
fn datagrams_carry_their_senders() {
    for (ip, is_long) in forms() {
        let (mut guest, peer) =
            (granted(puppet(), &["127.0.0.1", "::1"]), UdpSocket::bind((ip, 0)).unwrap());
        let (socket, mut buffer) = (guest.socket(ip, DATAGRAM).unwrap(), [0; 9]);
        guest.aim("sock_bind", socket, (ip, 0).into(), is_long).unwrap();
        assert_eq!(guest.send_to(socket, "ping", peer.local_addr().unwrap()), Ok(4));
        let (len, sender) = peer.recv_from(&mut buffer).unwrap();
        assert_eq!(&buffer[..len], b"ping");
        peer.send_to(b"too long", sender).unwrap();

        let (iovecs, from) =
            (guest.iovecs(&[(200, 3)]), guest.address(&vec![0; encode(ip, is_long).len()]));
        guest.store(OUT - 8, &[0xff; 4]);
        let is_cut =
            guest.get("sock_recv_from", &[&socket, &iovecs, &1, &from, &0, &(OUT - 8), &(OUT - 4)]);
        let (port, len) = (number(&guest.load(OUT - 8, 2)), number(&guest.load(OUT - 4, 4)));
        assert_eq!(guest.load(OUT - 6, 2), [0xff; 2], "the port has two bytes");
        assert_eq!((is_cut, port, len), (Ok(1), peer.local_addr().unwrap().port().into(), 3));
        assert_eq!(
            (guest.load(200, 3), guest.address_at(from)),
            (b"too".into(), encode(ip, is_long))
        );
    }
}

#[test]
fn a_guest_gets_the_version_that_it_declares() {
    let mut guest = granted(puppet_with(&FIRST_VERSION).command(), &["127.0.0.1"]);
    let (listener, room) = (guest.socket(LOOPBACK, STREAM).unwrap(), guest.address(&[0; 16]));
    guest.aim("sock_bind", listener, (LOOPBACK, 0).into(), false).unwrap();
    guest.call("sock_listen", &[&listener, &8]).unwrap();
    let port = guest.get("sock_getlocaladdr", &[&listener, &room, &8]).unwrap();
    assert_eq!(
        (guest.load(8, 4), &guest.address_at(room)[..4]),
        (vec![4, 0, 0, 0], &[127, 0, 0, 1][..])
    );
    let mut client = TcpStream::connect((LOOPBACK, port.try_into().unwrap())).unwrap();
    let served = guest.get("sock_accept", &[&listener]).unwrap();
    assert_eq!(
        guest.get("sock_getpeeraddr", &[&served, &room, &8]),
        Ok(client.local_addr().unwrap().port().into())
    );
    client.write_all(b"old").unwrap();
    let iovecs = guest.iovecs(&[(200, 9)]);
    guest.get("sock_recv_from", &[&served, &iovecs, &1, &room, &0, &8]).unwrap();
    assert_eq!((guest.load(8, 1), guest.load(200, 3)), (vec![3], b"old".into()));
}

#[test]
fn the_second_version_also_links_by_its_own_names() {
    let mut module = puppet_of(&[&FUNCTIONS[..], &EXTENSION].concat(), MEMORY);
    for name in SECOND_VERSION {
        let import = |name: &str| format!(r#""wasi_snapshot_preview1" "{name}""#);
        assert!(module.contains(&import(name)), "{name}");
        module = module.replace(&import(name), &import(&format!("{name}_v2")));
    }
    let mut guest = granted(RUNTIME.load_bytes(module).unwrap().command(), &["127.0.0.1"]);
    let listener = guest.socket(LOOPBACK, STREAM).unwrap();
    guest.aim("sock_bind", listener, (LOOPBACK, 0).into(), true).unwrap();
    guest.call("sock_listen", &[&listener, &8]).unwrap();
    let address = guest.reports("sock_getlocaladdr", listener, LOOPBACK, true);
    let client = guest.socket(LOOPBACK, STREAM).unwrap();
    guest.aim("sock_connect", client, address, true).unwrap();
    let served = guest.get("sock_accept", &[&listener, &0]).unwrap();
    assert_eq!(guest.reports("sock_getpeeraddr", client, LOOPBACK, true), address);
    guest.gather("sock_send", client, &["ping"], &[&0]).unwrap();
    assert_eq!(guest.read(served).unwrap(), "ping");
}

#[test]
fn only_what_is_granted_can_be_reached() {
    assert_eq!(Guest::of(&puppet()).socket(LOOPBACK, STREAM), Err("EACCES"));
    let [allowed, other] = [(); 2].map(|()| TcpListener::bind((LOOPBACK, 0)).unwrap());
    let [allowed_at, other_at] = [&allowed, &other].map(|it| it.local_addr().unwrap());
    let (mut command, udp) = (puppet(), UdpSocket::bind((LOOPBACK, 0)).unwrap());
    command.listener(TcpListener::bind((LOOPBACK, 0)).unwrap());
    let mut guest = granted(command, &[&allowed_at.to_string()]);

    let [tcp, datagram] = [STREAM, DATAGRAM].map(|kind| guest.socket(LOOPBACK, kind).unwrap());
    assert_eq!(guest.aim("sock_connect", tcp, other_at, true), Err("EACCES"));
    assert_eq!(guest.aim("sock_bind", tcp, other_at, true), Err("EACCES"));
    // This would bind it to every address.
    assert_eq!(guest.call("sock_listen", &[&tcp, &1]), Err("EACCES"));
    assert_eq!(guest.send_to(datagram, "x", udp.local_addr().unwrap()), Err("EACCES"));
    // The host's listener stays as it is.
    assert_eq!(guest.aim("sock_connect", 3, allowed_at, true), Err("ENOTCAPABLE"));
    assert_eq!(guest.call("sock_setsockopt", &[&3, &0, &0, &"\0\0\0\0"]), Err("ENOTCAPABLE"));
    assert_eq!(guest.aim("sock_connect", tcp, allowed_at, true), Ok(()));
}

#[test]
fn a_listener_is_never_ready_for_writing() {
    let listener = TcpListener::bind((LOOPBACK, 0)).unwrap();
    let _client = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    let mut guest = Guest::of(puppet().listener(listener));
    assert_eq!(guest.ready(&[Writable(3), Readable(3)]), [1]);
    assert_eq!(guest.write(3, "x"), Err("EBADF"));
}

#[test]
fn a_socket_that_lingers_does_not_hold_up_the_host() {
    let (mut guest, deaf) =
        (granted(puppet(), &["127.0.0.1"]), TcpListener::bind((LOOPBACK, 0)).unwrap());
    let socket = guest.socket(LOOPBACK, STREAM).unwrap();
    guest.aim("sock_connect", socket, deaf.local_addr().unwrap(), true).unwrap();
    // For twelve days.
    guest.call("sock_setsockopt", &[&socket, &0, &9, &"\x01\0\0\0\0\0\x10\0"]).unwrap();
    guest.call("fd_fdstat_set_flags", &[&socket, &NONBLOCK]).unwrap();
    let all = guest.iovecs(&[(0, 8 * PAGE)]);
    while guest.call("fd_write", &[&socket, &all, &1, &OUT]).is_ok() {}
    let (done, waiting) = std::sync::mpsc::channel();
    std::thread::spawn(move || {
        drop(guest);
        done.send(())
    });
    waiting.recv_timeout(Duration::from_secs(60)).unwrap();
}

#[test]
fn a_stock_engine_has_listeners_and_sockets_too() {
    let engine = Engine::default();
    let wasm = wat::parse_str(puppet_of(&[&FUNCTIONS[..], &EXTENSION].concat(), MEMORY)).unwrap();
    let module = Module::new(&engine, wasm).unwrap();
    let pre = Wasi::new(&engine).unwrap().link(&Linker::new(&engine), &module, |it| it).unwrap();
    let (mut context, listener) = (Context::builder(), TcpListener::bind((LOOPBACK, 0)).unwrap());
    let address = listener.local_addr().unwrap();
    context.listener(listener);
    for expected in [Err("EACCES"), Ok(5)] {
        let mut store = Store::new(&engine, context.build().unwrap());
        let instance = pre.instantiate(&mut store).unwrap();
        let (mut guest, _client) =
            (Guest::new((store, instance)), TcpStream::connect(address).unwrap());
        assert_eq!(guest.get("sock_accept", &[&3, &0]), Ok(4));
        assert_eq!(guest.get("sock_open", &[&1, &STREAM]), expected);
        context.allow_sockets();
    }
}

#[test]
fn options_have_wasmedges_numbers() {
    let mut guest = granted(puppet(), &["127.0.0.1"]);
    let [socket, closed] = [(); 2].map(|()| guest.socket(LOOPBACK, STREAM).unwrap());
    let option = |guest: &mut Guest, name: u64| {
        guest.store(8, &[4, 0, 0, 0]);
        guest
            .call("sock_getsockopt", &[&socket, &0, &name, &OUT, &8])
            .map(|()| number(&guest.load(OUT, 4)))
    };
    guest.call("sock_setsockopt", &[&socket, &0, &7, &"\x01\0\0\0"]).unwrap();
    assert_eq!(
        [0, 1, 7, 14].map(|name| option(&mut guest, name)),
        [Ok(0), Ok(STREAM), Ok(1), Err("ENOPROTOOPT")]
    );

    guest.aim("sock_bind", closed, (LOOPBACK, 0).into(), true).unwrap();
    let deaf = guest.reports("sock_getlocaladdr", closed, LOOPBACK, true);
    guest.call("fd_fdstat_set_flags", &[&socket, &NONBLOCK]).unwrap();
    assert_eq!(guest.aim("sock_connect", socket, deaf, true), Err("EINPROGRESS"));
    assert_eq!(guest.ready(&[Writable(socket)]), [0]);
    assert_eq!(option(&mut guest, 2).and_then(outcome), Err("ECONNREFUSED"));
}

/// Calls `sock_getaddrinfo` as `wasmedge_wasi_socket` does, which states 14 bytes for a room of 26.
/// The hints are flags, a family, a type and a protocol. Returns the error's number, or the address
/// with its type and protocol.
fn look_up(node: &str, service: &str, hints: [u8; 4]) -> Result<(SocketAddr, [u8; 2]), u32> {
    let mut guest = Guest::of(&puppet());
    let words = [260_u32, 0, 0, 0, 300, 0, 9, 0, 0, 0, 0, 0, 14, 400];
    guest.store(256, words.map(u32::to_le_bytes).as_flattened());
    guest.store(500, node.as_bytes());
    guest.store(600, service.as_bytes());
    guest.store(700, &[hints[0], 0, hints[1], hints[2], hints[3]]);
    let args = [500, node.len() as u64, 600, service.len() as u64, 700, 256, 1, OUT];
    match guest.invoke("sock_getaddrinfo", &args).unwrap() {
        0 => {}
        error => return Err(error),
    }
    let (info, data) = (guest.load(260, 5), guest.load(400, 26));
    let (ip, data_len): (IpAddr, _) = match info[2] {
        1 => (<[u8; 4]>::try_from(&data[2..6]).unwrap().into(), 14),
        _ => (<[u8; 16]>::try_from(&data[6..22]).unwrap().into(), 26),
    };
    // The count, `ai_addrlen`, `ai_canonname_len`, `sa_family` and `sa_data_len`.
    let fields = [OUT, 268, 280, 300, 304].map(|at| number(&guest.load(at, 4)));
    assert_eq!(fields, [1, data_len + 2, 0, family(ip).into(), data_len]);
    Ok(((ip, u16::from_be_bytes([data[0], data[1]])).into(), [info[3], info[4]]))
}

#[test]
fn numbers_localhost_and_an_empty_name_are_looked_up() {
    const ANY: [u8; 4] = [0; 4];
    let [passive, canonical, numeric_host, numeric_service] = [1, 2, 4, 8];
    let cases = [
        ("10.1.2.3", "8080\0", ANY, Ok("10.1.2.3:8080")),
        ("localhost\0", "http", ANY, Ok("127.0.0.1:80")),
        ("localhost\0junk", "", [0, 2, 0, 0], Ok("[::1]:0")),
        ("fd00::1:2\0", "443\0", [0, 2, 2, 1], Ok("[fd00::1:2]:443")),
        ("", "80", [passive, 1, 0, 0], Ok("0.0.0.0:80")),
        ("\0", "80", [passive, 2, 0, 0], Ok("[::]:80")),
        ("", "80", ANY, Ok("127.0.0.1:80")),
        ("", "80", [canonical, 0, 0, 0], Err(79)),
        ("::1", "80", [0x80, 0, 0, 0], Err(79)),
        ("::1", "80", [0, 3, 0, 0], Err(81)),
        ("", "", [passive, 0, 0, 0], Err(84)),
        ("name.invalid", "80", ANY, Err(84)),
        ("::1", "80", [0, 1, 0, 0], Err(84)),
        ("localhost", "80", [numeric_host, 0, 0, 0], Err(84)),
        ("localhost", "http", [numeric_service, 0, 0, 0], Err(84)),
        ("localhost", "gopher", ANY, Err(85)),
        ("localhost", "80", [0, 0, 2, 2], Err(86)),
    ];
    for (node, service, hints, expected) in cases {
        let expected = expected.map(|address: &str| (address.parse().unwrap(), [2, 1]));
        assert_eq!(look_up(node, service, hints), expected, "{node:?} {service:?} {hints:?}");
    }
    assert_eq!(look_up("::1", "53", [0, 0, 1, 0]).unwrap().1, [1, 2]);
}

#[test]
fn a_pointer_outside_the_memory_is_efault() {
    let mut guest = granted(puppet(), &["127.0.0.1"]);
    let socket = guest.socket(LOOPBACK, DATAGRAM).unwrap();
    guest.call("fd_fdstat_set_flags", &[&socket, &NONBLOCK]).unwrap();
    // As an iovec or an address, this has four bytes: those of loopback.
    let (sound, stray) = (guest.address(&[127, 0, 0, 1]), guest.iovecs(&[(16 * PAGE - 3, 4)]));
    for (name, params) in EXTENSION.into_iter().filter(|(name, _)| *name != "sock_getaddrinfo") {
        let args = Vec::from_iter(params.iter().map(|param| match param {
            Param::Fd => socket,
            Param::Out(8) | Param::Array(_) => sound,
            Param::Out(_) => OUT,
            Param::Len => 1,
            _ => 0,
        }));
        for (index, param) in params.iter().enumerate() {
            let wild: &[u64] = match param {
                Param::Out(8) => &[16 * PAGE - 7, stray],
                Param::Out(_) | Param::Array(_) => &[16 * PAGE, u32::MAX.into()],
                _ => &[],
            };
            for &pointer in wild {
                guest.store(OUT, &[4, 0, 0, 0]);
                let args = [&args[..index], &[pointer], &args[index + 1..]].concat();
                assert_eq!(guest.call_raw(name, &args), Err("EFAULT"), "{name}{args:x?}");
            }
        }
    }
}
