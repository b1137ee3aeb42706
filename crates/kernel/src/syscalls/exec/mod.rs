//! `execve`, of a native program, a script or a Wasm module.

mod native;

use std::ffi::{CStr, CString, OsStr};
use std::fs::File;
use std::io::Read;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rustix::fs::{self, Access, AtFlags, CWD, FileType, Mode, OFlags};
use thinwall_abi::consts::AT_FDCWD;
use thinwall_abi::{Errno, args};
use thinwall_os::lock;

use self::native::exec_native;
use crate::call::{Call, SyscallResult};
use crate::exit::{Fatal, StopReason};
use crate::process::{Arguments, Process};
use crate::sys::{current, errno, procfs};

/// Linux's limits: on one string, on all of them, on a script's first line, and on
/// how many scripts may stand between the call and a program.
const MAX_STRING: usize = 128 << 10;
const MAX_TOTAL: usize = 6 << 20;
const HEAD: u64 = 256;
const MAX_SCRIPTS: usize = 4;

pub(super) fn execve(call: &Call<'_>, args: args::execve) -> SyscallResult {
    let process = call.process;
    let own = current::thread_index(&process.stop).and(process.own()).ok_or(Errno::ENOSYS)?;
    let path = call.c_str(args.path)?;
    let mut file = match &call.storage.overrides.located[args.path.index()] {
        Some(Ok(found)) => open_executable(&found.file, path)?,
        Some(Err(errno)) => return Err(*errno),
        None => open_executable(&call.resolver().open_path(AT_FDCWD, path, 0)?, path)?,
    };
    let mut room = MAX_TOTAL;
    let (args, environment) =
        (strings(call, args.argv, &mut room)?, strings(call, args.envp, &mut room)?);

    // Linux runs scripts by itself, unless the interpreter is a Wasm module.
    let mut name = path.to_owned();
    let mut script_args = args.clone();
    for _ in 0..=MAX_SCRIPTS {
        let mut bytes = Vec::new();
        let Some(mut reader) = file else { break };
        (&mut reader).take(HEAD).read_to_end(&mut bytes).map_err(errno)?;
        if bytes.starts_with(b"\0asm") {
            let mut module = bytes.chain(reader);
            return exec_wasm(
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
        file = open_executable(&call.resolver().open_path(AT_FDCWD, &name, 0)?, &name)?;
    }
    if call.storage.overrides.forbids_native {
        return Err(Errno::ELIBEXEC);
    }
    Err(exec_native(own, process, path, &args, &environment))
}

/// Checks that a file may be executed, and opens it if it may also be read.
fn open_executable(pinned: &OwnedFd, path: &CStr) -> Result<Option<File>, Errno> {
    if FileType::from_raw_mode(fs::fstat(pinned).map_err(errno)?.st_mode) != FileType::RegularFile {
        return Err(Errno::EACCES);
    }
    // Without procfs, a path cannot lead through a descriptor.
    let path =
        if procfs::is_mounted() { &procfs::host_path(pinned.as_raw_fd(), b"") } else { path };
    fs::accessat(CWD, path, Access::EXEC_OK, AtFlags::EACCESS).map_err(errno)?;
    Ok(fs::open(path, OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty()).ok().map(File::from))
}

/// Copies the strings of `argv` or `envp`, an array that ends in a null pointer. `next` is its
/// address, which may be null too. Their size is taken from `room`, or the error is `E2BIG`.
fn strings(call: &Call<'_>, mut next: u32, room: &mut usize) -> Result<Vec<CString>, Errno> {
    let mut strings = Vec::new();
    while next != 0 {
        let mut bytes = Vec::new();
        match call.memory.read_value(next)? {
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

/// Loads a Wasm module as the guest's next program. The old program is unwound when the call
/// returns, and the new one takes its place.
fn exec_wasm(
    process: &Process,
    name: &CStr,
    module: &mut dyn Read,
    arguments: Arguments,
) -> SyscallResult {
    let loader = lock(&process.threads.loader).clone().ok_or(Errno::ENOEXEC)?;
    let next = {
        let _fork_lock = lock(&process.threads.fork_lock);
        // Block real signals while loading: the compiler's threads inherit this thread's mask.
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
