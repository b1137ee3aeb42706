//! Landlock: a second wall around a confined guest, and the only one around its native programs.

use std::error::Error;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::atomic::Ordering::Relaxed;

use landlock::{
    ABI, Access, AccessFs, BitFlags, PathBeneath, PathFd, Ruleset, RulesetAttr, RulesetCreatedAttr,
    Scope,
};
use rustix::fs::{self, FileType, OFlags};
use thinwall_os::lock;

use super::{Files, Node, dev};
use crate::fd::FdMap;
use crate::limits::NativeRefusal;
use crate::sys;

/// The rights up to truncating. Later ones cover commands of `ioctl` that no guest can give.
const LEVEL: ABI = ABI::V3;

/// The first version that can allow moving a file to another directory.
const MOVES_FILES: i64 = 2;

impl Files {
    /// Has Landlock keep this thread, and those that it starts, to the mounts, unless that would
    /// take anything from the guest. The thread must be the guest's own.
    pub(crate) fn add_second_wall(&self, fds: &FdMap, owns_process: bool) {
        if self.is_rooted && !self.table.has_foreign_code && sys::landlock_version() >= MOVES_FILES
        {
            // The resolver confines the guest by itself.
            let _ = self.restrict(fds, owns_process);
        }
    }

    /// Makes sure that a native program which this thread executes is kept to the mounts.
    pub(crate) fn confine_native(&self, fds: &FdMap) -> Result<(), NativeRefusal> {
        match self.table.native_refusal {
            Some(refusal) => Err(refusal),
            None if !self.is_rooted || self.has_landlock.load(Relaxed) => Ok(()),
            None if sys::landlock_version() < 1 => Err(NativeRefusal::NoLandlock),
            None => self.restrict(fds, true).map_err(|_| NativeRefusal::NoLandlock),
        }
    }

    fn restrict(&self, fds: &FdMap, owns_process: bool) -> Result<(), Box<dyn Error>> {
        let (all, to_read) = (AccessFs::from_all(LEVEL), AccessFs::from_read(LEVEL));
        let mut rules = Ruleset::default().handle_access(all)?;
        if owns_process {
            rules = rules.scope(Scope::Signal)?;
        }
        let mut rules = rules.create()?;
        let mut allow = |file: BorrowedFd<'_>, rights: BitFlags<AccessFs>| {
            (&mut rules).add_rule(PathBeneath::new(file, rights)).map(drop)
        };
        for mount in &self.table.mounts {
            let to_change = all & !(AccessFs::MakeChar | AccessFs::MakeBlock);
            let rights = if mount.read_only { to_read } else { to_change };
            if let Node::Host(root) = &mount.root {
                allow(root.as_fd(), if mount.is_overlay { to_read } else { rights })?;
            }
            mount.scratch.iter().try_for_each(|space| allow(space.top(), rights))?;
        }
        for device in dev::DEVICES.iter().flat_map(|(name, _)| PathFd::new(format!("/dev/{name}")))
        {
            allow(device.as_fd(), AccessFs::ReadFile | AccessFs::WriteFile)?;
        }
        // The kernel itself reads it on the guest's threads.
        for procfs in PathFd::new("/proc").iter() {
            allow(procfs.as_fd(), AccessFs::ReadFile | AccessFs::ReadDir)?;
        }
        // Landlock takes no rule for a pipe or a memfd, and needs none.
        if let Some(program) = lock(&self.state).program.as_ref().and_then(|it| it.fd()) {
            let _ = allow(program, AccessFs::ReadFile.into());
        }
        for file in fds.pin_all() {
            let _ = to_reopen(file.as_fd()).map(|rights| allow(file.as_fd(), rights));
        }
        rules.restrict_self()?;
        self.has_landlock.store(true, Relaxed);
        Ok(())
    }
}

/// The rights that let `/dev/stdout` and the like be opened, for what the descriptor allows.
fn to_reopen(file: BorrowedFd<'_>) -> Option<BitFlags<AccessFs>> {
    let kind = FileType::from_raw_mode(fs::fstat(file).ok()?.st_mode);
    match fs::fcntl_getfl(file).ok()? & (OFlags::ACCMODE | OFlags::PATH) {
        _ if !(kind.is_file() || kind.is_char_device() || kind.is_fifo()) => None,
        OFlags::RDONLY => Some(AccessFs::ReadFile.into()),
        OFlags::WRONLY => Some(AccessFs::WriteFile | AccessFs::Truncate),
        OFlags::RDWR => Some(AccessFs::ReadFile | AccessFs::WriteFile | AccessFs::Truncate),
        _ => None,
    }
}
