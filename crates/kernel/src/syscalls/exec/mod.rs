//! `execve`, of a native program, a script or a Wasm module.

mod descriptors;
mod native;

use std::ffi::{CStr, CString, OsStr};
use std::fs::File;
use std::io::Read;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::Path;

use rustix::fs;
use thinwall_abi::consts::{AT_EACCESS, AT_FDCWD, X_OK};
use thinwall_abi::{Errno, MAX_SHEBANG, args, skip_shebang};
use thinwall_os::lock;

use self::native::exec_native;
use crate::call::{Call, Intent, SyscallResult};
use crate::exit::{Fatal, StopReason};
use crate::fs::{Place, Rules};
use crate::mm::GuestMemory;
use crate::process::{Arguments, Process};
use crate::robust_list;
use crate::sys::{current, errno, procfs};

/// Linux's limits: on one string, on all of them, and on how many scripts may stand between the
/// call and a program.
const MAX_STRING: usize = 128 << 10;
const MAX_TOTAL: usize = 6 << 20;
const MAX_SCRIPTS: usize = 4;

/// What a Wasm module starts with.
const MAGIC: &[u8] = b"\0asm";

pub(super) fn execve(call: &Call<'_>, args: args::execve) -> SyscallResult {
    let process = call.process;
    let own = current::thread_index(&process.stop).and(process.own()).ok_or(Errno::ENOSYS)?;
    let path = call.c_str(args.path)?;
    let mut program = call.file_at(args.path.index(), Intent::Change)?;
    let mut file = open_executable(call, &program)?;
    let mut room = MAX_TOTAL;
    let (args, environment) =
        (strings(call, args.argv, &mut room)?, strings(call, args.envp, &mut room)?);

    // The file that the call names, and then each interpreter.
    let mut chain = Vec::new();
    let mut name = path.to_owned();
    let mut script_args = args.clone();
    while let Some(mut reader) = file {
        let mut bytes = Vec::new();
        let mut head = (&mut reader).take((MAX_SHEBANG + MAGIC.len()) as u64);
        head.read_to_end(&mut bytes).map_err(errno)?;
        if skip_shebang(&bytes).starts_with(MAGIC) {
            let arguments = Arguments { args: script_args, environment };
            return exec_wasm(process, &name, &mut bytes.chain(reader), arguments)
                .inspect(|_| call.resolver().set_program(program));
        }
        bytes.truncate(MAX_SHEBANG);
        let Some(line) = bytes.strip_prefix(b"#!") else {
            // Only binfmt_misc could run another file. Do not try if a failure would do harm.
            let is_risky = has_point_of_no_return(process) || process.fds.has_lowered_limit();
            if !bytes.starts_with(b"\x7fELF") && is_risky {
                return Err(Errno::ENOEXEC);
            }
            break;
        };
        let interpreter = parse_interpreter(line).ok_or(Errno::ENOEXEC)?;
        let script = std::mem::replace(&mut name, interpreter[0].clone());
        let next = call.resolver().file(AT_FDCWD, name.to_bytes(), Rules::FOLLOW)?;
        let later = script_args.len().saturating_sub(1);
        script_args = interpreter
            .into_iter()
            .chain([script])
            .chain(script_args.into_iter().skip(1))
            .collect();
        chain.push((std::mem::replace(&mut program, next), later));
        file = open_executable(call, &program)?;
        if chain.len() > MAX_SCRIPTS + 1 {
            return Err(Errno::ELOOP);
        }
    }
    if call.storage.overrides.forbids_native {
        return Err(Errno::ELIBEXEC);
    } else if !process.files.is_rooted() {
        // Linux runs scripts by itself.
        drop((chain, program));
        return Err(exec_native(own, process, path, &args, &environment));
    }
    // A native program sees the host's files, so it gets the host's names for itself and its scripts.
    call.resolver().enter_real_directory()?;
    let path = native_name(&program, &name)?;
    for (script, later) in chain {
        let at = script_args.len() - 1 - later;
        script_args[at] = native_name(&script, &script_args[at])?;
    }
    if let Err(reason) = process.files.confine_native(&process.fds) {
        process.meter.refuse_native(reason);
        return Err(Errno::EACCES);
    }
    drop(program);
    Err(exec_native(own, process, &path, &script_args, &environment))
}

/// Checks that a file may be executed, and opens it if it may also be read.
fn open_executable(call: &Call<'_>, file: &Place<'_>) -> Result<Option<File>, Errno> {
    if !file.kind()?.is_file() || !file.can_be_read() {
        return Err(Errno::EACCES);
    }
    call.resolver().check_access(file, X_OK, AT_EACCESS)?;
    match call.resolver().open_to_read(file) {
        Err(Errno::EACCES | Errno::ENOENT) => Ok(None),
        opened => opened.map(|file| Some(file.into())),
    }
}

/// A path to a confined guest's file among the host's files: the guest's own, if that leads there.
fn native_name(file: &Place<'_>, spelled: &CStr) -> Result<CString, Errno> {
    let fd = file.fd().ok_or(Errno::EACCES)?;
    let identity = |stat: fs::Stat| (stat.st_dev, stat.st_ino);
    if fs::stat(spelled).map(identity) == fs::fstat(fd).map(identity) {
        return Ok(spelled.into());
    }
    CString::new(procfs::path_of(fd)?.into_os_string().into_vec()).map_err(|_| Errno::EINVAL)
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

/// Whether [`become_alone`] would do anything that cannot be undone.
fn has_point_of_no_return(process: &Process) -> bool {
    !process.threads.is_alone()
        || GuestMemory::remembered(&process.stop).is_some_and(|it| robust_list::holds_locks(&it))
}

/// Ends the other threads, and gives up this one's robust mutexes. Returns whether there were any.
fn become_alone(process: &Process) -> Result<bool, Errno> {
    let release = || {
        GuestMemory::remembered(&process.stop).is_some_and(|it| process.robust_lists.release(&it))
    };
    if process.threads.is_alone() {
        return Ok(has_point_of_no_return(process) && release());
    } else if !process.stop.record(StopReason::Fatal(Fatal::Replaced)) {
        return Err(Errno::EINTR);
    }
    process.threads.wait_until_alone(&process.stop);
    release();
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
        let loaded = process.finishing_if_stopped(|| loader.load(path, module));
        signals.after_host_thread();
        loaded.map_err(|_| Errno::ENOEXEC)?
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
