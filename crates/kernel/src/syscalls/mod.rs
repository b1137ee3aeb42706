//! The syscalls that need more than their row, and the choice among them.
//!
//! A handler reads its arguments by position, in the order of its row.

pub(crate) mod atomic_wait;
pub(crate) mod descriptors;
mod exec;
mod fork;
mod ipc;
mod memory;
pub(crate) mod open;
mod paths;
pub(crate) mod poll;
mod process;
mod scheduling;
mod signalfd;
mod signals;
mod sockets;
pub(crate) mod time;
mod timers;

use paths::ActsOn;
use thinwall_abi::consts::{IOPRIO_WHO_PROCESS, PRIO_PROCESS};
use thinwall_abi::{Errno, Kind, Support, Syscall};

use crate::call::forward::forward;
use crate::call::{Call, SyscallResult};
use crate::process::Process;
use crate::sys::Buffer;

/// What a handler returns if all that may be left is to forward the call. Doing
/// that in [`execute`] keeps the handler's frame from spanning the syscall.
pub(crate) enum Step {
    Forward,
    Done(i64),
}

/// Carries out a call that has come through the layers.
#[inline(always)]
pub(crate) fn execute(call: &mut Call<'_>) -> SyscallResult {
    let step = match (call.refusal, call.syscall.support()) {
        _ if may_answer(call.process, call.syscall, call.i32(0)) => answer(call),
        (None, Support::Direct) => Ok(Step::Forward),
        _ => handle(call),
    };
    let outcome = match step {
        Ok(Step::Forward) => forward(call),
        Ok(Step::Done(result)) => Ok(result),
        Err(errno) => Err(errno),
    };
    signals::end_wait(call, outcome);
    outcome
}

/// Whether this may be a read or a write of a descriptor that Linux only has a stand-in for.
#[inline(always)]
pub(crate) fn may_answer(process: &Process, syscall: Syscall, fd: i32) -> bool {
    use Syscall::*;

    process.captures.may_want(syscall, fd)
        || matches!(syscall, read | readv | write | writev) && process.fds.has_signalfds()
}

fn answer(call: &Call<'_>) -> Result<Step, Errno> {
    let is_captured = call.process.captures.may_want(call.syscall, call.i32(0));
    let answer = if is_captured {
        {
            let Process { captures, fds, .. } = call.process;
            captures.write(
                fds,
                call.i32(0),
                &call.memory,
                call.data_buffers(&mut Buffer::default()),
            )
        }
    } else {
        signalfd::transfer(call)
    };
    answer.map_or(Ok(Step::Forward), |outcome| outcome.map(Step::Done))
}

/// Linux looks at a descriptor before it looks at a command.
#[cold]
fn refuse(call: &Call<'_>, errno: Errno) -> Result<Step, Errno> {
    if let Kind::Fd = call.kinds[0] {
        call.process.fds.pin(call.i32(0))?;
    }
    Err(errno)
}

fn handle(call: &mut Call<'_>) -> Result<Step, Errno> {
    let owns_process = call.process.owns_process();
    if let Some(errno) = call.refusal.filter(|errno| !(owns_process && *errno == Errno::EPERM)) {
        return refuse(call, errno);
    }
    let outcome = match call.syscall {
        Syscall::openat => open::openat(call),
        Syscall::faccessat2 => return paths::faccessat2(call),
        Syscall::truncate | Syscall::fchmodat => paths::change(call, ActsOn::File),
        Syscall::mkdirat | Syscall::unlinkat | Syscall::renameat2 | Syscall::symlinkat => {
            paths::change(call, ActsOn::Name)
        }
        Syscall::fchownat => paths::change_attributes(call, 4),
        Syscall::utimensat => paths::change_attributes(call, 3),
        Syscall::setxattr | Syscall::removexattr => paths::change(call, ActsOn::File),
        Syscall::lsetxattr | Syscall::lremovexattr => paths::change_last(call, 0, false),
        Syscall::mknodat => paths::mknodat(call),
        Syscall::inotify_add_watch => paths::inotify_add_watch(call),
        Syscall::linkat => paths::linkat(call),
        Syscall::chdir | Syscall::fchdir | Syscall::umask => paths::change_own_directory(call),

        Syscall::close => descriptors::close(call.process, call.i32(0)),
        Syscall::close_range => descriptors::close_range(call),
        Syscall::memfd_create => descriptors::memfd_create(call),
        Syscall::dup3 => descriptors::dup3(call),
        Syscall::pipe2 => descriptors::pipe2(call),
        Syscall::fcntl => return descriptors::fcntl(call),
        Syscall::ioctl => return descriptors::ioctl(call),

        Syscall::ppoll => poll::ppoll(call),
        Syscall::pselect6 => poll::pselect6(call),
        Syscall::epoll_pwait | Syscall::epoll_pwait2 => return poll::epoll_pwait(call),

        Syscall::clock_gettime => {
            time::clock_gettime(call.process, &call.memory, call.i32(0), call.u32(1))
        }
        Syscall::clock_getres => return time::clock_getres(call),
        Syscall::gettimeofday => return time::gettimeofday(call),
        Syscall::time => time::time(call),
        Syscall::times if !owns_process => time::times(call),
        Syscall::clock_adjtime => return time::clock_adjtime(call),

        Syscall::socketpair => sockets::socketpair(call),
        Syscall::sendmsg => sockets::sendmsg(call),
        Syscall::recvmsg => sockets::recvmsg(call),

        Syscall::mmap => memory::mmap(call),
        Syscall::munmap => memory::munmap(call),
        Syscall::mremap => memory::mremap(call),
        Syscall::mprotect => memory::mprotect(call),
        Syscall::msync => memory::msync(call),
        Syscall::madvise => memory::madvise(call),
        Syscall::mincore => memory::mincore(call),
        Syscall::mlock2 => memory::mlock2(call),
        Syscall::munlock => memory::munlock(call),
        Syscall::munlockall => memory::munlockall(call),
        Syscall::membarrier => memory::membarrier(call),
        // A break that never moves is how Linux reports failure.
        Syscall::brk => Ok(0),

        Syscall::semtimedop => return ipc::semtimedop(call),
        Syscall::semctl => return ipc::semctl(call),
        Syscall::shmat => ipc::shmat(call),
        Syscall::shmdt => ipc::shmdt(call),
        Syscall::mq_open => ipc::mq_open(call),

        Syscall::sched_getaffinity
        | Syscall::sched_getattr
        | Syscall::sched_getparam
        | Syscall::sched_getscheduler
        | Syscall::sched_rr_get_interval => scheduling::get(call),
        Syscall::sched_setaffinity | Syscall::sched_setparam => scheduling::set(call),
        Syscall::sched_setattr => scheduling::sched_setattr(call),
        Syscall::getpriority => scheduling::get_priority(call, PRIO_PROCESS),
        Syscall::setpriority => scheduling::set_priority(call, PRIO_PROCESS),
        Syscall::ioprio_get => scheduling::get_priority(call, IOPRIO_WHO_PROCESS),
        Syscall::ioprio_set => scheduling::ioprio_set(call),
        Syscall::capget => scheduling::capget(call),
        Syscall::personality => scheduling::personality(call),

        Syscall::getrusage | Syscall::times if owns_process => return Ok(Step::Forward),
        Syscall::getrusage => return process::getrusage(call),
        Syscall::prlimit64 => process::prlimit64(call),
        Syscall::prctl => return process::prctl(call),
        Syscall::sched_setscheduler => process::sched_setscheduler(call),
        Syscall::set_tid_address => Ok(process::thread_id().into()),
        Syscall::set_robust_list => process::set_robust_list(call),
        Syscall::exit | Syscall::exit_group => process::exit(call),
        Syscall::chroot => process::chroot(call),
        Syscall::mlockall => process::mlockall(call),
        Syscall::fork => fork::fork(call),
        Syscall::wait4 | Syscall::waitid => return fork::wait(call),
        Syscall::execve => exec::execve(call),

        Syscall::rt_sigaction => signals::rt_sigaction(call),
        Syscall::rt_sigprocmask => signals::rt_sigprocmask(call),
        Syscall::rt_sigpending => signals::rt_sigpending(call),
        Syscall::rt_sigsuspend => signals::rt_sigsuspend(call),
        Syscall::rt_sigtimedwait => signals::rt_sigtimedwait(call),
        Syscall::sigaltstack => signals::sigaltstack(call),
        Syscall::kill
        | Syscall::tkill
        | Syscall::tgkill
        | Syscall::rt_sigqueueinfo
        | Syscall::rt_tgsigqueueinfo => return signals::send(call),
        Syscall::signalfd4 => signalfd::signalfd4(call),
        Syscall::alarm
        | Syscall::getitimer
        | Syscall::setitimer
        | Syscall::timer_create
        | Syscall::timer_settime
        | Syscall::timer_gettime
        | Syscall::timer_getoverrun
        | Syscall::timer_delete => return timers::handle(call),

        other => match other.support() {
            Support::Direct => return Ok(Step::Forward),
            Support::OwnProcess if owns_process => return Ok(Step::Forward),
            Support::OwnProcess => Err(Errno::EPERM),
            Support::Refused(errno, _) => Err(errno),
            _ => Err(Errno::ENOSYS),
        },
    };
    outcome.map(Step::Done)
}
