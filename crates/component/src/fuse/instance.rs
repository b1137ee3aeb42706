//! Copies an instance of a core module into the output.

use std::collections::HashMap;
use std::mem;

use wasm_encoder::reencode::{self, Reencode, utils};
use wasm_encoder::{ConstExpr, Encode, Instruction, InstructionSink};
use wasmparser::{
    BinaryReader, DataKind, ElementItems, ElementKind, ExternalKind, FunctionBody, KnownCustom,
    Name, NameSectionReader, Operator, Parser, Payload, TypeRef,
};
use wasmtime_environ::EntityIndex;

use super::Error;
use super::output::Output;

type Result<T = (), E = reencode::Error<Error>> = std::result::Result<T, E>;

/// For each of an instance's items, its index in the output.
#[derive(Default)]
pub(super) struct Instance<'a> {
    types: Vec<u32>,
    functions: Vec<u32>,
    tables: Vec<u32>,
    memories: Vec<u32>,
    tags: Vec<u32>,
    globals: Vec<u32>,
    elements: Vec<u32>,
    data: Vec<u32>,
    pub(super) exported_functions: HashMap<&'a str, u32>,
}

impl<'a> Instance<'a> {
    /// Instantiates a module. `imports` has the index in the output of each of its imports.
    pub(super) fn new(out: &mut Output, wasm: &'a [u8], imports: &[u32]) -> Result<Self, Error> {
        let marked = out.marks.add(wasm).unwrap_or_default().into_iter();
        let mut copier = Copier { instance: Self::default(), out, start: None, marked };
        for payload in Parser::new(0).parse_all(wasm) {
            copier.copy(payload?, imports)?;
        }
        let Copier { instance, out, start, .. } = copier;
        if let Some(start) = start {
            InstructionSink::new(&mut out.start).call(start);
            out.started_tables = out.tables.len();
            out.started_memories = out.memories.len();
        }
        Ok(instance)
    }

    pub(super) fn item(&self, index: EntityIndex) -> u32 {
        match index {
            EntityIndex::Function(it) => self.functions[it.as_u32() as usize],
            EntityIndex::Table(it) => self.tables[it.as_u32() as usize],
            EntityIndex::Memory(it) => self.memories[it.as_u32() as usize],
            EntityIndex::Global(it) => self.globals[it.as_u32() as usize],
            EntityIndex::Tag(it) => self.tags[it.as_u32() as usize],
        }
    }
}

struct Copier<'a, 'o> {
    instance: Instance<'a>,
    out: &'o mut Output,
    start: Option<u32>,
    /// The bodies that are still to be copied, if the module has DWARF.
    marked: std::vec::IntoIter<Vec<u8>>,
}

/// Gives a section's items the next indices, and has `Reencode` append them to the output's.
macro_rules! append {
    ($self:ident, $section:ident, $parse:ident($reader:expr)) => {{
        let mut section = mem::take(&mut $self.out.$section);
        $self.instance.$section.extend((section.len()..).take($reader.count() as usize));
        $self.$parse(&mut section, $reader)?;
        $self.out.$section = section;
    }};
}

impl<'a> Copier<'a, '_> {
    fn copy(&mut self, payload: Payload<'a>, imports: &[u32]) -> Result {
        match payload {
            Payload::TypeSection(groups) => {
                let mut section = mem::take(&mut self.out.types);
                for group in groups {
                    let group = group?;
                    for _ in group.types() {
                        self.instance.types.push(self.out.type_count);
                        self.out.type_count += 1;
                    }
                    self.parse_recursive_type_group(section.ty(), group)?;
                }
                self.out.types = section;
            }
            Payload::ImportSection(section) => {
                for (import, &index) in section.into_imports().zip(imports) {
                    match import?.ty {
                        TypeRef::Func(_) | TypeRef::FuncExact(_) => &mut self.instance.functions,
                        TypeRef::Table(_) => &mut self.instance.tables,
                        TypeRef::Memory(_) => &mut self.instance.memories,
                        TypeRef::Global(_) => &mut self.instance.globals,
                        TypeRef::Tag(_) => &mut self.instance.tags,
                    }
                    .push(index);
                }
            }
            Payload::FunctionSection(functions) => {
                for ty in functions {
                    let ty = self.type_index(ty?)?;
                    self.instance.functions.push(self.out.function_count());
                    self.out.functions.function(ty);
                }
            }
            Payload::TableSection(it) => append!(self, tables, parse_table_section(it)),
            Payload::MemorySection(it) => append!(self, memories, parse_memory_section(it)),
            Payload::TagSection(it) => append!(self, tags, parse_tag_section(it)),
            Payload::GlobalSection(globals) => {
                for global in globals {
                    let (global, index) = (global?, self.out.globals.len());
                    if let Some(value) = self.evaluate(&global.init_expr)
                        && !global.ty.mutable
                    {
                        self.out.constants.insert(index, value);
                    }
                    let ty = self.global_type(global.ty)?;
                    let initial = self.const_expr(global.init_expr)?;
                    self.out.globals.global(ty, &initial);
                    self.instance.globals.push(index);
                }
            }
            Payload::ExportSection(exports) => {
                for export in exports {
                    let export = export?;
                    if export.kind == ExternalKind::Func {
                        let function = self.function_index(export.index)?;
                        self.instance.exported_functions.insert(export.name, function);
                    }
                }
            }
            Payload::StartSection { func, .. } => self.start = Some(self.function_index(func)?),
            Payload::ElementSection(all) => all.into_iter().try_for_each(|it| self.element(it?))?,
            Payload::DataCountSection { count, .. } => {
                self.instance.data.extend((self.out.data.len()..).take(count as usize));
                self.out.has_data_count = true;
            }
            Payload::CodeSectionEntry(body) => {
                let marked = self.marked.next();
                let body =
                    marked.as_ref().map_or(body, |it| FunctionBody::new(BinaryReader::new(it, 0)));
                let mut code = mem::take(&mut self.out.code);
                self.parse_function_body(&mut code, body)?;
                self.out.code = code;
            }
            Payload::DataSection(all) => all.into_iter().try_for_each(|it| self.datum(it?))?,
            Payload::CustomSection(section) => {
                if let KnownCustom::Name(names) = section.as_known() {
                    // A malformed custom section does not make a module invalid.
                    let _ = self.names(names, imports);
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn element(&mut self, element: wasmparser::Element<'_>) -> Result {
        let index = self.out.elements.len();
        self.instance.elements.push(index);
        let len = match &element.items {
            ElementItems::Functions(items) => items.count(),
            ElementItems::Expressions(_, items) => items.count(),
        };
        let items = self.element_items(element.items)?;
        match element.kind {
            ElementKind::Passive => self.out.elements.passive(items),
            ElementKind::Declared => self.out.elements.declared(items),
            ElementKind::Active { table_index, offset_expr } => {
                let table = self.table_index(table_index.unwrap_or(0))?;
                let offset = self.const_expr(offset_expr)?;
                if table >= self.out.started_tables {
                    self.out.elements.active(Some(table), &offset, items)
                } else {
                    self.defer(&offset, len).table_init(table, index).elem_drop(index);
                    self.out.elements.passive(items)
                }
            }
        };
        Ok(())
    }

    fn datum(&mut self, datum: wasmparser::Data<'_>) -> Result {
        let (index, bytes) = (self.out.data.len(), datum.data.iter().copied());
        if let DataKind::Active { memory_index, offset_expr } = datum.kind {
            let memory = self.memory_index(memory_index)?;
            let offset = self.const_expr(offset_expr)?;
            if memory >= self.out.started_memories {
                self.out.data.active(memory, &offset, bytes);
                return Ok(());
            }
            let len = u32::try_from(bytes.len()).expect("its length was read as one");
            self.defer(&offset, len).memory_init(memory, index).data_drop(index);
            self.out.has_data_count = true;
        }
        self.out.data.passive(bytes);
        Ok(())
    }

    /// Adds the operands of a `table.init` or a `memory.init` to the start function.
    fn defer(&mut self, offset: &ConstExpr, len: u32) -> InstructionSink<'_> {
        offset.encode(&mut self.out.start);
        // The expression's `end`.
        self.out.start.pop();
        let mut start = InstructionSink::new(&mut self.out.start);
        start.i32_const(0).i32_const(len.cast_signed());
        start
    }

    /// Copies the names of the functions that the instance defines.
    fn names(&mut self, names: NameSectionReader<'_>, imports: &[u32]) -> Result {
        for subsection in names {
            let Name::Function(functions) = subsection? else { continue };
            for naming in functions {
                let naming = naming?;
                let function = self.function_index(naming.index)?;
                if naming.index as usize >= imports.len() || !imports.contains(&function) {
                    self.out.names.insert(function, naming.name.into());
                }
            }
        }
        Ok(())
    }

    /// The value of an expression, if it is an `i32`. Imported globals are known by now, and only
    /// a segment with a literal offset can become part of an image.
    fn evaluate(&self, expression: &wasmparser::ConstExpr<'_>) -> Option<i32> {
        let mut stack = Vec::new();
        for operator in expression.get_operators_reader() {
            let mut apply = |operation: fn(i32, i32) -> i32| {
                stack.pop().zip(stack.pop()).map(|(second, first)| operation(first, second))
            };
            let value = match operator.ok()? {
                Operator::I32Const { value } => value,
                Operator::GlobalGet { global_index } => {
                    *self.out.constants.get(self.instance.globals.get(global_index as usize)?)?
                }
                Operator::I32Add => apply(i32::wrapping_add)?,
                Operator::I32Sub => apply(i32::wrapping_sub)?,
                Operator::I32Mul => apply(i32::wrapping_mul)?,
                Operator::End => break,
                _ => return None,
            };
            stack.push(value);
        }
        stack.pop()
    }
}

/// Implements the methods of `Reencode` that change an index. Bodies have not been validated, so
/// one that is out of range must not come to name another instance's item.
macro_rules! indices {
    ($($method:ident in $items:ident,)*) => {$(
        fn $method(&mut self, index: u32) -> Result<u32> {
            self.instance.$items.get(index as usize).copied().ok_or_else(|| {
                let cause = format_args!("a module has no {index} among its {}", stringify!($items));
                reencode::Error::UserError(Error::invalid(cause))
            })
        }
    )*};
}

impl Reencode for Copier<'_, '_> {
    type Error = Error;

    indices! {
        type_index in types,
        function_index in functions,
        table_index in tables,
        memory_index in memories,
        tag_index in tags,
        global_index in globals,
        element_index in elements,
        data_index in data,
    }

    fn const_expr(&mut self, expression: wasmparser::ConstExpr<'_>) -> Result<ConstExpr> {
        match self.evaluate(&expression) {
            Some(value) => Ok(ConstExpr::i32_const(value)),
            None => utils::const_expr(self, expression),
        }
    }

    fn instruction<'i>(&mut self, operator: Operator<'i>) -> Result<Instruction<'i>> {
        let instruction = utils::instruction(self, operator)?;
        if let Instruction::RefFunc(function) = instruction {
            self.out.referenced.insert(function);
        }
        Ok(instruction)
    }
}
