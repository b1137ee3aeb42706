//! `execve` of a native program, which takes the guest's descriptors along.

use std::ffi::{CStr, CString};
use std::os::unix::process::ExitStatusExt;

use rustix::process::{Pid, WaitOptions};
use thinwall_abi::Errno;

use super::become_alone;
use super::descriptors::Placement;
use crate::exit::{Exit, StopReason};
use crate::process::Process;
use crate::sys::process::OwnProcess;
use crate::sys::signals::caught::{Disposition, set_disposition};
use crate::sys::signals::{SUSPENDING, bit, masks, sent_faults};
use crate::sys::{StopWord, children, current, process as real};

/// Executes a native program in place of the guest, or in a child if this process is a subreaper.
/// Returns only if that fails, or once the guest has ended.
pub(super) fn exec_native(
    own: OwnProcess,
    process: &Process,
    path: &CStr,
    args: &[CString],
    environment: &[CString],
) -> Errno {
    // Other threads would use the descriptors that are about to be replaced.
    let had_threads = match become_alone(process) {
        Ok(had_threads) => had_threads,
        Err(errno) => return errno,
    };
    let mut signals = process.signals();
    let (ignored, blocked) = (signals.ignored(), signals.blocked());
    drop(signals);
    let execute = |placement: &Placement, stop: &StopWord| {
        placement.lock();
        process.fds.hand_over_limit();
        let execve = || own.execve(stop, path, args, environment);
        let error = sent_faults::handing_over(ignored, blocked, execve);
        process.fds.take_back_limit();
        error
    };
    let error = loop {
        let error = match Placement::new(own, process) {
            Ok(placement) if process.subreaper().is_some() => {
                placement.unlock();
                let in_child = || execute(&placement, &StopWord::default());
                match children::execute(own, &process.stop, in_child) {
                    Ok(child) => {
                        placement.forget_locks();
                        supervise_child(child, process);
                        return Errno::EINTR;
                    }
                    Err(errno) => errno,
                }
            }
            Ok(placement) => execute(&placement, &process.stop),
            Err(errno) => errno,
        };
        if !had_threads || error != Errno::EINTR || process.stop.check().is_err() {
            break error;
        }
        // The other threads are gone, so it is too late for a signal handler to run. Try again.
        current::clear_interrupt();
    };
    if had_threads {
        // As when Linux fails beyond the point of no return.
        real::die_of(libc::SIGSEGV);
    }
    error
}

/// Passes signals on to a child that runs a native program in the guest's place, and
/// ends the guest with the child's status. Executing the program here would end the timeout.
fn supervise_child(child: Pid, process: &Process) {
    // A terminal sends these signals to the child as well as to this process.
    const FROM_TERMINAL: u64 = bit(libc::SIGINT) | bit(libc::SIGQUIT) | bit(libc::SIGWINCH);

    let awaited = !(SUSPENDING | masks::reserved());
    masks::set(awaited);
    sent_faults::set_deadly(0);
    set_disposition(libc::SIGCHLD, Disposition::Default, 0);
    // A reader must see the end of a pipe that the child closes. Keep stderr open: the timeout
    // message is printed last.
    for (number, _) in process.fds.list().into_iter().filter(|(number, _)| *number != 2) {
        let _ = process.fds.close(number);
    }
    while process.stop.check().is_ok() {
        while let Some(info) = sent_faults::take() {
            children::send(child, info.si_signo);
        }
        let exit = match rustix::process::wait(WaitOptions::NOHANG) {
            Ok(Some((ended, status))) if ended == child => {
                let status = std::process::ExitStatus::from_raw(status.as_raw());
                status.signal().map_or(Exit::Code(status.code().unwrap_or(0)), Exit::Signal)
            }
            Ok(Some(_)) => continue,
            // The child ended while the guest still had `SIGCHLD` ignored.
            Err(_) => Exit::Code(0),
            Ok(None) => {
                if let Some(signal) = children::await_signal(&process.stop, awaited)
                    && signal.number != libc::SIGCHLD
                    && !(signal.is_from_linux && bit(signal.number) & FROM_TERMINAL != 0)
                {
                    children::send(child, signal.number);
                }
                continue;
            }
        };
        process.stop.record(StopReason::Exit(exit));
    }
}
