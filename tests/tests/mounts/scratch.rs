//! Scratch mounts: their limits, their results and their end.

use std::io::{ErrorKind, Write};
use std::mem::MaybeUninit;
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;
use std::time::Duration;
use std::{fs, iter};

use proptest::prelude::*;
use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use thinwall::abi::consts::*;
use thinwall::{Errno, Isolation, Limit, Mount, Scratch, Syscall};
use thinwall_tests::{seeded, unprivileged};

use crate::actors::{Actor, KINDS, Kind, LINUX};
use crate::remote::{self, Remote};
use crate::tree::folder;

fn start(kind: Kind, scratch: &Scratch) -> Actor {
    kind.start(kind.command().mount(Mount::scratch(scratch, "/work")), "/work")
}

#[test]
fn bytes_run_out_as_on_a_full_disk_and_come_back() {
    for kind in KINDS {
        let scratch = Scratch::new(100, 10).unwrap();
        scratch.write("seed/input", [1; 30]).unwrap();
        let mut guest = start(kind, &scratch);
        let file = guest.create("file").unwrap();
        assert_eq!(guest.write(file, &[&[2; 50], &[3; 50]]), Ok(70));
        assert_eq!(
            [guest.write(file, &[b"x"]).map(drop), guest.resize(file, 71)],
            [Err("ENOSPC"); 2]
        );
        assert_eq!(guest.seek(file, 0).and_then(|()| guest.write(file, &[&[4; 10]])), Ok(10));

        // A hole takes room, and so does a file that is open without a name.
        let seed = guest.open("seed/input").unwrap();
        assert_eq!(guest.unlink("seed/input").and_then(|()| guest.resize(file, 71)), Err("ENOSPC"));
        guest.close(seed).unwrap();
        assert_eq!(
            guest.seek(file, 1 << 40).and_then(|()| guest.write(file, &[b"x"])),
            Err("ENOSPC")
        );
        assert_eq!(guest.seek(file, 98).and_then(|()| guest.write(file, &[b"xyz"])), Ok(2));
        assert_eq!(scratch.write("more", "x").unwrap_err().kind(), ErrorKind::StorageFull);
        assert_eq!(
            scratch.read("file").unwrap(),
            [&[4; 10][..], &[2; 40], &[3; 20], &[0; 28], b"xy"].concat()
        );
    }
}

#[test]
fn entries_run_out_but_what_exists_can_still_be_opened() {
    for kind in KINDS {
        let scratch = Scratch::new(100, 3).unwrap();
        let mut guest = start(kind, &scratch);
        guest
            .mkdir("dir")
            .and(guest.symlink("dir", "link"))
            .and(guest.create("link/file"))
            .unwrap();
        assert_eq!(
            [guest.mkdir("a"), guest.symlink("a", "b"), guest.create("c").map(drop)],
            [Err("ENOSPC"); 3]
        );
        assert_eq!(
            (guest.create("dir/file").map(drop), guest.mkdir("dir")),
            (Ok(()), Err("EEXIST"))
        );
        guest.rename("dir/file", "moved").and(guest.unlink("link")).and(guest.mkdir("a")).unwrap();
        assert_eq!(scratch.files().unwrap(), [PathBuf::from("moved")]);
    }
}

#[test]
fn a_call_fails_exactly_when_a_model_says_that_it_would_not_fit() {
    const LIMIT: u64 = 1000;
    let steps = prop::collection::vec((0..4_u8, 0..3_usize, 0..700_u64, 1..400_u64), 1..40);
    proptest!(seeded(40), |(steps in steps, kind in prop::sample::select(&KINDS[..2]))| {
        let (scratch, mut sizes) = (Scratch::new(LIMIT, 10).unwrap(), [0; 3]);
        let mut guest = start(kind, &scratch);
        for (action, which, offset, len) in steps {
            let (name, most) = (["a", "b", "c"][which], LIMIT - sizes.iter().sum::<u64>() + sizes[which]);
            let file = guest.create(name).unwrap();
            sizes[which] = match action {
                0 => guest.unlink(name).map(|()| 0).unwrap(),
                1 if offset > most => {
                    prop_assert_eq!(guest.resize(file, offset), Err("ENOSPC"));
                    sizes[which]
                }
                1 => guest.resize(file, offset).map(|()| offset).unwrap(),
                _ => {
                    let fits = len.min(most.saturating_sub(offset));
                    guest.seek(file, offset).unwrap();
                    let written = guest.write(file, &[&vec![1; len.try_into().unwrap()]]);
                    prop_assert_eq!(written, if fits == 0 { Err("ENOSPC") } else { Ok(fits) });
                    sizes[which].max(if fits == 0 { 0 } else { offset + fits })
                }
            };
            guest.close(file).unwrap();
        }
    });
}

#[test]
fn a_linux_guest_has_no_other_way_to_fill_it() {
    let (scratch, beside) =
        (Scratch::new(100, 2).unwrap(), folder(&[&format!("big = {}", "x".repeat(500))]));
    let mut command = remote::command(Isolation::Process);
    command.mount(Mount::scratch(&scratch, "/work")).mount(Mount::dir(&beside, beside.path()));
    let mut guest = Remote::start(command.current_dir("/work"));
    assert_eq!(crate::tar::cwd(&mut guest), "/work");
    let (big, path) = (beside.path().join("big"), "file");
    let (source, file) =
        (guest.open(big.clone(), O_RDONLY).unwrap(), guest.open(path, O_RDWR | O_CREAT).unwrap());
    guest.in_child(|guest| {
        assert_eq!(guest.call(Syscall::sendfile, &[&file, &source, &0, &60]), Ok(60))
    });
    assert_eq!(guest.call(Syscall::copy_file_range, &[&source, &0, &file, &0, &60]), Ok(40));

    let (appending, socket) = (
        guest.open("file", O_WRONLY | O_APPEND).unwrap(),
        guest.call(Syscall::socket, &[&AF_UNIX, &SOCK_DGRAM]).unwrap(),
    );
    let cases: [(Syscall, &[&dyn remote::Arg], Errno); 11] = [
        (Syscall::pwrite64, &[&appending, &"x", &1, &0], Errno::ENOSPC),
        (Syscall::truncate, &[&"file", &101], Errno::ENOSPC),
        (Syscall::fallocate, &[&file, &0, &100, &1], Errno::ENOSPC),
        (Syscall::fallocate, &[&file, &1, &0, &(1 << 20)], Errno::EOPNOTSUPP),
        (Syscall::open, &[&".", &(O_TMPFILE | O_RDWR), &0o600], Errno::EOPNOTSUPP),
        (Syscall::setxattr, &[&"file", &"user.a", &"x", &1], Errno::EOPNOTSUPP),
        (Syscall::rename, &[&big, &"big"], Errno::EXDEV),
        (Syscall::link, &[&big, &"big"], Errno::EXDEV),
        (Syscall::rename, &[&"file", &big], Errno::EXDEV),
        (Syscall::open, &[&scratch.path().join("file"), &O_WRONLY], Errno::ENOENT),
        (Syscall::open, &[&"../work/../../elsewhere/a", &O_CREAT, &0], Errno::ENOENT),
    ];
    for (syscall, args, errno) in cases {
        assert_eq!(guest.call(syscall, args), Err(errno), "{syscall}");
    }
    let link = |guest: &mut Remote, name| guest.call(Syscall::link, &[&"/work/file", &name]);
    assert_eq!([link(&mut guest, "/work/a"), link(&mut guest, "b")], [Ok(0), Err(Errno::ENOSPC)]);
    assert_eq!(
        guest.call(Syscall::bind, &[&socket, &&b"\x01\0socket"[..], &8]),
        Err(Errno::ENOSPC)
    );
}

#[test]
fn a_removed_file_counts_for_as_long_as_anyone_holds_it() {
    type Hold = fn(&mut Remote, i64);
    let ways: [Hold; 4] = [
        |guest, file| _ = guest.call(Syscall::dup, &[&file]).unwrap(),
        |guest, _| _ = guest.open("file", O_PATH).unwrap(),
        |guest, file| {
            _ = guest.call(Syscall::mmap, &[&0, &1, &PROT_READ, &MAP_SHARED, &file]).unwrap()
        },
        // It stays in a socket that nobody reads.
        |guest, file| {
            let pair = guest.room(8);
            guest.call(Syscall::socketpair, &[&AF_UNIX, &SOCK_DGRAM, &0, &pair]).unwrap();
            let mut words = |words: &[i64]| {
                guest.put(
                    &words.iter().flat_map(|it| it.to_le_bytes()[..4].to_vec()).collect::<Vec<_>>(),
                )
            };
            let rights = words(&[20, 0, 1, 1, file]);
            let message = words(&[0, 0, 0, 0, 0, rights, 20, 0, 0]);
            let socket = i64::from(guest.load(pair, 1)[0]);
            guest.call(Syscall::sendmsg, &[&socket, &message]).unwrap();
        },
    ];
    for (index, (hold, isolation)) in
        ways.into_iter().flat_map(|it| LINUX.map(|isolation| (it, isolation))).enumerate()
    {
        let (scratch, mut command) = (Scratch::new(100, 10).unwrap(), remote::command(isolation));
        let mut holder =
            Remote::start(command.mount(Mount::scratch(&scratch, "/work")).current_dir("/work"));
        let (file, room) = (holder.open("file", O_RDWR | O_CREAT).unwrap(), holder.room(144));
        holder.call(Syscall::ftruncate, &[&file, &80]).unwrap();
        hold(&mut holder, file);
        let mut other = start(Kind::Wasi, &scratch);
        let own = other.create("own").unwrap();
        if index % 3 == 0 { other.rename("own", "file") } else { other.unlink("file") }.unwrap();
        holder
            .call(Syscall::fstat, &[&file, &room])
            .and_then(|_| holder.call(Syscall::close, &[&file]))
            .unwrap();
        assert_eq!(holder.load(room + 16, 1), [0], "it has no link");

        // A run that starts counts what is there.
        drop(start(Kind::Wasi, &scratch));
        assert_eq!(
            [other.resize(own, 21), other.resize(own, 20)],
            [Err("ENOSPC"), Ok(())],
            "{index}"
        );
        assert!(!holder.finish().status.usage().hit(Limit::Scratch));
        assert_eq!(other.resize(own, 100), Ok(()), "{index}");
        assert!(other.finish().1.hit(Limit::Scratch));
    }
}

#[test]
fn directories_count_for_their_blocks() {
    let scratch = Scratch::new(256 << 10, 2000).unwrap();
    let mut guest = start(Kind::Wasi, &scratch);
    let made = (0..).take_while(|n| guest.mkdir(&format!("{n:0200}")).is_ok()).count();
    let blocks =
        |path: PathBuf| std::os::unix::fs::MetadataExt::blocks(&path.metadata().unwrap()) * 512;
    let all = fs::read_dir(scratch.path())
        .unwrap()
        .map(|it| it.unwrap().path())
        .chain([scratch.path().into()]);
    let used: u64 = all.map(blocks).sum();
    assert!(made > 50 && used <= (256 + 64 + 16) << 10, "{made} directories take {used} bytes");
    assert!(guest.finish().1.hit(Limit::Scratch));
}

#[test]
fn results_can_be_read_after_a_timeout_and_never_through_a_link() {
    let secret = folder(&["file = secret"]);
    for isolation in LINUX {
        let scratch = Scratch::new(100, 10).unwrap();
        let mut command = remote::command(isolation);
        command.mount(Mount::scratch(&scratch, "/work")).current_dir("/work");
        let mut guest = Remote::start(&command);
        guest.call(Syscall::symlink, &[&secret.path(), &"dir"]).unwrap();
        guest.call(Syscall::symlink, &[&secret.path().join("file"), &"link"]).unwrap();
        guest.call(Syscall::mknod, &[&"fifo", &(S_IFIFO | 0o600)]).unwrap();
        for path in ["link", "dir/file", "fifo", "../file"] {
            assert!(scratch.read(path).is_err() && scratch.write(path, "x").is_err(), "{path}");
        }
        assert_eq!(scratch.files().unwrap(), [] as [PathBuf; 0]);
    }
    assert_eq!(fs::read(secret.path().join("file")).unwrap(), b"secret");

    let scratch = Scratch::new(100, 10).unwrap();
    let mut command = crate::guest::command(&format!(
        r#"{} (data (i32.const 0) "out\00\00\00\00\00\03")
        (func (export "_start")
            (drop (call $path_open (i32.const 3) (i32.const 0) (i32.const 0) (i32.const 3) (i32.const 1)
                (i64.const 64) (i64.const 0) (i32.const 0) (i32.const 16)))
            (drop (call $fd_write (i32.load (i32.const 16)) (i32.const 4) (i32.const 1) (i32.const 16)))
            (loop (br 0)))"#,
        crate::guest::MEMORY
    ));
    command.mount(Mount::scratch(&scratch, "/")).timeout(Duration::from_millis(500));
    assert!(command.status().unwrap().timed_out());
    assert_eq!(scratch.read("out").unwrap(), b"out");
}

/// A guest that splices `len` bytes from its standard input to the start of `/work/file`.
fn splicer(len: u32) -> String {
    format!(
        r#"(module
        (import "wali" "SYS_open" (func $open (param i32 i32 i32) (result i32)))
        (import "wali" "SYS_splice" (func $splice (param i32 i32 i32 i32 i32 i32) (result i32)))
        (memory (export "memory") 1) (data (i32.const 8) "/work/file")
        (func (export "_start") (drop (call $splice (i32.const 0) (i32.const 0)
            (call $open (i32.const 8) (i32.const 0x41) (i32.const 0x180))
            (i32.const 0) (i32.const {len}) (i32.const 0)))))"#
    )
}

#[test]
fn a_guest_that_is_killed_in_a_write_takes_no_room_with_it() {
    // It splices from an empty pipe, and so waits with all the room granted.
    let module = splicer(100);
    let scratch = Scratch::new(100, 10).unwrap();
    let mut command = thinwall::Runtime::new().unwrap().load_bytes(module).unwrap().command();
    command.linux(Isolation::Process).mount(Mount::scratch(&scratch, "/work"));
    let mut child = command.stdin(thinwall::Stdio::piped()).spawn().unwrap();
    let is_waiting = || {
        let threads = fs::read_dir(format!("/proc/{}/task", child.id().unwrap())).unwrap();
        threads
            .flat_map(|it| fs::read_to_string(it?.path().join("syscall")))
            .any(|call| call.starts_with(&format!("{} ", libc::SYS_splice)))
    };
    while !is_waiting() {
        std::thread::sleep(Duration::from_millis(1));
    }
    assert_eq!(scratch.write("more", "x").unwrap_err().kind(), ErrorKind::StorageFull);
    child.kill();
    assert_eq!(child.wait().unwrap().signal(), Some(SIGKILL));
    scratch.write("more", [0; 100]).unwrap();
}

#[test]
fn a_write_that_overlaps_another_cuts_nothing_off_although_the_scratch_cannot_be_counted() {
    unprivileged(|here| {
        // It splices one byte from a pipe to the start of the file, and waits with that granted.
        let module = splicer(1);
        let scratch = Scratch::new_in(here, 100, 10).unwrap();
        let mut command = thinwall_tests::command(module);
        command.mount(Mount::scratch(&scratch, "/work")).stdin(thinwall::Stdio::piped());
        let mut child = command.spawn().unwrap();
        // Once it has made the file, nothing but the pipe puts the guest's thread to sleep.
        let is_waiting = || {
            let threads = fs::read_dir("/proc/self/task").unwrap();
            let mut states = threads.flat_map(|it| fs::read_to_string(it?.path().join("stat")));
            states.any(|stat| stat.contains("(thinwall-guest) S"))
        };
        while !(scratch.open("file").is_ok() && is_waiting()) {
            std::thread::sleep(Duration::from_millis(1));
        }
        scratch.write("file", [b'b'; 90]).unwrap();
        fs::DirBuilder::new().mode(0o0).create(scratch.path().join("closed")).unwrap();
        child.stdin.as_mut().unwrap().write_all(b"a").unwrap();
        assert!(child.wait().unwrap().success());
        assert_eq!(scratch.read("file").unwrap(), [&b"a"[..], &[b'b'; 89]].concat());
    });
}

#[test]
fn dropping_it_removes_a_tree_of_any_depth_and_any_permissions() {
    unprivileged(|here| {
        fs::write("canary", "").unwrap();
        let scratch = Scratch::new_in(here, 1 << 30, 3000).unwrap();
        let mut command = remote::command(Isolation::Thread);
        let mut guest =
            Remote::start(command.mount(Mount::scratch(&scratch, "/work")).current_dir("/work"));
        guest.call(Syscall::mkdir, &[&"1", &0o700]).unwrap();
        guest.call(Syscall::symlink, &[&here, &"1/link"]).unwrap();
        // Each round puts the whole tree one level down.
        let depth = (0..).take_while(|_| {
            guest.call(Syscall::mkdir, &[&"new", &0o700]).is_ok()
                && guest
                    .call(Syscall::rename, &[&"1", &"new/1"])
                    .and(guest.call(Syscall::rename, &[&"new", &"1"]))
                    .is_ok()
        });
        assert_eq!(depth.count(), 2998);
        for path in ["1/1/1", "1", "."] {
            guest.call(Syscall::chmod, &[&path, &0]).unwrap();
        }
        drop(scratch);
        assert!(fs::read_dir(here).unwrap().map(|it| it.unwrap().file_name()).eq(["canary"]));
        let error = Remote::try_start(&command).err().unwrap();
        assert!(
            std::error::Error::source(&error)
                .unwrap()
                .to_string()
                .contains("cannot open the directory")
        );
    });
}

#[test]
fn removing_a_deep_tree_does_not_list_the_root_again_for_each_level() {
    let scratch = Scratch::new(1 << 20, 200).unwrap();
    scratch.create_dir("d/".repeat(200)).unwrap();
    let watcher = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).unwrap();
    inotify::add_watch(&watcher, scratch.path().parent().unwrap(), WatchFlags::OPEN).unwrap();
    drop(scratch);
    let mut buffer = [MaybeUninit::uninit(); 4096];
    let mut events = inotify::Reader::new(&watcher, &mut buffer);
    let on_root = iter::from_fn(|| {
        let event = events.next().ok()?;
        Some(event.file_name().is_none() && event.events().contains(ReadFlags::OPEN))
    });
    let listings = on_root.filter(|is_listing| *is_listing).count();
    assert!((1..5).contains(&listings), "{listings}");
}
