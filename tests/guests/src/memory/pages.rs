//! Making pages that can be told apart, and looking at them without a fault.

use core::{fmt, ptr};

use crate::fixtures::*;
use crate::linux::*;

/// What a program can do with a byte, and its value if it can read it.
pub(crate) enum Byte {
    Inaccessible,
    ReadOnly(u8),
    Writable(u8),
}

impl fmt::Debug for Byte {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Inaccessible => f.write_str("--"),
            Self::ReadOnly(value) => write!(f, "r-'{}'", value.escape_ascii()),
            Self::Writable(value) => write!(f, "rw'{}'", value.escape_ascii()),
        }
    }
}

/// Loads a byte, unless that would fault. Linux is asked first, by sending the
/// byte through a pipe, because a fault would cut the transcript short.
#[expect(unsafe_code, reason = "a mapping must work for plain loads, not only for syscalls")]
pub(crate) fn load(address: i64) -> Option<u8> {
    let [reader, writer] = pipe();
    let readable = address > 0 && sys!(write(writer, address, 1)) == 1;
    close_all([reader, writer]);
    // SAFETY: Linux has just read the byte.
    readable
        .then(|| unsafe { ptr::with_exposed_provenance::<u8>(pointer(address)).read_volatile() })
}

/// Stores a byte in a mapping, unless that would fault, and says whether it did.
#[expect(unsafe_code, reason = "a mapping must work for plain stores, not only for syscalls")]
pub(crate) fn store(address: i64, value: u8) -> bool {
    let [reader, writer] = pipe();
    must(sys!(write(writer, &value, 1)));
    let writable = address > 0 && sys!(read(reader, address, 1)) == 1;
    close_all([reader, writer]);
    if writable {
        // SAFETY: Linux has just written the byte, and no Rust value lives in these mappings.
        unsafe { ptr::with_exposed_provenance_mut::<u8>(pointer(address)).write_volatile(value) };
    }
    writable
}

pub(crate) fn byte(address: i64) -> Byte {
    match load(address) {
        None => Byte::Inaccessible,
        Some(value) if store(address, value) => Byte::Writable(value),
        Some(value) => Byte::ReadOnly(value),
    }
}

/// The first byte of each of `N` pages.
pub(crate) fn survey<const N: usize>(start: i64) -> [Byte; N] {
    let mut page = start - PAGE;
    [(); N].map(|()| {
        page += PAGE;
        byte(page)
    })
}

/// Anonymous pages that start with `a`, `b` and so on.
#[track_caller]
pub(crate) fn lettered(count: i64) -> i64 {
    let start = pages(count, READ_WRITE);
    for (page, letter) in (0..count).zip(b'a'..) {
        store(start + page * PAGE, letter);
    }
    start
}

/// As [`lettered`], with this many unmapped pages after them.
#[track_caller]
pub(crate) fn lettered_before_hole(count: i64, hole: i64) -> i64 {
    let start = lettered(count + hole);
    must(sys!(munmap(start + count * PAGE, hole * PAGE)));
    start
}

/// A file whose pages start with `A`, `B` and so on. The last has only that byte.
#[track_caller]
pub(crate) fn lettered_file(count: i64) -> i64 {
    let fd = file(c"file", b"");
    for (page, letter) in (0..count).zip(b'A'..) {
        must(sys!(pwrite64(fd, &letter, 1, page * PAGE)));
    }
    fd
}

pub(crate) fn file_byte(fd: i64, offset: i64) -> Text<[u8; 1]> {
    let mut byte = [0];
    sys!(pread64(fd, &mut byte, 1, offset));
    Text(byte)
}

#[track_caller]
pub(crate) fn map_file(fd: i64, count: i64, flags: i32) -> i64 {
    must(sys!(mmap(NULL, count * PAGE, READ_WRITE, flags, fd, 0)))
}
