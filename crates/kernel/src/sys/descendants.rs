//! Finds and kills the descendants of a subreaper.
//!
//! A native program can leave its process group and its session, and close every descriptor.
//! It cannot leave a subreaper, which becomes the parent of each orphan below it. So killing
//! the subreaper's children, one generation after another, reaches them all.

use std::ffi::{CStr, CString};
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::time::Duration;
use std::{iter, thread};

use rustix::fs::{self, Mode, OFlags, RawDir};
use rustix::io::Result;
use rustix::process::{self, Signal, WaitId, WaitIdOptions, WaitOptions};

use crate::sys::signals::caught::{Disposition, set_disposition};

const DIRECTORY: OFlags = OFlags::DIRECTORY.union(OFlags::CLOEXEC);

/// How long killed processes are given to exit, before procfs is read again.
const PAUSE: Duration = Duration::from_micros(500);

/// The processes below this one, which must be a subreaper.
pub(crate) struct Descendants {
    /// `/proc`, opened in advance, since a guest can change its root directory.
    procfs: Result<OwnedFd>,
    /// The names in procfs of the children to leave alone.
    spared: Vec<CString>,
}

impl Descendants {
    pub(crate) fn all() -> Self {
        Self { procfs: fs::open(c"/proc", DIRECTORY, Mode::empty()), spared: Vec::new() }
    }

    /// All descendants but the children that exist already, such as a shell's process
    /// substitutions.
    pub(crate) fn from_now_on() -> Self {
        let all = Self::all();
        let mut spared = Vec::new();
        let _ = all.for_each_child(|name, _| spared.push(name.to_owned()));
        Self { spared, ..all }
    }

    /// Kills the descendants, and returns once all that this user may signal have been reaped.
    /// Async-signal-safe.
    pub(crate) fn kill(&self) {
        // A child that reaped itself during a scan could hand on its own children unseen.
        set_disposition(libc::SIGCHLD, Disposition::Default, 0);
        loop {
            iter::from_fn(|| process::wait(WaitOptions::NOHANG).ok()?).for_each(drop);
            let mut has_killed = false;
            let _ = self.for_each_child(|name, child| {
                has_killed |= !self.spared.iter().any(|spared| **spared == *name)
                    && process::pidfd_send_signal(child, Signal::KILL).is_ok();
            });
            if !has_killed {
                return;
            }
            thread::sleep(PAUSE);
        }
    }

    /// Calls `visit` with each child's name in procfs and its directory there, which serves as a
    /// pidfd. The name is no process id of ours if procfs is that of another PID namespace.
    fn for_each_child(&self, mut visit: impl FnMut(&CStr, &OwnedFd)) -> Result<()> {
        // This fails if there is no child, which spares most guests the scan.
        let peek = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        process::waitid(WaitId::All, peek)?;

        let procfs = self.procfs.as_ref().map_err(|error| *error)?;
        let mut own_name = [MaybeUninit::uninit(); 16];
        let (own_name, _) = fs::readlinkat_raw(procfs, c"self", &mut own_name)?;
        let mut buffer = [MaybeUninit::uninit(); 2048];
        let listing = fs::openat(procfs, c".", DIRECTORY, Mode::empty())?;
        let mut listing = RawDir::new(listing, &mut buffer);
        while let Some(entry) = listing.next().transpose()? {
            let name = entry.file_name();
            if name.to_bytes().iter().all(u8::is_ascii_digit)
                && let Ok(process) = fs::openat(procfs, name, DIRECTORY, Mode::empty())
                && has_parent(&process, own_name) == Ok(true)
            {
                visit(name, &process);
            }
        }
        Ok(())
    }
}

fn has_parent(process: &OwnedFd, parent: &[u8]) -> Result<bool> {
    let mut stat = [0; 128];
    let file = fs::openat(process, c"stat", OFlags::CLOEXEC, Mode::empty())?;
    let len = rustix::io::read(file, &mut stat)?;
    // After the command's name, which can hold anything, come the state and the parent.
    let after_name = stat[..len].rsplit(|byte| *byte == b')').next().unwrap_or_default();
    Ok(after_name.split(|byte| *byte == b' ').nth(2) == Some(parent))
}
