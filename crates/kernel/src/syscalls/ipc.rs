//! System V semaphores and shared memory, and POSIX message queues.

use thinwall_abi::consts::*;
use thinwall_abi::layout::{Sembuf, Sigevent};
use thinwall_abi::{Errno, args};
use zerocopy::{FromBytes, IntoBytes};

use super::{descriptors, memory};
use crate::backend::ThreadKind;
use crate::call::forward::{Changes, forward, forward_as, forward_with};
use crate::call::{Call, SyscallResult};
use crate::mm::Placement;
use crate::sys::pages::{Detached, PAGE, READ_WRITE};
use crate::sys::semaphores::{self, Values};
use crate::sys::syscall::word;
use crate::syscalls::Step;

pub(super) fn semtimedop(call: &Call<'_>, args: args::semtimedop) -> Result<Step, Errno> {
    let bytes = call.bytes(args.sops).ok().flatten().unwrap_or_default();
    let operations = <[Sembuf]>::ref_from_bytes(bytes).unwrap_or_default();
    let undoes = operations.iter().any(|operation| i32::from(operation.sem_flg) & SEM_UNDO != 0);
    // The adjustments of `SEM_UNDO` would be the host's, and not undone when the guest ends.
    if undoes && call.thread != ThreadKind::Own {
        return Err(Errno::EPERM);
    }
    Ok(Step::Forward)
}

pub(super) fn semctl(call: &Call<'_>, args: args::semctl) -> Result<Step, Errno> {
    let args::semctl { semid: id, cmd, arg, .. } = args;
    let result = match cmd {
        IPC_STAT | SEM_STAT | SEM_STAT_ANY => {
            let (result, status) = semaphores::stat(id, cmd)?;
            call.put(arg.in_place(), &status).map(|()| result)
        }
        IPC_SET if id < 0 => Err(Errno::EINVAL),
        IPC_SET => semaphores::set_permissions(id, &call.required(arg.copied())?),
        GETALL => {
            let mut values = Values::for_set(id)?;
            values.load()?;
            call.put(arg.in_place(), values.bytes()).map(|()| 0)
        }
        SETALL => {
            let mut values = Values::for_set(id)?;
            match arg.int().cast_unsigned() {
                0 => return Err(Errno::EFAULT),
                address => call.memory.read(address, values.bytes())?,
            }
            values.store()
        }
        _ => return Ok(Step::Forward),
    };
    result.map(Step::Done)
}

pub(super) fn shmat(call: &mut Call<'_>, args: args::shmat) -> SyscallResult {
    let address = u64::from(args.shmaddr);
    let has = |flag| args.shmflg & flag != 0;
    let placement = match address / PAGE * PAGE {
        start if start != address && !has(SHM_RND) => return Err(Errno::EINVAL),
        0 if has(SHM_REMAP) => return Err(Errno::EINVAL),
        0 if address == 0 => Placement::Near(0),
        start if has(SHM_REMAP) => Placement::Replacing(start),
        start => Placement::OnlyIfFree(start),
    };
    let segment = Detached::segment(args.shmid, has(SHM_RDONLY))?;
    let protection = if has(SHM_RDONLY) { PROT_READ } else { READ_WRITE };
    let protection = protection | if has(SHM_EXEC) { PROT_EXEC } else { 0 };
    memory::edit(call, |space| space.attach_segment(placement, segment, protection))
        .map(u64::cast_signed)
        .map_err(|errno| if errno == Errno::EEXIST { Errno::EINVAL } else { errno })
}

pub(super) fn shmdt(call: &mut Call<'_>, args: args::shmdt) -> SyscallResult {
    memory::edit(call, |space| space.detach_segment(args.shmaddr.into())).map(|()| 0)
}

/// The descriptor of a queue closes on exec whatever the flags say.
pub(super) fn mq_open(call: &mut Call<'_>, args: args::mq_open) -> SyscallResult {
    forward_as(call, args::mq_open { oflag: args.oflag | O_CLOEXEC, ..args })
}

pub(super) fn mq_notify(call: &mut Call<'_>, args: args::mq_notify) -> SyscallResult {
    /// The size of what Linux sends to a netlink socket for `SIGEV_THREAD`.
    const COOKIE: u64 = 32;

    if !call.process.owns_process() {
        return Err(Errno::EPERM);
    }
    let Some(Sigevent { sigev_value, sigev_signo, sigev_notify, .. }) = call.get(args.sevp)? else {
        return forward(call);
    };
    let value = sigev_value.cast_unsigned();
    // For that, the value points to the cookie, and the signal's place has the socket.
    let socket = (sigev_notify == libc::SIGEV_THREAD).then(|| call.fds().pin(sigev_signo));
    let socket = socket.transpose()?;
    let (value, number) = match &socket {
        Some(socket) => (call.memory.for_linux(value, COOKIE), socket.raw()),
        None if sigev_notify == libc::SIGEV_NONE => (0, 0),
        None => descriptors::check_signal(sigev_signo).map(|()| (word(value), sigev_signo))?,
    };
    let mut event = [value.as_bytes(), [number, sigev_notify].as_bytes()].concat();
    event.resize(size_of::<libc::sigevent>(), 0);
    forward_with(call, &Changes { inputs: &[(args.sevp.index(), &event)], ..Changes::default() })
}
