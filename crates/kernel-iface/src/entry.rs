//! From a guest's call of an import to the code that carries it out.
//!
//! What leads up to a syscall is inlined here; [`sys::forward`] says why.

use thinwall_abi::{Errno, Kind, MAX_ARGS, Syscall};
use wasmtime::{AsContextMut, Caller, FuncType, Linker, Result};

use crate::call::{self, Call, Copied, low};
use crate::kernel::{Task, Thread};
use crate::sys::import::{Import, Shape};
use crate::sys::memory::{GuestMemory, Linear, Stored};
use crate::sys::plain::Plain;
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
        kernel.process.control.check()?;
        Ok(Self(kernel.task.take().unwrap_or_else(|| first_task(caller, get))))
    }

    /// Fails if the guest has ended meanwhile, which unwinds it.
    #[inline(always)]
    pub(crate) fn leave<T>(self, caller: &mut Caller<'_, T>, get: impl Get<T>) -> Result<()> {
        let kernel = get(caller.data_mut());
        kernel.task = Some(self.0);
        Ok(kernel.process.control.check()?)
    }
}

#[cold]
fn first_task<T>(caller: &mut Caller<'_, T>, get: impl Get<T>) -> Box<Task> {
    let linear = caller.get_export("memory").into();
    Task::new(&get(caller.data_mut()).process, linear, Thread::Borrowed)
}

#[inline]
fn to_guest(outcome: Result<i64, Errno>) -> i64 {
    outcome.unwrap_or_else(|errno| -i64::from(errno.number()))
}

/// Any syscall, at any type.
struct Decoded<G>(G, Syscall, Origin);

impl<T: 'static, G: Get<T>> Import<T> for Decoded<G> {
    #[inline(always)]
    fn call(&self, caller: &mut Caller<'_, T>, raw: &mut Args) -> Result<i64> {
        let &Self(get, syscall, origin) = self;
        let mut entered = Entered::new(caller, get)?;
        let Task { process, linear, thread, scratch } = &mut *entered.0;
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
        let outcome = call::dispatch(&mut Call {
            syscall,
            kinds: [&Kind::Unused; MAX_ARGS],
            raw,
            copies: [Copied::Nothing; MAX_ARGS],
            refusal: None,
            updates: false,
            scratch,
            memory,
            layer_memory,
            process,
            thread: if origin == Origin::Guest { *thread } else { Thread::Borrowed },
        });
        entered.leave(caller, get).map(|()| to_guest(outcome))
    }
}

/// A syscall at its usual type, which takes a short way if no layer wants it.
struct Undecoded<G, const ROW: usize>(G, Origin);

impl<G, const ROW: usize> Undecoded<G, ROW> {
    const SYSCALL: Syscall = Plain::<ROW>::SYSCALL;

    /// Reading a clock is not a syscall at all, so decoding would be most of its cost.
    const IS_CLOCK: bool = ROW == Syscall::clock_gettime as usize;

    /// Whether a layer's call for its guest can point only into the guest's memory.
    const IS_IN_PLACE: bool = {
        let (mut in_place, mut rest) = (true, Self::SYSCALL.kinds());
        while let [kind, later @ ..] = rest {
            in_place &= matches!(kind, Kind::IovecsIn | Kind::IovecsOut)
                || !kind.is_copied() && !matches!(kind, Kind::Command(_));
            rest = later;
        }
        in_place
    };

    #[inline(always)]
    fn try_call<T>(
        caller: &mut Caller<'_, T>,
        get: impl Get<T>,
        origin: Origin,
        raw: &Args,
    ) -> Option<Result<i64>> {
        let mut store = caller.as_context_mut();
        let (memory, process) = match origin {
            Origin::Guest => {
                let process = &*get(store.data_mut()).process;
                // This also shows that the guest has a thread of its own.
                (GuestMemory::remembered(&process.control)?, process)
            }
            Origin::LayerForGuest if !Self::IS_IN_PLACE => return None,
            _ => {
                let (memory, data) = GuestMemory::find(&mut store, |data| match get(data) {
                    kernel if origin == Origin::Layer => &kernel.layer_memory,
                    kernel => kernel.task.as_ref().map_or(&Linear::Missing, |task| &task.linear),
                });
                (memory, &*get(data).process)
            }
        };
        let control = &*process.control;
        if process.layers.wants(Self::SYSCALL)
            || process.captures.may_want(Self::SYSCALL, low(raw[0]))
        {
            return None;
        }
        let outcome = if Self::IS_CLOCK {
            handlers::clock_gettime(&memory, low(raw[0]), low(raw[1]).cast_unsigned())
                .ok()
                .map(Ok)?
        } else {
            // The syscall itself tests whether the guest has ended.
            let outcome = Plain::<ROW>::forward(raw, &memory, control, process.fds.unshared()?)?;
            if let (Err(errno), Origin::Guest) = (outcome, origin) {
                handlers::collect_signal(process, errno);
            }
            outcome
        };
        Some(control.check().map(|()| to_guest(outcome)).map_err(Into::into))
    }
}

impl<T: 'static, G: Get<T>, const ROW: usize> Import<T> for Undecoded<G, ROW> {
    const SHAPE: Option<Shape> = Some(Shape::of_kinds(Self::SYSCALL.kinds()));

    #[inline(always)]
    fn call(&self, caller: &mut Caller<'_, T>, raw: &mut Args) -> Result<i64> {
        let &Self(get, origin) = self;
        Self::try_call(caller, get, origin, raw)
            .unwrap_or_else(|| decode_after_all(Decoded(get, Self::SYSCALL, origin), caller, *raw))
    }
}

#[cold]
#[inline(never)]
fn decode_after_all<T>(
    import: Decoded<impl Get<T>>,
    caller: &mut Caller<'_, T>,
    mut raw: Args,
) -> Result<i64> {
    import.call(caller, &mut raw)
}

/// A syscall that is not in the table.
struct Unknown<G>(G);

impl<T: 'static, G: Get<T>> Import<T> for Unknown<G> {
    fn call(&self, caller: &mut Caller<'_, T>, _: &mut Args) -> Result<i64> {
        Entered::new(caller, self.0)?.leave(caller, self.0).map(|()| to_guest(Err(Errno::ENOSYS)))
    }
}

struct Support<G>(G, &'static support::Import);

impl<T: 'static, G: Get<T>> Import<T> for Support<G> {
    fn call(&self, caller: &mut Caller<'_, T>, args: &mut Args) -> Result<i64> {
        let entered = Entered::new(caller, self.0)?;
        let mut stored = Stored { store: caller.as_context_mut(), linear: &entered.0.linear };
        let result = (self.1.run)(&entered.0.process, &GuestMemory::new(&mut stored), args);
        entered.leave(caller, self.0).and(result.map(i64::from))
    }
}

pub(crate) fn define_support<T: 'static>(
    linker: &mut Linker<T>,
    name: (&str, &str),
    ty: FuncType,
    import: &'static support::Import,
    get: impl Get<T>,
) -> Result<()> {
    sys::import::define(linker, name, ty, Support(get, import))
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
        if Plain::<ROW>::APPLIES || Undecoded::<G, ROW>::IS_CLOCK {
            Some(|linker, name, ty, origin, get| {
                sys::import::define(linker, name, ty, Undecoded::<G, ROW>(get, origin))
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

    let Some(syscall) = syscall else { return sys::import::define(linker, name, ty, Unknown(get)) };
    match rows.as_flattened().get(syscall as usize) {
        Some(Some(define)) if Shape::of_type(&ty) == Some(Shape::of_kinds(syscall.kinds())) => {
            define(linker, name, ty, origin, get)
        }
        _ => sys::import::define(linker, name, ty, Decoded(get, syscall, origin)),
    }
}
