//! Takes a validated module apart.

use wasmparser::{
    CompositeInnerType, ExternalKind, KnownCustom, Name, NameSectionReader, Parser, Payload,
    ProducersSectionReader, TypeRef,
};

use super::{Entries, Module};
use crate::error::{OrInvalid, Result};
use crate::reserved::KEPT_SECTIONS;
use crate::validate::check_name;

impl Module {
    pub(crate) fn parse(wasm: &[u8]) -> Result<Self> {
        let mut module = Self::default();
        for payload in Parser::new(0).parse_all(wasm) {
            match payload.or_invalid()? {
                Payload::StartSection { func, .. } => module.start = Some(func),
                Payload::CodeSectionStart { .. } => {}
                Payload::CodeSectionEntry(body) => module.bodies.push(body.as_bytes().to_vec()),
                // A malformed custom section does not make a module invalid.
                Payload::CustomSection(section) => match section.as_known() {
                    KnownCustom::Name(names) => _ = module.read_names(names),
                    KnownCustom::Producers(fields) => module.has_rust |= names_rust(fields),
                    _ => {
                        if let Some(name) = KEPT_SECTIONS.iter().find(|it| **it == section.name()) {
                            module.custom.entry(name).or_insert_with(|| section.data().into());
                        }
                    }
                },
                payload => {
                    if let Some((id, range)) = payload.as_section() {
                        module.sections.insert(id, Entries::of_contents(&wasm[range])?);
                    }
                    module.read_declarations(payload)?;
                }
            }
        }
        let functions = module.functions.len();
        module.function_names.retain(|index, _| (*index as usize) < functions);
        Ok(module)
    }

    pub(super) fn read_declarations(&mut self, payload: Payload<'_>) -> Result<()> {
        match payload {
            Payload::TypeSection(groups) => {
                for group in groups {
                    for ty in group.or_invalid()?.into_types() {
                        self.types.push(match ty.composite_type.inner {
                            CompositeInnerType::Func(ty) => Some(ty),
                            _ => None,
                        });
                    }
                }
            }
            Payload::ImportSection(imports) => {
                for import in imports.into_imports() {
                    let import = import.or_invalid()?;
                    check_name(import.module)?;
                    match import.ty {
                        TypeRef::Func(ty) | TypeRef::FuncExact(ty) => {
                            self.functions.push(ty);
                            self.imported_functions
                                .push((import.module.into(), import.name.into()));
                        }
                        TypeRef::Memory(ty) => {
                            self.memories.push(ty);
                            self.imported_memories += 1;
                        }
                        TypeRef::Global(ty) => self.globals.push(ty),
                        TypeRef::Table(ty) => {
                            self.tables.push(ty.element_type);
                            self.shares_table = true;
                        }
                        TypeRef::Tag(ty) => self.tags.push(ty.func_type_idx),
                    }
                }
            }
            Payload::FunctionSection(functions) => {
                for ty in functions {
                    self.functions.push(ty.or_invalid()?);
                }
            }
            Payload::TableSection(tables) => {
                for table in tables {
                    self.tables.push(table.or_invalid()?.ty.element_type);
                }
            }
            Payload::MemorySection(memories) => {
                for ty in memories {
                    self.memories.push(ty.or_invalid()?);
                }
            }
            Payload::TagSection(tags) => {
                for ty in tags {
                    self.tags.push(ty.or_invalid()?.func_type_idx);
                }
            }
            Payload::GlobalSection(globals) => {
                for global in globals {
                    self.globals.push(global.or_invalid()?.ty);
                }
            }
            Payload::ExportSection(exports) => {
                for export in exports {
                    let export = export.or_invalid()?;
                    self.shares_table |= export.kind == ExternalKind::Table && export.index == 0;
                    if export.kind == ExternalKind::Global {
                        self.global_names.insert(export.name.into(), export.index);
                    }
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn read_names(&mut self, names: NameSectionReader<'_>) -> wasmparser::Result<()> {
        for subsection in names {
            match subsection? {
                Name::Module { name, .. } => self.name = Some(name.into()),
                Name::Function(map) => {
                    for naming in map {
                        let naming = naming?;
                        self.function_names.insert(naming.index, naming.name.into());
                    }
                }
                Name::Global(map) => {
                    for naming in map {
                        let naming = naming?;
                        self.global_names.insert(naming.name.into(), naming.index);
                    }
                }
                _ => {}
            }
        }
        Ok(())
    }
}

fn names_rust(producers: ProducersSectionReader<'_>) -> bool {
    let values = producers.into_iter().flatten().flat_map(|field| field.values);
    values.flatten().any(|value| matches!(value.name, "Rust" | "rustc"))
}
