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
/// Import: `(sp) -> (kind, handler, signo, info, context, new_sp, mask: i64)`.
/// It traps if the guest was stopped, and clears the [flag](SIGNAL_FLAG) otherwise.
/// `kind` is the number of arguments for the handler, 1 or 3, or 0 if none is to run.
pub const SIGNAL_BEGIN: &str = "signal_begin";
/// Import: `(context, mask: i64)`, called when a handler has returned.
pub const SIGNAL_END: &str = "signal_end";
/// Import: the first memory of a guest that can start threads.
pub const SHARED_MEMORY: &str = "shared_memory";
/// Import, never called: `() -> i32`. It keeps a module whose data segments were
/// taken out from being instantiated without them.
pub const NEEDS_IMAGE: &str = "instantiate through `Prepared::link`";

/// Export: the start function, which the host must call first.
pub const START: &str = thinwall_abi::START_EXPORT;
/// Export: `(i32)`, the module's last function. It does nothing, but for the test of the stack
/// limit that Wasmtime puts at its entry, by which a guest is stopped.
pub const CHECK: &str = "thinwall.check";
/// Export: a memory of four bytes. Once they are not zero the guest calls [`DELIVER`].
pub const SIGNAL_FLAG: &str = "thinwall.signal_flag";
/// Export: the global that points into the guest's shadow stack.
pub const STACK_POINTER: &str = "thinwall.stack_pointer";
/// Export: `()`, which runs handlers until [`SIGNAL_BEGIN`] has no more.
pub const DELIVER: &str = "thinwall.deliver";
/// Export, never called. It marks a module for which the handler 1 is `SIG_IGN`, as Rust's
/// `libc` has it, and not a slot of the table.
pub const RUST_SIG_IGN: &str = "thinwall.rust_sig_ign";
/// Export: `(slot, tid, arg)`, which calls that slot of the first table with `(tid, arg)`.
pub const THREAD: &str = "thinwall.thread";

/// Export: the one memory of a module that exports [`SYSTEM_DATA`].
pub const FUNCTION_MEMORY: &str = "thinwall.function_memory";

/// The export of its own by which a pure function is known.
pub const SYSTEM_DATA: &str = "__dandelion_system_data";

/// The module and the name of wasi-threads' one import: `(arg) -> i32`.
pub const WASI_THREAD_SPAWN: (&str, &str) = ("wasi", "thread-spawn");
/// The export of its own at which a thread of such a guest starts: `(tid, arg)`.
pub const WASI_THREAD_START: &str = "wasi_thread_start";

/// The result by which a syscall asks to be made again once handlers have run.
/// Only a guest that exports [`DELIVER`] understands it.
pub const RESTART: i64 = -512;

pub use thinwall_abi::component::WORLD_SECTION;

/// Custom section: what a snapshot needs besides the state in the module itself.
pub const SNAPSHOT_SECTION: &str = "thinwall.snapshot";
/// Custom section: what the [marks](crate::lines::Marks) in the code stand for.
pub const MARKS_SECTION: &str = "thinwall.marks";
/// The custom sections that a module can bring for the host. The passes drop all others.
pub const KEPT_SECTIONS: [&str; 3] = [WORLD_SECTION, SNAPSHOT_SECTION, MARKS_SECTION];
/// Custom section: why the module's state cannot be captured, as text.
pub const NO_SNAPSHOT_SECTION: &str = "thinwall.no_snapshot";
/// Custom section: the module's [lines](crate::lines).
pub const LINES_SECTION: &str = "thinwall.lines";

/// Export: a table with each function that a reference can name, if a reference can be stored.
pub const FUNCTIONS: &str = "thinwall.functions";

/// The module from which a Wasm layer imports its accessors.
pub const ACCESSORS: &str = "guest";
/// Export of a Wasm layer: the table that it calls its accessors through. The
/// name is not a reserved one, because the layer may go on to be clamped.
pub const LAYER_TABLE: &str = thinwall_abi::LAYER_TABLE_EXPORT;
/// The module and the name of the memory that a Wasm layer imports, if it is for threads. They are
/// not reserved ones either.
pub const LAYER_MEMORY: (&str, &str) = ("layer", "memory");
/// Export of a Wasm layer: a global that it passes to the host as a last argument.
pub const LAYER_TOKEN: &str = "instance token";

/// Export: the memory with this index, if the guest waits on it or if it can be captured.
pub fn memory(index: u32) -> String {
    format!("thinwall.memory.{index}")
}

/// Export: one of the tables that the module's code changes, counting only those.
pub fn table(number: u32) -> String {
    format!("thinwall.table.{number}")
}

/// Export: a function that returns one group of the globals that the module's code changes.
pub fn get_globals(group: u32) -> String {
    format!("thinwall.get_globals.{group}")
}

/// Export: the function that takes what [`get_globals`] returns, and sets them.
pub fn set_globals(group: u32) -> String {
    format!("thinwall.set_globals.{group}")
}
