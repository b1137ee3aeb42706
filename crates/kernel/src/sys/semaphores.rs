//! The commands of `semctl` whose argument Linux cannot use as the guest has it.
//!
//! # Safety
//!
//! A struct is as large as Linux's. An array ends at an inaccessible page, because
//! Linux is not told its length: the id could go to a larger set at any time.

use std::ffi::c_void;
use std::num::NonZero;
use std::ptr::NonNull;
use std::{io, mem, slice};

use nix::sys::mman::{self, MapFlags, ProtFlags};
use thinwall_abi::Errno;
use thinwall_abi::consts::{IPC_STAT, SEM_STAT, SEM_STAT_ANY};
use thinwall_abi::layout::SemidDs;

use crate::sys::errno;

/// # Safety
///
/// `argument` must be what the command needs.
unsafe fn semctl(id: i32, command: i32, argument: *mut u8) -> Result<i64, Errno> {
    // SAFETY: the caller's promise.
    match unsafe { libc::syscall(libc::SYS_semctl, id, 0, command, argument) } {
        -1 => Err(errno(io::Error::last_os_error())),
        result => Ok(result),
    }
}

/// Runs a command that fills a `struct semid_ds`, and returns its result and the guest's layout.
pub(crate) fn stat(id: i32, command: i32) -> Result<(i64, SemidDs), Errno> {
    assert!(matches!(command, IPC_STAT | SEM_STAT | SEM_STAT_ANY));
    // SAFETY: zeroes are a valid `semid_ds`. See also the module's comment.
    unsafe {
        let mut host: libc::semid_ds = mem::zeroed();
        let result = semctl(id, command, (&raw mut host).cast())?;
        let guest = SemidDs {
            // Guest and host lay out a `struct ipc_perm` alike, and Linux has filled all of it.
            sem_perm: (&raw const host.sem_perm).cast::<[u8; size_of::<libc::ipc_perm>()]>().read(),
            sem_otime: host.sem_otime,
            sem_ctime: host.sem_ctime,
            sem_nsems: host.sem_nsems,
            reserved: [0; 2],
        };
        Ok((result, guest))
    }
}

/// Sets a set's owner and mode with `IPC_SET`, from a struct in the guest's layout.
pub(crate) fn set_permissions(id: i32, guest: &SemidDs) -> Result<i64, Errno> {
    let mut host = [0; size_of::<libc::semid_ds>()];
    host[..guest.sem_perm.len()].copy_from_slice(&guest.sem_perm);
    // SAFETY: see the module's comment.
    unsafe { semctl(id, libc::IPC_SET, host.as_mut_ptr()) }
}

/// Room for the value of each semaphore in one set.
pub(crate) struct Values {
    id: i32,
    mapping: NonNull<c_void>,
    /// The accessible part of the mapping, at whose end the values lie.
    room: usize,
    len: usize,
}

impl Values {
    pub(crate) fn for_set(id: i32) -> Result<Self, Errno> {
        let (found, status) = stat(id, SEM_STAT_ANY)?;
        if found != i64::from(id) {
            // Another set has taken its place in Linux's table.
            return Err(Errno::EINVAL);
        }
        let count = usize::try_from(status.sem_nsems).map_err(|_| Errno::EINVAL)?;
        let len = count * size_of::<u16>();
        let page = rustix::param::page_size();
        let room = len.next_multiple_of(page);
        let total = NonZero::new(room + page).ok_or(Errno::EINVAL)?;
        // SAFETY: Linux chooses the address, and only that mapping is changed.
        unsafe {
            let mapping =
                mman::mmap_anonymous(None, total, ProtFlags::PROT_NONE, MapFlags::MAP_PRIVATE);
            let values = Self { id, mapping: mapping.map_err(errno)?, room, len };
            mman::mprotect(values.mapping, room, ProtFlags::PROT_READ | ProtFlags::PROT_WRITE)
                .map_err(errno)?;
            Ok(values)
        }
    }

    fn start(&self) -> *mut u8 {
        self.mapping.as_ptr().cast::<u8>().wrapping_add(self.room - self.len)
    }

    pub(crate) fn bytes(&mut self) -> &mut [u8] {
        // SAFETY: the range is accessible, and `self` owns it.
        unsafe { slice::from_raw_parts_mut(self.start(), self.len) }
    }

    /// Reads the set's values into this room, with `GETALL`.
    pub(crate) fn load(&mut self) -> Result<i64, Errno> {
        // SAFETY: see the module's comment.
        unsafe { semctl(self.id, libc::GETALL, self.start()) }
    }

    /// Gives the set these values, with `SETALL`.
    pub(crate) fn store(&self) -> Result<i64, Errno> {
        // SAFETY: see the module's comment.
        unsafe { semctl(self.id, libc::SETALL, self.start()) }
    }
}

impl Drop for Values {
    fn drop(&mut self) {
        // SAFETY: `self` owns the mapping, and nothing points into it.
        let _ = unsafe { mman::munmap(self.mapping, self.room + rustix::param::page_size()) };
    }
}
