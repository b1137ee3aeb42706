//! The imports and the heap, behind safe functions.
//!
//! # Safety
//!
//! The host checks every address against the memory that it belongs to, so a
//! mistake here could corrupt this module's state, and nothing of the host's.
//! An import that writes to this module's memory gets a pointer from a `&mut`
//! that covers all that it writes.
#![expect(unsafe_code, reason = "calls the imports, and implements the heap")]

pub mod guest;
pub mod linux;
pub mod runtime;
pub mod text;
