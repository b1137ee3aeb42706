//! File locks.
//!
//! One process can conflict with itself only through the locks that belong to
//! an open file, so those stand in for a second process.

use core::fmt;

use crate::fixtures::*;
use crate::linux::*;

const F_RDLCK: i16 = 0;
const F_WRLCK: i16 = 1;
const F_UNLCK: i16 = 2;

#[repr(C)]
#[derive(Clone, Copy)]
struct Flock {
    kind: i16,
    whence: i16,
    start: i64,
    len: i64,
    pid: i32,
}

fn lock(kind: i16, start: i64, len: i64) -> Flock {
    Flock { kind, whence: 0, start, len, pid: 0 }
}

/// Leaves out the owner, which Thinwall reports differently.
impl fmt::Debug for Flock {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { kind, whence, start, len, .. } = self;
        write!(f, "{{type {kind}, whence {whence}, start {start}, len {len}}}")
    }
}

/// The first lock that keeps this open file from locking everything from `start` on.
fn obstacle(fd: i64, start: i64) -> Flock {
    let mut probe = lock(F_WRLCK, start, 0);
    must(sys!(fcntl(fd, F_OFD_GETLK, &mut probe)));
    probe
}

pub(crate) fn whole_files() {
    let (first, second) = (file(c"file", b""), reopen(c"file", O_RDONLY));
    check!(flock(first, LOCK_SH));
    check!(flock(second, LOCK_SH | LOCK_NB));
    check!(flock(second, LOCK_UN));
    check!(flock(first, LOCK_EX));
    check!(flock(second, LOCK_SH | LOCK_NB));

    let copy = must(sys!(dup(first)));
    check!(flock(copy, LOCK_EX | LOCK_NB));
    must(sys!(close(first)));
    check!(flock(second, LOCK_EX | LOCK_NB));
    must(sys!(close(copy)));
    check!(flock(second, LOCK_EX | LOCK_NB));

    check!(flock(second, 0));
    check!(flock(second, LOCK_SH | LOCK_EX));
    check!(flock(CLOSED, LOCK_SH));
}

pub(crate) fn records() {
    let (fd, watcher) = (file(c"file", b"0123456789"), reopen(c"file", O_RDWR));
    check!(fcntl(fd, F_SETLK, &lock(F_WRLCK, 2, 6)), obstacle(watcher, 0));
    check!(fcntl(fd, F_SETLK, &lock(F_UNLCK, 2, 2)), obstacle(watcher, 0));
    check!(fcntl(fd, F_SETLKW, &lock(F_RDLCK, 0, 0)), obstacle(watcher, 0));
    check!(fcntl(fd, F_SETLK, &lock(F_UNLCK, 0, 0)), obstacle(watcher, 0));

    // Ranges count from the position, or the end, of the descriptor that is given.
    must(sys!(lseek(fd, 4, SEEK_SET)));
    check!(fcntl(fd, F_SETLK, &Flock { whence: 1, ..lock(F_WRLCK, 1, 1) }), obstacle(watcher, 0));
    check!(fcntl(fd, F_SETLK, &Flock { whence: 2, ..lock(F_WRLCK, 0, -2) }), obstacle(watcher, 6));
    check!(fcntl(fd, F_SETLK, &lock(F_WRLCK, 1 << 40, 1)), obstacle(watcher, 10));
    // The owner is an output of F_GETLK, and otherwise ignored.
    check!(fcntl(fd, F_SETLK, &Flock { pid: 1234, ..lock(F_WRLCK, 0, 0) }), obstacle(watcher, 0));

    // A process is never in its own way, whichever descriptor it uses.
    let (second, reader) = (reopen(c"file", O_RDWR), reopen(c"file", O_RDONLY));
    let mut probe = lock(F_WRLCK, 0, 0);
    check!(fcntl(fd, F_GETLK, &mut probe), probe);
    let mut probe = Flock { pid: 1234, ..lock(F_WRLCK, 1, 2) };
    check!(fcntl(second, F_GETLK, &mut probe), (probe, probe.pid));
    let mut probe = lock(F_WRLCK, 0, 0);
    check!(fcntl(reader, F_GETLK, &mut probe), probe);
    check!(fcntl(second, F_SETLK, &lock(F_WRLCK, 0, 4)), obstacle(watcher, 0));
    check!(fcntl(reader, F_SETLK, &lock(F_RDLCK, 0, 0)), obstacle(watcher, 0));
    check!(fcntl(second, F_SETLK, &lock(F_UNLCK, 0, 5)), obstacle(watcher, 0));

    // Closing any descriptor of the file drops all of the process's locks on it.
    check!(close(file(c"unrelated", b"")), obstacle(watcher, 0));
    check!(close(reopen(c"file", O_PATH)), obstacle(watcher, 0));
    check!(close(reopen(c"file", O_RDONLY)), obstacle(watcher, 0));
    must(sys!(fcntl(fd, F_SETLK, &lock(F_WRLCK, 0, 0))));
    check!(close(must(sys!(dup(fd)))), obstacle(watcher, 0));
    must(sys!(fcntl(fd, F_SETLK, &lock(F_WRLCK, 0, 0))));
    check!(dup2(0, second), obstacle(watcher, 0));

    // The first lock may come through a descriptor that allows less than later ones.
    check!(fcntl(reader, F_SETLK, &lock(F_RDLCK, 0, 1)), obstacle(watcher, 0));
    check!(fcntl(fd, F_SETLK, &lock(F_WRLCK, 0, 1)), obstacle(watcher, 0));
    check!(fcntl(reader, F_SETLK, &lock(F_WRLCK, 0, 1)));
    check!(fcntl(reopen(c"file", O_WRONLY), F_SETLK, &lock(F_RDLCK, 0, 1)));
    check!(fcntl(reopen(c"file", O_PATH), F_SETLK, &lock(F_RDLCK, 0, 1)));

    check!(fcntl(fd, F_SETLK, &lock(77, 0, 0)));
    check!(fcntl(fd, F_SETLK, &lock(F_WRLCK, -1, 0)));
    check!(fcntl(fd, F_SETLK, &lock(F_WRLCK, i64::MAX, 2)));
    check!(fcntl(fd, F_SETLKW, &Flock { whence: 77, ..lock(F_WRLCK, 0, 0) }));
    check!(fcntl(fd, F_GETLK, &mut lock(F_UNLCK, 0, 0)));
    check!(fcntl(fd, F_SETLK, NULL));
    check!(fcntl(fd, F_SETLK, WILD));
    check!(fcntl(fd, F_SETLKW, protected()));
    check!(fcntl(fd, F_GETLK, read_only()));
    check!(fcntl(CLOSED, F_SETLK, WILD));

    // Locking needs an open file, not a name or the right to open it again.
    let orphan = file(c"orphan", b"");
    must(sys!(fchmod(orphan, 0)));
    must(sys!(unlink(c"orphan")));
    check!(fcntl(orphan, F_SETLK, &lock(F_WRLCK, 0, 0)));
    fact!(lowest_free());
}

pub(crate) fn open_file_records() {
    let (first, second) = (file(c"file", b"0123456789"), reopen(c"file", O_RDWR));
    check!(fcntl(first, F_OFD_SETLK, &lock(F_WRLCK, 2, 4)));
    check!(fcntl(second, F_OFD_SETLK, &lock(F_RDLCK, 0, 3)));
    check!(fcntl(second, F_OFD_SETLKW, &lock(F_WRLCK, 6, 1)));
    let mut probe = lock(F_RDLCK, 0, 0);
    check!(fcntl(second, F_OFD_GETLK, &mut probe), (probe, probe.pid));

    // These locks stand in the way of the process's own, even through the same descriptor.
    let mut probe = lock(F_WRLCK, 0, 5);
    check!(fcntl(first, F_GETLK, &mut probe), (probe, probe.pid));
    check!(fcntl(first, F_SETLK, &lock(F_WRLCK, 2, 1)));
    check!(fcntl(first, F_SETLK, &lock(F_WRLCK, 0, 1)));
    check!(fcntl(first, F_OFD_SETLK, &lock(F_WRLCK, 0, 1)));

    let copy = must(sys!(dup(first)));
    check!(close(first), obstacle(second, 0));
    check!(close(copy), obstacle(second, 0));

    check!(fcntl(second, F_OFD_SETLK, &Flock { pid: 1, ..lock(F_WRLCK, 0, 0) }));
    check!(fcntl(second, F_OFD_SETLKW, WILD));
    check!(fcntl(second, F_OFD_GETLK, read_only()));
}
