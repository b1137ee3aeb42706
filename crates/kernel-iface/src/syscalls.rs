//! The imports `SYS_*`: each chooses its call's [route](thinwall_kernel::dispatch), and finds the
//! memories for it.
//!
//! What leads up to a syscall is inlined, because each frame that spans one costs a mispredicted
//! return.

use std::marker::PhantomData;

use thinwall_abi::args::{Args, RawArgs, Visitor};
use thinwall_abi::{Errno, Syscall};
use thinwall_kernel::StopReason;
use thinwall_kernel::backend::Unwind;
use thinwall_kernel::dispatch::{CallOrigin, FastPath, NoCopy, Router};
use thinwall_kernel::mm::GuestMemory;
use thinwall_rewrite::reserved;
use wasmtime::{AsContextMut, Caller, Extern, Linker, Result};

use crate::errors::unwind_error;
use crate::import::{Declaration, Import, Shape};
use crate::kernel::{Attached, Get, with_router};
use crate::memory::{Linear, StoreMemory};
use crate::{errors, memory};

/// Who makes a call, which decides where its pointers lead.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Origin {
    Guest,
    /// The guest's linked layer, in its own memory.
    Layer,
    /// The linked layer on the guest's data, through [`thinwall_abi::GUEST_MODULE`].
    LayerForGuest,
}

/// Finds the memories that a call from `origin` points into, and has `route` carry the call out.
/// `copies` says whether that route may copy paths or structs from the layer's memory.
#[inline(always)]
fn with_origin<T>(
    caller: &mut Caller<'_, T>,
    get: impl Get<T>,
    origin: Origin,
    copies: bool,
    route: impl FnOnce(&mut Router, CallOrigin<'_>) -> Result<i64, Unwind>,
) -> Result<i64> {
    with_router(
        caller,
        get,
        #[inline(always)]
        |Attached { router, memory: guest }, mut store| {
            let mut stored;
            let origin = match origin {
                Origin::Guest => {
                    stored = StoreMemory { store, linear: guest };
                    CallOrigin::Guest(GuestMemory::new(&mut stored))
                }
                Origin::Layer => {
                    CallOrigin::Layer(memory::in_data(&mut store, |it| &get(it).linked.memory).0)
                }
                Origin::LayerForGuest => {
                    let layer = match copies {
                        true => get(store.data_mut()).linked.memory.location(),
                        false => Linear::Missing.location(),
                    };
                    let [guest, layer] = memory::pair(&mut store, [guest.location(), layer]);
                    CallOrigin::LayerForGuest { guest, layer }
                }
            };
            route(router, origin).map_err(unwind_error)
        },
    )
}

/// An import that always takes the decoded route. It serves any syscall, at any type.
struct Decoded<G>(G, Syscall, Origin);

impl<T: 'static, G: Get<T>> Import<T> for Decoded<G> {
    #[inline(always)]
    fn call(&self, caller: &mut Caller<'_, T>, raw: &mut RawArgs, token: i64) -> Result<i64> {
        let &Self(get, syscall, origin) = self;
        if origin != Origin::Guest {
            get(caller.data_mut()).check_token(token)?;
        }
        if syscall == Syscall::sigaltstack {
            note_stack_pointer(caller, get);
        }
        with_origin(
            caller,
            get,
            origin,
            true,
            #[inline(always)]
            |router, origin| router.dispatch(syscall, raw, origin),
        )
    }
}

/// Tells the kernel the guest's stack pointer, since `sigaltstack` has to know whether the guest is
/// on the alternate stack.
#[cold]
fn note_stack_pointer<T>(caller: &mut Caller<'_, T>, get: impl Get<T>) {
    let global = caller.get_export(reserved::STACK_POINTER).and_then(Extern::into_global);
    let pointer = global.and_then(|global| global.get(&mut *caller).i32()).unwrap_or(0);
    get(caller.data_mut()).process.set_stack_pointer(pointer.cast_unsigned());
}

/// An import of the syscall whose arguments are `A`, at its usual type. It takes the fast path or
/// `no_copy` where it can, and otherwise the decoded route.
struct Specialised<G, A>(G, Origin, PhantomData<fn() -> A>);

impl<G, A: Args> Specialised<G, A> {
    /// Tries the fast path. `None` means that nothing was done, and the call has to be decoded.
    #[inline(always)]
    fn fast_path<T>(
        caller: &mut Caller<'_, T>,
        get: impl Get<T>,
        origin: Origin,
        raw: &RawArgs,
    ) -> Option<Result<i64, StopReason>> {
        let mut store = caller.as_context_mut();
        let (memory, process) = match origin {
            Origin::Guest => {
                let process = &*get(store.data_mut()).process;
                // Only a guest that has a thread of its own has a remembered memory.
                (GuestMemory::remembered(process.stop())?, process)
            }
            // This call's pointers lead into two memories, and the fast path has only one.
            Origin::LayerForGuest if !NoCopy::<A>::APPLIES => return None,
            _ => {
                let (memory, data) = memory::in_data(&mut store, |data| match get(data) {
                    _ if !FastPath::<A>::USES_MEMORY => &Linear::Missing,
                    kernel if origin == Origin::Layer => &kernel.linked.memory,
                    kernel => kernel.guest_memory(),
                });
                (memory, &*get(data).process)
            }
        };
        FastPath::<A>::call(process, &memory, raw, origin == Origin::Guest)
    }
}

impl<T: 'static, G: Get<T>, A: Args> Import<T> for Specialised<G, A> {
    const SHAPE: Option<Shape> = Some(Shape::of_kinds(A::SYSCALL.kinds()));

    #[inline(always)]
    fn call(&self, caller: &mut Caller<'_, T>, raw: &mut RawArgs, token: i64) -> Result<i64> {
        let &Self(get, origin, _) = self;
        let kernel = get(caller.data_mut());
        if origin != Origin::Guest && token != kernel.linked.token {
            // The token is wrong, so the decoded route below refuses the call.
        } else if !kernel.layers.wants(const { A::SYSCALL.normalized() }) {
            if let Some(result) = Self::fast_path(caller, get, origin, raw) {
                return result.map_err(unwind_error);
            }
        } else if const { NoCopy::<A>::APPLIES } {
            return with_origin(
                caller,
                get,
                origin,
                false,
                #[inline(always)]
                |router, origin| NoCopy::<A>::call(router, raw, origin),
            );
        }
        decode_after_all(Decoded(get, A::SYSCALL, origin), caller, *raw, token)
    }
}

/// Takes the decoded route for a [`Specialised`] import, out of line.
#[cold]
#[inline(never)]
fn decode_after_all<T>(
    import: Decoded<impl Get<T>>,
    caller: &mut Caller<'_, T>,
    mut raw: RawArgs,
    token: i64,
) -> Result<i64> {
    import.call(caller, &mut raw, token)
}

/// An import of a syscall that is not in the table. It fails with `ENOSYS`.
struct Unknown<G>(G);

impl<T: 'static, G: Get<T>> Import<T> for Unknown<G> {
    fn call(&self, caller: &mut Caller<'_, T>, _: &mut RawArgs, _: i64) -> Result<i64> {
        errors::check((self.0)(caller.data_mut()).process.stop())?;
        Ok(-i64::from(Errno::ENOSYS.number()))
    }
}

/// Defines an import of a syscall. `syscall` is `None` if the table lacks it.
pub(crate) fn define<T: 'static, G: Get<T>>(
    linker: &mut Linker<T>,
    import: Declaration<'_>,
    syscall: Option<Syscall>,
    origin: Origin,
    get: G,
) -> Result<()> {
    type Define<T, G> = fn(&mut Linker<T>, Declaration<'_>, Origin, G) -> Result<()>;

    /// Finds how to define a syscall that has a fast path. It is compiled for every row of the
    /// table.
    struct Specialise<T, G>(PhantomData<(T, G)>);

    impl<T: 'static, G: Get<T>> Visitor for Specialise<T, G> {
        type Output = Option<Define<T, G>>;

        fn visit<A: Args>(self) -> Self::Output {
            const {
                match FastPath::<A>::APPLIES {
                    true => Some(|linker, import, origin, get| {
                        import.define(linker, Specialised::<G, A>(get, origin, PhantomData))
                    }),
                    false => None,
                }
            }
        }
    }

    let Some(syscall) = syscall else { return import.define(linker, Unknown(get)) };
    let has_usual_type = import.shape() == Some(Shape::of_kinds(syscall.kinds()));
    match syscall.visit(Specialise(PhantomData)).flatten().filter(|_| has_usual_type) {
        Some(define) => define(linker, import, origin, get),
        None => import.define(linker, Decoded(get, syscall, origin)),
    }
}
