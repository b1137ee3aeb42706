//! Rewrites whole bodies, for a pass that must look ahead or add locals.

use wasm_encoder::{Encode, InstructionSink, ValType};
use wasmparser::Operator;

use super::{Entries, Module, len, read_body};
use crate::error::{OrInvalid, Result};

/// An instruction of the body that is being replaced.
pub(crate) struct Original<'a> {
    pub(crate) operator: Operator<'a>,
    pub(crate) bytes: &'a [u8],
}

impl<'a> Original<'a> {
    /// Splits a body into the declarations of its locals, and its instructions.
    pub(crate) fn all(body: &'a [u8]) -> Result<(&'a [u8], Vec<Self>)> {
        let mut operators = read_body(body).get_operators_reader().or_invalid()?;
        let (locals, mut originals) = (&body[..operators.original_position()], Vec::new());
        while !operators.eof() {
            let (operator, start) = operators.read_with_offset().or_invalid()?;
            originals.push(Self { operator, bytes: &body[start..operators.original_position()] });
        }
        Ok((locals, originals))
    }
}

/// The body that replaces it. It starts with the same locals and no code.
pub(crate) struct Draft {
    pub(crate) function: u32,
    locals: Entries,
    next_local: u32,
    /// The first index and the type of each run of the original's locals.
    runs: Vec<(u32, wasmparser::ValType)>,
    pub(crate) code: Vec<u8>,
}

impl Draft {
    pub(super) fn new(function: u32, params: u32) -> Self {
        let (locals, runs) = (Entries::default(), Vec::new());
        Self { function, locals, next_local: params, runs, code: Vec::new() }
    }

    pub(super) fn finish(self) -> Vec<u8> {
        [self.locals.contents(), self.code].concat()
    }

    /// The type of one of the original's locals, or of a parameter.
    pub(crate) fn local_type(&self, local: u32) -> wasmparser::ValType {
        self.runs[self.runs.partition_point(|&(first, _)| first <= local) - 1].1
    }

    pub(crate) fn add_local(&mut self, ty: ValType) -> u32 {
        self.locals.count += 1;
        1_u32.encode(&mut self.locals.bytes);
        ty.encode(&mut self.locals.bytes);
        self.next_local += 1;
        self.next_local - 1
    }

    pub(crate) fn sink(&mut self) -> InstructionSink<'_> {
        InstructionSink::new(&mut self.code)
    }
}

impl Module {
    /// Replaces each selected body with what `write` makes of its instructions.
    pub(crate) fn redraft(
        &mut self,
        selected: impl Fn(u32) -> bool,
        mut write: impl FnMut(&[Original<'_>], &mut Draft) -> Result<()>,
    ) -> Result<()> {
        for (function, position) in self.defined_functions().zip(0..self.bodies.len()) {
            if !selected(function) {
                continue;
            }
            let body = &self.bodies[position];
            let ty = self.function_type(function).expect("a body has a function type");
            let mut next_local = len(ty.params());
            let mut runs: Vec<_> = (0..).zip(ty.params().iter().copied()).collect();
            for run in read_body(body).get_locals_reader().or_invalid()? {
                let (count, ty) = run.or_invalid()?;
                runs.push((next_local, ty));
                next_local += count;
            }

            let (locals, originals) = Original::all(body)?;
            let locals = Entries::of_contents(locals)?;
            let mut draft = Draft { function, locals, next_local, runs, code: Vec::new() };
            write(&originals, &mut draft)?;
            self.bodies[position] = draft.finish();
        }
        Ok(())
    }
}
