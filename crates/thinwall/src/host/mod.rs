//! Functions of the embedder's that a guest imports.

mod allocator;
pub(crate) mod exports;
mod nested;

use std::any::{Any, TypeId, type_name};
use std::cell::Cell;
use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use thinwall_component::names;
use thinwall_component::values::Abi;
use wasmtime::{
    AsContextMut, Caller, ImportType, Linker, Module, Result, WasmRet, WasmTy, ensure, format_err,
};

use self::allocator::AllocatorSlot;
pub(crate) use self::allocator::{Allocator, AllocatorNames};
use self::exports::Exports;
use self::nested::Nested;
use crate::Usage;
use crate::fused::Fused;
use crate::kernel::Kernel;
use crate::kernel::internal::{ExportedMemory, TableLimiter};
use crate::native::NativeInstance;

/// The data of a guest's store.
pub struct StoreData {
    pub(crate) kernel: Kernel,
    /// The embedder's state, which the host functions share.
    pub(crate) state: Box<dyn Any + Send>,
    /// What [`Host::state`] returns to a host function whose state is `()`.
    nothing: (),
    pub(crate) memory: ExportedMemory,
    pub(crate) exports: Exports,
    pub(crate) allocator: AllocatorSlot,
    pub(crate) tables: TableLimiter,
    pub(crate) native: NativeInstance,
    pub(crate) fused: Fused,
    /// The tokio runtime for async host functions, on threads that have not entered one.
    #[cfg(feature = "tokio")]
    pub(crate) executor: Option<tokio::runtime::Handle>,
}

impl StoreData {
    pub(crate) fn new(kernel: Kernel, state: impl Any + Send) -> Self {
        Self {
            tables: TableLimiter::new(Arc::clone(kernel.process().meter())),
            native: NativeInstance::new(Arc::clone(kernel.process().stop())),
            kernel,
            state: Box::new(state),
            nothing: (),
            fused: Fused::default(),
            memory: ExportedMemory::new(None),
            exports: Exports::default(),
            allocator: AllocatorSlot::default(),
            #[cfg(feature = "tokio")]
            executor: None,
        }
    }

    pub(crate) fn usage(&self) -> Usage {
        self.kernel.process().meter().usage()
    }

    /// Drops all but the embedder's state, which has to be an `S`.
    pub(crate) fn into_state<S: 'static>(self) -> S {
        *self.state.downcast().expect("the state is an `S`")
    }

    pub(crate) fn kernel(&mut self) -> &mut Kernel {
        &mut self.kernel
    }

    pub(crate) fn read(
        mut store: impl AsContextMut<Data = Self>,
        at: u32,
        len: u32,
    ) -> Result<Vec<u8>> {
        let memory = store.as_context_mut().data().memory.clone();
        memory.read(store, at, len).map_err(|_| outside(at, len as usize))
    }

    pub(crate) fn read_u32s<const N: usize>(
        store: impl AsContextMut<Data = Self>,
        at: u32,
    ) -> Result<[u32; N]> {
        let bytes = Self::read(store, at, size_of::<[u32; N]>().try_into()?)?;
        Ok(std::array::from_fn(|index| u32::from_le_bytes(bytes.as_chunks().0[index])))
    }

    pub(crate) fn write(
        mut store: impl AsContextMut<Data = Self>,
        at: u32,
        bytes: &[u8],
    ) -> Result<()> {
        let memory = store.as_context_mut().data().memory.clone();
        memory.write(store, at, bytes).map_err(|_| outside(at, bytes.len()))
    }
}

fn outside(address: u32, len: usize) -> wasmtime::Error {
    format_err!("{len} bytes at {address:#x} are not all in the guest's export `memory`")
}

/// What a [host function](crate::Command::host_fn) can reach: the state of the
/// instance that calls it, and that instance's memory and exports.
///
/// The errors here say what the guest got wrong. Return one, and the guest traps.
pub struct Host<'a, S = ()> {
    pub(crate) caller: Caller<'a, StoreData>,
    nested: Nested,
    state: PhantomData<fn() -> S>,
}

impl<S: 'static> Host<'_, S> {
    /// The state that was given to [`instantiate_with`](crate::Command::instantiate_with),
    /// [`output_with`](crate::Command::output_with) or one of their kin.
    pub fn state(&mut self) -> &mut S {
        let StoreData { state, nothing, .. } = self.caller.data_mut();
        let state: &mut dyn Any = if is_unit::<S>() { nothing } else { &mut **state };
        state.downcast_mut().expect("the type was checked before the guest started")
    }

    /// Copies bytes out of the guest's memory.
    pub fn read(&mut self, address: u32, len: u32) -> Result<Vec<u8>> {
        StoreData::read(&mut self.caller, address, len)
    }

    /// As [`read`](Self::read), for text in UTF-8.
    pub fn read_string(&mut self, address: u32, len: u32) -> Result<String> {
        String::from_utf8(self.read(address, len)?).map_err(|error| {
            format_err!("the guest's string at {address:#x} is not UTF-8: {error}")
        })
    }

    /// As [`read`](Self::read), for `N` numbers of 32 bits, such as an address and a length.
    pub fn read_u32s<const N: usize>(&mut self, address: u32) -> Result<[u32; N]> {
        StoreData::read_u32s(&mut self.caller, address)
    }

    /// Copies bytes into the guest's memory.
    pub fn write(&mut self, address: u32, bytes: &[u8]) -> Result<()> {
        StoreData::write(&mut self.caller, address, bytes)
    }
}

impl<S> fmt::Debug for Host<'_, S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Host").finish_non_exhaustive()
    }
}

fn is_unit<S: 'static>() -> bool {
    TypeId::of::<S>() == TypeId::of::<()>()
}

/// A function for [`Command::host_fn`](crate::Command::host_fn): any
/// `Fn(&mut Host<S>, A, B, ..) -> wasmtime::Result<R>` with up to ten numbers as
/// parameters, where `R` is `()`, a number or a tuple of them.
pub trait HostFn<S, Params, R>: Define<S, Params, R> {}

impl<F: Define<S, Params, R>, S, Params, R> HostFn<S, Params, R> for F {}

/// Seals [`HostFn`].
pub trait Define<S, Params, R>: Send + Sync + 'static {
    /// Puts the function in a linker.
    fn define(
        self: Arc<Self>,
        linker: &mut Linker<StoreData>,
        module: &str,
        name: &str,
    ) -> Result<()>;
}

thread_local! {
    static IS_IN_HOST_FN: Cell<bool> = const { Cell::new(false) };
}

/// Whether this thread is in a host function, or is a worker that runs a job for one.
pub(crate) fn is_in_host_fn() -> bool {
    IS_IN_HOST_FN.get()
}

/// Sets [`is_in_host_fn`] until it is dropped.
pub(crate) struct InHostFn(bool);

impl InHostFn {
    #[inline]
    pub(crate) fn set(is_in_host_fn: bool) -> Self {
        Self(IS_IN_HOST_FN.replace(is_in_host_fn))
    }
}

impl Drop for InHostFn {
    #[inline]
    fn drop(&mut self) {
        IS_IN_HOST_FN.set(self.0);
    }
}

/// Runs the body of a host function.
#[inline]
pub(crate) fn run_host_fn<S, R>(
    caller: Caller<'_, StoreData>,
    body: impl FnOnce(&mut Host<'_, S>) -> Result<R>,
) -> Result<R> {
    let _running = InHostFn::set(true);
    let mut host = Host { caller, nested: Nested::Returned, state: PhantomData };
    let result = body(&mut host);
    host.nested.into_result()?;
    result.inspect_err(|_| crate::kernel::internal::note_failed_import())
}

macro_rules! define_for {
    ($($ty:ident $param:ident)*) => {
        impl<F, S: 'static, $($ty: WasmTy,)* R: WasmRet> Define<S, ($($ty,)*), R> for F
        where
            F: Fn(&mut Host<'_, S>, $($ty),*) -> Result<R> + Send + Sync + 'static,
        {
            fn define(self: Arc<Self>, to: &mut Linker<StoreData>, module: &str, name: &str) -> Result<()> {
                let call = move |caller: Caller<'_, StoreData>, $($param: $ty),*| {
                    run_host_fn(caller, |host| self(host, $($param),*))
                };
                to.func_wrap(module, name, call).map(drop)
            }
        }
    };
}

/// Expands a macro with the types and names of ten parameters, and of each smaller number.
macro_rules! for_each_arity {
    ($each:ident) => {
        $crate::host::for_each_arity!($each: A0 a0 A1 a1 A2 a2 A3 a3 A4 a4 A5 a5 A6 a6 A7 a7 A8 a8 A9 a9);
    };
    ($each:ident:) => { $each!(); };
    ($each:ident: $ty:ident $param:ident $($rest:ident)*) => {
        $each!($ty $param $($rest)*);
        $crate::host::for_each_arity!($each: $($rest)*);
    };
}

pub(crate) use for_each_arity;

for_each_arity!(define_for);

/// Puts a host function in a linker, under a module and a name.
type DefineCore = dyn Fn(&mut Linker<StoreData>, &str, &str) -> Result<()> + Send + Sync;

/// Puts a host function in a linker, as an import of a component.
type DefineTyped =
    dyn Fn(&mut Linker<StoreData>, &Arc<Abi>, ImportType<'_>) -> Result<()> + Send + Sync;

#[derive(Clone)]
enum Erased {
    Core(Arc<DefineCore>),
    /// Its names are written as in Rust, and can fit several versions of an interface.
    Typed(Arc<DefineTyped>),
}

/// A host function of any type, with the module and the name under which a guest imports it.
#[derive(Clone)]
#[cfg_attr(not(feature = "tokio"), expect(unreachable_pub, reason = "`AsyncHostFn` names it"))]
pub struct HostImport {
    module: String,
    name: String,
    /// The type of its state, unless that is `()`.
    state: Option<(TypeId, &'static str)>,
    define: Erased,
    pub(crate) is_async: bool,
}

impl HostImport {
    pub(crate) fn new<S: 'static, P, R>(module: &str, name: &str, f: impl HostFn<S, P, R>) -> Self {
        let f = Arc::new(f);
        let define = move |linker: &mut _, module: &str, name: &str| {
            Arc::clone(&f).define(linker, module, name)
        };
        Self::with_state::<S>(module, name, Erased::Core(Arc::new(define)))
    }

    pub(crate) fn typed<S: 'static>(
        interface: &str,
        name: &str,
        define: impl Fn(&mut Linker<StoreData>, &Arc<Abi>, ImportType<'_>) -> Result<()>
        + Send
        + Sync
        + 'static,
    ) -> Self {
        Self::with_state::<S>(interface, name, Erased::Typed(Arc::new(define)))
    }

    fn with_state<S: 'static>(module: &str, name: &str, define: Erased) -> Self {
        Self {
            module: module.into(),
            name: name.into(),
            state: (!is_unit::<S>()).then(|| (TypeId::of::<S>(), type_name::<S>())),
            define,
            is_async: false,
        }
    }

    pub(crate) fn has_names_of(&self, other: &Self) -> bool {
        self.module == other.module && self.name == other.name
    }

    /// Whether it answers this import.
    pub(crate) fn provides(&self, module: &str, name: &str) -> bool {
        match self.define {
            Erased::Core(_) => self.module == module && self.name == name,
            Erased::Typed(_) => {
                names::is_interface(module, &self.module) && names::is_item(name, &self.name)
            }
        }
    }

    /// Defines it for `guest`, which has an `abi` if it is a component.
    pub(crate) fn define(
        &self,
        linker: &mut Linker<StoreData>,
        guest: &Module,
        abi: Option<&Arc<Abi>>,
    ) -> Result<()> {
        let define = match &self.define {
            Erased::Core(define) => return define(linker, &self.module, &self.name),
            Erased::Typed(define) => define,
        };
        let core_module = || {
            format_err!(
                "it is a core module, which has no WIT types; define {self:?} with `host_fn`"
            )
        };
        let mut answered = guest.imports().filter(|it| self.provides(it.module(), it.name()));
        answered.try_for_each(|import| define(linker, abi.ok_or_else(core_module)?, import))
    }

    /// Fails if the function needs any state, which a guest's threads could not all borrow.
    pub(crate) fn check_stateless(&self) -> Result<()> {
        ensure!(
            self.state.is_none(),
            "the host function {self:?} needs state, but the guest has threads, which can call it \
             at once; have it capture an `Arc` instead"
        );
        Ok(())
    }

    /// Fails if the function needs state of another type than `S`.
    pub(crate) fn check_state<S: 'static>(&self) -> Result<()> {
        let Some((expected, expected_name)) = self.state else { return Ok(()) };
        ensure!(
            expected == TypeId::of::<S>(),
            "the host function {self:?} needs state of type {expected_name}, but the guest has {}; \
             pass it to `Command::instantiate_with`, `output_with` or `spawn_with`",
            type_name::<S>()
        );
        Ok(())
    }
}

impl fmt::Debug for HostImport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.module, self.name)
    }
}
