//! Makes room for new imports in the index space of functions.

use std::convert::Infallible;
use std::mem;

use wasm_encoder::reencode::{self, Reencode};
use wasm_encoder::{ElementSection, Encode, ExportSection, GlobalSection, SectionId, TableSection};
use wasmparser::{BinaryReader, Operator, SectionLimited};

use super::{Edit, Entries, Module, Site};
use crate::error::{Error, Result};

#[derive(Clone, Copy)]
struct Shift {
    from: u32,
    by: u32,
}

impl Shift {
    fn apply(self, function: u32) -> u32 {
        if function < self.from { function } else { function + self.by }
    }
}

impl Reencode for Shift {
    type Error = Infallible;

    fn function_index(&mut self, function: u32) -> Result<u32, reencode::Error> {
        Ok(self.apply(function))
    }
}

impl Module {
    /// Adds `by` to every reference to a function whose index is at least `from`.
    pub(super) fn renumber_functions(&mut self, from: u32, by: u32) -> Result<()> {
        let mut shift = Shift { from, by };
        self.reencode(SectionId::Table, TableSection::new(), |to, from| {
            shift.parse_table_section(to, SectionLimited::new(from)?)
        })?;
        self.reencode(SectionId::Global, GlobalSection::new(), |to, from| {
            shift.parse_global_section(to, SectionLimited::new(from)?)
        })?;
        self.reencode(SectionId::Export, ExportSection::new(), |to, from| {
            shift.parse_export_section(to, SectionLimited::new(from)?)
        })?;
        self.reencode(SectionId::Element, ElementSection::new(), |to, from| {
            shift.parse_element_section(to, SectionLimited::new(from)?)
        })?;

        self.start = self.start.map(|start| shift.apply(start));
        self.function_names = mem::take(&mut self.function_names)
            .into_iter()
            .map(|(index, name)| (shift.apply(index), name))
            .collect();

        self.edit_code(
            |_| true,
            |site, code| {
                let Site::Instruction(operator) = site else { return Edit::Keep };
                match *operator {
                    Operator::Call { function_index } => code.call(shift.apply(function_index)),
                    Operator::ReturnCall { function_index } => {
                        code.return_call(shift.apply(function_index))
                    }
                    Operator::RefFunc { function_index } => {
                        code.ref_func(shift.apply(function_index))
                    }
                    _ => return Edit::Keep,
                };
                Edit::Replace
            },
        )
    }

    fn reencode<S: Encode>(
        &mut self,
        id: SectionId,
        mut section: S,
        fill: impl FnOnce(&mut S, BinaryReader<'_>) -> Result<(), reencode::Error>,
    ) -> Result<()> {
        if let Some(entries) = self.sections.get_mut(&id.into()) {
            fill(&mut section, BinaryReader::new(&entries.contents(), 0))
                .map_err(Error::invalid)?;
            *entries = Entries::of_section(&section)?;
        }
        Ok(())
    }
}
