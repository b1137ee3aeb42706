//! A host with just enough of signals: a queue, a mask and the flag.

use std::collections::VecDeque;

use thinwall_rewrite::reserved;
use wasmtime::{AsContextMut, Caller, Instance, Linker, Memory, Module, Result, Store, bail};

use super::ENGINE;

/// How far below the interrupted code's stack pointer a handler's is.
pub(crate) const FRAME: i32 = 256;
pub(crate) const INFO: i32 = 40;
pub(crate) const CONTEXT: i32 = 50;

#[derive(Clone, Copy)]
pub(crate) struct Signal {
    pub(crate) kind: i32,
    pub(crate) handler: i32,
    pub(crate) signo: i32,
}

#[derive(Default)]
pub(crate) struct Host {
    /// What the guest passed to `env.log`, and the arguments of `SYS_read`.
    pub(crate) log: Vec<i64>,
    pub(crate) pending: VecDeque<Signal>,
    /// A bit for each blocked signal. A handler runs with its own blocked.
    pub(crate) mask: i64,
    /// The arguments of each `signal_end`.
    pub(crate) ended: Vec<(i32, i64)>,
    /// What `SYS_read` is to return. Each call also sets the flag.
    pub(crate) results: VecDeque<i64>,
    pub(crate) is_stopped: bool,
    flag: Option<Memory>,
}

fn set_flag(mut store: impl AsContextMut<Data = Host>, value: u8) {
    if let Some(flag) = store.as_context().data().flag {
        flag.write(&mut store, 0, &[value]).unwrap();
    }
}

fn signal_begin(
    mut caller: Caller<'_, Host>,
    sp: i32,
) -> Result<(i32, i32, i32, i32, i32, i32, i64)> {
    if caller.data().is_stopped {
        bail!("stopped");
    }
    set_flag(&mut caller, 0);
    let host = caller.data_mut();
    let mask = host.mask;
    let Some(Signal { kind, handler, signo }) =
        host.pending.pop_front_if(|signal| mask & (1 << signal.signo) == 0)
    else {
        return Ok(Default::default());
    };
    host.mask |= 1 << signo;
    Ok((kind, handler, signo, INFO, CONTEXT, sp - FRAME, mask))
}

fn sigprocmask(mut caller: Caller<'_, Host>, how: i32, set: u32, old: u32, size: i32) -> i64 {
    const SIG_SETMASK: i32 = 2;
    assert_eq!(size, 8);
    let memory = caller.get_export("memory").unwrap().into_memory().unwrap();
    let mut bytes = caller.data().mask.to_le_bytes();
    if old != 0 {
        memory.write(&mut caller, old as usize, &bytes).unwrap();
    }
    if set != 0 {
        assert_eq!(how, SIG_SETMASK);
        memory.read(&caller, set as usize, &mut bytes).unwrap();
        caller.data_mut().mask = i64::from_le_bytes(bytes);
        if !caller.data().pending.is_empty() {
            set_flag(&mut caller, 1);
        }
    }
    0
}

fn linker() -> Result<Linker<Host>> {
    type Guest<'a> = Caller<'a, Host>;
    let mut linker = Linker::new(&ENGINE);
    linker.func_wrap(reserved::MODULE, reserved::SIGNAL_BEGIN, signal_begin)?;
    linker.func_wrap(
        reserved::MODULE,
        reserved::SIGNAL_END,
        |mut guest: Guest, context, mask| {
            guest.data_mut().mask = mask;
            guest.data_mut().ended.push((context, mask));
        },
    )?;
    linker.func_wrap("env", "log", |mut guest: Guest, value: i32| {
        guest.data_mut().log.push(value.into());
    })?;
    linker.func_wrap("env", "raise", |mut guest: Guest, kind, handler, signo| {
        guest.data_mut().pending.push_back(Signal { kind, handler, signo });
        set_flag(guest, 1);
    })?;
    linker.func_wrap("env", "stop", |mut guest: Guest| {
        guest.data_mut().is_stopped = true;
        set_flag(guest, 1);
    })?;
    linker.func_wrap("wali", "SYS_read", |mut guest: Guest, first: i32, second: i64| {
        guest.data_mut().log.extend([first.into(), second]);
        set_flag(&mut guest, 1);
        guest.data_mut().results.pop_front().unwrap()
    })?;
    linker.func_wrap("wali", "SYS_getpid", |mut guest: Guest| {
        i32::try_from(guest.data_mut().results.pop_front().unwrap()).unwrap()
    })?;
    linker.func_wrap("wali", "SYS_sync", |guest: Guest| {
        set_flag(guest, 1);
        0_i64
    })?;
    linker.func_wrap("wali", "SYS_rt_sigprocmask", sigprocmask)?;
    Ok(linker)
}

pub(crate) struct Guest {
    pub(crate) store: Store<Host>,
    pub(crate) instance: Instance,
}

impl Guest {
    /// Any other import traps, with its name.
    pub(crate) fn new(module: &Module) -> Self {
        let mut linker = linker().unwrap();
        linker.define_unknown_imports_as_traps(module).unwrap();
        let mut store = Store::new(&ENGINE, Host::default());
        let instance = linker.instantiate(&mut store, module).unwrap();
        store.data_mut().flag = instance.get_memory(&mut store, reserved::SIGNAL_FLAG);
        Self { store, instance }
    }

    pub(crate) fn host(&mut self) -> &mut Host {
        self.store.data_mut()
    }

    pub(crate) fn call<P: wasmtime::WasmParams, R: wasmtime::WasmResults>(
        &mut self,
        name: &str,
        params: P,
    ) -> Result<R> {
        self.instance.get_typed_func(&mut self.store, name)?.call(&mut self.store, params)
    }

    pub(crate) fn run(&mut self) -> Result<()> {
        self.call("run", ())
    }
}
