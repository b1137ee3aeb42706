//! Opens the file that a path leads to.

use std::ffi::CStr;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::sync::{Arc, Mutex};

use rustix::fs::{self, FileType, OFlags, SeekFrom};
use thinwall_abi::Errno;
use thinwall_abi::consts::*;
use thinwall_abi::layout::OpenHow;
use thinwall_os::lock;

use super::attributes::{check_writable, read_only_error};
use super::changes::NewFile;
use super::listing::Listing;
use super::place::HostFd;
use super::walk::End;
use super::{Contents, Located, Node, Place, Resolver, Rules, proc_guard};
use crate::fd::{self, Charge, FdMap, FileMarks, OpenedFd, Serving, Site, Tag, host_locks};
use crate::sys::{self, errno, open_flags, procfs};

/// How often an `open` starts again, because its last name has changed meanwhile.
const ATTEMPTS: u32 = 32;

/// What is kept with a descriptor that Linux cannot answer for by itself.
pub(crate) struct OpenFile {
    pub(crate) place: Place<'static>,
    pub(super) listing: Mutex<Listing>,
    /// What others who open the file meanwhile may share.
    _contents: Option<(Contents, Charge)>,
    /// The descriptor, if it is lent to the guest so that it can serve again.
    lent: Option<(OwnedFd, Charge)>,
}

impl OpenFile {
    fn new(place: Place<'static>) -> Self {
        Self { place, listing: Mutex::default(), _contents: None, lent: None }
    }
}

impl AsFd for OpenFile {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.lent.as_ref().expect("only a file with a descriptor is lent").0.as_fd()
    }
}

/// A descriptor for the guest's map.
pub(crate) struct Opened {
    pub(crate) fd: OpenedFd,
    pub(crate) marks: FileMarks,
}

impl Opened {
    fn new(fd: OpenedFd, site: Site, serving: Serving, file: Option<Arc<OpenFile>>) -> Self {
        let tag = Tag::File(Site { serving, ..site });
        Self { fd, marks: FileMarks { tag, values: Vec::from_iter(file.map(|it| it as _)) } }
    }
}

/// Widens flags for a field of [`OpenHow`].
pub(crate) fn bits(flags: i32) -> u64 {
    flags.cast_unsigned().into()
}

/// Whether `how` has all of these `O_` flags.
pub(crate) fn has(how: OpenHow, flags: i32) -> bool {
    how.flags & bits(flags) == bits(flags)
}

/// Whether an `open` needs the right to write the file.
#[inline]
pub(crate) fn writes(how: OpenHow) -> bool {
    how.flags & bits(O_ACCMODE | O_TRUNC) != 0
}

fn without(how: OpenHow, flags: i32) -> OpenHow {
    OpenHow { flags: how.flags & !bits(flags), ..how }
}

/// Opens a file for the guest, unless a descriptor that [could not be closed](host_locks) will do.
#[inline(always)]
pub(crate) fn open_or_reuse(
    fds: &FdMap,
    how: OpenHow,
    open: impl Fn(OpenHow) -> Result<OwnedFd, Errno>,
) -> Result<OwnedFd, Errno> {
    let reuse = || {
        if has(how, O_PATH) || has(how, O_DIRECTORY) || has(how, O_CREAT | O_EXCL) {
            return None;
        }
        let flags = how.flags & bits(O_NOFOLLOW) | bits(O_PATH | O_CLOEXEC);
        let located = open(OpenHow { flags, mode: 0, ..how }).ok()?;
        let flags = OFlags::from_bits_retain(open_flags(how.flags).try_into().ok()?);
        fds.reuse(located.as_fd(), flags).transpose()
    };
    match host_locks::has_deferred().then(reuse).flatten() {
        Some(reused) => reused,
        None => open(how),
    }
}

impl Resolver<'_, '_> {
    /// Opens a path as `openat2` does. `how` must be valid, and have the flags that the host needs.
    pub(crate) fn open(self, dirfd: i32, path: &[u8], how: OpenHow) -> Result<Opened, Errno> {
        let follows = !has(how, O_NOFOLLOW) && !has(how, O_CREAT | O_EXCL);
        let resolve = i32::try_from(how.resolve).map_err(|_| Errno::EINVAL)?;
        let rules = Rules { follows, resolve, only_looks: false };
        let attempt = || match self.walk(dirfd, path, rules, Some(how))? {
            End::Opened(fd, site) => {
                Ok(Some(Opened::new(OpenedFd::New(fd), site, self.serving(site), None)))
            }
            End::Found(file, name) => self.open_file(file, name, how),
            End::Missing(directory, name) => self.create(&directory, &name, how),
        };
        (0..ATTEMPTS).find_map(|_| attempt().transpose()).unwrap_or(Err(Errno::ELOOP))
    }

    /// Opens what a layer has located, and nothing that a link has put in its place since.
    pub(crate) fn open_located(self, located: Located<'_>, how: OpenHow) -> Result<Opened, Errno> {
        let (file, name) = match located {
            Located::File(file) => (file, None),
            Located::Name(directory, name) => match self.create(&directory, &name, how)? {
                Some(created) => return Ok(created),
                None => {
                    let file = self.child(&directory, name.to_bytes())?;
                    (file, Some(Located::Name(directory, name)))
                }
            },
        };
        self.open_file(file, name, how)?.ok_or(Errno::ENOENT)
    }

    /// Opens a regular file for the kernel to read.
    pub(crate) fn open_to_read(self, file: &Place<'_>) -> Result<OwnedFd, Errno> {
        let how = OpenHow { flags: bits(O_CLOEXEC | O_NONBLOCK), mode: 0, resolve: 0 };
        match file.fd() {
            Some(fd) => self.checked(self.reopen(fd, b"", how)?).map(|(file, _)| file),
            None => self.reopen(self.contents(file)?.0.as_fd(), b"", how),
        }
    }

    /// Opens a name that was found missing. Returns `None` if it has appeared since.
    fn create(
        self,
        directory: &Place<'_>,
        name: &CStr,
        how: OpenHow,
    ) -> Result<Option<Opened>, Errno> {
        if !has(how, O_CREAT) {
            return Err(Errno::ENOENT);
        } else if name.to_bytes().ends_with(b"/") {
            return Err(Errno::EISDIR);
        }
        let new = OpenHow { flags: how.flags | bits(O_EXCL), resolve: 0, ..how };
        let created = self.add_name(directory, name, NewFile::Other, |directory, name| {
            sys::openat(self.stop, directory.as_raw_fd(), name, &new)
        });
        let site = Site { point: Site::NO_POINT, is_ordinary: false, ..directory.site };
        match created {
            Err(Errno::EEXIST) if !has(how, O_EXCL) => Ok(None),
            fd => Ok(Some(Opened::new(OpenedFd::New(fd?), site, self.serving(site), None))),
        }
    }

    /// Opens a file that has been found. `name` spares opening it through procfs. Returns `None` if
    /// the path has to be followed again.
    fn open_file(
        self,
        mut file: Place<'_>,
        mut name: Option<Located<'_>>,
        how: OpenHow,
    ) -> Result<Option<Opened>, Errno> {
        let kind = file.kind()?;
        self.check_open(&file, kind, how)?;
        if file.is_lower && writes(how) && kind.is_file() {
            (file, name) = (self.copy_up(&file, !has(how, O_TRUNC))?, None);
        }
        let Some(fd) = file.fd().filter(|_| !file.is_lower || !(kind.is_dir() || has(how, O_PATH)))
        else {
            return self.open_virtual(file.into_owned()?, how).map(Some);
        };
        let is_metered =
            self.files.scratch(file.site).is_some() && !file.is_lower && kind.is_file();
        // A scratch learns that a removed file is still held only if it is open for some use.
        let pins_metered = is_metered && has(how, O_PATH) && self.files.is_rooted;
        let (asked, how) = (how, if pins_metered { without(how, O_PATH) } else { how });
        let opened = match &name {
            Some(Located::Name(directory, name))
                if let Some(directory) = directory.real()
                    && file.path.is_none() =>
            {
                match self.open_name(directory, name, how) {
                    Err(Errno::ELOOP | Errno::ENOENT) => return Ok(None),
                    // The scratch is testing whether anyone has it open.
                    Err(Errno::EAGAIN) if is_metered => return Ok(None),
                    opened => opened?,
                }
            }
            _ if kind.is_dir() && !procfs::is_mounted() => self.open_name(fd, c".", how)?,
            // With a slash, Linux follows the link whatever the flags say.
            _ if kind.is_dir() => self.reopen(fd, b"/", how)?,
            _ => self.reopen(fd, b"", without(how, O_NOFOLLOW))?,
        };
        let (opened, in_procfs) = match has(how, O_PATH) {
            true => (opened, kind.is_dir() && proc_guard::is_procfs(fd)),
            false => self.checked(opened)?,
        };
        // The scratch has stopped counting it, since it was removed when nobody had it open.
        if is_metered && fs::fstat(&opened).map_err(errno)?.st_nlink == 0 {
            return Ok(None);
        }
        if pins_metered {
            return self.open_virtual(Place::new(file.site, opened), asked).map(Some);
        }
        let in_procfs = in_procfs.then_some(Serving::Real);
        self.opened_on_host(OpenedFd::New(opened), file, in_procfs).map(Some)
    }

    /// Fails as Linux would before it opens a file.
    fn check_open(self, file: &Place<'_>, kind: FileType, how: OpenHow) -> Result<(), Errno> {
        let reads = how.flags & bits(O_ACCMODE) != bits(O_WRONLY);
        Err(match kind {
            _ if has(how, O_CREAT | O_EXCL) => Errno::EEXIST,
            _ if has(how, O_DIRECTORY) && !kind.is_dir() => Errno::ENOTDIR,
            _ if has(how, O_PATH) => return Ok(()),
            _ if has(how, O_TMPFILE) && file.site.read_only => read_only_error(file.site),
            // A file without a name would take space that no count finds.
            _ if has(how, O_TMPFILE) && self.files.scratch(file.site).is_some() => {
                Errno::EOPNOTSUPP
            }
            _ if has(how, O_TMPFILE) => return Ok(()),
            FileType::Symlink => Errno::ELOOP,
            FileType::Directory if writes(how) || has(how, O_CREAT) => Errno::EISDIR,
            // A file outside the mounts can be opened again only for what its descriptor allows.
            _ if reads && !file.can_be_read() => Errno::EACCES,
            FileType::Directory => return Ok(()),
            _ if !kind.is_file() && file.real().is_none() => Errno::EACCES,
            _ if writes(how) => return check_writable(file),
            _ => return Ok(()),
        })
    }

    /// Opens one name, and follows no link.
    fn open_name(
        self,
        directory: BorrowedFd<'_>,
        name: &CStr,
        how: OpenHow,
    ) -> Result<OwnedFd, Errno> {
        // The name has been found, and a new file has to be counted.
        let mode = if has(how, O_TMPFILE) { how.mode } else { 0 };
        let how = OpenHow { resolve: bits(RESOLVE_NO_SYMLINKS), mode, ..how };
        let how = if self.files.has_scratch() { without(how, O_CREAT) } else { how };
        open_or_reuse(self.fds.map(), how, |how| {
            sys::openat2(self.stop, directory.as_raw_fd(), name, &how).unwrap_or_else(|| {
                let how = OpenHow { flags: how.flags | bits(O_NOFOLLOW), ..how };
                sys::openat(self.stop, directory.as_raw_fd(), name, &how)
            })
        })
    }

    /// Opens a descriptor's file again, through procfs.
    fn reopen(self, file: BorrowedFd<'_>, end: &[u8], how: OpenHow) -> Result<OwnedFd, Errno> {
        let path = procfs::host_path(file.as_raw_fd(), end);
        open_or_reuse(self.fds.map(), how, |how| sys::openat(self.stop, AT_FDCWD, &path, &how))
    }

    /// Passes on a newly opened file and whether it is in procfs, unless it exposes memory.
    fn checked(self, file: OwnedFd) -> Result<(OwnedFd, bool), Errno> {
        match proc_guard::check_opened(file.as_fd()) {
            Ok(in_procfs) => Ok((file, in_procfs)),
            Err(errno) => {
                self.fds.map().discard(file, true);
                Err(errno)
            }
        }
    }

    /// Describes a descriptor of a file of the host's.
    fn opened_on_host(
        self,
        fd: OpenedFd,
        file: Place<'_>,
        serving: Option<Serving>,
    ) -> Result<Opened, Errno> {
        let site = file.site;
        let serving = if file.is_lower {
            Serving::Contents
        } else if self.files.table.children(site.point).any(|(_, point)| point.is_listed) {
            Serving::Listed
        } else {
            return Ok(Opened::new(fd, site, serving.unwrap_or_else(|| self.serving(site)), None));
        };
        let mut kept = OpenFile::new(file.into_owned()?);
        if let (OpenedFd::New(_), Node::Host(HostFd::Owned(pin))) = (&fd, &kept.place.node) {
            kept._contents = Some((Arc::clone(pin).into(), self.fds.map().charge()?));
        }
        Ok(Opened::new(fd, site, serving, Some(Arc::new(kept))))
    }

    /// The descriptor that a WASI guest starts with for the root of a mount. It takes none of the
    /// host's besides the table's own.
    pub(crate) fn preopen(self, mount: u16) -> Result<Opened, Errno> {
        let root = self.files.table.root_of(mount);
        match &root.node {
            Node::Host(HostFd::Owned(fd)) if !root.is_lower => {
                self.opened_on_host(OpenedFd::Shared(fd.clone()), root, None)
            }
            _ => self.open_virtual(root, OpenHow { flags: bits(O_DIRECTORY), mode: 0, resolve: 0 }),
        }
    }

    fn contents(self, file: &Place<'_>) -> Result<Contents, Errno> {
        match file.node {
            Node::Virtual(inode) => self.ask(file.site, |files| files.contents(inode)),
            Node::Proc(entry) => Contents::from_bytes(self.proc_contents(entry)?),
            _ => Err(Errno::EINVAL),
        }
    }

    /// Opens a file that is not the host's. One without contents gets `/dev/null` as its stand-in.
    fn open_virtual(self, file: Place<'static>, how: OpenHow) -> Result<Opened, Errno> {
        let (fds, site) = (self.fds.map(), file.site);
        // A WASI guest cannot lock or duplicate a descriptor, so it can be lent one.
        let can_borrow = !self.files.is_rooted && site.mount != Site::HOST;
        let flags = how.flags & bits(O_PATH | O_NONBLOCK) | bits(O_CLOEXEC);
        let how = OpenHow { flags, mode: 0, resolve: 0 };
        if !file.kind()?.is_file() || has(how, O_PATH) {
            let stand_in = match can_borrow {
                true => OpenedFd::Shared(fd::null(false).map_err(errno)?),
                false => OpenedFd::New(sys::openat(self.stop, AT_FDCWD, c"/dev/null", &how)?),
            };
            let mut kept = OpenFile::new(file);
            if let Node::Host(HostFd::Owned(pin)) = &kept.place.node {
                kept._contents = Some((Arc::clone(pin).into(), fds.charge()?));
            }
            return Ok(Opened::new(stand_in, site, Serving::StandIn, Some(Arc::new(kept))));
        }
        let lend = |kept: Arc<OpenFile>| {
            Ok(Opened::new(OpenedFd::Shared(kept.clone()), site, Serving::Contents, Some(kept)))
        };
        if let Some(kept) = can_borrow.then(|| self.closed_recently(&file)).flatten() {
            fs::seek(&kept, SeekFrom::Start(0)).map_err(errno)?;
            return lend(kept);
        }
        let charge = fds.charge()?;
        let contents = self.contents(&file)?;
        let opened = sys::openat(
            self.stop,
            AT_FDCWD,
            &procfs::host_path(contents.0.as_raw_fd(), b""),
            &how,
        )?;
        let kept = OpenFile { _contents: Some((contents, charge)), ..OpenFile::new(file) };
        if !(can_borrow && self.ask(site, |files| Ok(files.is_immutable()))?) {
            let kept = Some(Arc::new(kept));
            return Ok(Opened::new(OpenedFd::New(opened), site, Serving::Contents, kept));
        }
        let kept = Arc::new(OpenFile { lent: Some((opened, fds.charge()?)), ..kept });
        let recent = &mut lock(&self.files.state).recent;
        recent.insert(0, Arc::clone(&kept));
        recent.truncate(fds.spare_files());
        lend(kept)
    }

    /// A descriptor of this file that the guest has closed.
    fn closed_recently(self, file: &Place<'_>) -> Option<Arc<OpenFile>> {
        let is_it =
            |kept: &&Arc<OpenFile>| Arc::strong_count(kept) == 1 && kept.place.path == file.path;
        lock(&self.files.state).recent.iter().find(is_it).cloned()
    }
}
