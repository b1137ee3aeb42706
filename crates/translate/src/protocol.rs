// This file is also part of the generated source.

use core::cell::Cell;
use core::ffi::c_void;

/// The module of the stub's own imports.
pub const MODULE: &str = "thinwall-native";
/// Import: `(entry: i32)`. Prepares a call of one of the functions that the host can call.
pub const START: &str = "start";
/// Import: `(pages: i32, i64) -> (i32, i64...)`. Sets the first slot, and runs the call in a memory
/// of this size. Returns its next request, and the first [`CARRIED`] slots.
pub const RESUME: &str = "resume";
/// Import: `(slot: i32) -> i64`.
pub const GET: &str = "get";
/// Import: `(value: i64, slot: i32)`.
pub const PUT: &str = "put";
/// Export: the memory, if there is one.
pub const MEMORY: &str = "thinwall-native.memory";

/// As many slots as any function of WASI needs. Each further one costs a call of the host.
pub const CARRIED: u16 = 9;

/// Request: nothing more, since the function has returned.
pub const DONE: u32 = 0;
/// Request: `memory.grow`.
pub const GROW: u32 = 1;
/// Request: a call of the first imported function. The others follow.
pub const FIRST_IMPORT: u32 = 2;

/// The library's one export, `THINWALL_LIBRARY`.
///
/// It imports `thinwall_suspend(request: u32)`, `thinwall_trap(Trap) -> !`, and C's functions on
/// bytes, such as `memcpy`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Library {
    /// The bytes that an instance needs for its globals and its tables.
    pub context_size: usize,
    /// The most slots that a call uses, and at least [`CARRIED`].
    pub slots: usize,
    /// Whether a call can start while another waits for an import. That is so unless the module
    /// imports only WASI preview 1, since it makes all code a little slower.
    pub is_reentrant: bool,
    /// Calls one of those functions, on the stack that the link describes. `is_first` is set for an
    /// instance's first call.
    pub call: unsafe extern "C" fn(link: &Link, entry: u32, is_first: bool),
}

/// What the host shares with one instance's code.
#[repr(C)]
pub struct Link {
    /// Room for [`Library::context_size`] bytes, aligned as a `u128`. A call that waits for an
    /// import lends its own reference here.
    pub context: Cell<*mut c_void>,
    /// Room for [`Library::slots`]. Parameters and results take one each, and a vector two.
    pub slots: *const Cell<u64>,
    /// The memory's address, which is never null and never changes.
    pub base: *mut u8,
    /// The memory's size in bytes.
    pub size: Cell<usize>,
    /// The address below which the stack is full. Large frames still have room there.
    pub stack_limit: Cell<usize>,
}
