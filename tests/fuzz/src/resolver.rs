//! Calls with paths, on random mount tables. Nothing may change outside the mounts, nor in one that
//! is read-only, and no file from outside may be read.

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use arbitrary::{Result, Unstructured};
use thinwall::abi::Kind;
use thinwall::abi::consts::*;
use thinwall::{Command, Isolation, Mount, Scratch, Syscall, Tar};

use crate::player::{self, Folder, Import, Step};
use crate::wasi::{self, ROOT};

const NAMES: [&str; 8] = ["a", "b", "c", "d", ".", "..", "out", "canary"];
const SECRET: &str = "the canary's secret";

/// Those that take a path and start no program, and some that use what a path has opened.
static SYSCALLS: LazyLock<Vec<Syscall>> = LazyLock::new(|| {
    use Syscall::*;
    let is_wanted = |it: &Syscall| match it {
        execve | execveat | chroot => false,
        close | dup2 | fchdir | fchmod | ftruncate | getcwd | getdents64 | sendfile | write => true,
        _ => it.is_supported() && it.kinds().iter().any(|kind| matches!(kind, Kind::Path)),
    };
    Syscall::ALL.iter().copied().filter(is_wanted).collect()
});

static IMPORTS: LazyLock<Vec<Import>> =
    LazyLock::new(|| SYSCALLS.iter().map(|it| Import::of(*it)).collect());

static GUEST: LazyLock<Command> = LazyLock::new(|| player::command("wali", &IMPORTS, "i64"));

static TAR: LazyLock<Tar> = LazyLock::new(|| {
    let files = Tar::builder().file("a/b", "text").file("b", "text");
    files.symlink("c", "a").symlink("out", "../canary").build().unwrap()
});

/// An absolute path has only [`NAMES`], which the host's root does not have.
fn step(input: &mut Unstructured<'_>) -> Result<Step> {
    const OPEN: [i32; 8] =
        [O_RDWR, O_CREAT, O_TRUNC, O_EXCL, O_PATH, O_NOFOLLOW, O_DIRECTORY, O_WRONLY];
    let mut step = Step::generate(input, &IMPORTS)?;
    let syscall = SYSCALLS[step.import];
    for (index, (kind, name)) in syscall.kinds().iter().zip(syscall.param_names()).enumerate() {
        match (kind, *name) {
            (Kind::Path | Kind::Text, _) => {
                let path = player::path(input, &NAMES)?;
                let start =
                    if input.arbitrary()? { *input.choose(&["/a/", "/c/", "/d/"])? } else { "" };
                step.set_path(index, &format!("{start}{path}"));
            }
            (Kind::DirFd, _) if input.arbitrary()? => step.args[index] = AT_FDCWD.into(),
            (_, "flags") if matches!(syscall, Syscall::open | Syscall::openat) => {
                step.args[index] = (input.choose(&OPEN)? | input.choose(&OPEN)?).into();
            }
            (_, "flags") if input.ratio(7, 8)? => {
                let flags = [
                    0,
                    0,
                    1,
                    2,
                    AT_SYMLINK_NOFOLLOW,
                    AT_REMOVEDIR,
                    AT_SYMLINK_FOLLOW,
                    AT_EMPTY_PATH,
                ];
                step.args[index] = (*input.choose(&flags)?).into();
            }
            _ => {}
        }
    }
    Ok(step)
}

/// What a change to any file of a tree would alter, but for the trees in `left_out`.
fn state(path: &Path, left_out: &[PathBuf]) -> Vec<(PathBuf, [i64; 3])> {
    if left_out.iter().any(|it| it == path) {
        return Vec::new();
    }
    let about = fs::symlink_metadata(path).unwrap();
    let own = (path.into(), [about.ctime(), about.ctime_nsec(), about.len().cast_signed()]);
    let entries = about.is_dir().then(|| fs::read_dir(path).unwrap()).into_iter().flatten();
    entries.flat_map(|it| state(&it.unwrap().path(), left_out)).chain([own]).collect()
}

pub(crate) fn run(input: &mut Unstructured<'_>) -> Result<()> {
    let [writable, fixed] = [(); 2].map(|()| Folder::new(ROOT));
    let [root, lower] = [&writable, &fixed].map(|it| it.0.path().join(ROOT));
    for root in [&root, &lower] {
        fs::write(root.with_file_name("canary"), SECRET).unwrap();
        symlink("../canary", root.join("out")).unwrap();
    }
    let is_linux = input.ratio(3, 4)?;
    let mut command = if is_linux { GUEST.clone() } else { wasi::GUEST.clone() };
    let (mut scratches, mut kept) = (Vec::new(), vec![fixed.0.path().to_owned()]);
    let scratch = || Scratch::new(20_000, 8).unwrap();
    command.mount(Mount::dir(&root, "/d"));
    for at in ["/a", "/a/a", "/a/d/d", "/d/a", "/d/d"] {
        command.mount(match input.int_in_range(0..=11)? {
            0 => Mount::dir(&root, at),
            1 => Mount::dir(kept.push_mut(root.join("a")), at).read_only(),
            2 => Mount::dir(&lower, at).read_only(),
            3 => Mount::dir(&lower, at).overlaid(scratches.push_mut(scratch())),
            4 => Mount::tar(&TAR, at),
            5 => Mount::overlay(&TAR, scratches.push_mut(scratch()), at),
            6 => Mount::scratch(scratches.push_mut(scratch()), at),
            _ => continue,
        });
    }
    let states = || {
        // The guest may have closed its own directory.
        fs::set_permissions(&root, PermissionsExt::from_mode(0o700)).unwrap();
        let kept = kept.iter().map(|path| state(path, &[]));
        Vec::from_iter(kept.chain([state(writable.0.path(), std::slice::from_ref(&root))]))
    };
    let before = states();
    if is_linux {
        let mut steps = Vec::new();
        while !input.is_empty() && steps.len() < 40 {
            steps.push(step(input)?);
        }
        let output = player::play(command.linux(Isolation::Thread).current_dir("/d"), &steps);
        assert!(!String::from_utf8_lossy(&output.stdout).contains(SECRET), "{steps:?}");
        assert_eq!(states(), before, "{steps:?}");
    } else {
        wasi::play(&command, input)?;
        assert_eq!(states(), before);
    }
    Ok(())
}
