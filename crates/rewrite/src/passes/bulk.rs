//! Splits large bulk instructions into pieces, between which a guest can be stopped.
//!
//! The engine carries out `memory.fill`, `memory.copy` and `memory.init` by one call, which
//! takes seconds for gigabytes. Where the length turns out to be large, the guest calls an
//! added function instead. That has the instruction's effect, and traps as it would: before
//! it has written anything.

use std::collections::HashMap;

use wasm_encoder::ValType::I32;
use wasm_encoder::{BlockType, InstructionSink, SectionId};
use wasmparser::{BinaryReader, DataSectionReader, Operator};

use crate::error::{OrInvalid, Result};
use crate::module::Module;

/// Under a millisecond's work, even on pages that have never been touched.
const PIECE: i32 = 1 << 20;

/// The operands, as the parameters of an added function. That of a fill is a byte, not an address.
const TO: u32 = 0;
const FROM: u32 = 1;
const LEN: u32 = 2;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Bulk {
    Fill { memory: u32 },
    Copy { memory: u32, source: u32 },
    Init { memory: u32, segment: u32, segment_len: usize },
}

pub(crate) fn bulk(module: &mut Module) -> Result<()> {
    let segments = segment_lengths(module)?;
    let splittable = |operator: &Operator<'_>| match *operator {
        Operator::MemoryFill { mem } => Some(Bulk::Fill { memory: mem }),
        Operator::MemoryCopy { dst_mem, src_mem } => {
            Some(Bulk::Copy { memory: dst_mem, source: src_mem })
        }
        Operator::MemoryInit { data_index, mem } => {
            let segment_len = segments[data_index as usize];
            let init = Bulk::Init { memory: mem, segment: data_index, segment_len };
            (segment_len > PIECE as usize).then_some(init)
        }
        _ => None,
    };
    let mut has_any = vec![false; module.defined_functions().end as usize];
    module.scan(|function, it| has_any[function as usize] |= splittable(it).is_some())?;
    if !has_any.contains(&true) {
        return Ok(());
    }

    let all_but_len = BlockType::FunctionType(module.add_type(&[I32; 2], &[])?);
    let (mut functions, mut next) = (HashMap::new(), module.defined_functions().end);
    module.redraft(
        |function| has_any[function as usize],
        |body, draft| {
            let (mut len, mut is_small) = (None, false);
            for original in body {
                match splittable(&original.operator).filter(|_| !is_small) {
                    None => draft.code.extend_from_slice(original.bytes),
                    Some(bulk) => {
                        let len = *len.get_or_insert_with(|| draft.add_local(I32));
                        let function = *functions.entry(bulk).or_insert_with(|| {
                            next += 1;
                            next - 1
                        });
                        let mut code = draft.sink();
                        code.local_tee(len).i32_const(PIECE).i32_le_u().if_(all_but_len);
                        bulk.write(code.local_get(len));
                        code.else_().local_get(len).call(function).end();
                    }
                }
                is_small = matches!(original.operator, Operator::I32Const { value: 0..=PIECE });
            }
            Ok(())
        },
    )?;

    let ty = module.add_type(&[I32; 3], &[])?;
    let mut functions = Vec::from_iter(functions);
    functions.sort_by_key(|&(_, function)| function);
    for (bulk, _) in functions {
        module.add_function("bulk", ty, |draft| bulk.write_in_pieces(&mut draft.sink()));
    }
    Ok(())
}

fn segment_lengths(module: &Module) -> Result<Vec<usize>> {
    let Some(contents) = module.section_contents(SectionId::Data) else { return Ok(Vec::new()) };
    let segments = DataSectionReader::new(BinaryReader::new(&contents, 0)).or_invalid()?;
    segments.into_iter().map(|segment| Ok(segment.or_invalid()?.data.len())).collect()
}

impl Bulk {
    fn write(self, code: &mut InstructionSink<'_>) {
        match self {
            Self::Fill { memory } => code.memory_fill(memory),
            Self::Copy { memory, source } => code.memory_copy(memory, source),
            Self::Init { memory, segment, .. } => code.memory_init(memory, segment),
        };
    }

    fn write_in_pieces(self, code: &mut InstructionSink<'_>) {
        // Leaving this block runs the instruction on all that remains.
        code.block(BlockType::Empty);
        self.leave_if_out_of_bounds(code);
        code.loop_(BlockType::Empty).local_get(LEN).i32_const(PIECE).i32_le_u().br_if(1);
        code.local_get(LEN).i32_const(PIECE).i32_sub().local_set(LEN);
        if let Self::Copy { .. } = self {
            // The ranges may overlap, so a copy to a higher address starts at its end.
            code.local_get(TO).local_get(FROM).i32_gt_u().if_(BlockType::Empty);
            code.local_get(TO).local_get(LEN).i32_add().local_get(FROM).local_get(LEN).i32_add();
            self.write(code.i32_const(PIECE));
            code.br(1).end();
        }
        self.write(code.local_get(TO).local_get(FROM).i32_const(PIECE));
        code.local_get(TO).i32_const(PIECE).i32_add().local_set(TO);
        if !matches!(self, Self::Fill { .. }) {
            code.local_get(FROM).i32_const(PIECE).i32_add().local_set(FROM);
        }
        code.br(0).end().end();
        self.write(code.local_get(TO).local_get(FROM).local_get(LEN));
    }

    fn leave_if_out_of_bounds(self, code: &mut InstructionSink<'_>) {
        let end = |code: &mut InstructionSink<'_>, start| {
            code.local_get(start).i64_extend_i32_u().local_get(LEN).i64_extend_i32_u().i64_add();
        };
        let beyond = |code: &mut InstructionSink<'_>, start, memory| {
            end(code, start);
            code.memory_size(memory).i64_extend_i32_u().i64_const(16).i64_shl().i64_gt_u().br_if(0);
        };
        let (Self::Fill { memory } | Self::Copy { memory, .. } | Self::Init { memory, .. }) = self;
        beyond(code, TO, memory);
        match self {
            Self::Fill { .. } => {}
            Self::Copy { source, .. } => beyond(code, FROM, source),
            Self::Init { segment_len, .. } => {
                end(code, FROM);
                code.i64_const((segment_len as u64).cast_signed()).i64_gt_u().br_if(0);
            }
        }
    }
}
