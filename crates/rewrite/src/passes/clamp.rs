//! Redirects every stray load and store to the end of its memory.
//!
//! An address becomes `min(address, size - offset)`, by a `select`. An access
//! therefore starts no later than the memory ends, and reaches at most 16 bytes
//! beyond it, which the memory's creator must provide. The end is aligned for
//! any atomic. Bulk instructions, `wait` and `notify` keep their own checks.
//!
//! The size in bytes, the *limit*, is kept in an `i32` local, so a memory must
//! stay below 65,536 pages. The limit is loaded when an access needs it, or
//! before a loop that cannot outdate it, and is used until the function could
//! have learnt of growth. Memories never shrink, so an old limit is still safe.

use std::collections::HashMap;
use std::convert::Infallible;

use wasm_encoder::reencode::{self, Reencode};
use wasm_encoder::{Encode, ValType};
use wasmparser::{MemArg, MemoryType, Operator};

use crate::error::{Error, Result};
use crate::module::{Access, Draft, Module, Original, Shape};

const PAGE_BITS: i32 = 16;
/// The bytes in a `v128`.
const WIDEST: u64 = 16;

/// A bit for each memory. Validation allows 100 of them.
type MemorySet = u128;

pub(crate) fn clamp(module: &mut Module) -> Result<()> {
    let memories = module.memories.clone();
    let has_handlers = module.deliver.is_some();
    module.redraft(
        |_| true,
        |body, draft| {
            let steps = survey(body, &memories, has_handlers);
            Writer { memories: &memories, draft, locals: HashMap::new(), current: 0 }
                .write(body, &steps)
        },
    )
}

/// What matters about an instruction. One that opens a block stands for all of it.
#[derive(Clone, Copy, Default)]
struct Step {
    /// An access that may stray, and the number of operands after its address.
    clamped: Option<(Access, usize)>,
    /// The memories whose limits it uses.
    needs: MemorySet,
    /// The memories whose limits may be out of date afterwards.
    outdates: MemorySet,
}

fn survey(body: &[Original<'_>], memories: &[MemoryType], has_handlers: bool) -> Vec<Step> {
    let set = |wanted: fn(&MemoryType) -> bool| -> MemorySet {
        (0..).zip(memories).filter(|(_, ty)| wanted(ty)).map(|(index, _)| 1 << index).sum()
    };
    let growable = set(|ty| ty.maximum != Some(ty.initial));
    let shared = growable & set(|ty| ty.shared);

    let mut steps: Vec<Step> = Vec::with_capacity(body.len());
    let mut open_blocks = Vec::new();
    let mut constants = Constants::default();
    for Original { operator, .. } in body {
        use Operator::*;

        let shape = Shape::of(operator);
        let address = constants.step(operator, shape);
        let mut step = Step::default();
        if let Some(Shape { access: Some(access), operands, .. }) = shape {
            let MemArg { memory, offset, .. } = access.memarg;
            let minimum = minimum_size(&memories[memory as usize]);
            if address.is_none_or(|address| u64::from(address) + offset + WIDEST > minimum) {
                step.clamped = Some((access, operands - 1));
                step.needs = 1 << memory;
            }
        }
        step.outdates = match operator {
            Call { .. } | CallIndirect { .. } | CallRef { .. } => growable,
            // A poll will follow, and a signal handler can grow a memory.
            Loop { .. } if has_handlers => growable,
            // Two imports may be the same memory, so the index proves nothing.
            MemoryGrow { .. } | MemorySize { .. } => growable,
            // Only by synchronising can a thread know that another has grown a memory.
            AtomicFence | MemoryAtomicWait32 { .. } | MemoryAtomicWait64 { .. } => shared,
            MemoryAtomicNotify { .. } => shared,
            _ if shape.and_then(|shape| shape.access).is_some_and(|access| access.atomic) => shared,
            _ => 0,
        };
        steps.push(step);

        let finished = match operator {
            Block { .. } | Loop { .. } | If { .. } | TryTable { .. } => {
                open_blocks.push(steps.len() - 1);
                continue;
            }
            End => open_blocks.pop().map_or(step, |block| steps[block]),
            _ => step,
        };
        if let Some(&block) = open_blocks.last() {
            steps[block].needs |= finished.needs;
            steps[block].outdates |= finished.outdates;
        }
    }
    steps
}

fn minimum_size(ty: &MemoryType) -> u64 {
    ty.initial << PAGE_BITS
}

/// The top of the operand stack, as far as straight-line code shows it.
#[derive(Default)]
struct Constants(Vec<Option<u32>>);

impl Constants {
    /// Follows an instruction, and returns its first operand if that is a constant.
    fn step(&mut self, operator: &Operator<'_>, shape: Option<Shape>) -> Option<u32> {
        let Some(Shape { operands, results, .. }) = shape else {
            self.0.clear();
            return None;
        };
        let first = (0..operands).fold(None, |_, _| self.0.pop().flatten());
        match operator {
            Operator::I32Const { value } => self.0.push(Some(value.cast_unsigned())),
            _ => self.0.resize(self.0.len() + results, None),
        }
        first
    }
}

/// What an added local holds.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Local {
    Limit {
        memory: u32,
    },
    /// An operand that lay above the address.
    Operand(ValType, usize),
    /// One of the two values of which the smaller is selected.
    Candidate(ValType, usize),
}

struct Writer<'a> {
    memories: &'a [MemoryType],
    draft: &'a mut Draft,
    locals: HashMap<Local, u32>,
    /// The memories whose limits are up to date on every path to this point.
    current: MemorySet,
}

impl Writer<'_> {
    fn write(mut self, body: &[Original<'_>], steps: &[Step]) -> Result<()> {
        // For each open block: what was current before it, and what it outdates.
        let mut open_blocks: Vec<(MemorySet, MemorySet)> = Vec::new();
        for (original, step) in body.iter().zip(steps) {
            match original.operator {
                Operator::Block { .. } | Operator::If { .. } | Operator::TryTable { .. } => {
                    open_blocks.push((self.current, step.outdates));
                }
                Operator::Loop { .. } => {
                    self.load_limits(step.needs & !step.outdates);
                    self.current &= !step.outdates;
                    open_blocks.push((self.current, step.outdates));
                }
                Operator::Else => {
                    (self.current, _) = *open_blocks.last().expect("an `else` has its `if`");
                }
                // Control can come here from anywhere in the block, by a branch
                // or by an exception that a callee threw after growing a memory.
                Operator::End => {
                    let (before, outdated) = open_blocks.pop().unwrap_or_default();
                    self.current = before & !outdated;
                }
                _ => {
                    self.load_limits(step.needs);
                    self.current &= !step.outdates;
                }
            }
            match step.clamped {
                Some((access, operands)) => self.access(original, access, operands)?,
                None => self.draft.code.extend_from_slice(original.bytes),
            }
        }
        Ok(())
    }

    fn local(&mut self, local: Local) -> u32 {
        let ty = match local {
            Local::Limit { .. } => ValType::I32,
            Local::Operand(ty, _) | Local::Candidate(ty, _) => ty,
        };
        *self.locals.entry(local).or_insert_with(|| self.draft.add_local(ty))
    }

    fn load_limits(&mut self, memories: MemorySet) {
        let mut missing = memories & !self.current;
        self.current |= missing;
        while missing != 0 {
            let memory = missing.trailing_zeros();
            missing &= missing - 1;
            let limit = self.local(Local::Limit { memory });
            let ty = self.memories[memory as usize];
            let mut code = self.draft.sink();
            match u32::try_from(minimum_size(&ty)) {
                Ok(size) if ty.maximum == Some(ty.initial) => code.i32_const(size.cast_signed()),
                _ => code.memory_size(memory).i32_const(PAGE_BITS).i32_shl(),
            };
            code.local_set(limit);
        }
    }

    fn access(&mut self, original: &Original<'_>, access: Access, operands: usize) -> Result<()> {
        let MemArg { memory, offset, .. } = access.memarg;
        let offset = u32::try_from(offset).expect("memories have 32-bit addresses");
        let limit = self.local(Local::Limit { memory });
        let operands: Vec<u32> =
            (0..operands).map(|position| self.local(Local::Operand(access.ty, position))).collect();
        for &operand in operands.iter().rev() {
            self.draft.sink().local_set(operand);
        }

        // A larger offset moves into the address. Subtracting it from the limit
        // could wrap, and Wasmtime compiles one beyond the maximum size to a trap.
        let keep_offset = offset == 0
            || u64::from(offset) + WIDEST <= minimum_size(&self.memories[memory as usize]);
        let ty = if keep_offset { ValType::I32 } else { ValType::I64 };
        let [wanted, last] = [0, 1].map(|position| self.local(Local::Candidate(ty, position)));
        let mut code = self.draft.sink();
        if keep_offset {
            code.local_tee(wanted).local_get(limit);
            if offset != 0 {
                code.i32_const(offset.cast_signed()).i32_sub();
            }
            code.local_tee(last).local_get(wanted).local_get(last).i32_lt_u().select();
        } else {
            code.i64_extend_i32_u().i64_const(offset.into()).i64_add().local_tee(wanted);
            code.local_get(limit).i64_extend_i32_u().local_tee(last);
            code.local_get(wanted).local_get(last).i64_lt_u().select().i32_wrap_i64();
        }

        for operand in operands {
            code.local_get(operand);
        }
        if keep_offset {
            self.draft.code.extend_from_slice(original.bytes);
        } else {
            let instruction = WithoutOffset.instruction(original.operator.clone());
            instruction.map_err(Error::invalid)?.encode(&mut self.draft.code);
        }
        Ok(())
    }
}

struct WithoutOffset;

impl Reencode for WithoutOffset {
    type Error = Infallible;

    fn mem_arg(&mut self, memarg: MemArg) -> Result<wasm_encoder::MemArg, reencode::Error> {
        reencode::utils::mem_arg(self, MemArg { offset: 0, ..memarg })
    }
}
