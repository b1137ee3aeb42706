//! Changes to the functions that a module imports.

use wasm_encoder::{Encode, EntityType, SectionId, TypeSection, ValType};

use super::{Entries, Module, len};
use crate::error::{Error, Result};

impl Module {
    pub(crate) fn imports_only_functions(&self) -> bool {
        let all = self.sections.get(&SectionId::Import.into()).map_or(0, |imports| imports.count);
        all == len(&self.imported_functions)
    }

    fn add_type(&mut self, params: &[ValType], results: &[ValType]) -> Result<u32> {
        let mut types = TypeSection::new();
        types.ty().function(params.iter().copied(), results.iter().copied());
        self.append(SectionId::Type).extend(Entries::of_section(&types)?.bytes);
        self.types.push(None);
        Ok(len(&self.types) - 1)
    }

    fn append_import(&mut self, module: &str, name: &str, ty: u32) {
        let entry = self.append(SectionId::Import);
        module.encode(entry);
        name.encode(entry);
        EntityType::Function(ty).encode(entry);
    }

    /// Imports functions, given as name, parameters and result, and returns the
    /// index of the first. Every function with a body gets a new index.
    pub(crate) fn add_imports(
        &mut self,
        module: &str,
        imports: &[(&str, &[ValType], ValType)],
    ) -> Result<u32> {
        let first = len(&self.imported_functions);
        self.renumber_functions(first, len(imports))?;
        for &(name, params, result) in imports {
            let ty = self.add_type(params, &[result])?;
            self.append_import(module, name, ty);
            self.functions.insert(self.imported_functions.len(), ty);
            self.imported_functions.push((module.to_owned(), name.to_owned()));
        }
        Ok(first)
    }

    /// Gives the selected imports one more parameter. The module must
    /// [import only functions](Self::imports_only_functions).
    pub(crate) fn extend_imports(&mut self, selected: &[bool], param: ValType) -> Result<()> {
        let convert = |types: &[wasmparser::ValType]| -> Result<Vec<ValType>> {
            types.iter().map(|ty| ValType::try_from(*ty).map_err(Error::invalid)).collect()
        };
        self.sections.remove(&SectionId::Import.into());
        for (function, (module, name)) in (0..).zip(self.imported_functions.clone()) {
            if let Some(ty) = self.function_type(function).filter(|_| selected[function as usize]) {
                let (params, results) = (convert(ty.params())?, convert(ty.results())?);
                self.functions[function as usize] =
                    self.add_type(&[params, vec![param]].concat(), &results)?;
            }
            self.append_import(&module, &name, self.type_index(function));
        }
        Ok(())
    }
}
