//! What each local holds, and how far through its function it may be live.
//!
//! A local is live from its first write if that precedes each read on every path, and otherwise
//! from the function's entry. It stays live to its last read, or to the end of a loop around that.

use wasmparser::ValType;

use super::flow::{Flow, Position, Scope};
use super::values::Value;

/// No valid function has more.
const MOST: u32 = 50_000;

#[derive(Default)]
pub(super) struct Local {
    pub(super) is_reference: bool,
    pub(super) start: Position,
    /// While this is open, the first write precedes every read.
    first_scope: Option<Scope>,
    pub(super) last_write: Position,
    last_read: Option<Position>,
    /// The outermost loop around the last read that does not contain `start`.
    live_through: Option<Scope>,
    pub(super) writes: Vec<Write>,
    /// Those of the writes that may still hold, the latest last.
    holding: Vec<usize>,
    /// When a path last merged in on which it has another value.
    merged: usize,
}

pub(super) struct Write {
    pub(super) value: Value,
    pub(super) at: Position,
    scope: Scope,
    overwritten: Option<Position>,
    pub(super) reads: f64,
    /// Whether it is read after paths have merged, so that each of those passes it on.
    pub(super) is_merged: bool,
}

impl Local {
    pub(super) fn read(&mut self, index: u32, flow: &Flow) -> Value {
        if !self.first_scope.is_some_and(|scope| flow.is_open(scope)) {
            (self.first_scope, self.start) = (None, Position::default());
        }
        self.live_through = flow.loop_after(self.start.instructions).map(|(scope, _)| scope);
        self.last_read = Some(flow.here);
        self.forget_ended(flow, true);
        let merged = Value::of_local(index, self.merged);
        let Some(write) = self.holding.last().map(|&last| &mut self.writes[last]) else {
            return merged;
        };
        write.reads += 1.0;
        write.is_merged |= write.at.instructions <= self.merged;
        // The other path may never get here, and the value is then the same as before.
        if write.is_merged { merged.or(write.value) } else { write.value }
    }

    pub(super) fn write(&mut self, value: Value, flow: &Flow) {
        let (at, scope) = (flow.here, flow.dominated());
        if self.writes.is_empty() && self.last_read.is_none() {
            (self.first_scope, self.start) = (Some(scope), at);
        }
        self.forget_ended(flow, false);
        if let Some(last) = self.holding.pop_if(|last| self.writes[*last].scope == scope) {
            self.writes[last].overwritten = Some(at);
        }
        self.holding.push(self.writes.len());
        self.writes.push(Write {
            value,
            at,
            scope,
            overwritten: None,
            reads: 0.0,
            is_merged: false,
        });
        self.last_write = at;
    }

    fn forget_ended(&mut self, flow: &Flow, is_read: bool) {
        while let Some(last) = self.holding.pop_if(|last| !flow.is_open(self.writes[*last].scope)) {
            self.writes[last].is_merged |= is_read;
            self.merged = flow.end_of(self.writes[last].scope).instructions;
        }
    }

    /// Where it is live for the last time.
    pub(super) fn end(&self, flow: &Flow) -> Position {
        self.live_through.map(|it| flow.end_of(it)).or(self.last_read).unwrap_or(self.start)
    }
}

impl Write {
    /// Up to where the local holds this very value.
    pub(super) fn end(&self, flow: &Flow) -> Position {
        self.overwritten.unwrap_or_else(|| flow.end_of(self.scope))
    }
}

/// Those that a function uses. It can declare 50,000 in a few bytes, so no others cost time here.
#[derive(Default)]
pub(super) struct Locals {
    /// For each local, its place in `used`. An entry is stale unless that one points back.
    places: Vec<usize>,
    used: Vec<(u32, Local)>,
    /// For each run of declared locals, the index after it and their type.
    runs: Vec<(u32, ValType)>,
}

impl Locals {
    pub(super) fn declare(&mut self, count: u32, ty: ValType) {
        let before = self.runs.last().map_or(0, |&(end, _)| end);
        self.runs.push((before.saturating_add(count), ty));
    }

    pub(super) fn get(&mut self, index: u32) -> &mut Local {
        let index = index.min(MOST);
        if self.places.len() <= index as usize {
            self.places.resize(index as usize + 1, 0);
        }
        let place = &mut self.places[index as usize];
        if self.used.get(*place).is_none_or(|&(other, _)| other != index) {
            let run = self.runs.get(self.runs.partition_point(|&(end, _)| end <= index));
            let is_reference = matches!(run, Some((_, ValType::Ref(_))));
            *place = self.used.len();
            self.used.push((index, Local { is_reference, ..Local::default() }));
        }
        &mut self.used[*place].1
    }

    /// Leaves this ready for another function.
    pub(super) fn take(&mut self) -> impl Iterator<Item = Local> {
        self.runs.clear();
        self.used.drain(..).map(|(_, local)| local)
    }
}
