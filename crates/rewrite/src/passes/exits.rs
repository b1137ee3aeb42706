//! Finds where a function can end.
//!
//! A deep recursion meets all its checks on the way down. Without one at each exit, the way
//! back up would take its depth times the function's length, and nothing could stop it.

use wasmparser::Operator;

use crate::error::{OrInvalid, Result};
use crate::module::Original;

/// The positions, in order, of the instructions that need a check before them. Those that return
/// need none in a function that calls nothing, or unless `checks_returns`.
pub(super) fn exits(body: &[Original<'_>], checks_returns: bool) -> Result<Vec<usize>> {
    use Operator::*;

    let is_call = |it: &Original<'_>| {
        matches!(it.operator, Call { .. } | CallIndirect { .. } | CallRef { .. })
    };
    let (returns_count, mut depth, mut exits) =
        (checks_returns && body.iter().any(is_call), 0, Vec::new());
    for (at, original) in body.iter().enumerate() {
        let returns = match &original.operator {
            Block { .. } | Loop { .. } | If { .. } | TryTable { .. } => {
                depth += 1;
                false
            }
            End if depth > 0 => {
                depth -= 1;
                false
            }
            End | Return | ReturnCall { .. } | ReturnCallIndirect { .. } | ReturnCallRef { .. } => {
                true
            }
            Br { relative_depth }
            | BrIf { relative_depth }
            | BrOnNull { relative_depth }
            | BrOnNonNull { relative_depth }
            | BrOnCast { relative_depth, .. }
            | BrOnCastFail { relative_depth, .. } => *relative_depth == depth,
            BrTable { targets } => {
                targets
                    .targets()
                    .try_fold(targets.default(), |most, target| target.map(|it| it.max(most)))
                    .or_invalid()?
                    == depth
            }
            _ => false,
        };
        if returns && returns_count || matches!(original.operator, Throw { .. } | ThrowRef) {
            exits.push(at);
        }
    }
    Ok(exits)
}
