//! What an instance can change, and the pass that lets the host read and set that.
//!
//! Globals are reached through functions, since Cranelift assumes that any two exported ones may be
//! the same. Whether a segment has been dropped, and whether the start function has run, are kept in
//! further globals.

use std::collections::BTreeSet;

use wasm_encoder::{BlockType, ExportKind, InstructionSink};
use wasmparser::Operator;

use crate::error::Result;
use crate::module::{Edit, Module, convert, len};
use crate::reserved;

/// How many globals one of the [functions](reserved::get_globals) returns, unless it is the last.
pub const GLOBALS_IN_GROUP: usize = 256;

/// How many segments one global stands for.
const BITS: usize = u64::BITS as usize;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Segment {
    Data(u32),
    Elements(u32),
}

/// The parts of a module that its code changes, besides its memories. Each list is sorted.
pub(super) struct Layout {
    pub(super) globals: Vec<u32>,
    pub(super) tables: Vec<u32>,
    /// Those that it both drops and uses.
    segments: Vec<Segment>,
    /// Those that a reference can name.
    pub(super) functions: Vec<u32>,
}

impl Layout {
    /// The inner error says why no instance of the module can be captured.
    pub(super) fn of(module: &mut Module) -> Result<Result<Self, &'static str>> {
        if module.memories.iter().any(|memory| memory.shared) {
            return Ok(Err("it is built for threads; build it without them"));
        } else if !module.imports_only_functions() {
            return Ok(Err("it imports a memory, a table or a global; have it define its own"));
        } else if module.has_gc_types() {
            return Ok(Err("it keeps structs or arrays on the GC heap, which cannot be copied"));
        }
        let [mut globals, mut tables, mut functions] = [const { BTreeSet::new() }; _];
        let [mut dropped, mut used] = [const { BTreeSet::new() }; _];
        module.scan(|_, operator| {
            use Operator::*;

            match *operator {
                GlobalSet { global_index } => _ = globals.insert(global_index),
                TableSet { table } | TableGrow { table } | TableFill { table } => {
                    tables.insert(table);
                }
                TableCopy { dst_table: table, .. } => _ = tables.insert(table),
                TableInit { table, elem_index } => {
                    tables.insert(table);
                    used.insert(Segment::Elements(elem_index));
                }
                MemoryInit { data_index, .. } => _ = used.insert(Segment::Data(data_index)),
                DataDrop { data_index } => _ = dropped.insert(Segment::Data(data_index)),
                ElemDrop { elem_index } => _ = dropped.insert(Segment::Elements(elem_index)),
                _ => {}
            }
        })?;
        let is_reference = |at: &u32| module.globals[*at as usize].content_type.is_reference_type();
        if !tables.is_empty() || globals.iter().any(is_reference) {
            // A function that `ref.func` names has to be mentioned outside the code too.
            let note = |function| {
                functions.insert(function);
                function
            };
            module.redirect(|_| false, note)?;
        }
        let [globals, tables, functions] = [globals, tables, functions].map(Vec::from_iter);
        let segments = dropped.intersection(&used).copied().collect();
        Ok(Ok(Self { globals, tables, segments, functions }))
    }

    /// Which of the added globals says whether a segment has been dropped, and by which bit.
    fn flag(&self, segment: Segment) -> Option<(usize, u64)> {
        let position = self.segments.binary_search(&segment).ok()?;
        Some((position / BITS, 1 << (position % BITS)))
    }

    /// Whether a segment has been dropped in an instance with these globals.
    pub(super) fn is_dropped(&self, segment: Segment, globals: &[super::Value]) -> bool {
        let flags = &globals[self.globals.len()..];
        self.flag(segment).is_some_and(|(word, bit)| flags[word] & u128::from(bit) != 0)
    }
}

/// Adds the exports by which the host captures an instance and restores it, or else a section that
/// says why it cannot.
pub(crate) fn expose_state(module: &mut Module) -> Result<()> {
    let layout = match Layout::of(module)? {
        Ok(layout) => layout,
        Err(reason) => {
            module.custom.insert(reserved::NO_SNAPSHOT_SECTION, reason.into());
            return Ok(());
        }
    };
    for memory in 0..len(&module.memories) {
        module.add_export(&reserved::memory(memory), ExportKind::Memory, memory);
    }
    for (number, &table) in (0..).zip(&layout.tables) {
        module.add_export(&reserved::table(number), ExportKind::Table, table);
    }
    if !layout.functions.is_empty() {
        let table = module.add_function_table(&layout.functions)?;
        module.add_export(reserved::FUNCTIONS, ExportKind::Table, table);
    }
    let mut globals = layout.globals.clone();
    globals.extend(note_drops(module, &layout)?);
    globals.extend(start_once(module));
    for (number, group) in (0..).zip(globals.chunks(GLOBALS_IN_GROUP)) {
        add_accessors(module, number, group)?;
    }
    Ok(())
}

/// Notes in new globals, which it returns, which segments have been dropped. A restored instance
/// drops such a segment when it next uses it.
fn note_drops(module: &mut Module, layout: &Layout) -> Result<Vec<u32>> {
    let words = Vec::from_iter(layout.segments.chunks(BITS).map(|_| module.add_counter()));
    let flag = |segment| layout.flag(segment).map(|(word, bit)| (words[word], bit.cast_signed()));
    let note = |code: &mut InstructionSink<'_>, segment| {
        if let Some((word, bit)) = flag(segment) {
            code.global_get(word).i64_const(bit).i64_or().global_set(word);
        }
        Edit::Keep
    };
    let catch_up = |code: &mut InstructionSink<'_>, segment| {
        if let Some((word, bit)) = flag(segment) {
            code.global_get(word).i64_const(bit).i64_and().i64_popcnt().i32_wrap_i64();
            match segment {
                Segment::Data(index) => code.if_(BlockType::Empty).data_drop(index).end(),
                Segment::Elements(index) => code.if_(BlockType::Empty).elem_drop(index).end(),
            };
        }
    };
    module.edit_code(
        |_| !words.is_empty(),
        |operator, code| match *operator {
            Operator::DataDrop { data_index } => note(code, Segment::Data(data_index)),
            Operator::ElemDrop { elem_index } => note(code, Segment::Elements(elem_index)),
            Operator::MemoryInit { data_index, mem } => {
                catch_up(code, Segment::Data(data_index));
                code.memory_init(mem, data_index);
                Edit::Replace
            }
            Operator::TableInit { elem_index, table } => {
                catch_up(code, Segment::Elements(elem_index));
                code.table_init(table, elem_index);
                Edit::Replace
            }
            _ => Edit::Keep,
        },
    )?;
    Ok(words)
}

/// Keeps the start function from running again in a restored instance, by a new global.
fn start_once(module: &mut Module) -> Option<u32> {
    let start = module.start?;
    let has_run = module.add_counter();
    module.start = Some(module.add_function("start", module.type_index(start), |draft| {
        let mut code = draft.sink();
        code.global_get(has_run).i32_wrap_i64().br_if(0);
        code.i64_const(1).global_set(has_run).return_call(start);
    }));
    Some(has_run)
}

fn add_accessors(module: &mut Module, number: u32, group: &[u32]) -> Result<()> {
    let types = Vec::from_iter(group.iter().map(|it| module.globals[*it as usize].content_type));
    let types = convert(&types)?;
    let ty = module.add_type(&[], &types)?;
    let get = module.add_function("get_globals", ty, |draft| {
        group.iter().for_each(|global| _ = draft.sink().global_get(*global));
    });
    let ty = module.add_type(&types, &[])?;
    let set = module.add_function("set_globals", ty, |draft| {
        for (param, &global) in (0..).zip(group) {
            draft.sink().local_get(param).global_set(global);
        }
    });
    module.add_export(&reserved::get_globals(number), ExportKind::Func, get);
    module.add_export(&reserved::set_globals(number), ExportKind::Func, set);
    Ok(())
}
