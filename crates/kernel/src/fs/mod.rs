//! A guest's files: its mounts, and the one resolver of its paths.
//!
//! To give a guest files of your own, implement [`FileSystem`].
//!
//! # How a path is resolved
//!
//! | Type | Is |
//! |---|---|
//! | `Files` | One process's mount table, working directory and program |
//! | `Table` | The mounts, and a tree of the names that lead to them. It never changes. |
//! | `Place` | A file that has been found: a `Node`, and the `Site` that says where in the table it is |
//! | `Resolver` | One call's access to all that. Each file of this module adds its methods. |
//!
//! A path is *direct* if Linux can be given it as it is: most paths of a guest without mounts, and
//! one name in a plain directory. `Files::direct_site` decides that. Any other path is *walked*, a
//! name at a time, until the rest lies in one directory of the host's and one `openat2` can take it.
//! Without `openat2` the walk goes on to the end.
//!
//! Nothing is checked first and used later. Linux only ever gets a descriptor that the walk holds,
//! with at most one name that it does not follow, or with `RESOLVE_BENEATH`. `..` is never passed
//! to Linux inside a mount: the walk goes back the way that it came.
//!
//! An open file is a real descriptor, so reading and mapping are Linux's own. Its tag has its
//! `Site`, and says which calls on it the kernel has to answer.

mod attributes;
mod changes;
mod dev;
mod file_system;
mod landlock;
mod listing;
mod locks;
mod lookup;
mod mounting;
mod open;
mod overlay;
mod place;
mod proc;
pub(crate) mod proc_guard;
mod protecting;
mod resolver;
mod scratch;
mod table;
#[cfg(test)]
mod tests;
mod walk;

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU8};
use std::sync::{Arc, Mutex, RwLock};

pub(crate) use changes::NewFile;
pub use file_system::{Contents, FileKind, FileSystem, Inode, Metadata, ROOT_INODE};
pub(crate) use locks::Locks;
pub use mounting::{MountSource, MountSpec, Mounts};
pub(crate) use open::{OpenFile, Opened, bits, has, open_or_reuse, writes};
pub(crate) use place::{Located, Node, Place};
pub(crate) use proc::Describe;
pub(crate) use resolver::{ENVIRONMENT_PATH, Resolver, Rules};
pub(crate) use scratch::Resource;
pub use scratch::{Scratch, Space};
use thinwall_abi::consts::AT_FDCWD;
use thinwall_os::lock;

use self::table::Table;
use crate::fd::{Serving, Site, Tag};

/// The state of one process's file system.
#[derive(Default)]
pub(crate) struct Files {
    table: Table,
    /// Whether the table is the guest's root, so that nothing else exists for it. A WASI guest has
    /// no root: each of its paths starts at a descriptor of a mount.
    is_rooted: bool,
    state: Mutex<State>,
    /// Held for reading during each call of a [`FileSystem`], and while a listing is locked.
    fork_lock: RwLock<()>,
    /// For a guest without a root, what kind of directory its paths start in.
    root: Start,
    directory: Start,
    /// For how many more opens a path is expected to cross a mount of the host's.
    crossings: AtomicU8,
    has_landlock: AtomicBool,
}

#[derive(Default)]
struct State {
    /// The working directory, unless that is the thread's real one.
    directory: Option<Place<'static>>,
    /// What `/proc/self/exe` leads to.
    program: Option<Place<'static>>,
    /// A WASI guest's latest immutable files. One that it has closed serves its next `open`.
    recent: Vec<Arc<OpenFile>>,
    /// The file that inotify watches in place of any that never changes.
    never_changes: Option<Place<'static>>,
}

/// What is known of the real root or the real working directory.
#[derive(Default)]
struct Start(AtomicU8);

impl Start {
    /// It has not been looked at.
    const UNKNOWN: u8 = 0;
    /// It is [ordinary](proc_guard::is_ordinary).
    const ORDINARY: u8 = 1;
    /// It is not, or the host can change it.
    const OTHER: u8 = 2;
    /// It is in procfs, so no path from it is direct.
    const IN_PROCFS: u8 = 3;
}

impl Files {
    /// Whether the guest has a root of its own, and so is confined.
    #[inline]
    pub(crate) fn is_rooted(&self) -> bool {
        self.is_rooted
    }

    #[inline]
    pub(crate) fn has_mounts(&self) -> bool {
        !self.table.mounts.is_empty()
    }

    #[inline]
    pub(crate) fn has_scratch(&self) -> bool {
        self.table.has_scratch
    }

    /// The scratch that holds the files of a site.
    pub(crate) fn scratch(&self, site: Site) -> Option<&Space> {
        self.table.mount(site)?.scratch.as_deref()
    }

    /// The site at which a path starts, unless the resolver has to follow it from there. `tag` looks
    /// up that of `dirfd`. In a mount, Linux still must not get a path that could lead out.
    #[inline(always)]
    pub(crate) fn direct_site(
        &self,
        dirfd: i32,
        path: &[u8],
        tag: impl FnOnce() -> Tag,
    ) -> Option<Site> {
        let is_hosts = if path.first() == Some(&b'/') {
            !proc_guard::may_name_own_files(path)
        } else if dirfd == AT_FDCWD {
            self.directory.0.load(Relaxed) != Start::IN_PROCFS
        } else if let Tag::File(site) = tag() {
            let is_own = site.mount == Site::HOST && proc_guard::may_name_descriptor(path);
            return (site.serving == Serving::Plain && !is_own).then_some(site);
        } else {
            true
        };
        (is_hosts && !self.is_rooted && !proc_guard::may_name_descriptor(path))
            .then_some(Site::ON_HOST)
    }

    /// Whether a path that starts at the real root or working directory starts on an
    /// [ordinary](proc_guard::is_ordinary) mount. No other thread of the guest may be running.
    #[inline]
    pub(crate) fn starts_ordinary(&self, path: &[u8]) -> bool {
        let (start, name) =
            if path.first() == Some(&b'/') { (&self.root, c"/") } else { (&self.directory, c".") };
        if start.0.load(Relaxed) == Start::UNKNOWN {
            let is_ordinary = proc_guard::is_ordinary_path(name);
            start.0.store(if is_ordinary { Start::ORDINARY } else { Start::OTHER }, Relaxed);
        }
        start.0.load(Relaxed) == Start::ORDINARY
    }

    /// Whether to try a path on one mount first. That saves a syscall if it succeeds, and wastes one
    /// if not, so after a [failure](Self::note_crossing) it is not tried for a while.
    #[inline]
    pub(crate) fn expects_one_mount(&self) -> bool {
        self.crossings.load(Relaxed) == 0
    }

    /// Notes that a path from an ordinary start has not been opened on that one mount.
    pub(crate) fn note_crossing(&self) {
        self.crossings.store(self.crossings.load(Relaxed).checked_sub(1).unwrap_or(63), Relaxed);
    }

    /// Notes that the guest has a real root and working directory of its own, or new ones.
    pub(crate) fn forget_starts(&self) {
        self.root.0.store(Start::UNKNOWN, Relaxed);
        let _ = self.directory.0.try_update(Relaxed, Relaxed, |known| {
            (known != Start::IN_PROCFS).then_some(Start::UNKNOWN)
        });
    }

    /// Keeps other threads out of every [`FileSystem`]. A `fork` takes this before any other lock.
    pub(crate) fn lock_for_fork(&self) -> impl Sized {
        self.fork_lock.write()
    }

    pub(crate) fn lock_state_for_fork(&self) -> impl Sized {
        lock(&self.state)
    }

    /// Calls `f`, which may take a lock, while no thread can `fork`.
    #[inline]
    pub(crate) fn without_forks<R>(&self, f: impl FnOnce() -> R) -> R {
        let _fork_lock = self.fork_lock.read();
        f()
    }

    /// Closes the descriptors that are kept for a guest that has ended.
    pub(crate) fn close_all(&self) {
        drop(std::mem::take(&mut *lock(&self.state)));
    }
}

/// Whether a path can only mean its start, or one name there. `follows` says whether the call follows
/// a symlink that the path ends in.
#[inline(always)]
pub(crate) fn stays_at_start(path: &[u8], follows: bool) -> bool {
    path.is_empty() || !(follows || path == b".." || path.contains(&b'/'))
}
