//! Makes a running guest stoppable.
//!
//! Every function entry and loop header loads a flag and traps if it is set.
//! Code can only run on by looping or calling, so that covers recursion and
//! tail calls too. A bulk instruction can take seconds, so a check follows each.
//!
//! Unlike an epoch check, this one has no call on its slow path, so it forces no
//! registers to be spilled.

use wasm_encoder::{BlockType, ExportKind, MemArg};
use wasmparser::{MemoryType, Operator};

use crate::error::Result;
use crate::module::{Edit, Module, Site};
use crate::reserved;

/// The flag has a memory to itself, so that no guest instruction can reach it.
/// With pages of one byte, that memory needs no address space of its own.
const FLAG_MEMORY: MemoryType = MemoryType {
    memory64: false,
    shared: false,
    initial: 4,
    maximum: Some(4),
    page_size_log2: Some(0),
};

/// Whether a check follows this instruction.
pub(super) fn is_checked(operator: &Operator<'_>) -> bool {
    use Operator::*;

    matches!(
        operator,
        Loop { .. }
            | MemoryFill { .. }
            | MemoryCopy { .. }
            | MemoryInit { .. }
            | TableFill { .. }
            | TableCopy { .. }
            | TableInit { .. }
            | TableGrow { .. }
            | ArrayNew { .. }
            | ArrayNewDefault { .. }
            | ArrayNewData { .. }
            | ArrayNewElem { .. }
            | ArrayFill { .. }
            | ArrayCopy { .. }
            | ArrayInitData { .. }
            | ArrayInitElem { .. }
    )
}

/// Adds the flag, and returns the immediate with which to load it. The load must
/// be atomic, or the compiler would hoist it out of a loop.
pub(super) fn add_flag(module: &mut Module) -> MemArg {
    let memory_index = module.add_memory(FLAG_MEMORY);
    module.add_export(reserved::STOP_FLAG, ExportKind::Memory, memory_index);
    MemArg { offset: 0, align: 2, memory_index }
}

pub(crate) fn checks(module: &mut Module) -> Result<()> {
    let flag = add_flag(module);
    module.edit_code(
        |_| true,
        |site, code| {
            if !matches!(site, Site::Instruction(operator) if !is_checked(operator)) {
                code.i32_const(0).i32_atomic_load(flag);
                code.if_(BlockType::Empty).unreachable().end();
            }
            Edit::Keep
        },
    )
}
