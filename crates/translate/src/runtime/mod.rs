//! The fixed parts of the generated source. They are text to this crate, which declares them as
//! modules only so that rustfmt finds them.
//!
//! ```text
//! crate         `package`, or else `foreign` with `hosted` or `object`
//! ├─ trap       `Trap`
//! ├─ cpu        `hardware` or `portable`
//! ├─ memory     `checked` or `unchecked`
//! └─ guest      the module's own functions and data; `forbid(unsafe_code)`
//!    └─ scalars, vectors, bulk    a function for each instruction
//! ```
//!
//! The crate's root defines these for the rest:
//!
//! - `Context`, with the fields `state` and `stack_limit`, and the methods `memory`, `memory_mut`
//!   and `grow`;
//! - `Outcome<T>`, the return type of anything that can trap, `ok` and `trap` to make one, and
//!   `attempt!` to take the value out.

mod bulk;
mod checked;
mod foreign;
mod hardware;
mod hosted;
mod macros;
mod object;
mod package;
mod portable;
mod scalars;
mod unchecked;
mod vectors;
