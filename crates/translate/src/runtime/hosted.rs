// The library's side of the `protocol`.

use crate::Trap;
use crate::cpu::V128;
use crate::guest::{ENTRIES, IS_REENTRANT, SLOTS, State};
use crate::protocol::{GROW, Library, Link};

unsafe extern "C" {
    safe fn thinwall_suspend(request: u32);
    safe fn thinwall_trap(trap: Trap) -> !;
}

#[unsafe(no_mangle)]
static THINWALL_LIBRARY: Library =
    Library { context_size: size_of::<Context>(), slots: SLOTS, is_reentrant: IS_REENTRANT, call };

pub struct Context<'a> {
    pub state: State,
    pub stack_limit: usize,
    base: *mut u8,
    size: usize,
    link: &'a Link,
}

/// # Safety
///
/// `link` must be as its type describes, and the same for every call of an instance.
unsafe extern "C" fn call(link: &Link, entry: u32, is_first: bool) {
    const { assert!(align_of::<Context>() <= align_of::<u128>()) };
    let context = link.context.get().cast::<Context>();
    // SAFETY: the host has made room for the context, and keeps it.
    let context = unsafe {
        if is_first {
            initialize(context, link);
        }
        &mut *context
    };
    (context.stack_limit, context.size) = (link.stack_limit.get(), link.size.get());
    ENTRIES[entry as usize](context);
}

/// Not inlined, since large tables pass through its frame.
#[inline(never)]
unsafe fn initialize<'a>(context: *mut Context<'a>, link: &'a Link) {
    let state = State::new();
    // SAFETY: the caller's promise.
    unsafe { context.write(Context { state, stack_limit: 0, base: link.base, size: 0, link }) }
}

#[inline(always)]
pub fn abort(trap: Trap) -> ! {
    thinwall_trap(trap)
}

impl Context<'_> {
    inline! {
        fn base(&self) -> *mut u8 { self.base }
        fn size(&self) -> usize { self.size }

        /// Has the stub carry out a request, whose operands and results are in the slots.
        fn request(&mut self, request: u32) {
            if IS_REENTRANT {
                let (link, stack_limit) = (self.link, self.stack_limit);
                let outer = link.context.replace(core::ptr::from_mut(self).cast());
                thinwall_suspend(request);
                link.context.set(outer);
                self.stack_limit = stack_limit;
            } else {
                thinwall_suspend(request);
            }
            self.size = self.link.size.get();
        }

        fn grow(&mut self, pages: u32) -> bool {
            pages.put(self, 0);
            self.request(GROW);
            u32::get(self, 0) != u32::MAX
        }
    }

    #[inline(always)]
    fn slot(&self, index: usize) -> &core::cell::Cell<u64> {
        // SAFETY: the host has made room for this many.
        unsafe { &core::slice::from_raw_parts(self.link.slots, SLOTS)[index] }
    }
}

/// A value that goes to the stub or comes from it, in the slots from `index` on.
pub trait Slot {
    fn get(c: &Context, index: usize) -> Self;
    fn put(self, c: &Context, index: usize);
}

macro_rules! slots {
    ($($ty:ident: $from:expr, $into:expr;)*) => {$(
        impl Slot for $ty {
            #[inline(always)]
            fn get(c: &Context, index: usize) -> Self {
                $from(c.slot(index).get())
            }

            #[inline(always)]
            fn put(self, c: &Context, index: usize) {
                c.slot(index).set($into(self).into());
            }
        }
    )*};
}

slots! {
    u32: |slot| slot as u32, u64::from;
    u64: u64::from, u64::from;
    f32: |slot| f32::from_bits(slot as u32), f32::to_bits;
    f64: f64::from_bits, f64::to_bits;
}

impl Slot for V128 {
    fn get(c: &Context, index: usize) -> Self {
        [u64::get(c, index), u64::get(c, index + 1)].into()
    }

    fn put(self, c: &Context, index: usize) {
        let [low, high]: [u64; 2] = self.into();
        low.put(c, index);
        high.put(c, index + 1);
    }
}
