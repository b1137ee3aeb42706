//! The loads as a native program makes them.

use std::ffi::CStr;
use std::fs::File;
use std::io::IoSlice;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::fs::{AtFlags, Mode, OFlags, RawDir, SeekFrom, openat, seek, statat};
use rustix::io::{read, write, writev};
use rustix::time::{ClockId, Timespec, clock_gettime};

use crate::folder::{BLOCK, CALLS_PER_PASS, INPUT_SIZE, MANY};

/// The name of an export of loads.wat, and a function that makes the same calls so many times.
pub(crate) type Load = (&'static str, fn(&Native, u32));

pub(crate) const LOADS: &[Load] = &[
    ("write-13", |native, count| native.write(count, &[0; 13])),
    ("write-60", |native, count| native.write(count, &[0; 60])),
    ("writev", Native::writev),
    ("read-4k", Native::read),
    ("seek", Native::seek),
    ("open-close", Native::open_close),
    ("stat", |native, count| native.stat(count, c"input")),
    ("stat-nested", |native, count| native.stat(count, c"a/b/c/input")),
    // The size of wasi-libc's buffer, and one that holds the whole listing.
    ("readdir-4k", |native, count| native.readdir(count, 4 << 10)),
    ("readdir-64k", |native, count| native.readdir(count, 64 << 10)),
    ("poll-read", |native, count| poll_ready(count, &[&native.input], PollFlags::IN)),
    ("poll-write", |native, count| poll_ready(count, &native.polled[..1], PollFlags::OUT)),
    ("poll-1000", |native, count| poll_ready(count, &native.polled, PollFlags::OUT)),
    ("clock", |_, count| clock(count)),
];

/// The descriptors that the guest opens in `_initialize`.
pub(crate) struct Native {
    folder: OwnedFd,
    input: OwnedFd,
    output: OwnedFd,
    listing: OwnedFd,
    polled: Vec<OwnedFd>,
}

impl Native {
    pub(crate) fn new(folder: &Path) -> Self {
        let folder = OwnedFd::from(File::open(folder).unwrap());
        let open = |path, flags| openat(&folder, path, flags, Mode::empty()).unwrap();
        Self {
            input: open("input", OFlags::RDONLY),
            output: open("output", OFlags::WRONLY),
            listing: open("listing", OFlags::DIRECTORY),
            polled: (0..MANY).map(|_| open("output", OFlags::WRONLY)).collect(),
            folder,
        }
    }

    fn write(&self, count: u32, bytes: &[u8]) {
        in_passes(count, &self.output, |file| assert_eq!(write(file, bytes), Ok(bytes.len())));
    }

    /// What wasi-libc's stdio makes of records of 61 bytes: its full buffer, and the next record.
    fn writev(&self, count: u32) {
        let buffers = [IoSlice::new(&[0; 976]), IoSlice::new(&[0; 61])];
        in_passes(count, &self.output, |file| assert_eq!(writev(file, &buffers), Ok(976 + 61)));
    }

    fn read(&self, count: u32) {
        /// The guest's buffer starts a page, and the speed of the copy depends on that.
        #[repr(align(4096))]
        struct Page([u8; BLOCK]);

        let mut page = Page([0; BLOCK]);
        in_passes(count, &self.input, |file| assert_eq!(read(file, &mut page.0), Ok(BLOCK)));
    }

    fn seek(&self, count: u32) {
        for index in 0..count {
            let offset = u64::from(index % CALLS_PER_PASS) * BLOCK as u64;
            assert_eq!(seek(&self.input, SeekFrom::Start(offset)), Ok(offset));
        }
    }

    fn open_close(&self, count: u32) {
        for _ in 0..count {
            drop(openat(&self.folder, c"input", OFlags::RDONLY, Mode::empty()).unwrap());
        }
    }

    fn stat(&self, count: u32, path: &CStr) {
        for _ in 0..count {
            let stat = statat(&self.folder, path, AtFlags::empty()).unwrap();
            assert_eq!(stat.st_size.try_into(), Ok(INPUT_SIZE));
        }
    }

    fn readdir(&self, count: u32, room: usize) {
        let mut buffer = Box::new_uninit_slice(room);
        for _ in 0..count {
            seek(&self.listing, SeekFrom::Start(0)).unwrap();
            let (mut listing, mut entries) = (RawDir::new(&self.listing, &mut buffer), 0);
            while let Some(entry) = listing.next() {
                entry.unwrap();
                entries += 1;
            }
            assert_eq!(entries, MANY + [".", ".."].len());
        }
    }
}

fn in_passes(count: u32, file: &OwnedFd, mut call: impl FnMut(&OwnedFd)) {
    for index in 0..count {
        if index.is_multiple_of(CALLS_PER_PASS) {
            seek(file, SeekFrom::Start(0)).unwrap();
        }
        call(file);
    }
}

/// Regular files are always ready, but they are all that wasmtime-wasi can poll by the thousand.
fn poll_ready(count: u32, files: &[impl AsFd], wanted: PollFlags) {
    let mut polled: Vec<_> = files.iter().map(|file| PollFd::new(file, wanted)).collect();
    for _ in 0..count {
        assert_eq!(poll(&mut polled, None), Ok(files.len()));
    }
    assert!(polled.iter().all(|file| file.revents() == wanted));
}

fn clock(count: u32) {
    let mut last = Timespec::default();
    for _ in 0..count {
        let now = clock_gettime(ClockId::Monotonic);
        assert!(now >= last);
        last = now;
    }
}
