//! The imports and exports that the passes add, for the host to find.
//!
//! A guest that uses one of these names itself is refused.

/// The module of the added imports. Added exports start with it and a dot.
pub const MODULE: &str = "thinwall";

/// Import: `(address, expected: i32, timeout: i64, offset, memory) -> i32`.
pub const WAIT32: &str = "wait32";
/// Import: `(address, expected: i64, timeout: i64, offset, memory) -> i32`.
pub const WAIT64: &str = "wait64";
/// Import: `(address, count, offset, memory) -> i32`.
pub const NOTIFY: &str = "notify";
/// Import, never called: `() -> i32`. It keeps a module whose data segments were
/// taken out from being instantiated without them.
pub const NEEDS_IMAGE: &str = "instantiate through `Prepared::link`";

/// Export: the start function, which the host must call first.
pub const START: &str = "thinwall.start";
/// Export: a memory of four bytes. The guest traps once they are not zero.
pub const STOP_FLAG: &str = "thinwall.stop";
/// Export: the global that points into the guest's shadow stack.
pub const STACK_POINTER: &str = "thinwall.stack_pointer";

/// The module from which a Wasm layer imports its accessors.
pub const ACCESSORS: &str = "guest";
/// Export of a Wasm layer: the table that it calls its accessors through. The
/// name is not a reserved one, because the layer may go on to be clamped.
pub const LAYER_TABLE: &str = "accessor table";
/// Export of a Wasm layer: a global that it passes to the host as a last argument.
pub const LAYER_TOKEN: &str = "instance token";

/// Export: the shared memory with this index, if the guest waits on it.
pub fn memory(index: u32) -> String {
    format!("thinwall.memory.{index}")
}
