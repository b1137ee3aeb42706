//! Finds each `try`'s handlers, which follow its body, and where each `delegate` leads.

use std::collections::BTreeMap;
use std::mem;

use wasm_encoder::BlockType;
use wasmparser::Operator;

/// The body of a function, a `try` or a `try_table`. A function's scopes are numbered in order of
/// their starts, so its own is 0.
pub(super) struct Scope {
    pub(super) ty: wasmparser::BlockType,
    /// Those of a `try`.
    pub(super) handlers: Vec<Handler>,
    /// The scope to whose landing its exceptions go, if they would not get there by themselves.
    pub(super) delegate: Option<usize>,
    /// The type of its landing's block, if it needs one.
    pub(super) landing: Option<BlockType>,
    /// For a `try`, the innermost scope around it.
    around: Option<usize>,
}

/// A `catch` or a `catch_all`.
pub(super) struct Handler {
    pub(super) tag: Option<u32>,
    pub(super) is_rethrown: bool,
    /// The type of the block that ends where it starts.
    pub(super) block: BlockType,
}

/// Is shown every instruction of a module. It leaves the types of added blocks empty.
#[derive(Default)]
pub(super) struct Survey {
    /// The scopes of each function that has a `try`.
    functions: BTreeMap<u32, Vec<Scope>>,
    scopes: Vec<Scope>,
    open: Vec<Label>,
}

#[derive(Clone, Copy)]
struct Label {
    /// The innermost scope around the code that is directly in this block.
    scope: usize,
    /// The `try` whose latest handler that code belongs to.
    handling: Option<usize>,
}

impl Survey {
    pub(super) fn step(&mut self, function: u32, operator: &Operator<'_>) {
        if self.open.is_empty() {
            self.open_scope(wasmparser::BlockType::Empty, None);
        }
        let scope = self.label(0).scope;
        match *operator {
            Operator::Block { .. } | Operator::Loop { .. } | Operator::If { .. } => {
                self.open.push(Label { scope, handling: None });
            }
            Operator::TryTable { ref try_table } => self.open_scope(try_table.ty, None),
            Operator::Try { blockty } => self.open_scope(blockty, Some(scope)),
            Operator::Catch { tag_index } => self.start_handler(Some(tag_index)),
            Operator::CatchAll => self.start_handler(None),
            Operator::Rethrow { relative_depth } => {
                let handling = self.label(relative_depth).handling;
                let handler = handling.and_then(|it| self.scopes[it].handlers.last_mut());
                handler.expect("`rethrow` names a handler").is_rethrown = true;
            }
            Operator::Delegate { relative_depth } => {
                self.open.pop();
                self.scopes[scope].delegate = Some(self.label(relative_depth).scope);
            }
            Operator::End => {
                self.open.pop();
                if self.open.is_empty() {
                    self.end_function(function);
                }
            }
            _ => {}
        }
    }

    pub(super) fn finish(self) -> BTreeMap<u32, Vec<Scope>> {
        self.functions
    }

    fn label(&self, depth: u32) -> Label {
        self.open[self.open.len() - 1 - depth as usize]
    }

    fn open_scope(&mut self, ty: wasmparser::BlockType, around: Option<usize>) {
        self.open.push(Label { scope: self.scopes.len(), handling: None });
        self.scopes.push(Scope { ty, handlers: Vec::new(), delegate: None, landing: None, around });
    }

    fn start_handler(&mut self, tag: Option<u32>) {
        let label = self.open.last_mut().expect("a `try` is open");
        let scope = &mut self.scopes[*label.handling.get_or_insert(label.scope)];
        scope.handlers.push(Handler { tag, is_rethrown: false, block: BlockType::Empty });
        // What a handler throws is not for its own `try`.
        label.scope = scope.around.expect("only a `try` has handlers");
    }

    fn end_function(&mut self, function: u32) {
        let mut scopes = mem::take(&mut self.scopes);
        if scopes.iter().any(|scope| scope.around.is_some()) {
            resolve_delegates(&mut scopes);
            self.functions.insert(function, scopes);
        }
    }
}

/// Follows each chain of delegates to its end, and drops those that skip no handler.
fn resolve_delegates(scopes: &mut [Scope]) {
    // For each scope, the first that does more with its exceptions than pass them on.
    let mut receivers: Vec<usize> = Vec::with_capacity(scopes.len());
    for index in 0..scopes.len() {
        let scope = &mut scopes[index];
        let Some(around) = scope.around.filter(|_| scope.handlers.is_empty()) else {
            receivers.push(index);
            continue;
        };
        let receiver = receivers[scope.delegate.take().unwrap_or(around)];
        if receiver != receivers[around] {
            scope.delegate = Some(receiver);
            scopes[receiver].landing = Some(BlockType::Empty);
        }
        receivers.push(receiver);
    }
}
