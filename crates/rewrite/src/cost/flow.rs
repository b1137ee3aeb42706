//! Places in a function, and which of them lie on every path to the present one.

use std::collections::BTreeSet;

use super::Cost;

/// A place in a function, given by how much comes before it.
#[derive(Clone, Copy, Default)]
pub(super) struct Position {
    pub(super) instructions: usize,
    /// Cranelift's basic blocks, and the edges between them.
    pub(super) blocks: f64,
    pub(super) edges: f64,
    /// Blocks that only some paths reach, such as the arms of an `if`.
    pub(super) arms: f64,
    /// Places where the garbage collector can run.
    pub(super) calls: f64,
    /// What it costs to keep one value live from the entry to here.
    pub(super) live: Cost,
}

/// The body of a block, a loop or an arm of an `if`, by number.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Scope(usize);

#[derive(Default)]
pub(super) struct Flow {
    pub(super) here: Position,
    /// The instruction that has ended the last basic block.
    pub(super) last_split: usize,
    /// For each scope that has ended.
    ends: Vec<Option<Position>>,
    /// The open scopes whose end can be reached without passing here.
    skippable: BTreeSet<usize>,
    /// The open loops, with their starts.
    loops: Vec<(Scope, Position)>,
}

impl Flow {
    pub(super) fn enter(&mut self) -> Scope {
        self.ends.push(None);
        Scope(self.ends.len() - 1)
    }

    pub(super) fn enter_loop(&mut self) -> Scope {
        let scope = self.enter();
        self.loops.push((scope, self.here));
        scope
    }

    /// Notes that there is a path from here to the scope's end.
    pub(super) fn allow_skipping(&mut self, scope: Scope) {
        self.skippable.insert(scope.0);
    }

    pub(super) fn leave(&mut self, scope: Scope) {
        self.ends[scope.0] = Some(self.here);
        self.skippable.remove(&scope.0);
        self.loops.pop_if(|(innermost, _)| *innermost == scope);
    }

    /// The scope up to whose end every path passes here.
    pub(super) fn dominated(&self) -> Scope {
        Scope(self.skippable.last().copied().unwrap_or(0))
    }

    pub(super) fn is_open(&self, scope: Scope) -> bool {
        self.ends[scope.0].is_none()
    }

    /// Here, for one that is still open.
    pub(super) fn end_of(&self, scope: Scope) -> Position {
        self.ends[scope.0].unwrap_or(self.here)
    }

    pub(super) fn loop_depth(&self) -> f64 {
        self.loops.len() as f64
    }

    /// The outermost open loop that starts after this many instructions, and its start.
    pub(super) fn loop_after(&self, instructions: usize) -> Option<(Scope, Position)> {
        let before = self.loops.partition_point(|(_, start)| start.instructions <= instructions);
        self.loops.get(before).copied()
    }
}

impl Position {
    pub(super) fn min(self, other: Self) -> Self {
        if self.instructions <= other.instructions { self } else { other }
    }
}
