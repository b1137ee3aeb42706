//! Threads that use a descriptor while another closes or replaces it.
//!
//! Each opens a *victim* right after a close, so that it gets the closed file's descriptor in the
//! kernel. The guest's number for it is another, so no call may reach it.
#![expect(unsafe_code, reason = "`std` has no way to race with a close")]

use std::fs::{self, File};
use std::io::{Seek, SeekFrom, Write};
use std::os::fd::{AsRawFd, IntoRawFd, RawFd};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::thread;
use std::time::{Duration, Instant};

use crate::scenarios::in_threads;

const DURATION: Duration = Duration::from_millis(500);

const EBADF: u32 = 8;
const EROFS: u32 = 69;

#[link(wasm_import_module = "wasi_snapshot_preview1")]
unsafe extern "C" {
    safe fn fd_close(fd: RawFd) -> u32;
    safe fn fd_renumber(from: RawFd, to: RawFd) -> u32;
    safe fn fd_write(fd: RawFd, iovec: &[usize; 2], count: usize, written: &mut usize) -> u32;
    safe fn fd_pwrite(
        fd: RawFd,
        iovec: &[usize; 2],
        count: usize,
        at: u64,
        written: &mut usize,
    ) -> u32;
    safe fn path_create_directory(fd: RawFd, path: &u8, len: usize) -> u32;
    safe fn path_remove_directory(fd: RawFd, path: &u8, len: usize) -> u32;
}

pub(crate) fn close(fd: RawFd) {
    assert_eq!(fd_close(fd), 0);
}

pub(crate) fn number(file: &File) -> RawFd {
    file.as_raw_fd()
}

fn append_to(path: &str) -> File {
    File::options().append(true).create(true).open(path).unwrap()
}

/// Opens a file so that a lower number than its own stays free.
fn open_high(open: impl Fn() -> File) -> RawFd {
    let _low = File::open("/rw").unwrap();
    open().into_raw_fd()
}

/// Repeats `change` on this thread, and `use_it` on four others.
fn race(change: impl Fn(), use_it: impl Fn() + Sync) {
    let (start, is_over) = (Instant::now(), AtomicBool::new(false));
    thread::scope(|scope| {
        scope.spawn(|| {
            in_threads(|| {
                use_it();
                while !is_over.load(Relaxed) {
                    use_it();
                }
            })
        });
        while start.elapsed() < DURATION {
            change();
        }
        is_over.store(true, Relaxed);
    });
}

/// Writes to the log, whose number is passed to `change`. A write may fail with the `allowed` error.
fn race_writes(allowed: Option<u32>, change: impl Fn(RawFd)) {
    let (log, written) = (open_high(|| append_to("/rw/log")), AtomicU64::new(0));
    let change = || {
        change(log);
        drop(append_to("/rw/victim"));
    };
    race(change, || match fd_write(log, &[b"x".as_ptr().addr(), 1], 1, &mut 0) {
        0 => _ = written.fetch_add(1, Relaxed),
        errno => assert_eq!(Some(errno), allowed),
    });
    let sizes = ["/rw/log", "/rw/victim"].map(|path| fs::metadata(path).unwrap().len());
    assert_eq!(sizes, [written.into_inner(), 0]);
}

pub(crate) fn close_against_write() {
    race_writes(Some(EBADF), |log| {
        close(log);
        drop(append_to("/rw/victim"));
        assert_eq!(open_high(|| append_to("/rw/log")), log);
    });
}

pub(crate) fn renumber_against_write() {
    race_writes(None, |log| assert_eq!(fd_renumber(append_to("/rw/log").into_raw_fd(), log), 0));
}

/// One number is by turns a directory that can be changed, and a read-only mount.
pub(crate) fn renumber_against_paths() {
    const EEXIST: u32 = 20;
    const ENOENT: u32 = 44;

    ["/rw/allowed", "/rw/victim"].into_iter().for_each(|path| fs::create_dir(path).unwrap());
    let directory = open_high(|| File::open("/rw/allowed").unwrap());
    let change = || {
        for path in ["/ro", "/rw/allowed"] {
            assert_eq!(fd_renumber(File::open(path).unwrap().into_raw_fd(), directory), 0);
            drop(File::open("/rw/victim").unwrap());
        }
    };
    let modified = || ["/ro", "/rw/victim"].map(|it| fs::metadata(it).unwrap().modified().unwrap());
    let before = modified();
    race(change, || {
        assert!([0, EEXIST, EROFS].contains(&path_create_directory(directory, &b'd', 1)));
        assert!([0, ENOENT, EROFS].contains(&path_remove_directory(directory, &b'd', 1)));
    });
    assert_eq!(modified(), before);
}

/// No two threads get the same number, and no number is lost.
pub(crate) fn open_against_open() {
    let (start, threads) = (Instant::now(), AtomicU64::new(0));
    let first_free = || number(&File::open("/rw").unwrap());
    let before = first_free();
    in_threads(|| {
        let (path, mut len) = (format!("/rw/own-{}", threads.fetch_add(1, Relaxed)), 0);
        while start.elapsed() < DURATION {
            let mut file = append_to(&path);
            file.write_all(b"x").unwrap();
            len += 1;
            assert_eq!(file.metadata().unwrap().len(), len);
            assert!(File::open("/rw/missing").is_err());
        }
    });
    assert_eq!(first_free(), before);
}

/// A write whose offset moves far beyond a scratch's size is undone. Meanwhile another thread tries
/// to write at that offset, which must never pass for being within the file.
pub(crate) fn seek_against_write() {
    const FAR: u64 = 64 << 20;

    let (file, turn) = (File::create("/scratch/file").unwrap(), AtomicU64::new(0));
    let iovec = [b"x".as_ptr().addr(), 1];
    let change = || assert_ne!(fd_pwrite(number(&file), &iovec, 1, FAR - 1, &mut 0), 0);
    race(change, || match turn.fetch_add(1, Relaxed) % 3 {
        0 => _ = fd_write(number(&file), &iovec, 1, &mut 0),
        step => _ = (&file).seek(SeekFrom::Start((step - 1) * FAR)).unwrap(),
    });
    assert!(file.metadata().unwrap().len() < FAR);
}
