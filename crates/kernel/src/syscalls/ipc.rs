//! System V semaphores and shared memory, and POSIX message queues.

use thinwall_abi::consts::*;
use thinwall_abi::{Errno, Layout};

use super::memory;
use crate::backend::ThreadKind;
use crate::call::forward::forward;
use crate::call::{Call, SyscallResult};
use crate::mm::Placement;
use crate::sys::fields::Fields;
use crate::sys::pages::{Detached, PAGE, READ_WRITE};
use crate::sys::semaphores::{
    Values, {self},
};
use crate::syscalls::Step;

/// The offset of `sem_flg` in a `struct sembuf`.
const SEM_FLAGS: usize = 4;

pub(super) fn semtimedop(call: &Call<'_>) -> Result<Step, Errno> {
    let mut operations =
        call.required(1).unwrap_or_default().chunks_exact(Layout::Sembuf.size() as usize);
    let undoes = operations.any(|operation| i32::from(operation.i16_at(SEM_FLAGS)) & SEM_UNDO != 0);
    // The adjustments would be the host's, and not undone when the guest ends.
    if undoes && call.thread != ThreadKind::Own {
        return Err(Errno::EPERM);
    }
    Ok(Step::Forward)
}

pub(super) fn semctl(call: &Call<'_>) -> Result<Step, Errno> {
    let id = call.i32(0);
    let outcome = match call.i32(2) {
        IPC_STAT => call.output(3, &semaphores::status(id)?).map(|()| 0),
        IPC_SET if id < 0 => Err(Errno::EINVAL),
        IPC_SET => semaphores::set_permissions(id, call.required(3)?),
        GETALL => {
            let mut values = Values::for_set(id)?;
            values.load()?;
            call.output(3, values.bytes()).map(|()| 0)
        }
        SETALL => {
            let mut values = Values::for_set(id)?;
            match call.u32(3) {
                0 => return Err(Errno::EFAULT),
                address => call.memory.read(address, values.bytes())?,
            }
            values.store()
        }
        _ => return Ok(Step::Forward),
    };
    outcome.map(Step::Done)
}

pub(super) fn shmat(call: &mut Call<'_>) -> SyscallResult {
    let (address, flags) = (u64::from(call.u32(1)), call.i32(2));
    let has = |flag| flags & flag != 0;
    let placement = match address / PAGE * PAGE {
        start if start != address && !has(SHM_RND) => return Err(Errno::EINVAL),
        0 if has(SHM_REMAP) => return Err(Errno::EINVAL),
        0 if address == 0 => Placement::Near(0),
        start if has(SHM_REMAP) => Placement::Replacing(start),
        start => Placement::OnlyIfFree(start),
    };
    if has(SHM_EXEC) {
        return Err(Errno::EACCES);
    }
    let segment = Detached::segment(call.i32(0), has(SHM_RDONLY))?;
    let protection = if has(SHM_RDONLY) { PROT_READ } else { READ_WRITE };
    memory::edit(call, |space| space.attach_segment(placement, segment, protection))
        .map(u64::cast_signed)
        .map_err(|errno| if errno == Errno::EEXIST { Errno::EINVAL } else { errno })
}

pub(super) fn shmdt(call: &mut Call<'_>) -> SyscallResult {
    let address = call.u32(0).into();
    memory::edit(call, |space| space.detach_segment(address)).map(|()| 0)
}

/// The descriptor of a queue closes on exec whatever the flags say.
pub(super) fn mq_open(call: &mut Call<'_>) -> SyscallResult {
    call.with_arg(1, call.i32(1) | O_CLOEXEC, forward)
}
