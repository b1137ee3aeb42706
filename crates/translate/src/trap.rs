// This file is also part of the generated source.

/// Why the guest cannot go on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum Trap {
    /// It has reached an `unreachable` instruction.
    Unreachable = 1,
    /// It has accessed an address outside its memory.
    MemoryOutOfBounds,
    /// It has used an index outside a table.
    TableOutOfBounds,
    /// It has called a null element of a table.
    IndirectCallToNull,
    /// It has called an element of a table as a function of another type.
    BadSignature,
    /// A quotient or a converted float does not fit its type.
    IntegerOverflow,
    /// It has divided an integer by zero.
    IntegerDivisionByZero,
    /// It has converted NaN to an integer.
    BadConversionToInteger,
    /// Its calls are nested too deeply.
    StackOverflow,
    /// The host cannot provide its initial memory.
    OutOfMemory,
    /// The host has ended it, as an import does for `proc_exit`.
    Stopped,
}

impl core::fmt::Display for Trap {
    fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
        write!(f, "the guest trapped: {self:?}")
    }
}

impl core::error::Error for Trap {}
