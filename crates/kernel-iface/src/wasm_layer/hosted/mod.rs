//! A hosted layer: a Wasm layer that stands in the stack of layers.
//!
//! Its exports must serve WASI's module as they serve a Linux guest, and follow that guest
//! into other instances. So it runs in a store of its own, one for each thread, and reaches
//! the call at hand through host functions.

mod imports;
mod lending;

use std::io;
use std::sync::Arc;

use thinwall_abi::{Errno, IMPORT_PREFIX, MODULE, Syscall, SyscallSet};
use thinwall_kernel::dispatch::{HostedCall, StagingArea};
use thinwall_kernel::mm::GuestMemory;
use thinwall_kernel::{Call, Layer, Next, Setup, run};
use thinwall_memory::Linked;
use thinwall_rewrite::reserved;
use wasmtime::error::Context;
use wasmtime::{
    AsContextMut, Caller, Func, FuncType, Linker, Result, Store, StoreContextMut, Val, ValRaw,
    ValType, ensure,
};

use crate::errors::unwind_error;
use crate::import::Shape;
use crate::kernel::{Get, Kernel, with_memory};
use crate::memory::{Linear, StoreMemory};
use crate::preempt::Preemptible;
use crate::wasm_layer::hosted::lending::CallCell;
use crate::wasm_layer::{Export, WasmLayer};
use crate::{errors, preempt};

/// A layer that has been checked and linked for use as a hosted layer.
pub(super) struct Plan {
    linked: Linked<LayerData>,
    /// By syscall, the index of the export that answers it.
    answers: Vec<Option<usize>>,
}

/// One thread's instance of a layer.
struct Hosted {
    layer: WasmLayer,
    store: Store<LayerData>,
    preemptible: Option<Preemptible>,
    /// The layer's functions, in the order of its [`Export`]s.
    functions: Vec<Func>,
    /// The pages of the layer's memory that hold the copies of a call's paths and structs.
    area: StagingArea,
}

/// The data of a hosted layer's store.
struct LayerData {
    slot: CallCell,
    memory: Linear,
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

    /// Looks up the syscall `name`, and checks that this export can answer it.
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
                layer.serve(&mut caller, get, index, args, results)
            })?;
        }
        Ok(())
    }

    /// Returns the layer's [`Plan`], which the first use makes.
    fn plan(&self) -> Result<&Plan> {
        if let Some(plan) = self.0.plan.get() {
            return Ok(plan);
        }
        ensure!(self.0.shared_memory.is_none(), "a layer can import only functions");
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

    /// Makes an instance for this thread, and runs its start function and its `_initialize`.
    fn instantiate(&self, call: &mut HostedCall<'_, '_>) -> Result<Box<Hosted>> {
        let (mut store, instance) = call.process().without_forks(|| {
            let data = LayerData { slot: CallCell::default(), memory: Linear::Missing };
            let mut store = Store::new(self.0.prepared.module().engine(), data);
            self.plan()?.linked.instantiate(&mut store).map(|instance| (store, instance))
        })?;
        let mut export = |index| instance.get_module_export(&mut store, index);
        let functions = self.0.exports.iter().filter_map(|it| export(&it.index)?.into_func());
        let functions = functions.collect();
        let memory = export(&self.0.memory);
        store.data_mut().memory = memory.into();

        let starts = [reserved::START, "_initialize"].map(|it| instance.get_func(&mut store, it));
        let preemptible = Preemptible::new(&mut store, instance);
        let area = StagingArea::default();
        let mut hosted =
            Box::new(Hosted { layer: self.clone(), store, preemptible, functions, area });
        for start in starts.into_iter().flatten() {
            hosted.enter(call, |store| start.call(store, &[], &mut []))?;
        }
        Ok(hosted)
    }

    /// Calls `f` with this thread's instance of the layer. If `f` fails, that instance is dropped.
    fn with_instance<R>(
        &self,
        call: &mut HostedCall<'_, '_>,
        f: impl FnOnce(&mut Hosted, &mut HostedCall<'_, '_>) -> Result<R>,
    ) -> Result<R> {
        let mut hosted = match call.take_instance(|it: &Hosted| self.is(&it.layer)) {
            Some(hosted) => hosted,
            None => self.instantiate(call).context("cannot instantiate a Wasm layer")?,
        };
        let result = f(&mut hosted, call)?;
        call.keep_instance(hosted);
        Ok(result)
    }

    fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    /// Answers a guest's call of the layer's own API.
    fn serve<T>(
        &self,
        caller: &mut Caller<'_, T>,
        get: impl Get<T>,
        export: usize,
        args: &[Val],
        results: &mut [Val],
    ) -> Result<()> {
        let serve = |mut call: HostedCall<'_, '_>| {
            let served = self.with_instance(&mut call, |hosted, call| {
                let function = hosted.functions[export];
                hosted.enter(call, |store| function.call(store, args, results))
            });
            served.map_err(errors::boxed)
        };
        with_memory(caller, get, |router, memory| {
            let served = router.serve_in_layer(memory, |layer| self.is(layer), serve);
            served
                .context("the guest has called a Wasm layer that its kernel lacks")?
                .map_err(unwind_error)
        })
    }
}

impl Hosted {
    /// Runs the layer's code, with `call` lent to its imports. The code gets a stack of its own,
    /// since the guest may have used up most of the current one.
    fn enter(
        &mut self,
        call: &mut HostedCall<'_, '_>,
        code: impl FnOnce(StoreContextMut<'_, LayerData>) -> Result<()>,
    ) -> Result<()> {
        let stop = call.process().stop();
        let instances = [self.preemptible, None];
        run::on_stack(self.store.engine().get_max_wasm_stack(), || {
            lending::lend(&mut self.store, call, |store| {
                preempt::with_code(store.as_context_mut(), stop, instances, code)
            })
        })
        .context("cannot make a stack for a Wasm layer")?
    }

    fn with_area<R>(&mut self, f: impl FnOnce(&mut StagingArea, &mut GuestMemory<'_>) -> R) -> R {
        let linear = self.store.data().memory.clone();
        let mut memory = StoreMemory { store: self.store.as_context_mut(), linear: &linear };
        f(&mut self.area, &mut GuestMemory::new(&mut memory))
    }

    /// Has an export answer the call. The [`Plan`] must list `export` as the answer to a syscall.
    #[expect(
        unsafe_code,
        reason = "checking the types at each call would take as long as the call"
    )]
    fn answer(&mut self, export: usize, call: &mut HostedCall<'_, '_>) -> Result<i64> {
        let raw = self.with_area(|area, memory| area.fill(memory, call));
        let raw = raw.context("a Wasm layer's memory has no room for a call's arguments")?;
        let function = self.functions[export];
        let mut slots = raw.map(ValRaw::i64);
        // SAFETY: the plan has checked that the export takes at most six integers, which are read
        // from the low bytes of their slots, and returns an `i64`.
        self.enter(call, |store| unsafe { function.call_unchecked(store, &raw mut slots[..]) })?;
        let result = slots[0].get_i64();
        Ok(match self.with_area(|area, memory| area.copy_back(memory, call, &raw, result)) {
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
        let syscall = call.syscall();
        let export = self.0.plan.get().and_then(|plan| plan.answers[syscall as usize]);
        let mut hosted_call = HostedCall::new(call, next);
        let Some(export) = export.filter(|_| !hosted_call.is_malformed()) else {
            return next.run(call);
        };
        match self.with_instance(&mut hosted_call, |it, call| it.answer(export, call)) {
            Ok(result) => Errno::from_result(result),
            Err(trap) => {
                hosted_call.trap(errors::boxed(trap));
                Err(Errno::EINTR)
            }
        }
    }
}

/// Whether a function passes only numbers, which are the same in any store.
pub(super) fn is_numeric(ty: &FuncType) -> bool {
    !ty.params().chain(ty.results()).any(|ty| matches!(ty, ValType::Ref(_)))
}
