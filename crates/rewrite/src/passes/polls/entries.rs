//! Decides which functions need a poll at their entry: those that could otherwise
//! run for long without meeting one.

use wasmparser::Operator;

use crate::error::Result;
use crate::module::Module;

/// The most instructions that a function may run, with its callees, and still go
/// without a poll at its entry. Recursion is not the only way to run for ever
/// without a loop: sixty functions that each call the next twice will do.
const UNPOLLED: u64 = 10_000;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Entry {
    Polled,
    Unpolled,
    /// That of a syscall's wrapper, which has the one poll that it needs.
    Wrapper,
}

/// By function index.
pub(super) fn entries(module: &Module, deliver: u32) -> Result<Vec<Entry>> {
    let functions = survey(module)?;
    let entry = |(function, is_polled): (&Function, bool)| match is_polled {
        _ if function.callees.contains(&deliver) => Entry::Wrapper,
        true => Entry::Polled,
        false => Entry::Unpolled,
    };
    Ok(functions.iter().zip(polled_entries(&functions)).map(entry).collect())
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
