//! The types of a module's items. Nothing here is validated, so any index can be out of range.

use wasmparser::{
    CompositeInnerType, FuncType, Payload, RefType, Result, StorageType, SubType, TableType,
    TypeRef, ValType,
};

#[derive(Default)]
pub(super) struct Declarations {
    pub(super) types: Vec<SubType>,
    /// The type index of each.
    pub(super) functions: Vec<u32>,
    pub(super) tags: Vec<u32>,
    pub(super) tables: Vec<TableType>,
    pub(super) imported_tables: usize,
    globals: Vec<ValType>,
}

impl Declarations {
    pub(super) fn read(&mut self, payload: &Payload<'_>) -> Result<()> {
        match payload {
            Payload::TypeSection(groups) => {
                for group in groups.clone() {
                    self.types.extend(group?.into_types());
                }
            }
            Payload::ImportSection(imports) => {
                for import in imports.clone().into_imports() {
                    match import?.ty {
                        TypeRef::Func(ty) | TypeRef::FuncExact(ty) => self.functions.push(ty),
                        TypeRef::Table(ty) => self.tables.push(ty),
                        TypeRef::Global(ty) => self.globals.push(ty.content_type),
                        TypeRef::Tag(ty) => self.tags.push(ty.func_type_idx),
                        TypeRef::Memory(_) => {}
                    }
                }
                self.imported_tables = self.tables.len();
            }
            Payload::FunctionSection(functions) => {
                for ty in functions.clone() {
                    self.functions.push(ty?);
                }
            }
            Payload::TableSection(tables) => {
                for table in tables.clone() {
                    self.tables.push(table?.ty);
                }
            }
            Payload::TagSection(tags) => {
                for tag in tags.clone() {
                    self.tags.push(tag?.func_type_idx);
                }
            }
            Payload::GlobalSection(globals) => {
                for global in globals.clone() {
                    self.globals.push(global?.ty.content_type);
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn composite(&self, ty: u32) -> Option<&CompositeInnerType> {
        Some(&self.types.get(ty as usize)?.composite_type.inner)
    }

    pub(super) fn signature(&self, ty: u32) -> Option<&FuncType> {
        match self.composite(ty)? {
            CompositeInnerType::Func(ty) => Some(ty),
            _ => None,
        }
    }

    pub(super) fn function_type(&self, function: u32) -> Option<&FuncType> {
        self.signature(*self.functions.get(function as usize)?)
    }

    pub(super) fn fields(&self, ty: u32) -> usize {
        match self.composite(ty) {
            Some(CompositeInnerType::Struct(ty)) => ty.fields.len(),
            _ => 0,
        }
    }

    /// Whether a struct's field, or any element of an array, is a reference.
    pub(super) fn field_is_reference(&self, ty: u32, field: u32) -> bool {
        let field = match self.composite(ty) {
            Some(CompositeInnerType::Struct(ty)) => ty.fields.get(field as usize),
            Some(CompositeInnerType::Array(ty)) => Some(&ty.0),
            _ => None,
        };
        field.is_some_and(|field| matches!(field.element_type, StorageType::Val(ValType::Ref(_))))
    }

    pub(super) fn global_is_reference(&self, global: u32) -> bool {
        matches!(self.globals.get(global as usize), Some(&ValType::Ref(ty)) if ty != RefType::FUNCREF)
    }

    /// Whether a table may hold references that the garbage collector counts.
    pub(super) fn table_is_collected(&self, table: u32) -> bool {
        self.tables
            .get(table as usize)
            .is_some_and(|ty| ty.element_type.nullable() != RefType::FUNCREF)
    }
}
