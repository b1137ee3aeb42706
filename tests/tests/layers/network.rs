//! Rules on the network. Every address is one of this test's own, on loopback.

use std::net::{Ipv4Addr, SocketAddr, TcpListener, UdpSocket};

use thinwall::abi::consts::*;
use thinwall::kernel::Kernel;
use thinwall::layers::{Policy, Recorded, Recorder};
use thinwall::{Command, Errno, Isolation, Syscall};
use thinwall_tests::{Puppet, Stage};

use crate::remote::{self, Remote};

fn sockaddr(family: i32, ip: Ipv4Addr, port: u16) -> Vec<u8> {
    let head = [&family.to_le_bytes()[..2], &port.to_be_bytes()].concat();
    match family {
        AF_INET6 => [&head[..], &[0; 4], &ip.to_ipv6_mapped().octets(), &[0; 4]].concat(),
        _ => [&head[..], &ip.octets(), &[0; 8]].concat(),
    }
}

fn socket(guest: &mut Puppet<'_, '_>, family: i32, kind: i32) -> Result<i64, Errno> {
    guest.call(Syscall::socket, &[family.into(), kind.into()])
}

fn at(
    guest: &mut Puppet<'_, '_>,
    syscall: Syscall,
    socket: i64,
    address: &[u8],
) -> Result<i64, Errno> {
    let (pointer, len) = (guest.put(address), address.len().try_into().unwrap());
    let iovec = guest.words(&[pointer, 1]);
    let message = guest.words(&[pointer, len, iovec, 1, 0, 0, 0, 0, 0, 0]);
    match syscall {
        Syscall::sendto => guest.call(syscall, &[socket, pointer, 1, 0, pointer, len]),
        Syscall::sendmsg => guest.call(syscall, &[socket, message, 0]),
        Syscall::sendmmsg => guest.call(syscall, &[socket, message, 1]),
        _ => guest.call(syscall, &[socket, pointer, len]),
    }
}

#[test]
fn every_spelling_of_an_address_meets_the_same_rule() {
    let [open, closed] = [(); 2].map(|()| UdpSocket::bind("127.0.0.1:0").unwrap());
    let [allowed, refused] = [&open, &closed].map(|it| it.local_addr().unwrap());
    let by_allowing = Policy::allow_all().allow_net(allowed.into());
    let by_denying =
        Policy::allow_all().allow_net("127.0.0.0/8".parse().unwrap()).deny_net(refused.into());
    for policy in [by_allowing, by_denying] {
        Stage::usual().run(Kernel::builder().layer(policy), move |guest| {
            let (here, any) = (Ipv4Addr::LOCALHOST, Ipv4Addr::UNSPECIFIED);
            for syscall in [Syscall::sendto, Syscall::sendmsg, Syscall::sendmmsg, Syscall::connect]
            {
                for (own, family, ip) in [
                    (AF_INET, AF_INET, here),
                    (AF_INET, AF_INET, any),
                    (AF_INET, 0, here),
                    (AF_INET6, AF_INET6, here),
                ] {
                    let fd = match socket(guest, own, SOCK_DGRAM) {
                        Err(Errno::EAFNOSUPPORT) => continue,
                        fd => fd.unwrap(),
                    };
                    at(guest, syscall, fd, &sockaddr(family, ip, allowed.port())).unwrap();
                    let outcome = at(guest, syscall, fd, &sockaddr(family, ip, refused.port()));
                    let disconnects = (syscall, family) == (Syscall::connect, 0);
                    assert_eq!(
                        outcome.err(),
                        (!disconnects).then_some(Errno::EACCES),
                        "{syscall} {family} {ip}"
                    );
                }
            }
        });
    }
    [&open, &closed].iter().for_each(|it| it.set_nonblocking(true).unwrap());
    assert!(open.recv(&mut [0]).is_ok() && closed.recv(&mut [0]).is_err());
}

#[test]
fn the_wildcard_leads_to_loopback_under_rules_and_nowhere_new_under_layers_that_watch() {
    let (other, open) = (Ipv4Addr::new(127, 0, 0, 2), UdpSocket::bind("127.0.0.1:0").unwrap());
    let allowed = open.local_addr().unwrap();
    let closed = UdpSocket::bind((other, allowed.port())).unwrap();
    let send = move |guest: &mut Puppet| {
        for syscall in [Syscall::sendto, Syscall::sendmsg, Syscall::sendmmsg, Syscall::connect] {
            let fd = socket(guest, AF_INET, SOCK_DGRAM).unwrap();
            at(guest, Syscall::bind, fd, &sockaddr(AF_INET, other, 0)).unwrap();
            at(guest, syscall, fd, &sockaddr(AF_INET, Ipv4Addr::UNSPECIFIED, allowed.port()))
                .unwrap();
            if syscall == Syscall::connect {
                let byte = guest.put(b"x");
                guest.call(Syscall::write, &[fd, byte, 1]).unwrap();
            }
        }
    };
    let received = || {
        [&open, &closed].map(|socket| {
            socket.set_nonblocking(true).unwrap();
            std::iter::from_fn(|| socket.recv(&mut [0]).ok()).count()
        })
    };
    let policy = Policy::allow_all().allow_net(allowed.into());
    Stage::usual().run(Kernel::builder().layer(policy.clone()), send);
    assert_eq!(received(), [4, 0]);
    Stage::usual().run(Kernel::builder().layer(policy.log_only()).layer(Recorder::new()), send);
    assert_eq!(received(), [0, 4]);
}

#[test]
fn listening_and_the_ways_around_addresses_are_refused() {
    let policy = Policy::allow_all().allow_net("127.0.0.2".parse().unwrap());
    Stage::usual().run(Kernel::builder().layer(policy), |guest| {
        let listen = |guest: &mut Puppet<'_, '_>, ip| {
            let fd = socket(guest, AF_INET, SOCK_STREAM)?;
            at(guest, Syscall::bind, fd, &sockaddr(AF_INET, ip, 0))?;
            guest.call(Syscall::listen, &[fd, 1])
        };
        assert_eq!(listen(guest, Ipv4Addr::new(127, 0, 0, 2)), Ok(0));
        assert_eq!(listen(guest, Ipv4Addr::LOCALHOST), Err(Errno::EACCES));

        let (udp, unix) = (
            socket(guest, AF_INET, SOCK_DGRAM).unwrap(),
            socket(guest, AF_UNIX, SOCK_DGRAM).unwrap(),
        );
        // `IP_RETOPTS`, with no options and no address.
        let control = guest.words(&[16, 0, SOL_IP.into(), 7]);
        let message = guest.words(&[0, 0, 0, 0, 0, control, 16, 0, 0]);
        let outcomes = [
            socket(guest, AF_INET, SOCK_RAW),
            socket(guest, AF_NETLINK, SOCK_DGRAM),
            guest.call(Syscall::setsockopt, &[udp, SOL_IP.into(), IP_OPTIONS.into(), control, 0]),
            guest.call(
                Syscall::setsockopt,
                &[udp, SOL_IP.into(), IP_LOCAL_PORT_RANGE.into(), control, 4],
            ),
            guest.call(Syscall::sendmsg, &[udp, message, 0]),
            at(guest, Syscall::bind, unix, b"\x01\0\0thinwall-test"),
            at(guest, Syscall::bind, unix, b"\x01\0"),
        ];
        assert_eq!(outcomes, [Err(Errno::EACCES); 7]);
    });
}

fn connect(guest: &mut Remote, to: SocketAddr) -> Result<i64, Errno> {
    let fd = guest.call(Syscall::socket, &[&AF_INET, &SOCK_STREAM])?;
    guest.call(
        Syscall::connect,
        &[&fd, &&sockaddr(AF_INET, Ipv4Addr::LOCALHOST, to.port())[..], &16],
    )
}

#[test]
fn a_command_and_a_recorded_policy_allow_the_addresses_that_they_name() {
    let servers = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
    let [first, second] = servers.each_ref().map(|it| it.local_addr().unwrap());
    for isolation in crate::actors::LINUX {
        let mut guest = Remote::start(remote::command(isolation).layer(Recorder::new()));
        connect(&mut guest, first).unwrap();
        let recorded = guest.finish().layers.get::<Recorder>().unwrap().policy();
        assert!(
            recorded.to_toml().ends_with(&format!("[network]\nallow = [\n    \"{first}\",\n]\n"))
        );

        for command in [
            remote::command(isolation).net(first.into()),
            remote::command(isolation).net(format!("localhost:{}", first.port()).parse().unwrap()),
            remote::command(isolation).layer(recorded),
        ] {
            let mut guest = Remote::start(command);
            assert_eq!(
                [first, second].map(|to| connect(&mut guest, to)),
                [Ok(0), Err(Errno::EACCES)]
            );
        }
    }
}

#[test]
fn a_recorded_policy_keeps_its_addresses_after_a_socket_that_rules_cannot_follow() {
    let servers = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
    let [first, second] = servers.each_ref().map(|it| it.local_addr().unwrap());
    let run = |command: &Command| {
        let mut guest = Remote::start(command);
        guest.call(Syscall::socket, &[&AF_NETLINK, &SOCK_DGRAM]).unwrap();
        connect(&mut guest, first).unwrap();
        guest
    };
    let states = run(remote::command(Isolation::Thread).layer(Recorder::new())).finish().layers;
    let text = states.get::<Recorder>().unwrap().policy().to_toml();
    let in_code = Policy::allow_all().allow_net(first.to_string().parse().unwrap());
    for policy in [Policy::from_toml(&text).unwrap(), in_code.allow_unchecked_sockets()] {
        for isolation in crate::actors::LINUX {
            let mut guest = run(remote::command(isolation).layer(policy.clone()));
            assert_eq!(connect(&mut guest, second), Err(Errno::EACCES));
        }
    }
}

#[test]
fn a_recorded_policy_has_every_address_up_to_its_limit_and_refuses_the_rest() {
    let limit = usize::try_from(Recorded::MAX_ADDRESSES).unwrap();
    for count in [limit, limit + 1] {
        // It connects twice to each port from 1 on. The policy after the recorder refuses all.
        let module = format!(
            r#"(module (import "wali" "SYS_connect" (func $connect (param i32 i32 i32)))
            (memory (export "memory") 1) (data (i32.const 16) "\02\00\00\00\7f\00\00\01")
            (func (export "_start") (local $port i32) (loop
                (local.set $port (i32.add (local.get $port) (i32.const 1)))
                (i32.store8 (i32.const 18) (i32.shr_u (local.get $port) (i32.const 8)))
                (i32.store8 (i32.const 19) (local.get $port))
                (call $connect (i32.const 0) (i32.const 16) (i32.const 16))
                (call $connect (i32.const 0) (i32.const 16) (i32.const 16))
                (br_if 0 (i32.ne (local.get $port) (i32.const {count}))))))"#
        );
        let mut command = thinwall_tests::command(module);
        let output = command.layer(Recorder::new()).layer(Policy::deny_all()).output().unwrap();
        let recorded = output.layers.get::<Recorder>().unwrap();
        assert_eq!(recorded.has_missed_addresses(), count > limit);
        let lines: String =
            (1..=limit).map(|port| format!("    \"127.0.0.1:{port}\",\n")).collect();
        assert!(
            recorded.policy().to_toml().ends_with(&format!("[network]\nallow = [\n{lines}]\n"))
        );
    }
}

#[test]
fn a_native_program_that_is_allowed_keeps_to_the_ports() {
    if !thinwall_tests::can_run(thinwall_tests::landlock_level() >= 4, "Landlock's rules on ports")
    {
        return;
    }
    let servers = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
    let [first, second] = servers.each_ref().map(|it| it.local_addr().unwrap());
    let reaches = |to: SocketAddr| {
        let policy = Policy::allow_all().allow_net(first.into()).allow_native_exec();
        let mut guest = Remote::start(remote::command(Isolation::Process).layer(policy));
        let script = format!("exec 3</dev/tcp/127.0.0.1/{}\0", to.port());
        let words =
            ["bash\0", "-c\0", &script].map(|it| i32::try_from(guest.put(it.as_bytes())).unwrap());
        let argv = [words.map(i32::to_le_bytes).as_flattened(), &[0; 4]].concat();
        assert_eq!(guest.call(Syscall::execve, &[&"/bin/bash", &&argv[..]]), Err(Errno::ECHILD));
        guest.finish().status.success()
    };
    assert_eq!([first, second].map(reaches), [true, false]);
}
