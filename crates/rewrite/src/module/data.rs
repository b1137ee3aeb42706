//! Access to a section's bytes, for a pass that reads its entries itself.

use wasm_encoder::SectionId;

use super::{Entries, Module};
use crate::error::Result;

impl Module {
    /// The count and the entries.
    pub(crate) fn section_contents(&self, id: SectionId) -> Option<Vec<u8>> {
        self.sections.get(&id.into()).map(Entries::contents)
    }

    pub(crate) fn has_section(&self, id: SectionId) -> bool {
        self.sections.contains_key(&id.into())
    }

    pub(crate) fn replace_section(&mut self, id: SectionId, contents: &[u8]) -> Result<()> {
        self.sections.insert(id.into(), Entries::of_contents(contents)?);
        Ok(())
    }
}
