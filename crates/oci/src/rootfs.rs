//! Finds a process's program among a container's files, from outside.
//!
//! This runs as root on files that a pod controls. So Linux follows no symlink here, every path stays
//! beneath a directory of the container's, and only regular files are opened.

use std::fs::File;
use std::io::{Read, Take};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use rustix::fs::{self, FileType, Mode, OFlags};

use crate::spec::{Mount, Process};

/// As many symlinks as Linux follows in one path.
const MAX_LINKS: u32 = 40;

const NAME_ONLY: OFlags = OFlags::PATH.union(OFlags::CLOEXEC);

/// A container's root, and what will be mounted in it.
pub(crate) struct Rootfs<'a> {
    root: &'a Path,
    /// Each mount, with its destination as that is without symlinks.
    mounts: Vec<(PathBuf, &'a Mount)>,
}

impl<'a> Rootfs<'a> {
    pub(crate) fn new(root: &'a Path, mounts: &'a [Mount]) -> Self {
        let mut this = Self { root, mounts: Vec::new() };
        for mount in mounts {
            let destination = this.resolve("/".into(), &mount.destination, &mut 0);
            this.mounts.extend(destination.map(|it| (it, mount)));
        }
        this
    }

    /// The path by which the container knows the process's program, and the open file.
    ///
    /// A bare name is looked for in `PATH`, and then in the working directory, as images for other
    /// WebAssembly runtimes expect. Those also give a module no permission to be executed.
    pub(crate) fn program(&self, process: &Process) -> Option<(PathBuf, Take<File>)> {
        let name = process.args.first()?;
        let search = process.env.iter().rev().find_map(|it| it.strip_prefix("PATH="));
        let directories =
            search.filter(|_| !name.contains('/')).into_iter().flat_map(|it| it.split(':'));
        directories.chain([""]).find_map(|directory| {
            let path = process.cwd.join(directory).join(name);
            let file = self.open(&self.resolve("/".into(), &path, &mut 0)?)?;
            let status =
                fs::fstat(&file).ok().filter(|it| FileType::from_raw_mode(it.st_mode).is_file())?;
            let file = File::open(format!("/proc/self/fd/{}", file.as_raw_fd())).ok()?;
            // Files of procfs have no length, and reading one could block or take the node's log.
            Some((path, file.take(status.st_size.unsigned_abs())))
        })
    }

    /// Follows `path` from the directory `at`, and returns a path that has no symlink in it.
    fn resolve(&self, mut at: PathBuf, path: &Path, links: &mut u32) -> Option<PathBuf> {
        for component in path.components() {
            match component {
                Component::ParentDir => _ = at.pop(),
                Component::CurDir => {}
                // A directory that is missing may still have a mount beneath it.
                name => {
                    at.push(name);
                    let target = self.open(&at).and_then(|it| fs::readlinkat(it, "", []).ok());
                    if let Some(target) = target {
                        *links = Some(*links + 1).filter(|it| *it <= MAX_LINKS)?;
                        at.pop();
                        let target = std::ffi::OsStr::from_bytes(target.as_bytes());
                        at = self.resolve(at, target.as_ref(), links)?;
                    }
                }
            }
        }
        Some(at)
    }

    /// Opens what will be at an absolute path, only to name it. A later mount hides an earlier one.
    fn open(&self, path: &Path) -> Option<OwnedFd> {
        let mount = self.mounts.iter().rfind(|(destination, _)| path.starts_with(destination));
        let (source, destination) = match mount {
            Some((_, mount)) if !mount.is_bind() => return None,
            Some((destination, mount)) => (&*mount.source, &**destination),
            None => (self.root, Path::new("/")),
        };
        let source = fs::open(source, NAME_ONLY, Mode::empty()).ok()?;
        path.strip_prefix(destination).ok()?.iter().try_fold(source, |directory, name| {
            fs::openat(directory, name, NAME_ONLY | OFlags::NOFOLLOW, Mode::empty()).ok()
        })
    }
}
