//! A valid module, taken apart just far enough for the passes to edit it.
//!
//! Sections and instructions that no pass touches are carried over as bytes.

mod add;
mod data;
mod draft;
mod imports;
mod labels;
mod parse;
mod renumber;
mod shape;
mod typed;

use std::collections::BTreeMap;
use std::ops::Range;

use wasm_encoder::{
    ConstExpr, CustomSection, Encode, ExportKind, InstructionSink, NameMap, NameSection,
    RawSection, SectionId, StartSection, ValType,
};
use wasmparser::{
    BinaryReader, FuncType, FunctionBody, GlobalType, HeapType, MemoryType, Operator, RefType,
};

pub(crate) use self::draft::{Draft, Original};
pub(crate) use self::imports::{Import, convert};
pub(crate) use self::labels::Labels;
pub(crate) use self::shape::{Access, Shape};
pub(crate) use self::typed::Types;
use crate::error::{OrInvalid, Result};

#[derive(Default)]
pub(crate) struct Module {
    /// By section id. The start, code and custom sections are not here.
    sections: BTreeMap<u8, Entries>,
    /// By type index; `None` for a type that is not a function's.
    types: Vec<Option<FuncType>>,
    /// The type index of each function, imports first.
    functions: Vec<u32>,
    name: Option<String>,

    pub(crate) bodies: Vec<Vec<u8>>,
    /// The element type of each table.
    pub(crate) tables: Vec<RefType>,
    /// The custom sections that are for the host, by name.
    pub(crate) custom: BTreeMap<&'static str, Vec<u8>>,
    pub(crate) imported_functions: Vec<(String, String)>,
    pub(crate) memories: Vec<MemoryType>,
    pub(crate) imported_memories: usize,
    /// Whether the first table is imported or exported.
    pub(crate) shares_table: bool,
    pub(crate) globals: Vec<GlobalType>,
    /// The type index of each tag.
    pub(crate) tags: Vec<u32>,
    pub(crate) start: Option<u32>,
    /// The function that runs signal handlers, once a pass has added it.
    pub(crate) deliver: Option<u32>,
    /// Whether the `producers` section names Rust.
    pub(crate) has_rust: bool,
    pub(crate) function_names: BTreeMap<u32, String>,
    /// From the name section and from exports.
    pub(crate) global_names: BTreeMap<String, u32>,
}

/// The encoded entries of a section that is a vector.
#[derive(Default)]
struct Entries {
    count: u32,
    bytes: Vec<u8>,
}

/// What becomes of an instruction for which a pass may have written code.
pub(crate) enum Edit {
    /// It stays, and the new code follows it.
    Keep,
    /// The new code takes its place.
    Replace,
}

impl Module {
    pub(crate) fn imports_from(&self, module: &str) -> bool {
        self.imported_functions.iter().any(|(from, _)| from == module)
    }

    pub(crate) fn imported_function(&self, module: &str, name: &str) -> Option<u32> {
        (0..)
            .zip(&self.imported_functions)
            .find_map(|(index, import)| (import.0 == module && import.1 == name).then_some(index))
    }

    /// The function with a body that the name section gives this name.
    pub(crate) fn defined_function(&self, name: &str) -> Option<u32> {
        let mut names = self.function_names.range(self.defined_functions());
        names.find_map(|(index, own)| (own == name).then_some(*index))
    }

    pub(crate) fn defined_functions(&self) -> Range<u32> {
        len(&self.imported_functions)..len(&self.functions)
    }

    /// Whether there is a first table, and `call_indirect` can use it.
    pub(crate) fn has_function_table(&self) -> bool {
        self.tables.first().is_some_and(|element| match element.heap_type() {
            HeapType::Concrete(ty) => {
                ty.as_module_index().is_some_and(|ty| self.signature(ty).is_some())
            }
            other => other == HeapType::FUNC,
        })
    }

    pub(crate) fn signature(&self, ty: u32) -> Option<&FuncType> {
        self.types[ty as usize].as_ref()
    }

    pub(crate) fn type_index(&self, function: u32) -> u32 {
        self.functions[function as usize]
    }

    pub(crate) fn function_type(&self, function: u32) -> Option<&FuncType> {
        self.signature(self.type_index(function))
    }

    /// The types of a function's parameters, and then of its locals.
    pub(crate) fn local_types(&self, function: u32) -> Result<Vec<ValType>> {
        let mut types = self.function_type(function).map_or(&[][..], FuncType::params).to_vec();
        let body = read_body(&self.bodies[function as usize - self.imported_functions.len()]);
        for run in body.get_locals_reader().or_invalid()? {
            let (count, ty) = run.or_invalid()?;
            types.extend(std::iter::repeat_n(ty, count as usize));
        }
        convert(&types)
    }

    /// Whether it declares a struct or an array, and so may have objects on the GC heap.
    pub(crate) fn has_gc_types(&self) -> bool {
        self.types.iter().any(Option::is_none)
    }

    fn append(&mut self, section: SectionId) -> &mut Vec<u8> {
        let entries = self.sections.entry(section.into()).or_default();
        entries.count += 1;
        &mut entries.bytes
    }

    pub(crate) fn add_export(&mut self, name: &str, kind: ExportKind, index: u32) {
        let entry = self.append(SectionId::Export);
        name.encode(entry);
        kind.encode(entry);
        index.encode(entry);
    }

    /// Has a function put in this slot of the first table.
    pub(crate) fn add_element(&mut self, slot: i32, function: u32) {
        const ACTIVE: u8 = 0;
        let entry = self.append(SectionId::Element);
        entry.push(ACTIVE);
        ConstExpr::i32_const(slot).encode(entry);
        [function][..].encode(entry);
    }

    /// Lets `ref.func` name these functions.
    pub(crate) fn declare_functions(&mut self, functions: &[u32]) {
        const DECLARED_FUNCTIONS: [u8; 2] = [3, 0];
        let entry = self.append(SectionId::Element);
        entry.extend(DECLARED_FUNCTIONS);
        functions.encode(entry);
    }

    /// Adds a mutable `i64` that starts at 0.
    pub(crate) fn add_counter(&mut self) -> u32 {
        let ty =
            GlobalType { content_type: wasmparser::ValType::I64, mutable: true, shared: false };
        let entry = self.append(SectionId::Global);
        wasm_encoder::GlobalType { val_type: ValType::I64, mutable: true, shared: false }
            .encode(entry);
        ConstExpr::i64_const(0).encode(entry);
        self.globals.push(ty);
        len(&self.globals) - 1
    }

    pub(crate) fn add_memory(&mut self, ty: MemoryType) -> u32 {
        wasm_encoder::MemoryType::from(ty).encode(self.append(SectionId::Memory));
        self.memories.push(ty);
        len(&self.memories) - 1
    }

    /// Whether any instruction in any body satisfies `wanted`.
    pub(crate) fn contains(&self, mut wanted: impl FnMut(&Operator<'_>) -> bool) -> Result<bool> {
        for body in &self.bodies {
            for operator in read_body(body).get_operators_reader().or_invalid()? {
                if wanted(&operator.or_invalid()?) {
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }

    /// Shows each instruction to `visit`, with the index of its function.
    pub(crate) fn scan(&self, mut visit: impl FnMut(u32, &Operator<'_>)) -> Result<()> {
        for (function, body) in self.defined_functions().zip(&self.bodies) {
            for operator in read_body(body).get_operators_reader().or_invalid()? {
                visit(function, &operator.or_invalid()?);
            }
        }
        Ok(())
    }

    /// Visits each instruction of the functions that `selected` accepts.
    pub(crate) fn edit_code(
        &mut self,
        selected: impl Fn(u32) -> bool,
        mut edit: impl FnMut(&Operator<'_>, &mut InstructionSink<'_>) -> Edit,
    ) -> Result<()> {
        let first = len(&self.imported_functions);
        for (_, body) in (first..).zip(&mut self.bodies).filter(|(index, _)| selected(*index)) {
            let mut operators = read_body(body).get_operators_reader().or_invalid()?;
            let mut edited = body[..operators.original_position()].to_vec();
            while !operators.eof() {
                let (operator, start) = operators.read_with_offset().or_invalid()?;
                let at = edited.len();
                edited.extend_from_slice(&body[start..operators.original_position()]);
                let original = at..edited.len();
                if let Edit::Replace = edit(&operator, &mut InstructionSink::new(&mut edited)) {
                    edited.drain(original);
                }
            }
            *body = edited;
        }
        Ok(())
    }

    pub(crate) fn encode(&self) -> Vec<u8> {
        use SectionId::*;

        let mut module = wasm_encoder::Module::new();
        let order = [
            Type, Import, Function, Table, Memory, Tag, Global, Export, Start, Element, DataCount,
            Code, Data,
        ];
        for id in order {
            let mut data = Vec::new();
            match (id, self.start, self.sections.get(&id.into())) {
                (Start, Some(function_index), _) => {
                    module.section(&StartSection { function_index });
                    continue;
                }
                (Code, ..) if !self.bodies.is_empty() => {
                    self.bodies.len().encode(&mut data);
                    self.bodies.iter().for_each(|body| body.as_slice().encode(&mut data));
                }
                (_, _, Some(entries)) => data = entries.contents(),
                _ => continue,
            }
            module.section(&RawSection { id: id.into(), data: &data });
        }

        let mut names = NameSection::new();
        if let Some(name) = &self.name {
            names.module(name);
        }
        let mut functions = NameMap::new();
        self.function_names.iter().for_each(|(index, name)| functions.append(*index, name));
        names.functions(&functions);
        module.section(&names);
        for (&name, contents) in &self.custom {
            module.section(&CustomSection { name: name.into(), data: contents.into() });
        }
        module.finish()
    }
}

impl Entries {
    /// From the contents of a section, which start with the count.
    fn of_contents(contents: &[u8]) -> Result<Self> {
        let mut reader = BinaryReader::new(contents, 0);
        let count = reader.read_var_u32().or_invalid()?;
        Ok(Self { count, bytes: contents[reader.current_position()..].to_vec() })
    }

    fn of_section(section: &impl Encode) -> Result<Self> {
        let mut encoded = Vec::new();
        section.encode(&mut encoded);
        // The contents follow their size, which is encoded as a count is.
        Self::of_contents(&Self::of_contents(&encoded)?.bytes)
    }

    fn contents(&self) -> Vec<u8> {
        let mut contents = Vec::new();
        self.count.encode(&mut contents);
        contents.extend_from_slice(&self.bytes);
        contents
    }
}

fn read_body(body: &[u8]) -> FunctionBody<'_> {
    FunctionBody::new(BinaryReader::new(body, 0))
}

pub(crate) fn len<T>(items: &[T]) -> u32 {
    u32::try_from(items.len()).expect("validation bounds every index space")
}
