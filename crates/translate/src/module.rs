//! A module, read and found fit to translate.

use std::collections::{BTreeMap, HashMap};

use thinwall_rewrite::reserved::{KEPT_SECTIONS, SNAPSHOT_SECTION, WORLD_SECTION};
use wasmparser::{
    ConstExpr, Data, ElementItems, ElementKind, Export, ExternalKind, FuncType, FunctionBody,
    GlobalType, Import, MemoryType, Operator, Parser, Payload, TableType, TypeRef, ValType,
    Validator, WasmFeatures,
};

use crate::error::{Result, refuse};
use crate::protocol;

/// WebAssembly 2.0 without `externref`, which needs a collector.
const FEATURES: WasmFeatures = WasmFeatures::WASM2.difference(WasmFeatures::GC_TYPES);

/// The elements that all tables together may start with.
const MOST_ELEMENTS: u64 = 200_000;

/// A valid module that uses only what can be translated.
#[derive(Default)]
pub struct Module<'a> {
    /// Its size in bytes.
    pub(crate) len: usize,
    pub(crate) types: Vec<FuncType>,
    /// For each type, the index of the first that equals it.
    pub(crate) canonical: Vec<u32>,
    /// The type index of each function, imported ones first.
    pub(crate) functions: Vec<u32>,
    pub(crate) imports: Vec<Import<'a>>,
    pub(crate) bodies: Vec<FunctionBody<'a>>,
    pub(crate) tables: Vec<Table>,
    pub(crate) memory: Option<MemoryType>,
    pub(crate) memory_import: Option<Import<'a>>,
    /// Each with the instruction that gives its initial value.
    pub(crate) globals: Vec<(GlobalType, Operator<'a>)>,
    pub(crate) exports: Vec<Export<'a>>,
    pub(crate) start: Option<u32>,
    /// What `table.init` finds in each segment, which is nothing unless it is passive.
    pub(crate) elements: Vec<Vec<Option<u32>>>,
    pub(crate) data: Vec<Data<'a>>,
    /// The custom sections that a fused component or a snapshot has for the host.
    pub(crate) sections: BTreeMap<&'a str, &'a [u8]>,
}

pub(crate) struct Table {
    pub(crate) ty: TableType,
    /// Its functions once the active segments have been applied.
    pub(crate) initial: Vec<Option<u32>>,
}

impl<'a> Module<'a> {
    /// Reads a binary module. The error says what it uses that cannot be translated.
    pub fn parse(wasm: &'a [u8]) -> Result<Self> {
        if let Err(error) = Validator::new_with_features(FEATURES).validate_all(wasm) {
            let types = Validator::new_with_features(WasmFeatures::all()).validate_all(wasm)?;
            let types = types.as_ref();
            if (0..types.memory_count()).any(|index| types.memory_at(index).shared) {
                refuse!("it is built for threads, and a shared memory is not translated");
            }
            refuse!("only WebAssembly 2.0 without `externref` is translated: {error}");
        }
        let mut module = Self { len: wasm.len(), ..Self::default() };
        Parser::new(0).parse_all(wasm).try_for_each(|payload| module.read(payload?))?;

        let imported = module.imports.iter().map(|import| import.module);
        let mut names = imported.chain(module.exports.iter().map(|export| export.name));
        if names.any(|name| name.starts_with(protocol::MODULE)) {
            refuse!("names that start with `{}` are reserved", protocol::MODULE);
        }
        for function in module.imported_functions().chain(module.entries()) {
            let ty = module.function_type(function);
            if ty.params().iter().chain(ty.results()).any(ValType::is_reference_type) {
                refuse!("function {function} passes a reference to or from the host");
            }
        }
        Ok(module)
    }

    fn read(&mut self, payload: Payload<'a>) -> Result<()> {
        match payload {
            Payload::TypeSection(types) => {
                self.types = types.into_iter_err_on_gc_types().collect::<Result<_, _>>()?;
                let mut first = HashMap::new();
                let types = self.types.iter().zip(0..);
                self.canonical = types.map(|(ty, n)| *first.entry(ty).or_insert(n)).collect();
            }
            Payload::ImportSection(imports) => {
                imports.into_imports().try_for_each(|import| self.add_import(import?))?;
            }
            Payload::FunctionSection(types) => {
                self.functions.extend(types.into_iter().collect::<Result<Vec<_>, _>>()?);
            }
            Payload::TableSection(tables) => {
                let tables = tables.into_iter().collect::<Result<Vec<_>, _>>()?;
                if tables.iter().map(|table| table.ty.initial).sum::<u64>() > MOST_ELEMENTS {
                    refuse!("its tables have more than {MOST_ELEMENTS} elements");
                }
                let empty =
                    |ty: TableType| Table { ty, initial: (0..ty.initial).map(|_| None).collect() };
                self.tables = tables.iter().map(|table| empty(table.ty)).collect();
            }
            Payload::MemorySection(memories) => {
                self.memory = self.memory.or(memories.into_iter().next().transpose()?);
            }
            Payload::GlobalSection(globals) => {
                for global in globals {
                    let global = global?;
                    self.globals.push((global.ty, constant(&global.init_expr)?));
                }
            }
            Payload::ExportSection(exports) => {
                self.exports = exports.into_iter().collect::<Result<_, _>>()?;
            }
            Payload::StartSection { func, .. } => self.start = Some(func),
            Payload::ElementSection(segments) => {
                segments.into_iter().try_for_each(|segment| self.add_elements(segment?))?;
            }
            Payload::CodeSectionEntry(body) => self.bodies.push(body),
            Payload::DataSection(data) => self.data = data.into_iter().collect::<Result<_, _>>()?,
            Payload::CustomSection(section) if KEPT_SECTIONS.contains(&section.name()) => {
                self.sections.entry(section.name()).or_insert(section.data());
            }
            _ => {}
        }
        Ok(())
    }

    /// Refuses a module that needs Thinwall's runtime.
    pub(crate) fn check_stands_alone(&self) -> Result<()> {
        if self.sections.contains_key(WORLD_SECTION) {
            refuse!("it is a component, which runs only in Thinwall; build it for wasip1");
        } else if self.sections.contains_key(SNAPSHOT_SECTION) && !self.imports.is_empty() {
            refuse!(
                "it is a snapshot, whose files and clocks only Thinwall restores; use the original"
            );
        }
        Ok(())
    }

    fn add_import(&mut self, import: Import<'a>) -> Result<()> {
        match import.ty {
            TypeRef::Func(_) if import.module == thinwall_abi::MODULE => {
                refuse!("it is a Linux guest, whose signals and threads are not translated")
            }
            TypeRef::Func(ty) => {
                self.functions.push(ty);
                self.imports.push(import);
            }
            TypeRef::Memory(ty) => (self.memory, self.memory_import) = (Some(ty), Some(import)),
            _ => refuse!("it imports a table or a global, which cannot be shared with it"),
        }
        Ok(())
    }

    fn add_elements(&mut self, segment: wasmparser::Element<'a>) -> Result<()> {
        let function = |expression: Result<ConstExpr<'_>, _>| match constant(&expression?)? {
            Operator::RefFunc { function_index } => Ok(Some(function_index)),
            _ => Ok(None),
        };
        let mut functions: Vec<_> = match segment.items {
            ElementItems::Functions(all) => all.into_iter().map(|it| Ok(Some(it?))).collect(),
            ElementItems::Expressions(_, all) => {
                all.into_iter().map(function).collect::<Result<_>>()
            }
        }?;
        if let ElementKind::Active { table_index, offset_expr } = &segment.kind {
            let table = &mut self.tables[table_index.unwrap_or(0) as usize].initial;
            let rest = table.get_mut(offset(offset_expr)? as usize..);
            match rest.and_then(|rest| rest.get_mut(..functions.len())) {
                Some(slots) => slots.copy_from_slice(&functions),
                None => refuse!("element segment {} is outside its table", self.elements.len()),
            }
        }
        if !matches!(segment.kind, ElementKind::Passive) {
            functions = Vec::new();
        }
        self.elements.push(functions);
        Ok(())
    }

    pub(crate) fn function_type(&self, function: u32) -> &FuncType {
        &self.types[self.functions[function as usize] as usize]
    }

    pub(crate) fn imported_functions(&self) -> impl Iterator<Item = u32> {
        (0..).take(self.imports.len())
    }

    /// The name and the index of each exported function.
    pub(crate) fn exported_functions(&self) -> impl Iterator<Item = (&'a str, u32)> {
        let functions = self.exports.iter().filter(|export| export.kind == ExternalKind::Func);
        functions.map(|export| (export.name, export.index))
    }

    /// The functions that the host can call, in order and each once.
    pub(crate) fn entries(&self) -> std::collections::BTreeSet<u32> {
        self.exported_functions().map(|(_, function)| function).chain(self.start).collect()
    }
}

/// The one instruction of a constant expression, which cannot be `global.get` without imports.
fn constant<'a>(expression: &ConstExpr<'a>) -> Result<Operator<'a>> {
    Ok(expression.get_operators_reader().read()?)
}

/// Where an active segment goes.
pub(crate) fn offset(expression: &ConstExpr<'_>) -> Result<u32> {
    match constant(expression)? {
        Operator::I32Const { value } => Ok(value.cast_unsigned()),
        other => unreachable!("{other:?} is no valid offset"),
    }
}
