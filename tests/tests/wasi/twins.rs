//! Random file operations, through WASI in one tree and natively in its twin.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fmt::Debug;
use std::io::{IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::rc::Rc;

use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::TestRunner;
use rustix::fs::{self, AtFlags, FallocateFlags, Mode, OFlags, ResolveFlags, SeekFrom};
use rustix::io::{self, Errno};
use thinwall::{Command, Mount};
use thinwall_tests::{seeded, unprivileged};

use crate::guest::{Guest, ROOT, puppet, threaded_puppet};
use crate::preview1::*;
use crate::tree::{self, filestat, plant, snapshot};

const SEED: &[&str] = &[
    "d/",
    "d/d/",
    "d/f = inner",
    "d/l -> ../f",
    "d/d/l -> ..",
    "e/",
    "f = some contents",
    "l -> d",
    "m -> n",
];

/// A path, and which of the open descriptors it starts at.
type Place = (usize, String);

/// Two times, and the flags that say what to do with them.
type Times = (u64, u64, u64);

#[derive(Clone, Debug)]
enum PathOp {
    Open { lookup: u64, oflags: u64, rights: u64, fdflags: u64 },
    Stat { lookup: u64 },
    SetTimes { lookup: u64, times: Times },
    Mkdir,
    Rmdir,
    Unlink,
    Symlink { target: String },
    Readlink { room: usize },
    Rename { to: Place },
    Link { lookup: u64, to: Place },
}

#[derive(Clone, Debug)]
enum FdOp {
    Read { lens: Vec<usize> },
    Pread { lens: Vec<usize>, offset: u64 },
    Write { parts: Vec<String> },
    Pwrite { parts: Vec<String>, offset: u64 },
    Seek { delta: i32, whence: i32 },
    Tell,
    Truncate { size: u64 },
    Allocate { offset: u64, len: u64 },
    Futimens { times: Times },
    SetFlags { fdflags: u64 },
    GetFlags,
    Fstat,
    Readdir { room: usize },
    Renumber { to: usize },
    Close,
}

#[derive(Clone, Debug)]
enum Op {
    Path(PathOp, Place),
    Fd(FdOp, usize),
}

impl Op {
    /// Whether an argument is wrong in itself. If something else is too, either may be reported.
    fn is_malformed(&self) -> bool {
        match self {
            Self::Path(PathOp::Rename { to } | PathOp::Link { to, .. }, _) if to.1.is_empty() => {
                true
            }
            Self::Path(_, (_, path)) => path.is_empty(),
            Self::Fd(FdOp::Pread { offset, .. } | FdOp::Pwrite { offset, .. }, _) => {
                *offset >= 1 << 63
            }
            Self::Fd(..) => false,
        }
    }
}

fn paths() -> impl Strategy<Value = String> {
    let parents = vec!["d/", "d/", "e/", "l/", "d/d/", "./", "d//", "d/../", "l/d/l/", "f/", "n/"];
    let parent = prop_oneof![Just(""), select(parents)];
    let names = vec!["d", "e", "f", "f", "l", "m", "n"];
    let name = prop_oneof![12 => select(names), 1 => select(vec![".", ".."])];
    let end = prop_oneof![8 => Just(""), 1 => select(vec!["/", "/", "//", "/.", "/./"])];
    let path = (parent, name, end).prop_map(|parts| <[_; 3]>::from(parts).concat());
    prop_oneof![100 => path, 1 => Just(String::new()), 1 => Just("n".repeat(256))]
}

fn ops() -> impl Strategy<Value = Op> {
    let place = || (prop_oneof![5 => Just(0), 1 => 0..60_usize], paths());
    let lookup = || 0..=FOLLOW;
    let times = || {
        let flags = (select(vec![0, ATIM, ATIM, ATIM_NOW]), select(vec![0, MTIM, MTIM, MTIM_NOW]));
        (0..LONG_AGO, 0..LONG_AGO, flags.prop_map(|(atime, mtime)| atime | mtime))
    };
    let open = (
        lookup(),
        prop_oneof![Just(0), Just(CREAT), 0..16_u64],
        select(vec![READ, READ, WRITE, READ | WRITE, READ | WRITE]),
        // Synchronous writes are slow.
        prop_oneof![20 => select(vec![0, 0, APPEND, NONBLOCK]), 1 => 0..32_u64],
    );
    let path_op = prop_oneof![
        8 => open.prop_map(|(lookup, oflags, rights, fdflags)| {
            PathOp::Open { lookup, oflags, rights, fdflags }
        }),
        2 => lookup().prop_map(|lookup| PathOp::Stat { lookup }),
        1 => (lookup(), times()).prop_map(|(lookup, times)| PathOp::SetTimes { lookup, times }),
        4 => select(vec![PathOp::Mkdir, PathOp::Rmdir, PathOp::Unlink]),
        1 => paths().prop_map(|target| PathOp::Symlink { target }),
        1 => (1..8_usize).prop_map(|room| PathOp::Readlink { room }),
        2 => place().prop_map(|to| PathOp::Rename { to }),
        2 => (lookup(), place()).prop_map(|(lookup, to)| PathOp::Link { lookup, to }),
    ];
    let lens = || prop::collection::vec(0..12_usize, 0..4);
    let parts =
        || prop::collection::vec(select(vec!["", "a", "bc", "defghij"]).prop_map_into(), 0..4);
    let offset =
        || prop_oneof![20 => 0..40_u64, 1 => Just(5000), 1 => Just(1 << 63), 1 => Just(u64::MAX)];
    let fd_op = prop_oneof![
        2 => lens().prop_map(|lens| FdOp::Read { lens }),
        1 => (lens(), offset()).prop_map(|(lens, offset)| FdOp::Pread { lens, offset }),
        3 => parts().prop_map(|parts| FdOp::Write { parts }),
        1 => (parts(), offset()).prop_map(|(parts, offset)| FdOp::Pwrite { parts, offset }),
        2 => (-10..30, 0..3).prop_map(|(delta, whence)| FdOp::Seek { delta, whence }),
        1 => offset().prop_map(|size| FdOp::Truncate { size }),
        1 => (offset(), offset()).prop_map(|(offset, len)| FdOp::Allocate { offset, len }),
        1 => times().prop_map(|times| FdOp::Futimens { times }),
        1 => select(vec![0, APPEND, NONBLOCK, APPEND | NONBLOCK])
            .prop_map(|fdflags| FdOp::SetFlags { fdflags }),
        1 => (32..200_usize).prop_map(|room| FdOp::Readdir { room }),
        1 => (0..60_usize).prop_map(|to| FdOp::Renumber { to }),
        4 => select(vec![FdOp::Tell, FdOp::GetFlags, FdOp::Fstat, FdOp::Close]),
    ];
    prop_oneof![
        (path_op, place()).prop_map(|(op, place)| Op::Path(op, place)),
        (fd_op, 0..60_usize).prop_map(|(op, slot)| Op::Fd(op, slot)),
    ]
}

/// Times that a test sets are before this one, and those of the clock are after it.
const LONG_AGO: u64 = 1_000_000_000_000_000_000;

/// Leaves out what differs between twins.
fn comparable(stat: Filestat) -> Filestat {
    let size = if stat.filetype == filetype::DIRECTORY { 0 } else { stat.size };
    // `escapes` follows symlinks in one tree only.
    let atim = if stat.filetype == filetype::SYMBOLIC_LINK { 0 } else { stat.atim.min(LONG_AGO) };
    Filestat { ino: 0, size, atim, mtim: stat.mtim.min(LONG_AGO), ctim: 0, ..stat }
}

/// Whether a path leaves its folder, where WASI is meant to differ from Linux.
fn escapes(dir: &OwnedFd, path: &str) -> bool {
    loop {
        match fs::openat2(dir, path, OFlags::PATH, Mode::empty(), ResolveFlags::BENEATH) {
            Err(Errno::AGAIN) => {}
            result => return result.err() == Some(Errno::XDEV),
        }
    }
}

fn translate(bits: u64, table: &[(u64, i32)]) -> OFlags {
    let set = table.iter().filter(|(bit, _)| bits & bit != 0);
    OFlags::from_bits_retain(set.fold(0, |flags, (_, flag)| flags | flag).cast_unsigned())
}

const OFLAGS: &[(u64, i32)] = &[
    (CREAT, libc::O_CREAT),
    (DIRECTORY, libc::O_DIRECTORY),
    (EXCL, libc::O_EXCL),
    (TRUNC, libc::O_TRUNC),
];

const FDFLAGS: &[(u64, i32)] = &[
    (APPEND, libc::O_APPEND),
    (NONBLOCK, libc::O_NONBLOCK),
    (DSYNC, libc::O_DSYNC),
    (RSYNC, libc::O_RSYNC),
    (SYNC, libc::O_SYNC),
];

fn timestamps((atim, mtim, flags): Times) -> fs::Timestamps {
    let time = |nanos, set, now| match (flags & set, flags & now) {
        (0, 0) => fs::Timespec { tv_sec: 0, tv_nsec: fs::UTIME_OMIT },
        (0, _) => fs::Timespec { tv_sec: 0, tv_nsec: fs::UTIME_NOW },
        _ => std::time::Duration::from_nanos(nanos).try_into().unwrap(),
    };
    fs::Timestamps {
        last_access: time(atim, ATIM, ATIM_NOW),
        last_modification: time(mtim, MTIM, MTIM_NOW),
    }
}

fn slices(parts: &[String]) -> Vec<IoSlice<'_>> {
    parts.iter().map(|part| IoSlice::new(part.as_bytes())).collect()
}

fn scatter(
    lens: &[usize],
    read: impl FnOnce(&mut [IoSliceMut<'_>]) -> io::Result<usize>,
) -> io::Result<Vec<u8>> {
    let mut buffers: Vec<_> = lens.iter().map(|len| vec![0; *len]).collect();
    let len = read(&mut buffers.iter_mut().map(|it| IoSliceMut::new(it)).collect::<Vec<_>>())?;
    Ok(buffers.concat()[..len].to_vec())
}

fn list(dir: &OwnedFd) -> io::Result<BTreeMap<Vec<u8>, u64>> {
    if is_directory(dir) {
        fs::seek(dir, SeekFrom::Start(0))?;
    }
    let (mut buffer, mut entries) = ([MaybeUninit::uninit(); 4096], BTreeMap::new());
    let mut reader = fs::RawDir::new(dir, &mut buffer);
    // To `readdir`, a directory that has been removed is at its end.
    while let Some(entry) =
        reader.next().filter(|entry| !matches!(entry, Err(Errno::NOENT))).transpose()?
    {
        entries.insert(entry.file_name().to_bytes().to_vec(), tree::filetype(entry.file_type()));
    }
    Ok(entries)
}

fn is_directory(fd: &OwnedFd) -> bool {
    filestat(fs::fstat(fd).unwrap()).filetype == filetype::DIRECTORY
}

/// What the two sides returned, as text.
type Pair = [Outcome<String>; 2];

fn pair(wasi: Outcome<impl Debug>, native: io::Result<impl Debug>) -> Pair {
    let name = |errno| match errno {
        Errno::NOTSUP => "ENOTSUP",
        _ => thinwall::Errno::new(errno.raw_os_error()).unwrap().name().unwrap(),
    };
    [wasi.map(|it| format!("{it:?}")), native.map(|it| format!("{it:?}")).map_err(name)]
}

struct Twins {
    guest: Guest,
    /// The root comes first, and stays.
    open: Vec<(u64, Rc<OwnedFd>)>,
}

impl Twins {
    /// `None` if the path escapes.
    fn start(&self, (slot, path): &Place) -> Option<(u64, Rc<OwnedFd>)> {
        Some(self.open[slot % self.open.len()].clone()).filter(|(_, dir)| !escapes(dir, path))
    }

    fn on_path(&mut self, op: &PathOp, place: &Place) -> Option<Pair> {
        let ((fd, dir), path) = (self.start(place)?, &*place.1);
        let at =
            |lookup| if lookup == FOLLOW { AtFlags::empty() } else { AtFlags::SYMLINK_NOFOLLOW };
        let guest = &mut self.guest;
        Some(match *op {
            PathOp::Open { lookup, oflags, rights, fdflags } => {
                let mut flags = translate(oflags, OFLAGS) | translate(fdflags, FDFLAGS);
                flags.set(OFlags::NOFOLLOW, lookup != FOLLOW);
                flags |= match rights {
                    READ => OFlags::RDONLY,
                    WRITE => OFlags::WRONLY,
                    _ => OFlags::RDWR,
                };
                let wasi =
                    guest.get("path_open", &[&fd, &lookup, &path, &oflags, &rights, &0, &fdflags]);
                let native = fs::openat(dir, path, flags, 0o666.into()).map(Rc::new);
                self.open.extend(wasi.ok().zip(native.clone().ok()));
                pair(wasi.map(drop), native.map(drop))
            }
            PathOp::Stat { lookup } => pair(
                guest.stat(fd, lookup, path).map(comparable),
                fs::statat(dir, path, at(lookup)).map(filestat).map(comparable),
            ),
            // With no time to set, Linux does not even look at the path.
            PathOp::SetTimes { times: (_, _, 0), .. } => return None,
            PathOp::SetTimes { lookup, times: times @ (atim, mtim, flags) } => pair(
                guest.call("path_filestat_set_times", &[&fd, &lookup, &path, &atim, &mtim, &flags]),
                fs::utimensat(dir, path, &timestamps(times), at(lookup)),
            ),
            PathOp::Mkdir => pair(
                guest.call("path_create_directory", &[&fd, &path]),
                fs::mkdirat(dir, path, 0o777.into()),
            ),
            PathOp::Rmdir => pair(
                guest.call("path_remove_directory", &[&fd, &path]),
                fs::unlinkat(dir, path, AtFlags::REMOVEDIR),
            ),
            PathOp::Unlink => pair(
                guest.call("path_unlink_file", &[&fd, &path]),
                fs::unlinkat(dir, path, AtFlags::empty()),
            ),
            PathOp::Symlink { ref target } => pair(
                guest.call("path_symlink", &[target, &fd, &path]),
                fs::symlinkat(target, dir, path),
            ),
            PathOp::Readlink { room } => {
                let mut buffer = vec![0; room];
                let native = fs::readlinkat_raw(dir, path, &mut buffer[..]);
                pair(guest.readlink(fd, path, room), native.map(|len| &buffer[..len]))
            }
            // Both ends could be wrong, and either may be reported.
            PathOp::Rename { ref to } if !is_directory(&dir) && to.1.contains('/') => return None,
            PathOp::Rename { ref to } => {
                let (to_fd, to_dir) = self.start(to)?;
                pair(
                    self.guest.call("path_rename", &[&fd, &path, &to_fd, &to.1]),
                    fs::renameat(dir, path, to_dir, &to.1),
                )
            }
            PathOp::Link { lookup, ref to } => {
                let (to_fd, to_dir) = self.start(to)?;
                let flags =
                    if lookup == FOLLOW { AtFlags::SYMLINK_FOLLOW } else { AtFlags::empty() };
                pair(
                    self.guest.call("path_link", &[&fd, &lookup, &path, &to_fd, &to.1]),
                    fs::linkat(dir, path, to_dir, &to.1, flags),
                )
            }
        })
    }

    fn on_fd(&mut self, op: &FdOp, slot: usize) -> Option<Pair> {
        let slot = slot % self.open.len();
        let ((fd, file), guest) = (self.open[slot].clone(), &mut self.guest);
        // WASI gives a folder no offset, once it knows that the descriptor is one.
        if matches!(op, FdOp::Seek { .. } | FdOp::Tell) && is_directory(&file) {
            guest.fdstat(fd).unwrap();
        }
        let seek = |to| if is_directory(&file) { Err(Errno::ISDIR) } else { fs::seek(&file, to) };
        Some(match *op {
            // Linux's `read` and `readv` disagree about this.
            FdOp::Read { ref lens } | FdOp::Pread { ref lens, .. }
                if *lens == [0] && is_directory(&file) =>
            {
                return None;
            }
            FdOp::Read { ref lens } => pair(
                guest.scatter("fd_read", fd, lens, &[]),
                scatter(lens, |buffers| io::readv(file, buffers)),
            ),
            FdOp::Pread { ref lens, offset } => pair(
                guest.scatter("fd_pread", fd, lens, &[&offset]),
                scatter(lens, |buffers| io::preadv(file, buffers, offset)),
            ),
            FdOp::Write { ref parts } => {
                pair(guest.gather("fd_write", fd, parts, &[]), io::writev(file, &slices(parts)))
            }
            FdOp::Pwrite { ref parts, offset } => pair(
                guest.gather("fd_pwrite", fd, parts, &[&offset]),
                io::pwritev(file, &slices(parts), offset),
            ),
            FdOp::Seek { delta, whence } => {
                let wide = i64::from(delta);
                let to = match whence {
                    0 => SeekFrom::Start(wide.cast_unsigned()),
                    1 => SeekFrom::Current(wide),
                    _ => SeekFrom::End(wide),
                };
                pair(guest.get("fd_seek", &[&fd, &delta, &whence]), seek(to))
            }
            FdOp::Tell => pair(guest.get("fd_tell", &[&fd]), seek(SeekFrom::Current(0))),
            FdOp::Truncate { size } => {
                pair(guest.call("fd_filestat_set_size", &[&fd, &size]), fs::ftruncate(file, size))
            }
            FdOp::Allocate { offset, len } => pair(
                guest.call("fd_allocate", &[&fd, &offset, &len]),
                fs::fallocate(file, FallocateFlags::empty(), offset, len),
            ),
            FdOp::Futimens { times: times @ (atim, mtim, flags) } => pair(
                guest.call("fd_filestat_set_times", &[&fd, &atim, &mtim, &flags]),
                fs::futimens(file, &timestamps(times)),
            ),
            FdOp::SetFlags { fdflags } => pair(
                guest.call("fd_fdstat_set_flags", &[&fd, &fdflags]),
                fs::fcntl_setfl(file, translate(fdflags, FDFLAGS)),
            ),
            FdOp::GetFlags => pair(
                guest.fdstat(fd).map(|stat| translate(stat.flags, FDFLAGS)),
                fs::fcntl_getfl(file).map(|flags| flags & translate(!0, FDFLAGS)),
            ),
            FdOp::Fstat => {
                pair(guest.fstat(fd).map(comparable), fs::fstat(file).map(filestat).map(comparable))
            }
            FdOp::Readdir { room } => {
                let by_name = |entries: Vec<Dirent>| -> BTreeMap<_, _> {
                    entries.into_iter().map(|entry| (entry.name, entry.filetype)).collect()
                };
                pair(guest.list(fd, room).map(by_name), list(&file))
            }
            FdOp::Renumber { .. } | FdOp::Close if slot == 0 => return None,
            FdOp::Renumber { to } => {
                let to = Some(to % self.open.len()).filter(|to| *to != 0)?;
                let wasi = guest.call("fd_renumber", &[&fd, &self.open[to].0]);
                self.open[to].1 = file;
                if to != slot {
                    self.open.remove(slot);
                }
                pair(wasi, Ok(()))
            }
            FdOp::Close => {
                self.open.remove(slot);
                pair(guest.call("fd_close", &[&fd]), Ok(()))
            }
        })
    }
}

#[test]
fn file_operations_have_the_results_and_leave_the_tree_that_they_do_natively() {
    compare_with_native(puppet, 1000);
}

#[test]
fn file_operations_are_the_same_when_two_threads_take_turns_at_them() {
    compare_with_native(threaded_puppet, 200);
}

fn compare_with_native(puppet: fn() -> Command, cases: u32) {
    unprivileged(|scratch| {
        let successes = RefCell::new(BTreeMap::<String, u32>::new());
        let case = |ops: Vec<Op>| {
            let folder = tempfile::tempdir_in(scratch).unwrap();
            let roots = ["wasi", "native"].map(|name| folder.path().join(name));
            roots.iter().for_each(|root| plant(root, SEED));
            let native = Rc::new(std::fs::File::open(&roots[1]).unwrap().into());
            let guest = Guest::of(puppet().mount(Mount::dir(&roots[0], "/")));
            let mut twins = Twins { guest, open: vec![(ROOT, native)] };
            for op in &ops {
                let (pair, name) = match op {
                    Op::Path(op, place) => (twins.on_path(op, place), format!("{op:?}")),
                    Op::Fd(op, slot) => (twins.on_fd(op, *slot), format!("{op:?}")),
                };
                let Some([wasi, native]) = pair else { continue };
                let both_refuse = op.is_malformed() && wasi.is_err() && native.is_err();
                prop_assert!(
                    wasi == native || both_refuse,
                    "{op:?}: {wasi:?}, natively {native:?}"
                );
                let name = name.split(' ').next().unwrap().to_owned();
                *successes.borrow_mut().entry(name).or_default() += u32::from(wasi.is_ok());
            }
            let tree = |root: &Path| {
                let mut nodes = snapshot(root);
                nodes.values_mut().for_each(|node| node.stat = comparable(node.stat));
                nodes
            };
            prop_assert_eq!(tree(&roots[0]), tree(&roots[1]));
            Ok(())
        };
        let result =
            TestRunner::new(seeded(cases)).run(&prop::collection::vec(ops(), 0..150), case);
        result.unwrap_or_else(|error| panic!("{error}"));
        let successes = successes.into_inner();
        assert!(
            successes.len() == 25 && successes.values().all(|n| *n >= cases * 3 / 100),
            "{successes:?}"
        );
    });
}
