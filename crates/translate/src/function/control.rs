//! Blocks and branches, as Rust's labelled blocks and loops.

use std::collections::BTreeMap;

use wasmparser::{BlockType, BrTable, ValType};

use super::Translator;
use crate::error::{Result, refuse};
use crate::syntax::{push_line, tuple, type_name};

#[derive(Clone, PartialEq)]
pub(super) enum Kind {
    Function,
    Block,
    /// With the variables for its parameters.
    Loop(Vec<String>),
    /// With its parameters, which the `else` gets too.
    If(Vec<String>),
    Else,
}

/// An open block. Its label is `'b` and its index among the open ones.
pub(super) struct Frame {
    kind: Kind,
    /// The height of the stack below its parameters.
    height: usize,
    /// The variables that get its results.
    results: Vec<String>,
    /// How deeply its contents are nested in Rust, where an `if` also needs a block for its label.
    nesting: usize,
}

impl Frame {
    pub(super) const FUNCTION: Self =
        Self { kind: Kind::Function, height: 0, results: Vec::new(), nesting: 0 };
}

fn assign(variables: &[String], values: &[String]) -> String {
    variables.iter().zip(values).map(|(to, value)| format!("{to} = {value}; ")).collect()
}

impl Translator<'_> {
    /// Declares a variable for each type.
    fn declare(&mut self, types: &[ValType]) -> Vec<String> {
        let declare = |ty: &ValType| {
            let variable = self.operands.variable();
            if self.operands.has_let(std::slice::from_ref(&variable), type_name(*ty)) {
                push_line!(self.operands.source, "let mut {variable}: {};", type_name(*ty));
            }
            variable
        };
        types.iter().map(declare).collect()
    }

    /// Opens a block of the given kind, whose list is filled in here.
    pub(super) fn open(&mut self, mut kind: Kind, ty: BlockType) -> Result<()> {
        let module = self.module;
        let (params, results) = match &ty {
            BlockType::Empty => (&[][..], &[][..]),
            BlockType::Type(ty) => (&[][..], std::slice::from_ref(ty)),
            BlockType::FuncType(index) => {
                (module.types[*index as usize].params(), module.types[*index as usize].results())
            }
        };
        let (label, results) = (self.frames.len(), self.declare(results));
        let mut nesting = self.frames[label - 1].nesting + 1;
        match &mut kind {
            Kind::Loop(variables) => {
                let values = self.operands.peek(params.len());
                *variables = self.declare(params);
                let start = format!("{}'b{label}: loop {{", assign(variables, &values));
                self.operands.statement(params.len(), |_| start);
                variables.iter().for_each(|it| self.operands.fold(0, |_| it.clone()));
            }
            Kind::If(values) => {
                self.operands.open_if(&format!("'b{label}: {{ "));
                *values = self.operands.peek(params.len());
                nesting += 1;
            }
            _ => self.operands.statement(0, |_| format!("'b{label}: {{")),
        }
        if nesting > self.dialect.deepest() {
            refuse!(
                "function {} nests more than {} blocks, which is too deep for rustc",
                self.index,
                self.dialect.deepest()
            );
        }
        let height = self.operands.height() - params.len();
        self.frames.push(Frame { kind, height, results, nesting });
        Ok(())
    }

    /// Ends the code of the innermost block, which gives its results if its end can be reached.
    fn fall_through(&mut self) -> Frame {
        let frame = self.frames.pop().expect("a block is open");
        if self.skipped.take().is_none() {
            let values = self.operands.peek(frame.results.len());
            self.operands.source += &assign(&frame.results, &values);
            if let Kind::Loop(_) = frame.kind {
                push_line!(self.operands.source, "break 'b{};", self.frames.len());
            }
        }
        self.operands.truncate(frame.height);
        frame
    }

    pub(super) fn otherwise(&mut self) {
        let frame = self.fall_through();
        let Kind::If(params) = &frame.kind else { unreachable!("`else` follows `if`") };
        push_line!(self.operands.source, "}} else {{");
        params.iter().for_each(|param| self.operands.push_settled(param.clone()));
        self.frames.push(Frame { kind: Kind::Else, ..frame });
    }

    pub(super) fn close(&mut self) {
        match self.frames.last().expect("a block is open") {
            Frame { kind: Kind::Function, .. } if self.skipped.is_some() => return,
            Frame { kind: Kind::Function, .. } => return self.branch(0),
            Frame { kind: Kind::If(_), .. } => self.otherwise(),
            _ => {}
        }
        let frame = self.fall_through();
        push_line!(self.operands.source, "{}", if frame.kind == Kind::Else { "} }" } else { "}" });
        frame.results.into_iter().for_each(|result| self.operands.push_settled(result));
    }

    /// The statements that take a branch. This settles the stack.
    fn jump(&mut self, depth: u32) -> String {
        let label = self.frames.len() - 1 - depth as usize;
        let (variables, keyword) = match &self.frames[label] {
            Frame { kind: Kind::Function, .. } => {
                let count = self.module.function_type(self.index).results().len();
                let results = tuple(self.operands.peek(count));
                return match self.dialect.is_package {
                    true => format!("return Ok({results});"),
                    false => format!("return {results};"),
                };
            }
            Frame { kind: Kind::Loop(params), .. } => (params, "continue"),
            Frame { results, .. } => (results, "break"),
        };
        format!("{}{keyword} 'b{label};", assign(variables, &self.operands.peek(variables.len())))
    }

    pub(super) fn branch(&mut self, depth: u32) {
        let jump = self.jump(depth);
        self.operands.statement(0, |_| jump);
        self.skipped = Some(0);
    }

    pub(super) fn branch_if(&mut self, depth: u32) {
        self.operands.open_if("");
        let jump = self.jump(depth);
        push_line!(self.operands.source, "{jump} }}");
    }

    pub(super) fn branch_table(&mut self, table: &BrTable<'_>) -> Result<()> {
        let mut cases = BTreeMap::<u32, Vec<String>>::new();
        for (case, depth) in table.targets().enumerate() {
            cases.entry(depth?).or_default().push(case.to_string());
        }
        cases.remove(&table.default());
        self.operands.statement(1, |index| format!("match {index} {{"));
        let arms = cases.into_iter().map(|(depth, cases)| (depth, cases.join(" | ")));
        for (depth, pattern) in arms.chain([(table.default(), "_".into())]) {
            let jump = self.jump(depth);
            push_line!(self.operands.source, "{pattern} => {{ {jump} }}");
        }
        push_line!(self.operands.source, "}}");
        self.skipped = Some(0);
        Ok(())
    }
}
