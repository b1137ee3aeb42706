//! The route through the layers for a syscall that has nothing to copy but iovecs.
//!
//! Such a call needs next to no decoding, and can still take the fast path after the layers.

use std::marker::PhantomData;

use thinwall_abi::Kind;
use thinwall_abi::args::{Args, RawArgs};

use crate::backend::Unwind;
use crate::call::{ArgCopy, Call, CallOrigin, SyscallResult};
use crate::dispatch::{FastPath, Router, decoded};

/// The `no_copy` route of the syscall whose arguments are `A`.
pub struct NoCopy<A>(PhantomData<A>);

impl<A: Args> NoCopy<A> {
    /// Whether the syscall can take this route: it is a modern form with a fast path, and decoding
    /// would find no command to look up, and nothing to copy but iovecs.
    pub const APPLIES: bool = {
        let is_modern = A::SYSCALL.normalized() as usize == A::SYSCALL as usize;
        let mut applies = is_modern && FastPath::<A>::APPLIES;
        let mut rest = A::SYSCALL.kinds();
        while let [kind, later @ ..] = rest {
            applies &= match kind {
                Kind::Command(_) => false,
                Kind::IovecsIn | Kind::IovecsOut => true,
                _ => !kind.is_copied(),
            };
            rest = later;
        }
        applies
    };

    const HAS_IOVECS: bool = matches!(FastPath::<A>::KINDS[1], Kind::IovecsIn | Kind::IovecsOut);

    /// Carries out a call as [`Router::dispatch`] does. This route must [apply](Self::APPLIES).
    #[inline(always)]
    pub fn call(
        router: &mut Router,
        raw: &mut RawArgs,
        origin: CallOrigin<'_>,
    ) -> Result<i64, Unwind> {
        assert!(Self::APPLIES);
        router.route(
            A::SYSCALL,
            raw,
            origin,
            Self::last_step,
            #[inline(always)]
            |call, layers| {
                call.kinds = FastPath::<A>::KINDS;
                if Self::HAS_IOVECS {
                    call.decode_iovecs();
                }
                layers.next().run(call)
            },
        )
    }

    /// Takes the fast path once the layers have passed the call on, where that still applies.
    fn last_step(call: &mut Call<'_>) -> SyscallResult {
        let result = call.in_kernel(
            #[inline(always)]
            |call| {
                if call.has_overrides
                    || Self::HAS_IOVECS && !matches!(call.copies[1], ArgCopy::Buffers)
                {
                    return None;
                }
                FastPath::<A>::run(
                    call.process,
                    &call.memory,
                    call.raw,
                    Some(&call.storage.buffers),
                )
            },
        );
        result.unwrap_or_else(|| decoded::last_step(call))
    }
}
