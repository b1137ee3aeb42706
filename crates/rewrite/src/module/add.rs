//! Adds types, tags, tables and functions.

use wasm_encoder::{
    ConstExpr, ElementSection, Elements, Encode, RefType, SectionId, TableType, TagKind,
    TagSection, TagType, TypeSection, ValType,
};
use wasmparser::{BinaryReader, Payload, TypeSectionReader};

use super::{Draft, Entries, Module, len};
use crate::error::{OrInvalid, Result};
use crate::reserved;

impl Module {
    pub(crate) fn add_type(&mut self, params: &[ValType], results: &[ValType]) -> Result<u32> {
        let mut types = TypeSection::new();
        types.ty().function(params.iter().copied(), results.iter().copied());
        let entries = Entries::of_section(&types)?;
        let contents = entries.contents();
        let reader = TypeSectionReader::new(BinaryReader::new(&contents, 0)).or_invalid()?;
        self.read_declarations(Payload::TypeSection(reader))?;
        self.append(SectionId::Type).extend(entries.bytes);
        Ok(len(&self.types) - 1)
    }

    pub(crate) fn add_tag(&mut self, func_type_idx: u32) -> Result<u32> {
        let mut tags = TagSection::new();
        tags.tag(TagType { kind: TagKind::Exception, func_type_idx });
        self.append(SectionId::Tag).extend(Entries::of_section(&tags)?.bytes);
        self.tags.push(func_type_idx);
        Ok(len(&self.tags) - 1)
    }

    /// Adds a table that holds these functions.
    pub(crate) fn add_function_table(&mut self, functions: &[u32]) -> Result<u32> {
        let (table, size) = (len(&self.tables), len(functions).into());
        let element_type = RefType::FUNCREF;
        TableType { element_type, table64: false, minimum: size, maximum: None, shared: false }
            .encode(self.append(SectionId::Table));
        self.tables.push(wasmparser::RefType::FUNCREF);
        let mut segments = ElementSection::new();
        segments.active(
            Some(table),
            &ConstExpr::i32_const(0),
            Elements::Functions(functions.into()),
        );
        self.append(SectionId::Element).extend(Entries::of_section(&segments)?.bytes);
        Ok(table)
    }

    /// Adds a function, which backtraces show as `thinwall.NAME`. `write` supplies
    /// all of its code but the last `end`.
    pub(crate) fn add_function(
        &mut self,
        name: &str,
        ty: u32,
        write: impl FnOnce(&mut Draft),
    ) -> u32 {
        let function = len(&self.functions);
        let params = self.signature(ty).expect("a body has a function type").params();
        let mut draft = Draft::new(function, len(params));
        write(&mut draft);
        draft.sink().end();
        ty.encode(self.append(SectionId::Function));
        self.functions.push(ty);
        self.bodies.push(draft.finish());
        self.function_names.insert(function, format!("{}.{name}", reserved::MODULE));
        function
    }
}
