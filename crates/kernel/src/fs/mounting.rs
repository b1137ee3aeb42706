//! Builds a guest's mount table.

use std::borrow::Cow;
use std::env;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use rustix::fs::{self, FileType, Mode, OFlags};
use thinwall_abi::Errno;
use thinwall_abi::consts::AT_FDCWD;
use thinwall_os::lock;

use super::place::PIN;
use super::proc::ProcEntry;
use super::table::{Mounted, Point, ROOT_POINT, names};
use super::walk::MAX_LINKS;
use super::{
    FileSystem, Files, Node, Place, ROOT_INODE, Resolver, Rules, Space, Start, proc_guard,
};
use crate::error::Error;
use crate::fd::Site;
use crate::sys::io_error;
use crate::sys::procfs;

/// The point of a second tree, which no path from the root reaches. A WASI guest's `/dev` is there,
/// and any mount whose name starts with `..`. No name has a NUL, so no path is in both trees.
const APART_POINT: u16 = 1;
const APART: &[u8] = b"\0";

/// The mounts of a run that has not started.
#[doc(hidden)]
#[derive(Clone, Debug, Default)]
pub struct Mounts {
    /// In the order in which a WASI guest gets them.
    pub list: Vec<MountSpec>,
    /// Paths of the host's that no mount lets the guest make or change.
    pub protected: Vec<PathBuf>,
}

/// One of [`Mounts`].
#[doc(hidden)]
#[derive(Clone, Debug)]
pub struct MountSpec {
    /// Its files.
    pub source: MountSource,
    /// For an overlay, the scratch that takes the changes.
    pub upper: Option<Arc<Space>>,
    /// The guest's name for it.
    pub guest: OsString,
    /// Whether changes are refused.
    pub read_only: bool,
}

/// The files of a [`MountSpec`].
#[doc(hidden)]
#[derive(Clone)]
pub enum MountSource {
    /// A directory of the host's, which each run opens anew.
    Directory(PathBuf),
    /// A scratch.
    Scratch(Arc<Space>),
    /// One of Thinwall's file systems, which opens none of the host's files.
    BuiltIn(Arc<dyn FileSystem>),
    /// One of the embedder's.
    Foreign(Arc<dyn FileSystem>),
}

impl MountSource {
    pub(super) fn host_path(&self) -> Option<&Path> {
        match self {
            Self::Directory(path) => Some(path),
            Self::Scratch(space) => Some(space.path()),
            Self::BuiltIn(_) | Self::Foreign(_) => None,
        }
    }
}

impl std::fmt::Debug for MountSource {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.host_path().unwrap_or("(in memory)".as_ref()).fmt(f)
    }
}

/// The names in a path once `.` and `..` are gone. A `..` that has nothing to undo becomes [`APART`].
fn normalize(path: &[u8]) -> Vec<&[u8]> {
    names(path).fold(Vec::new(), |mut kept, name| {
        match name {
            b"." => {}
            b".." if kept.last().is_some_and(|last| *last != APART) => _ = kept.pop(),
            b".." => kept.push(APART),
            _ => kept.push(name),
        }
        kept
    })
}

/// A file system that is being put together.
struct Builder<'a> {
    files: Files,
    /// Has all that a resolver needs besides `files`.
    context: Resolver<'a, 'a>,
}

impl Files {
    /// The files of a WASI guest. Also returns whether they end with a `/dev` that `mounts` lacks.
    /// The mount with the index 1 is the first of `mounts`.
    pub(crate) fn for_wasi(
        context: Resolver<'_, '_>,
        mounts: &Mounts,
    ) -> Result<(Self, bool), Error> {
        let mut builder = Builder { files: Self::default(), context };
        builder.files.directory.0.store(Start::OTHER, Relaxed);
        if mounts.list.is_empty() {
            return Ok((builder.files, false));
        }
        let paths: Vec<_> = mounts.list.iter().map(|it| normalize(it.guest.as_bytes())).collect();
        builder.mount_all(mounts, &paths, |_| Ok(()))?;
        let covers_dev = |(mount, path): (&MountSpec, &Vec<&[u8]>)| match path[..] {
            [] => mount.guest.as_bytes().starts_with(b"/") || builder.find(&[b"dev"]).is_some(),
            [name] => name == b"dev",
            _ => false,
        };
        let adds_dev = !mounts.list.iter().zip(&paths).any(covers_dev);
        if adds_dev {
            builder.mount_built_in(Node::Dev(None), &[APART, APART, b"\0dev"])?;
        }
        Ok((builder.files, adds_dev))
    }

    /// The files of a Linux guest, which starts in `directory` if it has mounts, and whose module is
    /// the file `program`.
    pub(crate) fn for_linux(
        context: Resolver<'_, '_>,
        mounts: &Mounts,
        directory: Option<&Path>,
        program: Option<&Path>,
    ) -> Result<Self, Error> {
        let mut builder = Builder { files: Self::default(), context };
        builder.files.directory.0.store(Start::OTHER, Relaxed);
        if !mounts.list.is_empty() {
            builder.files.is_rooted = true;
            builder.make_root(mounts, directory)?;
        }
        let site = Site { read_only: builder.files.is_rooted, ..Site::ON_HOST };
        let program = program.and_then(|path| fs::open(path, PIN, Mode::empty()).ok());
        lock(&builder.files.state).program = program
            .map(|file| Place::new(site, file))
            .filter(|file| file.kind() == Ok(FileType::RegularFile));
        Ok(builder.files)
    }
}

impl Builder<'_> {
    fn resolver(&self) -> Resolver<'_, '_> {
        Resolver { files: &self.files, ..self.context }
    }

    /// What the guest would find by these names, without following a link.
    fn find(&self, path: &[&[u8]]) -> Option<Place<'static>> {
        let root = self.files.table.root().ok()?;
        path.iter().try_fold(root, |directory, name| self.resolver().child(&directory, name).ok())
    }

    /// Mounts a Linux guest's files, and chooses its working directory.
    fn make_root(&mut self, mounts: &Mounts, directory: Option<&Path>) -> Result<(), Error> {
        let is_relative = |mount: &MountSpec| Path::new(&mount.guest).is_relative();
        let needs_here =
            mounts.list.iter().any(is_relative) || directory.is_some_and(Path::is_relative);
        let here = match env::current_dir() {
            Err(source) if needs_here => {
                return Err(Error::WorkingDirectory { path: ".".into(), source });
            }
            here => here.unwrap_or_else(|_| "/".into()),
        };
        let start = here.join(directory.unwrap_or("".as_ref()));
        let absolute = |mount: &MountSpec| match &mount.source {
            MountSource::Directory(host) if *host == mount.guest => here.join(host),
            _ => start.join(&mount.guest),
        };
        fn from_root(path: &Path) -> Vec<&[u8]> {
            normalize(path.as_os_str().as_bytes()).into_iter().filter(|it| *it != APART).collect()
        }
        let absolute: Vec<_> = mounts.list.iter().map(absolute).collect();
        let paths: Vec<_> = absolute.iter().map(|path| from_root(path)).collect();
        self.mount_all(mounts, &paths, |builder| {
            let parts =
                [(Node::Dev(None), "dev", "null"), (Node::Proc(ProcEntry::Root), "proc", "self")];
            for (root, name, sign) in parts {
                let hosts = builder.find(&[name.as_bytes(), sign.as_bytes()]);
                let has_hosts = hosts.is_some_and(|it| {
                    it.real().is_some() && it.kind != Some(FileType::RegularFile)
                });
                if !has_hosts && !paths.iter().any(|path| path[..] == [name.as_bytes()]) {
                    builder.mount_built_in(root, &[name.as_bytes()])?;
                }
            }
            Ok(())
        })?;

        let enter = |builder: &Self, path: &Path| {
            let resolver = builder.resolver();
            resolver.change_directory(resolver.file(
                AT_FDCWD,
                path.as_os_str().as_bytes(),
                Rules::FOLLOW,
            )?)
        };
        let mut entered = enter(self, &start);
        // Relative paths have to lead from a directory of the host's to the mounts around it.
        if entered == Err(Errno::ENOENT)
            && (directory.is_some() || mounts.list.iter().any(is_relative))
            && start.is_dir()
        {
            self.add_point(&from_root(&start))?;
            entered = enter(self, &start);
        }
        match (entered, directory) {
            (Err(_), None) => enter(self, "/".as_ref()),
            _ => entered,
        }
        .map_err(|errno| Error::WorkingDirectory { path: start, source: io_error(errno) })
    }

    /// Mounts each of `mounts` at its path. `after_root` is called when only the root is there.
    fn mount_all(
        &mut self,
        mounts: &Mounts,
        paths: &[Vec<&[u8]>],
        after_root: impl FnOnce(&mut Self) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let table = &mut self.files.table;
        let root = |path: &[u8]| Point {
            path: path.into(),
            mount: Some(0),
            is_listed: true,
            ..Point::default()
        };
        table.points.extend([root(b""), root(b"/\0")]);
        table.mounts.push(Mounted::of(Node::Empty));
        for spec in &mounts.list {
            let mounted = self.open(spec)?;
            self.files.table.mounts.push(mounted);
        }
        let mut order: Vec<_> = (1..Site::FOREIGN).zip(paths).collect();
        order.sort_by_key(|(_, path)| path.len());
        let (roots, others) = order.split_at(order.partition_point(|(_, path)| path.is_empty()));
        roots.iter().try_for_each(|(index, path)| self.attach(*index, path))?;
        after_root(self)?;
        others.iter().try_for_each(|(index, path)| self.attach(*index, path))?;
        self.files.table.protect(mounts).ok_or(Error::TooManyMounts)
    }

    /// Opens a mount's files.
    fn open(&mut self, spec: &MountSpec) -> Result<Mounted, Error> {
        if spec.guest.is_empty() || spec.guest.as_bytes().contains(&0) {
            return Err(Error::InvalidMountPoint(spec.guest.clone()));
        }
        let is_plain = matches!(spec.source, MountSource::Directory(_)) && spec.upper.is_none();
        if !(is_plain || procfs::is_mounted()) {
            return Err(Error::NoProcfs(spec.guest.clone().into()));
        }
        let (fds, is_rooted) = (self.context.fds.map(), self.files.is_rooted);
        let table = &mut self.files.table;
        let mut mounted = Mounted::of(Node::Virtual(ROOT_INODE));
        if let MountSource::BuiltIn(files) | MountSource::Foreign(files) = &spec.source {
            mounted.file_system = Some(Arc::clone(files));
            table.has_foreign_code |= matches!(spec.source, MountSource::Foreign(_));
        } else if let Some(path) = spec.source.host_path() {
            table.charges.push(fds.charge().map_err(|errno| fds.cannot_pass(errno))?);
            // A WASI guest is lent this very descriptor.
            let flags = OFlags::DIRECTORY | if is_rooted { PIN } else { OFlags::CLOEXEC };
            let root = fs::open(path, flags, Mode::empty())
                .map_err(|error| Error::Mount { path: path.into(), source: error.into() })?;
            mounted.is_ordinary =
                is_rooted && proc_guard::is_ordinary(std::os::fd::AsFd::as_fd(&root));
            (mounted.root, mounted.read_only) = (root.into(), spec.read_only);
        }
        mounted.scratch = match (&spec.upper, &spec.source) {
            (Some(upper), _) => {
                (mounted.is_overlay, mounted.is_ordinary) = (true, false);
                mounted.read_only = spec.read_only;
                Some(Arc::clone(upper))
            }
            (None, MountSource::Scratch(space)) => Some(Arc::clone(space)),
            (None, _) => None,
        };
        if let Some(space) = &mounted.scratch {
            space
                .begin_run()
                .map_err(|source| Error::Mount { path: space.path().into(), source })?;
            table.has_scratch = true;
        }
        Ok(mounted)
    }

    fn mount_built_in(&mut self, root: Node<'static>, path: &[&[u8]]) -> Result<(), Error> {
        let mounts = &mut self.files.table.mounts;
        let index = u16::try_from(mounts.len()).map_err(|_| Error::TooManyMounts)?;
        mounts.push(Mounted::of(root));
        self.attach(index, path)
    }

    /// Puts the mount with this index at `path`.
    fn attach(&mut self, mount: u16, path: &[&[u8]]) -> Result<(), Error> {
        let id = self.add_point(path)?;
        let table = &mut self.files.table;
        let point = &mut table.points[usize::from(id)];
        if point.mount.replace(mount).is_some_and(|earlier| earlier != 0) {
            let name = |name| OsStr::from_bytes(if name == APART { b".." } else { name });
            let start = if path.first() == Some(&APART) { "" } else { "/" };
            let path = [start.as_ref()].into_iter().chain(path.iter().copied().map(name));
            return Err(Error::DuplicateMount(path.collect()));
        }
        table.mounts[usize::from(mount)].point = id;
        Ok(())
    }

    /// Adds the points that lead to `path`, and returns the last.
    fn add_point(&mut self, path: &[&[u8]]) -> Result<u16, Error> {
        let (mut id, path) = match path {
            [APART, rest @ ..] => (APART_POINT, rest.iter().copied().map(Cow::Borrowed).collect()),
            _ => (ROOT_POINT, self.without_links(path)),
        };
        for name in path {
            id = self.files.table.add_point(id, &name).ok_or(Error::TooManyMounts)?;
            self.files.table.points[usize::from(id)].is_listed = true;
        }
        Ok(id)
    }

    /// Follows the symlinks on the way to a mount, as `lib -> usr/lib` in an image. The last name is
    /// covered whatever it is.
    fn without_links<'p>(&self, path: &[&'p [u8]]) -> Vec<Cow<'p, [u8]>> {
        let mut pending: Vec<_> = path.iter().rev().copied().map(Cow::Borrowed).collect();
        let (mut way, mut links) = (Vec::<(Cow<'_, [u8]>, Option<Place<'_>>)>::new(), 0);
        let root = self.files.table.root().ok();
        while let Some(name) = pending.pop() {
            if let b"." | b".." = &*name {
                way.truncate((way.len() + 1).saturating_sub(name.len()));
                continue;
            }
            let directory = way.last().map_or(&root, |(_, place)| place).as_ref();
            let directory = directory.filter(|_| !pending.is_empty());
            let file = directory.and_then(|it| self.resolver().child(it, &name).ok());
            match file.as_ref().and_then(|it| self.resolver().read_link(it).ok()) {
                Some(target) if links < MAX_LINKS => {
                    links += 1;
                    way.truncate(if target.starts_with(b"/") { 0 } else { way.len() });
                    pending.extend(names(&target).rev().map(|name| Cow::Owned(name.to_vec())));
                }
                _ => way.push((name, file)),
            }
        }
        way.into_iter().map(|(name, _)| name).collect()
    }
}
