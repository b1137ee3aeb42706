//! `execve`, of a native program, a script or a Wasm module.

use std::ffi::{CStr, CString, OsStr};
use std::fs::File;
use std::io::Read;
use std::os::fd::{AsFd, AsRawFd, OwnedFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;

use rustix::fs::{
    Access, AtFlags, CWD, FileType, Mode, OFlags, {self},
};
use rustix::process::{Pid, WaitOptions};
use thinwall_abi::Errno;
use thinwall_abi::consts::AT_FDCWD;
use thinwall_os::lock;

use crate::call::{Call, SyscallResult};
use crate::exit::{Exit, Fatal, StopReason};
use crate::process::{Arguments, Process};
use crate::sys::signals::caught::{Disposition, set_disposition};
use crate::sys::signals::{STOPPING, bit, masks};
use crate::sys::{children, current, errno, process as real, procfs};

/// Linux's limits: on one string, on all of them, on a script's first line, and on
/// how many scripts may stand between the call and a program.
const MAX_STRING: usize = 128 << 10;
const MAX_TOTAL: usize = 6 << 20;
const HEAD: u64 = 256;
const MAX_SCRIPTS: usize = 4;

pub(super) fn execve(call: &Call<'_>) -> SyscallResult {
    let process = call.process;
    if current::thread_index(&process.stop).is_none() || !process.owns_process() {
        return Err(Errno::ENOSYS);
    }
    let (path, mut room) = (call.c_str(0)?, MAX_TOTAL);
    let mut file = match &call.storage.overrides.located[0] {
        Some(Ok(found)) => open(&found.file, path)?,
        Some(Err(errno)) => return Err(*errno),
        None => open(&call.resolver().pin(AT_FDCWD, path, 0)?, path)?,
    };
    let (args, environment) = (strings(call, 1, &mut room)?, strings(call, 2, &mut room)?);

    // Linux runs scripts by itself, unless the interpreter is a Wasm module.
    let (mut name, mut script_args) = (path.to_owned(), args.clone());
    for _ in 0..=MAX_SCRIPTS {
        let mut bytes = Vec::new();
        let Some(mut reader) = file else { break };
        (&mut reader).take(HEAD).read_to_end(&mut bytes).map_err(errno)?;
        if bytes.starts_with(b"\0asm") {
            let mut module = bytes.chain(reader);
            return wasm(
                process,
                &name,
                &mut module,
                Arguments::of_exec(script_args, &environment),
            );
        }
        let Some(line) = bytes.strip_prefix(b"#!") else {
            if !bytes.starts_with(b"\x7fELF") && !process.threads.is_alone() {
                return Err(Errno::ENOEXEC);
            }
            break;
        };
        let interpreter = parse_interpreter(line).ok_or(Errno::ENOEXEC)?;
        let script = std::mem::replace(&mut name, interpreter[0].clone());
        script_args = interpreter
            .into_iter()
            .chain([script])
            .chain(script_args.into_iter().skip(1))
            .collect();
        file = open(&call.resolver().pin(AT_FDCWD, &name, 0)?, &name)?;
    }
    if call.storage.overrides.forbids_native {
        return Err(Errno::ELIBEXEC);
    }
    Err(native(process, path, &args, &environment))
}

/// Checks that a file may be executed, and opens it if it may also be read.
fn open(pinned: &OwnedFd, path: &CStr) -> Result<Option<File>, Errno> {
    if FileType::from_raw_mode(fs::fstat(pinned).map_err(errno)?.st_mode) != FileType::RegularFile {
        return Err(Errno::EACCES);
    }
    // Without procfs, a path cannot lead through a descriptor.
    let path =
        if procfs::is_mounted() { &procfs::host_path(pinned.as_raw_fd(), b"") } else { path };
    fs::accessat(CWD, path, Access::EXEC_OK, AtFlags::EACCESS).map_err(errno)?;
    Ok(fs::open(path, OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty()).ok().map(File::from))
}

/// Copies an array of strings that ends in a null pointer, and may be one.
fn strings(call: &Call<'_>, index: usize, room: &mut usize) -> Result<Vec<CString>, Errno> {
    let (mut strings, mut next) = (Vec::new(), call.u32(index));
    while next != 0 {
        let (mut pointer, mut bytes) = ([0; 4], Vec::new());
        call.memory.read(next, &mut pointer)?;
        match u32::from_le_bytes(pointer) {
            0 => break,
            address => call.memory.append_string(address, MAX_STRING, &mut bytes)?,
        }
        let left = room.checked_sub(bytes.len() + size_of::<usize>());
        *room = left.filter(|_| bytes.len() <= MAX_STRING).ok_or(Errno::E2BIG)?;
        strings.push(CString::from_vec_with_nul(bytes).map_err(|_| Errno::EINVAL)?);
        next = next.checked_add(4).ok_or(Errno::EFAULT)?;
    }
    Ok(strings)
}

/// The interpreter of a script, and its one argument if it has any.
fn parse_interpreter(head: &[u8]) -> Option<Vec<CString>> {
    let is_blank = |byte: &u8| matches!(byte, b' ' | b'\t');
    let trim = |text: &[u8]| {
        let (start, last) =
            (text.iter().position(|b| !is_blank(b))?, text.iter().rposition(|b| !is_blank(b))?);
        Some(text[start..=last].to_vec())
    };
    let line = trim(head.split(|byte| matches!(byte, b'\n' | 0)).next()?)?;
    line.splitn(2, is_blank).filter_map(trim).map(|word| CString::new(word).ok()).collect()
}

/// Ends the other threads. Returns whether there were any.
fn become_alone(process: &Process) -> Result<bool, Errno> {
    if process.threads.is_alone() {
        return Ok(false);
    } else if !process.stop.record(StopReason::Fatal(Fatal::Replaced)) {
        return Err(Errno::EINTR);
    }
    process.threads.wait_until_alone(&process.stop);
    process.stop.resume();
    current::clear_interrupt();
    process.stop.check().map(|()| true).map_err(|_| Errno::EINTR)
}

/// The old program is unwound when the call returns, and the new one takes its place.
fn wasm(
    process: &Process,
    name: &CStr,
    module: &mut dyn Read,
    arguments: Arguments,
) -> SyscallResult {
    let loader = lock(&process.threads.loader).clone().ok_or(Errno::ENOEXEC)?;
    let next = {
        let _fork_lock = lock(&process.threads.fork_lock);
        // The compiler's threads inherit this mask.
        let mut signals = process.signals();
        signals.hold_real();
        let path = Path::new(OsStr::from_bytes(name.to_bytes()));
        process.finishing_if_stopped(|| loader.load(path, module)).map_err(|_| Errno::ENOEXEC)?
    };
    become_alone(process)?;
    for (number, _) in process.fds.list().into_iter().filter(|(_, closes)| *closes) {
        let _ = process.fds.close(number);
    }
    process.signals().after_exec();
    super::timers::delete_real(process);
    *lock(&process.arguments) = arguments;
    *lock(&process.next_program) = Some(next);
    process.stop.record(StopReason::Fatal(Fatal::Replaced));
    Ok(0)
}

/// Returns only if it fails, or once the guest has ended.
fn native(process: &Process, path: &CStr, args: &[CString], environment: &[CString]) -> Errno {
    // They would use the descriptors that are about to be replaced.
    let had_threads = match become_alone(process) {
        Ok(had_threads) => had_threads,
        Err(errno) => return errno,
    };
    let mut displaced = Vec::new();
    let error = loop {
        let error = match arrange(process, &mut displaced) {
            Ok(()) if process.subreaper().is_some() => {
                match children::execute(&process.stop, path, args, environment) {
                    Ok(child) => {
                        restore(&mut displaced);
                        stand_in_for(child, process);
                        return Errno::EINTR;
                    }
                    Err(errno) => errno,
                }
            }
            Ok(()) => real::execve(&process.stop, path, args, environment),
            Err(errno) => errno,
        };
        restore(&mut displaced);
        if !had_threads || error != Errno::EINTR || process.stop.check().is_err() {
            break error;
        }
        // It is too late for a handler to run.
        current::clear_interrupt();
    };
    if had_threads {
        // As when Linux fails beyond the point of no return.
        real::die_of(libc::SIGSEGV);
    }
    error
}

/// A number of the host's, and a copy of what it was.
type Displaced = (RawFd, Option<OwnedFd>);

/// Whether a path to a program or an interpreter could lead through this descriptor.
fn may_lead_to_program(process: &Process, number: i32) -> bool {
    let stat = process.fds.pin(number).ok().and_then(|file| fs::fstat(&file).ok());
    stat.is_some_and(|stat| match FileType::from_raw_mode(stat.st_mode) {
        FileType::RegularFile => stat.st_mode & 0o111 != 0,
        kind => kind == FileType::Directory,
    })
}

/// Makes the guest's descriptors real, under its numbers. Each takes two more of the host's, so
/// those that close on exec are left out where Linux cannot need them.
fn arrange(process: &Process, displaced: &mut Vec<Displaced>) -> Result<(), Errno> {
    let is_needed =
        |&(number, closes): &(i32, bool)| !closes || may_lead_to_program(process, number);
    let open = process.fds.list().into_iter().filter(is_needed);
    let numbers: Vec<_> = open.map(|(number, _)| number).collect();
    // A copy must not land on any of those numbers.
    let copy = |host: RawFd| {
        let mut lowest = 3;
        loop {
            let copy = real::dupfd_cloexec(host, lowest)?;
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
        real::dup3(number, file.as_fd(), process.fds.close_on_exec(number) != Ok(true))?;
        displaced.push((number, before));
    }
    Ok(())
}

fn restore(displaced: &mut Vec<Displaced>) {
    for (number, before) in displaced.drain(..) {
        match before {
            Some(before) => _ = real::dup3(number, before.as_fd(), false),
            None => real::close(number),
        }
    }
}

/// Passes signals on to a child that runs a native program in the guest's place, and
/// ends the guest as that ends. Executing the program here would end the timeout.
fn stand_in_for(child: Pid, process: &Process) {
    // A terminal sends these to both.
    const FROM_TERMINAL: u64 = bit(libc::SIGINT) | bit(libc::SIGQUIT) | bit(libc::SIGWINCH);

    let awaited = !(STOPPING | masks::reserved());
    masks::set(awaited);
    set_disposition(libc::SIGCHLD, Disposition::Default, 0);
    // A reader must see the end of a pipe that the child closes. The last message needs 2.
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
            // It ended while the guest still had `SIGCHLD` ignored.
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
