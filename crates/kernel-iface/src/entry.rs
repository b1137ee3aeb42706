//! From a guest's call of an import to the code that carries it out.
//!
//! What leads up to a syscall is inlined here; [`sys::forward`] says why.

use thinwall_abi::{Errno, Kind, MAX_ARGS, Syscall};
use thinwall_rewrite::reserved;
use wasmtime::{AsContextMut, Caller, Extern, FuncType, Linker, Result};

use crate::call::{self, Call, low};
use crate::handlers::short;
use crate::kernel::{Process, Task, ThreadKind};
use crate::signals::delivery;
use crate::sys::import::{Import, Shape};
use crate::sys::memory::{GuestMemory, Linear, Stored};
use crate::sys::plain::FastPath;
use crate::{Kernel, handlers, support, sys};

type Args = [i64; MAX_ARGS];

/// Finds the [`Kernel`] in a store's data.
pub(crate) trait Get<T>: Fn(&mut T) -> &mut Kernel + Copy + Send + Sync + 'static {}

impl<T, F: Fn(&mut T) -> &mut Kernel + Copy + Send + Sync + 'static> Get<T> for F {}

/// Who makes a call, which decides where its pointers lead.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Origin {
    Guest,
    /// The guest's Wasm layer, in its own memory.
    Layer,
    /// The layer, through [`thinwall_abi::GUEST_MODULE`].
    LayerForGuest,
}

/// A guest's task, taken out of its store for one call. The call needs both,
/// because `mmap` grows the memory.
pub(crate) struct Entered(pub(crate) Box<Task>);

impl Entered {
    /// Fails if the guest has ended.
    #[inline(always)]
    pub(crate) fn new<T>(caller: &mut Caller<'_, T>, get: impl Get<T>) -> Result<Self> {
        let kernel = get(caller.data_mut());
        kernel.process.stop.check()?;
        kernel.task.take().map_or_else(|| first_task(caller, get), Ok).map(Self)
    }

    /// Fails if the guest has ended meanwhile, which unwinds it.
    #[inline(always)]
    pub(crate) fn leave<T>(self, caller: &mut Caller<'_, T>, get: impl Get<T>) -> Result<()> {
        let kernel = get(caller.data_mut());
        kernel.task = Some(self.0);
        Ok(kernel.process.stop.check()?)
    }
}

#[cold]
fn first_task<T>(caller: &mut Caller<'_, T>, get: impl Get<T>) -> Result<Box<Task>> {
    let linear = caller.get_export("memory").into();
    Task::borrowing(&get(caller.data_mut()).process, linear)
}

/// `has_signals` says that the call is the guest's own, on a thread that was started for it.
#[inline(always)]
pub(crate) fn to_guest(outcome: Result<i64, Errno>, process: &Process, has_signals: bool) -> i64 {
    match outcome {
        Ok(result) => result,
        Err(errno @ (Errno::EINTR | Errno::EPIPE | Errno::EFBIG)) if has_signals => {
            delivery::after_failure(process, errno)
        }
        Err(errno) => -i64::from(errno.number()),
    }
}

/// `sigaltstack` has to know whether the guest is on that stack.
#[cold]
fn note_stack_pointer<T>(caller: &mut Caller<'_, T>, process: &Process) {
    let global = caller.get_export(reserved::STACK_POINTER).and_then(Extern::into_global);
    let pointer = global.and_then(|global| global.get(caller).i32()).unwrap_or(0);
    process.signals().own().stack_pointer = pointer.cast_unsigned();
}

/// Any syscall, at any type.
struct Decoded<G>(G, Syscall, Origin);

impl<T: 'static, G: Get<T>> Import<T> for Decoded<G> {
    #[inline(always)]
    fn call(&self, caller: &mut Caller<'_, T>, raw: &mut Args, token: i64) -> Result<i64> {
        let &Self(get, syscall, origin) = self;
        if origin != Origin::Guest {
            get(caller.data_mut()).check_token(token)?;
        }
        let mut entered = Entered::new(caller, get)?;
        let Task { process, linear, thread, storage } = &mut *entered.0;
        let thread = if origin == Origin::Guest { *thread } else { ThreadKind::Borrowed };
        if syscall == Syscall::sigaltstack {
            note_stack_pointer(caller, process);
        }
        let own = (origin != Origin::Guest).then(|| get(caller.data_mut()).layer_memory.clone());
        let linear = own.as_ref().filter(|_| origin == Origin::Layer).unwrap_or(linear);
        let mut stored = Stored { store: caller.as_context_mut(), linear };
        let (memory, layer_memory) = match &own {
            Some(own) if origin == Origin::LayerForGuest => {
                let [guest, layer] = GuestMemory::pair(&mut stored.store, [linear, own]);
                (guest, Some(layer))
            }
            _ => (GuestMemory::new(&mut stored), None),
        };
        memory.remember();
        let mut call = Call::new(syscall, raw, (process, thread, storage), (memory, layer_memory));
        let (outcome, settled) = (call::dispatch(&mut call), call.end());
        let result = to_guest(outcome, process, thread != ThreadKind::Borrowed);
        entered.leave(caller, get).and(settled).map(|()| result)
    }
}

/// A syscall at its usual type, which takes a short way if no layer wants it.
struct Undecoded<G, const ROW: usize>(G, Origin);

impl<G, const ROW: usize> Undecoded<G, ROW> {
    const SYSCALL: Syscall = FastPath::<ROW>::SYSCALL;

    /// Whether it can use any memory, and whether a layer's call for its guest can use both.
    const POINTS: (bool, bool) = {
        let (mut any, mut both, mut rest) = (false, false, Self::SYSCALL.kinds());
        while let [kind, later @ ..] = rest {
            let is_command = matches!(kind, Kind::Command(_));
            any |= is_command || kind.is_pointer();
            both |=
                is_command || kind.is_copied() && !matches!(kind, Kind::IovecsIn | Kind::IovecsOut);
            rest = later;
        }
        (any, both)
    };

    /// Whether decoding would find no command to look up, and nothing to copy but iovecs.
    const COPIES_NOTHING: bool = !Self::POINTS.1;

    const HAS_IOVECS: bool = matches!(Self::KINDS[1], Kind::IovecsIn | Kind::IovecsOut);

    const KINDS: [&'static Kind; MAX_ARGS] = {
        let (mut kinds, mut index) = ([&Kind::Unused; MAX_ARGS], 0);
        while index < Self::SYSCALL.kinds().len() {
            kinds[index] = &Self::SYSCALL.kinds()[index];
            index += 1;
        }
        kinds
    };

    /// Shows the layers a call that [needs little decoding](Self::COPIES_NOTHING).
    #[inline(always)]
    fn through_layers<T>(
        caller: &mut Caller<'_, T>,
        get: impl Get<T>,
        origin: Origin,
        raw: &mut Args,
    ) -> Option<Result<i64>> {
        let mut store = caller.as_context_mut();
        let (memory, data) = GuestMemory::find(&mut store, |data| match get(data) {
            kernel if origin == Origin::Layer => &kernel.layer_memory,
            kernel => kernel.task.as_ref().map_or(&Linear::Missing, |task| &task.linear),
        });
        let Task { process, thread, storage, .. } = get(data).task.as_deref_mut()?;
        process.stop.check().ok()?;
        if process.layers.is_timed {
            storage.stopwatch.enter();
        }
        let thread = if origin == Origin::Guest { *thread } else { ThreadKind::Borrowed };
        let mut call = Call::new(Self::SYSCALL, raw, (process, thread, storage), (memory, None));
        (call.kinds, call.finish) = (Self::KINDS, finish_no_copy::<ROW>);
        if const { Self::HAS_IOVECS } {
            call.decode_iovecs()?;
        }
        let (outcome, settled) = (process.layers.next().run(&mut call), call.end());
        let result = to_guest(outcome, process, origin == Origin::Guest);
        Some(process.stop.check().map_err(Into::into).and(settled).map(|()| result))
    }

    #[inline(always)]
    fn try_call<T>(
        caller: &mut Caller<'_, T>,
        get: impl Get<T>,
        (origin, token): (Origin, i64),
        raw: &mut Args,
    ) -> Option<Result<i64>> {
        let (any, both) = Self::POINTS;
        let mut store = caller.as_context_mut();
        let (memory, process) = match origin {
            Origin::Guest => {
                let process = &*get(store.data_mut()).process;
                // This also shows that the guest has a thread of its own.
                (GuestMemory::remembered(&process.stop)?, process)
            }
            Origin::LayerForGuest if both => return None,
            _ if token != get(store.data_mut()).layer_token => return None,
            _ => {
                let (memory, data) = GuestMemory::find(&mut store, |data| match get(data) {
                    _ if !any => &Linear::Missing,
                    kernel if origin == Origin::Layer => &kernel.layer_memory,
                    kernel => kernel.task.as_ref().map_or(&Linear::Missing, |task| &task.linear),
                });
                (memory, &*get(data).process)
            }
        };
        let (syscall, stop) = (Self::SYSCALL, &*process.stop);
        if process.layers.wants(const { Self::SYSCALL.normalized() }) {
            return if const { Self::COPIES_NOTHING } {
                Self::through_layers(caller, get, origin, raw)
            } else {
                None
            };
        } else if handlers::may_answer(process, syscall, low(raw[0])) {
            return None;
        }
        // The syscall itself tests whether the guest has ended.
        let outcome = if const { short::applies(Self::SYSCALL) } {
            short::call(syscall, raw, &memory, process)?
        } else {
            FastPath::<ROW>::forward((raw, None), &memory, stop, process.fds.unshared()?)?
        };
        let result = to_guest(outcome, process, origin == Origin::Guest);
        Some(stop.check().map(|()| result).map_err(Into::into))
    }
}

impl<T: 'static, G: Get<T>, const ROW: usize> Import<T> for Undecoded<G, ROW> {
    const SHAPE: Option<Shape> = Some(Shape::of_kinds(Self::SYSCALL.kinds()));

    #[inline(always)]
    fn call(&self, caller: &mut Caller<'_, T>, raw: &mut Args, token: i64) -> Result<i64> {
        let &Self(get, origin) = self;
        Self::try_call(caller, get, (origin, token), raw).unwrap_or_else(|| {
            decode_after_all(Decoded(get, Self::SYSCALL, origin), caller, *raw, token)
        })
    }
}

/// Takes the short way once the layers have passed a call on, where that still applies.
fn finish_no_copy<const ROW: usize>(call: &mut Call<'_>) -> Result<i64, Errno> {
    let (syscall, process) = (FastPath::<ROW>::SYSCALL, call.process);
    let outcome = call.in_kernel(
        #[inline(always)]
        |call| {
            if call.has_overrides || handlers::may_answer(process, syscall, call.i32(0)) {
                None
            } else if const { short::applies(FastPath::<ROW>::SYSCALL) } {
                short::call(syscall, call.raw, &call.memory, process)
            } else {
                let args = (&*call.raw, Some(&call.storage.buffers[..]));
                FastPath::<ROW>::forward(args, &call.memory, &process.stop, process.fds.unshared()?)
            }
        },
    );
    outcome.unwrap_or_else(|| call::finish_decoded(call))
}

#[cold]
#[inline(never)]
fn decode_after_all<T>(
    import: Decoded<impl Get<T>>,
    caller: &mut Caller<'_, T>,
    mut raw: Args,
    token: i64,
) -> Result<i64> {
    import.call(caller, &mut raw, token)
}

/// A syscall that is not in the table.
struct Unknown<G>(G);

impl<T: 'static, G: Get<T>> Import<T> for Unknown<G> {
    fn call(&self, caller: &mut Caller<'_, T>, _: &mut Args, _: i64) -> Result<i64> {
        (self.0)(caller.data_mut()).process.stop.check()?;
        Ok(-i64::from(Errno::ENOSYS.number()))
    }
}

struct Support<G>(G, &'static support::SupportImport);

impl<T: 'static, G: Get<T>> Import<T> for Support<G> {
    fn call(&self, caller: &mut Caller<'_, T>, args: &mut Args, _: i64) -> Result<i64> {
        let entered = Entered::new(caller, self.0)?;
        let mut stored = Stored { store: caller.as_context_mut(), linear: &entered.0.linear };
        let result = (self.1.run)(&entered.0, &GuestMemory::new(&mut stored), args);
        entered.leave(caller, self.0).and(result.map(i64::from))
    }
}

pub(crate) fn define_support<T: 'static>(
    linker: &mut Linker<T>,
    name: (&str, &str),
    ty: FuncType,
    import: &'static support::SupportImport,
    get: impl Get<T>,
) -> Result<()> {
    sys::import::define(linker, name, (ty, false), Support(get, import))
}

pub(crate) fn define_syscall<T: 'static, G: Get<T>>(
    linker: &mut Linker<T>,
    name: (&str, &str),
    ty: FuncType,
    syscall: Option<Syscall>,
    origin: Origin,
    get: G,
) -> Result<()> {
    type Define<T, G> = fn(&mut Linker<T>, (&str, &str), FuncType, Origin, G) -> Result<()>;

    const fn undecoded<T: 'static, G: Get<T>, const ROW: usize>() -> Option<Define<T, G>> {
        if ROW < Syscall::ALL.len()
            && (FastPath::<ROW>::APPLIES || short::applies(FastPath::<ROW>::SYSCALL))
        {
            Some(|linker, name, ty, origin, get| {
                sys::import::define(
                    linker,
                    name,
                    (ty, origin != Origin::Guest),
                    Undecoded::<G, ROW>(get, origin),
                )
            })
        } else {
            None
        }
    }

    // An index has to be spelled out to be a constant. A row beyond these is merely decoded.
    macro_rules! rows {
        ($($high:literal)*) => { [$(rows!($high: 0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15)),*] };
        ($high:literal: $($low:literal)*) => { [$(undecoded::<T, G, { $high * 16 + $low }>()),*] };
    }
    let rows = const { rows!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15) };

    let has_token = origin != Origin::Guest;
    let Some(syscall) = syscall else {
        return sys::import::define(linker, name, (ty, has_token), Unknown(get));
    };
    match rows.as_flattened().get(syscall as usize) {
        Some(Some(define))
            if Shape::of_type(&ty, has_token) == Some(Shape::of_kinds(syscall.kinds())) =>
        {
            define(linker, name, ty, origin, get)
        }
        _ => sys::import::define(linker, name, (ty, has_token), Decoded(get, syscall, origin)),
    }
}
