//! Finds the floats that a loop would keep in registers, but for its poll.

use std::collections::HashMap;

use wasmparser::{Operator, ValType};

use crate::module::{Draft, Original};

/// As many as x86-64 has registers for.
const MOST_FLOATS: usize = 16;
/// How far out from a use to look, which keeps the search linear.
const MOST_NESTING: usize = 8;

/// For each loop that calls nothing, by its position: the float and vector locals
/// that it reads before it sets them. A guess, on which only speed depends.
pub(super) fn carried_floats(body: &[Original<'_>], draft: &Draft) -> HashMap<usize, Vec<u32>> {
    use Operator::*;

    let mut found = HashMap::new();
    let mut is_loop = Vec::new();
    let mut loops: Vec<(usize, Vec<u32>)> = Vec::new();
    let mut last_uses = HashMap::new();
    let mut last_call = None;
    for (at, Original { operator, .. }) in body.iter().enumerate() {
        match *operator {
            Block { .. } | If { .. } | TryTable { .. } => is_loop.push(false),
            Loop { .. } => {
                is_loop.push(true);
                loops.push((at, Vec::new()));
            }
            End if is_loop.pop() == Some(true) => {
                found.extend(loops.pop().filter(|&(start, _)| last_call < Some(start)));
            }
            Call { .. } | CallIndirect { .. } | CallRef { .. } => last_call = Some(at),
            LocalGet { local_index } | LocalSet { local_index } | LocalTee { local_index }
                if let ValType::F32 | ValType::F64 | ValType::V128 =
                    draft.local_type(local_index) =>
            {
                let last_use = last_uses.insert(local_index, at);
                for (start, floats) in loops.iter_mut().rev().take(MOST_NESTING) {
                    let is_first = last_use < Some(*start);
                    if is_first && matches!(operator, LocalGet { .. }) && floats.len() < MOST_FLOATS
                    {
                        floats.push(local_index);
                    }
                }
            }
            _ => {}
        }
    }
    found
}
