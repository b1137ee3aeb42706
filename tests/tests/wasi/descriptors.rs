//! The table of descriptors: preopens, numbers, limits and rights.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use thinwall::Mount;
use thinwall_tests::alone;

use crate::guest::{Args, Guest, OUT, ROOT, puppet};
use crate::preview1::*;
use crate::tree::{folder, snapshot};

/// Lets this process open as many files as it may, and returns that number.
pub(crate) fn raise_file_limit() -> u64 {
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }).unwrap();
    maximum.unwrap()
}

#[test]
fn preopens_follow_the_streams_in_order_under_their_names() {
    let folder = folder(&["a/", "b/", "b/file = "]);
    let (long, mut command) = ("n".repeat(100_000), puppet());
    let names = [&b"/"[..], b"../b", b"/caf\xe9", long.as_bytes()];
    for (name, host) in names.iter().zip(["a", "b", "a", "a"]) {
        command.mount(Mount::dir(folder.path().join(host), OsStr::from_bytes(name)));
    }
    let mut guest = Guest::of(&command);
    for (fd, name) in (ROOT..).zip(names) {
        assert_eq!(guest.preopen(fd).unwrap(), name);
        assert_eq!(guest.stat(fd, 0, "file").is_ok(), fd == 4);
    }
    assert_eq!(guest.call("fd_prestat_dir_name", &[&5, &OUT, &4]), Err("ENAMETOOLONG"));
    // wasi-libc stops looking at the first `EBADF`.
    let opened = guest.open(".", DIRECTORY, READ).unwrap();
    for fd in [0, opened, opened + 1] {
        assert_eq!(guest.preopen(fd), Err("EBADF"));
    }
}

#[test]
fn a_guest_has_no_folder_unless_it_is_given_one() {
    let mut guest = Guest::of(&puppet());
    assert_eq!(guest.preopen(ROOT), Err("EBADF"));
    assert_eq!(guest.open(".", 0, READ), Err("EBADF"));
}

#[test]
fn a_new_descriptor_gets_the_lowest_free_number() {
    let folder = folder(&["file = text"]);
    let mut guest = Guest::in_dir(&folder);
    assert_eq!([(); 4].map(|()| guest.open("file", 0, READ).unwrap()), [4, 5, 6, 7]);
    for fd in [6, 0, 5] {
        assert_eq!([(); 2].map(|()| guest.call("fd_close", &[&fd])), [Ok(()), Err("EBADF")]);
    }
    assert_eq!([(); 4].map(|()| guest.open("file", 0, READ).unwrap()), [0, 5, 6, 8]);
    assert_eq!(guest.read(0).unwrap(), "text");
}

#[test]
fn renumbering_replaces_an_open_descriptor_and_no_other() {
    let folder = folder(&[]);
    let mut guest = Guest::in_dir(&folder);
    let log = guest.open("log", CREAT, WRITE).unwrap();
    assert_eq!(guest.call("fd_renumber", &[&log, &9]), Err("EBADF"));
    assert_eq!(guest.call("fd_renumber", &[&9, &log]), Err("EBADF"));
    guest.call("fd_renumber", &[&log, &1]).unwrap();
    assert_eq!((guest.write(1, "moved"), guest.write(log, "gone")), (Ok(5), Err("EBADF")));
    guest.call("fd_renumber", &[&ROOT, &2]).unwrap();
    assert_eq!((guest.preopen(2), guest.preopen(ROOT)), (Ok(b"/".into()), Err("EBADF")));
    assert_eq!(guest.stat(2, 0, "log").unwrap().size, 5);
    assert_eq!(guest.instance.take_stdout(), b"");
}

#[test]
fn at_the_limit_an_open_is_emfile_and_creates_nothing() {
    let folder = folder(&["dir/", "dir/file = "]);
    let mut guest = Guest::of(puppet().mount(Mount::dir(&folder, "/")).max_descriptors(6));
    assert_eq!([(); 3].map(|()| guest.open("dir", 0, READ)), [Ok(4), Ok(5), Err("EMFILE")]);
    assert_eq!(guest.open("new", CREAT, WRITE), Err("EMFILE"));
    assert_eq!(guest.stat(ROOT, 0, "new"), Err("ENOENT"));
    // What the layer opens for itself does not count.
    guest.call("path_rename", &[&ROOT, &"dir/file", &ROOT, &"dir/moved"]).unwrap();
    guest.call("fd_close", &[&4]).unwrap();
    assert_eq!(guest.open("dir/moved", 0, READ), Ok(4));
}

#[test]
fn the_table_grows_to_a_high_limit() {
    alone(|| {
        let (folder, limit) =
            (folder(&["file = text"]), 16384.min(raise_file_limit() / 8 * 7 - 100));
        let mut guest = Guest::of(puppet().mount(Mount::dir(&folder, "/")).max_descriptors(16384));
        for fd in 4..limit {
            assert_eq!(guest.open("file", 0, READ), Ok(fd));
        }
        if limit == 16384 {
            assert_eq!(guest.open("file", 0, READ), Err("EMFILE"));
        }
        assert_eq!([4, limit / 2, limit - 1].map(|fd| guest.read(fd).unwrap()), ["text"; 3]);
        assert_eq!(guest.preopen(ROOT).unwrap(), b"/");
    });
}

#[test]
fn the_rights_asked_for_choose_between_reading_and_writing() {
    let folder = folder(&["file = text"]);
    let mut guest = Guest::in_dir(&folder);
    for rights in [READ, WRITE, READ | WRITE] {
        let file = guest.open("file", 0, rights).unwrap();
        let expected = [READ, WRITE].map(|right| (rights & right == 0).then_some("EBADF"));
        assert_eq!([guest.read(file).err(), guest.write(file, "x").err()], expected);
        // wasi-libc's `F_GETFL` goes by the first two, and `isatty` by the others.
        let base = guest.fdstat(file).unwrap().base;
        assert_eq!(base & (READ | WRITE | SEEK | TELL), rights | SEEK | TELL);
    }
}

#[test]
fn a_dropped_right_is_refused_and_cannot_be_had_again() {
    let folder = folder(&["dir/", "file = text", "link -> file"]);
    let (mut guest, before) = (Guest::in_dir(&folder), snapshot(folder.path()));
    // Each with the number of its right, and its arguments after the descriptor.
    let of_a_file: [(u32, &str, Args<'_>); 14] = [
        (0, "fd_datasync", &[]),
        (1, "fd_read", &[&0, &0, &OUT]),
        (1, "fd_pread", &[&0, &0, &0, &OUT]),
        (2, "fd_seek", &[&1, &0, &OUT]),
        (2, "fd_pread", &[&0, &0, &0, &OUT]),
        (3, "fd_fdstat_set_flags", &[&APPEND]),
        (4, "fd_sync", &[]),
        (6, "fd_write", &[&0, &0, &OUT]),
        (6, "fd_pwrite", &[&0, &0, &0, &OUT]),
        (7, "fd_advise", &[&0, &0, &0]),
        (8, "fd_allocate", &[&0, &99]),
        (21, "fd_filestat_get", &[&OUT]),
        (22, "fd_filestat_set_size", &[&0]),
        (23, "fd_filestat_set_times", &[&0, &0, &MTIM]),
    ];
    let of_a_folder: [(u32, &str, Args<'_>); 12] = [
        (9, "path_create_directory", &[&"new"]),
        (10, "path_open", &[&0, &"new", &CREAT, &READ, &0, &0, &OUT]),
        (11, "path_link", &[&0, &"file", &ROOT, &"new"]),
        (13, "path_open", &[&0, &"file", &0, &READ, &0, &0, &OUT]),
        (14, "fd_readdir", &[&0, &50, &0, &OUT]),
        (15, "path_readlink", &[&"link", &0, &50, &OUT]),
        (16, "path_rename", &[&"file", &ROOT, &"new"]),
        (18, "path_filestat_get", &[&0, &"file", &OUT]),
        (19, "path_open", &[&0, &"file", &TRUNC, &WRITE, &0, &0, &OUT]),
        (20, "path_filestat_set_times", &[&0, &"file", &0, &0, &MTIM]),
        (25, "path_remove_directory", &[&"dir"]),
        (26, "path_unlink_file", &[&"file"]),
    ];
    let without = |guest: &mut Guest, path, rights, bit: u32| {
        let fd = guest.open(path, 0, rights).unwrap();
        let Fdstat { base, inheriting, .. } = guest.fdstat(fd).unwrap();
        let mut set = |base: u64| guest.call("fd_fdstat_set_rights", &[&fd, &base, &inheriting]);
        assert_eq!([set(base & !(1 << bit)), set(base)], [Ok(()), Err("ENOTCAPABLE")], "{bit}");
        fd
    };
    for (path, rights, calls) in [("file", READ | WRITE, &of_a_file[..]), (".", READ, &of_a_folder)]
    {
        for &(bit, name, args) in calls {
            let fd = without(&mut guest, path, rights, bit);
            let expected = if 1 << bit & (READ | WRITE) == 0 { "ENOTCAPABLE" } else { "EBADF" };
            assert_eq!(guest.call(name, &[&[&fd as _], args].concat()), Err(expected), "{name}");
        }
    }
    let [link, rename, symlink] = [12, 17, 24].map(|bit| without(&mut guest, ".", READ, bit));
    let as_targets = [
        guest.call("path_link", &[&ROOT, &0, &"file", &link, &"new"]),
        guest.call("path_rename", &[&ROOT, &"file", &rename, &"new"]),
        guest.call("path_symlink", &[&"file", &symlink, &"new"]),
    ];
    assert_eq!(as_targets, [Err("ENOTCAPABLE"); 3]);
    assert_eq!(snapshot(folder.path()), before);
}

#[test]
fn what_a_folder_does_not_pass_on_nothing_beneath_it_has() {
    let folder = folder(&["dir/", "dir/file = text"]);
    let mut guest = Guest::in_dir(&folder);
    let Fdstat { base, inheriting, .. } = guest.fdstat(ROOT).unwrap();
    let mut set = |passed: u64| guest.call("fd_fdstat_set_rights", &[&ROOT, &base, &passed]);
    assert_eq!([set(inheriting & !WRITE), set(inheriting)], [Ok(()), Err("ENOTCAPABLE")]);
    let dir = guest.get("path_open", &[&ROOT, &0, &"dir", &DIRECTORY, &READ, &inheriting, &0]);
    let dir = dir.unwrap();
    assert_eq!(guest.fdstat(dir).unwrap().inheriting, inheriting & !WRITE);
    let file = guest.get("path_open", &[&dir, &0, &"file", &0, &(READ | WRITE), &0, &0]);
    let written = file.and_then(|file| guest.write(file, "x"));
    assert!(matches!(written, Err("ENOTCAPABLE" | "EBADF")), "{written:?}");
}
