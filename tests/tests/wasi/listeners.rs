//! Listeners that the host has opened, and waiting for many connections.

use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::thread;
use std::time::Duration;

use proptest::prelude::*;
use thinwall::layers::Profiler;
use thinwall::{Command, Mount, Tar};
use thinwall_tests::seeded;

use crate::guest::{Guest, RUNTIME, puppet};
use crate::preview1::Subscription::*;
use crate::preview1::*;

const LISTENER: u64 = 3;
const MONOTONIC: u64 = 1;

fn listen(command: &mut Command) -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    command.listener(listener).max_descriptors(1000).timeout(Duration::from_secs(60));
    address
}

fn connect(guest: &mut Guest, address: SocketAddr) -> (u64, TcpStream) {
    let client = TcpStream::connect(address).unwrap();
    client.set_nodelay(true).unwrap();
    (guest.get("sock_accept", &[&LISTENER, &NONBLOCK]).unwrap(), client)
}

#[test]
fn listeners_come_before_mounts_and_every_run_shares_them() {
    let (mut command, folder) = (puppet(), tempfile::tempdir().unwrap());
    let address = listen(command.mount(Mount::dir(&folder, "/data")));
    let [mut first, mut second] = [(); 2].map(|()| Guest::of(&command));
    assert_eq!(first.strings("environ"), [b"LISTEN_FDS=1"]);
    // A scan for directories goes on at anything but an error.
    assert_eq!(first.fetch("fd_prestat_get", &[&LISTENER]).unwrap()[0], 1);
    assert_eq!(first.preopen(4).unwrap(), b"/data");

    first.call("fd_fdstat_set_flags", &[&LISTENER, &NONBLOCK]).unwrap();
    assert_eq!(first.get("sock_accept", &[&LISTENER, &0]), Err("EAGAIN"));
    assert_eq!(first.call("sock_shutdown", &[&LISTENER, &3]), Err("ENOTCAPABLE"));
    first.call("fd_close", &[&LISTENER]).unwrap();
    let client = thread::spawn(move || {
        thread::sleep(Duration::from_millis(30));
        TcpStream::connect(address).unwrap()
    });
    assert_eq!(second.get("sock_accept", &[&LISTENER, &0]), Ok(6));
    client.join().unwrap();
}

/// Beyond a few descriptors, the module keeps a set in Linux from call to call.
#[test]
fn any_changes_among_many_connections_are_reported() {
    let mut command = puppet();
    let address = listen(&mut command);
    proptest!(seeded(10), |(steps in prop::collection::vec((0..5, 0..50_usize, any::<u64>()), 60))| {
        let mut guest = Guest::of(&command);
        let mut all = Vec::from_iter((0..50).map(|_| (connect(&mut guest, address), false)));
        for (action, index, mask) in steps {
            let ((fd, client), has_data) = &mut all[index];
            match action {
                0 | 1 => {
                    client.write_all(b"x").unwrap();
                    *has_data = guest.ready(&[Readable(*fd)]) == [0];
                }
                2 => *has_data = guest.read(*fd).is_ok() && guest.read(*fd).is_ok(),
                // Both bring a new connection to a number that is in the set.
                3 => {
                    guest.call("fd_close", &[&*fd]).unwrap();
                    all[index] = (connect(&mut guest, address), false);
                }
                _ => {
                    let (new, other) = connect(&mut guest, address);
                    guest.call("fd_renumber", &[&new, &*fd]).unwrap();
                    (*client, *has_data) = (other, false);
                }
            }
            let asked = all.iter().enumerate().filter(|(n, _)| mask >> n & 7 != 0);
            let asked = asked.map(|(_, ((fd, _), has_data))| (Readable(*fd), *has_data));
            let writes = (mask & 1 == 0).then_some((Writable(all[index].0.0), true));
            let (subscriptions, due): (Vec<_>, Vec<_>) = asked.chain(writes).chain([(After(MONOTONIC, 0), true)]).unzip();
            let expected = Vec::from_iter((0..).zip(due).filter_map(|(n, is_due)| is_due.then_some(n)));
            prop_assert_eq!(guest.ready(&subscriptions), expected);
        }
    });
}

#[test]
fn idle_connections_cost_no_syscall_and_do_not_end_a_wait() {
    let mut command = puppet();
    let address = listen(command.layer(Profiler::new()));
    let mut guest = Guest::of(&command);
    let mut all = Vec::from_iter((0..100).map(|_| connect(&mut guest, address)));
    let mut subscriptions = Vec::from_iter(all.iter().map(|(fd, _)| Readable(*fd)));
    all[7].1.write_all(b"x").unwrap();
    (0..50).for_each(|_| assert_eq!(guest.ready(&subscriptions), [7]));
    let profile =
        guest.instance.layers().get::<Profiler>().unwrap().profile("", guest.instance.usage());
    let count = |name| profile.syscalls.get(name).map(|it| it.count);
    assert_eq!(["epoll_ctl", "epoll_pwait2", "ppoll"].map(count), [Some(100), Some(50), None]);

    // The one that is ready is still in Linux's set.
    subscriptions[7] = After(MONOTONIC, 30_000_000);
    let start = guest.now(MONOTONIC);
    assert_eq!(guest.ready(&subscriptions), [7]);
    assert!(guest.now(MONOTONIC) - start >= 30_000_000);
    drop(all.pop());
    let events = guest.poll(&subscriptions[8..]).unwrap();
    assert!(matches!(events[..], [Event { userdata: 91, hangup: true, .. }]), "{events:?}");
}

#[test]
fn the_example_server_sends_large_files_and_takes_requests_in_pieces() {
    let large = Vec::from_iter((0..8_000_000_u32).map(|n| b'a' + (n % 23).to_le_bytes()[0]));
    let site = Tar::builder().file("large", &*large).file("a b.txt", "small").build().unwrap();
    let mut command = RUNTIME
        .load_bytes(include_bytes!("../../../examples/server/server.wasm"))
        .unwrap()
        .command();
    let address = listen(command.mount(Mount::tar(&site, "/")));
    let server = command.spawn().unwrap();

    let mut slow = TcpStream::connect(address).unwrap();
    slow.write_all(b"GET /large HTTP/1.1\r\n\r\nGET /a%20b.txt HTTP/1.0\r\n\r\n").unwrap();
    let mut others = Vec::from_iter((0..100).map(|_| TcpStream::connect(address).unwrap()));
    for piece in ["GET /a%20b", ".txt HTTP/1.0\r\n\r", "\n"] {
        others.iter_mut().for_each(|it| it.write_all(piece.as_bytes()).unwrap());
    }
    assert!(
        others.into_iter().all(|it| io::read_to_string(it).unwrap().ends_with("\r\n\r\nsmall"))
    );
    let mut both = String::new();
    slow.read_to_string(&mut both).unwrap();
    let [_, first, second] = Vec::from_iter(both.split("\r\n\r\n"))[..] else {
        panic!("not two responses")
    };
    assert!(first.as_bytes().starts_with(&large) && second == "small");
    server.kill_handle().kill();
}
