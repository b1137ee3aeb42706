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
pub(crate) struct Types(FuncValidator<ValidatorResources>);

impl Types {
    pub(crate) fn step(&mut self, operator: &Operator<'_>) -> Result<()> {
        // The offset is only for errors, of which a valid body has none. It cannot be 0.
        self.0.op(1, operator).or_invalid()
    }

    /// The operands of the innermost block, topmost first. It must be reachable.
    pub(crate) fn operands(&self) -> impl Iterator<Item = ValType> {
        let floor = self.0.get_control_frame(0).map_or(0, |frame| frame.height);
        (0..self.0.operand_stack_height() as usize - floor).map(|depth| {
            self.0.get_operand_type(depth).flatten().expect("reachable code has known types")
        })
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
