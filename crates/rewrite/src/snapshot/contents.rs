//! Makes a module's memories, globals and tables start with what an instance holds.

use wasm_encoder::reencode::{self, Reencode, RoundtripReencoder};
use wasm_encoder::{
    ConstExpr, DataSection, ElementSection, Elements, Encode, GlobalSection, Ieee32, Ieee64,
    Instruction, MemorySection, MemoryType, RefType, SectionId, TableSection, ValType,
};
use wasmparser::{
    DataKind, DataSectionReader, ElementKind, ElementSectionReader, GlobalSectionReader,
    TableSectionReader,
};

use super::layout::{Layout, Segment};
use super::{State, Table, Value};
use crate::error::Result;
use crate::module::Module;
use crate::passes::Image;

/// A Wasm page. Those that hold only zeroes are left out of the data.
const PAGE: usize = 64 << 10;

/// Data that is spread over no more than this is always mapped, and not copied.
const ALWAYS_MAPPED: usize = 256 << 20;

pub(super) fn write(module: &mut Module, layout: &Layout, state: &State<'_>) -> Result<()> {
    write_memories(module, layout, state)?;
    write_tables(module, layout, state)?;
    module.rewrite_section(SectionId::Global, |entries| {
        let mut globals = GlobalSection::new();
        for (index, global) in (0..).zip(GlobalSectionReader::new(entries)?) {
            let global = global?;
            let Ok(position) = layout.globals.binary_search(&index) else {
                RoundtripReencoder.parse_global(&mut globals, global)?;
                continue;
            };
            let ty = RoundtripReencoder.global_type(global.ty)?;
            globals.global(ty, &expression(layout, ty.val_type, state.variables.globals[position]));
        }
        Ok(globals)
    })?;
    // A global's old value may have been all that declared a function for `ref.func`.
    if !layout.functions.is_empty() {
        module.declare_functions(&layout.functions);
    }
    Ok(())
}

/// The instruction that pushes a number, a vector or a null reference.
#[expect(clippy::cast_possible_truncation, reason = "a narrow value has only the low bits")]
pub(super) fn constant(ty: ValType, bits: Value) -> Instruction<'static> {
    match ty {
        ValType::I32 => Instruction::I32Const(bits as i32),
        ValType::I64 => Instruction::I64Const(bits as i64),
        ValType::F32 => Instruction::F32Const(Ieee32::new(bits as u32)),
        ValType::F64 => Instruction::F64Const(Ieee64::new(bits as u64)),
        ValType::V128 => Instruction::V128Const(bits.cast_signed()),
        ValType::Ref(ty) => Instruction::RefNull(ty.heap_type),
    }
}

/// The function that a reference names, unless it is null.
fn function(layout: &Layout, reference: Value) -> Option<u32> {
    Some(layout.functions[usize::try_from(reference).ok()?.checked_sub(1)?])
}

fn expression(layout: &Layout, ty: ValType, value: Value) -> ConstExpr {
    match matches!(ty, ValType::Ref(_)).then(|| function(layout, value)).flatten() {
        Some(function) => ConstExpr::ref_func(function),
        None => ConstExpr::extended([constant(ty, value)]),
    }
}

/// The parts of a memory that are not zero, each with its address.
fn segments(memory: &[u8]) -> Vec<(usize, &[u8])> {
    let mut runs: Vec<std::ops::Range<usize>> = Vec::new();
    for (start, page) in (0..).step_by(PAGE).zip(memory.chunks(PAGE)) {
        match runs.last_mut() {
            _ if page.iter().fold(0, |all, byte| all | byte) == 0 => {}
            Some(run) if run.end == start => run.end += PAGE,
            _ => runs.push(start..start + PAGE),
        }
    }
    if let [first, .., last] = &runs[..] {
        // Data that is too sparse would get no image. To repeat some of it does no harm.
        let span = last.end - first.start;
        let total: usize = runs.iter().map(ExactSizeIterator::len).sum();
        if span <= ALWAYS_MAPPED && total * Image::MOST_SPREAD < span {
            runs.push(first.start..first.start + span / Image::MOST_SPREAD - total);
        }
    }
    let mut segments = Vec::from_iter(runs.into_iter().map(|run| (run.start, &memory[run])));
    // A little data is copied, and its zeroes need not be.
    if let [(start, data)] = &mut segments[..]
        && data.len() == PAGE
    {
        let zeroes = data.iter().take_while(|byte| **byte == 0).count();
        let end = data.iter().rposition(|byte| *byte != 0).map_or(zeroes, |last| last + 1);
        (*start, *data) = (*start + zeroes, &data[zeroes..end]);
    }
    segments
}

pub(super) fn data_size(state: &State<'_>) -> u64 {
    state.memories.iter().flat_map(|it| segments(it)).map(|(_, data)| data.len() as u64).sum()
}

/// The image that the memory with this index gets in a module from [`write`](super::write()).
pub fn image(index: u32, memory: &[u8]) -> Option<Image> {
    Image::new(index, (memory.len() / PAGE) as u64, &segments(memory))
}

fn write_memories(module: &mut Module, layout: &Layout, state: &State<'_>) -> Result<()> {
    let memories = &state.memories[..module.memories.len()];
    let mut types = MemorySection::new();
    for (ty, bytes) in module.memories.iter().zip(memories) {
        types.memory(MemoryType { minimum: (bytes.len() / PAGE) as u64, ..(*ty).into() });
    }
    module.rewrite_section(SectionId::Memory, |_| Ok(types))?;

    let (can_be_named, mut count) = (module.has_section(SectionId::DataCount), Vec::new());
    module.rewrite_section(SectionId::Data, |entries| {
        let mut data = DataSection::new();
        for (index, segment) in (0..).zip(DataSectionReader::new(entries)?).filter(|_| can_be_named)
        {
            let segment = segment?;
            let is_left = matches!(segment.kind, DataKind::Passive)
                && !layout.is_dropped(Segment::Data(index), &state.variables.globals);
            data.passive(if is_left { segment.data } else { &[] }.iter().copied());
        }
        for (index, memory) in (0..).zip(memories) {
            for (address, bytes) in segments(memory) {
                let address = constant(ValType::I32, address as Value);
                data.active(index, &ConstExpr::extended([address]), bytes.iter().copied());
            }
        }
        data.len().encode(&mut count);
        Ok(data)
    })?;
    if can_be_named {
        module.replace_section(SectionId::DataCount, &count)?;
    }
    Ok(())
}

fn write_tables(module: &mut Module, layout: &Layout, state: &State<'_>) -> Result<()> {
    let tables = &state.variables.tables;
    module.rewrite_section(SectionId::Table, |entries| {
        let mut section = TableSection::new();
        for (index, table) in (0..).zip(TableSectionReader::new(entries)?) {
            let mut table = table?;
            if let Ok(position) = layout.tables.binary_search(&index) {
                table.ty.initial = tables[position].size.into();
            }
            RoundtripReencoder.parse_table(&mut section, table)?;
        }
        Ok(section)
    })?;

    let types = module.tables.clone();
    module.rewrite_section(SectionId::Element, |entries| {
        let mut section = ElementSection::new();
        for (index, segment) in (0..).zip(ElementSectionReader::new(entries)?) {
            let mut segment = segment?;
            if matches!(segment.kind, ElementKind::Passive)
                && layout.is_dropped(Segment::Elements(index), &state.variables.globals)
            {
                segment.kind = ElementKind::Declared;
            }
            RoundtripReencoder.parse_element(&mut section, segment)?;
        }
        for (&index, table) in layout.tables.iter().zip(tables) {
            let ty = RoundtripReencoder.ref_type(types[index as usize])?;
            write_changes(&mut section, layout, (index, ty), table);
        }
        Ok::<_, reencode::Error>(section)
    })
}

/// Adds a segment for each run of changed slots.
fn write_changes(
    to: &mut ElementSection,
    layout: &Layout,
    (index, ty): (u32, RefType),
    table: &Table,
) {
    for run in table.changes.chunk_by(|slot, next| slot.0 + 1 == next.0) {
        let functions: Option<Vec<_>> = run.iter().map(|it| function(layout, it.1)).collect();
        // Wasmtime fills in a plain list of functions only as they are used.
        let elements = match functions.filter(|_| ty == RefType::FUNCREF) {
            Some(functions) => Elements::Functions(functions.into()),
            None => {
                let expressions = run.iter().map(|it| expression(layout, ty.into(), it.1));
                Elements::Expressions(ty, expressions.collect())
            }
        };
        to.active(Some(index), &ConstExpr::i32_const(run[0].0.cast_signed()), elements);
    }
}
