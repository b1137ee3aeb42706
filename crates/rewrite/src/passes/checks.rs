//! Makes a running guest stoppable.
//!
//! Every function entry and loop header loads a flag and traps if it is set.
//! Code can only run on by looping or calling, so that covers recursion and
//! tail calls too. A bulk instruction can take seconds, so a check follows each, and
//! so can returning, so most [exits](super::exits) have one.
//!
//! Unlike an epoch check, this one has no call on its slow path, so it forces no
//! registers to be spilled. It still shows in a small loop, so that gets its body
//! twice for one check:
//!
//! ```text
//! block $done
//!   loop $again
//!     the check
//!     block $second
//!       the body, which branches to $second to repeat
//!       br $done
//!     end
//!     the body
//!   end
//! end
//! ```

use wasm_encoder::{BlockType, ExportKind, MemArg};
use wasmparser::{MemoryType, Operator};

use super::exits::exits;
use crate::error::{Error, Result};
use crate::module::{Draft, Labels, Module, Original};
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

/// The most instructions in a loop whose body is written twice.
const SMALL_LOOP: usize = 128;

/// The most instructions in a function that returns without a check.
const SMALL_FUNCTION: usize = 32;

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
    let check = |draft: &mut Draft| {
        draft.sink().i32_const(0).i32_atomic_load(flag).if_(BlockType::Empty).unreachable().end();
    };
    module.redraft(
        |_| true,
        |mut rest, draft| {
            let mut labels = Labels::default();
            labels.enter();
            check(draft);
            let (len, exits) = (rest.len(), exits(rest, rest.len() > SMALL_FUNCTION)?);
            while let Some(original) = rest.split_off_first() {
                if let Operator::Loop { blockty } = original.operator
                    && let Some(body) = small_body(blockty, rest)
                {
                    let ty = blockty.try_into().map_err(Error::invalid)?;
                    draft.sink().block(ty).loop_(ty);
                    check(draft);
                    write_twice(body, &mut labels, draft)?;
                    rest = &rest[body.len() + 1..];
                } else {
                    if exits.binary_search(&(len - rest.len() - 1)).is_ok() {
                        check(draft);
                    }
                    labels.copy(original, draft)?;
                    if is_checked(&original.operator) {
                        check(draft);
                    }
                }
            }
            Ok(())
        },
    )
}

/// The body of the loop that `rest` continues, without its `end`, if a check would
/// be a noticeable part of it.
fn small_body<'a, 'b>(
    ty: wasmparser::BlockType,
    rest: &'a [Original<'b>],
) -> Option<&'a [Original<'b>]> {
    use Operator::*;

    // A loop with parameters would need a new type, and compilers make none.
    if let wasmparser::BlockType::FuncType(_) = ty {
        return None;
    }
    let mut depth = 0;
    for (at, original) in rest.iter().enumerate().take(SMALL_LOOP + 1) {
        match &original.operator {
            End if depth == 0 => return Some(&rest[..at]),
            End => depth -= 1,
            Block { .. } | If { .. } => depth += 1,
            Call { .. } | CallIndirect { .. } | CallRef { .. } => break,
            // One of these can be any size.
            BrTable { .. } | TryTable { .. } => break,
            operator if is_checked(operator) => break,
            _ => {}
        }
    }
    None
}

/// Fills and closes the `block` and the `loop` that have just been opened.
fn write_twice(body: &[Original<'_>], labels: &mut Labels, draft: &mut Draft) -> Result<()> {
    let mut copy = |own_blocks, draft: &mut Draft| {
        labels.add(own_blocks);
        labels.enter();
        let copied = body.iter().try_for_each(|original| labels.copy(original, draft));
        labels.follow(&Operator::End)?;
        labels.remove(own_blocks);
        copied
    };
    draft.sink().block(BlockType::Empty);
    copy(2, draft)?;
    draft.sink().br(2).end();
    copy(1, draft)?;
    draft.sink().end().end();
    Ok(())
}
