//! The operand stack. One instruction can push a thousand values, so opaque ones are only counted.

use super::values::Value;

#[derive(Default)]
pub(super) struct Stack {
    height: u64,
    entries: Vec<Entry>,
}

struct Entry {
    /// How many operands lie below it.
    below: u64,
    value: Value,
    /// The delayed weight of it and all below.
    delayed: f64,
}

impl Stack {
    pub(super) fn height(&self) -> u64 {
        self.height
    }

    /// The [delayed](super::values::Values::delayed) weight of all operands.
    pub(super) fn delayed(&self) -> f64 {
        self.entries.last().map_or(0.0, |entry| entry.delayed)
    }

    pub(super) fn push(&mut self, value: Value, delayed: f64) {
        self.entries.push(Entry { below: self.height, value, delayed: self.delayed() + delayed });
        self.height += 1;
    }

    /// Pushes opaque values or pops any, and returns those that it has popped and knows.
    pub(super) fn resize(&mut self, height: u64) -> Vec<Value> {
        self.height = height;
        let kept = self.entries.iter().rposition(|it| it.below < height).map_or(0, |it| it + 1);
        self.entries.drain(kept..).map(|entry| entry.value).collect()
    }
}
