//! A tar as a mount, beside the same tree on Linux.

use std::cell::RefCell;

use proptest::prelude::*;
use thinwall::abi::consts::*;
use thinwall::{Errno, Isolation, Mount, Syscall, Tar};
use thinwall_tests::{TOOLS, seeded};

use crate::actors::{Actor, KINDS, Kind, LINUX};
use crate::remote::{self, Remote};
use crate::tree::folder;

const TREE: [&str; 12] = [
    "a/",
    "a/b/",
    "a/b/f = inner",
    "f = outer",
    "a/up -> ..",
    "l -> a/b",
    "a/lf -> ../f",
    "loop -> loop",
    "gone -> nowhere",
    "slash -> f/",
    "dot -> .",
    "a/b/l -> ../../l/f",
];

pub(crate) fn tar_of(entries: &[&str]) -> Tar {
    let add = |tar: thinwall::layers::TarBuilder, entry: &&str| match (
        entry.split_once(" -> "),
        entry.split_once(" = "),
    ) {
        (Some((link, target)), _) => tar.symlink(link, target),
        (_, Some((file, contents))) => tar.file(file, contents),
        _ => tar.dir(entry),
    };
    entries.iter().fold(Tar::builder(), add).build().unwrap()
}

fn look(guest: &mut Actor, path: &str) -> String {
    let [followed, unfollowed] =
        [true, false].map(|follows| guest.stat(path, follows).map(|it| it.filetype));
    format!("{:?}", (followed, unfollowed, guest.cat(path), guest.readlink(path), guest.list(path)))
}

#[test]
fn any_path_leads_where_it_does_on_linux() {
    // A path that climbs out finds the same around both, which is nothing.
    let (real, tar) = (folder(&[]), tar_of(&TREE));
    let [real_root, tar_root] =
        ["x", "y"].map(|name| real.path().join("1/2/3/4/5/6/7/8/9").join(name));
    crate::tree::plant(&real_root, &TREE);
    std::fs::create_dir(&tar_root).unwrap();
    const NAMES: [&str; 13] =
        ["a", "b", "f", "l", "up", "lf", "loop", "gone", "slash", "dot", ".", "..", ""];
    for kind in [Kind::Wasi, Kind::Linux(Isolation::Thread)] {
        let mut on_linux = kind.command();
        if kind == Kind::Wasi {
            on_linux.mount(Mount::dir(&real_root, "/"));
        }
        let mut in_tar = kind.command();
        in_tar.mount(Mount::tar(&tar, &tar_root)).mount(Mount::dir(&real, real.path()));
        let guests =
            RefCell::new([kind.start(&on_linux, &real_root), kind.start(&in_tar, &tar_root)]);
        proptest!(seeded(1500), |(path in prop::collection::vec(prop::sample::select(&NAMES[..]), 1..5))| {
            let path = format!("./{}", path.join("/"));
            let [expected, found] = guests.borrow_mut().each_mut().map(|guest| look(guest, &path));
            prop_assert_eq!(found, expected, "{}", path);
        });
    }
}

#[test]
fn nothing_can_be_changed_and_each_open_has_its_own_offset() {
    let tar = tar_of(&TREE);
    for kind in KINDS {
        let mut guest = kind.start(kind.command().mount(Mount::tar(&tar, "/data")), "/data");
        let outcomes = [
            guest.create("f").map(drop),
            guest.create("new").map(drop),
            guest.mkdir("new"),
            guest.unlink("f"),
            guest.rename("f", "g"),
            guest.symlink("f", "new"),
        ];
        assert_eq!(outcomes, [Err("EROFS"); 6]);
        let [first, second] = ["f", "a/lf"].map(|name| guest.open(name).unwrap());
        assert_eq!(guest.write(first, &[b"x"]), Err("EBADF"));
        guest.seek(first, 2).unwrap();
        assert_eq!([first, second].map(|fd| guest.read(fd, 9).unwrap()), [&b"ter"[..], b"outer"]);
    }
}

#[test]
fn a_linux_guest_can_map_duplicate_and_inherit_a_file_but_not_alter_it() {
    let mut guest = Remote::start(
        remote::command(Isolation::Process).mount(Mount::tar(&tar_of(&TREE), "/data")),
    );
    let file = guest.open("/data/f", O_RDONLY).unwrap();
    for sharing in [MAP_SHARED, MAP_PRIVATE] {
        let at = guest.call(Syscall::mmap, &[&0, &5, &PROT_READ, &sharing, &file]).unwrap();
        assert_eq!(guest.load(at, 6), b"outer\0");
    }
    let writable = PROT_READ | PROT_WRITE;
    assert_eq!(
        guest.call(Syscall::mmap, &[&0, &5, &writable, &MAP_SHARED, &file]),
        Err(Errno::EACCES)
    );
    assert_eq!(guest.open(format!("/dev/fd/{file}"), O_RDWR), Err(Errno::EROFS));

    let (copy, room) = (guest.call(Syscall::dup, &[&file]).unwrap(), guest.room(256));
    assert_eq!(guest.call(Syscall::fchmod, &[&copy, &0]), Err(Errno::EROFS));
    guest.call(Syscall::statx, &[&copy, &"", &AT_EMPTY_PATH, &0x7ff, &room]).unwrap();
    assert_eq!(
        (guest.load(room + 28, 2), guest.load(room + 40, 1)),
        (0o100644_u16.to_le_bytes().into(), vec![5])
    );
    guest.in_child(|guest| assert_eq!(guest.call(Syscall::read, &[&copy, &room, &2]), Ok(2)));
    assert_eq!(guest.call(Syscall::lseek, &[&file, &0, &SEEK_CUR]), Ok(2));
}

pub(crate) fn cwd(guest: &mut Remote) -> String {
    let room = guest.room(4096);
    let len = guest.call(Syscall::getcwd, &[&room, &4096]).unwrap();
    String::from_utf8(guest.load(room, len - 1)).unwrap()
}

#[test]
fn a_linux_guest_moves_between_a_tar_and_the_hosts_files() {
    let real = folder(&["beside = real"]);
    let (top, point) = (real.path().canonicalize().unwrap(), real.path().join("no/such/place"));
    let tar = tar_of(&["a/f = inner", &format!("out -> {}", top.display())]);
    for isolation in LINUX {
        let mut command = remote::command(isolation);
        command
            .mount(Mount::dir(&top, &top))
            .mount(Mount::tar(&tar, &point))
            .current_dir(point.join("a"));
        let mut guest = Remote::start(&command);
        assert_eq!(
            (cwd(&mut guest), guest.cat("f").unwrap()),
            (format!("{}/a", point.display()), "inner".into())
        );
        guest.in_thread(|guest| assert_eq!(guest.cat("../../../../beside").unwrap(), "real"));
        let inside = guest.open(".", O_RDONLY).unwrap();

        guest.call(Syscall::chdir, &[&"../out"]).unwrap();
        assert_eq!(
            (cwd(&mut guest), guest.cat("beside").unwrap()),
            (top.display().to_string(), "real".into())
        );
        let outside = guest.open(".", O_RDONLY).unwrap();
        assert_eq!(guest.cat("no/such/place/a/f").unwrap(), "inner");
        assert_eq!(
            guest.call(Syscall::rename, &[&"beside", &"no/such/place/b"]),
            Err(Errno::EXDEV)
        );
        guest.call(Syscall::fchdir, &[&inside]).unwrap();
        assert_eq!(guest.cat("f").unwrap(), "inner");
        guest.call(Syscall::openat, &[&outside, &"no/such/place/a/f"]).unwrap();
        let how = [0, 0, i64::from(RESOLVE_NO_SYMLINKS)].map(i64::to_le_bytes);
        guest
            .call(Syscall::openat2, &[&outside, &"no/such/place/a/f", &how.as_flattened(), &24])
            .unwrap();

        let socket = guest.call(Syscall::socket, &[&AF_UNIX, &SOCK_STREAM]).unwrap();
        let beside = format!("../../../../{isolation:?}");
        for (syscall, path, outcome) in [
            (Syscall::bind, "name", Err(Errno::EROFS)),
            (Syscall::bind, &format!("{}/name", point.display()), Err(Errno::EROFS)),
            (Syscall::bind, "f", Err(Errno::EADDRINUSE)),
            (Syscall::connect, "name", Err(Errno::ENOENT)),
            (Syscall::connect, "f", Err(Errno::ECONNREFUSED)),
            (Syscall::bind, &beside, Ok(0)),
        ] {
            let (address, len) = (format!("\x01\0{path}"), i32::try_from(path.len() + 2).unwrap());
            assert_eq!(guest.call(syscall, &[&socket, &address, &len]), outcome, "{path}");
        }
        assert!(top.join(format!("{isolation:?}")).exists());
        let watcher = guest.call(Syscall::inotify_init1, &[&0]).unwrap();
        for (path, mask) in [("f", 2), (".", 2 | IN_DONT_FOLLOW)] {
            guest.call(Syscall::inotify_add_watch, &[&watcher, &path, &mask]).unwrap();
        }
    }
}

#[test]
fn a_tar_can_be_the_root_and_hold_the_programs() {
    let native = std::fs::read("/bin/true").unwrap();
    let image = Tar::builder()
        .executable("bin/tools", TOOLS)
        .executable("bin/true", native)
        .file("motd", "hello");
    let mut command = remote::command(Isolation::Process);
    command.mount(Mount::tar(&image.build().unwrap(), "/")).stdout(thinwall::Stdio::piped());
    let mut guest = Remote::start(&command);
    assert_eq!((cwd(&mut guest), guest.cat("/etc/passwd")), ("/".into(), Err(Errno::ENOENT)));
    assert_eq!(guest.cat("/dev/null").unwrap(), "");
    for refused in ["/motd", "/bin/true", "/bin"] {
        assert_eq!(guest.call(Syscall::execve, &[&refused]), Err(Errno::EACCES));
    }
    let words =
        ["tools\0", "cat\0", "motd\0"].map(|it| i32::try_from(guest.put(it.as_bytes())).unwrap());
    let argv = [words.map(i32::to_le_bytes).as_flattened(), &[0; 4]].concat();
    assert_eq!(guest.call(Syscall::execve, &[&"bin/tools", &&argv[..]]), Err(Errno::ECHILD));
    assert_eq!(guest.finish().stdout, b"hello");
}

#[test]
fn a_tar_of_many_files_keeps_few_descriptors() {
    thinwall_tests::alone(|| {
        let tar = (0..500)
            .fold(Tar::builder(), |tar, n| tar.file(n.to_string(), "text"))
            .build()
            .unwrap();
        let mut guest = Kind::Wasi.start(Kind::Wasi.command().mount(Mount::tar(&tar, "/")), "/");
        let count = || std::fs::read_dir("/proc/self/fd").unwrap().count();
        let before = count();
        (0..500).for_each(|n| assert_eq!(guest.cat(n.to_string()).unwrap(), b"text"));
        assert!(count() <= before + 2 * 32);
    });
}

#[test]
fn a_lookup_does_a_bounded_amount_of_work() {
    let (deep, dither) = ("d/".repeat(2000), "d/../".repeat(800));
    let mut tar = Tar::builder().dir(deep.repeat(3)).file(format!("{deep}30"), "found");
    for n in 0..30 {
        tar = tar.symlink(format!("{deep}{n}"), format!("{dither}{}", n + 1));
    }
    let tar = tar.symlink(format!("{deep}on"), &deep).symlink(format!("{deep}{deep}on"), &deep);
    let (tar, kind) = (tar.build().unwrap(), crate::actors::Kind::Wasi);
    let mut guest = kind.start(kind.command().mount(Mount::tar(&tar, "/data")), "/data");
    assert_eq!(guest.cat(format!("{deep}0")).unwrap(), b"found");
    assert!(guest.stat(format!("{deep}on"), true).is_ok());
    assert_eq!(guest.stat(format!("{deep}on/on"), true), Err("ENAMETOOLONG"));
}
