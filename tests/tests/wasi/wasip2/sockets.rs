//! What a guest needs to be granted for sockets and names.

use std::io::{self, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream, ToSocketAddrs};
use std::thread;

use rustix::net::{AddressFamily, SocketType};
use thinwall::abi::Errno;
use thinwall::layers::{Fault, Faults, Profiler};

use super::{pattern, printed, scenario};

fn listener() -> (TcpListener, String) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    (listener, address)
}

#[test]
fn a_guest_reaches_only_the_addresses_that_it_was_granted() {
    let ((server, address), (given, other)) = (listener(), listener());
    let send = || scenario(&["send", &address, "5000000"]);
    assert_eq!(printed(&send()), "Err(PermissionDenied) false\n");
    assert_eq!(printed(send().listener(given)), "Err(PermissionDenied) false\n");
    assert_eq!(printed(send().net(other.parse().unwrap())), "Err(PermissionDenied) true\n");
    assert_eq!(
        printed(scenario(&["serve", &other]).net(address.parse().unwrap())),
        "PermissionDenied\n"
    );

    let receiver = thread::spawn(move || {
        let mut bytes = Vec::new();
        server.accept().unwrap().0.read_to_end(&mut bytes).map(|_| bytes)
    });
    assert_eq!(printed(send().net(address.parse().unwrap())), "Ok(()) true\n");
    assert!(receiver.join().unwrap().unwrap() == pattern(5_000_000));
}

#[test]
fn what_linux_does_not_take_at_once_is_sent_later() {
    let faults = Faults::seeded(1)
        .with(Fault::error("write", Errno::EAGAIN).chance(0.6))
        .with(Fault::short("write"));
    printed(scenario(&["bulk"]).net("127.0.0.1".parse().unwrap()).layer(faults));
}

#[test]
fn what_was_written_is_sent_before_the_guest_ends() {
    let (server, address) = listener();
    let port = server.local_addr().unwrap().port().to_string();
    for end in ["exit", "return"] {
        let faults = Faults::seeded(0).with(Fault::error("write", Errno::EAGAIN).at_most(3));
        printed(scenario(&["abandon", &port, end]).net(address.parse().unwrap()).layer(faults));
        let received = io::read_to_string(server.accept().unwrap().0).unwrap();
        assert!(received.as_bytes() == pattern(4096), "{end}");
    }
}

#[test]
fn binding_to_the_address_of_a_listener_gives_the_guest_that_listener() {
    let ((given, address), (_taken, other)) = (listener(), listener());
    let serve =
        |address: &str| scenario(&["serve", address]).listener(given.try_clone().unwrap()).clone();
    assert_eq!(printed(&serve(&other)), "PermissionDenied\n");
    for name in [address.clone(), address.replace("127.0.0.1", "0.0.0.0")] {
        let mut server = serve(&name).spawn().unwrap();
        let mut client = TcpStream::connect(&address).unwrap();
        client.write_all(b"echo").and_then(|()| client.shutdown(Shutdown::Write)).unwrap();
        assert_eq!(io::read_to_string(client).unwrap(), "echo");
        assert!(server.wait().unwrap().success());
    }
}

#[test]
fn a_guest_that_binds_to_one_address_gets_no_listener_for_all() {
    // It is never listened on, so nothing can connect.
    let socket = rustix::net::socket(AddressFamily::INET, SocketType::STREAM, None).unwrap();
    rustix::net::bind(&socket, &SocketAddr::from(([0; 4], 0))).unwrap();
    let given = TcpListener::from(socket);
    let address = format!("127.0.0.1:{}", given.local_addr().unwrap().port());
    assert_eq!(printed(scenario(&["serve", &address]).listener(given)), "PermissionDenied\n");
}

#[test]
fn a_udp_socket_keeps_its_port_for_another_peer() {
    let [one, other] = ["127.0.0.1:1", "127.0.0.1:2"].map(|it| it.parse().unwrap());
    assert_eq!(printed(scenario(&["reconnect"]).net(one).net(other)), "");
}

#[test]
fn a_name_is_found_only_if_it_was_granted() {
    let mut resolve =
        scenario(&["resolve", "LOCALHOST", "127.0.0.2", "[::1]", "a b", "other.invalid"]);
    let known = "[127.0.0.1, ::1]\n[127.0.0.2]\n[::1]\ninvalid-argument\n";
    assert_eq!(printed(&resolve), format!("{known}permanent-resolver-failure\n"));
    assert_eq!(
        printed(resolve.net("127.0.0.1".parse().unwrap())),
        format!("{known}name-unresolvable\n")
    );

    let found = Vec::from_iter(("localhost", 0).to_socket_addrs().unwrap().map(|it| it.ip()));
    let granted = printed(scenario(&["resolve", "localhost"]).net("localhost".parse().unwrap()));
    assert_eq!(granted, format!("{found:?}\n"));
}

#[test]
fn among_many_connections_only_those_with_data_are_ready() {
    let mut many = scenario(&["many"]);
    many.net("127.0.0.1".parse().unwrap()).max_descriptors(200).layer(Profiler::new());
    let output = many.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    assert!(output.profile("").unwrap().syscalls.contains_key("epoll_ctl"));
}
