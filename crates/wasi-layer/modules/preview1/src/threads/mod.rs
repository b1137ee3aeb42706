//! The state of the build for a guest with threads.
//!
//! Each thread has an instance of this module, and all instances share one memory. The host gives
//! each a page of that for its stack.
//!
//! No lock is held while a call waits for input, for a connection or for time to pass. The only locks
//! that are taken while another is held are the heap's.
//!
//! A thread leaves a call half done only when the whole guest ends, so a lock that it held then
//! does no harm.

mod heap;
mod lock;
pub(crate) mod state;
pub(crate) mod table;
