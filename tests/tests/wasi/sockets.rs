//! The four socket calls, on sockets that are passed as standard streams.

use std::io::{self, Write};
use std::net::{TcpListener, TcpStream};
use std::os::fd::OwnedFd;
use std::os::unix::net::{UnixDatagram, UnixStream};
use std::thread;
use std::time::Duration;

use thinwall::Mount;

use crate::guest::{Guest, OUT, ROOT, puppet};
use crate::preview1::Subscription::*;
use crate::preview1::*;

const PEEK: u64 = 1;
const WAITALL: u64 = 2;
const SHUT_RD: u64 = 1;
const SHUT_WR: u64 = 2;

fn holding(socket: impl Into<OwnedFd>) -> Guest {
    Guest::of(puppet().stdin(socket.into()).max_descriptors(5).timeout(Duration::from_secs(20)))
}

/// Receives up to six bytes into two buffers, and says whether there were more.
fn receive(guest: &mut Guest, fd: u64, flags: u64) -> Outcome<(String, bool)> {
    let iovecs = guest.iovecs(&[(200, 2), (202, 4)]);
    let truncated = guest.get("sock_recv", &[&fd, &iovecs, &2, &flags, &(OUT - 4)])?;
    let len = number(&guest.load(OUT - 4, 4));
    Ok((String::from_utf8(guest.load(200, len)).unwrap(), truncated == 1))
}

#[test]
fn a_guest_serves_a_connection() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let mut client = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    let mut guest = holding(listener);
    assert_eq!(guest.ready(&[Readable(0)]), [0]);
    let connection = guest.get("sock_accept", &[&0, &0]).unwrap();
    assert_eq!(guest.fdstat(connection).unwrap().filetype, filetype::SOCKET_STREAM);
    client.write_all(b"ping").unwrap();
    for flags in [PEEK, 0] {
        assert_eq!(receive(&mut guest, connection, flags), Ok(("ping".into(), false)));
    }
    assert_eq!(guest.gather("sock_send", connection, &["po", "ng"], &[&0]), Ok(4));
    guest.write(connection, "!").unwrap();
    guest.call("sock_shutdown", &[&connection, &SHUT_WR]).unwrap();
    assert_eq!(io::read_to_string(&client).unwrap(), "pong!");
    assert_eq!(guest.gather("sock_send", connection, &["late"], &[&0]), Err("EPIPE"));
    client.write_all(b"bye").unwrap();
    assert_eq!(guest.read(connection).unwrap(), "bye");
    guest.call("sock_shutdown", &[&connection, &SHUT_RD]).unwrap();
    assert_eq!(guest.read(connection).unwrap(), "");
}

#[test]
fn accepting_heeds_both_nonblocking_flags_and_the_limit() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (address, mut guest) = (listener.local_addr().unwrap(), holding(listener));
    guest.call("fd_fdstat_set_flags", &[&0, &NONBLOCK]).unwrap();
    assert_eq!(guest.get("sock_accept", &[&0, &0]), Err("EAGAIN"));
    let _clients = [(); 3].map(|()| TcpStream::connect(address).unwrap());
    let accept = |guest: &mut Guest| {
        assert_eq!(guest.ready(&[Readable(0)]), [0]);
        guest.get("sock_accept", &[&0, &NONBLOCK])
    };
    assert_eq!([(); 3].map(|()| accept(&mut guest)), [Ok(3), Ok(4), Err("EMFILE")]);
    assert_eq!(guest.fdstat(3).unwrap().flags, NONBLOCK);
    assert_eq!(receive(&mut guest, 3, 0), Err("EAGAIN"));
    // The third client has not been lost.
    guest.call("fd_close", &[&3]).unwrap();
    assert_eq!(accept(&mut guest), Ok(3));
}

#[test]
fn a_datagram_that_does_not_fit_is_reported_as_truncated() {
    let (socket, peer) = UnixDatagram::pair().unwrap();
    let mut guest = holding(socket);
    assert_eq!(guest.fdstat(0).unwrap().filetype, filetype::SOCKET_DGRAM);
    for (sent, truncated) in [("1234567", true), ("123456", false)] {
        peer.send(sent.as_bytes()).unwrap();
        assert_eq!(receive(&mut guest, 0, 0), Ok(("123456".into(), truncated)));
    }
    guest.call("fd_fdstat_set_flags", &[&0, &NONBLOCK]).unwrap();
    assert_eq!(receive(&mut guest, 0, 0), Err("EAGAIN"));
    guest.gather("sock_send", 0, &["one ", "datagram"], &[&0]).unwrap();
    assert_eq!(peer.recv(&mut [0; 99]).unwrap(), 12);
}

#[test]
fn a_nonblocking_write_does_not_cut_a_datagram() {
    let (socket, peer) = UnixDatagram::pair().unwrap();
    let mut guest = holding(socket);
    guest.call("fd_fdstat_set_flags", &[&0, &NONBLOCK]).unwrap();
    assert_eq!(guest.write(0, &"x".repeat(5000)), Ok(5000));
    assert_eq!(peer.recv(&mut [0; 9000]).unwrap(), 5000);
}

/// It may be the host's log.
#[test]
fn a_socket_for_output_can_be_written_but_not_read_or_shut_down() {
    let (socket, mut peer) = UnixStream::pair().unwrap();
    peer.write_all(b"for the host").unwrap();
    let mut guest = Guest::of(puppet().stdout(OwnedFd::from(socket)));
    assert_eq!(guest.gather("sock_send", 1, &["log"], &[&0]), Ok(3));
    assert_eq!(receive(&mut guest, 1, 0), Err("EBADF"));
    assert_eq!(guest.call("sock_shutdown", &[&1, &SHUT_WR]), Err("ENOTCAPABLE"));
}

#[test]
fn waitall_waits_for_the_rest() {
    let (socket, mut peer) = UnixStream::pair().unwrap();
    let mut guest = holding(socket);
    peer.write_all(b"123").unwrap();
    thread::spawn(move || {
        thread::sleep(Duration::from_millis(30));
        peer.write_all(b"456").unwrap();
    });
    assert_eq!(receive(&mut guest, 0, WAITALL), Ok(("123456".into(), false)));
}

#[test]
fn socket_calls_need_a_socket_and_flags_that_exist() {
    let ((socket, _peer), folder) = (UnixStream::pair().unwrap(), tempfile::tempdir().unwrap());
    let mut guest =
        Guest::of(puppet().stdin(OwnedFd::from(socket)).mount(Mount::dir(&folder, "/")));
    let file = guest.open("file", CREAT, READ | WRITE).unwrap();
    for (fd, errno) in [(1, "ENOTSOCK"), (ROOT, "ENOTSOCK"), (file, "ENOTSOCK"), (9, "EBADF")] {
        assert_eq!(guest.get("sock_accept", &[&fd, &0]), Err(errno), "{fd}");
        assert_eq!(receive(&mut guest, fd, 0), Err(errno), "{fd}");
        assert_eq!(guest.gather("sock_send", fd, &["x"], &[&0]), Err(errno), "{fd}");
        assert_eq!(guest.call("sock_shutdown", &[&fd, &SHUT_WR]), Err(errno), "{fd}");
    }
    assert_eq!([0, 4].map(|how| guest.call("sock_shutdown", &[&0, &how])), [Err("EINVAL"); 2]);
    assert_eq!(guest.get("sock_accept", &[&0, &0]), Err("EINVAL"));
}
