//! The operand stack, as expressions that have not been written yet.
//!
//! An expression may read what a later statement changes, and may trap. So before any statement,
//! those that are left on the stack are *settled*: evaluated in their order, into temporaries.

use std::{fmt, slice};

use crate::syntax::{list, push_line, tuple};

/// rustc recurses on expressions, so a deeper one is settled.
const DEEPEST: u8 = 24;

#[derive(Clone)]
pub(super) struct Operand {
    text: String,
    /// 0 for a constant, or a variable that is not assigned again.
    depth: u8,
    form: Form,
}

/// What an expression is. Parentheses are written only where they are needed: for each other pair,
/// rustc's lint copies the whole source, even if it is allowed.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Form {
    /// A name, a literal or a call.
    Atom,
    /// A number that an operator gives.
    Operation,
    /// A `bool`, which stands for an `i32`.
    Bool,
}

impl Operand {
    fn settled(text: String) -> Self {
        Self { text, depth: 0, form: Form::Atom }
    }

    /// Its value, to go beside an operator.
    pub(super) fn nested(&self) -> String {
        if self.form == Form::Atom { self.text.clone() } else { format!("({self})") }
    }

    /// A `bool` that says whether it is not zero.
    pub(super) fn test(&self) -> String {
        if self.form == Form::Bool { self.text.clone() } else { self.nested() + " != 0" }
    }
}

impl fmt::Display for Operand {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.form {
            Form::Bool => write!(f, "({}) as u32", self.text),
            _ => f.write_str(&self.text),
        }
    }
}

/// A function's statements so far, and its operand stack.
#[derive(Default)]
pub(super) struct Operands {
    pub(super) source: String,
    stack: Vec<Operand>,
    /// This many at the bottom of the stack are known to be settled.
    settled: usize,
    variables: usize,
    /// How many more `let`s may be written.
    lets: usize,
    /// The variables for which none was left, with their types.
    hoisted: Vec<(String, &'static str)>,
}

impl Operands {
    pub(super) fn new(lets: usize) -> Self {
        Self { lets, ..Self::default() }
    }

    /// Whether these new variables get a `let`. Otherwise [`hoisted`](Self::hoisted) declares them.
    pub(super) fn has_let(&mut self, variables: &[String], ty: &'static str) -> bool {
        if self.lets == 0 {
            self.hoisted.extend(variables.iter().map(|variable| (variable.clone(), ty)));
            return false;
        }
        self.lets -= 1;
        true
    }

    /// Declarations for the start of the function, with many variables in each.
    pub(super) fn hoisted(&self) -> String {
        let declare = |group: &[(String, &str)]| {
            let patterns = tuple(group.iter().map(|(variable, _)| format!("mut {variable}")));
            format!("let {patterns}: {};\n", tuple(group.iter().map(|(_, ty)| ty)))
        };
        self.hoisted.chunks(500).map(declare).collect()
    }

    /// About how many bytes of source there are, with the hoisted declarations.
    pub(super) fn written(&self) -> usize {
        self.source.len() + 16 * self.hoisted.len()
    }

    pub(super) fn height(&self) -> usize {
        self.stack.len()
    }

    /// A name that the function does not use yet.
    pub(super) fn variable(&mut self) -> String {
        self.variables += 1;
        format!("t{}", self.variables)
    }

    pub(super) fn push_settled(&mut self, text: String) {
        self.stack.push(Operand::settled(text));
    }

    /// Replaces the top `count` operands by the expression that `make` builds of their list.
    pub(super) fn fold(&mut self, count: usize, make: impl FnOnce(String) -> String) {
        self.fold_each(count, |operands| (make(list(operands)), Form::Atom));
    }

    /// As [`fold`](Self::fold). `make` gets each operand, and also says what it builds.
    pub(super) fn fold_each(
        &mut self,
        count: usize,
        make: impl FnOnce(&[Operand]) -> (String, Form),
    ) {
        let operands = self.pop(count);
        let (text, form) = make(&operands);
        let depth = 1 + operands.iter().map(|operand| operand.depth).max().unwrap_or(0);
        self.stack.push(Operand { text, depth, form });
        if depth == DEEPEST {
            self.settle();
        }
    }

    /// Takes the top `count` operands, and writes the statement that `make` builds of their list.
    pub(super) fn statement(&mut self, count: usize, make: impl FnOnce(String) -> String) {
        let operands = list(self.pop(count));
        self.settle();
        push_line!(self.source, "{}", make(operands));
    }

    /// Takes the top operand, and writes `before` and the start of an `if` that tests it.
    pub(super) fn open_if(&mut self, before: &str) {
        let test = self.pop(1)[0].test();
        self.statement(0, |_| format!("{before}if {test} {{"));
    }

    /// As [`statement`](Self::statement), for an expression with effects. Its results are pushed.
    pub(super) fn effect(
        &mut self,
        count: usize,
        results: usize,
        make: impl FnOnce(String) -> String,
    ) {
        let variables = Vec::from_iter((0..results).map(|_| self.variable()));
        let keyword = if results > 0 && self.has_let(&variables, "_") { "let " } else { "" };
        self.statement(count, |operands| match results {
            0 => format!("{};", make(operands)),
            _ => format!("{keyword}{} = {};", tuple(&variables), make(operands)),
        });
        variables.into_iter().for_each(|variable| self.push_settled(variable));
    }

    /// Settles the stack, and returns copies of the top `count` operands.
    pub(super) fn peek(&mut self, count: usize) -> Vec<String> {
        self.settle();
        self.stack[self.stack.len() - count..].iter().map(Operand::to_string).collect()
    }

    /// Drops the operands above `height`, which must not have any effect.
    pub(super) fn truncate(&mut self, height: usize) {
        self.pop(self.stack.len() - height);
    }

    fn pop(&mut self, count: usize) -> Vec<Operand> {
        let operands = self.stack.split_off(self.stack.len() - count);
        self.settled = self.settled.min(self.stack.len());
        operands
    }

    pub(super) fn settle(&mut self) {
        for index in self.settled..self.stack.len() {
            if self.stack[index].depth > 0 {
                let text = self.variable();
                let keyword = if self.has_let(slice::from_ref(&text), "_") { "let " } else { "" };
                push_line!(self.source, "{keyword}{text} = {};", self.stack[index]);
                self.stack[index] = Operand::settled(text);
            }
        }
        self.settled = self.stack.len();
    }
}
