//! The imports of WALI that are not syscalls.

use std::ffi::CString;

use thinwall_abi::MODULE;
use thinwall_abi::args::{RawArgs, low};
use thinwall_kernel::dispatch::Router;
use thinwall_kernel::mm::GuestMemory;
use thinwall_kernel::run;
use wasmtime::{Caller, Module, Result, bail, format_err};

use crate::import::Import;
use crate::kernel::{Get, with_memory};

/// An import whose parameters and results are all `i32`.
pub(crate) struct SupportImport {
    pub(crate) name: &'static str,
    pub(crate) params: usize,
    pub(crate) results: usize,
    pub(crate) run: fn(&Router, &GuestMemory<'_>, &RawArgs) -> Result<i32>,
}

const COPY_ENVIRON: &str = "__copy_environ";
const GET_INIT_ENVFILE: &str = "__get_init_envfile";

pub(crate) static IMPORTS: &[SupportImport] = &[
    SupportImport { name: "__init", params: 0, results: 1, run: nothing_to_do },
    SupportImport { name: "__deinit", params: 0, results: 1, run: nothing_to_do },
    SupportImport { name: "__proc_exit", params: 1, results: 0, run: proc_exit },
    SupportImport { name: "__cl_get_argc", params: 0, results: 1, run: argc },
    SupportImport { name: "__cl_get_argv_len", params: 1, results: 1, run: argv_len },
    SupportImport { name: "__cl_copy_argv", params: 2, results: 1, run: copy_argv },
    SupportImport { name: "__get_environ_size", params: 0, results: 1, run: environ_size },
    SupportImport { name: COPY_ENVIRON, params: 1, results: 1, run: copy_environ },
    SupportImport { name: GET_INIT_ENVFILE, params: 2, results: 1, run: environment_file },
    SupportImport { name: "__is_readable", params: 1, results: 1, run: is_readable },
    SupportImport { name: "__wasm_thread_spawn", params: 2, results: 1, run: thread_spawn },
    // A pass replaces `setjmp` and `longjmp`. Without that pass `setjmp` saves nothing, which shows
    // only when a later `longjmp` traps.
    SupportImport { name: "setjmp", params: 1, results: 1, run: nothing_to_do },
    SupportImport { name: "_setjmp", params: 1, results: 1, run: nothing_to_do },
    SupportImport { name: "sigsetjmp", params: 2, results: 1, run: nothing_to_do },
    SupportImport { name: "longjmp", params: 2, results: 0, run: longjmp },
    SupportImport { name: "_longjmp", params: 2, results: 0, run: longjmp },
];

/// Whether a module gets its variables only as the lines of a file, so that none can contain a
/// newline.
pub fn reads_environment_file(module: &Module) -> bool {
    let imports = |name| module.imports().any(|it| (it.module(), it.name()) == (MODULE, name));
    imports(GET_INIT_ENVFILE) && !imports(COPY_ENVIRON)
}

/// The body of a [`SupportImport`].
pub(crate) struct Support<G>(pub(crate) G, pub(crate) &'static SupportImport);

impl<T: 'static, G: Get<T>> Import<T> for Support<G> {
    fn call(&self, caller: &mut Caller<'_, T>, args: &mut RawArgs, _: i64) -> Result<i64> {
        with_memory(caller, self.0, |router, memory| (self.1.run)(router, &memory, args))
            .map(i64::from)
    }
}

fn nothing_to_do(_: &Router, _: &GuestMemory<'_>, _: &RawArgs) -> Result<i32> {
    Ok(0)
}

fn proc_exit(router: &Router, _: &GuestMemory<'_>, args: &RawArgs) -> Result<i32> {
    router.process().exit(low(args[0]));
    Ok(0)
}

fn argc(router: &Router, _: &GuestMemory<'_>, _: &RawArgs) -> Result<i32> {
    Ok(router.process().with_args(<[_]>::len).try_into()?)
}

// The imports for arguments and the environment cannot report an error, so they trap instead.

fn argument(router: &Router, index: i64) -> Result<CString> {
    let index = low(index).cast_unsigned();
    router.process().with_args(|args| {
        let missing = || format_err!("the guest asked for argument {index} of {}", args.len());
        args.get(index as usize).cloned().ok_or_else(missing)
    })
}

fn write(memory: &GuestMemory<'_>, address: i64, bytes: &[u8]) -> Result<()> {
    let address = low(address).cast_unsigned();
    let bad = |_| format_err!("the guest passed a buffer at {address:#x} that cannot be written");
    memory.write(address, bytes).map_err(bad)
}

fn argv_len(router: &Router, _: &GuestMemory<'_>, args: &RawArgs) -> Result<i32> {
    Ok(argument(router, args[0])?.count_bytes().try_into()?)
}

fn copy_argv(router: &Router, memory: &GuestMemory<'_>, args: &RawArgs) -> Result<i32> {
    write(memory, args[0], argument(router, args[1])?.as_bytes_with_nul()).map(|()| 0)
}

fn environ_size(router: &Router, _: &GuestMemory<'_>, _: &RawArgs) -> Result<i32> {
    Ok(router.process().environment().len().try_into()?)
}

/// Writes each variable as `NAME=value` and a NUL, which takes [`environ_size`] bytes.
fn copy_environ(router: &Router, memory: &GuestMemory<'_>, args: &RawArgs) -> Result<i32> {
    match &router.process().environment()[..] {
        [] => Ok(0),
        variables => write(memory, args[0], variables).map(|()| 0),
    }
}

/// Writes the path from which the guest can read its environment, and returns 1. Returns 0 if the
/// environment is empty.
fn environment_file(router: &Router, memory: &GuestMemory<'_>, args: &RawArgs) -> Result<i32> {
    let Some(path) = router.process().environment_path() else { return Ok(0) };
    let path = path.to_bytes_with_nul();
    if (low(args[1]).cast_unsigned() as usize) < path.len() {
        bail!("the guest's buffer is too small for the path of its environment");
    }
    write(memory, args[0], path).map(|()| 1)
}

/// Whether the byte at an address can be loaded. A C library that converts a syscall's struct asks
/// first, so that a bad pointer gives `EFAULT` and no trap.
fn is_readable(_: &Router, memory: &GuestMemory<'_>, args: &RawArgs) -> Result<i32> {
    Ok(memory.read(low(args[0]).cast_unsigned(), &mut [0]).is_ok().into())
}

fn thread_spawn(router: &Router, _: &GuestMemory<'_>, args: &RawArgs) -> Result<i32> {
    let started = run::spawn_thread(router, low(args[0]), low(args[1]));
    Ok(started.unwrap_or_else(|errno| -errno.number()))
}

fn longjmp(_: &Router, _: &GuestMemory<'_>, _: &RawArgs) -> Result<i32> {
    bail!(
        "the guest called longjmp on a buffer whose function has returned, or that setjmp never set"
    )
}
