//! `execve` of a native program, which takes the guest's descriptors along.

use std::ffi::{CStr, CString};
use std::os::fd::{AsFd, AsRawFd, OwnedFd, RawFd};
use std::os::unix::process::ExitStatusExt;

use rustix::fs::{self, FileType};
use rustix::process::{Pid, WaitOptions};
use thinwall_abi::Errno;

use super::become_alone;
use crate::exit::{Exit, StopReason};
use crate::process::Process;
use crate::sys::process::OwnProcess;
use crate::sys::signals::caught::{Disposition, set_disposition};
use crate::sys::signals::{SUSPENDING, bit, masks};
use crate::sys::{children, current, process as real};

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
    let mut displaced = Vec::new();
    let error = loop {
        let error = match place_descriptors(own, process, &mut displaced) {
            Ok(()) if process.subreaper().is_some() => {
                match children::execute(own, &process.stop, path, args, environment) {
                    Ok(child) => {
                        restore(own, &mut displaced);
                        supervise_child(child, process);
                        return Errno::EINTR;
                    }
                    Err(errno) => errno,
                }
            }
            Ok(()) => own.execve(&process.stop, path, args, environment),
            Err(errno) => errno,
        };
        restore(own, &mut displaced);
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

/// A descriptor number of the host's that was taken over, and a duplicate of what it held, if any.
type Displaced = (RawFd, Option<OwnedFd>);

/// Whether a path to a program or an interpreter could lead through this descriptor.
fn may_lead_to_program(process: &Process, number: i32) -> bool {
    let stat = process.fds.pin(number).ok().and_then(|file| fs::fstat(&file).ok());
    stat.is_some_and(|stat| match FileType::from_raw_mode(stat.st_mode) {
        FileType::RegularFile => stat.st_mode & 0o111 != 0,
        kind => kind == FileType::Directory,
    })
}

/// Duplicates the guest's descriptors to the real numbers by which the guest knows them. Each takes
/// two more of the host's, so those that close on exec are left out where Linux cannot need them.
fn place_descriptors(
    own: OwnProcess,
    process: &Process,
    displaced: &mut Vec<Displaced>,
) -> Result<(), Errno> {
    let is_needed =
        |&(number, closes): &(i32, bool)| !closes || may_lead_to_program(process, number);
    let open = process.fds.list().into_iter().filter(is_needed);
    let numbers: Vec<_> = open.map(|(number, _)| number).collect();
    // A copy must not land on any of those numbers.
    let copy = |host: RawFd| {
        let mut lowest = 3;
        loop {
            let copy = own.dupfd_cloexec(host, lowest)?;
            match numbers.binary_search(&copy.as_raw_fd()) {
                Ok(_) => lowest = copy.as_raw_fd() + 1,
                Err(_) => return Ok(copy),
            }
        }
    };
    let files = numbers.iter().map(|number| copy(process.fds.pin(*number)?.raw()));
    for (&number, file) in numbers.iter().zip(files.collect::<Result<Vec<_>, Errno>>()?) {
        let before = match copy(number) {
            Err(Errno::EBADF) => None,
            copied => Some(copied?),
        };
        own.dup3(number, file.as_fd(), process.fds.close_on_exec(number) != Ok(true))?;
        displaced.push((number, before));
    }
    Ok(())
}

/// Undoes [`place_descriptors`].
fn restore(own: OwnProcess, displaced: &mut Vec<Displaced>) {
    for (number, before) in displaced.drain(..) {
        match before {
            Some(before) => _ = own.dup3(number, before.as_fd(), false),
            None => own.close(number),
        }
    }
}

/// Passes signals on to a child that runs a native program in the guest's place, and
/// ends the guest with the child's status. Executing the program here would end the timeout.
fn supervise_child(child: Pid, process: &Process) {
    // A terminal sends these signals to the child as well as to this process.
    const FROM_TERMINAL: u64 = bit(libc::SIGINT) | bit(libc::SIGQUIT) | bit(libc::SIGWINCH);

    let awaited = !(SUSPENDING | masks::reserved());
    masks::set(awaited);
    set_disposition(libc::SIGCHLD, Disposition::Default, 0);
    // A reader must see the end of a pipe that the child closes. Keep stderr open: the timeout
    // message is printed last.
    for (number, _) in process.fds.list().into_iter().filter(|(number, _)| *number != 2) {
        let _ = process.fds.close(number);
    }
    while process.stop.check().is_ok() {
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
