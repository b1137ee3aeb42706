//! A Wasm layer in the stack of host layers.
//!
//! Its exports must serve WASI's module as they serve a Linux guest, and follow that guest
//! into other instances. So it runs in a store of its own, one for each thread, and reaches
//! the call at hand through host functions.

mod arguments;
mod imports;

use std::io;
use std::sync::Arc;

use thinwall_abi::{Errno, IMPORT_PREFIX, MAX_ARGS, MODULE, Syscall, SyscallSet};
use thinwall_memory::Linked;
use thinwall_rewrite::reserved;
use wasmtime::error::Context;
use wasmtime::{
    AsContextMut, Caller, Func, FuncType, Linker, Result, Store, Val, ValType, bail, ensure,
    format_err,
};

use self::arguments::Area;
use super::{Export, WasmLayer};
use crate::call::{CallStorage, Copied, low};
use crate::entry::{Entered, Get};
use crate::kernel::Task;
use crate::sys::import::Shape;
use crate::sys::lending::{self, CallCell};
use crate::sys::memory::{GuestMemory, Linear, Stored};
use crate::sys::preempt::{self, Preemptible};
use crate::sys::stack;
use crate::{Call, Kernel, Layer, Next, Setup, lock};

/// A layer that has been checked and linked for this use.
pub(super) struct Plan {
    linked: Linked<LayerData>,
    /// By syscall, the index of the export that answers it.
    answers: Vec<Option<usize>>,
}

/// One thread's instance of a layer.
pub(crate) struct Hosted {
    layer: WasmLayer,
    store: Store<LayerData>,
    preemptible: Option<Preemptible>,
    /// As the layer lists its exports.
    functions: Vec<Func>,
    area: Area,
}

struct LayerData {
    slot: CallCell,
    memory: Linear,
    /// For the layer's own calls. It is taken out for the length of each.
    storage: Option<Box<CallStorage>>,
}

impl AsMut<CallCell> for LayerData {
    fn as_mut(&mut self) -> &mut CallCell {
        &mut self.slot
    }
}

impl Export {
    /// The name of the syscall that this answers, if it is one.
    fn syscall_name(&self) -> Option<&str> {
        self.name.strip_prefix(IMPORT_PREFIX).filter(|_| &*self.module == MODULE)
    }

    fn syscall(&self, name: &str) -> Result<Syscall> {
        let syscall = Syscall::from_name(name).filter(|syscall| syscall.is_typed());
        let syscall = syscall.context("Thinwall supports no such syscall")?;
        let general = syscall.normalized();
        ensure!(general == syscall, "layers see it as {general}, so export that instead");
        ensure!(
            Shape::of_type(&self.ty, false) == Some(Shape::of_kinds(syscall.kinds()))
                && self.ty.results().all(|ty| ty.is_i64()),
            "its type, {}, is not the syscall's",
            self.ty
        );
        Ok(syscall)
    }
}

impl WasmLayer {
    /// Checks the layer's imports and exports for its use as a [`Layer`], which otherwise
    /// happens when a guest starts.
    #[doc(hidden)]
    pub fn check(&self) -> Result<()> {
        self.plan().map(drop)
    }

    /// Defines the functions of the layer's own API: all that it exports but syscalls.
    ///
    /// The layer must also be among the [layers](crate::KernelBuilder::layer) of the
    /// kernel that `get` finds.
    pub fn add_to_linker<T: 'static>(
        &self,
        linker: &mut Linker<T>,
        get: impl Fn(&mut T) -> &mut Kernel + Copy + Send + Sync + 'static,
    ) -> Result<()> {
        ensure!(
            wasmtime::Engine::same(linker.engine(), self.0.prepared.module().engine()),
            "a Wasm layer was compiled for another engine or runtime than its guest"
        );
        let own = self.0.exports.iter().enumerate().filter(|(_, it)| it.syscall_name().is_none());
        for (index, Export { module, name, ty, .. }) in own {
            let layer = self.clone();
            linker.func_new(module, name, ty.clone(), move |mut caller, args, results| {
                layer.serve(&mut caller, get, index, (args, results))
            })?;
        }
        Ok(())
    }

    fn plan(&self) -> Result<&Plan> {
        if let Some(plan) = self.0.plan.get() {
            return Ok(plan);
        }
        ensure!(
            !self.0.exports.is_empty(),
            "the layer exports no function with a name such as `wali#SYS_write` or `MODULE#NAME`"
        );
        let mut answers = vec![None; Syscall::ALL.len()];
        for (index, export) in self.0.exports.iter().enumerate() {
            let unusable = || format!("cannot use the export `{}#{}`", export.module, export.name);
            if let Some(name) = export.syscall_name() {
                answers[export.syscall(name).with_context(unusable)? as usize] = Some(index);
            }
        }
        let linked = self.0.prepared.link(&imports::linker(self.0.prepared.module())?)?;
        Ok(self.0.plan.get_or_init(|| Plan { linked, answers }))
    }

    fn instantiate(&self, call: &mut Call<'_>, next: Next<'_>) -> Result<Hosted> {
        let fork_lock = lock(&call.process.threads.fork_lock);
        let data = LayerData { slot: CallCell::default(), memory: Linear::Missing, storage: None };
        let mut store = Store::new(self.0.prepared.module().engine(), data);
        let instance = self.plan()?.linked.instantiate(&mut store)?;
        let mut export = |index| instance.get_module_export(&mut store, index);
        let functions = self.0.exports.iter().filter_map(|it| export(&it.index)?.into_func());
        let (functions, memory) = (functions.collect(), export(&self.0.memory));
        store.data_mut().memory = memory.into();
        drop(fork_lock);

        let starts = [reserved::START, "_initialize"].map(|it| instance.get_func(&mut store, it));
        let (layer, preemptible) = (self.clone(), Preemptible::new(&mut store, instance));
        let mut hosted = Hosted { layer, store, preemptible, functions, area: Area::default() };
        for start in starts.into_iter().flatten() {
            hosted.call(start, (call, next), &[], &mut [])?;
        }
        Ok(hosted)
    }

    /// An instance that fails is not used again.
    fn with_instance<R>(
        &self,
        call: &mut Call<'_>,
        next: Next<'_>,
        f: impl FnOnce(&mut Hosted, &mut Call<'_>) -> Result<R>,
    ) -> Result<R> {
        let instances = &mut call.storage.instances;
        let mut hosted = match instances.iter().position(|it| Arc::ptr_eq(&it.layer.0, &self.0)) {
            Some(position) => instances.swap_remove(position),
            None => self.instantiate(call, next).context("cannot instantiate a Wasm layer")?,
        };
        let result = f(&mut hosted, call)?;
        call.storage.instances.push(hosted);
        Ok(result)
    }

    /// Answers a guest's call of the layer's own API.
    fn serve<T>(
        &self,
        caller: &mut Caller<'_, T>,
        get: impl Get<T>,
        export: usize,
        (args, results): (&[Val], &mut [Val]),
    ) -> Result<()> {
        let mut entered = Entered::new(caller, get)?;
        let Task { process, linear, thread, storage } = &mut *entered.0;
        let mut stored = Stored { store: caller.as_context_mut(), linear };
        let (memories, raw) = ((GuestMemory::new(&mut stored), None), &mut [0; MAX_ARGS]);
        // The layer reaches the guest through a call. Any without arguments will do.
        let mut call = Call::new(Syscall::sched_yield, raw, (process, *thread, storage), memories);
        let served = match process.layers.after(|it: &Self| Arc::ptr_eq(&it.0, &self.0)) {
            Some(next) => self.with_instance(&mut call, next, |hosted, call| {
                hosted.call(hosted.functions[export], (call, next), args, results)
            }),
            None => Err(format_err!("the guest has called a Wasm layer that its kernel lacks")),
        };
        let settled = call.end();
        entered.leave(caller, get).and(served).and(settled)
    }
}

impl Hosted {
    /// Runs the layer's code on a stack of its own, since the guest may have used most of its.
    fn call(
        &mut self,
        function: Func,
        (call, next): (&mut Call<'_>, Next<'_>),
        args: &[Val],
        results: &mut [Val],
    ) -> Result<()> {
        let (stop, instances) = (&*call.process.stop, [self.preemptible]);
        stack::run(stack::size(self.store.engine()), || {
            lending::lend(&mut self.store, (call, next), |store| {
                preempt::with_code(store.as_context_mut(), stop, instances, |store| {
                    function.call(store, args, results)
                })
            })
        })
        .context("cannot make a stack for a Wasm layer")?
    }

    fn answer(&mut self, export: usize, call: &mut Call<'_>, next: Next<'_>) -> Result<i64> {
        let raw = self.area.fill(&mut self.store, call)?;
        let (kinds, mut result) = (call.syscall.kinds(), [Val::I64(0)]);
        let args: [Val; MAX_ARGS] = std::array::from_fn(|index| match kinds.get(index) {
            Some(kind) if kind.is_wide() => Val::I64(raw[index]),
            _ => Val::I32(low(raw[index])),
        });
        self.call(self.functions[export], (call, next), &args[..kinds.len()], &mut result)?;
        let [Val::I64(result)] = result else { bail!("the export's type has changed") };
        Ok(match self.area.report(&mut self.store, call, &raw, result) {
            Ok(()) => result,
            Err(errno) => -i64::from(errno.number()),
        })
    }
}

impl Layer for WasmLayer {
    type State = ();

    fn syscalls(&self) -> SyscallSet {
        self.0.exports.iter().filter_map(|it| Syscall::from_name(it.syscall_name()?)).collect()
    }

    fn start(&self, (): &mut (), _: &mut Setup<'_>) -> io::Result<()> {
        self.check().map_err(|error| io::Error::other(format!("{error:#}")))
    }

    fn call(&self, (): &(), call: &mut Call<'_>, next: Next<'_>) -> Result<i64, Errno> {
        let export = self.0.plan.get().and_then(|plan| plan.answers[call.syscall as usize]);
        // It is bound to fail, and the layer could not pass it on to fail in the same way.
        let is_malformed = call.refusal.is_some_and(|errno| errno != Errno::EPERM)
            || call
                .copies
                .iter()
                .any(|it| matches!(it, Copied::Failed(why) if *why != Errno::EFAULT));
        let Some(export) = export.filter(|_| !is_malformed) else { return next.run(call) };
        match self.with_instance(call, next, |hosted, call| hosted.answer(export, call, next)) {
            Ok(result) => Errno::from_result(result),
            Err(trap) => {
                call.overrides().unwinding = Some(trap);
                Err(Errno::EINTR)
            }
        }
    }
}

/// Whether a function passes only numbers, which are the same in any store.
pub(super) fn is_numeric(ty: &FuncType) -> bool {
    !ty.params().chain(ty.results()).any(|ty| matches!(ty, ValType::Ref(_)))
}
