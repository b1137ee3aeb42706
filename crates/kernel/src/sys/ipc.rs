//! Removes System V objects.

use crate::sys::StopWord;
use crate::sys::syscall::{until_stopped, word};

/// A kind of object, with ids of its own.
#[derive(Clone, Copy)]
pub(crate) enum IpcKind {
    Memory,
    Semaphores,
    Queue,
}

impl IpcKind {
    pub(crate) const ALL: [Self; 3] = [Self::Memory, Self::Semaphores, Self::Queue];
}

/// Removes the object with this id, if it is still there.
pub(crate) fn remove(kind: IpcKind, id: i32) {
    const _: () = assert!(libc::IPC_RMID == 0);

    let number = match kind {
        IpcKind::Memory => libc::SYS_shmctl,
        IpcKind::Semaphores => libc::SYS_semctl,
        IpcKind::Queue => libc::SYS_msgctl,
    };
    // SAFETY: the command is `IPC_RMID`, which takes no pointer.
    let _ = unsafe { until_stopped(&StopWord::default(), word(number), [word(id), 0, 0, 0, 0, 0]) };
}
