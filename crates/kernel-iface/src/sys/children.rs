//! The calls by which one process keeps a hold on another.
//!
//! # Safety
//!
//! Every pointer comes from a reference that outlives the call.

use std::ffi::{CStr, CString};
use std::io::{self, Read};
use std::os::fd::{AsRawFd, BorrowedFd};
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::sync::atomic::Ordering;
use std::time::Duration;
use std::{mem, ptr};

use rustix::process::{
    Pid, Signal, getpid, getppid, kill_process, set_parent_process_death_signal,
};
use thinwall_abi::Errno;

use super::calls::{pointer, word};
use super::current::{self, Restart};
use super::{arch, errno, masks, process};
use crate::signals::Set;
use crate::stop::Control;

/// The `libc` crate lacks it.
const F_SETSIG: i32 = 10;

fn checked(result: impl Into<i64>) -> io::Result<()> {
    if result.into() < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}

/// Waits for a child, and returns its status and its CPU time.
pub(crate) fn reap(child: Pid) -> io::Result<(ExitStatus, Duration)> {
    // SAFETY: zeroes are a valid `rusage`.
    let (mut status, mut usage) = (0, unsafe { mem::zeroed::<libc::rusage>() });
    loop {
        // SAFETY: see the module's comment.
        match checked(unsafe { libc::wait4(child.as_raw_pid(), &mut status, 0, &mut usage) }) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            result => break result?,
        }
    }
    let time = |time: libc::timeval| {
        Duration::from_secs(time.tv_sec.unsigned_abs())
            + Duration::from_micros(time.tv_usec.unsigned_abs())
    };
    Ok((ExitStatus::from_raw(status), time(usage.ru_utime) + time(usage.ru_stime)))
}

/// Has Linux kill this process when the pipe loses its last writer. Reads no longer block.
pub(crate) fn die_with(pipe: BorrowedFd<'_>) -> io::Result<()> {
    let settings = [
        (libc::F_SETOWN, getpid().as_raw_pid()),
        (F_SETSIG, libc::SIGKILL),
        (libc::F_SETFL, libc::O_ASYNC | libc::O_NONBLOCK),
    ];
    settings.into_iter().try_for_each(|(command, value)| {
        // SAFETY: these commands take numbers.
        checked(unsafe { libc::fcntl(pipe.as_raw_fd(), command, value) })
    })
}

/// Starts a timer that signals this process, and returns its id.
pub(crate) fn signal_after(signal: i32, first: Duration, interval: Duration) -> io::Result<i32> {
    let time = |time: Duration| libc::timespec {
        tv_sec: time.as_secs().try_into().unwrap_or(i64::MAX),
        tv_nsec: time.subsec_nanos().into(),
    };
    let setting = libc::itimerspec { it_interval: time(interval), it_value: time(first) };
    // SAFETY: zeroes are a valid `sigevent`. See also the module's comment.
    unsafe {
        let (mut event, mut id) = (mem::zeroed::<libc::sigevent>(), 0_i32);
        (event.sigev_notify, event.sigev_signo) = (libc::SIGEV_SIGNAL, signal);
        checked(libc::syscall(libc::SYS_timer_create, libc::CLOCK_MONOTONIC, &event, &mut id))?;
        checked(libc::syscall(libc::SYS_timer_settime, id, 0, &setting, ptr::null_mut::<u8>()))?;
        Ok(id)
    }
}

/// Executes a program in a child, which does not outlive this thread. If that works,
/// every signal is blocked here from before the program started.
pub(crate) fn execute(
    control: &Control,
    path: &CStr,
    args: &[CString],
    env: &[CString],
) -> Result<Pid, Errno> {
    let mask = masks::block_host_signals();
    let child = if current::stop_word(control).load(Ordering::SeqCst) == 0 {
        execute_with(mask, path, args, env)
    } else {
        // As for any syscall, a handler that is due runs first.
        current::set_restart(Restart::Always);
        Err(Errno::EINTR)
    };
    child.inspect_err(|_| _ = masks::set(mask))
}

fn execute_with(mask: Set, path: &CStr, args: &[CString], env: &[CString]) -> Result<Pid, Errno> {
    let (args, env, parent) = (process::array(args), process::array(env), getpid());
    let (mut reader, writer) = io::pipe().map_err(errno)?;
    let Some(child) = process::fork()?.and_then(Pid::from_raw) else {
        if set_parent_process_death_signal(Some(Signal::KILL)).is_ok() && getppid() == Some(parent)
        {
            masks::set(mask);
            // SAFETY: the arrays end in null. See also the module's comment.
            unsafe { libc::execve(path.as_ptr(), args.as_ptr(), env.as_ptr()) };
        }
        let _ =
            rustix::io::write(&writer, &errno(io::Error::last_os_error()).number().to_le_bytes());
        process::exit(libc::EXIT_FAILURE);
    };
    drop(writer);
    let mut number = [0; _];
    if reader.read_exact(&mut number).is_err() {
        return Ok(child);
    }
    let _ = reap(child);
    Err(Errno::new(i32::from_le_bytes(number)).unwrap_or(Errno::EIO))
}

/// Takes one of these blocked signals, and returns it with its code, unless the
/// guest is stopped first.
pub(crate) fn await_signal(control: &Control, wanted: Set) -> Option<(i32, i32)> {
    // SAFETY: zeroes are a valid `siginfo_t`. See also the module's comment.
    unsafe {
        let mut info = mem::zeroed::<libc::siginfo_t>();
        let args = [pointer(&wanted), pointer(&raw mut info), 0, size_of::<Set>(), 0, 0];
        let taken = arch::syscall(word(libc::SYS_rt_sigtimedwait), &args, control.word());
        (taken > 0).then_some((info.si_signo, info.si_code))
    }
}

/// The child may have ended.
pub(crate) fn send(child: Pid, signal: i32) {
    let _ = process::signal_from(signal).map(|signal| kill_process(child, signal));
}
