//! The calls on futexes whose arguments have addresses inside.

use thinwall_abi::consts::FUTEX_PRIVATE_FLAG;
use thinwall_abi::layout::FutexWaitv;
use thinwall_abi::{Errno, args};
use zerocopy::FromBytes;

use super::confinement;
use super::scheduling::for_linux;
use crate::backend::ThreadKind;
use crate::call::forward::{Changes, forward, forward_with};
use crate::call::{Call, SyscallResult};
use crate::robust_list::Head;
use crate::sys;
use crate::sys::guest_memory::FAULTING;

pub(super) fn futex_waitv(call: &mut Call<'_>, args: args::futex_waitv) -> SyscallResult {
    const FUTEX2_SIZE_U32: u32 = 2;

    let Ok(Some(given)) = call.bytes(args.waiters) else { return forward(call) };
    let mut bytes = given.to_vec();
    for waiter in <[FutexWaitv]>::mut_from_bytes(&mut bytes).map_err(|_| Errno::EINVAL)? {
        // Other flags would have Linux access more than four bytes.
        if waiter.flags & !FUTEX_PRIVATE_FLAG.cast_unsigned() != FUTEX2_SIZE_U32 {
            return Err(Errno::EINVAL);
        }
        waiter.uaddr = match u32::try_from(waiter.uaddr) {
            Ok(address @ 1..) => call.memory.for_linux(address, 4) as u64,
            _ => FAULTING as u64,
        };
    }
    forward_with(call, &Changes { inputs: &[(args.waiters.index(), &bytes)], ..Changes::default() })
}

pub(super) fn set_robust_list(call: &Call<'_>, args: args::set_robust_list) -> SyscallResult {
    // Nothing would walk the list of an embedder's thread.
    if call.thread == ThreadKind::Borrowed {
        return Err(Errno::ENOSYS);
    }
    call.process.robust_lists.set(Head { address: args.head, len: args.len }).map(|()| 0)
}

pub(super) fn get_robust_list(call: &Call<'_>, args: args::get_robust_list) -> SyscallResult {
    if call.thread == ThreadKind::Borrowed {
        return Err(Errno::ENOSYS);
    } else if ![0, sys::thread::gettid()].contains(&for_linux(call, args.pid)) {
        return Err(confinement::refusal_for(args.pid));
    }
    let Head { address, len } = Head::current();
    call.put(args.len, &len.cast_signed())?;
    call.put(args.head, &address.cast_signed()).map(|()| 0)
}
