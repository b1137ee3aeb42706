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

/// An instance of the module. It has a method for each exported function and global.
///
/// After a trap its memory and its globals may be in any state.
pub struct Instance<'a, I> {
    state: guest::State,
    max_stack: usize,
    buffer: &'a mut [u8],
    /// How much of the buffer is the memory.
    size: usize,
    imports: I,
}

/// An instance during a call.
struct Context<'a> {
    state: &'a mut guest::State,
    stack_limit: usize,
    buffer: &'a mut [u8],
    /// A copy, which can stay in a register.
    size: usize,
    instance_size: &'a mut usize,
    imports: &'a mut dyn Imports,
}

impl<'a, I: Imports> Instance<'a, I> {
    /// Makes an instance, and runs its start function if it has one.
    ///
    /// The memory is the start of `buffer`, and can grow to its end. It begins with
    /// [`INITIAL_PAGES`] of 64 KiB, and a smaller buffer gives [`Trap::OutOfMemory`].
    pub fn new(buffer: &'a mut [u8], imports: I) -> Result<Self, Trap> {
        Self::with_max_stack(buffer, imports, DEFAULT_MAX_STACK)
    }

    /// As [`new`](Self::new), with a limit on the bytes of stack that a call may use. The thread
    /// needs room for that, and for the imports and the frames between two tests.
    pub fn with_max_stack(buffer: &'a mut [u8], imports: I, bytes: usize) -> Result<Self, Trap> {
        let state = guest::State::new();
        let mut instance = Self { state, max_stack: bytes, buffer, size: 0, imports };
        let context = &mut enter(&mut instance);
        if !context.grow(INITIAL_PAGES) {
            return Err(Trap::OutOfMemory);
        }
        guest::initialize(context)?;
        Ok(instance)
    }

    /// The memory, at its current size.
    pub fn memory(&mut self) -> &mut [u8] {
        &mut self.buffer[..self.size]
    }

    /// Adds pages to the memory, as `memory.grow` does. Returns how many it had, or `None` if the
    /// buffer or the module has no room.
    pub fn grow_memory(&mut self, pages: u32) -> Option<u32> {
        Some(guest::memory_grow(&mut enter(self), pages)).filter(|before| *before != u32::MAX)
    }

    /// The value that provides the imports.
    pub fn imports(&mut self) -> &mut I {
        &mut self.imports
    }
}

/// Prepares a call, whose stack starts here.
fn enter<'a>(instance: &'a mut Instance<'_, impl Imports>) -> Context<'a> {
    let max_stack = instance.max_stack;
    Context {
        state: &mut instance.state,
        stack_limit: (&raw const max_stack).addr().saturating_sub(max_stack),
        buffer: instance.buffer,
        size: instance.size,
        instance_size: &mut instance.size,
        imports: &mut instance.imports,
    }
}

impl Context<'_> {
    inline! {
        fn memory(&self) -> &[u8] { &self.buffer[..self.size.min(self.buffer.len())] }
        fn memory_mut(&mut self) -> &mut [u8] { self.split().1 }
        fn split(&mut self) -> (&mut dyn Imports, &mut [u8]) {
            let size = self.size.min(self.buffer.len());
            (self.imports, &mut self.buffer[..size])
        }
    }

    fn grow(&mut self, pages: u32) -> bool {
        let len = usize::try_from(pages as u64 * guest::PAGE).ok();
        let Some(added) = len.and_then(|len| self.buffer[self.size..].get_mut(..len)) else {
            return false;
        };
        added.fill(0);
        self.size += added.len();
        *self.instance_size = self.size;
        true
    }
}
