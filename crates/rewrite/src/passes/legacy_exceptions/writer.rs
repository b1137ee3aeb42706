//! Writes a function again, with the standard instructions.

use wasm_encoder::{Catch, ValType};
use wasmparser::Operator;

use super::scopes::{Handler, Scope};
use crate::error::{Error, Result};
use crate::module::{Draft, Labels, Original};

/// An open block of the original, or its function.
#[derive(Clone, Copy)]
enum Open<'a> {
    Block,
    Body(&'a Scope),
    Handler {
        /// The handlers of the same `try` that follow.
        later: &'a [Handler],
        /// The local that holds its exception, if that is rethrown.
        exception: Option<u32>,
    },
}

struct Writer<'a> {
    scopes: &'a [Scope],
    draft: &'a mut Draft,
    labels: Labels,
    open: Vec<Open<'a>>,
    /// For each scope that has started, the label that its landing has or would have.
    landings: Vec<u32>,
    /// Locals for exceptions, which no open handler uses.
    free_locals: Vec<u32>,
}

pub(super) fn write(scopes: &[Scope], body: &[Original<'_>], draft: &mut Draft) -> Result<()> {
    let mut writer = Writer {
        scopes,
        draft,
        labels: Labels::default(),
        open: Vec::new(),
        landings: Vec::new(),
        free_locals: Vec::new(),
    };
    writer.labels.enter();
    writer.start_body();
    body.iter().try_for_each(|original| writer.instruction(original))
}

impl<'a> Writer<'a> {
    fn instruction(&mut self, original: &Original<'_>) -> Result<()> {
        match original.operator {
            Operator::Block { .. } | Operator::Loop { .. } | Operator::If { .. } => {
                self.labels.copy(original, self.draft)?;
                self.open.push(Open::Block);
            }
            Operator::TryTable { .. } => {
                self.labels.copy(original, self.draft)?;
                self.start_body();
            }
            Operator::Try { .. } => {
                self.start_try()?;
                self.start_body();
            }
            Operator::Catch { .. } | Operator::CatchAll => {
                let handlers = self.end_sequence();
                self.start_handler(handlers);
            }
            Operator::Rethrow { relative_depth } => {
                let target = self.open[self.open.len() - 1 - relative_depth as usize];
                let Open::Handler { exception: Some(local), .. } = target else {
                    unreachable!("the survey has seen this `rethrow`");
                };
                self.draft.sink().local_get(local).throw_ref();
            }
            Operator::End | Operator::Delegate { .. } => {
                self.end_sequence();
                self.draft.sink().end();
                self.labels.leave();
            }
            _ => self.labels.copy(original, self.draft)?,
        }
        Ok(())
    }

    fn next_scope(&self) -> &'a Scope {
        &self.scopes[self.landings.len()]
    }

    fn start_try(&mut self) -> Result<()> {
        let scope = self.next_scope();
        let ty = scope.ty.try_into().map_err(Error::invalid)?;
        let mut code = self.draft.sink();
        match scope.delegate {
            Some(receiver) => {
                let label = self.labels.depth_of(self.landings[receiver]);
                code.try_table(ty, [Catch::AllRef { label }])
            }
            None => code.block(ty),
        };
        self.labels.enter();
        if !scope.handlers.is_empty() {
            for handler in scope.handlers.iter().rev() {
                code.block(handler.block);
                self.labels.add(1);
            }
            let catches: Vec<_> = (0..).zip(&scope.handlers).map(catch).collect();
            code.try_table(ty, catches);
            self.labels.add(1);
        }
        Ok(())
    }

    fn start_body(&mut self) {
        let scope = self.next_scope();
        self.open.push(Open::Body(scope));
        self.landings.push(self.labels.next());
        if let Some(ty) = scope.landing {
            self.draft.sink().block(ty);
            self.labels.add(1);
        }
    }

    /// Starts the first of the handlers that a `try` has left. Each still has its block open.
    fn start_handler(&mut self, handlers: &'a [Handler]) {
        let (handler, later) = handlers.split_first().expect("the survey has seen this handler");
        let to_try = u32::try_from(handlers.len()).expect("validation bounds a body");
        self.draft.sink().br(to_try).end();
        self.labels.remove(1);
        let exception = handler.is_rethrown.then(|| {
            let local = self.free_locals.pop();
            let local = local.unwrap_or_else(|| self.draft.add_local(ValType::EXNREF));
            self.draft.sink().local_set(local);
            local
        });
        self.open.push(Open::Handler { later, exception });
    }

    /// Ends the innermost body or handler, but not its label. Returns the handlers that follow.
    fn end_sequence(&mut self) -> &'a [Handler] {
        match self.open.pop().expect("the last `end` closes the function") {
            Open::Block => &[],
            Open::Body(scope) => {
                if scope.landing.is_some() {
                    self.draft.sink().br(1).end().throw_ref();
                    self.labels.remove(1);
                }
                if !scope.handlers.is_empty() {
                    self.draft.sink().end();
                    self.labels.remove(1);
                }
                &scope.handlers
            }
            Open::Handler { later, exception } => {
                self.free_locals.extend(exception);
                later
            }
        }
    }
}

fn catch((label, handler): (u32, &Handler)) -> Catch {
    match (handler.tag, handler.is_rethrown) {
        (Some(tag), false) => Catch::One { tag, label },
        (Some(tag), true) => Catch::OneRef { tag, label },
        (None, false) => Catch::All { label },
        (None, true) => Catch::AllRef { label },
    }
}
