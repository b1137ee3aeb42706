//! Takes jumps around a guest's `catch_all`, which would take them for exceptions of its own.
//!
//! Such a `try_table` first catches jumps, by their tag. A function that calls no `setjmp`, as most
//! in C++ that have a destructor to run, needs no more than to throw them again:
//!
//! ```text
//! block
//!   the body
//!   return
//! end
//! throw the jump
//! ```

use wasm_encoder::{BlockType, Catch, Instruction};
use wasmparser::Operator;

use super::Support;
use crate::error::Result;
use crate::module::{Draft, Labels, Original};

pub(super) fn catches_all(operator: &Operator<'_>) -> bool {
    use wasmparser::Catch::{All, AllRef};

    let Operator::TryTable { try_table } = operator else { return false };
    try_table.catches.iter().any(|catch| matches!(catch, All { .. } | AllRef { .. }))
}

/// Writes an instruction of the original. If it [`catches_all`], jumps go to the label `caught`.
pub(super) fn copy(
    support: &Support,
    caught: u32,
    original: &Original<'_>,
    labels: &mut Labels,
    draft: &mut Draft,
) -> Result<()> {
    if !catches_all(&original.operator) {
        return labels.copy(original, draft);
    }
    let jumps = Catch::One { tag: support.tag, label: labels.depth_of(caught) };
    let Some(Instruction::TryTable(ty, catches)) = labels.follow(&original.operator)? else {
        unreachable!("only a `try_table` catches");
    };
    draft.sink().try_table(ty, [&[jumps], &*catches].concat());
    Ok(())
}

/// For a function that calls no `setjmp`.
pub(super) fn write(support: &Support, body: &[Original<'_>], draft: &mut Draft) -> Result<()> {
    let mut labels = Labels::default();
    labels.enter();
    let caught = labels.next();
    draft.sink().block(BlockType::FunctionType(support.caught));
    labels.add(1);
    let (_end, code) = body.split_last().expect("a body has an `end`");
    for original in code {
        copy(support, caught, original, &mut labels, draft)?;
    }
    draft.sink().return_().end().call(support.throw).unreachable().end();
    Ok(())
}
