//! A guest with mounts has a root of its own, in which they can nest.

use std::ffi::{OsStr, OsString};
use std::fs;
use std::os::unix::net::UnixDatagram;

use thinwall::abi::consts::*;
use thinwall::fs::{Contents, FileKind, FileSystem, Inode, Metadata, ROOT_INODE};
use thinwall::{Errno, Isolation, Mount, Runtime, Scratch, Syscall};
use thinwall_tests::{TOOLS, alone, forbid_syscall};

use crate::actors::{Actor, KINDS, Kind, LINUX};
use crate::confinement::refusal;
use crate::guest::ROOT;
use crate::preview1::{READ, WRITE};
use crate::remote::{self, Remote};
use crate::tar::{cwd, tar_of};
use crate::tree::{folder, snapshot};

pub(crate) fn names(guest: &mut Actor, path: &str) -> String {
    let names = guest.list(path).unwrap().split_off(2);
    String::from_utf8(names.join(&b' ')).unwrap()
}

#[test]
fn a_linux_guest_sees_its_mounts_and_nothing_else() {
    let host = folder(&["file = text", "out -> /etc", "in -> /data/file", "up -> ../../../.."]);
    for isolation in LINUX {
        let (kind, tar) = (
            Kind::Linux(isolation),
            tar_of(&["usr/", "usr/lib/", "usr/lib/own = ", "lib -> usr/lib"]),
        );
        let mut command = kind.command();
        command.mount(Mount::dir(&host, "/data")).mount(Mount::tar(&tar, "/opt/image"));
        let mut guest = kind.start(command.mount(Mount::dir(&host, "/opt/image/lib/plugin")), "/");
        let listed = ["", "opt", "data/up", "opt/image/lib", "dev"].map(|it| names(&mut guest, it));
        let (root, dev) =
            ("data dev opt proc", "fd full null random stderr stdin stdout urandom zero");
        assert_eq!(listed, [root, "image", root, "own plugin", dev]);
        assert_eq!(
            ["data/in", "opt/image/usr/lib/plugin/file"].map(|it| guest.cat(it).unwrap()),
            [b"text"; 2]
        );
        assert_eq!([guest.mkdir("new"), guest.mkdir("opt/new")], [Err("EROFS"); 2]);

        let guest = guest.linux().unwrap();
        let room = guest.room(256);
        for path in ["/etc", "/data/out/", "/data/up/etc", host.path().to_str().unwrap(), "/proc/1"]
        {
            let looks = [Syscall::stat, Syscall::statfs, Syscall::readlink, Syscall::listxattr];
            assert_eq!(
                looks.map(|it| guest.call(it, &[&path, &room, &256])),
                [Err(Errno::ENOENT); 4],
                "{path}"
            );
            assert_eq!(guest.call(Syscall::access, &[&path, &F_OK]), Err(Errno::ENOENT));
        }
        assert_eq!(cwd(guest), "/");
        guest.call(Syscall::chdir, &[&"/opt/image/lib/plugin"]).unwrap();
        assert_eq!(cwd(guest), "/opt/image/usr/lib/plugin");
    }
}

#[test]
fn a_relative_name_leads_from_the_working_directory_to_its_mount() {
    alone(|| {
        let top = folder(&["here/", "there/", "there/file = text", "here/hidden = "]);
        let here = top.path().canonicalize().unwrap().join("here");
        std::env::set_current_dir(&here).unwrap();
        let mut guest = Remote::start(
            remote::command(Isolation::Thread).mount(Mount::dir("../there", "../there")),
        );
        assert_eq!(cwd(&mut guest), here.to_str().unwrap());
        assert_eq!(
            [guest.cat("../there/file"), guest.cat("hidden")],
            [Ok("text".into()), Err(Errno::ENOENT)]
        );

        let mut command = Kind::Wasi.command();
        command
            .mount(Mount::dir(".", "."))
            .mount(Mount::dir("../there", "../there"))
            .mount(Mount::dir("../there", "there"));
        assert_eq!(names(&mut Kind::Wasi.start(&command, ""), "."), "hidden there");
    });
}

#[test]
fn a_read_only_mount_is_read_only_by_every_path_and_cannot_be_moved_away() {
    for (kind, inner) in
        KINDS.into_iter().flat_map(|kind| [(kind, "/p/etc/config"), (kind, "/elsewhere")])
    {
        let p = folder(&[
            "etc/",
            "etc/config/",
            "etc/config/c = kept",
            "etc/config/w/",
            "link -> etc/config",
            "own = ",
        ]);
        let (config, mut command) = (p.path().join("etc/config"), kind.command());
        command.mount(Mount::dir(&p, "/p")).mount(Mount::dir(&config, inner).read_only());
        let (before, mut guest) = (snapshot(&config), kind.start(&command, "/p"));
        for way in ["etc/config", "./etc/./config", "link", "etc/../etc/config/w/.."] {
            let [file, new] = ["c", "new"].map(|name| format!("{way}/{name}"));
            let changes = [
                guest.create(&file).map(drop),
                guest.create(&new).map(drop),
                guest.unlink(&file),
                guest.mkdir(&new),
                guest.rename(&file, &new),
            ];
            assert_eq!(
                (changes, guest.cat(&file)),
                ([Err("EROFS"); 5], Ok(b"kept".into())),
                "{way}"
            );
            assert_eq!(
                [guest.rename(&file, "mine"), guest.rename("own", &file)],
                [Err("EXDEV"); 2]
            );
        }
        assert_eq!(
            [guest.rename("etc/config", "etc/old"), guest.rename("etc", "old")],
            [Err("EBUSY"); 2]
        );
        guest.create("etc/new").and_then(|_| guest.rename("own", "etc/new")).unwrap();
        assert_eq!(snapshot(&config), before);
    }
}

#[test]
fn a_writable_mount_can_lie_within_a_read_only_one() {
    let top = folder(&["out/"]);
    for kind in KINDS {
        let mut command = kind.command();
        command
            .mount(Mount::dir(&top, "/p").read_only())
            .mount(Mount::dir(top.path().join("out"), "/p/out"));
        let mut guest = kind.start(&command, "/p");
        assert_eq!(
            [guest.create("out/new").map(drop), guest.create("new").map(drop)],
            [Ok(()), Err("EROFS")]
        );
    }
}

#[test]
fn no_guest_can_make_or_change_a_protected_directory_or_the_way_to_it() {
    for kind in KINDS {
        let home = folder(&["real/", ".cache -> real", "mine/"]);
        let mut command = kind.command();
        command.mount(Mount::dir(&home, "/home")).protect(home.path().join(".cache/tool/code"));
        let mut guest = kind.start(&command, "/home");
        let early = [
            guest.symlink("../mine", "real/tool"),
            guest.rename("mine", "real/tool"),
            guest.unlink(".cache"),
        ];
        assert_eq!(early, [Err("EROFS"), Err("EBUSY"), Err("EBUSY")]);
        guest.mkdir(".cache/tool").and_then(|()| guest.mkdir(".cache/other")).unwrap();
        let attempts = [
            guest.mkdir(".cache/tool/code"),
            guest.mkdir("real/tool/CODE"),
            guest.rename("real", "old"),
        ];
        assert_eq!(attempts, [Err("EROFS"), Err("EROFS"), Err("EBUSY")]);
        assert_eq!(names(&mut guest, "real/tool"), "");

        // Another run makes it meanwhile.
        let code = home.path().join("real/tool/code");
        crate::tree::plant(&code, &["entry = native"]);
        assert_eq!(
            [
                guest.create(".cache/tool/code/entry").map(drop),
                guest.unlink("real/tool/code/entry")
            ],
            [Err("EROFS"); 2]
        );
        let mut guest =
            kind.start(kind.command().mount(Mount::dir(&code, "/c")).protect(&code), "/c");
        assert_eq!(guest.create("entry"), Err("EROFS"));
    }
}

#[test]
fn a_runtime_protects_its_cache() {
    let home = folder(&[]);
    let runtime = Runtime::builder().cache_dir(home.path().join("cache")).build().unwrap();
    let mut command = runtime.load_bytes(remote::module()).unwrap().command();
    let mut guest =
        Remote::start(command.linux(Isolation::Thread).mount(Mount::dir(&home, "/home")));
    assert_eq!(guest.open("/home/cache/entry", O_CREAT), Err(Errno::EROFS));
}

#[test]
fn two_mounts_at_one_path_are_an_error() {
    let (top, tar) = (folder(&[]), tar_of(&[]));
    for kind in KINDS {
        let mut command = kind.command();
        command.mount(Mount::dir(&top, "/a/b")).mount(Mount::tar(&tar, "/a/./c/../b/"));
        let error = if kind == Kind::Wasi {
            command.instantiate().map(drop)
        } else {
            command.status().map(drop)
        };
        let cause = std::error::Error::source(&error.unwrap_err()).unwrap().to_string();
        assert!(cause.starts_with("two mounts are at /a/b,"), "{cause}");
    }
}

#[test]
fn a_wasi_guest_gets_dev_last_unless_its_mounts_cover_it() {
    let (plain, with_dev) = (folder(&[]), folder(&["dev/"]));
    let open = |guest: &mut crate::guest::Guest, name: &str, rights: u64| {
        guest.get("path_open", &[&(ROOT + 1), &0, &name, &0, &rights, &0, &0])
    };
    let cases = [
        (&plain, "/data", true),
        (&plain, ".", true),
        (&with_dev, ".", false),
        (&plain, "/", false),
        (&plain, "/dev", false),
    ];
    for (host, name, has_dev) in cases {
        let mut guest = crate::guest::Guest::of(Kind::Wasi.command().mount(Mount::dir(host, name)));
        assert_eq!(guest.preopen(ROOT + 1).ok(), has_dev.then(|| b"/dev".into()), "{name}");
        if has_dev {
            let [null, zero] = [("null", WRITE), ("zero", READ)]
                .map(|(name, rights)| open(&mut guest, name, rights).unwrap());
            assert_eq!(
                (guest.write(null, "gone"), guest.scatter("fd_read", zero, &[2], &[])),
                (Ok(4), Ok(vec![0; 2]))
            );
            assert_eq!(guest.list(ROOT + 1, 999).unwrap().len(), 2 + 5);
            let others = ["mem", "../etc"].map(|name| open(&mut guest, name, READ));
            assert_eq!(others, [Err("ENOENT"), Err("EPERM")]);
            assert_eq!(guest.call("path_unlink_file", &[&(ROOT + 1), &"null"]), Err("EROFS"));
        }
    }
}

#[test]
fn a_scripts_interpreter_is_found_in_the_root() {
    let image = thinwall::Tar::builder()
        .executable("bin/sh", TOOLS)
        .executable("found", "#!/bin/sh cat\n")
        .executable("missing", "#!/usr/bin/env sh\n");
    let mut command = remote::command(Isolation::Process);
    command.mount(Mount::tar(&image.build().unwrap(), "/")).stdout(thinwall::Stdio::piped());
    let mut guest = Remote::start(&command);
    assert_eq!(guest.call(Syscall::execve, &[&"/missing"]), Err(Errno::ENOENT));
    assert_eq!(guest.call(Syscall::execve, &[&"/found"]), Err(Errno::ECHILD));
    assert_eq!(guest.finish().stdout, b"#!/bin/sh cat\n");
}

#[test]
fn unix_sockets_are_bound_and_named_in_the_root() {
    let (host, scratch) = (folder(&[]), Scratch::new(100, 10).unwrap());
    let outsider = UnixDatagram::bind(host.path().join("outsider")).unwrap();
    let mut command = remote::command(Isolation::Process);
    let mut guest = Remote::start(
        command.mount(Mount::dir(&host, "/run")).mount(Mount::scratch(&scratch, "/tmp")),
    );
    let address = |path: &str| (format!("\x01\0{path}"), i32::try_from(path.len() + 2).unwrap());
    let [client, server] = ["/run/client", "tmp/server"].map(|path| {
        let (socket, (address, len)) =
            (guest.call(Syscall::socket, &[&AF_UNIX, &SOCK_DGRAM]).unwrap(), address(path));
        guest.call(Syscall::bind, &[&socket, &address, &len]).map(|_| socket).unwrap()
    });
    let reported = |guest: &mut Remote, syscall, socket: i64| {
        let (room, len, data) = (guest.room(110), guest.put(&110_u32.to_le_bytes()), guest.room(8));
        match syscall {
            Syscall::recvfrom => {
                guest.call(syscall, &[&socket, &data, &8, &0, &room, &len]).unwrap()
            }
            _ => guest.call(syscall, &[&socket, &room, &len]).unwrap(),
        };
        let len = guest.load(len, 1)[0];
        String::from_utf8(guest.load(room + 2, i64::from(len) - 3)).unwrap()
    };
    assert_eq!(reported(&mut guest, Syscall::getsockname, server), "tmp/server");
    for (address, len) in ["/tmp/../tmp/server", "/run/outsider"].map(address) {
        guest.call(Syscall::sendto, &[&client, &"x", &1, &0, &address, &len]).unwrap();
    }
    guest.in_child(|guest| assert_eq!(reported(guest, Syscall::recvfrom, server), "/run/client"));
    let (_, sender) = outsider.recv_from(&mut [0]).unwrap();
    outsider.send_to_addr(b"y", &sender).unwrap();
    assert_eq!(reported(&mut guest, Syscall::recvfrom, client), "/run/outsider");
    assert!(fs::symlink_metadata(scratch.path().join("server")).is_ok());
}

/// One file, whose contents are another file's of the host's.
struct Alias(std::path::PathBuf);

impl FileSystem for Alias {
    fn lookup(&self, _: Inode, name: &OsStr) -> Result<Inode, Errno> {
        if name == "alias" { Ok(2) } else { Err(Errno::ENOENT) }
    }

    fn metadata(&self, inode: Inode) -> Result<Metadata, Errno> {
        let len = fs::metadata(&self.0).unwrap().len();
        Ok(Metadata::new(
            if inode == ROOT_INODE { FileKind::Directory } else { FileKind::File },
            len,
        ))
    }

    fn read_dir(&self, _: Inode) -> Result<Vec<(OsString, Inode)>, Errno> {
        Ok(vec![("alias".into(), 2)])
    }

    fn contents(&self, _: Inode) -> Result<Contents, Errno> {
        Ok(fs::File::options().read(true).write(true).open(&self.0).unwrap().into())
    }
}

#[test]
fn a_file_system_of_the_users_serves_both_kinds_of_guest() {
    let host = folder(&[]);
    let path = host.path().join("file");
    let mount = || Mount::file_system(Alias(path.clone()), "/own");
    for kind in &KINDS[..2] {
        let scratch = Scratch::new(100, 10).unwrap();
        let [mut guest, mut writer] = [mount(), mount().overlaid(&scratch)]
            .map(|it| kind.start(kind.command().mount(it), "/own"));
        for text in ["first", "second"] {
            let _ = fs::remove_file(&path);
            fs::write(&path, text).unwrap();
            assert_eq!(
                (guest.cat("alias").unwrap(), names(&mut guest, ".")),
                (text.into(), "alias".into())
            );
        }
        let file = guest.open("alias").unwrap();
        assert_eq!(
            [guest.write(file, &[b"x"]), guest.create("alias")],
            [Err("EBADF"), Err("EROFS")]
        );
        writer.create("alias").and_then(|file| writer.write(file, &[b"S"])).unwrap();
        assert_eq!(
            [scratch.read("alias").unwrap(), fs::read(&path).unwrap()],
            [b"Second", b"second"]
        );
    }
    let error = remote::command(Isolation::Process).mount(mount()).status().unwrap_err();
    assert!(error.to_string().contains("file systems"), "{error}");
}

#[test]
fn every_guest_opens_and_moves_files_without_openat2_and_landlock() {
    alone(|| {
        forbid_syscall(libc::SYS_openat2, libc::ENOSYS);
        forbid_syscall(libc::SYS_landlock_create_ruleset, libc::ENOSYS);
        let top = folder(&["a/", "b/", "a/file = text", "out -> /etc"]);
        for kind in KINDS {
            let mut guest = kind.start_in(&top, |it| it);
            guest
                .rename("a/file", "b/file")
                .and_then(|()| guest.rename("b/../b/file", "a/file"))
                .unwrap();
            assert_eq!(guest.cat("a/file").unwrap(), b"text");
            assert!(matches!(guest.cat("out/passwd"), Err("EPERM" | "ENOENT")));
        }
        let mut free = Remote::start(remote::command(Isolation::Thread).current_dir(&top));
        assert_eq!(
            [free.cat("b/../a/file"), free.cat("/proc/self/mem")],
            [Ok("text".into()), Err(Errno::EACCES)]
        );
        let scratch = Scratch::new(100, 10).unwrap();
        scratch.write("a/b", "text").unwrap();
        assert_eq!(scratch.read("a/b").unwrap(), b"text");
    });
}

#[test]
fn a_working_directory_that_is_nowhere_is_an_error() {
    let mut command = remote::command(Isolation::Thread);
    command.mount(Mount::tar(&tar_of(&[]), "/")).current_dir("/no/such/place");
    assert!(refusal(&command).contains("/no/such/place as the working directory"));
}
