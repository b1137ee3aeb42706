//! The calls of a hosted layer: a Wasm layer that runs in a store of its own.
//!
//! Such a layer is an ordinary [`Layer`], whose code makes syscalls of its own while it answers
//! one. Those take the [`decoded`] route, from that layer's place in the stack.

mod staging;

use std::any::Any;
use std::ffi::CString;
use std::mem;

use thinwall_abi::args::RawArgs;
use thinwall_abi::{Errno, MAX_ARGS, Syscall};

pub use self::staging::StagingArea;
use crate::backend::{EngineError, ThreadKind, Unwind};
use crate::call::{ArgCopy, Call, CallOrigin, CallOverrides, CallStorage};
use crate::dispatch::{Router, decoded, import_result};
use crate::layer::{Layer, Next};
use crate::process::{Process, Task};
use crate::sys::guest_memory::GuestMemory;

/// A call that a Wasm layer is answering, and the rest of its way to Linux.
pub struct HostedCall<'a, 'c> {
    call: &'a mut Call<'c>,
    next: Next<'a>,
}

impl<'a, 'c> HostedCall<'a, 'c> {
    /// Wraps the arguments of [`Layer::call`].
    pub fn new(call: &'a mut Call<'c>, next: Next<'a>) -> Self {
        Self { call, next }
    }

    /// The guest's process.
    pub fn process(&self) -> &'c Process {
        self.call.process
    }

    /// The memory that has the guest's data.
    pub fn guest_memory(&self) -> &GuestMemory<'c> {
        &self.call.memory
    }

    /// Whether the call is bound to fail, and would not fail in the same way if the layer passed it
    /// on. Such a call should bypass the layer.
    pub fn is_malformed(&self) -> bool {
        let is_too_large =
            |copy: &ArgCopy| matches!(copy, ArgCopy::Failed(why) if *why != Errno::EFAULT);
        self.call.refusal.is_some_and(|errno| errno != Errno::EPERM)
            || self.call.copies.iter().any(is_too_large)
    }

    /// Takes out the layer's instance that this thread has [kept](Self::keep_instance), which is
    /// the first that `accept` returns true for.
    pub fn take_instance<T: Any>(&mut self, accept: impl Fn(&T) -> bool) -> Option<Box<T>> {
        let instances = &mut self.call.storage.instances;
        let position = instances.iter().position(|it| it.downcast_ref().is_some_and(&accept))?;
        instances.swap_remove(position).downcast().ok()
    }

    /// Keeps a layer's instance for this thread's later calls.
    pub fn keep_instance(&mut self, instance: Box<dyn Any + Send>) {
        self.call.storage.instances.push(instance);
    }

    /// Has the guest's import fail with this error, whatever the layer returns.
    pub fn trap(&mut self, error: EngineError) {
        self.call.overrides().unwinding = Some(Unwind::Engine(error));
    }

    /// Makes a syscall for the layer, whose memory is `own`, and returns the result of its import.
    /// With `for_guest`, the call is [on the guest's data](thinwall_abi::GUEST_MODULE).
    pub fn syscall(
        &mut self,
        syscall: Syscall,
        raw: &mut RawArgs,
        own: GuestMemory<'_>,
        for_guest: bool,
    ) -> Result<i64, Unwind> {
        let outer = &mut *self.call;
        let process = outer.process;
        process.stop.check()?;
        let mut storage = outer.storage.nested.take().unwrap_or_default();
        // A batch is many calls, none of which is the one that came in.
        let is_batch = matches!(syscall, Syscall::sendmmsg | Syscall::recvmmsg);
        let passes_on = for_guest && !is_batch && syscall.normalized() == outer.syscall;
        let inherited = passes_on.then(|| Inherited::take(outer));
        // Only a call on the guest's behalf may change the thread.
        let thread = if for_guest { outer.thread } else { ThreadKind::Borrowed };
        let origin = match for_guest {
            true => CallOrigin::LayerForGuest { guest: outer.memory.reborrow(), layer: own },
            false => CallOrigin::Layer(own),
        };
        swap_thread_state(&mut storage, outer.storage);
        if !passes_on {
            storage.stopwatch.enter();
        }
        let mut call =
            Call::new(syscall, raw, process, thread, &mut storage, origin, decoded::last_step);
        let result = decoded::run_from(&mut call, self.next, |call| {
            inherited.into_iter().for_each(|inherited| inherited.apply(call));
        });
        let ended = if passes_on { Inherited::end(&mut call) } else { call.end() };
        if passes_on {
            mem::swap(&mut storage.overrides, outer.overrides());
        }
        swap_thread_state(&mut storage, outer.storage);
        outer.memory.refresh();
        outer.storage.nested = Some(storage);
        process.stop.check()?;
        ended.map(|()| import_result(result, process, false))
    }
}

/// Moves what belongs to the thread into a nested call's storage, or back: the later layers'
/// instances, and the stopwatch.
fn swap_thread_state(inner: &mut CallStorage, outer: &mut CallStorage) {
    mem::swap(&mut inner.instances, &mut outer.instances);
    mem::swap(&mut inner.stopwatch, &mut outer.stopwatch);
}

impl Router {
    /// Calls `serve` for a guest's call of a layer's own API, which is no syscall. Returns `None`
    /// if the stack has no layer of type `L` that `accept` returns true for.
    pub fn serve_in_layer<L: Layer>(
        &mut self,
        memory: GuestMemory<'_>,
        accept: impl Fn(&L) -> bool,
        serve: impl FnOnce(HostedCall<'_, '_>) -> Result<(), EngineError>,
    ) -> Option<Result<(), Unwind>> {
        let Self { task: Task { process, thread }, layers, storage } = self;
        let next = layers.after(accept)?;
        // The layer reaches the guest through a `Call`. Any syscall without arguments will do.
        let raw = &mut RawArgs::default();
        let origin = CallOrigin::Guest(memory);
        let mut call = Call::new(
            Syscall::sched_yield,
            raw,
            process,
            *thread,
            storage,
            origin,
            decoded::last_step,
        );
        let served = serve(HostedCall::new(&mut call, next));
        Some(served.map_err(Unwind::Engine).and(call.end()))
    }
}

/// What a call keeps when the layer passes it on, although it is decoded again: how it is
/// confined, and what earlier layers have tied it to.
struct Inherited {
    overrides: CallOverrides,
    /// The `RESOLVE_` flags of an `openat2`.
    resolve: Option<i32>,
    /// The position, directory and spelling of each path that was located.
    located: Vec<(usize, i32, CString)>,
}

impl Inherited {
    /// Takes these from the call that the layer is answering.
    fn take(outer: &mut Call<'_>) -> Self {
        let located =
            (0..MAX_ARGS).filter(|index| outer.storage.overrides.located[*index].is_some());
        let spelling =
            |at| (at, outer.directory_of(at), outer.c_str_at(at).unwrap_or_default().to_owned());
        let located = located.map(spelling).collect();
        let resolve = outer.resolve_flags();
        Self { overrides: mem::take(outer.overrides()), resolve, located }
    }

    /// Gives these to the call that the layer passes on. A path that the layer has changed is no
    /// longer tied to where it was located.
    fn apply(mut self, call: &mut Call<'_>) {
        for (index, directory, path) in self.located {
            if (call.directory_of(index), call.c_str_at(index)) != (directory, Ok(&path)) {
                self.overrides.located[index] = None;
            }
        }
        *call.overrides() = self.overrides;
        if let Some(len) = call.storage.overrides.shortened {
            call.shorten(len);
        }
        if let Some(resolve) = self.resolve {
            call.add_resolve_flags(resolve);
        }
    }

    /// Ends a call that was passed on. Unlike [`Call::end`], this leaves the overrides for the
    /// outer call to clear.
    fn end(call: &mut Call<'_>) -> Result<(), Unwind> {
        call.overrides().unwinding.take().map_or(Ok(()), Err)
    }
}
