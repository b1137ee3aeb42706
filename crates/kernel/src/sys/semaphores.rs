//! The commands of `semctl` whose argument Linux cannot use as the guest has it.
//!
//! # Safety
//!
//! A struct is as large as Linux's. An array ends at an inaccessible page, because
//! Linux is not told its length: the id could go to a larger set at any time.

use std::ffi::c_void;
use std::{io, mem, ptr, slice};

use rustix::mm::{
    MapFlags, MprotectFlags, ProtFlags, {self},
};
use thinwall_abi::layout::semid_ds;
use thinwall_abi::{Errno, Layout};

use crate::sys::errno;
use crate::sys::fields::Fields;

/// As `IPC_STAT`, but it needs no permission and returns the set's id.
const SEM_STAT_ANY: i32 = 20;

/// The size of `struct ipc_perm`, which guest and host lay out alike.
const PERMISSIONS: usize = size_of::<libc::ipc_perm>();

/// Linux's `struct semid_ds`.
type Status = [u8; size_of::<libc::semid_ds>()];

const COUNT: usize = mem::offset_of!(libc::semid_ds, sem_nsems);

/// # Safety
///
/// `argument` must be what the command needs.
unsafe fn control(id: i32, command: i32, argument: *mut u8) -> Result<i64, Errno> {
    // SAFETY: the caller's promise.
    match unsafe { libc::syscall(libc::SYS_semctl, id, 0, command, argument) } {
        -1 => Err(errno(io::Error::last_os_error())),
        result => Ok(result),
    }
}

/// `IPC_STAT`, in the guest's layout.
pub(crate) fn status(id: i32) -> Result<[u8; Layout::SemidDs.size() as usize], Errno> {
    let (mut host, mut guest): (Status, _) = ([0; _], [0; Layout::SemidDs.size() as usize]);
    // SAFETY: see the module's comment.
    unsafe { control(id, libc::IPC_STAT, host.as_mut_ptr())? };
    guest.put(0, host.array_at::<PERMISSIONS>(0));
    for (to, from) in [
        (semid_ds::OPERATED, mem::offset_of!(libc::semid_ds, sem_otime)),
        (semid_ds::CHANGED, mem::offset_of!(libc::semid_ds, sem_ctime)),
        (semid_ds::COUNT, COUNT),
    ] {
        guest.put(to, host.array_at::<8>(from));
    }
    Ok(guest)
}

/// `IPC_SET`, from the guest's layout.
pub(crate) fn set_permissions(id: i32, guest: &[u8]) -> Result<i64, Errno> {
    let mut host: Status = [0; _];
    host.put(0, guest.array_at::<PERMISSIONS>(0));
    // SAFETY: see the module's comment.
    unsafe { control(id, libc::IPC_SET, host.as_mut_ptr()) }
}

/// Room for the value of each semaphore in one set.
pub(crate) struct Values {
    id: i32,
    mapping: *mut c_void,
    /// The accessible part of the mapping, at whose end the values lie.
    room: usize,
    len: usize,
}

impl Values {
    pub(crate) fn for_set(id: i32) -> Result<Self, Errno> {
        let mut status: Status = [0; _];
        // SAFETY: see the module's comment.
        if unsafe { control(id, SEM_STAT_ANY, status.as_mut_ptr())? } != i64::from(id) {
            // Another set has taken its place in Linux's table.
            return Err(Errno::EINVAL);
        }
        let (len, page) = (status.u32_at(COUNT) as usize * 2, rustix::param::page_size());
        let room = len.next_multiple_of(page);
        // SAFETY: Linux chooses the address, and only that mapping is changed.
        unsafe {
            let mapping = mm::mmap_anonymous(
                ptr::null_mut(),
                room + page,
                ProtFlags::empty(),
                MapFlags::PRIVATE,
            );
            let values = Self { id, mapping: mapping.map_err(errno)?, room, len };
            mm::mprotect(values.mapping, room, MprotectFlags::READ | MprotectFlags::WRITE)
                .map_err(errno)?;
            Ok(values)
        }
    }

    fn start(&self) -> *mut u8 {
        self.mapping.cast::<u8>().wrapping_add(self.room - self.len)
    }

    pub(crate) fn bytes(&mut self) -> &mut [u8] {
        // SAFETY: the range is accessible, and `self` owns it.
        unsafe { slice::from_raw_parts_mut(self.start(), self.len) }
    }

    /// `GETALL`.
    pub(crate) fn load(&mut self) -> Result<i64, Errno> {
        // SAFETY: see the module's comment.
        unsafe { control(self.id, libc::GETALL, self.start()) }
    }

    /// `SETALL`.
    pub(crate) fn store(&self) -> Result<i64, Errno> {
        // SAFETY: see the module's comment.
        unsafe { control(self.id, libc::SETALL, self.start()) }
    }
}

impl Drop for Values {
    fn drop(&mut self) {
        // SAFETY: `self` owns the mapping, and nothing points into it.
        let _ = unsafe { mm::munmap(self.mapping, self.room + rustix::param::page_size()) };
    }
}
