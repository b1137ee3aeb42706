//! A call into a library, as a coroutine that can be left at any instruction.
//!
//! # Safety
//!
//! The library's code holds no lock, and owns nothing that has to be dropped. Nor do the frames
//! of ours below it and above it. So a trap, a fault or a stop simply never resumes the coroutine.
#![expect(unsafe_code, reason = "runs native code, and abandons its frames")]

use std::cell::Cell;
use std::ops::Range;
use std::ptr;
use std::rc::Rc;
use std::sync::Arc;

use corosensei::stack::Stack;
use corosensei::{Coroutine, CoroutineResult, Yielder};
use thinwall_kernel::backend::{Code, Frame, TrapCall};
use thinwall_kernel::run::GuestStack;
use thinwall_kernel::stop::{self, StopState};
use thinwall_translate::Trap;
use thinwall_translate::protocol::{self, Link};

use super::Library;

/// How far from the memory's start an address and an offset reach, with the widest access.
const REACH: usize = 1 << 33;

/// How deeply calls can nest. They share the limit on the stack, but each maps a stack of its own,
/// and a process has only so many mappings.
const MOST_WAITING: usize = 100;

/// What a suspended call wants.
type Request = Result<u32, Trap>;

thread_local! {
    /// That of the call which this thread has last started or resumed.
    static YIELDER: Cell<*const Yielder<(), Request>> = const { Cell::new(ptr::null()) };
    /// Roughly where the stack pointer was in the call which this thread has last suspended.
    static SUSPENDED_AT: Cell<usize> = const { Cell::new(0) };
}

/// One instance of a library.
pub(super) struct Machine {
    /// The call in progress. An import that fails leaves it suspended.
    call: Option<Call>,
    /// The calls whose imports have started that one, if the library is reentrant.
    waiting: Vec<Call>,
    link: Rc<Link>,
    slots: Vec<Cell<u64>>,
    /// Its spare capacity is the library's.
    _context: Vec<u128>,
    has_run: bool,
    library: Arc<Library>,
    stop: Arc<StopState>,
}

// SAFETY: the machine owns all that it points to, but for the memory, which is in the same store. A
// call is resumed only by the stub's function that has started it, and so on the same thread.
unsafe impl Send for Machine {}

struct Call {
    coroutine: Coroutine<(), Request, (), GuestStack>,
    /// The stack below its limit, with the guard page.
    reserve: Range<usize>,
    /// The bytes that were left above that limit when it made its last request.
    stack_left: usize,
}

impl Drop for Call {
    fn drop(&mut self) {
        // SAFETY: see the module's comment.
        unsafe { self.coroutine.force_reset() }
    }
}

impl Machine {
    pub(super) fn new(library: Arc<Library>, stop: Arc<StopState>, base: *mut u8) -> Self {
        let slots = vec![Cell::new(0); library.export.slots];
        let mut context = Vec::<u128>::with_capacity(library.export.context_size.div_ceil(16));
        let link = Rc::new(Link {
            context: Cell::new(context.as_mut_ptr().cast()),
            slots: slots.as_ptr(),
            base,
            size: 0.into(),
            stack_limit: 0.into(),
        });
        Self {
            call: None,
            waiting: Vec::new(),
            link,
            slots,
            _context: context,
            has_run: false,
            library,
            stop,
        }
    }

    pub(super) fn slots(&self) -> &[Cell<u64>] {
        &self.slots
    }

    pub(super) fn is_reentrant(&self) -> bool {
        self.library.export.is_reentrant
    }

    /// Prepares a call, which [`resume`](Self::resume) then runs.
    pub(super) fn start(&mut self, entry: u32, max_stack: usize) -> wasmtime::Result<()> {
        self.waiting.extend(self.call.take().filter(|_| self.library.export.is_reentrant));
        let stack_left = self.waiting.last().map_or(max_stack, |outer| outer.stack_left);
        // The library tests the limit only in cycles of its own calls, which miss one through the host.
        let has_room = stack_left > 0 && self.waiting.len() <= MOST_WAITING;
        wasmtime::ensure!(has_room, wasmtime::Trap::StackOverflow);
        let stack = GuestStack::new(max_stack)?;
        let reserve = stack.limit().get()..stack.base().get() - stack_left;
        self.link.stack_limit.set(reserve.end);
        let is_first = !std::mem::replace(&mut self.has_run, true);
        let (call, link) = (self.library.export.call, Rc::as_ptr(&self.link));
        let coroutine = Coroutine::with_stack(stack, move |yielder, ()| {
            YIELDER.set(yielder);
            // SAFETY: the machine keeps the link, all that it points to, and the library.
            unsafe { call(&*link, entry, is_first) }
        });
        self.call = Some(Call { coroutine, reserve, stack_left });
        Ok(())
    }

    /// Runs the call up to its next request, in a memory of this many pages.
    #[inline]
    pub(super) fn resume(&mut self, pages: u32) -> Request {
        let Call { coroutine, reserve, stack_left } =
            self.call.as_mut().expect("the stub has started a call");
        self.link.size.set((pages as usize) << 16);
        let running = Running { text: &self.library.text, link: &self.link, reserve };
        let request = match stop::with_code(&self.stop, Some(&running), || coroutine.resume(())) {
            CoroutineResult::Yield(Ok(request)) => {
                *stack_left = SUSPENDED_AT.get().saturating_sub(reserve.end);
                return Ok(request);
            }
            CoroutineResult::Yield(trap) => trap,
            CoroutineResult::Return(()) => Ok(protocol::DONE),
        };
        self.call = self.waiting.pop();
        request
    }
}

/// A call as a signal handler on its thread sees it.
struct Running<'a> {
    text: &'a Range<usize>,
    link: &'a Link,
    reserve: &'a Range<usize>,
}

impl Running<'_> {
    /// The call that raises `trap`. It is made at the stack's limit, since the thread may be in the
    /// guard page.
    fn raise(&self, trap: Trap) -> TrapCall {
        let function = (thinwall_trap as *const ()).expose_provenance();
        TrapCall { function, context: trap as usize, caller: 0, stack: Some(self.reserve.end) }
    }
}

// SAFETY: nothing here allocates or locks. While this is a scope's code, the thread is in the
// library, or on its stack, only for this call. See also the module's comment.
unsafe impl Code for Running<'_> {
    /// Outside the library the thread is in [`bytes`](super::bytes), which looks for a stop itself,
    /// or on its way to or from the stub, which does too.
    fn trap_at_next_call(&self) {}

    fn trap_now(&self, frames: &mut dyn Iterator<Item = Frame>) -> Option<TrapCall> {
        self.text.contains(&frames.next()?.pc).then(|| self.raise(Trap::Stopped))
    }

    fn trap_for_fault(&self, pc: usize, address: usize) -> Option<TrapCall> {
        if self.reserve.contains(&address) {
            return Some(self.raise(Trap::StackOverflow));
        }
        let is_stray = address.wrapping_sub(self.link.base.addr()) < REACH;
        (is_stray && self.text.contains(&pc)).then(|| self.raise(Trap::MemoryOutOfBounds))
    }
}

#[inline(always)]
fn suspend(request: Request) {
    let yielder = YIELDER.get();
    // SAFETY: only a library calls this, on the coroutine that the yielder belongs to.
    unsafe { &*yielder }.suspend(request);
    // An import may have run another guest.
    YIELDER.set(yielder);
}

pub(super) extern "C" fn thinwall_suspend(request: u32) {
    SUSPENDED_AT.set((&raw const request).addr());
    suspend(Ok(request));
}

pub(super) extern "C" fn thinwall_trap(trap: Trap) -> ! {
    suspend(Err(trap));
    unreachable!("a call that has trapped is not resumed")
}
