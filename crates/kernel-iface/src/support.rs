//! The imports of WALI that are not syscalls.

use std::ffi::CString;

use thinwall_abi::MAX_ARGS;
use wasmtime::{Result, bail, format_err};

use crate::call::low;
use crate::exit::StopReason;
use crate::handlers::ENVIRONMENT_PATH;
use crate::kernel::Task;
use crate::life::threads;
use crate::sys::memory::GuestMemory;
use crate::{Exit, lock};

type Args = [i64; MAX_ARGS];

/// An import whose parameters and results are all `i32`.
pub(crate) struct SupportImport {
    pub(crate) name: &'static str,
    pub(crate) params: usize,
    pub(crate) results: usize,
    pub(crate) run: fn(&Task, &GuestMemory<'_>, &Args) -> Result<i32>,
}

pub(crate) static IMPORTS: &[SupportImport] = &[
    SupportImport { name: "__init", params: 0, results: 1, run: nothing_to_do },
    SupportImport { name: "__deinit", params: 0, results: 1, run: nothing_to_do },
    SupportImport { name: "__proc_exit", params: 1, results: 0, run: proc_exit },
    SupportImport { name: "__cl_get_argc", params: 0, results: 1, run: argc },
    SupportImport { name: "__cl_get_argv_len", params: 1, results: 1, run: argv_len },
    SupportImport { name: "__cl_copy_argv", params: 2, results: 1, run: copy_argv },
    SupportImport { name: "__get_init_envfile", params: 2, results: 1, run: environment_file },
    SupportImport { name: "__wasm_thread_spawn", params: 2, results: 1, run: thread_spawn },
    // A pass replaces these. Without it, only a later `longjmp` could tell that they saved nothing.
    SupportImport { name: "setjmp", params: 1, results: 1, run: nothing_to_do },
    SupportImport { name: "_setjmp", params: 1, results: 1, run: nothing_to_do },
    SupportImport { name: "sigsetjmp", params: 2, results: 1, run: nothing_to_do },
    SupportImport { name: "longjmp", params: 2, results: 0, run: longjmp },
    SupportImport { name: "_longjmp", params: 2, results: 0, run: longjmp },
];

fn nothing_to_do(_: &Task, _: &GuestMemory<'_>, _: &Args) -> Result<i32> {
    Ok(0)
}

fn proc_exit(task: &Task, _: &GuestMemory<'_>, args: &Args) -> Result<i32> {
    task.process.stop.record(StopReason::Exit(Exit::with_status(low(args[0]))));
    Ok(0)
}

fn argc(task: &Task, _: &GuestMemory<'_>, _: &Args) -> Result<i32> {
    Ok(lock(&task.process.arguments).args.len().try_into()?)
}

// The imports below cannot report an error, so a bad argument is a trap.

fn argument(task: &Task, index: i64) -> Result<CString> {
    let index = low(index).cast_unsigned();
    let args = &lock(&task.process.arguments).args;
    let count = args.len();
    let missing = || format_err!("the guest asked for argument {index} of {count}");
    args.get(index as usize).cloned().ok_or_else(missing)
}

fn write(memory: &GuestMemory<'_>, address: i64, bytes: &[u8]) -> Result<()> {
    let address = low(address).cast_unsigned();
    let bad = |_| format_err!("the guest passed a buffer at {address:#x} that cannot be written");
    memory.write(address, bytes).map_err(bad)
}

fn argv_len(task: &Task, _: &GuestMemory<'_>, args: &Args) -> Result<i32> {
    Ok(argument(task, args[0])?.count_bytes().try_into()?)
}

fn copy_argv(task: &Task, memory: &GuestMemory<'_>, args: &Args) -> Result<i32> {
    write(memory, args[0], argument(task, args[1])?.as_bytes_with_nul()).map(|()| 0)
}

fn environment_file(task: &Task, memory: &GuestMemory<'_>, args: &Args) -> Result<i32> {
    if lock(&task.process.arguments).environment.is_empty() {
        return Ok(0);
    }
    let path = ENVIRONMENT_PATH.to_bytes_with_nul();
    if (low(args[1]).cast_unsigned() as usize) < path.len() {
        bail!("the guest's buffer is too small for the path of its environment");
    }
    write(memory, args[0], path).map(|()| 1)
}

fn thread_spawn(task: &Task, _: &GuestMemory<'_>, args: &Args) -> Result<i32> {
    let started = threads::spawn(&task.process, task.thread, low(args[0]), low(args[1]));
    Ok(started.unwrap_or_else(|errno| -errno.number()))
}

fn longjmp(_: &Task, _: &GuestMemory<'_>, _: &Args) -> Result<i32> {
    bail!(
        "the guest called longjmp on a buffer whose function has returned, or that setjmp never set"
    )
}
