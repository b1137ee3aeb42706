//! Random calls on random mount tables, beside Linux with the same mounts in a private namespace.
#![expect(unsafe_code, reason = "makes each call natively too")]

use std::ffi::{CStr, CString};
use std::path::Path;
use std::{fs, io, ptr, thread};

use proptest::prelude::*;
use proptest::sample::select;
use rustix::process::{Gid, Uid};
use thinwall::abi::consts::*;
use thinwall::{Errno, Isolation, Mount, Scratch, Syscall};
use thinwall_tests::{alone, can_run, forbid_syscall, seeded};

use crate::remote::{self, Remote};
use crate::tar::tar_of;
use crate::tree::plant;

/// What each mount holds.
const TREE: [&str; 12] = [
    "a/",
    "a/a/",
    "a/b/",
    "b/",
    "f = outer",
    "a/f = inner",
    "l -> a/b",
    "a/l -> ../..",
    "b/l -> /a/f",
    "a/b/l -> /b",
    "loop -> loop",
    "gone -> a/new",
];
const POINTS: [&str; 6] = ["/", "/a", "/b", "/a/a", "/a/b", "/b/a"];
const NAMES: [&str; 16] =
    ["a", "a", "a", "b", "b", "f", "f", "l", "l", "new", "new", "loop", "gone", ".", "..", ".."];

#[derive(Clone, Copy, Debug, PartialEq)]
enum Backing {
    Directory,
    ReadOnly,
    Tar,
    Scratch,
    TarOverlay,
    DirectoryOverlay,
}

use Backing::*;

type Table = Vec<(&'static str, Backing)>;

#[derive(Clone, Debug)]
enum Arg {
    Int(i64),
    Text(String),
    /// A descriptor that an earlier step has kept, or else `AT_FDCWD`.
    Start(usize),
    Words([i64; 3]),
    /// Room for the answer.
    Out,
}

#[derive(Clone, Debug)]
struct Step(Syscall, Vec<Arg>);

/// One side of the comparison. It returns a call's result, and what that has written to [`Arg::Out`].
trait System {
    fn call(&mut self, syscall: Syscall, args: &[Arg]) -> Result<(i64, Vec<u8>), Errno>;
}

const ROOM: i64 = 2048;

fn bytes_of(arg: &Arg) -> Option<Vec<u8>> {
    match arg {
        Arg::Text(text) => Some([text.as_bytes(), b"\0"].concat()),
        Arg::Words(words) => Some(words.map(i64::to_le_bytes).concat()),
        Arg::Out => Some(vec![0; 2048]),
        Arg::Int(_) | Arg::Start(_) => None,
    }
}

impl System for Remote {
    fn call(&mut self, syscall: Syscall, args: &[Arg]) -> Result<(i64, Vec<u8>), Errno> {
        let place = |arg: &Arg| {
            if let Arg::Int(it) = arg { *it } else { self.put(&bytes_of(arg).unwrap()) }
        };
        let words: Vec<_> = args.iter().map(place).collect();
        let result =
            self.call(syscall, &Vec::from_iter(words.iter().map(|it| it as &dyn remote::Arg)))?;
        let out = args.iter().position(|arg| matches!(arg, Arg::Out));
        Ok((result, out.map(|at| self.load(words[at], ROOM)).unwrap_or_default()))
    }
}

struct Linux;

impl System for Linux {
    fn call(&mut self, syscall: Syscall, args: &[Arg]) -> Result<(i64, Vec<u8>), Errno> {
        let mut buffers: Vec<_> = args.iter().map(bytes_of).collect();
        let mut words = [0; 5];
        for ((word, arg), buffer) in words.iter_mut().zip(args).zip(&mut buffers) {
            let address =
                buffer.as_mut().map(|it| it.as_mut_ptr().expose_provenance().try_into().unwrap());
            *word = if let Arg::Int(value) = arg { *value } else { address.unwrap() };
        }
        let number = syscall.name().parse::<syscalls::Sysno>().unwrap().id();
        // SAFETY: each pointer is to a buffer of the size that its call needs.
        match unsafe {
            libc::syscall(number.into(), words[0], words[1], words[2], words[3], words[4])
        } {
            -1 => Err(Errno::new(io::Error::last_os_error().raw_os_error().unwrap()).unwrap()),
            result => {
                let out = args.iter().position(|arg| matches!(arg, Arg::Out));
                Ok((result, out.and_then(|at| buffers[at].take()).unwrap_or_default()))
            }
        }
    }
}

fn int(value: i32) -> Arg {
    Arg::Int(value.into())
}

fn step() -> impl Strategy<Value = Step> {
    let path = || {
        let names = prop::collection::vec(select(&NAMES[..]), 1..4);
        (select(&["", "", "/"][..]), names, select(&["", "", "", "", "", "/"][..]))
            .prop_map(|(start, names, end)| Arg::Text(format!("{start}{}{end}", names.join("/"))))
    };
    let flags = select(
        &[
            O_RDONLY,
            O_RDONLY,
            O_DIRECTORY,
            O_DIRECTORY,
            O_NOFOLLOW,
            O_PATH,
            O_PATH | O_NOFOLLOW,
            O_RDWR | O_APPEND,
            O_RDWR | O_TRUNC,
            O_RDWR | O_CREAT,
            O_RDWR | O_CREAT | O_EXCL,
        ][..],
    );
    // Whether an absolute symlink counts as leaving its mount depends on what Linux has cached.
    let resolve = select(
        &[
            RESOLVE_BENEATH,
            RESOLVE_IN_ROOT,
            RESOLVE_NO_SYMLINKS,
            RESOLVE_NO_XDEV | RESOLVE_NO_SYMLINKS,
        ][..],
    );
    let parts =
        (0..20, (0..6_usize, path(), 0..6_usize, path()), flags, resolve, any::<[bool; 2]>());
    parts.prop_map(|(choice, (first, path, second, other), flags, resolve, [either, or])| {
        let (start, second) = (Arg::Start(first), Arg::Start(second));
        let when = |bit| int(if either { bit } else { 0 });
        let mode = if flags & O_CREAT == 0 { 0 } else { 0o644 };
        let (syscall, args) = match choice {
            0..=3 => (Syscall::openat, vec![start, path, int(flags), int(mode)]),
            4 | 5 => (
                Syscall::openat2,
                vec![start, path, Arg::Words([flags, mode, resolve].map(Into::into)), int(24)],
            ),
            6 => {
                (Syscall::statx, vec![start, path, when(AT_SYMLINK_NOFOLLOW), int(0x7ff), Arg::Out])
            }
            7 => (Syscall::readlinkat, vec![start, path, Arg::Out, int(99)]),
            8 => (Syscall::mkdirat, vec![start, path, int(0o755)]),
            9 | 10 => (Syscall::unlinkat, vec![start, path, when(AT_REMOVEDIR)]),
            11..=13 => {
                let flags = when(if or { RENAME_NOREPLACE } else { RENAME_EXCHANGE });
                (Syscall::renameat2, vec![start, path, second, other, flags])
            }
            14 => (Syscall::symlinkat, vec![other, start, path]),
            15 => (Syscall::linkat, vec![start, path, second, other, when(AT_SYMLINK_FOLLOW)]),
            16 => (Syscall::chdir, vec![path]),
            17 if either => (Syscall::truncate, vec![path, int(2)]),
            17 => (Syscall::fchdir, vec![start]),
            18 => (Syscall::fchmodat, vec![start, path, int(0o751)]),
            _ => (
                Syscall::faccessat2,
                vec![start, path, int(if either { W_OK } else { X_OK }), int(0)],
            ),
        };
        Step(syscall, args)
    })
}

/// Makes calls, and describes what they do.
struct Player<S> {
    system: S,
    kept: Vec<i64>,
}

impl<S: System> Player<S> {
    fn on(&mut self, syscall: Syscall, fd: i64, rest: &[Arg]) -> Result<(i64, Vec<u8>), Errno> {
        self.system.call(syscall, &[&[Arg::Int(fd)], rest].concat())
    }

    fn names(&mut self, directory: i64) -> Result<Vec<String>, Errno> {
        let (len, bytes) = self.on(Syscall::getdents64, directory, &[Arg::Out, Arg::Int(ROOM)])?;
        let (mut rest, mut names) = (&bytes[..len.try_into().unwrap()], Vec::new());
        while let Some(entry) = rest.get(16).copied().and_then(|len| rest.split_off(..len.into())) {
            let name = CStr::from_bytes_until_nul(&entry[19..]).unwrap().to_str().unwrap();
            names.extend(
                (!["dev", "proc"].contains(&name)).then(|| format!("{name}:{}", entry[18])),
            );
        }
        names.sort();
        Ok(names)
    }

    /// The mode of a file, and its size unless it is a directory.
    fn facts(statx: &[u8]) -> (u16, u8) {
        let mode = u16::from_le_bytes([statx[28], statx[29]]);
        (mode, if mode >> 12 == 4 { 0 } else { statx[40] })
    }

    fn examine(&mut self, fd: i64) -> String {
        let args = [Arg::Text(String::new()), int(AT_EMPTY_PATH), int(0x7ff), Arg::Out];
        let (mode, size) = Self::facts(&self.on(Syscall::statx, fd, &args).unwrap().1);
        let read = self.on(Syscall::read, fd, &[Arg::Out, int(99)]);
        let read = read.map(|(len, bytes)| {
            String::from_utf8_lossy(&bytes[..len.try_into().unwrap()]).into_owned()
        });
        let written = self.on(Syscall::write, fd, &[Arg::Text("+".into()), int(1)]).map(drop);
        let description = format!("{mode:o} {size} {read:?} {written:?} {:?}", self.names(fd));
        if mode >> 12 == 4 && self.kept.len() < 3 {
            self.kept.push(fd);
        } else {
            self.on(Syscall::close, fd, &[]).unwrap();
        }
        description
    }

    fn play(&mut self, Step(syscall, args): &Step) -> String {
        let start = |arg: &Arg| match arg {
            Arg::Start(index) => {
                Arg::Int(self.kept.get(*index).copied().unwrap_or(AT_FDCWD.into()))
            }
            other => other.clone(),
        };
        let args: Vec<_> = args.iter().map(start).collect();
        let outcome = self.system.call(*syscall, &args).map(|(result, out)| match syscall {
            Syscall::openat | Syscall::openat2 => self.examine(result),
            Syscall::statx => format!("{:?}", Self::facts(&out)),
            _ => String::from_utf8_lossy(&out).trim_end_matches('\0').into(),
        });
        // Versions of Linux differ in which fault of a rename with a last slash they report.
        let has_slash =
            args.iter().any(|arg| matches!(arg, Arg::Text(path) if path.ends_with('/')));
        let outcome = outcome.map_err(|errno| match errno {
            Errno::EINVAL | Errno::ENOTEMPTY if has_slash && *syscall == Syscall::renameat2 => {
                Errno::ENOTDIR
            }
            _ => errno,
        });
        let directory = self.system.call(Syscall::getcwd, &[Arg::Out, Arg::Int(ROOM)]);
        let directory =
            directory.map(|(_, path)| CStr::from_bytes_until_nul(&path).unwrap().to_owned());
        format!("{outcome:?} in {directory:?}")
    }

    /// Whether the two paths of a rename name a directory above a mount, which Linux would move.
    fn moves_a_pinned_name(&mut self, Step(_, args): &Step, table: &Table) -> bool {
        let mut identity = |start: &Arg, path: &Arg| {
            let Arg::Start(index) = start else { unreachable!() };
            let fd = self.kept.get(*index).copied().unwrap_or(AT_FDCWD.into());
            let args = [path.clone(), int(AT_SYMLINK_NOFOLLOW), int(0x7ff), Arg::Out];
            self.on(Syscall::statx, fd, &args)
                .map(|(_, it)| [&it[32..40], &it[136..144]].concat())
                .ok()
        };
        let above = table.iter().flat_map(|(point, _)| Path::new(point).ancestors().skip(1));
        let pinned: Vec<_> = above
            .map(|it| identity(&Arg::Start(9), &Arg::Text(it.display().to_string())))
            .collect();
        [0, 2].into_iter().any(|at| pinned.contains(&identity(&args[at], &args[at + 1])))
    }
}

fn become_nobody() {
    let (user, group) = (Uid::from_raw(65534), Gid::from_raw(65534));
    rustix::thread::set_thread_groups(&[]).unwrap();
    rustix::thread::set_thread_res_gid(group, group, group).unwrap();
    rustix::thread::set_thread_res_uid(user, user, user).unwrap();
}

fn on_thread<R: Send>(work: impl FnOnce() -> R + Send) -> R {
    thread::scope(|scope| scope.spawn(work).join().unwrap())
}

/// The tree of the mount at `point`, with the directories that the mounts within it need.
fn tree_at(point: &str) -> Vec<&'static str> {
    TREE.into_iter().chain((point == "/").then_some("b/a/")).collect()
}

fn as_guest(top: &Path, table: &Table, steps: &[Step], has_openat2: bool) -> Vec<String> {
    become_nobody();
    if !has_openat2 {
        forbid_syscall(libc::SYS_openat2, libc::ENOSYS);
    }
    let mut command = remote::command(Isolation::Thread);
    let scratches =
        Vec::from_iter(table.iter().map(|_| Scratch::new_in(top, 1 << 20, 1000).unwrap()));
    for (index, (&(point, backing), scratch)) in table.iter().zip(&scratches).enumerate() {
        let (tree, folder) = (tree_at(point), top.join(format!("guest-{index}")));
        plant(if backing == Scratch { scratch.path() } else { &folder }, &tree);
        command.mount(match backing {
            Directory => Mount::dir(folder, point),
            ReadOnly => Mount::dir(folder, point).read_only(),
            Tar => Mount::tar(&tar_of(&tree), point),
            Scratch => Mount::scratch(scratch, point),
            TarOverlay => Mount::overlay(&tar_of(&tree), scratch, point),
            DirectoryOverlay => Mount::dir(folder, point).overlaid(scratch),
        });
    }
    let mut player = Player { system: Remote::start(command.current_dir("/")), kept: Vec::new() };
    let transcript = steps.iter().map(|step| player.play(step)).collect();
    player.system.finish();
    transcript
}

fn mount(source: &Path, target: &Path, kind: &CStr, flags: u64, options: &str) {
    let [source, target, options] = [source.to_str().unwrap(), target.to_str().unwrap(), options]
        .map(|it| CString::new(it).unwrap());
    // SAFETY: the strings outlive the call.
    let result = unsafe {
        libc::mount(source.as_ptr(), target.as_ptr(), kind.as_ptr(), flags, options.as_ptr().cast())
    };
    assert_eq!(result, 0, "mounting {target:?}: {}", io::Error::last_os_error());
}

/// Gives this thread mounts of its own, which no other sees.
fn enter_private_namespace() -> bool {
    let flags = libc::MS_REC | libc::MS_PRIVATE;
    // SAFETY: the descriptors stay shared, and the pointers are null or static.
    unsafe {
        libc::unshare(libc::CLONE_NEWNS) == 0
            && libc::mount(ptr::null(), c"/".as_ptr(), ptr::null(), flags, ptr::null()) == 0
    }
}

fn on_linux(top: &Path, table: &Table, steps: &[Step], guests: &[String]) -> Vec<String> {
    let root = top.join("root");
    on_thread(|| {
        become_nobody();
        plant(&root, &[""; 0]);
        for (index, (point, _)) in table.iter().enumerate() {
            plant(&top.join(format!("lower-{index}")), &tree_at(point));
            plant(top, &[format!("upper-{index}/"), format!("work-{index}/")]);
            fs::create_dir_all(root.join(&point[1..])).unwrap();
        }
    });
    assert!(enter_private_namespace());
    let bind = |source: &Path, target: &Path, flags| {
        mount(source, target, c"", libc::MS_BIND, "");
        mount(source, target, c"", libc::MS_BIND | libc::MS_REMOUNT | flags, "");
    };
    bind(&root, &root, libc::MS_RDONLY);
    for (index, (point, backing)) in table.iter().enumerate() {
        let [lower, upper, work] =
            ["lower", "upper", "work"].map(|it| top.join(format!("{it}-{index}")));
        let target = root.join(&point[1..]);
        match backing {
            Directory | Scratch => bind(&lower, &target, 0),
            ReadOnly | Tar => bind(&lower, &target, libc::MS_RDONLY),
            TarOverlay | DirectoryOverlay => {
                let [lower, upper, work] = [&lower, &upper, &work].map(|it| it.display());
                let options = format!(
                    "lowerdir={lower},upperdir={upper},workdir={work},redirect_dir=nofollow"
                );
                mount("overlay".as_ref(), &target, c"overlay", 0, &options);
            }
        }
    }
    rustix::process::chroot(&root).and_then(|()| rustix::process::chdir("/")).unwrap();
    become_nobody();
    let mut player = Player { system: Linux, kept: Vec::new() };
    let play = |(step, guests): (&Step, &String)| {
        let is_pinned = step.0 == Syscall::renameat2 && guests.starts_with("Err(EBUSY)");
        if is_pinned && player.moves_a_pinned_name(step, table) {
            guests.clone()
        } else {
            player.play(step)
        }
    };
    let transcript = steps.iter().zip(guests).map(play).collect();
    player.kept.clone().into_iter().for_each(|fd| _ = player.on(Syscall::close, fd, &[]));
    transcript
}

fn compare(has_openat2: bool) {
    let has_same_flags = O_DIRECTORY == libc::O_DIRECTORY;
    if !can_run(has_same_flags && on_thread(enter_private_namespace), "root on x86-64, to mount") {
        return;
    }
    alone(|| {
        rustix::process::umask(0o022.into());
        // The compiler's threads must not inherit a case's user or filter.
        drop(remote::command(Isolation::Thread));
        let backing = select(
            &[Directory, Directory, ReadOnly, Tar, Scratch, TarOverlay, DirectoryOverlay][..],
        );
        let tables =
            (prop::sample::subsequence(&POINTS[..], 1..5), prop::collection::vec(backing, 4));
        let cases = std::env::var("THINWALL_CASES").map_or(150, |it| it.parse().unwrap());
        proptest!(seeded(cases), |((points, backings) in tables, steps in prop::collection::vec(step(), 1..120))| {
            let table: Table = points.into_iter().zip(backings).collect();
            let top = tempfile::tempdir_in("/tmp").unwrap();
            std::os::unix::fs::chown(&top, Some(65534), Some(65534)).unwrap();
            let guests = on_thread(|| as_guest(top.path(), &table, &steps, has_openat2));
            let linuxs = on_thread(|| on_linux(top.path(), &table, &steps, &guests));
            for ((guests, linuxs), step) in guests.iter().zip(&linuxs).zip(&steps) {
                prop_assert_eq!(guests, linuxs, "{:?} on {:?}", step, table);
            }
        });
    });
}

#[test]
fn any_call_on_any_mounts_does_what_it_does_on_linux() {
    compare(true);
}

#[test]
fn so_it_does_without_openat2() {
    compare(false);
}
