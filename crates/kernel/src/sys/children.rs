//! Starting, signalling and waiting for child processes, and the signals that wake their parent.
//!
//! # Safety
//!
//! Every pointer comes from a reference that outlives the call.

use rustix::process::{WaitId, WaitIdOptions, waitid};
use std::io::{self, Read};
use std::os::fd::{AsRawFd, BorrowedFd};
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::sync::atomic::Ordering;
use std::time::Duration;
use std::{mem, ptr};

use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;
use rustix::io::retry_on_intr;
use rustix::process::{
    Pid, Signal, WaitOptions, getpid, getppid, kill_process, set_parent_process_death_signal,
    waitpid,
};
use thinwall_abi::Errno;
use thinwall_abi::layout::Sigset;

use super::timespec;
use crate::sys::current::{self, Restart};
use crate::sys::process::OwnProcess;
use crate::sys::signals::{fatal, masks};
use crate::sys::syscall::{pointer, word};
use crate::sys::{StopWord, arch, errno, process};

fn checked(result: impl Into<i64>) -> io::Result<()> {
    if result.into() < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}

/// Waits for a child.
pub(crate) fn wait4(child: Pid) -> io::Result<ExitStatus> {
    let reaped = retry_on_intr(|| waitpid(Some(child), WaitOptions::empty()))?;
    Ok(ExitStatus::from_raw(reaped.map_or(0, |(_, status)| status.as_raw())))
}

/// A child that has ended, which this does not reap.
pub(crate) fn first_zombie() -> Option<Pid> {
    // SAFETY: zeroes are a valid `siginfo_t`, whose id stays 0 if there is no such child. See
    // also the module's comment.
    unsafe {
        let mut info = mem::zeroed::<libc::siginfo_t>();
        libc::waitid(libc::P_ALL, 0, &mut info, libc::WEXITED | libc::WNOHANG | libc::WNOWAIT);
        Pid::from_raw(info.si_pid())
    }
}

/// Whether this process has a child with this id.
pub(crate) fn is_child(id: i32) -> bool {
    let options = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
    Pid::from_raw(id.max(0)).is_some_and(|pid| waitid(WaitId::Pid(pid), options).is_ok())
}

/// The CPU time of this process and of the children that it has reaped.
pub(crate) fn total_cpu_time() -> Duration {
    let usages = [UsageWho::RUSAGE_SELF, UsageWho::RUSAGE_CHILDREN].into_iter().flat_map(getrusage);
    let times = usages.flat_map(|usage| [usage.user_time(), usage.system_time()]);
    times.map(|time| Duration::from_micros(time.num_microseconds().unsigned_abs())).sum()
}

/// Has Linux send this process `SIGIO` when the socket becomes readable or ends.
pub(crate) fn raise_sigio_for(socket: BorrowedFd<'_>) -> io::Result<()> {
    let settings = [(libc::F_SETOWN, getpid().as_raw_pid()), (libc::F_SETFL, libc::O_ASYNC)];
    settings.into_iter().try_for_each(|(command, value)| {
        // SAFETY: these commands take numbers.
        checked(unsafe { libc::fcntl(socket.as_raw_fd(), command, value) })
    })
}

/// Starts a timer that signals this process, and returns its id.
pub(crate) fn signal_after(signal: i32, first: Duration, interval: Duration) -> io::Result<i32> {
    let setting = [interval, first].map(timespec);
    // SAFETY: zeroes are a valid `sigevent`. See also the module's comment.
    unsafe {
        let mut event = mem::zeroed::<libc::sigevent>();
        let mut id = 0_i32;
        (event.sigev_notify, event.sigev_signo) = (libc::SIGEV_SIGNAL, signal);
        event.sigev_value.sival_ptr = ptr::without_provenance_mut(fatal::HOSTS_TIMER);
        checked(libc::syscall(libc::SYS_timer_create, libc::CLOCK_MONOTONIC, &event, &mut id))?;
        checked(libc::syscall(libc::SYS_timer_settime, id, 0, &setting, ptr::null_mut::<u8>()))?;
        Ok(id)
    }
}

/// Calls `execve` in a child, which does not outlive this thread. On success, this
/// thread has had all but the reserved signals blocked since before the program started.
pub(crate) fn execute(
    own: OwnProcess,
    stop: &StopWord,
    execve: impl FnOnce() -> Errno,
) -> Result<Pid, Errno> {
    let mask = masks::block_host_signals();
    let child = if current::word_to_test(stop).load(Ordering::SeqCst) == 0 {
        execute_with(own, mask, execve)
    } else {
        // As for any syscall, a handler that is due runs first.
        current::set_restart(Restart::Always);
        Err(Errno::EINTR)
    };
    child.inspect_err(|_| _ = masks::set(mask))
}

/// Forks and executes, with the signal mask `mask`. A pipe brings back the child's errno.
fn execute_with(
    own: OwnProcess,
    mask: Sigset,
    execve: impl FnOnce() -> Errno,
) -> Result<Pid, Errno> {
    let parent = getpid();
    let (mut reader, writer) = io::pipe().map_err(errno)?;
    let Some(child) = own.fork()?.and_then(Pid::from_raw) else {
        if set_parent_process_death_signal(Some(Signal::KILL)).is_ok() && getppid() == Some(parent)
        {
            masks::set(mask);
            let _ = rustix::io::write(&writer, &execve().number().to_le_bytes());
        }
        process::exit(libc::EXIT_FAILURE);
    };
    drop(writer);
    let mut number = [0; _];
    if reader.read_exact(&mut number).is_err() {
        return Ok(child);
    }
    let _ = wait4(child);
    Err(Errno::new(i32::from_le_bytes(number)).unwrap_or(Errno::EIO))
}

/// A signal that [`await_signal`] has taken.
pub(crate) struct Received {
    pub(crate) number: i32,
    pub(crate) is_from_linux: bool,
    /// The process that has sent it with `kill` or the like.
    pub(crate) sender: Option<Pid>,
}

/// Waits for one of the blocked signals in `wanted`, and takes it. Returns `None` if the guest has
/// ended, or the wait is interrupted.
pub(crate) fn await_signal(stop: &StopWord, wanted: Sigset) -> Option<Received> {
    // SAFETY: zeroes are a valid `siginfo_t`. See also the module's comment.
    unsafe {
        let mut info = mem::zeroed::<libc::siginfo_t>();
        let args = [pointer(&wanted), pointer(&raw mut info), 0, size_of::<Sigset>(), 0, 0];
        let taken = arch::syscall(word(libc::SYS_rt_sigtimedwait), &args, stop.word());
        let is_sent = matches!(info.si_code, libc::SI_USER | libc::SI_QUEUE | libc::SI_TKILL);
        (taken > 0).then(|| Received {
            number: info.si_signo,
            is_from_linux: info.si_code == libc::SI_KERNEL,
            sender: is_sent.then(|| Pid::from_raw(info.si_pid().max(0))).flatten(),
        })
    }
}

/// Sends a process a signal. Failure is ignored, since the process may have ended.
pub(crate) fn send(to: Pid, signal: i32) {
    let _ = process::signal_from(signal).map(|signal| kill_process(to, signal));
}
