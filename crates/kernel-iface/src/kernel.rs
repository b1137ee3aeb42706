//! [`Kernel`], which ties a guest's state to a store.

use std::fmt;
use std::sync::Arc;

use thinwall_kernel::backend::ThreadKind;
use thinwall_kernel::dispatch::Router;
use thinwall_kernel::mm::GuestMemory;
use thinwall_kernel::process::Process;
use thinwall_kernel::{KillHandle, LayerStack, LayerStates};
use wasmtime::{AsContextMut, Caller, Extern, Func, Result, StoreContextMut, Table, ensure};

use crate::errors;
use crate::layer_memory::ThreadPage;
use crate::memory::{Linear, StoreMemory};

/// What Linux would keep for a process: a guest's arguments, descriptors,
/// mappings and signal state, and its layers.
///
/// Keep it in the data of the guest's [`Store`](wasmtime::Store), one to a guest.
pub struct Kernel {
    pub(crate) process: Arc<Process>,
    pub(crate) layers: LayerStack,
    /// The instance's router and memory. The first call makes this if it is missing, and each call
    /// takes it out for as long as it runs; see [`with_router`].
    pub(crate) attached: Option<Box<Attached>>,
    pub(crate) linked: LinkedLayer,
    /// Where on the stack the guest's current call has begun.
    entered_at: usize,
}

/// What the kernel keeps for the store's instance.
pub(crate) struct Attached {
    pub(crate) router: Router,
    pub(crate) memory: Linear,
}

/// The Wasm layer that is linked to the guest. The default is none.
#[derive(Default)]
pub(crate) struct LinkedLayer {
    pub(crate) instance: Option<wasmtime::Instance>,
    pub(crate) memory: Linear,
    pub(crate) selectable: Selectable,
    /// The number that the layer passes with each call, to show that it belongs to this kernel.
    pub(crate) token: i64,
    /// The bytes from [`Kernel::set_layer_settings`].
    pub(crate) settings: Arc<[u8]>,
    /// This thread's part of the layer's memory, if the guest has threads.
    pub(crate) page: Option<ThreadPage>,
}

/// For each memory of a guest that has several, the accessors that its layer needs in its table.
#[derive(Default)]
pub(crate) struct Selectable {
    pub(crate) table: Option<Table>,
    pub(crate) memories: Vec<(Extern, [Option<Func>; SLOT_COUNT])>,
}

#[expect(clippy::cast_possible_truncation, reason = "there are a handful")]
const SLOT_COUNT: usize = thinwall_rewrite::layer::SLOTS as usize;

/// Finds the [`Kernel`] in a store's data.
pub(crate) trait Get<T>: Fn(&mut T) -> &mut Kernel + Copy + Send + Sync + 'static {}

impl<T, F: Fn(&mut T) -> &mut Kernel + Copy + Send + Sync + 'static> Get<T> for F {}

/// An address in the caller's frame, or just below that.
#[inline]
fn stack_pointer() -> usize {
    let local = 0_u8;
    (&raw const local).addr()
}

impl Kernel {
    /// A handle with which any thread can kill the guest.
    pub fn kill_handle(&self) -> KillHandle {
        self.process.stop().kill_handle()
    }

    /// What the layers have recorded, and go on to record.
    pub fn layers(&self) -> &LayerStates {
        self.layers.states()
    }

    /// Sets the bytes that the guest's [`WasmLayer`](crate::WasmLayer) gets as its
    /// settings. What they mean is up to the layer.
    pub fn set_layer_settings(&mut self, settings: impl Into<Arc<[u8]>>) {
        self.linked.settings = settings.into();
    }

    /// Wraps the process and the layers that [`thinwall_kernel::run::create`] has made.
    #[doc(hidden)]
    pub fn new(process: Arc<Process>, layers: LayerStack) -> Self {
        Self { process, layers, attached: None, linked: LinkedLayer::default(), entered_at: 0 }
    }

    /// The guest's state in `thinwall-kernel`.
    #[doc(hidden)]
    #[inline]
    pub fn process(&self) -> &Process {
        &self.process
    }

    /// Notes that the host is about to call the guest, from this depth of the stack.
    #[doc(hidden)]
    #[inline]
    pub fn note_entry(&mut self) {
        self.entered_at = stack_pointer();
    }

    /// The bytes of stack that the guest and its host functions have used since
    /// [its entry](Self::note_entry). On any other stack, this exceeds the guest's limit.
    #[doc(hidden)]
    #[inline]
    pub fn stack_used(&self) -> usize {
        self.entered_at.wrapping_sub(stack_pointer())
    }

    /// Makes the [`Attached`] for an instance with this memory, on this kind of thread.
    pub(crate) fn attach(&self, memory: Linear, thread: ThreadKind) -> Box<Attached> {
        Box::new(Attached { router: Router::new(&self.process, &self.layers, thread), memory })
    }

    /// Makes the [`Attached`] for a guest that runs on a thread of the embedder's. Fails if a layer
    /// needs the guest to have a thread of its own.
    pub(crate) fn attach_borrowing(&self, memory: Linear) -> Result<Box<Attached>> {
        ensure!(
            !self.layers.needs_own_thread(),
            "a layer restricts the guest's thread, so it has to be a Linux guest that `spawn` starts"
        );
        Ok(self.attach(memory, ThreadKind::Borrowed))
    }

    #[inline(always)]
    pub(crate) fn guest_memory(&self) -> &Linear {
        self.attached.as_ref().map_or(&Linear::Missing, |attached| &attached.memory)
    }

    /// Fails unless `token` is that of this kernel's linked layer. So a layer cannot act on another
    /// kernel that has taken this one's place in the store.
    #[inline(always)]
    pub(crate) fn check_token(&self, token: i64) -> Result<()> {
        ensure!(
            token == self.linked.token && token != 0,
            "the context in this store is not the one that the guest was instantiated with"
        );
        Ok(())
    }
}

impl fmt::Debug for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.process
            .with_args(|args| f.debug_struct("Kernel").field("args", &args).finish_non_exhaustive())
    }
}

/// Runs the body of an import, with the [`Attached`] taken out of the store. A call needs to borrow
/// both that and the store, because `mmap` grows the memory.
///
/// Fails if the guest has ended, before or meanwhile, which unwinds it.
#[inline(always)]
pub(crate) fn with_router<T, R>(
    caller: &mut Caller<'_, T>,
    get: impl Get<T>,
    body: impl FnOnce(&mut Attached, StoreContextMut<'_, T>) -> Result<R>,
) -> Result<R> {
    let kernel = get(caller.data_mut());
    errors::check(kernel.process.stop())?;
    let mut attached = kernel.attached.take().map_or_else(|| attach_first(caller, get), Ok)?;
    let result = body(&mut attached, caller.as_context_mut());
    let kernel = get(caller.data_mut());
    kernel.attached = Some(attached);
    let ended = errors::check(kernel.process.stop());
    ended.map_err(|error| errors::skip_backtrace_of_exit(error, caller.engine()))?;
    result
}

/// As [`with_router`], for a body that needs the guest's memory.
pub(crate) fn with_memory<T, R>(
    caller: &mut Caller<'_, T>,
    get: impl Get<T>,
    body: impl FnOnce(&mut Router, GuestMemory<'_>) -> Result<R>,
) -> Result<R> {
    with_router(caller, get, |Attached { router, memory }, store| {
        body(router, GuestMemory::new(&mut StoreMemory { store, linear: memory }))
    })
}

/// Makes the [`Attached`] at the first call of a guest whose exports the embedder calls directly.
#[cold]
fn attach_first<T>(caller: &mut Caller<'_, T>, get: impl Get<T>) -> Result<Box<Attached>> {
    let memory = caller.get_export("memory").into();
    get(caller.data_mut()).attach_borrowing(memory)
}
