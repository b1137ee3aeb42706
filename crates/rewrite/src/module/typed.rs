//! The types on the operand stack, for a pass that must move operands.

use std::collections::HashMap;

use wasmparser::{
    FuncValidator, FuncValidatorAllocations, Operator, Parser, ValType, ValidPayload, Validator,
    ValidatorResources,
};

use super::Module;
use crate::error::{OrInvalid, Result};
use crate::validate::FEATURES;

/// Follows one body, an instruction at a time.
#[derive(Clone)]
pub(crate) struct Types(FuncValidator<ValidatorResources>);

impl Types {
    pub(crate) fn step(&mut self, operator: &Operator<'_>) -> Result<()> {
        // The offset is only for errors, of which a valid body has none. It cannot be 0.
        self.0.op(1, operator).or_invalid()
    }

    /// The operands of the innermost block, topmost first. It must be reachable.
    pub(crate) fn operands(&self) -> impl Iterator<Item = ValType> {
        (self.floor()..self.height())
            .rev()
            .map(|position| self.operand(position).expect("reachable code has known types"))
    }

    /// How many operands there are, with those of the outer blocks.
    pub(crate) fn height(&self) -> usize {
        self.0.operand_stack_height() as usize
    }

    /// How many of them belong to the outer blocks.
    pub(crate) fn floor(&self) -> usize {
        self.0.get_control_frame(0).map_or(0, |frame| frame.height)
    }

    /// The type of the operand that has this many beneath it. Unreachable code may have none.
    pub(crate) fn operand(&self, position: usize) -> Option<ValType> {
        self.0.get_operand_type(self.height() - 1 - position).flatten()
    }

    /// Whether no branch has ended the innermost block's code.
    pub(crate) fn is_reachable(&self) -> bool {
        self.0.get_control_frame(0).is_some_and(|frame| !frame.unreachable)
    }

    /// How many operands an instruction would take here.
    pub(crate) fn taken_by(&mut self, operator: &Operator<'_>) -> usize {
        operator.operator_arity(&self.0.visitor(1)).map_or(0, |(taken, _)| taken as usize)
    }

    /// Parameters first.
    pub(crate) fn locals(&self) -> impl Iterator<Item = ValType> {
        (0..self.0.len_locals()).filter_map(|local| self.0.get_local_type(local))
    }
}

impl Module {
    /// The state at the start of each selected function.
    pub(crate) fn types_in(&self, selected: impl Fn(u32) -> bool) -> Result<HashMap<u32, Types>> {
        let wasm = self.encode();
        let mut validator = Validator::new_with_features(FEATURES);
        let mut types = HashMap::new();
        for payload in Parser::new(0).parse_all(&wasm) {
            if let ValidPayload::Func(function, body) =
                validator.payload(&payload.or_invalid()?).or_invalid()?
                && selected(function.index)
            {
                let mut function = function.into_validator(FuncValidatorAllocations::default());
                function.read_locals(&mut body.get_binary_reader()).or_invalid()?;
                types.insert(function.index(), Types(function));
            }
        }
        Ok(types)
    }
}
