//! Access to a section's bytes, for a pass that reads its entries itself.

use std::collections::HashSet;

use wasm_encoder::{Encode, SectionId, reencode};
use wasmparser::{BinaryReader, Export, ExportSectionReader, ExternalKind};

use super::{Entries, Module};
use crate::error::{Error, OrInvalid, Result};

impl Module {
    /// The count and the entries.
    pub(crate) fn section_contents(&self, id: SectionId) -> Option<Vec<u8>> {
        self.sections.get(&id.into()).map(Entries::contents)
    }

    /// What `select` makes of each export.
    fn exports<T>(&self, select: impl Fn(Export<'_>) -> Option<T>) -> Result<Vec<T>> {
        let Some(contents) = self.section_contents(SectionId::Export) else {
            return Ok(Vec::new());
        };
        let exports = ExportSectionReader::new(BinaryReader::new(&contents, 0)).or_invalid()?;
        Ok(exports.into_iter().flatten().filter_map(select).collect())
    }

    /// The kind and the index of the export with this name.
    pub(crate) fn export(&self, name: &str) -> Result<Option<(ExternalKind, u32)>> {
        Ok(self.exports(|it| (it.name == name).then_some((it.kind, it.index)))?.pop())
    }

    pub(crate) fn exported_functions(&self) -> Result<HashSet<u32>> {
        let functions = self.exports(|it| (it.kind == ExternalKind::Func).then_some(it.index));
        functions.map(HashSet::from_iter)
    }

    pub(crate) fn exported_function(&self, name: &str) -> Result<Option<u32>> {
        Ok(self
            .export(name)?
            .and_then(|(kind, index)| (kind == ExternalKind::Func).then_some(index)))
    }

    pub(crate) fn has_section(&self, id: SectionId) -> bool {
        self.sections.contains_key(&id.into())
    }

    /// Replaces a section with what `write` makes of its entries.
    pub(crate) fn rewrite_section<S: Encode>(
        &mut self,
        id: SectionId,
        write: impl FnOnce(BinaryReader<'_>) -> Result<S, reencode::Error>,
    ) -> Result<()> {
        let contents = self.section_contents(id).unwrap_or_else(|| Entries::default().contents());
        let section = write(BinaryReader::new(&contents, 0)).map_err(Error::invalid)?;
        let entries = Entries::of_section(&section)?;
        if entries.count > 0 || self.has_section(id) {
            self.sections.insert(id.into(), entries);
        }
        Ok(())
    }

    pub(crate) fn replace_section(&mut self, id: SectionId, contents: &[u8]) -> Result<()> {
        self.sections.insert(id.into(), Entries::of_contents(contents)?);
        Ok(())
    }
}
