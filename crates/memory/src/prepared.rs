//! Modules that are compiled for a strategy.
//!
//! Wasmtime tells a creator only a memory's type. The creator finds the rest of what it needs to
//! know about the module that is being instantiated in a thread-local, as a [`Request`].

use std::borrow::Cow;
use std::cell::RefCell;
use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use thinwall_rewrite::reserved;
use wasmtime::{
    AsContextMut, Engine, Extern, Instance, InstancePre, Linker, Memory, Module, ModuleExport,
    Result, ensure, format_err,
};

use crate::extras::Extras;
use crate::sys::Image;
use crate::{Account, Bounds, Memories};

/// A compiled module, with what its memories start out holding. Clones are cheap.
#[derive(Clone)]
pub struct Prepared {
    module: Module,
    extras: Arc<Extras>,
    /// How many memories it defines, if it was compiled for a strategy.
    memories: Option<u32>,
}

/// A [`Prepared`] module with its imports resolved. Clones are cheap.
pub struct Linked<T> {
    prepared: Prepared,
    pre: InstancePre<T>,
    max_memory: u64,
}

impl Memories {
    /// Compiles a binary module for an engine that was configured with these
    /// memories.
    ///
    /// Under [`Bounds::Clamp`] this inserts the clamps. Under any strategy, data
    /// segments that are many, or have 64 KiB or more, become an image that instances
    /// share until they write to it.
    #[cfg(feature = "compiler")]
    pub fn compile(&self, engine: &Engine, wasm: &[u8]) -> Result<Prepared> {
        self.rewrite(wasm, None)?.compile(engine)
    }

    /// As [`compile`](Self::compile), and with the passes of `rewriter`, which
    /// must not be applied separately: clamps have to come between them.
    #[cfg(feature = "compiler")]
    pub fn compile_guest(
        &self,
        engine: &Engine,
        wasm: &[u8],
        rewriter: &thinwall_rewrite::Rewriter,
    ) -> Result<Prepared> {
        self.rewrite(wasm, Some(rewriter))?.compile(engine)
    }

    /// Applies all the passes: the clamps, the image, and those of `guest` if there is one.
    #[cfg(feature = "compiler")]
    #[doc(hidden)]
    pub fn rewrite<'w>(
        &self,
        wasm: &'w [u8],
        guest: Option<&thinwall_rewrite::Rewriter>,
    ) -> Result<Rewritten<'w>> {
        use thinwall_rewrite::internal;

        let clamp = self.bounds() == Bounds::Clamp;
        let (wasm, images) = match (internal::Plan { guest, clamp, image: true }).apply(wasm) {
            Ok(rewritten) => rewritten,
            // Images are optional, and the engine may accept more than the passes do.
            Err(_) if guest.is_none() && !clamp => (wasm.into(), Vec::new()),
            Err(error) => return Err(error.into()),
        };
        let images =
            images.into_iter().map(|it| (it.memory, Image::new(it.offset, it.bytes, 0).into()));
        let sections = internal::own_sections(&wasm).map(|(name, it)| (name.into(), it.into()));
        let extras =
            Extras { images: images.collect(), sections: sections.collect(), is_clamped: clamp };
        Ok(Rewritten { wasm, extras })
    }

    /// Loads what [`Prepared::serialize`] wrote.
    ///
    /// # Safety
    ///
    /// As for [`Module::deserialize`]: the bytes are native code, and are trusted.
    #[expect(unsafe_code, reason = "loads native code")]
    pub unsafe fn deserialize(&self, engine: &Engine, bytes: &[u8]) -> Result<Prepared> {
        let (code, extras) = Extras::split_off(bytes)
            .ok_or_else(|| format_err!("these bytes are not a prepared module"))?;
        ensure!(
            extras.is_clamped == (self.bounds() == Bounds::Clamp),
            "the module was not compiled for the strategy {}",
            self.bounds()
        );
        // SAFETY: the caller vouches for the bytes.
        let module = unsafe { Module::deserialize(engine, code)? };
        Ok(Prepared::new(module, extras))
    }
}

/// A module that has had its passes, and is ready for Cranelift.
#[cfg(feature = "compiler")]
pub struct Rewritten<'w> {
    wasm: Cow<'w, [u8]>,
    extras: Extras,
}

#[cfg(feature = "compiler")]
impl Rewritten<'_> {
    /// The module as the passes have left it.
    pub fn wasm(&self) -> &[u8] {
        &self.wasm
    }

    /// Compiles the module.
    pub fn compile(self, engine: &Engine) -> Result<Prepared> {
        Ok(Prepared::new(Module::from_binary(engine, &self.wasm)?, self.extras))
    }

    /// Compiles the module to the bytes that [`Prepared::serialize`] would give. This also works
    /// for an engine with another target.
    pub fn precompile(self, engine: &Engine) -> Result<Vec<u8>> {
        Ok(self.extras.append_to(engine.precompile_module(&self.wasm)?))
    }
}

impl Prepared {
    fn new(module: Module, extras: Extras) -> Self {
        let memories = Some(module.resources_required().num_memories);
        Self { module, extras: extras.into(), memories }
    }

    /// The contents of one of the [custom sections](reserved) that the passes leave for the host.
    #[doc(hidden)]
    pub fn section(&self, name: &str) -> Option<&[u8]> {
        self.extras.sections.get(name).map(Arc::as_ref)
    }

    /// The same code with another section.
    #[doc(hidden)]
    #[must_use]
    pub fn with_section(mut self, name: &str, contents: &[u8]) -> Self {
        Arc::make_mut(&mut self.extras).sections.insert(name.into(), contents.into());
        self
    }

    /// The same code with other images, each with the size that its memory starts with. Any data
    /// segments that the module still has are written over them.
    #[doc(hidden)]
    #[must_use]
    pub fn with_images(
        mut self,
        images: impl Iterator<Item = (thinwall_rewrite::internal::Image, usize)>,
    ) -> Self {
        let images =
            images.map(|(it, size)| (it.memory, Image::new(it.offset, it.bytes, size).into()));
        Arc::make_mut(&mut self.extras).images = images.collect();
        self
    }

    /// The module, for its imports and exports. Instantiate it only through
    /// [`link`](Self::link): it may lack its data, and then has an import that
    /// nothing else should define.
    pub fn module(&self) -> &Module {
        &self.module
    }

    /// Resolves the module's imports.
    pub fn link<T: 'static>(&self, linker: &Linker<T>) -> Result<Linked<T>> {
        let pre = self.complete(linker)?.instantiate_pre(&self.module)?;
        Ok(Linked { prepared: self.clone(), pre, max_memory: u64::MAX })
    }

    /// Returns `linker` with the import added that a module with an image needs. Use the result
    /// only within [`instantiate_by`](Self::instantiate_by), or the instance will lack its data.
    #[doc(hidden)]
    pub fn complete<'a, T: 'static>(&self, linker: &'a Linker<T>) -> Result<Cow<'a, Linker<T>>> {
        let mut linker = Cow::Borrowed(linker);
        if self.memories.is_some()
            && self.module.imports().any(|it| it.name() == reserved::NEEDS_IMAGE)
        {
            let linker = linker.to_mut().allow_shadowing(true);
            linker.func_wrap(reserved::MODULE, reserved::NEEDS_IMAGE, || 0_i32)?;
        }
        Ok(linker)
    }

    /// Has `instantiate` make an instance of this module, with its image, and
    /// with `account` paying for its memories.
    #[doc(hidden)]
    pub fn instantiate_by(
        &self,
        account: Option<Arc<dyn Account>>,
        instantiate: impl FnOnce() -> Result<Instance>,
    ) -> Result<Instance> {
        let max_memory = account.as_ref().map_or(u64::MAX, |account| account.limit());
        self.instantiate_within(Request { max_memory, account, ..Request::UNPREPARED }, instantiate)
    }

    /// As [`instantiate_by`](Self::instantiate_by), for an instance whose memories are to be read in
    /// full. They are not reused, since each later reset would have to pass over all their pages.
    #[doc(hidden)]
    pub fn instantiate_unpooled(
        &self,
        instantiate: impl FnOnce() -> Result<Instance>,
    ) -> Result<Instance> {
        self.instantiate_within(Request { is_pooled: false, ..Request::UNPREPARED }, instantiate)
    }

    /// Calls `instantiate` while [`EXPECTED`] tells the creator about this module's memories.
    fn instantiate_within(
        &self,
        request: Request,
        instantiate: impl FnOnce() -> Result<Instance>,
    ) -> Result<Instance> {
        struct Restore(Option<Expected>);

        impl Drop for Restore {
            fn drop(&mut self) {
                EXPECTED.set(self.0.take());
            }
        }

        let Some(count) = self.memories else {
            ensure!(
                request.max_memory == u64::MAX,
                "only a module from `Memories::compile` can have a limit"
            );
            return instantiate();
        };
        let request = Request { is_clamped: self.extras.is_clamped, ..request };
        let expected = Expected { request, extras: Arc::clone(&self.extras), remaining: 0..count };
        let _restore = Restore(EXPECTED.replace(Some(expected)));
        let instance = instantiate()?;
        ensure!(
            EXPECTED.with_borrow(|expected| expected
                .as_ref()
                .is_some_and(|left| left.remaining.is_empty())),
            "the engine was not configured by `MemoriesBuilder::configure`"
        );
        Ok(instance)
    }

    /// The compiled code and the image, for [`Memories::deserialize`] of this version.
    #[cfg(feature = "compiler")]
    pub fn serialize(&self) -> Result<Vec<u8>> {
        Ok(self.extras.append_to(self.module.serialize()?))
    }
}

/// A module that Wasmtime has compiled by itself, for any engine. It has no image
/// and no clamps, and cannot have a [limit](Linked::max_memory) of its own.
impl From<&Module> for Prepared {
    fn from(module: &Module) -> Self {
        Self { module: module.clone(), extras: Arc::default(), memories: None }
    }
}

impl From<&Prepared> for Prepared {
    fn from(prepared: &Prepared) -> Self {
        prepared.clone()
    }
}

impl<T: 'static> Linked<T> {
    /// Lowers the [limit](crate::MemoriesBuilder::max_memory) on each memory of
    /// the instances made from here on.
    pub fn max_memory(&mut self, bytes: u64) -> &mut Self {
        self.max_memory = bytes;
        self
    }

    /// Makes an instance, and runs its start function if it has one.
    pub fn instantiate(&self, store: impl AsContextMut<Data = T>) -> Result<Instance> {
        let request = Request { max_memory: self.max_memory, ..Request::UNPREPARED };
        self.prepared.instantiate_within(request, || self.pre.instantiate(store))
    }

    /// As [`instantiate`](Self::instantiate), with `account` paying for the memories, if there is
    /// one.
    pub fn instantiate_for(
        &self,
        account: Option<Arc<dyn Account>>,
        store: impl AsContextMut<Data = T>,
    ) -> Result<Instance> {
        self.prepared.instantiate_by(account, || self.pre.instantiate(store))
    }

    /// As [`instantiate_for`](Self::instantiate_for), for a module with one memory, which is grown
    /// to `size` at once. That takes no syscall if the last instance had as much. The start
    /// function must have been deferred.
    #[doc(hidden)]
    pub fn instantiate_grown(
        &self,
        account: Arc<dyn Account>,
        (memory, size): (&ModuleExport, usize),
        mut store: impl AsContextMut<Data = T>,
    ) -> Result<(Instance, Memory)> {
        let max_memory = account.limit();
        let request =
            Request { max_memory, grows_to: size, account: Some(account), ..Request::UNPREPARED };
        let instance =
            self.prepared.instantiate_within(request, || self.pre.instantiate(&mut store))?;
        let memory = instance.get_module_export(&mut store, memory).and_then(Extern::into_memory);
        let memory = memory.ok_or_else(|| format_err!("that export is not a memory"))?;
        let pages = size.saturating_sub(memory.data_size(&store)) >> 16;
        memory.grow(store, pages as u64).map(|_| (instance, memory))
    }
}

/// What the creator is to know about one memory.
pub(crate) struct Request {
    pub(crate) image: Option<Arc<Image>>,
    pub(crate) is_clamped: bool,
    pub(crate) is_pooled: bool,
    pub(crate) max_memory: u64,
    /// The size that the memory is grown to before any code runs, or 0.
    pub(crate) grows_to: usize,
    pub(crate) account: Option<Arc<dyn Account>>,
}

/// The memories of the module that this thread is instantiating. They are
/// counted, because its start function may go on to instantiate another.
struct Expected {
    request: Request,
    extras: Arc<Extras>,
    /// The indices of those that are still to be made.
    remaining: Range<u32>,
}

thread_local! {
    static EXPECTED: RefCell<Option<Expected>> = const { RefCell::new(None) };
}

impl Request {
    /// The request for a memory of a module that was not prepared.
    const UNPREPARED: Self = Self {
        image: None,
        is_clamped: false,
        is_pooled: true,
        max_memory: u64::MAX,
        grows_to: 0,
        account: None,
    };

    /// The request for the heap for exceptions and GC, which has the limit of the instance that
    /// needs it first.
    pub(crate) fn for_gc_heap() -> Self {
        EXPECTED.with_borrow(|expected| match expected.as_ref().map(|it| &it.request) {
            Some(Self { account: Some(account), .. }) => {
                Self { account: Some(Arc::clone(account)), ..Self::UNPREPARED }
            }
            Some(&Self { max_memory, .. }) => Self { max_memory, ..Self::UNPREPARED },
            None => Self::UNPREPARED,
        })
    }

    /// The request for the next memory, which may come from a module that was not prepared.
    pub(crate) fn next() -> Self {
        let expected = |expected: &mut Option<Expected>| {
            let Expected { request, extras, remaining } = expected.as_mut()?;
            let image = extras.images.get(&remaining.next()?).cloned();
            // The size is the first memory's.
            let grows_to = std::mem::take(&mut request.grows_to);
            Some(Self { image, grows_to, account: request.account.clone(), ..*request })
        };
        EXPECTED.with_borrow_mut(expected).unwrap_or(Self::UNPREPARED)
    }
}

impl<T> Clone for Linked<T> {
    fn clone(&self) -> Self {
        Self { prepared: self.prepared.clone(), pre: self.pre.clone(), max_memory: self.max_memory }
    }
}

impl fmt::Debug for Prepared {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Prepared").field("module", &self.module).finish_non_exhaustive()
    }
}

impl<T> fmt::Debug for Linked<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Linked").field("prepared", &self.prepared).finish_non_exhaustive()
    }
}
