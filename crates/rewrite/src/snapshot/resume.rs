//! Writes the functions that take a paused command on from where it was.
//!
//! Each frame gets a function with the rest of that call's work. It sets the locals, opens the blocks
//! that the call site is in, and calls the next such function, or for the innermost frame the import
//! again. The original's code follows from there. A loop becomes the rest of its iteration, and then
//! the loop as it was. So nothing tests a flag, and later code is as fast as ever.

use wasm_encoder::{BlockType, Encode, InstructionSink, ValType};
use wasmparser::Operator;

use super::Value;
use super::contents::constant;
use super::frames::{self, Frame, damaged};
use crate::error::{Error, Result};
use crate::lines;
use crate::module::{Draft, Labels, Module, Original, Types, convert};

/// A block that a call site is in.
struct Open {
    /// The positions of its first instruction, of the end of the site's arm, and of its `end`.
    start: usize,
    arm_end: usize,
    end: usize,
    /// How many operands lie beneath it.
    floor: usize,
}

/// Returns the function that resumes the outermost frame.
pub(super) fn write(module: &mut Module, frames: &[Frame], most_code: u64) -> Result<u32> {
    let functions = std::collections::HashSet::<_>::from_iter(frames.iter().map(|it| it.function));
    let types = module.types_in(|function| functions.contains(&function))?;
    // Each frame takes time for all of its function, however little of that is left.
    let imports = module.defined_functions().start;
    let sizes =
        frames.iter().map(|it| module.bodies.get(it.function.checked_sub(imports)? as usize));
    if sizes.flatten().map(|body| body.len() as u64).sum::<u64>() > most_code {
        return Err(too_deep(most_code));
    }
    let (mut callee, mut size) = (None, 0);
    for frame in frames.iter().rev() {
        let types = types.get(&frame.function).ok_or_else(damaged)?.clone();
        callee = Some(resume(module, frame, types, callee, most_code - size)?);
        size += module.bodies.last().map_or(0, Vec::len) as u64;
        if size > most_code {
            return Err(too_deep(most_code));
        }
    }
    callee.ok_or_else(damaged)
}

fn too_deep(most_code: u64) -> Error {
    Error::invalid(format_args!(
        "it is so deep in calls and loops that resuming them takes more than {most_code} bytes of \
         code; have it read its input nearer to its start"
    ))
}

/// Adds the function for one frame, which calls `callee` or else its import.
fn resume(
    module: &mut Module,
    frame: &Frame,
    mut types: Types,
    callee: Option<u32>,
    most_code: u64,
) -> Result<u32> {
    let imports = module.defined_functions().start;
    let body = module.bodies[(frame.function - imports) as usize].clone();
    let (_, body) = Original::all(&body)?;
    let call = body.get(frame.site).ok_or_else(damaged)?;
    let open = open_blocks(&body, frame.site, &mut types)?;
    let is_import = matches!(call.operator, Operator::Call { function_index: it } if it < imports);
    if is_import && callee.is_some() {
        return Err(Error::invalid("it reads its input in a call that a host function has made"));
    }
    let operands =
        types.height().saturating_sub(callee.map_or(0, |_| types.taken_by(&call.operator)));

    let locals = module.local_types(frame.function)?;
    let (values, operand_values) =
        frame.slots.split_at_checked(locals.len()).ok_or_else(damaged)?;
    let mut starts = Vec::new();
    for block in &open {
        starts.push(block_types(module, &body[block.start].operator)?);
    }
    let results = module.function_type(frame.function).map_or(&[][..], |ty| ty.results());
    let ty = module.add_type(&[], &convert(results)?)?;

    let write = |draft: &mut Draft| {
        let mut writer = Writer { body: &body, labels: Labels::default(), draft };
        for (&ty, &value) in locals.iter().zip(values) {
            writer.add_local(ty, value)?;
        }
        writer.labels.enter();
        let mut pushed = 0;
        for block in open.iter().zip(starts).map(Some).chain([None]) {
            let height = block.map_or(operands, |(block, _)| block.floor);
            for position in std::mem::replace(&mut pushed, height)..height {
                let (ty, value) = (types.operand(position), operand_values.get(position));
                let (ty, value) = ty.zip(value).ok_or_else(damaged)?;
                writer.push(frames::encode(ty)?, *value)?;
            }
            if let Some((block, types)) = block {
                writer.open(&body[block.start].operator, types)?;
            }
        }
        writer
            .draft
            .code
            .extend(lines::last_mark(&body[..frame.site]).iter().flat_map(|it| it.bytes));
        match callee {
            Some(callee) => _ = writer.draft.sink().call(callee),
            None => writer.draft.code.extend_from_slice(call.bytes),
        }
        writer.finish(frame.site, &open, most_code)
    };
    let mut outcome = Ok(());
    let function = module.add_function("resume", ty, |draft| outcome = write(draft));
    if let Some(name) = module.function_names.get(&frame.function).cloned() {
        module.function_names.insert(function, name);
    }
    outcome.map(|()| function)
}

/// Finds the blocks that a site is in, from the outermost on, and takes `types` up to the site.
fn open_blocks(body: &[Original<'_>], site: usize, types: &mut Types) -> Result<Vec<Open>> {
    use Operator::*;

    let starts =
        |it: &Operator<'_>| matches!(it, Block { .. } | Loop { .. } | If { .. } | TryTable { .. });
    let mut open = Vec::new();
    for (start, Original { operator, .. }) in body[..site].iter().enumerate() {
        types.step(operator)?;
        if starts(operator) {
            open.push(Open { start, arm_end: usize::MAX, end: 0, floor: types.floor() });
        } else if let End = operator {
            open.pop();
        }
    }
    let (mut unfinished, mut deeper) = (open.iter_mut().rev().peekable(), 0);
    for (at, Original { operator, .. }) in body.iter().enumerate().skip(site) {
        let Some(block) = unfinished.peek_mut() else { break };
        match operator {
            Else if deeper == 0 => block.arm_end = at,
            End if deeper == 0 => {
                (block.arm_end, block.end) = (block.arm_end.min(at), at);
                unfinished.next();
            }
            End => deeper -= 1,
            _ => deeper += usize::from(starts(operator)),
        }
    }
    Ok(open)
}

/// The types of two blocks without parameters. The first gives the parameters of the block that
/// `operator` starts, and the second its results.
fn block_types(module: &mut Module, operator: &Operator<'_>) -> Result<[BlockType; 2]> {
    use Operator::*;

    let ty = match operator {
        Block { blockty } | Loop { blockty } | If { blockty } => *blockty,
        TryTable { try_table } => try_table.ty,
        _ => unreachable!("only these start a block"),
    };
    let wasmparser::BlockType::FuncType(index) = ty else {
        return Ok([BlockType::Empty, ty.try_into().map_err(Error::invalid)?]);
    };
    let ty = module.signature(index).expect("a block has a function type").clone();
    let mut giving = |types| module.add_type(&[], &convert(types)?).map(BlockType::FunctionType);
    Ok([giving(ty.params())?, giving(ty.results())?])
}

struct Writer<'a> {
    body: &'a [Original<'a>],
    labels: Labels,
    draft: &'a mut Draft,
}

impl Writer<'_> {
    fn push(&mut self, ty: ValType, value: Value) -> Result<()> {
        if matches!(ty, ValType::Ref(_)) && value & Value::from(u32::MAX) == 0 {
            return Err(Error::invalid(
                "a function that waits for its input holds a reference, such as to an exception \
                 that it has caught; have it read before that",
            ));
        }
        constant(ty, value).encode(&mut self.draft.code);
        Ok(())
    }

    fn add_local(&mut self, ty: ValType, value: Value) -> Result<()> {
        let local = self.draft.add_local(ty);
        self.push(ty, value)?;
        self.draft.sink().local_set(local);
        Ok(())
    }

    /// Opens a block that has the label of the original's.
    fn open(&mut self, original: &Operator<'_>, [again, done]: [BlockType; 2]) -> Result<()> {
        if let Operator::Loop { .. } = original {
            self.draft.sink().block(done).block(again);
            self.labels.add(1);
            self.labels.enter();
            return Ok(());
        }
        let mut code = InstructionSink::new(&mut self.draft.code);
        match self.labels.follow(original)? {
            Some(wasm_encoder::Instruction::TryTable(_, catches)) => {
                code.try_table(done, catches.iter().cloned())
            }
            _ => code.block(done),
        };
        Ok(())
    }

    fn copy(&mut self, range: std::ops::Range<usize>) -> Result<()> {
        self.body[range].iter().try_for_each(|original| self.labels.copy(original, self.draft))
    }

    /// Writes all that follows the site, but for the function's `end`.
    fn finish(&mut self, site: usize, open: &[Open], most_code: u64) -> Result<()> {
        let mut next = site + 1;
        for block in open.iter().rev() {
            self.copy(next..block.arm_end)?;
            self.labels.leave();
            if let Operator::Loop { .. } = self.body[block.start].operator {
                self.draft.sink().br(1).end();
                self.copy(block.start..block.end + 1)?;
                self.labels.remove(1);
            }
            self.draft.sink().end();
            next = block.end + 1;
            if self.draft.code.len() as u64 > most_code {
                return Err(too_deep(most_code));
            }
        }
        self.copy(next..self.body.len() - 1)
    }
}
