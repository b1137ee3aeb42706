//! The System V objects of a confined guest.
//!
//! Such a guest has keys of its own, as in an IPC namespace, which only a privileged
//! process could make. Each stands for a random one of the host's. It can use no object that it has
//! not made, and what it leaves is removed when its last process exits.

use std::hash::{BuildHasher, RandomState};
use std::sync::OnceLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use rustix::fs::{FlockOperation, fcntl_lock};
use thinwall_abi::Errno;
use thinwall_abi::args::low;
use thinwall_abi::consts::{IPC_CREAT, IPC_EXCL, IPC_PRIVATE};

use crate::counters::Counters;
pub(crate) use crate::sys::ipc::IpcKind;
use crate::sys::{self, errno};

/// How many objects of each kind a guest can have.
const CAPACITY: usize = 1024;

/// A guest's objects, in a table that its processes share.
#[derive(Default)]
pub(crate) struct IpcObjects(OnceLock<Counters>);

/// The first word is 0, or the id plus one. The second has the guest's key above the host's.
type Slot = [AtomicU64; 2];

fn random() -> u64 {
    RandomState::new().hash_one(())
}

fn word(id: i32) -> u64 {
    u64::from(id.cast_unsigned()) + 1
}

impl IpcObjects {
    /// Makes the table if there is none yet. Call this before a `fork`, and under the fork lock.
    pub(crate) fn share(&self) -> Result<&Counters, Errno> {
        if let Some(table) = self.0.get() {
            return Ok(table);
        }
        let words = Counters::shared(IpcKind::ALL.len() * 2 * CAPACITY).map_err(errno)?;
        Ok(self.0.get_or_init(|| words))
    }

    fn slots(&self, kind: IpcKind) -> &[Slot] {
        let all = self.0.get().map_or(&[][..], |words| words.as_chunks().0);
        all.chunks(CAPACITY).nth(kind as usize).unwrap_or_default()
    }

    fn find(&self, kind: IpcKind, first: u64) -> Option<&Slot> {
        self.slots(kind).iter().find(|slot| slot[0].load(SeqCst) == first)
    }

    /// Calls `f` while the guest's other processes add no object. The caller must hold the fork lock,
    /// which keeps its other threads out.
    fn adding<R>(&self, f: impl FnOnce() -> Result<R, Errno>) -> Result<R, Errno> {
        let file = self.share()?.files().next().ok_or(Errno::EIO)?;
        fcntl_lock(file, FlockOperation::LockExclusive).map_err(errno)?;
        let result = f();
        fcntl_lock(file, FlockOperation::Unlock).map_err(errno).and(result)
    }

    pub(crate) fn contains(&self, kind: IpcKind, id: i32) -> bool {
        self.find(kind, word(id)).is_some()
    }

    /// Notes that an object has been removed, so that its id can become another's.
    pub(crate) fn forget(&self, kind: IpcKind, id: i32) {
        self.find(kind, word(id)).inspect(|slot| slot[0].store(0, SeqCst));
    }

    /// Carries out `shmget` or its kin. `get` makes the real call with a key and flags.
    pub(crate) fn get(
        &self,
        kind: IpcKind,
        (key, flags): (i32, i32),
        mut get: impl FnMut(i32, i32) -> Result<i64, Errno>,
    ) -> Result<i64, Errno> {
        self.adding(|| {
            let has_key = |slot: &&Slot| {
                slot[0].load(SeqCst) != 0 && low(slot[1].load(SeqCst).cast_signed() >> 32) == key
            };
            if let Some(slot) = self.slots(kind).iter().find(has_key).filter(|_| key != IPC_PRIVATE)
            {
                match get(low(slot[1].load(SeqCst).cast_signed()), flags & !IPC_CREAT) {
                    Ok(id) if word(low(id)) != slot[0].load(SeqCst) => slot[0].store(0, SeqCst),
                    Err(Errno::ENOENT) => slot[0].store(0, SeqCst),
                    _ if flags & (IPC_CREAT | IPC_EXCL) == IPC_CREAT | IPC_EXCL => {
                        return Err(Errno::EEXIST);
                    }
                    found => return found,
                }
            }
            if key != IPC_PRIVATE && flags & IPC_CREAT == 0 {
                return Err(Errno::ENOENT);
            }
            let slot = self.find(kind, 0).ok_or(Errno::ENOSPC)?;
            loop {
                let real = if key == IPC_PRIVATE { key } else { low(random().cast_signed()) | 1 };
                match get(real, flags | IPC_CREAT | IPC_EXCL) {
                    Err(Errno::EEXIST) => {}
                    made => {
                        let id = made?;
                        slot[1].store((word(key) - 1) << 32 | (word(real) - 1), SeqCst);
                        slot[0].store(word(low(id)), SeqCst);
                        return Ok(id);
                    }
                }
            }
        })
    }

    /// Removes all the objects, if there are any and `is_last` says that no other process has them.
    pub(crate) fn remove_all(&self, is_last: impl FnOnce() -> bool) {
        let all = IpcKind::ALL
            .into_iter()
            .flat_map(|kind| self.slots(kind).iter().map(move |it| (kind, it)));
        let mut left = all.filter(|(_, slot)| slot[0].load(SeqCst) != 0).peekable();
        if left.peek().is_some() && is_last() {
            for (kind, slot) in left {
                sys::ipc::remove(kind, low(slot[0].swap(0, SeqCst).wrapping_sub(1).cast_signed()));
            }
        }
    }
}
