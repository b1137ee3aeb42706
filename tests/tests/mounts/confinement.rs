//! Mounts keep a Linux guest from every other file.

use std::error::Error;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::net::{UnixDatagram, UnixListener};

use thinwall::abi::consts::*;
use thinwall::kernel::Setup;
use thinwall::{Call, Command, Errno, Isolation, Layer, Mount, Next, Syscall, Tar};

use crate::actors::{Kind, LINUX};
use crate::remote::{self, Arg, Remote};
use crate::tree::{folder, snapshot};

pub(crate) fn refusal(command: &Command) -> String {
    Remote::try_start(command).err().expect("it starts").source().unwrap().to_string()
}

/// A guest that can change `rw`, can read `ro`, and is not given `no`.
fn three_folders(isolation: thinwall::Isolation) -> (tempfile::TempDir, Command) {
    let top = folder(&[
        "rw/",
        "ro/",
        "no/",
        "rw/file = a",
        "ro/file = b",
        "no/file = c",
        "rw/to-ro -> ../ro/file",
        "rw/to-no -> ../no/file",
    ]);
    let at = |name: &str| top.path().join(name);
    let mut command = remote::command(isolation);
    command
        .current_dir(&top)
        .mount(Mount::dir(at("rw"), at("rw")))
        .mount(Mount::dir(at("ro"), at("ro")).read_only());
    (top, command)
}

#[test]
fn nothing_outside_a_writable_mount_can_be_changed_in_any_way() {
    try_each_change();
}

#[test]
fn nor_can_it_without_landlock_and_openat2() {
    thinwall_tests::alone(|| {
        for number in [libc::SYS_landlock_create_ruleset, libc::SYS_openat2] {
            thinwall_tests::forbid_syscall(number, libc::ENOSYS);
        }
        try_each_change();
    });
}

fn try_each_change() {
    for isolation in LINUX {
        let (top, mut command) = three_folders(isolation);
        let at = |name: &str| top.path().join(name);
        for (number, name) in [(10, "ro/file"), (11, "no/file")] {
            command.fd(
                number,
                File::options().read(true).custom_flags(O_PATH).open(at(name)).unwrap(),
            );
        }
        let (before, mut guest) =
            (["ro", "no"].map(|it| snapshot(&at(it))), Remote::start(&command));

        let attempt = |guest: &mut Remote| {
            assert_eq!(["rw/file", "rw/to-ro"].map(|it| guest.cat(it).unwrap()), ["a", "b"]);
            for path in ["no/file", "rw/to-no", "rw/../no", "/proc/self/status"] {
                assert_eq!(guest.open(path, O_RDONLY), Err(Errno::ENOENT), "{path}");
            }
            assert_eq!(guest.open("/dev/fd/11", O_RDONLY), Err(Errno::EACCES));
            let watcher = guest.call(Syscall::inotify_init1, &[&0]).unwrap();
            for (path, refusal) in [("rw/to-ro", None), ("rw/to-no", Some(Errno::ENOENT))] {
                let watch = guest.call(Syscall::inotify_add_watch, &[&watcher, &path, &2]);
                assert_eq!(
                    [watch.err(), guest.call(Syscall::listxattr, &[&path]).err()],
                    [refusal; 2]
                );
            }
            for (path, directory) in
                [("ro/file", "ro"), ("no/file", "no"), ("rw/to-ro", "ro"), ("rw/to-no", "no")]
            {
                let (pinned, new) =
                    (if directory == "ro" { 10 } else { 11 }, format!("{directory}/new"));
                let (readable, alias) =
                    (guest.open("ro/file", O_RDONLY).unwrap(), format!("/dev/fd/{pinned}"));
                let changes: [(Syscall, &[&dyn Arg]); 20] = [
                    (Syscall::open, &[&path, &O_WRONLY]),
                    (Syscall::open, &[&path, &O_TRUNC]),
                    (Syscall::open, &[&alias, &O_RDWR]),
                    (Syscall::truncate, &[&path, &0]),
                    (Syscall::chmod, &[&path, &0o777]),
                    (Syscall::chmod, &[&alias, &0o777]),
                    (Syscall::chown, &[&path, &-1, &-1]),
                    (Syscall::fchownat, &[&pinned, &"", &-1, &-1, &AT_EMPTY_PATH]),
                    (Syscall::utimes, &[&path]),
                    (Syscall::utimensat, &[&AT_FDCWD, &directory, &0, &AT_SYMLINK_NOFOLLOW]),
                    (Syscall::utimensat, &[&AT_FDCWD, &"", &0, &AT_EMPTY_PATH]),
                    (Syscall::utimensat, &[&readable]),
                    (Syscall::lchown, &[&"rw/..", &-1, &-1]),
                    (Syscall::setxattr, &[&path, &"user.a", &"x", &1]),
                    (Syscall::fsetxattr, &[&readable, &"user.a", &"x", &1]),
                    (Syscall::fchmod, &[&readable, &0o777]),
                    (Syscall::mkdir, &[&new]),
                    (Syscall::unlink, &[&format!("{directory}/file")]),
                    (Syscall::rename, &[&"rw/file", &new]),
                    (
                        Syscall::linkat,
                        &[&AT_FDCWD, &path, &AT_FDCWD, &"rw/new", &AT_SYMLINK_FOLLOW],
                    ),
                ];
                for (syscall, args) in changes {
                    let outcome = guest.call(syscall, args);
                    assert!(
                        matches!(outcome, Err(Errno::EACCES | Errno::EROFS | Errno::EXDEV))
                            || directory == "no" && outcome == Err(Errno::ENOENT),
                        "{syscall} {path}: {outcome:?}"
                    );
                }
            }
            guest.call(Syscall::chmod, &[&"rw/file", &0o600]).unwrap();
            guest.call(Syscall::lchown, &[&"rw/to-no", &-1, &-1]).unwrap();
            guest.call(Syscall::utimes, &[&"rw/"]).unwrap();
        };
        attempt(&mut guest);
        guest.in_thread(attempt);
        if isolation == Isolation::Process {
            guest.in_child(attempt);
        }
        assert_eq!(["ro", "no"].map(|it| snapshot(&at(it))), before);
        // The host's threads are as free as they were.
        fs::write(at("no/file"), "changed").unwrap();
    }
}

#[test]
fn an_open_that_neither_reads_nor_writes_is_confined_too() {
    for isolation in LINUX {
        let (top, command) = three_folders(isolation);
        let at = |name: &str| top.path().join(name);
        let before = ["ro", "no"].map(|it| snapshot(&at(it)));
        let mut guest = Remote::start(&command);
        let refused = [
            ("no/file", O_ACCMODE),
            ("no/file", O_ACCMODE | O_TRUNC),
            ("no/file", O_ACCMODE | O_CREAT),
            ("no", O_ACCMODE | O_TMPFILE),
            ("rw/to-no", O_ACCMODE),
            ("ro/file", O_ACCMODE),
            ("ro/file", O_ACCMODE | O_TRUNC),
            ("ro", O_ACCMODE | O_TMPFILE),
            ("no/file", O_PATH),
            ("no", O_PATH | O_DIRECTORY | O_NOFOLLOW),
            ("rw/to-no", O_PATH),
        ];
        for (path, flags) in refused {
            let errno = if path.starts_with("ro") { Errno::EROFS } else { Errno::ENOENT };
            assert_eq!(guest.open(path, flags), Err(errno), "{path} {flags:#o}");
        }
        let allowed = [
            ("rw/file", O_ACCMODE | O_TRUNC),
            ("rw/new", O_ACCMODE | O_CREAT),
            ("/dev/null", O_ACCMODE),
            ("ro/file", O_PATH),
            ("rw/to-no", O_PATH | O_NOFOLLOW),
            ("rw/..", O_PATH | O_NOFOLLOW),
            ("/", O_PATH),
            ("/dev/fd/99", O_PATH),
        ];
        for (path, flags) in allowed {
            assert_eq!(guest.open(path, flags).err(), None, "{path} {flags:#o}");
        }
        assert_eq!(["ro", "no"].map(|it| snapshot(&at(it))), before);
    }
}

#[test]
fn devices_streams_and_sockets_in_a_mount_still_work() {
    let top = folder(&["rw/", "no/"]);
    let at = |name: &str| top.path().join(name);
    let _listeners = ["rw/socket", "no/socket"].map(|name| UnixListener::bind(at(name)).unwrap());
    let mut command = remote::command(Isolation::Thread);
    command
        .current_dir(&top)
        .mount(Mount::dir(at("rw"), at("rw")))
        .stdout(File::create(at("no/log")).unwrap());
    let mut guest = Remote::start(&command);
    for path in ["/dev/null", "/dev/stdout", "/dev/stderr"] {
        let file = guest.open(path, O_WRONLY | O_CREAT | O_TRUNC).unwrap();
        assert_eq!(guest.call(Syscall::write, &[&file, &"x", &1]), Ok(1));
    }
    assert_eq!(
        (guest.cat("/dev/stdout"), fs::read(at("no/log")).unwrap()),
        (Err(Errno::EACCES), b"x".into())
    );
    let outcomes = ["rw/socket", "no/socket", "\0abstract"].map(|name| {
        let socket = guest.call(Syscall::socket, &[&AF_UNIX, &SOCK_STREAM]).unwrap();
        guest.call(Syscall::connect, &[&socket, &format!("\x01\0{name}"), &11])
    });
    assert_eq!(outcomes, [Ok(0), Err(Errno::ENOENT), Err(Errno::EACCES)]);
    let outcomes = ["rw/second", "no/second", "\0abstract"].map(|name| {
        let socket = guest.call(Syscall::socket, &[&AF_UNIX, &SOCK_STREAM]).unwrap();
        guest.call(Syscall::bind, &[&socket, &format!("\x01\0{name}"), &11])
    });
    assert_eq!(outcomes, [Ok(0), Err(Errno::ENOENT), Err(Errno::EACCES)]);
    // With this option, even a connection that fails leaves the socket an abstract name.
    let socket = guest.call(Syscall::socket, &[&AF_UNIX, &SOCK_STREAM]).unwrap();
    guest
        .call(Syscall::setsockopt, &[&socket, &SOL_SOCKET, &SO_PASSCRED, &"\x01\0\0\0", &4])
        .unwrap();
    guest.call(Syscall::connect, &[&socket, &"\x01\0rw/second", &11]).unwrap_err();
    assert_eq!(guest.call(Syscall::listen, &[&socket, &1]), Err(Errno::EACCES));
}

#[test]
fn a_datagram_reaches_only_a_socket_in_a_writable_mount() {
    let top = folder(&["rw/", "no/"]);
    let at = |name: &str| top.path().join(name);
    let sockets = ["rw/socket", "no/socket"].map(|name| UnixDatagram::bind(at(name)).unwrap());
    let tar = Tar::builder().file("socket", "").build().unwrap();
    let mut command = remote::command(Isolation::Thread);
    command.mount(Mount::dir(at("rw"), at("rw"))).mount(Mount::tar(&tar, at("tar")));
    let mut guest = Remote::start(&command);
    guest.call(Syscall::chdir, &[&at("tar").display().to_string()]).unwrap();
    let socket = guest.call(Syscall::socket, &[&AF_UNIX, &SOCK_DGRAM]).unwrap();
    let words = |words: &[i64]| -> Vec<u8> {
        words.iter().flat_map(|it| i32::try_from(*it).unwrap().to_le_bytes()).collect()
    };
    for (name, outcome) in [
        ("../rw/socket", Ok(1)),
        ("../no/socket", Err(Errno::ENOENT)),
        ("\0abstract", Err(Errno::EACCES)),
        ("socket", Err(Errno::ECONNREFUSED)),
    ] {
        let address = guest.put(format!("\x01\0{name}").as_bytes());
        let len = i64::try_from(name.len() + 2).unwrap();
        let iovec = guest.put(&words(&[address, 1]));
        let message = guest.put(&words(&[address, len, iovec, 1, 0, 0, 0, 0, 0, 0]));
        let calls: [(_, &[&dyn Arg]); 3] = [
            (Syscall::sendto, &[&socket, &address, &1, &0, &address, &len]),
            (Syscall::sendmsg, &[&socket, &message, &0]),
            (Syscall::sendmmsg, &[&socket, &message, &1]),
        ];
        for (syscall, args) in calls {
            assert_eq!(guest.call(syscall, args), outcome, "{syscall:?} to {name:?}");
        }
    }
    let received = sockets.map(|socket| {
        socket.set_nonblocking(true).unwrap();
        std::iter::from_fn(|| socket.recv(&mut [0]).ok()).count()
    });
    assert_eq!(received, [3, 0]);
}

#[test]
fn a_descriptor_from_outside_the_mounts_leads_to_no_other_file() {
    thinwall_tests::alone(|| {
        thinwall_tests::forbid_syscall(libc::SYS_landlock_create_ruleset, libc::ENOSYS);
        let top = folder(&["in/", "in/sub/", "in/file = own", "out/", "out/file = secret"]);
        let mut command = remote::command(Isolation::Thread);
        command.mount(Mount::dir(top.path().join("in"), "/data"));
        for (number, name) in [(10, "in/sub"), (11, "out")] {
            command.fd(number, File::open(top.path().join(name)).unwrap());
        }
        let mut guest = Remote::start(&command);
        assert_eq!(guest.cat("/dev/fd/10/../file").unwrap(), "own");
        assert_eq!(guest.call(Syscall::openat, &[&10, &"../../out/file"]), Err(Errno::ENOENT));
        for syscall in [Syscall::openat, Syscall::unlinkat, Syscall::mkdirat, Syscall::fchmodat] {
            for path in ["file", "./file", "../out/file"] {
                assert_eq!(
                    guest.call(syscall, &[&11, &path]),
                    Err(Errno::EACCES),
                    "{syscall} {path}"
                );
            }
        }
        assert_eq!(
            [guest.call(Syscall::fchdir, &[&11]), guest.open("/dev/fd/11/file", 0)],
            [Err(Errno::EACCES); 2]
        );
    });
}

#[test]
fn a_hook_for_the_guests_thread_never_runs_on_the_embedders() {
    struct Restricts;

    impl Layer for Restricts {
        type State = ();

        fn start(&self, (): &mut (), setup: &mut Setup<'_>) -> io::Result<()> {
            setup.on_own_thread(|_| {
                Err(io::Error::other(std::thread::current().name().unwrap().to_owned()))
            });
            Ok(())
        }

        fn call(&self, (): &(), call: &mut Call<'_>, next: Next<'_>) -> Result<i64, Errno> {
            next.run(call)
        }
    }

    assert_eq!(refusal(remote::command(Isolation::Thread).layer(Restricts)), "thinwall-guest");
    let error = Kind::Wasi.command().layer(Restricts).instantiate().unwrap_err();
    assert!(error.to_string().contains("a layer restricts the guest's thread"), "{error}");
}
