//! Makes a command keep a copy of its call stack, in a memory that it cannot name.
//!
//! Each function that can reach an import has a frame there. It stores each local whenever it sets
//! it, and its operands before a call or a block. So the host can read the stack during any call of
//! an import, and the command need not run a second time.
//!
//! The memory starts with [`NEXT`] and [`CALLER_OF_IMPORT`], and the frames follow. A frame is a
//! header, a [`SLOT`] for each local, and one for each operand.

use std::collections::{HashMap, HashSet};

use wasm_encoder::{BlockType, InstructionSink, MemArg, ValType};
use wasmparser::{MemoryType, Operator};

use super::Value;
use crate::error::{Error, Result};
use crate::module::{Draft, Module, Original, Types};

/// The bytes for any value, for a frame's header, and for the start of the memory.
const SLOT: usize = size_of::<Value>();

/// The address of a word: where the next frame goes, less [`SLOT`].
const NEXT: usize = 0;
/// The address of a word: the frame that has last called an import.
const CALLER_OF_IMPORT: usize = 4;

/// The offsets of the words in a header: the frame's size, its function, and the position of the
/// call that it is in.
const SIZE: usize = 0;
const FUNCTION: usize = 4;
const SITE: usize = 8;

/// A call in progress.
pub(super) struct Frame {
    pub(super) function: u32,
    /// How many instructions precede the call that it makes.
    pub(super) site: usize,
    /// Its locals and then its operands. For a reference, the low 32 bits say whether it is null.
    pub(super) slots: Vec<Value>,
}

/// Reads the frames of a command that is in a call of an import, from the outermost on.
pub(super) fn read(memory: &[u8]) -> Result<Vec<Frame>> {
    let word = |at: usize| Some(u32::from_le_bytes(*memory.get(at..)?.first_chunk()?));
    let walk = || {
        let (mut frames, mut at, last) = (Vec::new(), SLOT, word(CALLER_OF_IMPORT)? as usize);
        while at <= last {
            let end = at + word(at + SIZE)? as usize;
            let slots = memory.get(at + SLOT..end)?.as_chunks().0;
            frames.push(Frame {
                function: word(at + FUNCTION)?,
                site: word(at + SITE)? as usize,
                slots: slots.iter().copied().map(Value::from_le_bytes).collect(),
            });
            at = end;
        }
        Some(frames)
    };
    walk().filter(|frames| !frames.is_empty()).ok_or_else(damaged)
}

/// Only a guest whose accesses are not checked can bring this about.
pub(super) fn damaged() -> Error {
    Error::invalid("it has written over the copy of its stack")
}

/// What the functions with frames share.
struct Stack {
    memory: u32,
    /// The function `(size, function) -> frame`.
    enter: u32,
    imports: u32,
    /// The imports, and the functions that can reach one.
    pausing: HashSet<u32>,
}

pub(super) fn record(module: &mut Module) -> Result<()> {
    let pausing = pausing_functions(module)?;
    let mut types = module.types_in(|function| pausing.contains(&function))?;
    let exported = module.exported_functions()?;
    let ty = MemoryType {
        memory64: false,
        shared: false,
        initial: 1,
        maximum: None,
        page_size_log2: None,
    };
    let (memory, functions) = (module.add_memory(ty), module.defined_functions());
    let stack = Stack { memory, enter: functions.end, imports: functions.start, pausing };
    module.redraft(
        |function| stack.pausing.contains(&function),
        |body, draft| {
            let types = types.remove(&draft.function).expect("it has been selected");
            let is_exported = exported.contains(&draft.function);
            Recorder::new(&stack, types, draft).write(body, is_exported)
        },
    )?;
    let ty = module.add_type(&[ValType::I32; 2], &[ValType::I32])?;
    module.add_function("enter", ty, |draft| stack.write_enter(draft));
    Ok(())
}

fn pausing_functions(module: &Module) -> Result<HashSet<u32>> {
    use Operator::*;

    let mut found = Vec::from_iter(0..module.defined_functions().start);
    let mut callers: HashMap<u32, Vec<u32>> = HashMap::new();
    module.scan(|function, operator| match *operator {
        Call { function_index } | ReturnCall { function_index } => {
            callers.entry(function_index).or_default().push(function);
        }
        CallIndirect { .. } | CallRef { .. } | ReturnCallIndirect { .. } | ReturnCallRef { .. } => {
            found.push(function);
        }
        _ => {}
    })?;
    let mut pausing = HashSet::new();
    while let Some(function) = found.pop() {
        pausing.insert(function);
        found.extend(callers.remove(&function).unwrap_or_default());
    }
    Ok(pausing)
}

fn int(number: usize) -> i32 {
    number.try_into().expect("a valid function is smaller")
}

impl Stack {
    fn at(&self, offset: usize) -> MemArg {
        MemArg { offset: offset as u64, align: 0, memory_index: self.memory }
    }

    /// Makes room for a frame, and fills in the start of its header.
    fn write_enter(&self, draft: &mut Draft) {
        let [size, function, frame] = [0, 1, draft.add_local(ValType::I32)];
        let mut code = draft.sink();
        code.i32_const(0).i32_load(self.at(NEXT)).i32_const(int(SLOT)).i32_add().local_set(frame);
        code.loop_(BlockType::Empty);
        code.local_get(frame).local_get(size).i32_add().i32_const(16).i32_shr_u();
        code.memory_size(self.memory).i32_ge_u().if_(BlockType::Empty);
        code.i32_const(1).memory_grow(self.memory).i32_const(-1).i32_ne().br_if(1).unreachable();
        code.end().end();
        code.local_get(frame).local_get(size).i32_store(self.at(SIZE));
        code.local_get(frame).local_get(function).i32_store(self.at(FUNCTION));
        code.local_get(frame);
    }
}

/// Rewrites one function.
struct Recorder<'a> {
    stack: &'a Stack,
    types: Types,
    draft: &'a mut Draft,
    /// The original's locals.
    locals: Vec<wasmparser::ValType>,
    /// The locals with the frame's address, and with [`NEXT`] for the functions that this calls.
    frame: u32,
    next: u32,
    /// How many operands, from the bottom, are in their slots.
    stored: usize,
    /// The most slots that it has used.
    slots: usize,
    /// The locals that have held operands, by their type and their number among those of that type.
    temporaries: HashMap<(ValType, usize), u32>,
}

impl<'a> Recorder<'a> {
    fn new(stack: &'a Stack, types: Types, draft: &'a mut Draft) -> Self {
        let locals = Vec::from_iter(types.locals());
        let [frame, next] = [(); 2].map(|()| draft.add_local(ValType::I32));
        let (slots, temporaries) = (locals.len(), HashMap::new());
        Self { stack, types, draft, locals, frame, next, stored: 0, slots, temporaries }
    }

    fn write(mut self, body: &[Original<'_>], is_exported: bool) -> Result<()> {
        use Operator::*;

        (0..).take(self.locals.len()).for_each(|local| self.store_initial(local));
        for (site, Original { operator, bytes }) in body.iter().enumerate() {
            let is_reachable = self.types.is_reachable();
            let beneath = self.types.height().saturating_sub(self.types.taken_by(operator));
            let pauses = match *operator {
                Call { function_index } => self.stack.pausing.contains(&function_index),
                _ => matches!(operator, CallIndirect { .. } | CallRef { .. }),
            };
            match *operator {
                _ if !is_reachable => {}
                // A call of an import is made again, so its arguments are needed too.
                Call { function_index } if function_index < self.stack.imports => {
                    self.store_operands(self.types.height())?;
                    let (frame, to) = (self.frame, self.stack.at(CALLER_OF_IMPORT));
                    self.draft.sink().i32_const(0).local_get(frame).i32_store(to);
                }
                Block { .. } | Loop { .. } | If { .. } | TryTable { .. } => {
                    self.store_operands(beneath)?;
                }
                ReturnCall { .. } | ReturnCallIndirect { .. } | ReturnCallRef { .. } => {
                    self.leave()
                }
                _ if pauses => self.store_operands(beneath)?,
                _ => {}
            }
            if pauses {
                let mut code = self.draft.sink();
                code.local_get(self.frame).i32_const(int(site)).i32_store(self.stack.at(SITE));
                code.i32_const(0).local_get(self.next).i32_store(self.stack.at(NEXT));
            }
            self.draft.code.extend_from_slice(bytes);
            match *operator {
                LocalSet { local_index } | LocalTee { local_index } => {
                    self.store(
                        local_index,
                        self.locals[local_index as usize],
                        local_index as usize,
                    );
                }
                // An import may call this export many times before its own caller goes on.
                _ if pauses && is_exported => self.leave(),
                _ => {}
            }
            let is_end = matches!(operator, Else | End);
            let left = if is_end { self.types.floor() } else { beneath.max(self.types.floor()) };
            self.types.step(operator)?;
            self.stored = self.stored.min(left).min(self.types.height());
        }
        self.write_prologue();
        Ok(())
    }

    /// Comes last, since it needs the frame's size.
    fn write_prologue(self) {
        let (size, mut prologue) = (int(self.slots * SLOT), Vec::new());
        let mut code = InstructionSink::new(&mut prologue);
        code.i32_const(size + int(SLOT)).i32_const(self.draft.function.cast_signed());
        code.call(self.stack.enter).local_tee(self.frame);
        code.i32_const(size).i32_add().local_set(self.next);
        self.draft.code.splice(..0, prologue);
    }

    /// Lets the next frame take this one's place.
    fn leave(&mut self) {
        let mut code = self.draft.sink();
        code.i32_const(0).local_get(self.frame).i32_const(int(SLOT)).i32_sub();
        code.i32_store(self.stack.at(NEXT));
    }

    fn store_initial(&mut self, local: u32) {
        let ty = self.locals[local as usize];
        if ty.is_defaultable() {
            return self.store(local, ty, local as usize);
        }
        // It cannot be read yet, and is never null.
        let to = self.stack.at(SLOT * (1 + local as usize));
        self.draft.sink().local_get(self.frame).i32_const(0).i32_store(to);
    }

    /// Copies a local to a slot.
    fn store(&mut self, local: u32, ty: wasmparser::ValType, slot: usize) {
        use wasmparser::ValType::*;

        let (to, mut code) = (self.stack.at(SLOT * (1 + slot)), self.draft.sink());
        code.local_get(self.frame).local_get(local);
        match ty {
            I32 => code.i32_store(to),
            I64 => code.i64_store(to),
            F32 => code.f32_store(to),
            F64 => code.f64_store(to),
            V128 => code.v128_store(to),
            Ref(_) => code.ref_is_null().i32_store(to),
        };
    }

    /// Sees to it that this many operands, from the bottom, are in their slots.
    fn store_operands(&mut self, count: usize) -> Result<()> {
        let first = self.stored.max(self.types.floor());
        if first >= count {
            return Ok(());
        }
        let (mut taken, mut counts) = (Vec::new(), HashMap::new());
        for position in (first..self.types.height()).rev() {
            let ty = self.types.operand(position).expect("reachable code has known types");
            let encoded = encode(ty)?;
            let number = *counts.entry(encoded).and_modify(|count| *count += 1).or_insert(0);
            let local = self.temporaries.entry((encoded, number));
            let local = *local.or_insert_with(|| self.draft.add_local(encoded));
            self.draft.sink().local_set(local);
            if position < count {
                self.store(local, ty, self.locals.len() + position);
            }
            taken.push(local);
        }
        taken.iter().rev().for_each(|local| _ = self.draft.sink().local_get(*local));
        self.stored = count;
        self.slots = self.slots.max(self.locals.len() + count);
        Ok(())
    }
}

/// The validator knows the type of a reference to a particular type of function only by a number of
/// its own.
pub(super) fn encode(ty: wasmparser::ValType) -> Result<ValType> {
    ty.try_into().map_err(|_| {
        Error::invalid("it holds a typed reference to a function during a call or a block")
    })
}
