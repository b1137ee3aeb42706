use std::fs::File;
use std::sync::atomic::AtomicBool;
use std::thread;

use super::*;

pub(crate) fn map(limit: u32) -> FdMap {
    let meter =
        Meter::new(crate::limits::Limits { descriptors: Some(limit), ..Default::default() });
    FdMap::new(FdShare::new(u32::MAX, share::host_limit(), false), Arc::default(), meter)
}

fn null() -> OwnedFd {
    File::open("/dev/null").unwrap().into()
}

#[test]
fn the_lowest_free_number_is_taken_up_to_the_limit() {
    let map = map(130);
    let open = |from| map.reserve_from(from).map(|slot| slot.install(null(), false));
    assert!((0..130).all(|fd| open(0) == Ok(fd)));
    assert_eq!(open(0), Err(Errno::EMFILE));
    for fd in [3, 64, 129] {
        map.close(fd).unwrap();
    }
    assert_eq!([open(4), open(65), open(4), open(0)], [Ok(64), Ok(129), Err(Errno::EMFILE), Ok(3)]);
}

#[test]
fn a_reserved_number_is_neither_open_nor_free() {
    let map = map(1024);
    let slot = map.reserve().unwrap();
    assert_eq!(map.close(0), Err(Errno::EBADF));
    assert_eq!(map.replace(0, null(), false), Err(Errno::EBUSY));
    assert_eq!(map.reserve().unwrap().number(), 1);
    drop(slot);
    assert_eq!(map.reserve().unwrap().number(), 0);
}

#[test]
fn a_pin_delays_the_real_close() {
    let map = map(1024);
    let (reader, writer) = rustix::pipe::pipe_with(rustix::pipe::PipeFlags::NONBLOCK).unwrap();
    map.replace(5, writer, false).unwrap();
    let pinned = map.pin(5).unwrap();
    map.close(5).unwrap();
    assert!(map.pin(5).is_err());
    assert_eq!(rustix::io::read(&reader, &mut [0]), Err(rustix::io::Errno::AGAIN));
    drop(pinned);
    assert_eq!(rustix::io::read(&reader, &mut [0]), Ok(0));
}

#[test]
fn a_racing_close_never_lets_a_pin_see_another_file() {
    let (map, done) = (map(1024), AtomicBool::new(false));
    map.replace(0, null(), false).unwrap();
    thread::scope(|scope| {
        scope.spawn(|| {
            while !done.load(Relaxed) {
                map.replace(0, null(), false).unwrap();
                // Takes the host's number and the map's entry that just became free.
                map.replace(1, File::open("/").unwrap().into(), false).unwrap();
                map.close(1).unwrap();
            }
        });
        let all_null = (0..200_000).all(|_| {
            let kind = map.pin(0).ok().and_then(|fd| fstat(fd).ok()).map(|stat| stat.st_mode);
            kind.map(FileType::from_raw_mode) == Some(FileType::CharacterDevice)
        });
        done.store(true, Relaxed);
        assert!(all_null);
    });
}
