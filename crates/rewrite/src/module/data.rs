//! Access to a section's bytes, for a pass that reads its entries itself.

use wasm_encoder::SectionId;
use wasmparser::{BinaryReader, ExportSectionReader, ExternalKind};

use super::{Entries, Module};
use crate::error::{OrInvalid, Result};

impl Module {
    /// The count and the entries.
    pub(crate) fn section_contents(&self, id: SectionId) -> Option<Vec<u8>> {
        self.sections.get(&id.into()).map(Entries::contents)
    }

    /// The kind and the index of the export with this name.
    pub(crate) fn export(&self, name: &str) -> Result<Option<(ExternalKind, u32)>> {
        let Some(contents) = self.section_contents(SectionId::Export) else { return Ok(None) };
        let exports = ExportSectionReader::new(BinaryReader::new(&contents, 0));
        let mut exports = exports.or_invalid()?.into_iter().flatten();
        Ok(exports.find(|it| it.name == name).map(|it| (it.kind, it.index)))
    }

    pub(crate) fn exported_function(&self, name: &str) -> Result<Option<u32>> {
        Ok(self
            .export(name)?
            .and_then(|(kind, index)| (kind == ExternalKind::Func).then_some(index)))
    }

    pub(crate) fn has_section(&self, id: SectionId) -> bool {
        self.sections.contains_key(&id.into())
    }

    pub(crate) fn replace_section(&mut self, id: SectionId, contents: &[u8]) -> Result<()> {
        self.sections.insert(id.into(), Entries::of_contents(contents)?);
        Ok(())
    }
}
