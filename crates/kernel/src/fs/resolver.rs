//! [`Resolver`]: where a call's paths start, and where they lead.

use std::ffi::{CStr, CString};
use std::os::fd::AsFd;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use rustix::fs::{self, FileType, Mode};
use thinwall_abi::Errno;
use thinwall_abi::consts::*;
use thinwall_abi::layout::OpenHow;
use thinwall_os::lock;

use super::place::{HostFd, PIN};
use super::table::beneath;
use super::walk::{End, Walk};
use super::{Describe, Files, Located, Node, OpenFile, Place, Start, bits, dev, proc_guard};
use crate::fd::{FdView, Pinned, Serving, Site, Tag};
use crate::limits::Meter;
use crate::sys::PATH_MAX;
use crate::sys::{self, StopWord, errno, procfs};

/// Where the guest's libc reads its environment from. No such file exists.
pub(crate) const ENVIRONMENT_PATH: &CStr = c"/dev/fd/environment";

/// One call's access to its guest's files. What it finds can outlive it, but not the process.
#[derive(Clone, Copy)]
pub(crate) struct Resolver<'a, 'h> {
    pub(crate) files: &'a Files,
    pub(crate) fds: FdView<'a, 'h>,
    pub(crate) stop: &'a StopWord,
    pub(crate) meter: &'a Arc<Meter>,
    pub(crate) guest: &'a dyn Describe,
}

/// How a path is followed.
#[derive(Clone, Copy, Default)]
pub(crate) struct Rules {
    /// Whether a symlink that the path ends in is followed.
    pub(crate) follows: bool,
    /// The `RESOLVE_` flags of `openat2`.
    pub(crate) resolve: i32,
    /// Whether the call neither opens nor changes the file. Only such a call, of a guest without
    /// mounts, follows a "magic" link of procfs that is not the guest's own.
    pub(crate) only_looks: bool,
}

impl Rules {
    pub(crate) const FOLLOW: Self = Self { follows: true, resolve: 0, only_looks: false };
}

pub(super) fn c_string(bytes: &[u8]) -> Result<CString, Errno> {
    CString::new(bytes).map_err(|_| Errno::EINVAL)
}

impl<'a> Resolver<'a, '_> {
    /// Where a path leads: to a file, or else to the last name, which its directory lacks.
    pub(crate) fn locate(
        self,
        dirfd: i32,
        path: &[u8],
        rules: Rules,
    ) -> Result<Located<'a>, Errno> {
        Ok(match self.walk(dirfd, path, rules, None)? {
            End::Opened(fd, site) => Located::File(Place::new(site, fd)),
            End::Found(file, _) => Located::File(file),
            End::Missing(directory, name) => Located::Name(directory, name),
        })
    }

    /// The file that a path leads to.
    pub(crate) fn file(self, dirfd: i32, path: &[u8], rules: Rules) -> Result<Place<'a>, Errno> {
        let flags = O_PATH | O_CLOEXEC | if rules.follows { 0 } else { O_NOFOLLOW };
        let how = OpenHow { flags: bits(flags), mode: 0, resolve: bits(rules.resolve) };
        if let Some(pinned) = self.pin_on_host(dirfd, path, how) {
            return pinned;
        }
        match self.walk(dirfd, path, rules, Some(how))? {
            End::Opened(fd, site) => Ok(Place::new(site, fd)),
            End::Found(file, _) => Ok(file),
            End::Missing(..) => Err(Errno::ENOENT),
        }
    }

    /// The directory that holds a path's last name, for a call that makes, moves or removes that.
    pub(crate) fn name(self, dirfd: i32, path: &[u8]) -> Result<Located<'a>, Errno> {
        check_length(path)?;
        let end = path.iter().rposition(|byte| *byte != b'/').map_or(0, |last| last + 1);
        let (parent, name) = match path[..end].iter().rposition(|byte| *byte == b'/') {
            Some(slash) => path.split_at(slash + 1),
            None if end == 0 => (path, &b"/"[..]),
            None => (&b""[..], path),
        };
        let directory = match parent {
            [] => self.start(dirfd)?,
            _ => self.file(dirfd, parent, Rules::FOLLOW)?,
        };
        if parent.is_empty() && !directory.kind()?.is_dir() {
            return Err(Errno::ENOTDIR);
        } else if directory.site.mount == Site::FOREIGN {
            return Err(Errno::EACCES);
        }
        Ok(Located::Name(directory, c_string(name)?))
    }

    /// Has Linux find a file for a guest without mounts, unless the path needs a walk.
    fn pin_on_host(
        self,
        dirfd: i32,
        path: &[u8],
        how: OpenHow,
    ) -> Option<Result<Place<'a>, Errno>> {
        let start = self.fds.pin(dirfd).ok();
        let tag = || start.as_ref().map_or(Tag::None, Pinned::tag);
        self.files.direct_site(dirfd, path, tag).filter(|site| site.mount == Site::HOST)?;
        // Linux ignores a bad descriptor if the path is absolute.
        let host = start.as_ref().map_or(if dirfd == AT_FDCWD { dirfd } else { -1 }, Pinned::raw);
        let how = OpenHow { resolve: how.resolve | bits(RESOLVE_NO_MAGICLINKS), ..how };
        let path = c_string(path).ok()?;
        match sys::openat2(self.stop, host, &path, &how)? {
            Err(Errno::ELOOP) => None,
            Err(Errno::ENOENT) if proc_guard::has_symlink(self.stop, host, &path) => None,
            pinned => Some(pinned.map(|fd| Place::new(Site::ON_HOST, fd))),
        }
    }

    /// Walks a path. With `how`, it may end by opening the file in that way.
    pub(super) fn walk(
        self,
        dirfd: i32,
        path: &[u8],
        rules: Rules,
        how: Option<OpenHow>,
    ) -> Result<End<'a>, Errno> {
        check_length(path)?;
        let start = match path[0] {
            b'/' if rules.resolve & RESOLVE_BENEATH != 0 => return Err(Errno::EXDEV),
            b'/' if rules.resolve & RESOLVE_IN_ROOT == 0 => self.root(!self.files.is_rooted)?,
            _ => self.start(dirfd)?,
        };
        Walk::new(self, start, rules).run(path, how)
    }

    /// The host's root directory, or else the guest's own.
    pub(super) fn root(self, of_host: bool) -> Result<Place<'static>, Errno> {
        if of_host { pin_real(c"/") } else { self.files.table.root() }
    }

    /// The file that a descriptor has open, or the working directory for `AT_FDCWD`.
    pub(crate) fn start(self, dirfd: i32) -> Result<Place<'a>, Errno> {
        if dirfd != AT_FDCWD {
            return self.descriptor(self.fds.pin(dirfd)?);
        }
        let own = lock(&self.files.state).directory.clone();
        own.map_or_else(
            || if self.files.is_rooted { Err(Errno::ENOENT) } else { pin_real(c".") },
            Ok,
        )
    }

    pub(crate) fn descriptor(self, pinned: Pinned<'a>) -> Result<Place<'a>, Errno> {
        let site = self.site_of(&pinned)?;
        match site.serving {
            Serving::Contents | Serving::StandIn => {
                Ok(pinned.attached::<OpenFile>().ok_or(Errno::EBADF)?.place.clone())
            }
            _ => Ok(Place::new(site, Node::Host(HostFd::Pinned(Arc::new(pinned))))),
        }
    }

    /// Where a descriptor's file is. One that a confined guest has inherited, or received from a
    /// socket, is looked for in the mounts once.
    pub(crate) fn site_of(self, pinned: &Pinned<'_>) -> Result<Site, Errno> {
        match pinned.tag() {
            Tag::File(site) => return Ok(site),
            _ if !self.files.is_rooted => return Ok(Site::ON_HOST),
            Tag::Signals(_) => return Ok(Site::OUTSIDE),
            Tag::None => {}
        }
        let kind = FileType::from_raw_mode(fs::fstat(pinned).map_err(errno)?.st_mode);
        let path = (kind.is_file() || kind.is_dir()).then(|| procfs::path_of(pinned.as_fd()));
        let found = path.transpose()?.and_then(|path| {
            self.files.table.find_host_path(path.as_os_str().as_bytes()).map(|(site, _)| site)
        });
        let site = found.unwrap_or(Site::OUTSIDE);
        let site = Site { serving: self.serving(site), ..site };
        pinned.set_tag(Tag::File(site));
        Ok(site)
    }

    /// How much of the calls on a real file at this site Linux can be left to do.
    pub(super) fn serving(self, site: Site) -> Serving {
        if self.files.scratch(site).is_some() {
            Serving::Metered
        } else if site.mount == Site::FOREIGN || self.files.table.children(site.point).count() > 0 {
            Serving::Real
        } else {
            Serving::Plain
        }
    }

    /// The guest's path to a file, which is empty for its root. For a file outside its mounts, this
    /// is what procfs calls it.
    pub(crate) fn path(self, file: &Place<'_>) -> Result<Vec<u8>, Errno> {
        let table = &self.files.table;
        if let Some(path) = table.point(file.site.point).map(|it| &it.path).or(file.path.as_ref()) {
            return Ok(path.to_vec());
        }
        let host = procfs::path_of(file.fd().ok_or(Errno::ENOENT)?)?.into_os_string().into_vec();
        let Some(mount) = table.mount(file.site) else {
            return Ok(self.guest_path(&host).unwrap_or(host));
        };
        let root = procfs::path_of(mount.host_root().ok_or(Errno::ENOENT)?)?;
        // Another process can have moved it out of the mount.
        let rest = beneath(&host, root.as_os_str().as_bytes()).ok_or(Errno::ENOENT)?;
        Ok([&table.points[usize::from(mount.point)].path, rest].concat())
    }

    /// The index of the mount that a descriptor's file is in, and its path from there, unless the file
    /// has been removed.
    pub(crate) fn path_in_mount(self, fd: i32) -> Option<(u16, Vec<u8>)> {
        let file = self.descriptor(self.fds.pin(fd).ok()?).ok()?;
        let (table, stat) = (&self.files.table, file.real().and_then(|fd| fs::fstat(fd).ok()));
        let mount = table.mount(file.site)?;
        match (stat, &mount.root) {
            (Some(stat), _) if stat.st_nlink == 0 => return None,
            (Some(stat), Node::Dev(_)) => {
                return Some((file.site.mount, dev::name_of(&stat)?.into()));
            }
            _ => {}
        }
        let path = self.path(&file).ok()?;
        let rest = beneath(&path, &table.point(mount.point)?.path)?;
        Some((file.site.mount, rest.strip_prefix(b"/").unwrap_or(rest).into()))
    }

    /// A confined guest's name for a path of the host's, which has no links.
    pub(crate) fn guest_path(self, host: &[u8]) -> Option<Vec<u8>> {
        self.files.is_rooted.then(|| self.files.table.find_host_path(host))?.map(|(_, path)| path)
    }

    /// Makes `directory` the working directory. For a guest without mounts that is the thread's.
    pub(crate) fn change_directory(self, directory: Place<'_>) -> Result<(), Errno> {
        if !directory.kind()?.is_dir() {
            return Err(Errno::ENOTDIR);
        } else if directory.site.mount == Site::FOREIGN {
            return Err(Errno::EACCES);
        }
        let own = match directory.real().filter(|_| !self.files.is_rooted) {
            Some(fd) => {
                rustix::process::fchdir(fd).map_err(errno)?;
                let known =
                    if proc_guard::is_procfs(fd) { Start::IN_PROCFS } else { Start::UNKNOWN };
                self.files.directory.0.store(known, Relaxed);
                None
            }
            None => {
                self.check_access(&directory, X_OK, AT_EACCESS)?;
                self.files.directory.0.store(Start::IN_PROCFS, Relaxed);
                Some(directory.into_owned()?)
            }
        };
        lock(&self.files.state).directory = own;
        Ok(())
    }

    /// The path of the working directory, unless that is the thread's real one.
    pub(crate) fn directory_path(self) -> Option<Result<Vec<u8>, Errno>> {
        let directory = lock(&self.files.state).directory.clone()?;
        Some(match directory.real().map(fs::fstat) {
            Some(Ok(stat)) if stat.st_nlink == 0 => Err(Errno::ENOENT),
            _ => self.path(&directory).map(|path| if path.is_empty() { b"/".into() } else { path }),
        })
    }

    /// Makes the thread's real working directory the guest's, for a native program. One that is not
    /// on the host becomes the root, so that relative paths lead to no other files.
    pub(crate) fn enter_real_directory(self) -> Result<(), Errno> {
        let Some(directory) = lock(&self.files.state).directory.clone() else { return Ok(()) };
        let entered = match (directory.real(), &directory.node, &directory.path) {
            (Some(fd), ..) => return rustix::process::fchdir(fd).map_err(errno),
            (_, Node::Empty, Some(path)) => rustix::process::chdir(&path[..]).ok(),
            _ => None,
        };
        entered.map_or_else(|| rustix::process::chdir(c"/").map_err(errno), Ok)
    }

    /// Sets what `/proc/self/exe` leads to.
    pub(crate) fn set_program(self, program: Place<'_>) {
        lock(&self.files.state).program = program.into_owned().ok();
    }
}

fn check_length(path: &[u8]) -> Result<(), Errno> {
    match path.len() {
        0 => Err(Errno::ENOENT),
        PATH_MAX.. => Err(Errno::ENAMETOOLONG),
        _ => Ok(()),
    }
}

/// The thread's real root or working directory.
fn pin_real(path: &CStr) -> Result<Place<'static>, Errno> {
    Ok(Place::new(Site::ON_HOST, fs::open(path, PIN, Mode::empty()).map_err(errno)?))
}
