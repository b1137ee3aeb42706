//! Makes a running guest notice signals.
//!
//! In a module that has [`deliver`](super::signals), polls take the place of the
//! [checks](super::checks): they load the same flag, and call `deliver` if it is
//! set. A call costs registers even where it is never made, so a function has a
//! poll at its entry only if it could otherwise run for long without meeting one.

use wasm_encoder::BlockType;
use wasmparser::Operator;

use super::checks::{add_flag, is_checked};
use crate::error::Result;
use crate::module::{Draft, Module};

/// The most instructions that a function may run, with its callees, and still go
/// without a poll at its entry. Recursion is not the only way to run for ever
/// without a loop: sixty functions that each call the next twice will do.
const UNPOLLED: u64 = 10_000;

pub(crate) fn polls(module: &mut Module, deliver: u32) -> Result<()> {
    let flag = add_flag(module);
    let poll = |draft: &mut Draft| {
        draft.sink().i32_const(0).i32_atomic_load(flag).if_(BlockType::Empty).call(deliver).end();
    };
    let functions = survey(module)?;
    let polled = polled_entries(&functions);
    module.redraft(
        |function| function != deliver,
        |body, draft| {
            let function = draft.function as usize;
            let is_wrapper = functions[function].callees.contains(&deliver);
            if polled[function] && !is_wrapper {
                poll(draft);
            }
            let mut due = None;
            for (at, original) in body.iter().enumerate() {
                if original.operator == (Operator::Call { function_index: deliver }) {
                    poll(draft);
                    continue;
                }
                draft.code.extend_from_slice(original.bytes);
                if is_checked(&original.operator) && !is_wrapper {
                    // A function that calls `setjmp` loops around a `try_table`, and
                    // only from inside that can a handler jump back into the function.
                    let next = |offset: usize| body.get(at + offset).map(|next| &next.operator);
                    let is_retry = matches!(
                        (&original.operator, next(1), next(2)),
                        (
                            Operator::Loop { .. },
                            Some(Operator::Block { .. }),
                            Some(Operator::TryTable { .. })
                        )
                    );
                    due = Some(if is_retry { at + 2 } else { at });
                }
                if due == Some(at) {
                    poll(draft);
                }
            }
            Ok(())
        },
    )
}

#[derive(Clone, Default)]
struct Function {
    instructions: u64,
    /// One for each direct call.
    callees: Vec<u32>,
    calls_indirectly: bool,
}

fn survey(module: &Module) -> Result<Vec<Function>> {
    use Operator::*;

    let mut functions = vec![Function::default(); module.defined_functions().end as usize];
    module.scan(|function, operator| {
        let function = &mut functions[function as usize];
        function.instructions += 1;
        match *operator {
            Call { function_index } | ReturnCall { function_index } => {
                function.callees.push(function_index);
            }
            CallIndirect { .. } | ReturnCallIndirect { .. } => function.calls_indirectly = true,
            CallRef { .. } | ReturnCallRef { .. } => function.calls_indirectly = true,
            _ => {}
        }
    })?;
    Ok(functions)
}

/// Walks the call graph depth first. Every cycle has a function that calls one
/// whose walk is unfinished, and that function gets a poll.
fn polled_entries(functions: &[Function]) -> Vec<bool> {
    let mut polled = vec![false; functions.len()];
    let mut seen = vec![false; functions.len()];
    // What a call adds to its caller's run without a poll. It starts out unbounded.
    let mut costs = vec![u64::MAX; functions.len()];
    let mut path = Vec::new();
    for root in 0..functions.len() {
        if !std::mem::replace(&mut seen[root], true) {
            path.push((root, functions[root].callees.iter()));
        }
        while let Some((index, unvisited)) = path.last_mut() {
            if let Some(&callee) = unvisited.find(|&&callee| !seen[callee as usize]) {
                seen[callee as usize] = true;
                path.push((callee as usize, functions[callee as usize].callees.iter()));
                continue;
            }
            let Function { instructions, callees, calls_indirectly } = &functions[*index];
            let costs_of_callees = callees.iter().map(|&callee| costs[callee as usize]);
            let cost = costs_of_callees.fold(*instructions, u64::saturating_add);
            polled[*index] = *calls_indirectly || cost > UNPOLLED;
            costs[*index] = if polled[*index] { 0 } else { cost };
            path.pop();
        }
    }
    polled
}
