//! Changes references to functions: to make room for imports, or to stand in for them.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::mem;

use wasm_encoder::reencode::{self, Reencode};
use wasm_encoder::{ElementSection, Encode, ExportSection, GlobalSection, SectionId, TableSection};
use wasmparser::{BinaryReader, Operator, SectionLimited};

use super::{Edit, Module};
use crate::error::Result;

struct Renumber<F>(F);

impl<F: FnMut(u32) -> u32> Reencode for Renumber<F> {
    type Error = Infallible;

    fn function_index(&mut self, function: u32) -> Result<u32, reencode::Error> {
        Ok(self.0(function))
    }
}

impl Module {
    /// Adds `by` to the index of every function whose index is at least `from`.
    pub(super) fn shift_functions(&mut self, from: u32, by: u32) -> Result<()> {
        let shift = |function| if function < from { function } else { function + by };
        self.deliver = self.deliver.map(shift);
        self.function_names = mem::take(&mut self.function_names)
            .into_iter()
            .map(|(index, name)| (shift(index), name))
            .collect();
        self.redirect(|_| true, shift)
    }

    /// Replaces each reference to a function with one to `target(function)`, in the
    /// bodies that `selected` accepts and everywhere outside the code.
    pub(crate) fn redirect(
        &mut self,
        selected: impl Fn(u32) -> bool,
        mut target: impl FnMut(u32) -> u32,
    ) -> Result<()> {
        let mut renumber = Renumber(&mut target);
        self.reencode(SectionId::Table, TableSection::new(), |to, from| {
            renumber.parse_table_section(to, SectionLimited::new(from)?)
        })?;
        self.reencode(SectionId::Global, GlobalSection::new(), |to, from| {
            renumber.parse_global_section(to, SectionLimited::new(from)?)
        })?;
        self.reencode(SectionId::Export, ExportSection::new(), |to, from| {
            renumber.parse_export_section(to, SectionLimited::new(from)?)
        })?;
        self.reencode(SectionId::Element, ElementSection::new(), |to, from| {
            renumber.parse_element_section(to, SectionLimited::new(from)?)
        })?;

        self.start = self.start.map(&mut target);
        self.edit_code(selected, |operator, code| {
            match *operator {
                Operator::Call { function_index } => code.call(target(function_index)),
                Operator::ReturnCall { function_index } => code.return_call(target(function_index)),
                Operator::RefFunc { function_index } => code.ref_func(target(function_index)),
                _ => return Edit::Keep,
            };
            Edit::Replace
        })
    }

    /// The functions that an element segment or a table's initial value mentions.
    pub(crate) fn table_functions(&mut self) -> Result<BTreeSet<u32>> {
        let mut functions = BTreeSet::new();
        let mut collect = Renumber(|function| {
            functions.insert(function);
            function
        });
        self.reencode(SectionId::Table, TableSection::new(), |to, from| {
            collect.parse_table_section(to, SectionLimited::new(from)?)
        })?;
        self.reencode(SectionId::Element, ElementSection::new(), |to, from| {
            collect.parse_element_section(to, SectionLimited::new(from)?)
        })?;
        Ok(functions)
    }

    fn reencode<S: Encode>(
        &mut self,
        id: SectionId,
        mut section: S,
        fill: impl FnOnce(&mut S, BinaryReader<'_>) -> Result<(), reencode::Error>,
    ) -> Result<()> {
        self.rewrite_section(id, |entries| fill(&mut section, entries).map(|()| section))
    }
}
