//! A linked layer: a Wasm layer in its guest's store, whose functions the guest imports.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};

use thinwall_kernel::run;
use thinwall_memory::{Linked, Prepared};
use thinwall_rewrite::reserved;
use wasmtime::error::Context;
use wasmtime::{
    AsContextMut, Caller, Extern, ImportType, Instance, Linker, ModuleExport, Result, SharedMemory,
    Store, StoreContextMut, bail, ensure,
};

use super::memories::GuestExports;
use super::threaded;
use super::{imports, watcher};
use crate::kernel::{Get, Kernel};
use crate::layer_memory::LayerMemory;
use crate::memory::Linear;
use crate::wasm_layer::{Export, WasmLayer};
use crate::{atomics, limits};

const NO_MEMORY: &str = "the guest passed a pointer, but exports no memory named `memory`";
const TOO_EARLY: &str = "the guest's start section made a call that needs its memory, which is \
    not known yet; load the module through Thinwall's `Rewriter`, which defers the section";

/// The next token, which pairs a layer's instance with its kernel. 0 is never given out: a kernel
/// or a layer that is not paired yet holds it, and a guest's own call passes it.
static TOKENS: AtomicI64 = AtomicI64::new(1);

type DynGet<T> = dyn Fn(&mut T) -> &mut Kernel + Send + Sync;

/// A guest and a [`WasmLayer`] with their imports resolved, ready to be
/// instantiated any number of times. Clones are cheap.
pub struct LayeredPre<T>(Arc<Inner<T>>);

struct Inner<T> {
    layer: WasmLayer,
    linked_layer: Linked<T>,
    guest: Prepared,
    /// For each of the guest's imports, the layer's export that answers it, if one does.
    answers: Vec<Option<usize>>,
    /// The host functions that the [`watcher`] calls, in a run that is timed.
    hooks: Linker<T>,
    /// Defines those of the guest's imports that the layer does not answer.
    linker: Linker<T>,
    exports: GuestExports,
    /// The layer's memory, if the guest has threads. Each instance is then one of those.
    threads: Option<Arc<LayerMemory>>,
    get: Box<DynGet<T>>,
}

impl WasmLayer {
    /// Resolves the imports of `guest`, which is a `&Module` or a `&Prepared`.
    ///
    /// An import comes from `linker` if that defines it, and otherwise from this
    /// layer. `get` finds the [`Kernel`] in the store's data. This installs the
    /// [signal handlers](crate#signals).
    pub fn link<T: 'static>(
        &self,
        linker: &Linker<T>,
        guest: impl Into<Prepared>,
        get: impl Fn(&mut T) -> &mut Kernel + Copy + Send + Sync + 'static,
    ) -> Result<LayeredPre<T>> {
        self.link_with(linker, guest.into(), None, get)
    }

    /// As [`link`](Self::link), for the threads of one guest. `linker` has that guest's memory, and
    /// `memory` is a new one of [this type](Self::shared_memory) for the layer. Wasmtime needs a
    /// `store` to define it, and any will do.
    #[doc(hidden)]
    pub fn link_threaded<T: 'static>(
        &self,
        linker: &Linker<T>,
        guest: impl Into<Prepared>,
        memory: SharedMemory,
        store: &Store<T>,
        get: impl Fn(&mut T) -> &mut Kernel + Copy + Send + Sync + 'static,
    ) -> Result<LayeredPre<T>> {
        self.link_with(linker, guest.into(), Some((LayerMemory::new(memory), store)), get)
    }

    fn link_with<T: 'static>(
        &self,
        linker: &Linker<T>,
        guest: Prepared,
        threads: Option<(Arc<LayerMemory>, &Store<T>)>,
        get: impl Get<T>,
    ) -> Result<LayeredPre<T>> {
        run::init()?;
        let layer = &self.0.prepared;
        let module = guest.module();
        let mut linker = guest.complete(linker)?.into_owned();
        linker.allow_shadowing(true);
        if module.imports().any(|import| import.module() == reserved::MODULE) {
            atomics::NAMES.iter().try_for_each(|name| atomics::define(&mut linker, name, get))?;
        }
        if threads.is_some() {
            threaded::define_spawn(&mut linker, get);
        }

        // The layer's functions exist only in a store. With placeholders for them,
        // Wasmtime can check the types now, and refuses the names that the linker defines already.
        linker.allow_shadowing(false);
        let mut known = BTreeMap::new();
        let mut has_two_types = false;
        let mut answer = |import: ImportType<'_>| {
            let (from, name) = (import.module(), import.name());
            let named = (0..)
                .zip(&self.0.exports)
                .filter(|(_, it)| (&*it.module, &*it.name) == (from, name));
            let fits = |it: &Export| import.ty().func().is_some_and(|ty| it.ty.matches(ty));
            let (index, export) = named.min_by_key(|(_, it)| !fits(it))?;
            let first = (*known.entry((&export.module, &export.name)).or_insert_with(|| {
                let stand_in = |_: Caller<'_, T>, _: &_, _: &mut _| bail!("a stand-in was called");
                linker.func_new(from, name, export.ty.clone(), stand_in).ok().map(|_| index)
            }))?;
            has_two_types |= index != first;
            Some(index)
        };
        let answers = module.imports().map(&mut answer).collect();
        // A linker holds one type for each name. Instantiating checks them all again.
        if !has_two_types {
            linker.instantiate_pre(module)?;
        }

        let exports = GuestExports::new(self, module)?;
        let no_accessors = if exports.has_memory() { TOO_EARLY } else { NO_MEMORY };
        let mut for_layer = imports::linker(layer.module(), no_accessors, get)?;
        if let Some((memory, store)) = &threads {
            threaded::define_imports(memory, &mut for_layer, store, get)?;
        }
        let threads = threads.map(|(memory, _)| memory);
        let linked_layer = layer.link(&for_layer).context("cannot link the layer")?;
        let layer = self.clone();
        let hooks = watcher::hooks(self, get)?;
        let get = Box::new(get);
        let inner =
            Inner { layer, linked_layer, guest, answers, hooks, linker, exports, threads, get };
        Ok(LayeredPre(Arc::new(inner)))
    }
}

impl<T: 'static> LayeredPre<T> {
    /// Compiles now whatever [`instantiate`](Self::instantiate) would for this kernel.
    pub fn compile_for(&self, kernel: &Kernel) -> Result<()> {
        kernel.layers.is_timed().then(|| self.0.layer.watcher()).transpose().map(drop)
    }

    /// Makes instances of the layer, the guest and the accessors, and returns the guest's.
    ///
    /// A [`Kernel`] serves one guest, whose calls into the layer trap if you replace it.
    /// If the guest's start function was [deferred](thinwall_rewrite::START_EXPORT), it is
    /// left to you or to [`spawn`](crate::spawn()).
    pub fn instantiate(&self, mut store: impl AsContextMut<Data = T>) -> Result<Instance> {
        let Inner { layer, linked_layer, guest, answers, hooks, linker, exports, threads, get } =
            &*self.0;
        let mut store = store.as_context_mut();
        ensure!(
            matches!(get(store.data_mut()).linked.memory, Linear::Missing),
            "this context already has a guest; use a new store, with a new context"
        );
        let export = |store: &mut _, instance: Instance, export: &ModuleExport| -> Extern {
            let store: &mut StoreContextMut<'_, T> = store;
            instance.get_module_export(store, export).expect("the export is of this module")
        };

        let account = limits::layer_account(get(store.data_mut()).process.meter(), 0);
        let outer = linked_layer.instantiate_for(account, &mut store)?;
        let own_memory = export(&mut store, outer, &layer.0.memory);
        let token = TOKENS.fetch_add(1, Ordering::Relaxed);
        let global = export(&mut store, outer, &layer.0.token).into_global();
        global.expect("the pass exports a global").set(&mut store, token.into())?;
        let page = threads.as_ref().map(|it| it.give_page(store.as_context_mut(), outer));
        let kernel = get(store.data_mut());
        kernel.linked.page = page.transpose()?;
        kernel.linked.token = token;
        kernel.linked.instance = Some(outer);
        kernel.linked.memory = Some(own_memory.clone()).into();
        let attached = kernel.attached.insert(kernel.attach_borrowing(Linear::Missing)?);
        let account = limits::account(kernel.process.meter());
        let mut watched = None;
        if kernel.layers.is_timed() {
            attached.router.set_function_names(layer.names());
            let all =
                layer.0.exports.iter().map(|it| export(&mut store, outer, &it.index)).collect();
            watched = Some(layer.watch(store.as_context_mut(), hooks, all)?);
        }

        if let Some(start) = layer.0.start {
            let start = export(&mut store, outer, &start).into_func().expect("it is a function");
            let call = |store: StoreContextMut<'_, T>| start.call(store, &[], &mut []);
            match threads {
                // It is the linker's, and only fills the memory with the layer's data, once.
                Some(_) => call(store.as_context_mut())?,
                None => self.supervise(&mut store, outer, call)?,
            }
        }

        let mut imports = Vec::with_capacity(answers.len());
        for (import, answer) in guest.module().imports().zip(answers) {
            imports.push(match (*answer, &watched) {
                (Some(index), Some(watched)) => watched[index].clone(),
                (Some(index), None) => export(&mut store, outer, &layer.0.exports[index].index),
                (None, _) => linker.get(&mut store, import.module(), import.name())?,
            });
        }
        let instance = guest
            .instantiate_by(account, || Instance::new(&mut store, guest.module(), &imports))?;

        let table = export(&mut store, outer, &layer.0.table).into_table().expect("it is a table");
        let (memory, selectable) = exports.connect(&mut store, instance, (own_memory, table))?;
        let kernel = get(store.data_mut());
        kernel.linked.selectable = selectable;
        if let Some(attached) = &mut kernel.attached {
            attached.memory = memory.into();
        }
        Ok(instance)
    }

    /// As [`supervise`](crate::supervise()), for an instance that this has made.
    pub fn supervise<R>(
        &self,
        store: impl AsContextMut<Data = T>,
        instance: Instance,
        call: impl FnOnce(StoreContextMut<'_, T>) -> Result<R>,
    ) -> Result<R> {
        crate::supervise(store, instance, &self.0.get, call)
    }
}

impl<T> Clone for LayeredPre<T> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

impl<T> fmt::Debug for LayeredPre<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LayeredPre").field("guest", &self.0.guest).finish_non_exhaustive()
    }
}
