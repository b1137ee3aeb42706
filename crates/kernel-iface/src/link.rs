//! Defines the imports in a linker.

use std::collections::BTreeSet;

use thinwall_abi::{Errno, IMPORT_PREFIX, Kind, MAX_ARGS, MODULE, Support, Syscall};
use thinwall_rewrite::reserved;
use wasmtime::{AsContextMut, Caller, ExternType, FuncType, Linker, Module, Result, ValType};

use crate::call::{self, Call, Copied};
use crate::kernel::{Task, Thread};
use crate::sys::memory::{GuestMemory, Stored};
use crate::{Kernel, support, sys, waits};

/// Finds the [`Kernel`] in a store's data.
pub(crate) trait Get<T>: Fn(&mut T) -> &mut Kernel + Copy + Send + Sync + 'static {}

impl<T, F: Fn(&mut T) -> &mut Kernel + Copy + Send + Sync + 'static> Get<T> for F {}

/// Defines every import that has a known type, at that type.
///
/// `get` finds the [`Kernel`] in the store's data. The guest must export its
/// memory as `memory`.
///
/// A module that imports an unimplemented syscall, or one at an unusual type,
/// needs [`add_imports_to_linker`] instead.
///
/// The first call of either installs the signal handlers that the
/// [crate's documentation](crate#signals) describes.
pub fn add_to_linker<T: 'static>(
    linker: &mut Linker<T>,
    get: impl Fn(&mut T) -> &mut Kernel + Copy + Send + Sync + 'static,
) -> Result<()> {
    sys::init()?;
    let engine = linker.engine().clone();
    let param = |kind: &Kind| if kind.is_wide() { ValType::I64 } else { ValType::I32 };
    for &syscall in Syscall::ALL {
        if !matches!(syscall.support(), Support::Unimplemented) {
            let ty = FuncType::new(&engine, syscall.kinds().iter().map(param), [ValType::I64]);
            define(linker, &format!("{IMPORT_PREFIX}{syscall}"), ty, get)?;
        }
    }
    for import in support::IMPORTS {
        let i32s = |count| std::iter::repeat_n(ValType::I32, count);
        define(
            linker,
            import.name,
            FuncType::new(&engine, i32s(import.params), i32s(import.results)),
            get,
        )?;
    }
    waits::NAMES.iter().try_for_each(|name| waits::define(linker, name, get))
}

/// Defines what `module` imports of this interface, at the types that it declares.
///
/// Arguments are widened, and absent ones are zero. Any syscall links, even one
/// that Thinwall has never heard of; it then fails with `ENOSYS`. Imports from
/// other modules are left to you. See [`add_to_linker`] for the rest.
pub fn add_imports_to_linker<T: 'static>(
    linker: &mut Linker<T>,
    module: &Module,
    get: impl Fn(&mut T) -> &mut Kernel + Copy + Send + Sync + 'static,
) -> Result<()> {
    sys::init()?;
    let mut seen = BTreeSet::new();
    for import in module.imports().filter(|import| seen.insert((import.module(), import.name()))) {
        match (import.module(), import.ty()) {
            (MODULE, ExternType::Func(ty)) => define(linker, import.name(), ty, get)?,
            (reserved::MODULE, _) => waits::define(linker, import.name(), get)?,
            _ => {}
        }
    }
    Ok(())
}

/// Leaves a name that is no part of the interface undefined.
fn define<T: 'static>(
    linker: &mut Linker<T>,
    name: &str,
    ty: FuncType,
    get: impl Get<T>,
) -> Result<()> {
    let import = (MODULE, name);
    match name.strip_prefix(IMPORT_PREFIX).map(Syscall::from_name) {
        Some(Some(syscall)) => sys::import::define(linker, import, ty, move |caller, args| {
            enter(caller, get, |caller, task| Ok(run_syscall(caller, task, syscall, args)))
        }),
        Some(None) => sys::import::define(linker, import, ty, move |caller, _| {
            enter(caller, get, |_, _| Ok(-i64::from(Errno::ENOSYS.number())))
        }),
        None => {
            let Some(support) = support::IMPORTS.iter().find(|import| import.name == name) else {
                return Ok(());
            };
            sys::import::define(linker, import, ty, move |caller, args| {
                enter(caller, get, |caller, task| {
                    let mut stored =
                        Stored { store: caller.as_context_mut(), linear: &task.linear };
                    (support.run)(&task.process, &GuestMemory::new(&mut stored), args)
                        .map(i64::from)
                })
            })
        }
    }
}

/// Runs a host call, unless the guest has ended, and unwinds the guest if it
/// has ended afterwards.
#[inline]
pub(crate) fn enter<T, R>(
    caller: &mut Caller<'_, T>,
    get: impl Get<T>,
    f: impl FnOnce(&mut Caller<'_, T>, &mut Task) -> Result<R>,
) -> Result<R> {
    // The task leaves the store for the call, which needs both: `mmap` grows the memory.
    let mut task = match get(caller.data_mut()).task.take() {
        Some(task) => task,
        None => first_task(caller, get),
    };
    let result = match task.process.control.check() {
        Ok(()) => f(caller, &mut task),
        Err(ending) => Err(ending.into()),
    };
    let ended = task.process.control.check();
    get(caller.data_mut()).task = Some(task);
    ended?;
    result
}

#[cold]
fn first_task<T>(caller: &mut Caller<'_, T>, get: impl Get<T>) -> Box<Task> {
    let linear = caller.get_export("memory").into();
    Task::new(&get(caller.data_mut()).process, linear, Thread::Borrowed)
}

#[inline]
fn run_syscall<T>(
    caller: &mut Caller<'_, T>,
    task: &mut Task,
    syscall: Syscall,
    args: &[i64; MAX_ARGS],
) -> i64 {
    let mut stored = Stored { store: caller.as_context_mut(), linear: &task.linear };
    let mut call = Call {
        syscall,
        kinds: [&Kind::Unused; MAX_ARGS],
        raw: *args,
        copies: [Copied::Nothing; MAX_ARGS],
        refusal: None,
        scratch: &mut task.scratch,
        memory: GuestMemory::new(&mut stored),
        process: &task.process,
        thread: task.thread,
    };
    call::dispatch(&mut call).unwrap_or_else(|errno| -i64::from(errno.number()))
}
