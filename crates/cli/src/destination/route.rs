//! The directories and symlinks that a path leads through, noted before any guest runs.
//!
//! A guest can rename or replace any of them that is in one of its mounts. To follow the path again
//! would then write wherever the guest likes, and to write into the directory that was opened at
//! first would leave the guest's own file at the path. So the route is put back as it was.

use std::ffi::{OsStr, OsString};
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStringExt;
use std::path::{self, Path, PathBuf};

use rustix::fs::{self, AtFlags, CWD, FileType, Mode, OFlags, RawMode};
use rustix::io::{Errno, Result};

use super::unique_name;

/// The most symlinks that a path may lead through, as on Linux.
const MAX_LINKS: usize = 40;

/// One name on a route.
enum Step {
    /// A directory to enter. The name can also be `/`, `.` or `..`.
    Directory { name: OsString, mode: RawMode },
    /// A symlink. The next steps are those of its target.
    Symlink { name: OsString, target: PathBuf },
}

/// The way to a directory: from the root, or else from the working directory.
pub(crate) struct Route(Vec<Step>);

impl Route {
    pub(crate) fn to_directory(path: &Path) -> io::Result<Self> {
        Ok(Self::walk(path, false)?.0)
    }

    /// The route to the directory that holds a file, and the file's name there. The file need not
    /// exist.
    pub(super) fn to_file(path: &Path) -> io::Result<(Self, OsString)> {
        let (route, name) = Self::walk(path, true)?;
        Ok((route, name.ok_or(Errno::NOENT)?))
    }

    /// Records the route of a path. It starts at the root, since a guest can rename the working
    /// directory too. If that fails, as when we may not enter a directory above, a relative path
    /// starts at the working directory.
    fn walk(path: &Path, ends_in_a_file: bool) -> io::Result<(Self, Option<OsString>)> {
        path::absolute(path)
            .and_then(|absolute| Self::walk_from("/", &absolute, ends_in_a_file))
            .or_else(|error| match path.is_relative() {
                true => Self::walk_from(".", path, ends_in_a_file),
                false => Err(error),
            })
    }

    fn walk_from(
        start: &str,
        path: &Path,
        ends_in_a_file: bool,
    ) -> io::Result<(Self, Option<OsString>)> {
        let mut left: Vec<OsString> = path.iter().rev().map(Into::into).collect();
        let mut here = enter(CWD, start.as_ref())?;
        let mut links = 0;
        let mut steps =
            vec![Step::Directory { name: start.into(), mode: fs::fstat(&here)?.st_mode }];
        while let Some(name) = left.pop() {
            match link_target(&here, &name) {
                Some(_) if links == MAX_LINKS => return Err(Errno::LOOP.into()),
                Some(target) => {
                    links += 1;
                    left.extend(target.iter().rev().map(Into::into));
                    steps.push(Step::Symlink { name, target });
                }
                None if ends_in_a_file && left.is_empty() => return Ok((Self(steps), Some(name))),
                None => {
                    here = enter(&here, &name)?;
                    steps.push(Step::Directory { name, mode: fs::fstat(&here)?.st_mode });
                }
            }
        }
        Ok((Self(steps), None))
    }

    /// Whether it leads through one of procfs's links to an open file, as `/dev/stdout` does.
    pub(super) fn leads_to_a_descriptor(&self) -> bool {
        self.0.windows(2).any(|steps| {
            matches!(steps, [Step::Directory { name, .. }, Step::Symlink { name: number, .. }]
                if name == "fd" && number.as_encoded_bytes().iter().all(u8::is_ascii_digit))
        })
    }

    /// Makes the path lead along the same names as at first, and opens the directory at its end.
    pub(crate) fn restore(&self) -> io::Result<OwnedFd> {
        let mut entered: Option<OwnedFd> = None;
        for step in &self.0 {
            let here = entered.as_ref().map_or(CWD, AsFd::as_fd);
            match step {
                Step::Directory { name, mode } => {
                    if !is_directory(here, name) {
                        move_aside(here, name)?;
                        fs::mkdirat(here, name, Mode::from_raw_mode(*mode))?;
                    }
                    let now = fs::statat(here, name, AtFlags::SYMLINK_NOFOLLOW)?.st_mode;
                    let reopened = now | mode & Mode::RWXU.bits();
                    if reopened != now {
                        fs::chmodat(here, name, Mode::from_raw_mode(reopened), AtFlags::empty())?;
                    }
                    entered = Some(enter(here, name)?);
                }
                // Symlinks in procfs differ from thread to thread, and no guest can change them.
                Step::Symlink { .. } if fs::fstatfs(here)?.f_type == fs::PROC_SUPER_MAGIC => {}
                Step::Symlink { name, target } => {
                    if link_target(here, name).as_ref() != Some(target) {
                        move_aside(here, name)?;
                        fs::symlinkat(target, here, name)?;
                    }
                }
            }
        }
        Ok(entered.expect("a route starts with a directory"))
    }
}

fn enter(parent: impl AsFd, name: &OsStr) -> Result<OwnedFd> {
    let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    fs::openat(parent, name, flags, Mode::empty())
}

fn link_target(parent: impl AsFd, name: &OsStr) -> Option<PathBuf> {
    let target = fs::readlinkat(parent, name, Vec::new()).ok()?;
    Some(OsString::from_vec(target.into_bytes()).into())
}

pub(super) fn is_directory(parent: impl AsFd, name: &OsStr) -> bool {
    let stat = fs::statat(parent, name, AtFlags::SYMLINK_NOFOLLOW);
    stat.is_ok_and(|stat| FileType::from_raw_mode(stat.st_mode).is_dir())
}

/// Frees a name by renaming what has it. Nothing is removed, since a guest may have moved the
/// user's files there.
pub(super) fn move_aside(parent: impl AsFd, name: &OsStr) -> Result<()> {
    let new = unique_name("moved");
    match fs::renameat(&parent, name, &parent, &new) {
        Ok(()) => crate::report(format_args!(
            "{name:?} was replaced during the run; what took its place is now {new:?}"
        )),
        Err(Errno::NOENT) => {}
        Err(error) => return Err(error),
    }
    Ok(())
}
