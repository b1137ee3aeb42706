// What a library and an object file share: the memory is their host's, and a trap does not return.

type Outcome<T> = T;

macro_rules! attempt {
    ($outcome:expr) => {
        $outcome
    };
}

#[inline(always)]
fn ok<T>(value: T) -> T {
    value
}

#[inline(always)]
fn trap<T>(trap: Trap) -> T {
    host::abort(trap)
}

/// Only a fault of the translator's could get here.
#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    host::abort(Trap::Unreachable)
}

use host::Context;

impl Context<'_> {
    #[inline(always)]
    fn memory(&self) -> &[u8] {
        // SAFETY: the host provides this much, and touches it only in a call that borrows `self`.
        unsafe { core::slice::from_raw_parts(self.base(), self.size()) }
    }

    #[inline(always)]
    fn memory_mut(&mut self) -> &mut [u8] {
        // SAFETY: as for `memory`.
        unsafe { core::slice::from_raw_parts_mut(self.base(), self.size()) }
    }
}
