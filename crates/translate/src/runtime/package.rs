#[cfg(feature = "std")]
extern crate std;

pub use guest::{INITIAL_PAGES, Imports, MAX_PAGES};
pub use trap::Trap;

type Outcome<T> = Result<T, Trap>;

macro_rules! attempt {
    ($outcome:expr) => {
        $outcome?
    };
}

#[inline(always)]
fn ok<T>(value: T) -> Outcome<T> {
    Ok(value)
}

#[cold]
#[inline(always)]
fn trap<T>(trap: Trap) -> Outcome<T> {
    Err(trap)
}

/// The bytes of stack that a call may use, unless [`Instance::with_max_stack`] says otherwise.
pub const DEFAULT_MAX_STACK: usize = 512 << 10;

/// An instance of the module. It has a method for each exported function.
///
/// After a trap its memory and its globals may be in any state.
pub struct Instance<'a, I> {
    max_stack: usize,
    machine: Machine<'a, I>,
}

struct Machine<'a, I: ?Sized> {
    state: guest::State,
    stack_limit: usize,
    buffer: &'a mut [u8],
    /// How much of the buffer is the memory.
    size: usize,
    imports: I,
}

type Context<'a> = Machine<'a, dyn Imports + 'a>;

impl<'a, I: Imports + 'a> Instance<'a, I> {
    /// Makes an instance, and runs its start function if it has one.
    ///
    /// The memory is the start of `buffer`, and can grow to its end. It begins with
    /// [`INITIAL_PAGES`] of 64 KiB, and a smaller buffer gives [`Trap::OutOfMemory`].
    pub fn new(buffer: &'a mut [u8], imports: I) -> Result<Self, Trap> {
        Self::with_max_stack(buffer, imports, DEFAULT_MAX_STACK)
    }

    /// As [`new`](Self::new), with a limit on the bytes of stack that a call may use. The thread
    /// needs room for that, and for the imports and the module's largest frame.
    pub fn with_max_stack(buffer: &'a mut [u8], imports: I, bytes: usize) -> Result<Self, Trap> {
        let state = guest::State::new();
        let machine = Machine { state, stack_limit: 0, buffer, size: 0, imports };
        let mut instance = Self { max_stack: bytes, machine };
        let context = enter(&mut instance);
        if !context.grow(INITIAL_PAGES) {
            return Err(Trap::OutOfMemory);
        }
        guest::initialize(context)?;
        Ok(instance)
    }

    /// The memory, at its current size.
    pub fn memory(&mut self) -> &mut [u8] {
        self.machine.memory_mut()
    }

    /// The value that provides the imports.
    pub fn imports(&mut self) -> &mut I {
        &mut self.machine.imports
    }
}

/// Prepares a call, whose stack starts here.
fn enter<'a, 'b>(instance: &'b mut Instance<'a, impl Imports + 'a>) -> &'b mut Context<'a> {
    let max_stack = instance.max_stack;
    instance.machine.stack_limit = (&raw const max_stack).addr().saturating_sub(max_stack);
    &mut instance.machine
}

impl<I: ?Sized> Machine<'_, I> {
    inline! {
        fn memory(&self) -> &[u8] { &self.buffer[..self.size.min(self.buffer.len())] }
        fn memory_mut(&mut self) -> &mut [u8] { self.split().1 }
        fn split(&mut self) -> (&mut I, &mut [u8]) {
            let size = self.size.min(self.buffer.len());
            (&mut self.imports, &mut self.buffer[..size])
        }
        fn poll(&self) {}
    }

    fn grow(&mut self, pages: u32) -> bool {
        let len = usize::try_from(pages as u64 * guest::PAGE).ok();
        let Some(added) = len.and_then(|len| self.buffer[self.size..].get_mut(..len)) else {
            return false;
        };
        added.fill(0);
        self.size += added.len();
        true
    }
}
