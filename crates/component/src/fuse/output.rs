//! The core module that is being written.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use thinwall_rewrite::lines::Marks;
use thinwall_rewrite::reserved::MARKS_SECTION;
use wasm_encoder::{
    CodeSection, ConstExpr, CustomSection, DataCountSection, DataSection, ElementSection, Elements,
    EntityType, ExportKind, ExportSection, Function, FunctionSection, GlobalSection, GlobalType,
    ImportSection, InstructionSink, MemorySection, Module, NameMap, NameSection, StartSection,
    TableSection, TagSection, TypeSection, ValType,
};

use crate::world::{SECTION, World};

/// Its sections. Only functions are imported, and all of them before any is defined.
#[derive(Default)]
pub(super) struct Output {
    pub(super) types: TypeSection,
    pub(super) marks: Marks,
    /// An entry of `types` can be a group of several.
    pub(super) type_count: u32,
    signatures: HashMap<(Vec<ValType>, Vec<ValType>), u32>,
    imports: ImportSection,
    imported: HashMap<(String, String, u32), u32>,
    pub(super) functions: FunctionSection,
    pub(super) tables: TableSection,
    pub(super) memories: MemorySection,
    pub(super) tags: TagSection,
    pub(super) globals: GlobalSection,
    /// The value of each global that is a constant `i32`.
    pub(super) constants: HashMap<u32, i32>,
    pub(super) exports: ExportSection,
    pub(super) elements: ElementSection,
    /// The functions that a `ref.func` names, which have to be declared.
    pub(super) referenced: BTreeSet<u32>,
    pub(super) code: CodeSection,
    pub(super) data: DataSection,
    /// Whether an instruction may name a data segment.
    pub(super) has_data_count: bool,
    pub(super) names: BTreeMap<u32, String>,
    /// The instructions of the start function.
    pub(super) start: Vec<u8>,
    /// How many tables and memories there were at the latest call in `start`. Their later segments
    /// have to be applied there too, to keep the order.
    pub(super) started_tables: u32,
    pub(super) started_memories: u32,
}

impl Output {
    pub(super) fn function_count(&self) -> u32 {
        self.imports.len() + self.functions.len()
    }

    fn signature(&mut self, params: &[ValType], results: &[ValType]) -> u32 {
        *self.signatures.entry((params.into(), results.into())).or_insert_with(|| {
            self.types.ty().function(params.iter().copied(), results.iter().copied());
            self.type_count += 1;
            self.type_count - 1
        })
    }

    /// Imports a function, unless that has been done.
    pub(super) fn import(
        &mut self,
        (module, name): (&str, &str),
        params: &[ValType],
        results: &[ValType],
    ) -> u32 {
        debug_assert!(self.functions.is_empty());
        let ty = self.signature(params, results);
        *self.imported.entry((module.into(), name.into(), ty)).or_insert_with(|| {
            self.imports.import(module, name, EntityType::Function(ty));
            self.imports.len() - 1
        })
    }

    /// Defines a function. `write` starts with an empty stack, and has two locals after the
    /// parameters: an `i32` and an `i64`.
    pub(super) fn define(
        &mut self,
        name: &str,
        params: &[ValType],
        results: &[ValType],
        write: impl FnOnce(&mut InstructionSink<'_>),
    ) -> u32 {
        let mut body = Function::new([(1, ValType::I32), (1, ValType::I64)]);
        write(&mut body.instructions());
        body.instructions().end();
        self.add(name, params, results, &body)
    }

    fn add(&mut self, name: &str, params: &[ValType], results: &[ValType], body: &Function) -> u32 {
        let (index, ty) = (self.function_count(), self.signature(params, results));
        self.functions.function(ty);
        self.code.function(body);
        self.names.insert(index, name.into());
        index
    }

    pub(super) fn export_function(&mut self, name: &str, function: u32) {
        self.exports.export(name, ExportKind::Func, function);
    }

    /// Adds a mutable `i32`.
    pub(super) fn variable(&mut self, initial: i32) -> u32 {
        let ty = GlobalType { val_type: ValType::I32, mutable: true, shared: false };
        self.globals.global(ty, &ConstExpr::i32_const(initial)).len() - 1
    }

    pub(super) fn finish(mut self, world: &World) -> Vec<u8> {
        let start = (!self.start.is_empty()).then(|| {
            let mut body = Function::new([]);
            body.raw(std::mem::take(&mut self.start)).instructions().end();
            StartSection { function_index: self.add("instantiate", &[], &[], &body) }
        });
        if !self.referenced.is_empty() {
            self.elements.declared(Elements::Functions(Vec::from_iter(self.referenced).into()));
        }
        let mut functions = NameMap::new();
        self.names.iter().for_each(|(index, name)| functions.append(*index, name));
        let mut names = NameSection::new();
        names.functions(&functions);

        let mut module = Module::new();
        module.section(&self.types).section(&self.imports).section(&self.functions);
        module.section(&self.tables).section(&self.memories);
        // Even an empty one needs the proposal for exceptions.
        if !self.tags.is_empty() {
            module.section(&self.tags);
        }
        module.section(&self.globals).section(&self.exports);
        start.map(|start| module.section(&start));
        module.section(&self.elements);
        if self.has_data_count {
            module.section(&DataCountSection { count: self.data.len() });
        }
        module.section(&self.code).section(&self.data).section(&names);
        module.section(&CustomSection { name: SECTION.into(), data: world.encode().into() });
        if let Some(marks) = self.marks.section() {
            module.section(&CustomSection { name: MARKS_SECTION.into(), data: marks.into() });
        }
        module.finish()
    }
}
