//! The route that can take any call: decode it, show it to the layers, and carry it out.
//!
//! What leads up to the syscall is inlined; [`forward`](crate::call::forward) says why.

use super::batch;
use super::legacy::{self, Pending};
use crate::call::{Call, SyscallResult};
use crate::layer::{LayerStack, Next};
use crate::syscalls;

/// Carries out a call whose arguments are not decoded yet.
#[inline(always)]
pub(super) fn run(call: &mut Call<'_>, layers: &LayerStack) -> SyscallResult {
    let pending = legacy::decode_normalized(call);
    let result = match pending {
        Pending::Batch => return batch::transfer(call, layers.next()),
        _ if layers.wants(call.syscall) => layers.next().run(call),
        _ => syscalls::execute(call),
    };
    legacy::complete(call, pending, result)
}

/// Carries out a call as [`run`] does, but shows it only to the layers in `next`. `decoded` is
/// called between decoding and those layers, except for a batch.
pub(super) fn run_from(
    call: &mut Call<'_>,
    next: Next<'_>,
    decoded: impl FnOnce(&mut Call<'_>),
) -> SyscallResult {
    match legacy::decode_normalized(call) {
        Pending::Batch => batch::transfer(call, next),
        pending => {
            decoded(call);
            let result = next.run(call);
            legacy::complete(call, pending, result)
        }
    }
}

/// The [`LastStep`](crate::call::LastStep) that suits any call.
pub(super) fn last_step(call: &mut Call<'_>) -> SyscallResult {
    call.in_kernel(
        #[inline(always)]
        |call| syscalls::execute(call),
    )
}
