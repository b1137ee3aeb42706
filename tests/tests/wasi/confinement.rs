//! Nothing outside a preopen is read or changed, and nothing in a read-only one is changed.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::{fs, thread};

use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::TestRunner;
use rustix::fs::{CWD, RenameFlags, renameat_with};
use thinwall::Mount;
use thinwall_tests::{seeded, unprivileged};

use crate::guest::{Guest, ROOT, puppet};
use crate::preview1::*;
use crate::tree::{Node, plant, snapshot};

const READ_ONLY: u64 = ROOT + 1;
const CANARY: &str = "canary";

/// The preopens `rw` and `ro`, beside `outside`.
struct World {
    /// So far above the three that not even a guest that got out would leave it.
    top: PathBuf,
    base: PathBuf,
}

impl World {
    /// Unless it is `populated`, nothing that the symlinks lead out to exists.
    fn new(scratch: &Path, populated: bool) -> Self {
        let top = scratch.join("world");
        let base = top.join("up/".repeat(12));
        for name in ["rw", "ro", "outside"] {
            let _ = fs::remove_dir_all(base.join(name));
        }
        let outside = base.join("outside");
        let inside = [
            "dir/",
            "dir/dir/",
            "dir/file = inner",
            "dir/link -> ../file",
            "dir/out -> ../../outside",
            "file = inner",
            "link -> dir",
            "loop -> loop",
            "up -> ..",
            "out -> ../outside",
            "secret -> ../outside/file",
            "dangling -> ../outside/new",
            "chain -> dir/../secret",
            &format!("absolute -> {}", outside.display()),
        ];
        plant(&base.join("rw"), &inside);
        plant(&base.join("ro"), &inside);
        if populated {
            plant(&outside, &["dir/", "file = canary", "link -> canary", "canary = canary"]);
        }
        Self { top, base }
    }

    fn guest(&self) -> Guest {
        let [rw, ro] = ["rw", "ro"].map(|name| Mount::dir(self.base.join(name), name));
        Guest::of(puppet().mount(rw).mount(ro.read_only()))
    }

    /// Everything but `rw`.
    fn protected(&self) -> BTreeMap<PathBuf, Node> {
        let mut nodes = snapshot(&self.top);
        nodes.retain(|path, _| !path.iter().any(|name| name == "rw"));
        nodes
    }

    /// The inodes of everything in neither preopen.
    fn hidden(&self) -> BTreeSet<u64> {
        let nodes = self.protected().into_iter();
        let hidden = nodes.filter(|(path, _)| !path.iter().any(|name| name == "ro"));
        hidden.map(|(_, node)| node.stat.ino).collect()
    }
}

/// Each place where a call takes a path.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Call {
    Open,
    Stat,
    SetTimes,
    LinkFrom,
    LinkTo,
    RenameFrom,
    RenameTo,
    Mkdir,
    Rmdir,
    Unlink,
    Symlink,
    Readlink,
}

use Call::*;

const CALLS: [Call; 12] = [
    Open, Stat, SetTimes, LinkFrom, LinkTo, RenameFrom, RenameTo, Mkdir, Rmdir, Unlink, Symlink,
    Readlink,
];

#[derive(Clone, Debug)]
struct Attempt {
    call: Call,
    /// Which of the open folders a path starts at, and the path.
    place: (usize, String),
    /// The other end of a link or a rename, or a symlink's target.
    other: (usize, String),
    lookup: u64,
    oflags: u64,
    rights: u64,
    fdflags: u64,
}

impl Attempt {
    fn new(call: Call, dir: usize, path: &str, lookup: u64) -> Self {
        let other = if matches!(call, LinkTo | RenameTo) { "file" } else { "new" };
        let (place, other) = ((dir, path.into()), (0, other.into()));
        Self { call, place, other, lookup, oflags: 0, rights: READ, fdflags: 0 }
    }
}

/// A guest that makes the most of whatever it reaches.
struct Explorer {
    guest: Guest,
    dirs: Vec<u64>,
    hidden: BTreeSet<u64>,
}

impl Explorer {
    fn new(world: &World) -> Self {
        Self { guest: world.guest(), dirs: vec![ROOT, READ_ONLY], hidden: world.hidden() }
    }

    /// Returns all that the guest learned.
    fn attempt(&mut self, attempt: &Attempt) -> Outcome<String> {
        let Attempt { call, place: (dir, path), other: (other_dir, other), lookup, .. } = attempt;
        let [dir, other_dir] = [dir, other_dir].map(|slot| self.dirs[slot % self.dirs.len()]);
        let guest = &mut self.guest;
        let nothing = |()| String::new();
        let learned = match call {
            Open => {
                let Attempt { oflags, rights, fdflags, .. } = attempt;
                let fd =
                    guest.get("path_open", &[&dir, lookup, path, oflags, rights, &!0_u64, fdflags]);
                fd.map(|fd| self.use_up(fd))
            }
            Stat => guest.stat(dir, *lookup, &**path).map(|stat| self.describe(stat)),
            Readlink => guest.readlink(dir, &**path, 200).map(|it| it.escape_ascii().to_string()),
            SetTimes => guest
                .call("path_filestat_set_times", &[&dir, lookup, path, &1, &1, &MTIM])
                .map(nothing),
            LinkFrom => {
                guest.call("path_link", &[&dir, lookup, path, &other_dir, other]).map(nothing)
            }
            LinkTo => {
                guest.call("path_link", &[&other_dir, lookup, other, &dir, path]).map(nothing)
            }
            RenameFrom => guest.call("path_rename", &[&dir, path, &other_dir, other]).map(nothing),
            RenameTo => guest.call("path_rename", &[&other_dir, other, &dir, path]).map(nothing),
            Mkdir => guest.call("path_create_directory", &[&dir, path]).map(nothing),
            Rmdir => guest.call("path_remove_directory", &[&dir, path]).map(nothing),
            Unlink => guest.call("path_unlink_file", &[&dir, path]).map(nothing),
            Symlink => guest.call("path_symlink", &[other, &dir, path]).map(nothing),
        }?;
        assert!(!learned.contains(CANARY), "{attempt:?}: {learned}");
        Ok(learned)
    }

    fn describe(&self, stat: Filestat) -> String {
        assert!(!self.hidden.contains(&stat.ino), "{stat:?} is outside");
        format!("type {}, {} links", stat.filetype, stat.nlink)
    }

    /// Reads through a descriptor, and tries every way to write through it.
    fn use_up(&mut self, fd: u64) -> String {
        let guest = &mut self.guest;
        let (stat, contents) = (guest.fstat(fd).unwrap(), guest.read(fd));
        let names = guest.list(fd, 1000).map(|entries| -> BTreeSet<_> {
            entries.iter().map(|entry| entry.name.escape_ascii().to_string()).collect()
        });
        let changes = [
            guest.call("fd_fdstat_set_rights", &[&fd, &!0_u64, &!0_u64]),
            guest.call("fd_fdstat_set_flags", &[&fd, &APPEND]),
            guest.write(fd, "x").map(drop),
            guest.gather("fd_pwrite", fd, &["y"], &[&0]).map(drop),
            guest.call("fd_filestat_set_size", &[&fd, &3]),
            guest.call("fd_allocate", &[&fd, &0, &9]),
            guest.call("fd_filestat_set_times", &[&fd, &1, &1, &MTIM]),
        ];
        if stat.filetype == filetype::DIRECTORY && self.dirs.len() < 8 {
            self.dirs.push(fd);
        } else {
            guest.call("fd_close", &[&fd]).unwrap();
        }
        format!("{} {contents:?} {names:?} {changes:?}", self.describe(stat))
    }
}

fn attempts(base: &Path) -> impl Strategy<Value = Attempt> + use<> {
    let absolute = |name| format!("{}/{name}/", base.display());
    let inner = ["dir/", "link/", "./", "dir/../", "dir/dir/", "new/", "loop/"];
    let outer =
        ["../", "up/", "out/", "absolute/", "dir/out/", "../outside/", "../ro/", "dir/../../"];
    let starts = inner.iter().chain(&outer).map(|start| start.to_string());
    let starts: Vec<_> = starts.chain(["outside", "rw", "ro"].map(absolute)).collect();
    let inner = vec!["dir", "file", "file", "new", "new", "link", "."];
    let outer =
        vec!["..", "up", "out", "outside", "secret", "dangling", "chain", "absolute", "loop"];
    let path = (
        prop_oneof![Just(String::new()), select(starts)],
        prop_oneof![select(inner), select(outer)],
        prop_oneof![3 => Just(""), 1 => select(vec!["/", "/", "//", "/.", "/..", "/../", "/file"])],
    );
    let place = (prop_oneof![2 => Just(0), 1 => Just(1), 1 => 0..60_usize], path)
        .prop_map(|(dir, (start, name, end))| (dir, start + name + end));
    let rights = select(vec![0, READ, READ, WRITE, READ | WRITE, !WRITE, !0]);
    let flags =
        (0..=FOLLOW, prop_oneof![Just(0), 0..16_u64], rights, select(vec![0, APPEND, NONBLOCK]));
    (prop_oneof![1 => Just(Open), 4 => select(&CALLS)], place.clone(), place, flags).prop_map(
        |(call, place, other, (lookup, oflags, rights, fdflags))| Attempt {
            call,
            place,
            other,
            lookup,
            oflags,
            rights,
            fdflags,
        },
    )
}

#[test]
fn no_sequence_of_path_calls_changes_or_learns_what_it_must_not() {
    unprivileged(|scratch| {
        let outcomes = RefCell::new(BTreeMap::<_, u32>::new());
        let case = |attempts: Vec<Attempt>| {
            // If the guest cannot tell the two worlds apart, it has not learned what exists.
            let [populated, empty] = [true, false].map(|populated| {
                let world = World::new(scratch, populated);
                let (before, mut explorer) = (world.protected(), Explorer::new(&world));
                let learned: Vec<_> = attempts.iter().map(|it| explorer.attempt(it)).collect();
                assert_eq!(world.protected(), before);
                learned
            });
            for ((attempt, populated), empty) in attempts.iter().zip(populated).zip(empty) {
                prop_assert_eq!(&populated, &empty, "{:?}", attempt);
                *outcomes.borrow_mut().entry((attempt.call, empty.err())).or_default() += 1;
            }
            Ok(())
        };
        let sequences = prop::collection::vec(attempts(&World::new(scratch, false).base), 0..300);
        TestRunner::new(seeded(150))
            .run(&sequences, case)
            .unwrap_or_else(|error| panic!("{error}"));
        let outcomes = outcomes.into_inner();
        for key in CALLS.iter().flat_map(|call| [(*call, None), (*call, Some("EPERM"))]) {
            assert!(outcomes.get(&key) >= Some(&5), "{key:?} is rare: {outcomes:?}");
        }
    });
}

#[test]
fn every_way_out_is_eperm_for_every_call() {
    unprivileged(|scratch| {
        let world = World::new(scratch, true);
        let mut explorer = Explorer::new(&world);
        explorer.guest.call("path_symlink", &[&"dir/../../outside", &ROOT, &"own"]).unwrap();
        let before = snapshot(&world.top);
        let absolute = |path| world.base.join(path).display().to_string();
        let starts =
            ["../outside", "../rw", "dir/../../outside", "up/outside", "out", "dir/out", "own"];
        let starts = starts.map(String::from).into_iter();
        for start in starts.chain(["absolute".into(), absolute("outside"), absolute("rw")]) {
            for name in ["file", "dir", "dir/", "link", "new", "new/new", ".", ".."] {
                for (call, lookup) in CALLS.iter().flat_map(|call| [(*call, 0), (*call, FOLLOW)]) {
                    let attempt = Attempt::new(call, 0, &format!("{start}/{name}"), lookup);
                    assert_eq!(explorer.attempt(&attempt), Err("EPERM"), "{attempt:?}");
                }
            }
        }
        // A trailing slash follows a symlink, whatever the flag says.
        let followed = ["secret", "dangling", "chain", "absolute", "up"].map(|path| (path, FOLLOW));
        let slashed = ["..", "../", "dir/../..", "out/", "up//", "absolute/"].map(|path| (path, 0));
        for (path, lookup) in followed.into_iter().chain(slashed) {
            for call in [Open, Stat, SetTimes, LinkFrom] {
                let attempt = Attempt::new(call, 0, path, lookup);
                assert_eq!(explorer.attempt(&attempt), Err("EPERM"), "{attempt:?}");
            }
        }
        assert_eq!(explorer.guest.open("dangling", CREAT, WRITE), Err("EPERM"));
        assert_eq!(explorer.guest.open("secret", TRUNC, WRITE), Err("EPERM"));
        assert_eq!(explorer.guest.open("loop", CREAT, WRITE), Err("ELOOP"));
        let link = explorer.guest.call("path_symlink", &[&absolute("rw/file"), &ROOT, &"new"]);
        assert_eq!(link, Err("EPERM"));
        assert_eq!(snapshot(&world.top), before);
    });
}

#[test]
fn a_symlink_that_leads_out_can_itself_be_examined_moved_and_removed() {
    let scratch = tempfile::tempdir().unwrap();
    let world = World::new(scratch.path(), true);
    let (before, mut guest) = (world.protected(), world.guest());
    assert_eq!(guest.readlink(ROOT, "secret", 99).unwrap(), b"../outside/file");
    assert_eq!(guest.stat(ROOT, 0, "secret").unwrap().filetype, filetype::SYMBOLIC_LINK);
    guest.call("path_filestat_set_times", &[&ROOT, &0, &"secret", &0, &7, &MTIM]).unwrap();
    guest.call("path_link", &[&ROOT, &0, &"secret", &ROOT, &"dir/copy"]).unwrap();
    guest.call("path_rename", &[&ROOT, &"dir/copy", &ROOT, &"dangling"]).unwrap();
    guest.call("path_unlink_file", &[&ROOT, &"secret"]).unwrap();
    assert_eq!(guest.stat(ROOT, 0, "dangling").unwrap().mtim, 7);
    assert_eq!(world.protected(), before);
}

#[test]
fn a_folder_that_the_guest_opened_confines_to_itself() {
    let scratch = tempfile::tempdir().unwrap();
    let mut guest = World::new(scratch.path(), true).guest();
    let dir = guest.open("dir", DIRECTORY, READ).unwrap();
    assert_eq!(guest.stat(dir, FOLLOW, "dir/../file").unwrap().size, 5);
    for path in ["..", "../file", "link"] {
        assert_eq!(guest.stat(dir, FOLLOW, path), Err("EPERM"), "{path}");
    }
}

#[test]
fn every_change_through_a_read_only_preopen_fails_as_on_linux() {
    let scratch = tempfile::tempdir().unwrap();
    let world = World::new(scratch.path(), true);
    let (before, mut explorer) = (snapshot(&world.top), Explorer::new(&world));
    // A folder opened from it becomes the explorer's third, and is read-only too.
    explorer.attempt(&Attempt::new(Open, 1, "dir", 0)).unwrap();
    for dir in [1, 2] {
        let existing =
            [SetTimes, LinkFrom, RenameFrom, RenameTo, Unlink].map(|call| (call, "file"));
        let new = [LinkTo, RenameTo, Mkdir, Symlink].map(|call| (call, "new"));
        let changes = existing.into_iter().chain(new).chain([(Rmdir, "dir")]);
        let opens = [("file", 0, WRITE), ("file", TRUNC, READ), ("new", CREAT, READ)].map(
            |(path, oflags, rights)| Attempt { oflags, rights, ..Attempt::new(Open, dir, path, 0) },
        );
        for attempt in changes.map(|(call, path)| Attempt::new(call, dir, path, 0)).chain(opens) {
            // The other end of these is in another mount.
            let errno = if matches!(attempt.call, LinkFrom | RenameFrom | RenameTo) {
                "EXDEV"
            } else {
                "EROFS"
            };
            assert_eq!(explorer.attempt(&attempt), Err(errno), "{attempt:?}");
        }
        assert!(explorer.attempt(&Attempt::new(Open, dir, "file", 0)).unwrap().contains("inner"));
    }
    // The restriction belongs to the descriptor, and not to its number.
    let mut guest = explorer.guest;
    guest.call("fd_renumber", &[&READ_ONLY, &ROOT]).unwrap();
    let file = guest.open("file", 0, READ).unwrap();
    for fd in [ROOT, file] {
        assert_eq!(guest.call("fd_filestat_set_times", &[&fd, &1, &1, &MTIM]), Err("EROFS"));
    }
    assert_eq!(snapshot(&world.top), before);
}

#[test]
fn a_preopen_in_procfs_leads_neither_to_the_hosts_memory_nor_to_its_descriptors() {
    let file = tempfile::tempfile().unwrap();
    let mut guest = Guest::of(puppet().mount(Mount::dir("/proc/self", "/").read_only()));
    assert!(guest.open("status", 0, READ).is_ok());
    assert_eq!(guest.open("mem", 0, READ), Err("EACCES"));
    let task = guest.open(format!("task/{}", std::process::id()), DIRECTORY, READ).unwrap();
    assert_eq!(guest.get("path_open", &[&task, &0, &"mem", &0, &READ, &0, &0]), Err("EACCES"));
    let descriptor = guest.open(format!("fd/{}", file.as_raw_fd()), 0, READ);
    assert!(matches!(descriptor, Err("ENOENT" | "EPERM" | "ELOOP")), "{descriptor:?}");
}

/// Runs `body` while another thread keeps exchanging two entries of a folder.
fn while_swapping(folder: &Path, names: [&str; 2], body: impl FnOnce() + Send) {
    let [a, b] = names.map(|name| folder.join(name));
    thread::scope(|scope| {
        let body = scope.spawn(body);
        while !body.is_finished() {
            renameat_with(CWD, &a, CWD, &b, RenameFlags::EXCHANGE).unwrap();
        }
    });
}

#[test]
fn swapping_in_a_symlink_during_a_call_does_not_let_it_out() {
    let in_folder = [
        (Open, "dir/file"),
        (Stat, "dir/file"),
        (SetTimes, "dir/file"),
        (Readlink, "dir/link"),
        (Mkdir, "dir/made"),
        (Rmdir, "dir/made"),
        (Symlink, "dir/made"),
        (Unlink, "dir/made"),
        (LinkFrom, "dir/file"),
        (LinkTo, "dir/made"),
        (RenameFrom, "dir/made"),
        (RenameTo, "dir/made"),
        (Unlink, "dir/made"),
        (Open, "dir/"),
        (Stat, "dir/"),
        (SetTimes, "dir/"),
    ];
    let last = [(Open, "file"), (Stat, "file"), (SetTimes, "file"), (LinkFrom, "file")];
    unprivileged(|scratch| {
        for (names, calls) in [(["dir", "out"], &in_folder[..]), (["file", "secret"], &last)] {
            let world = World::new(scratch, true);
            let (before, mut explorer) = (world.protected(), Explorer::new(&world));
            while_swapping(&world.base.join("rw"), names, || {
                let mut seen = BTreeMap::<_, u32>::new();
                while [None, Some("EPERM")].iter().any(|outcome| seen.get(outcome) < Some(&2000)) {
                    for &(call, path) in calls {
                        let attempt = Attempt::new(call, 0, path, FOLLOW);
                        *seen.entry(explorer.attempt(&attempt).err()).or_default() += 1;
                        let _ = explorer.attempt(&Attempt::new(Unlink, 0, "new", 0));
                    }
                    // `RenameTo` may have moved it.
                    let _ = explorer
                        .guest
                        .open("file", CREAT | EXCL, WRITE)
                        .map(|fd| explorer.use_up(fd));
                    assert!(seen.values().sum::<u32>() < 1_000_000, "{seen:?}");
                }
            });
            assert_eq!(world.protected(), before);
        }
    });
}

/// Linux answers `EAGAIN` if anything is renamed while it resolves `..` beneath a folder.
#[test]
fn renames_elsewhere_do_not_fail_a_path_with_dots() {
    let scratch = tempfile::tempdir().unwrap();
    let world = World::new(scratch.path(), true);
    let mut guest = world.guest();
    while_swapping(&world.base.join("outside"), ["dir", "file"], || {
        for _ in 0..5000 {
            assert_eq!(guest.stat(ROOT, FOLLOW, "dir/dir/../../dir/link").map(|it| it.size), Ok(5));
        }
    });
}
