// The symbols by which an object file is linked. Those of the memory and `wasker_main` are Wasker's.

use core::marker::PhantomData;

use crate::Trap;
use crate::guest::{self, INITIAL_PAGES, PAGE, State};

unsafe extern "C" {
    /// Returns the memory's address, which never changes, or else null.
    safe fn memory_base() -> *mut u8;
    /// Makes this many more pages usable. Returns the earlier number, or else -1. The count fills
    /// its register, since Wasker's hosts take it as a `long`.
    safe fn memory_grow(pages: usize) -> i32;
}

/// The bytes of stack that the guest may use. A host may change it before it calls `wasker_main`.
#[unsafe(no_mangle)]
static mut wasker_max_stack: usize = 1 << 20;

/// The number of the trap, for the host's handler of the illegal instruction that follows.
#[unsafe(no_mangle)]
static mut wasker_trap: u32 = 0;

pub struct Context<'a> {
    pub state: State,
    pub stack_limit: usize,
    base: *mut u8,
    size: usize,
    memory: PhantomData<&'a mut [u8]>,
}

#[unsafe(no_mangle)]
extern "C" fn wasker_main() {
    let (state, base) = (State::new(), memory_base());
    let mut c = Context { state, stack_limit: 0, base, size: 0, memory: PhantomData };
    // SAFETY: the host does not write it during this call.
    c.stack_limit = (&raw const c).addr().saturating_sub(unsafe { wasker_max_stack });
    if base.is_null() || !c.grow(INITIAL_PAGES) {
        abort(Trap::OutOfMemory);
    }
    guest::initialize(&mut c);
    guest::main(&mut c);
}

#[cold]
#[inline(never)]
pub fn abort(trap: Trap) -> ! {
    // SAFETY: the host reads it only afterwards, and none of these returns.
    unsafe {
        (&raw mut wasker_trap).write_volatile(trap as u32);
        cfg_select! {
            any(target_arch = "x86", target_arch = "x86_64") => {
                core::arch::asm!("ud2", options(noreturn))
            }
            any(target_arch = "arm", target_arch = "aarch64") => {
                core::arch::asm!("udf #0", options(noreturn))
            }
            any(target_arch = "riscv32", target_arch = "riscv64") => {
                core::arch::asm!("unimp", options(noreturn))
            }
            _ => {
                unsafe extern "C" {
                    fn abort() -> !;
                }
                abort()
            }
        }
    }
}

impl Context<'_> {
    inline! {
        fn base(&self) -> *mut u8 { self.base }
        fn size(&self) -> usize { self.size }
    }

    pub fn grow(&mut self, pages: u32) -> bool {
        let before = self.size;
        let Ok(after) = isize::try_from(before as u64 + pages as u64 * PAGE) else { return false };
        if memory_grow(pages as usize) < 0 {
            return false;
        }
        self.size = after as usize;
        // The host need not clear what it hands out.
        self.memory_mut()[before..].fill(0);
        true
    }
}
