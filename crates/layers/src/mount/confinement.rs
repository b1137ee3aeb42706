//! Keeps a Linux guest within its mounts.
//!
//! Landlock decides what can be opened, made, moved and removed. It has no say on a file's
//! attributes, on watching it, on Unix sockets or on an `open` that neither reads nor writes, and
//! before Linux 6.2 none on truncating, so those are checked here.

use std::ffi::OsStr;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use landlock::{
    ABI, Access, AccessFs, BitFlags, CompatLevel, Compatible, PathBeneath, PathFd, Ruleset,
    RulesetAttr, RulesetCreated, RulesetCreatedAttr,
};
use rustix::fs::{self, FileType, Mode, OFlags, PROC_SUPER_MAGIC};
use thinwall_kernel::abi::consts::{AF_UNIX, O_ACCMODE, O_PATH, O_RDONLY, O_TRUNC};
use thinwall_kernel::{Call, Errno, Layer, Next, Setup, Syscall, SyscallSet};

use super::{Backing, Mount};
use crate::Error;
use crate::error::errno;
use crate::policy::{takes_abstract_name, unix_address};

/// The rights up to truncating. Later ones cover commands of `ioctl` that no guest can give.
const LEVEL: ABI = ABI::V3;

/// What nearly any program counts on.
const DEVICES: [&str; 5] = ["/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom"];

/// The calls that learn more of a file than `stat` does, without opening it.
const PEEKS: [Syscall; 5] = {
    use Syscall::*;
    [getxattr, lgetxattr, listxattr, llistxattr, inotify_add_watch]
};

type Failure = Box<dyn std::error::Error + Send + Sync>;

#[derive(Clone)]
pub(crate) struct Confinement {
    areas: Vec<Area>,
    hides_procfs: bool,
}

#[derive(Clone)]
struct Area {
    /// Without links.
    path: PathBuf,
    rights: BitFlags<AccessFs>,
}

impl Area {
    fn new(mount: &Mount, host: &Path) -> Result<Self, Error> {
        let unusable = |error| {
            Error::io(
                format_args!("cannot open the directory {} for the guest", host.display()),
                error,
            )
        };
        let path = host
            .canonicalize()
            .and_then(|path| path.join(".").metadata().map(|_| path))
            .map_err(unusable)?;
        let mut rights = AccessFs::from_all(LEVEL) & !(AccessFs::MakeChar | AccessFs::MakeBlock);
        match mount.source {
            Backing::Directory(_)
                if Path::new(&mount.guest).canonicalize().ok().as_ref() != Some(&path) =>
            {
                return Err(Error::new(format_args!(
                    "a Linux guest knows a directory only by the host's name, so {} cannot be mounted as {}",
                    host.display(),
                    mount.guest.display()
                )));
            }
            _ if mount.read_only => rights = AccessFs::from_read(LEVEL),
            // `bind` would make a name that is not counted.
            Backing::Scratch(_) => rights.remove(AccessFs::MakeSock),
            _ => {}
        }
        Ok(Self { path, rights })
    }

    fn is_writable(&self) -> bool {
        self.rights.contains(AccessFs::WriteFile)
    }
}

impl Confinement {
    pub(super) fn new(mounts: &[Mount]) -> Result<Self, Error> {
        let areas = mounts.iter().filter_map(|mount| Some(Area::new(mount, mount.host_path()?)));
        let areas = areas.collect::<Result<Vec<_>, _>>()?;
        for inner in areas.iter().filter(|area| !area.is_writable()) {
            if let Some(outer) =
                areas.iter().find(|it| it.is_writable() && inner.path.starts_with(&it.path))
            {
                return Err(Error::new(format_args!(
                    "Landlock cannot keep {} read-only inside {}, which is writable",
                    inner.path.display(),
                    outer.path.display()
                )));
            }
        }
        let shows_procfs =
            |area: &Area| area.path.starts_with("/proc") || area.path == Path::new("/");
        Ok(Self { hides_procfs: !areas.iter().any(shows_procfs), areas })
    }

    fn rules(&self) -> Result<RulesetCreated, Failure> {
        let rules = Ruleset::default().set_compatibility(CompatLevel::HardRequirement);
        let rules = rules.handle_access(AccessFs::from_all(ABI::V1)).map_err(|_| {
            "this kernel cannot confine a Linux guest to its mounts: Landlock is missing, disabled or forbidden"
        })?;
        let rules = rules.set_compatibility(CompatLevel::BestEffort);
        let mut rules = rules.handle_access(AccessFs::from_all(LEVEL))?.create()?;
        for Area { path, rights } in &self.areas {
            rules = rules.add_rule(PathBeneath::new(PathFd::new(path)?, *rights))?;
        }
        for device in DEVICES.into_iter().flat_map(PathFd::new) {
            rules = rules
                .add_rule(PathBeneath::new(device, AccessFs::ReadFile | AccessFs::WriteFile))?;
        }
        // Thinwall itself reads it on the guest's threads.
        let procfs =
            PathBeneath::new(PathFd::new("/proc")?, AccessFs::ReadFile | AccessFs::ReadDir);
        Ok(rules.add_rule(procfs)?)
    }

    /// Fails outside the mounts.
    fn is_writable(&self, path: &Path) -> Result<bool, Errno> {
        let around = self.areas.iter().filter(|area| path.starts_with(&area.path));
        around.map(Area::is_writable).max().ok_or(Errno::EACCES)
    }

    fn check_writable(&self, path: &Path) -> Result<(), Errno> {
        if self.is_writable(path)? { Ok(()) } else { Err(Errno::EROFS) }
    }

    /// Checks an `openat` whose flags ask Landlock for less than they do.
    fn check_open(&self, call: &mut Call<'_>, flags: i32) -> Result<(), Errno> {
        let is_allowed = if flags & O_PATH != 0 {
            let path = call.locate("path")?;
            // A program may walk down to a mount one directory at a time.
            let leads_to =
                |area: &Area| area.path.starts_with(&path) || path.starts_with(&area.path);
            self.areas.iter().any(leads_to) || is_device(&path) || has_open(call, &path)
        } else if flags & O_ACCMODE == O_ACCMODE {
            // Linux demands the permissions to read and to write, and grants neither.
            let path = call.locate("path")?;
            self.is_writable(&path) == Ok(true) || is_device(&path)
        } else if flags & (O_ACCMODE | O_TRUNC) == O_RDONLY | O_TRUNC {
            return self.check_writable(&call.locate("path")?);
        } else {
            true
        };
        if is_allowed { Ok(()) } else { Err(Errno::EACCES) }
    }

    /// Passes on a call that may name a Unix socket, which has to be in a writable mount.
    fn reach(&self, call: &mut Call<'_>, next: Next<'_>) -> Result<i64, Errno> {
        let Some(name) = unix_address(call) else { return next.run(call) };
        let name = name.split(|byte| *byte == 0).next().unwrap_or_default();
        // An abstract name is in no mount.
        if name.is_empty() {
            return Err(Errno::EACCES);
        }
        let socket =
            fs::open(OsStr::from_bytes(name), OFlags::PATH | OFlags::CLOEXEC, Mode::empty())
                .map_err(errno)?;
        let link = format!("/proc/thread-self/fd/{}", socket.as_raw_fd());
        self.check_writable(&std::fs::read_link(&link).map_err(errno)?)
            .map_err(|_| Errno::EACCES)?;
        call.set_address(&[&AF_UNIX.to_le_bytes()[..2], link.as_bytes()].concat())?;
        next.run(call)
    }
}

fn is_device(path: &Path) -> bool {
    DEVICES.iter().any(|device| path == *device)
}

/// Whether one of the guest's descriptors is for this file.
fn has_open(call: &Call<'_>, path: &Path) -> bool {
    let mut is_open = false;
    call.for_each_descriptor(|file| is_open |= file.path().is_ok_and(|it| it == path));
    is_open
}

/// Lets `/dev/stdout` and the like be opened, for what the descriptor allows.
fn allow_reopening(rules: RulesetCreated, file: BorrowedFd<'_>) -> Result<RulesetCreated, Failure> {
    let (kind, flags) = (FileType::from_raw_mode(fs::fstat(file)?.st_mode), fs::fcntl_getfl(file)?);
    let rights = match flags & (OFlags::ACCMODE | OFlags::PATH) {
        _ if !(kind.is_file() || kind.is_char_device() || kind.is_fifo()) => return Ok(rules),
        OFlags::RDONLY => AccessFs::ReadFile.into(),
        OFlags::WRONLY => AccessFs::WriteFile | AccessFs::Truncate,
        OFlags::RDWR => AccessFs::ReadFile | AccessFs::WriteFile | AccessFs::Truncate,
        _ => return Ok(rules),
    };
    let mut rules = rules;
    // Landlock takes no rule for a pipe or a memfd, and needs none.
    let _ = (&mut rules).add_rule(PathBeneath::new(file.as_fd(), rights));
    Ok(rules)
}

fn refuse_procfs(file: BorrowedFd<'_>) -> Result<(), Errno> {
    if fs::fstatfs(file).map_err(errno)?.f_type == PROC_SUPER_MAGIC {
        Err(Errno::EACCES)
    } else {
        Ok(())
    }
}

impl Layer for Confinement {
    type State = ();

    fn syscalls(&self) -> SyscallSet {
        use Syscall::*;

        let by_path = [
            fchmodat,
            fchownat,
            utimensat,
            truncate,
            setxattr,
            lsetxattr,
            removexattr,
            lremovexattr,
        ];
        let others = [
            fchmod,
            fchown,
            fsetxattr,
            fremovexattr,
            openat,
            chroot,
            bind,
            listen,
            connect,
            sendto,
            sendmsg,
        ];
        by_path.into_iter().chain(others).chain(PEEKS).collect()
    }

    fn start(&self, (): &mut (), setup: &mut Setup<'_>) -> io::Result<()> {
        let rules = self.rules().map_err(io::Error::other)?;
        setup.on_own_thread(|files| {
            let rules = files.iter().copied().try_fold(rules, allow_reopening);
            rules.and_then(|rules| Ok(rules.restrict_self()?)).map(drop).map_err(io::Error::other)
        });
        let mounts = self.clone();
        setup.still_allows(move |path, writes| {
            mounts.is_writable(path).is_ok_and(|is_writable| is_writable || !writes)
        });
        Ok(())
    }

    fn call(&self, (): &(), call: &mut Call<'_>, next: Next<'_>) -> Result<i64, Errno> {
        let int = |name| call.int(name).and_then(|value| i32::try_from(value).ok());
        match (call.syscall(), int("fd")) {
            (Syscall::connect | Syscall::sendto | Syscall::sendmsg, _) => {
                return self.reach(call, next);
            }
            (Syscall::bind | Syscall::listen, _) => {
                return if takes_abstract_name(call) { Err(Errno::EACCES) } else { next.run(call) };
            }
            (peek, _) if PEEKS.contains(&peek) => {
                let path = call.locate("path")?;
                // A tar's files are in memory.
                if !path.as_os_str().as_bytes().starts_with(b"/memfd:") && !is_device(&path) {
                    self.is_writable(&path)?;
                }
            }
            // A root of the guest's making could hold a procfs of its making.
            (Syscall::chroot, _) => return Err(Errno::EPERM),
            (Syscall::openat, _) => {
                let flags = int("flags").ok_or(Errno::EINVAL)?;
                self.check_open(call, flags)?;
                if self.hides_procfs {
                    call.check_opened(refuse_procfs);
                }
            }
            (_, Some(number)) => self.check_writable(&call.descriptor(number)?.path()?)?,
            (_, None) => self.check_writable(&call.locate("path")?)?,
        }
        next.run(call)
    }
}
