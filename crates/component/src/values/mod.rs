//! Passes Rust values to a component and back, through serde and the canonical ABI.
//!
//! No tree of values lies in between: a serializer writes into the guest's memory, and a
//! deserializer reads from it. Nothing here knows the engine, which is behind [`Guest`].
//!
//! | Module | Job |
//! |---|---|
//! | `layout` | Where the parts of each type lie |
//! | `write`, `read` | The canonical ABI's rules for one value, and the bounds on what a guest can ask |
//! | `ser`, `de` | Which of serde's types fit which of WIT's |
//! | `resources` | The resources that the embedder holds or defines |
//! | `calls` | The steps of a call, in either direction |
//! | `refusal` | What an import of WASI that nothing provides answers |

mod calls;
mod de;
mod error;
mod layout;
mod plain;
mod read;
mod refusal;
mod resources;
mod ser;
mod write;

pub use self::calls::{Abi, Callee, ImportCall, drop_resource};
pub use self::error::Error;
pub use self::layout::MOST_FLAT;
pub use self::refusal::Refusal;
pub use self::resources::{Resource, ResourceError, Resources};

/// An instance of a fused module.
pub trait Guest {
    /// Calls an export with the bits of these numbers. Returns those of its result, if it has one.
    /// Above a value of 32 bits they can be anything.
    fn call(&mut self, callee: Callee, args: &[u64]) -> Result<u64, Error>;

    /// The [memory](crate::exports::memory) with this index, which is empty if there is none. It
    /// never shrinks.
    fn memory(&mut self, index: u32) -> (&mut [u8], &dyn Stop);

    /// The resources that the embedder has in this instance.
    fn resources(&mut self) -> &mut Resources;
}

/// Tells long work on a guest's behalf when to give up.
pub trait Stop {
    /// Whether the guest has timed out or been killed.
    fn is_stopped(&self) -> bool;
}
