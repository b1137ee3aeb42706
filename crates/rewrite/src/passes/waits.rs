//! Turns `memory.atomic.wait` and `notify` into host calls.
//!
//! Nothing can wake a thread that waits inside Wasmtime, short of knowing its
//! address. On a memory that is not shared the instructions never block, so
//! they stay as they are.

use std::collections::BTreeSet;

use wasm_encoder::ExportKind;
use wasm_encoder::ValType::{I32, I64};
use wasmparser::{MemArg, Operator};

use crate::error::Result;
use crate::module::{Edit, Import, Module};
use crate::reserved;

const IMPORTS: [Import<'_>; 3] = [
    (reserved::WAIT32, &[I32, I32, I64, I32, I32], &[I32]),
    (reserved::WAIT64, &[I32, I64, I64, I32, I32], &[I32]),
    (reserved::NOTIFY, &[I32, I32, I32, I32], &[I32]),
];

pub(crate) fn waits(module: &mut Module) -> Result<()> {
    let shared: Vec<bool> = module.memories.iter().map(|memory| memory.shared).collect();
    // The position in `IMPORTS` of the function that replaces an instruction.
    let replacement = |operator: &Operator<'_>| -> Option<(u32, MemArg)> {
        let (import, memarg) = match *operator {
            Operator::MemoryAtomicWait32 { memarg } => (0, memarg),
            Operator::MemoryAtomicWait64 { memarg } => (1, memarg),
            Operator::MemoryAtomicNotify { memarg } => (2, memarg),
            _ => return None,
        };
        shared[memarg.memory as usize].then_some((import, memarg))
    };
    if !shared.contains(&true) || !module.contains(|operator| replacement(operator).is_some())? {
        return Ok(());
    }

    let first = module.add_imports(reserved::MODULE, &IMPORTS)?;
    let mut memories = BTreeSet::new();
    module.edit_code(
        |_| true,
        |operator, code| {
            let Some((import, memarg)) = replacement(operator) else { return Edit::Keep };
            let offset = u32::try_from(memarg.offset).expect("memories have 32-bit addresses");
            memories.insert(memarg.memory);
            code.i32_const(offset.cast_signed());
            code.i32_const(memarg.memory.cast_signed());
            code.call(first + import);
            Edit::Replace
        },
    )?;
    for memory in memories {
        module.add_export(&reserved::memory(memory), ExportKind::Memory, memory);
    }
    Ok(())
}
