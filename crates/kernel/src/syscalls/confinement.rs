//! Keeps a guest that has mounts to its own processes and IPC objects.

use rustix::process::{self, Pid};
use thinwall_abi::args::{Args, low};
use thinwall_abi::consts::*;
use thinwall_abi::{Errno, Syscall, args};
use thinwall_os::lock;

use crate::call::forward::forward_as;
use crate::call::{Call, LastStep, SyscallResult};
use crate::fd::Serving;
use crate::ipc::IpcKind;
use crate::sys;
use crate::sys::own_processes::{OwnProcesses, getpgid};

/// The type of `F_SETOWN_EX` for a process group.
const F_OWNER_PGRP: i32 = 2;

/// Whether [`carry_out`] has to see this syscall of a confined guest.
#[inline(always)]
pub(super) const fn covers(syscall: Syscall) -> bool {
    use Syscall::*;

    kind_of(syscall).is_some()
        || names_process(syscall)
        || matches!(syscall, fcntl | getpriority | setpriority | ioprio_get | ioprio_set)
        || matches!(syscall, mq_open | mq_unlink)
}

/// Whether the first argument is the id of a process or a thread.
#[inline(always)]
const fn names_process(syscall: Syscall) -> bool {
    use Syscall::*;

    matches!(syscall, kill | tkill | tgkill | rt_sigqueueinfo | rt_tgsigqueueinfo | prlimit64)
        || matches!(syscall, getpgid | getsid | sched_getaffinity | sched_getattr | sched_getparam)
        || matches!(syscall, sched_getscheduler | sched_rr_get_interval | pidfd_open)
        || matches!(
            syscall,
            sched_setaffinity | sched_setattr | sched_setparam | sched_setscheduler
        )
}

/// The kind of System V object whose key or id is the first argument.
#[inline(always)]
const fn kind_of(syscall: Syscall) -> Option<IpcKind> {
    use Syscall::*;

    match syscall {
        shmget | shmat | shmctl => Some(IpcKind::Memory),
        semget | semtimedop | semctl => Some(IpcKind::Semaphores),
        msgget | msgsnd | msgrcv | msgctl => Some(IpcKind::Queue),
        _ => None,
    }
}

/// Carries out a call, with `run` if it reaches only what is the guest's.
pub(super) fn carry_out(call: &mut Call<'_>, run: LastStep) -> SyscallResult {
    if let Some(kind) = kind_of(call.syscall) {
        return on_object(call, kind, run);
    } else if let Some(args::kill { pid: pid @ ..=0, sig }) = call.view()
        && let Some(tree) = call.process.own_processes()
    {
        return kill_group(call, tree, (pid, sig), run);
    } else if let Some(args::fcntl { fd, cmd, arg }) = call.view() {
        match cmd {
            F_SETOWN => check_owner(call, arg.int())?,
            F_SETLEASE => check_lease(call, fd)?,
            F_SETOWN_EX => match call.required(arg.copied::<[i32; 2]>())? {
                [F_OWNER_PGRP, group] => check_group(call, group)?,
                [_, id] => check_process(call, id)?,
            },
            _ => {}
        }
    } else if let Some(args::getpriority { which: PRIO_PROCESS, who }) = call.view() {
        check_process(call, who)?;
    } else if let Some(args::ioprio_get { which: IOPRIO_WHO_PROCESS, who }) = call.view() {
        check_process(call, who)?;
    } else if let Some(args::setpriority { which: PRIO_PROCESS, who, .. }) = call.view() {
        check_process(call, who)?;
    } else if let Some(args::ioprio_set { which: IOPRIO_WHO_PROCESS, who, .. }) = call.view() {
        check_process(call, who)?;
    } else if names_process(call.syscall) {
        check_process(call, call.i32(0))?;
    } else if let Syscall::mq_open | Syscall::mq_unlink = call.syscall {
        // A POSIX queue is a file, and is in no mount.
        return Err(Errno::EACCES);
    }
    run(call)
}

/// Fails unless the process, or for a negative id the group, that is to get a file's signals is the
/// guest's.
pub(super) fn check_owner(call: &Call<'_>, id: i32) -> Result<(), Errno> {
    if id < 0 { check_group(call, id.saturating_neg()) } else { check_process(call, id) }
}

/// A lease holds up whoever else opens the file, so the guest must be one who could change that.
fn check_lease(call: &mut Call<'_>, fd: i32) -> Result<(), Errno> {
    call.descriptor(fd)?;
    let site = call.resolver().site_of(&call.fds().pin(fd)?)?;
    if site.serving == Serving::Plain && !site.read_only { Ok(()) } else { Err(Errno::EINVAL) }
}

/// Fails if a positive id is that of a process or a thread which is not the guest's.
fn check_process(call: &Call<'_>, id: i32) -> Result<(), Errno> {
    let is_own = id <= 0
        || id == sys::getpid()
        || call.process.signals().find_thread(id).is_some()
        || call.process.own_processes().is_some_and(|tree| tree.contains(id));
    if is_own { Ok(()) } else { Err(refusal_for(id)) }
}

/// The error for an id that a guest may not use, which says whether any thread has it.
pub(super) fn refusal_for(id: i32) -> Errno {
    match Pid::from_raw(id.max(0)).map(process::test_kill_process) {
        None | Some(Err(rustix::io::Errno::SRCH)) => Errno::ESRCH,
        _ => Errno::EPERM,
    }
}

/// Fails unless all of a process group is the guest's.
fn check_group(call: &Call<'_>, group: i32) -> Result<(), Errno> {
    let tree = call.process.own_processes().filter(|tree| tree.sees_all()).ok_or(Errno::EPERM)?;
    if tree.survey(Some(group)).iter().all(|(_, is_own)| *is_own) {
        Ok(())
    } else {
        Err(Errno::EPERM)
    }
}

/// Signals those of a process group, or of all processes, that are the guest's.
fn kill_group(
    call: &mut Call<'_>,
    tree: &OwnProcesses,
    (pid, sig): (i32, i32),
    run: LastStep,
) -> SyscallResult {
    let group = match pid {
        -1 => None,
        0 => Some(getpgid(0)),
        _ => Some(pid.checked_neg().ok_or(Errno::ESRCH)?),
    };
    let mut found = tree.survey(group);
    found.retain(|(id, _)| group.is_some() || *id != sys::getpid());
    if found.is_empty() {
        return Err(Errno::ESRCH);
    } else if group > Some(0) && tree.sees_all() && found.iter().all(|(_, is_own)| *is_own) {
        // Linux also reaches a child that is being forked.
        return run(call);
    }
    let original = *call.raw;
    // This process comes last.
    let own = found.into_iter().filter(|(_, is_own)| *is_own);
    let results = own.map(|(pid, _)| {
        *call.raw = args::kill { pid, sig }.to_raw();
        run(call)
    });
    let none = Err(if group.is_some() { Errno::EPERM } else { Errno::ESRCH });
    let result = results.fold(none, Result::or);
    *call.raw = original;
    result
}

fn on_object(call: &mut Call<'_>, kind: IpcKind, run: LastStep) -> SyscallResult {
    let (process, first) = (call.process, call.i32(0));
    let flags = match call.syscall {
        Syscall::shmget => args::shmget::from_raw(call.raw).shmflg,
        Syscall::semget => args::semget::from_raw(call.raw).semflg,
        Syscall::msgget => args::msgget::from_raw(call.raw).msgflg,
        _ if !process.ipc.contains(kind, first) => return Err(Errno::EINVAL),
        _ => {
            let removes = call.int("cmd").map(low) == Some(IPC_RMID);
            return run(call).inspect(|_| _ = removes.then(|| process.ipc.forget(kind, first)));
        }
    };
    let _fork_lock = lock(&process.threads.fork_lock);
    process.ipc.get(kind, (first, flags), |key, flags| match call.syscall {
        Syscall::shmget => {
            forward_as(call, args::shmget { key, shmflg: flags, ..Args::from_raw(call.raw) })
        }
        Syscall::semget => {
            forward_as(call, args::semget { key, semflg: flags, ..Args::from_raw(call.raw) })
        }
        _ => forward_as(call, args::msgget { key, msgflg: flags }),
    })
}
