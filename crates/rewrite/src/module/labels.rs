//! Keeps branches pointing where they did, for a pass that adds blocks.

use wasm_encoder::{Encode, Instruction};
use wasmparser::{Catch, Operator};

use super::{Draft, Original};
use crate::error::{Error, OrInvalid, Result};

/// The open labels of a draft, numbered from the outermost.
#[derive(Default)]
pub(crate) struct Labels {
    open: u32,
    /// Those that stand for the original's, the first for its function's.
    originals: Vec<u32>,
}

impl Labels {
    /// Notes that the pass has opened blocks of its own.
    pub(crate) fn add(&mut self, blocks: u32) {
        self.open += blocks;
    }

    /// Notes that the pass has closed blocks of its own.
    pub(crate) fn remove(&mut self, blocks: u32) {
        self.open -= blocks;
    }

    /// Notes the start of one of the original's blocks, or of its function.
    pub(crate) fn enter(&mut self) {
        self.originals.push(self.open);
        self.open += 1;
    }

    /// Notes the end of the innermost of those, and of the blocks that the pass has opened in it.
    pub(crate) fn leave(&mut self) {
        self.open = self.originals.pop().expect("a block is open");
    }

    /// The label that a block gets if it starts here.
    pub(crate) fn next(&self) -> u32 {
        self.open
    }

    /// The depth by which a branch reaches a label from here.
    pub(crate) fn depth_of(&self, label: u32) -> u32 {
        self.open - 1 - label
    }

    /// Writes an instruction of the original.
    pub(crate) fn copy(&mut self, original: &Original<'_>, draft: &mut Draft) -> Result<()> {
        match self.follow(&original.operator)? {
            Some(instruction) => instruction.encode(&mut draft.code),
            None => draft.code.extend_from_slice(original.bytes),
        }
        Ok(())
    }

    /// Takes note of an instruction, and returns what it becomes if it has labels.
    pub(crate) fn follow<'a>(
        &mut self,
        operator: &Operator<'a>,
    ) -> Result<Option<Instruction<'a>>> {
        let instruction = self.relabel(operator.clone())?;
        match operator {
            Operator::Block { .. } | Operator::Loop { .. } => self.enter(),
            Operator::If { .. } | Operator::TryTable { .. } => self.enter(),
            Operator::End => self.leave(),
            _ => {}
        }
        Ok(instruction)
    }

    fn relabel<'a>(&self, mut operator: Operator<'a>) -> Result<Option<Instruction<'a>>> {
        use self::Catch::*;
        use Operator::*;

        let moved =
            |depth: u32| self.depth_of(self.originals[self.originals.len() - 1 - depth as usize]);
        match &mut operator {
            Br { relative_depth }
            | BrIf { relative_depth }
            | BrOnNull { relative_depth }
            | BrOnNonNull { relative_depth }
            | BrOnCast { relative_depth, .. }
            | BrOnCastFail { relative_depth, .. } => *relative_depth = moved(*relative_depth),
            BrTable { targets } => {
                let depths = targets.targets().map(|depth| depth.map(moved).or_invalid());
                let depths = depths.collect::<Result<_>>()?;
                return Ok(Some(Instruction::BrTable(depths, moved(targets.default()))));
            }
            TryTable { try_table } => {
                for One { label, .. } | OneRef { label, .. } | All { label } | AllRef { label } in
                    &mut try_table.catches
                {
                    *label = moved(*label);
                }
            }
            _ => return Ok(None),
        }
        Instruction::try_from(operator).map(Some).map_err(Error::invalid)
    }
}
