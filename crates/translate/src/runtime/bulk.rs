// The instructions on tables and on ranges of memory, and the test of the stack.

use core::ops::Range;

use super::*;

pub const PAGE: u64 = 1 << 16;

/// The range of `len` items from `start`, if it ends within `limit`.
#[inline(always)]
fn range(start: u32, len: u32, limit: usize) -> Option<Range<usize>> {
    let end = start as u64 + len as u64;
    (end <= limit as u64).then_some(start as usize..end as usize)
}

inline! {
    /// The address of a local says how deep the stack is. Taking it also keeps LLVM from making a
    /// loop of a recursion that has no end.
    fn check_stack(c: &Context) -> Outcome<()> {
        let local = core::mem::MaybeUninit::<u8>::uninit();
        if local.as_ptr().addr() < c.stack_limit { trap(Trap::StackOverflow) } else { ok(()) }
    }

    fn memory_size(c: &Context) -> u32 { (c.memory().len() as u64 / PAGE) as u32 }

    fn memory_grow(c: &mut Context, pages: u32) -> u32 {
        let before = memory_size(c);
        if pages <= MAX_PAGES - before && c.grow(pages) { before } else { u32::MAX }
    }

    fn memory_fill(c: &mut Context, to: u32, byte: u32, len: u32) -> Outcome<()> {
        match range(to, len, c.memory().len()) {
            Some(to) => ok(c.memory_mut()[to].fill(byte as u8)),
            None => trap(Trap::MemoryOutOfBounds),
        }
    }

    fn memory_copy(c: &mut Context, to: u32, from: u32, len: u32) -> Outcome<()> {
        match (range(to, len, c.memory().len()), range(from, len, c.memory().len())) {
            (Some(to), Some(from)) => ok(c.memory_mut().copy_within(from, to.start)),
            _ => trap(Trap::MemoryOutOfBounds),
        }
    }

    fn memory_init(c: &mut Context, data: &[u8], to: u32, from: u32, len: u32) -> Outcome<()> {
        match (range(to, len, c.memory().len()), range(from, len, data.len())) {
            (Some(to), Some(from)) => ok(c.memory_mut()[to].copy_from_slice(&data[from])),
            _ => trap(Trap::MemoryOutOfBounds),
        }
    }

    fn ref_is_null(function: Function) -> u32 { matches!(function, Function::Null) as u32 }

    /// The slots of every table end with `Function::Outside`. So no branch bounds the index, and
    /// not even speculation reads further.
    fn element(slots: &[Function], index: u32) -> &Function {
        &slots[index.min(slots.len() as u32 - 1) as usize]
    }
}

/// The trap for a call of an element that is not a function of the right type.
#[cold]
pub fn cannot_call<T>(element: &Function) -> Outcome<T> {
    trap(match element {
        Function::Outside => Trap::TableOutOfBounds,
        Function::Null => Trap::IndirectCallToNull,
        _ => Trap::BadSignature,
    })
}

/// A table that the guest's instructions use for more than calls.
pub struct Table<const SLOTS: usize> {
    pub slots: [Function; SLOTS],
    len: usize,
}

impl<const SLOTS: usize> Table<SLOTS> {
    /// `initial` ends with `Function::Outside`.
    pub fn new(initial: &[Function]) -> Self {
        let mut slots = [Function::Outside; SLOTS];
        slots[..initial.len()].copy_from_slice(initial);
        Self { slots, len: initial.len() - 1 }
    }

    pub fn size(&self) -> u32 {
        self.len as u32
    }

    pub fn elements(&self) -> &[Function] {
        &self.slots[..self.len]
    }

    pub fn get(&self, index: u32) -> Outcome<Function> {
        match element(&self.slots, index) {
            Function::Outside => trap(Trap::TableOutOfBounds),
            function => ok(*function),
        }
    }

    pub fn set(&mut self, index: u32, function: Function) -> Outcome<()> {
        self.fill(index, function, 1)
    }

    pub fn grow(&mut self, function: Function, by: u32) -> u32 {
        let before = self.size();
        let Some(added) = range(before, by, SLOTS - 1) else { return u32::MAX };
        self.len = added.end;
        self.slots[added].fill(function);
        before
    }

    pub fn fill(&mut self, to: u32, function: Function, len: u32) -> Outcome<()> {
        match range(to, len, self.len) {
            Some(to) => ok(self.slots[to].fill(function)),
            None => trap(Trap::TableOutOfBounds),
        }
    }

    pub fn copy(&mut self, to: u32, from: u32, len: u32) -> Outcome<()> {
        match (range(to, len, self.len), range(from, len, self.len)) {
            (Some(to), Some(from)) => ok(self.slots.copy_within(from, to.start)),
            _ => trap(Trap::TableOutOfBounds),
        }
    }

    pub fn init(&mut self, source: &[Function], to: u32, from: u32, len: u32) -> Outcome<()> {
        match (range(to, len, self.len), range(from, len, source.len())) {
            (Some(to), Some(from)) => ok(self.slots[to].copy_from_slice(&source[from])),
            _ => trap(Trap::TableOutOfBounds),
        }
    }
}
