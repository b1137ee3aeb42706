//! What Cranelift's optimiser does with values, as far as that can multiply its work.
//!
//! It computes an expression once and keeps the result for later, and hoists it out of loops. Both
//! make values live where no local is. It also delays an expression until something with an effect
//! uses it, and then copies all of it into each arm that does.

use std::collections::HashMap;

use super::Cost;
use super::flow::{Flow, Position, Scope};

#[derive(Clone, Copy)]
pub(super) struct Value {
    /// The same for equal expressions.
    hash: u64,
    /// After how many of the function's instructions all its inputs are known.
    known: usize,
    /// Its place in [`Values::expressions`], if it is computed without an effect.
    expression: Option<usize>,
}

struct Expression {
    /// The weight of it and its operands, or 0 once it is used in its own basic block.
    delayed: f64,
    /// [`Values::computed`] before the first instruction of it that is delayed.
    first: f64,
    /// [`Position::instructions`] where it is computed.
    at: usize,
    operands: [Option<usize>; 3],
}

#[derive(Default)]
pub(super) struct Values {
    expressions: Vec<Expression>,
    /// The weight of all expressions so far.
    computed: f64,
    /// By hash: where each result is available, and the cost of keeping it up to its last use.
    results: HashMap<u64, (Scope, Cost)>,
    /// Each hoisted value's loop, and the start of that.
    hoisted: Vec<(Scope, Position)>,
    reused: Cost,
}

fn mix(hash: u64, word: u64) -> u64 {
    (hash.rotate_left(23) ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

/// The order of operands does not count, since the optimiser swaps them.
fn hash_of(instruction: &[u8], operands: &[Value]) -> u64 {
    let operands = operands.iter().fold(1_u64, |sum, it| sum.wrapping_add(it.hash));
    instruction.iter().fold(operands, |hash, &byte| mix(hash, byte.into()))
}

impl Value {
    /// One of which nothing is known.
    pub(super) fn opaque(flow: &Flow) -> Self {
        Self::of_local(u32::MAX, flow.here.instructions)
    }

    pub(super) fn constant(instruction: &[u8]) -> Self {
        Self { hash: hash_of(instruction, &[]), known: 0, expression: None }
    }

    /// What a local holds since the entry, or since paths have merged.
    pub(super) fn of_local(index: u32, known: usize) -> Self {
        Self { hash: mix(mix(2, index.into()), known as u64), known, expression: None }
    }

    /// This, unless it turns out to be `other`.
    pub(super) fn or(self, other: Self) -> Self {
        Self { expression: other.expression, ..self }
    }
}

impl Values {
    /// The result of an instruction without an effect.
    pub(super) fn compute(
        &mut self,
        instruction: &[u8],
        weight: f64,
        operands: &[Value],
        flow: &Flow,
    ) -> Value {
        let hash = hash_of(instruction, operands);
        let known = operands.iter().map(|it| it.known).max().unwrap_or(0);
        if !self.reuse(hash, flow) {
            self.hoisted.extend(flow.loop_after(known));
        }
        let operands = [0, 1, 2].map(|n| operands.get(n)?.expression);
        let (mut delayed, mut first) = (weight, self.computed);
        for operand in operands.iter().flatten().map(|&it| &self.expressions[it]) {
            if operand.delayed > 0.0 {
                (delayed, first) = (delayed + operand.delayed, first.min(operand.first));
            }
        }
        self.computed += weight;
        // Operands can share their own, which the sum counts twice.
        let (delayed, at) = (delayed.min(self.computed - first), flow.here.instructions);
        self.expressions.push(Expression { delayed, first, at, operands });
        Value { hash, known, expression: Some(self.expressions.len() - 1) }
    }

    /// The result of a load, which is not moved, and reused only until the next call.
    pub(super) fn load(&mut self, instruction: &[u8], operands: &[Value], flow: &Flow) -> Value {
        let hash = mix(hash_of(instruction, operands), flow.here.calls.to_bits());
        self.reuse(hash, flow);
        Value { hash, ..Value::opaque(flow) }
    }

    /// Returns whether the result was there already.
    fn reuse(&mut self, hash: u64, flow: &Flow) -> bool {
        match self.results.get_mut(&hash).filter(|(scope, _)| flow.is_open(*scope)) {
            Some((_, kept)) => {
                self.reused += flow.here.live - std::mem::replace(kept, flow.here.live);
                true
            }
            None => {
                self.results.insert(hash, (flow.dominated(), flow.here.live));
                false
            }
        }
    }

    /// Notes that something with an effect uses a value.
    pub(super) fn consume(&mut self, value: Value, flow: &Flow) {
        let mut pending = Vec::from_iter(value.expression);
        while let Some(next) = pending.pop() {
            let expression = &mut self.expressions[next];
            if expression.at > flow.last_split && expression.delayed > 0.0 {
                expression.delayed = 0.0;
                pending.extend(expression.operands.iter().flatten());
            }
        }
    }

    /// The weight of what has to be computed wherever the value is used.
    pub(super) fn delayed(&self, value: Value) -> f64 {
        value.expression.map_or(0.0, |it| self.expressions[it].delayed)
    }

    /// The cost of keeping all values that are reused or hoisted.
    pub(super) fn kept(&self, flow: &Flow) -> Cost {
        let through = |&(scope, start): &(Scope, Position)| flow.end_of(scope).live - start.live;
        self.hoisted.iter().map(through).fold(self.reused, |sum, cost| sum + cost)
    }
}
