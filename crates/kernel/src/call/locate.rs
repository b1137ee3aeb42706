//! Where a call's paths lead.

use std::ffi::{CString, OsStr};
use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use thinwall_abi::args::{Args, low};
use thinwall_abi::consts::*;
use thinwall_abi::{Errno, Kind, MAX_ARGS, Syscall, args};

use crate::call::{Arg, Call, Value};
use crate::fd::{Site, Tag};
use crate::fs::{ENVIRONMENT_PATH, Located, Place, Rules, stays_at_start};
use crate::sys::procfs;

/// The positions after `openat`'s four parameters, which keep what `openat2` adds: the `RESOLVE_`
/// flags, and whether the call came as `openat2`.
const RESOLVE: usize = 4;
const HAS_RESOLVE: usize = 5;

/// One of a call's paths, and how Linux will look it up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Lookup<'a> {
    /// The parameter's name.
    pub name: &'static str,
    /// The descriptor at which a relative path starts, unless that is the working directory.
    pub directory: Option<i32>,
    /// `None` if the call acts on that starting point itself, as with `AT_EMPTY_PATH`.
    pub path: Option<&'a Path>,
    /// Whether the call follows a symlink that the path ends in.
    pub follows: bool,
    /// Whether the call makes, moves or removes the path's last name.
    pub changes_name: bool,
}

/// What a call does to the file that its path leads to.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Intent {
    Look,
    Change,
}

impl Lookup<'_> {
    fn bytes(&self) -> &[u8] {
        self.path.map_or(b"", |path| path.as_os_str().as_bytes())
    }
}

impl<'a> Call<'a> {
    /// How each of the call's paths will be looked up, in order. A path that could not be read is
    /// left out, and Linux refuses it.
    pub fn lookups(&self) -> impl Iterator<Item = Lookup<'_>> {
        (0..self.syscall.kinds().len()).filter_map(|index| self.lookup(index))
    }

    /// For an `openat` that the guest made as `openat2`, its `RESOLVE_` flags.
    ///
    /// They are what confines a WASI guest, so a layer that opens files itself must obey them.
    #[inline]
    pub fn resolve_flags(&self) -> Option<i32> {
        (self.syscall == Syscall::openat && self.raw[HAS_RESOLVE] != 0)
            .then(|| low(self.raw[RESOLVE]))
    }

    /// Marks an `openat` as having come as `openat2`, with at least these `RESOLVE_` flags.
    pub(crate) fn add_resolve_flags(&mut self, flags: i32) {
        self.raw[RESOLVE] |= i64::from(flags);
        self.raw[HAS_RESOLVE] = 1;
    }

    /// Where the path with this name leads: absolute, and without any link that the call would
    /// follow. Its last name need not exist. This is the host's path if the file is the host's, and
    /// otherwise the guest's, as in an archive.
    ///
    /// The call is tied to what was found. It acts on that file or name, or fails as this
    /// did, whatever is renamed, relinked or closed meanwhile. Only a native program that
    /// `execve` starts is looked up again. This takes several syscalls, and procfs.
    ///
    /// # Errors
    ///
    /// Linux's, for a path that leads nowhere, and `EINVAL` if the call has no such path.
    pub fn locate(&mut self, name: &str) -> Result<PathBuf, Errno> {
        let index = self.path_position(name)?;
        let lookup = self.lookup(index).ok_or(Errno::EFAULT)?;
        let (resolver, dirfd) = (self.resolver(), self.directory_of(index));
        let found = match (lookup.path, lookup.directory) {
            _ if self.storage.overrides.located[index].is_some() => None,
            (None, Some(number)) => return self.descriptor(number)?.path(),
            (None, None) => return resolver.start(dirfd)?.path_for_layer(),
            (Some(path), _) if lookup.bytes() == ENVIRONMENT_PATH.to_bytes() => {
                return Ok(path.to_owned());
            }
            _ if lookup.changes_name => Some(resolver.name(dirfd, lookup.bytes())),
            _ => Some(resolver.locate(dirfd, lookup.bytes(), self.rules(lookup, Intent::Change))),
        };
        let found = found.map(|found| found.and_then(Located::into_owned));
        let slot = &mut self.overrides().located[index];
        let found = found.or_else(|| slot.take()).ok_or(Errno::EINVAL)?;
        match slot.insert(found).as_ref().map_err(|errno| *errno)? {
            Located::File(file) => file.path_for_layer(),
            Located::Name(directory, name) => {
                let last = Path::new(OsStr::from_bytes(name.to_bytes())).file_name();
                directory
                    .path_for_layer()
                    .map(|path| last.into_iter().fold(path, |it, name| it.join(name)))
            }
        }
    }

    /// Makes the path with this name lead to `file`, which needs no name on the host.
    ///
    /// # Errors
    ///
    /// `EINVAL` if the call has no such path, or if it would not follow a link there.
    pub fn redirect(&mut self, name: &str, file: OwnedFd) -> Result<(), Errno> {
        let index = self.path_position(name)?;
        self.lookup(index).filter(|lookup| lookup.follows).ok_or(Errno::EINVAL)?;
        self.overrides().located[index] = Some(Ok(Located::File(Place::new(Site::ON_HOST, file))));
        Ok(())
    }

    /// Has `check` look at the file that this `openat` opens, before the guest has a number
    /// for it. Its error becomes the call's; a file that was created or truncated stays so.
    pub fn check_opened(&mut self, check: fn(BorrowedFd<'_>) -> Result<(), Errno>) {
        self.overrides().open_checks.push(check);
    }

    fn path_position(&self, name: &str) -> Result<usize, Errno> {
        let index = self.position(name)?;
        matches!(self.kinds[index], Kind::Path).then_some(index).ok_or(Errno::EINVAL)
    }

    /// How the argument at this position will be looked up, if it is a path that could be read.
    fn lookup(&self, index: usize) -> Option<Lookup<'_>> {
        use Syscall::*;

        let arg = matches!(self.kinds[index], Kind::Path).then(|| Arg::new(self, index))?;
        let flags = match self.syscall {
            openat => args::openat::from_raw(self.raw).flags,
            statx => args::statx::from_raw(self.raw).flags,
            newfstatat => args::newfstatat::from_raw(self.raw).flags,
            faccessat2 => args::faccessat2::from_raw(self.raw).flags,
            utimensat => args::utimensat::from_raw(self.raw).flags,
            fchownat => args::fchownat::from_raw(self.raw).flags,
            linkat => args::linkat::from_raw(self.raw).flags,
            inotify_add_watch => args::inotify_add_watch::from_raw(self.raw).mask,
            _ => 0,
        };
        let has = |wanted: i32| flags & wanted == wanted;
        let changes_name =
            matches!(self.syscall, mkdirat | mknodat | unlinkat | renameat2 | symlinkat)
                || self.syscall == linkat && arg.name() == "newpath";
        let (follows, may_be_empty) = match self.syscall {
            _ if changes_name => (false, false),
            openat => (!has(O_NOFOLLOW) && (has(O_PATH) || !has(O_CREAT | O_EXCL)), false),
            statx | newfstatat | faccessat2 | utimensat | fchownat => {
                (!has(AT_SYMLINK_NOFOLLOW), has(AT_EMPTY_PATH))
            }
            linkat => (has(AT_SYMLINK_FOLLOW), has(AT_EMPTY_PATH)),
            inotify_add_watch => (!has(IN_DONT_FOLLOW), false),
            readlinkat => (false, true),
            lgetxattr | llistxattr | lsetxattr | lremovexattr => (false, false),
            _ => (true, false),
        };
        let path = match arg.value() {
            Value::Path(path) => {
                Some(path).filter(|it| !(may_be_empty && it.as_os_str().is_empty()))
            }
            Value::Null if self.syscall == utimensat && self.directory_of(index) != AT_FDCWD => {
                None
            }
            Value::Null if may_be_empty && matches!(self.syscall, statx | newfstatat) => None,
            _ => return None,
        };
        let directory = Some(self.directory_of(index)).filter(|number| *number != AT_FDCWD);
        Some(Lookup { name: arg.name(), directory, path, follows, changes_name })
    }

    fn rules(&self, lookup: Lookup<'_>, intent: Intent) -> Rules {
        let resolve = self.resolve_flags().unwrap_or(0);
        Rules { follows: lookup.follows, resolve, only_looks: intent == Intent::Look }
    }

    /// Whether Linux can be given the call's paths as they are. If so, the descriptors that they
    /// start at are tied to their files.
    pub(crate) fn is_direct(&mut self, intent: Intent) -> bool {
        let files = &self.process.files;
        let mut first = None;
        for index in 0..MAX_ARGS {
            if !matches!(self.kinds[index], Kind::Path) {
                continue;
            }
            let dirfd = self.directory_of(index);
            let can_change = dirfd != AT_FDCWD && self.process.fds.unshared().is_none();
            if self.storage.overrides.located[index].is_some()
                || can_change && self.descriptor(dirfd).is_err()
            {
                return false;
            }
            // Linux refuses a path that could not be read.
            let Some(lookup) = self.lookup(index) else { continue };
            let tag = || self.fds().pin(dirfd).map_or(Tag::None, |start| start.tag());
            let Some(site) = files.direct_site(dirfd, lookup.bytes(), tag) else { return false };
            let stays = stays_at_start(lookup.bytes(), lookup.follows);
            let is_direct = match intent {
                // Without procfs there is no link that could lead to a descriptor of the host's.
                _ if site.mount == Site::HOST => {
                    intent == Intent::Look || stays || !procfs::is_mounted()
                }
                Intent::Look => stays && self.syscall != Syscall::faccessat2,
                Intent::Change => stays && !site.read_only,
            };
            if !is_direct || *first.get_or_insert(site.mount) != site.mount {
                return false;
            }
        }
        true
    }

    /// The file that the path at this position leads to.
    pub(crate) fn file_at(&self, index: usize, intent: Intent) -> Result<Place<'a>, Errno> {
        let (lookup, dirfd) = (self.lookup(index).ok_or(Errno::EFAULT)?, self.directory_of(index));
        match &self.storage.overrides.located[index] {
            Some(located) => located.clone()?.into_file(),
            None if lookup.path.is_none() => self.resolver().start(dirfd),
            None => self.resolver().file(dirfd, lookup.bytes(), self.rules(lookup, intent)),
        }
    }

    /// The last name of the path at this position, and its directory.
    pub(crate) fn name_at(&self, index: usize) -> Result<(Place<'a>, CString), Errno> {
        let located = match &self.storage.overrides.located[index] {
            Some(located) => located.clone()?,
            None => {
                self.resolver().name(self.directory_of(index), self.c_str_at(index)?.to_bytes())?
            }
        };
        if let Located::Name(directory, name) = located {
            Ok((directory, name))
        } else {
            Err(Errno::EIO)
        }
    }
}
