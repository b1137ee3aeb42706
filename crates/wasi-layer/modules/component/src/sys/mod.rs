//! The imports and the heap that only this module has, behind safe functions.
#![expect(unsafe_code, reason = "calls the imports, and implements the heap")]

mod heap;
pub(crate) mod imports;
