//! A `/proc/self` that describes the guest.
//!
//! A confined guest has these files and no others in `/proc`. In the host's procfs they take the
//! place of those that would describe the host.

use std::fmt::Write as _;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rustix::fs::{self, FileType, OFlags};
use thinwall_abi::Errno;
use thinwall_abi::consts::{AT_FDCWD, O_CLOEXEC};
use thinwall_os::lock;

use super::{Place, Resolver, proc_guard};
use crate::fd::Site;
use crate::sys::{self, errno, open_flags, procfs};

/// What the resolver has to ask the process.
pub(crate) trait Describe: Sync {
    /// The contents of `/proc/self/cmdline`.
    fn cmdline(&self) -> Vec<u8>;

    /// The contents of `/proc/self/maps`.
    fn maps(&self) -> String;

    /// The contents of `/proc/self/smaps`, given the host's.
    fn smaps(&self, hosts: &str) -> String;
}

/// A file in `/proc`.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum ProcEntry {
    Root,
    SelfLink,
    /// The directory that `self` leads to.
    Process,
    Cmdline,
    Maps,
    Smaps,
    Exe,
    Cwd,
    RootLink,
    Descriptors,
    Descriptor(i32),
    Infos,
    Info(i32),
}

use ProcEntry::*;

/// The files in [`Process`].
const OF_PROCESS: [(&str, ProcEntry); 8] = [
    ("cmdline", Cmdline),
    ("cwd", Cwd),
    ("exe", Exe),
    ("fd", Descriptors),
    ("fdinfo", Infos),
    ("maps", Maps),
    ("root", RootLink),
    ("smaps", Smaps),
];

impl ProcEntry {
    pub(super) fn kind(self) -> FileType {
        match self {
            Root | Process | Descriptors | Infos => FileType::Directory,
            SelfLink | Exe | Cwd | RootLink | Descriptor(_) => FileType::Symlink,
            Cmdline | Maps | Smaps | Info(_) => FileType::RegularFile,
        }
    }

    pub(super) fn inode(self) -> u64 {
        match self {
            Root => 1,
            SelfLink => 2,
            Process => 3,
            Descriptor(fd) => 16 + 2 * u64::from(fd.cast_unsigned()),
            Info(fd) => 17 + 2 * u64::from(fd.cast_unsigned()),
            _ => 4 + OF_PROCESS.iter().position(|(_, own)| *own == self).unwrap_or(0) as u64,
        }
    }
}

impl<'a> Resolver<'a, '_> {
    /// The guest's own file, if this name in a directory of the host's would describe the host.
    pub(super) fn own_proc_entry(self, directory: &Place<'_>, name: &[u8]) -> Option<ProcEntry> {
        let entry = self.proc_lookup(Process, name).ok()?;
        let fd = directory.real().filter(|fd| proc_guard::is_procfs(*fd))?;
        let id = procfs::path_of(fd).ok()?;
        // The directory of any of the host's threads shows the same.
        Path::new("/proc/self/task").join(id.file_name()?).exists().then_some(entry)
    }

    pub(super) fn proc_lookup(self, directory: ProcEntry, name: &[u8]) -> Result<ProcEntry, Errno> {
        let name = str::from_utf8(name).map_err(|_| Errno::ENOENT)?;
        let number = || name.parse::<i32>().ok().filter(|number| number.to_string() == name);
        let open = || number().filter(|number| self.fds.pin(*number).is_ok());
        let found = match directory {
            Root if matches!(name, "self" | "thread-self") => Some(SelfLink),
            Root => (number() == Some(sys::getpid())).then_some(Process),
            Process => OF_PROCESS.iter().find(|(own, _)| *own == name).map(|(_, entry)| *entry),
            Descriptors => open().map(Descriptor),
            Infos => open().map(Info),
            _ => None,
        };
        found.ok_or(Errno::ENOENT)
    }

    pub(super) fn proc_names(self, directory: ProcEntry) -> Vec<String> {
        match directory {
            Root => vec![sys::getpid().to_string(), "self".into(), "thread-self".into()],
            Process => OF_PROCESS.iter().map(|(name, _)| (*name).into()).collect(),
            _ => self.fds.map().list().iter().map(|(number, _)| number.to_string()).collect(),
        }
    }

    /// The file that a "magic" link at this site leads to, or `None` for any other entry.
    pub(super) fn proc_target(
        self,
        link: ProcEntry,
        site: Site,
    ) -> Option<Result<Place<'a>, Errno>> {
        let descriptor = |number| {
            let pinned = self.fds.pin(number).map_err(|_| Errno::ENOENT)?;
            let access = pinned.usable_flags().ok().map(|flags| flags & OFlags::ACCMODE);
            Ok(Place { access, ..self.descriptor(pinned)? })
        };
        Some(match link {
            Descriptor(number) => descriptor(number),
            Cwd => self.start(AT_FDCWD),
            RootLink => self.root(site.mount == Site::HOST),
            Exe => lock(&self.files.state).program.clone().ok_or(Errno::ENOENT),
            _ => return None,
        })
    }

    pub(super) fn proc_link(self, link: ProcEntry) -> Result<Vec<u8>, Errno> {
        let path = match link {
            SelfLink => return Ok(sys::getpid().to_string().into()),
            RootLink => Vec::new(),
            _ => self.path(&self.proc_target(link, Site::ON_HOST).ok_or(Errno::EINVAL)??)?,
        };
        Ok(if path.is_empty() { b"/".into() } else { path })
    }

    pub(super) fn proc_contents(self, file: ProcEntry) -> Result<Vec<u8>, Errno> {
        match file {
            Cmdline => Ok(self.guest.cmdline()),
            Maps => Ok(self.guest.maps().into()),
            Smaps => {
                let hosts = std::fs::read("/proc/thread-self/smaps").map_err(errno)?;
                Ok(self.guest.smaps(&String::from_utf8_lossy(&hosts)).into())
            }
            Info(number) => self.fdinfo(number).map(Into::into),
            _ => Err(Errno::EINVAL),
        }
    }

    /// Linux's own description, with the guest's flags, and without the host's numbers of the
    /// descriptors in an epoll set.
    fn fdinfo(self, number: i32) -> Result<String, Errno> {
        let file = self.fds.pin(number).map_err(|_| Errno::ENOENT)?;
        let closes = if self.fds.map().close_on_exec(number)? { O_CLOEXEC } else { 0 };
        let flags = open_flags(fs::fcntl_getfl(&file).map_err(errno)?.bits().into());
        let hosts = std::fs::read(format!("/proc/thread-self/fdinfo/{}", file.raw()));
        let mut text = String::new();
        for line in std::ffi::OsStr::from_bytes(&hosts.map_err(errno)?).to_string_lossy().lines() {
            let _ = match line.split_once(':') {
                Some(("flags", _)) => writeln!(text, "flags:\t0{:o}", flags | super::bits(closes)),
                Some(("tfd", _)) => Ok(()),
                _ => writeln!(text, "{line}"),
            };
        }
        Ok(text)
    }
}
