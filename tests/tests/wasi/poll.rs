//! `poll_oneoff`.

use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::thread;
use std::time::Duration;

use thinwall_tests::alone;

use crate::descriptors::raise_file_limit;
use crate::guest::{Guest, puppet};
use crate::preview1::Subscription::*;
use crate::preview1::*;
use crate::tree::folder;

const MILLISECOND: u64 = 1_000_000;
const HOUR: u64 = 3_600_000 * MILLISECOND;

fn reading(input: impl Into<OwnedFd>) -> Guest {
    Guest::of(
        puppet().stdin(input.into()).max_descriptors(u32::MAX).timeout(Duration::from_secs(20)),
    )
}

#[test]
fn the_earliest_timer_fires_and_never_early() {
    let (idle, _writer) = io::pipe().unwrap();
    let mut guest = reading(idle);
    let never =
        [After(MONOTONIC, HOUR), After(REALTIME, u64::MAX), At(MONOTONIC, u64::MAX), Readable(0)];
    for (clock, others) in [REALTIME, MONOTONIC].map(|it| [(it, &never[..]), (it, &[])]).concat() {
        // Not a whole number of milliseconds, which `poll` would round.
        let delay = 5 * MILLISECOND + 900_000;
        for absolute in [false, true] {
            let due = guest.now(clock) + delay;
            let timer = if absolute { At(clock, due) } else { After(clock, delay) };
            assert_eq!(guest.ready(&[others, &[timer]].concat()), [others.len() as u64]);
            assert!(guest.now(clock) >= due, "{timer:?}");
        }
    }
}

#[test]
fn everything_that_is_ready_is_reported_at_once() {
    let (idle, _writer) = io::pipe().unwrap();
    let subscriptions = [
        At(REALTIME, 1),
        Readable(0),
        Writable(1),
        After(MONOTONIC, HOUR),
        After(MONOTONIC, 0),
        Writable(1),
    ];
    assert_eq!(reading(idle).ready(&subscriptions), [0, 2, 4, 5]);
}

#[test]
fn a_bad_descriptor_or_clock_is_an_event_with_an_error() {
    let (idle, _writer) = io::pipe().unwrap();
    let mut guest = reading(idle);
    let events = guest.poll(&[Readable(0), Readable(9), Writable(0xffff_ffff), After(99, HOUR)]);
    let errors: Vec<_> = events.unwrap().iter().map(|it| (it.userdata, it.error)).collect();
    assert_eq!(errors, [(1, Err("EBADF")), (2, Err("EBADF")), (3, Err("EINVAL"))]);
    assert_eq!(guest.poll(&[]), Err("EINVAL"));
}

#[test]
fn an_event_tells_of_the_bytes_waiting_and_of_a_hangup() {
    let (reader, mut writer) = io::pipe().unwrap();
    let mut guest = reading(reader);
    let poll = |guest: &mut Guest| guest.poll(&[Readable(0)]).unwrap()[0];
    writer.write_all(b"12345").unwrap();
    let expected = Event { userdata: 0, error: Ok(()), tag: 1, nbytes: 5, hangup: false };
    assert_eq!(poll(&mut guest), expected);
    guest.read(0).unwrap();
    thread::spawn(move || {
        thread::sleep(Duration::from_millis(20));
        drop(writer);
    });
    assert!(matches!(poll(&mut guest), Event { error: Ok(()), hangup: true, .. }));
}

#[test]
fn a_file_is_always_ready() {
    let folder = folder(&["file = 12345"]);
    let mut guest = Guest::in_dir(&folder);
    let file = guest.open("file", 0, READ | WRITE).unwrap();
    guest.write(file, "ab").unwrap();
    assert_eq!(guest.poll(&[Readable(file)]).unwrap()[0].nbytes, 3);
    guest.read(file).unwrap();
    assert_eq!(guest.ready(&[Readable(file), Writable(file), After(MONOTONIC, HOUR)]), [0, 1]);
}

#[test]
fn the_byte_count_of_a_large_file_is_exact() {
    let folder = folder(&[]);
    let large = std::fs::File::create(folder.path().join("large")).unwrap();
    let mut guest = Guest::in_dir(&folder);
    let file = guest.open("large", 0, READ).unwrap();
    guest.get("fd_seek", &[&file, &2, &0]).unwrap();
    for len in [0, 7, 3 << 30, (4 << 30) + 2, (4 << 30) + 7] {
        large.set_len(len).unwrap();
        let events = guest.poll(&[Readable(file), After(MONOTONIC, 0)]).unwrap();
        assert_eq!(events[0].nbytes, len.saturating_sub(2));
    }
}

#[test]
fn the_few_ready_among_thousands_of_descriptors_are_found() {
    alone(|| {
        let count = 3000.min(raise_file_limit() / 3);
        let folder = folder(&[]);
        let address = folder.path().join("listener");
        let mut guest = reading(UnixListener::bind(&address).unwrap());
        let connect = |_| {
            let client = UnixStream::connect(&address).unwrap();
            (client, guest.get("sock_accept", &[&0, &0]).unwrap())
        };
        let (clients, fds): (Vec<_>, Vec<_>) = (0..count).map(connect).unzip();
        let mut subscriptions: Vec<_> = fds.iter().copied().map(Readable).collect();
        assert_eq!(
            guest.ready(&[&subscriptions[..], &[After(MONOTONIC, MILLISECOND)]].concat()),
            [count]
        );
        let mut chosen = vec![0, 1023, 1024, count - 1];
        for index in &chosen {
            (&clients[usize::try_from(*index).unwrap()]).write_all(b"x").unwrap();
        }
        assert_eq!(guest.ready(&subscriptions), chosen);
        subscriptions.extend(fds.iter().copied().map(Writable));
        chosen.extend(count..2 * count);
        assert_eq!(guest.ready(&subscriptions), chosen);
    });
}
