//! Changes to what a module imports.

use wasm_encoder::reencode::{Reencode, RoundtripReencoder};
use wasm_encoder::{Encode, EntityType, MemoryType, SectionId, ValType};
use wasmparser::{BinaryReader, FuncType, ImportSectionReader};

use super::{Module, len};
use crate::error::{Error, OrInvalid, Result};

/// The name, parameters and results of a function to import.
pub(crate) type Import<'a> = (&'a str, &'a [ValType], &'a [ValType]);

pub(crate) fn convert(types: &[wasmparser::ValType]) -> Result<Vec<ValType>> {
    types.iter().map(|ty| ValType::try_from(*ty).map_err(Error::invalid)).collect()
}

impl Module {
    pub(crate) fn imports_only_functions(&self) -> bool {
        let all = self.sections.get(&SectionId::Import.into()).map_or(0, |imports| imports.count);
        all == len(&self.imported_functions)
    }

    fn append_import(&mut self, module: &str, name: &str, ty: EntityType) {
        let entry = self.append(SectionId::Import);
        module.encode(entry);
        name.encode(entry);
        ty.encode(entry);
    }

    /// Imports the module's one memory instead of defining it.
    pub(crate) fn import_only_memory(&mut self, module: &str, name: &str) {
        self.append_import(module, name, MemoryType::from(self.memories[0]).into());
        self.imported_memories = 1;
        self.sections.remove(&SectionId::Memory.into());
    }

    /// The reverse, if the module imports nothing else.
    pub(crate) fn define_only_import_as_memory(&mut self) {
        let all = self.sections.get(&SectionId::Import.into()).map_or(0, |imports| imports.count);
        if (all, self.imported_memories) == (1, 1) {
            self.sections.remove(&SectionId::Import.into());
            self.define_first_memory();
        }
    }

    /// If the module has one memory, which is imported and shared, defines that instead. Returns
    /// whether it has done so.
    pub(crate) fn define_shared_memory(&mut self) -> Result<bool> {
        if self.imported_memories != 1 || !self.has_one_shared_memory() {
            return Ok(false);
        }
        self.edit_imports(|ty| (!matches!(ty, EntityType::Memory(_))).then_some(ty))?;
        self.define_first_memory();
        Ok(true)
    }

    pub(crate) fn has_one_shared_memory(&self) -> bool {
        matches!(self.memories[..], [memory] if memory.shared)
    }

    /// Defines the module's first memory, whose import has been removed.
    fn define_first_memory(&mut self) {
        self.imported_memories = 0;
        let ty = self.memories.remove(0);
        self.add_memory(ty);
    }

    /// Gives each import the type that `edit` returns for it, or removes it.
    fn edit_imports(
        &mut self,
        mut edit: impl FnMut(EntityType) -> Option<EntityType>,
    ) -> Result<()> {
        let contents = self.section_contents(SectionId::Import).unwrap_or_default();
        self.sections.remove(&SectionId::Import.into());
        let imports = ImportSectionReader::new(BinaryReader::new(&contents, 0)).or_invalid()?;
        for import in imports.into_imports() {
            let import = import.or_invalid()?;
            if let Some(ty) =
                edit(RoundtripReencoder.entity_type(import.ty).map_err(Error::invalid)?)
            {
                self.append_import(import.module, import.name, ty);
            }
        }
        Ok(())
    }

    /// Imports functions, and returns the index of the first. Every function with
    /// a body gets a new index.
    pub(crate) fn add_imports(&mut self, module: &str, imports: &[Import<'_>]) -> Result<u32> {
        let first = len(&self.imported_functions);
        self.shift_functions(first, len(imports))?;
        for &(name, params, results) in imports {
            let ty = self.add_type(params, results)?;
            self.append_import(module, name, EntityType::Function(ty));
            self.functions.insert(self.imported_functions.len(), ty);
            self.imported_functions.push((module.to_owned(), name.to_owned()));
        }
        Ok(first)
    }

    /// Gives these imported functions, which have no result, one of this type.
    pub(crate) fn add_import_results(&mut self, selected: &[u32], result: ValType) -> Result<()> {
        for &function in selected {
            let params = self.function_type(function).map_or(&[][..], FuncType::params);
            self.functions[function as usize] = self.add_type(&convert(params)?, &[result])?;
        }

        let mut types = self.functions.clone().into_iter();
        self.edit_imports(|mut ty| {
            if let EntityType::Function(index) | EntityType::FunctionExact(index) = &mut ty {
                *index = types.next()?;
            }
            Some(ty)
        })
    }

    /// Gives the selected imports one more parameter. The module must
    /// [import only functions](Self::imports_only_functions).
    pub(crate) fn extend_imports(&mut self, selected: &[bool], param: ValType) -> Result<()> {
        self.sections.remove(&SectionId::Import.into());
        for (function, (module, name)) in (0..).zip(self.imported_functions.clone()) {
            if let Some(ty) = self.function_type(function).filter(|_| selected[function as usize]) {
                let (params, results) = (convert(ty.params())?, convert(ty.results())?);
                self.functions[function as usize] =
                    self.add_type(&[params, vec![param]].concat(), &results)?;
            }
            self.append_import(&module, &name, EntityType::Function(self.type_index(function)));
        }
        Ok(())
    }
}
