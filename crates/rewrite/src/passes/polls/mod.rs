//! Makes a running guest notice signals.
//!
//! A module that has [`deliver`](mod@super::signals) gets polls, in its loops and at the entry of
//! some functions. Each loads a flag, and calls `deliver` if that is set.
//!
//! A call costs registers even where it is never made. So most functions go without
//! a poll at their [entry](mod@entries), and a loop that makes no other call has this
//! one put outside it:
//!
//! ```text
//! block $done
//!   loop $again
//!     block $signalled
//!       loop
//!         br_if $signalled, if the flag is set
//!         the body
//!       end
//!       br $done
//!     end
//!     call deliver
//!     br $again
//!   end
//! end
//! ```
//!
//! No float register survives a call, and Cranelift keeps a value that must survive
//! one on the stack throughout the loop. So the [floats that a loop carries](loops)
//! go through the call as arguments and results, which makes them other values.

mod entries;
mod loops;

use std::collections::HashMap;

use wasm_encoder::{BlockType, ExportKind, MemArg, ValType};
use wasmparser::{MemoryType, Operator};

use self::entries::{Entry, entries};
use crate::error::{Error, Result};
use crate::module::{Draft, Labels, Module, Original};
use crate::reserved;

/// How many blocks are added around a loop.
const AROUND_LOOP: u32 = 3;

/// The flag has a memory to itself, so that no guest instruction can reach it.
/// With pages of one byte, that memory needs no address space of its own.
const FLAG_MEMORY: MemoryType = MemoryType {
    memory64: false,
    shared: false,
    initial: 4,
    maximum: Some(4),
    page_size_log2: Some(0),
};

/// Adds the flag, and returns the immediate with which to load it. The load must
/// be atomic, or the compiler would hoist it out of a loop.
fn add_flag(module: &mut Module) -> MemArg {
    let memory_index = module.add_memory(FLAG_MEMORY);
    module.add_export(reserved::SIGNAL_FLAG, ExportKind::Memory, memory_index);
    MemArg { offset: 0, align: 2, memory_index }
}

pub(crate) fn polls(module: &mut Module, deliver: u32) -> Result<()> {
    let entries = entries(module, deliver)?;
    let mut writer = Writer {
        flag: add_flag(module),
        deliver,
        carriers: HashMap::new(),
        next_function: module.defined_functions().end,
    };
    module.redraft(
        |function| function != deliver,
        |body, draft| match entries[draft.function as usize] {
            Entry::Wrapper => {
                writer.wrapper(body, draft);
                Ok(())
            }
            entry => writer.function(entry == Entry::Polled, body, draft),
        },
    )?;

    let mut carriers: Vec<_> = writer.carriers.into_iter().collect();
    carriers.sort_by_key(|&(_, function)| function);
    for (types, _) in carriers {
        let ty = module.add_type(&types, &types)?;
        module.add_function("poll", ty, |draft| {
            draft.sink().call(deliver);
            (0..).zip(&types).for_each(|(param, _)| _ = draft.sink().local_get(param));
        });
    }
    Ok(())
}

struct Writer {
    flag: MemArg,
    deliver: u32,
    /// Functions still to be added, which call `deliver` and return their arguments.
    carriers: HashMap<Vec<ValType>, u32>,
    next_function: u32,
}

impl Writer {
    fn poll(&self, draft: &mut Draft) {
        let mut code = draft.sink();
        code.i32_const(0).i32_atomic_load(self.flag).if_(BlockType::Empty).call(self.deliver).end();
    }

    fn wrapper(&self, body: &[Original<'_>], draft: &mut Draft) {
        for original in body {
            if original.operator == (Operator::Call { function_index: self.deliver }) {
                self.poll(draft);
            } else {
                draft.code.extend_from_slice(original.bytes);
            }
        }
    }

    fn function(&mut self, at_entry: bool, body: &[Original<'_>], draft: &mut Draft) -> Result<()> {
        use Operator::*;

        if at_entry {
            self.poll(draft);
        }
        let mut without_calls = loops::carried_floats(body, draft);
        let mut labels = Labels::default();
        labels.enter();
        // For each open block, if it is a loop with blocks around it, what that carries.
        let mut open: Vec<Option<Vec<u32>>> = Vec::new();
        let mut due = None;
        for (at, original) in body.iter().enumerate() {
            let next = |offset: usize| body.get(at + offset).map(|next| &next.operator);
            match (&original.operator, next(1), next(2)) {
                // A function that calls `setjmp` starts so, and only from inside the
                // `try_table` can a handler jump back into it.
                (Loop { .. }, Some(Block { .. }), Some(TryTable { .. })) => due = Some(at + 2),
                // A loop with parameters would need a new type, and compilers make none.
                (&Loop { blockty }, ..)
                    if !matches!(blockty, wasmparser::BlockType::FuncType(_))
                        && let Some(carried) = without_calls.remove(&at) =>
                {
                    self.start_loop(blockty.try_into().map_err(Error::invalid)?, draft);
                    labels.add(AROUND_LOOP);
                    labels.enter();
                    open.push(Some(carried));
                    continue;
                }
                (Loop { .. }, ..) => due = Some(at),
                _ => {}
            }
            labels.copy(original, draft)?;
            match original.operator {
                Block { .. } | Loop { .. } | If { .. } | TryTable { .. } => open.push(None),
                End if let Some(Some(floats)) = open.pop() => {
                    self.end_loop(floats, draft);
                    labels.remove(AROUND_LOOP);
                }
                _ => {}
            }
            if due == Some(at) {
                self.poll(draft);
            }
        }
        Ok(())
    }

    fn start_loop(&self, ty: BlockType, draft: &mut Draft) {
        let mut code = draft.sink();
        code.block(ty).loop_(BlockType::Empty).block(BlockType::Empty).loop_(ty);
        code.i32_const(0).i32_atomic_load(self.flag).br_if(1);
    }

    fn end_loop(&mut self, floats: Vec<u32>, draft: &mut Draft) {
        let convert = |local| ValType::try_from(draft.local_type(local)).expect("floats convert");
        let mut floats: Vec<_> = floats.into_iter().map(|local| (convert(local), local)).collect();
        // In order, so that few lists of types occur.
        floats.sort();
        let callee = if floats.is_empty() {
            self.deliver
        } else {
            *self.carriers.entry(floats.iter().map(|&(ty, _)| ty).collect()).or_insert_with(|| {
                self.next_function += 1;
                self.next_function - 1
            })
        };

        let mut code = draft.sink();
        code.br(2).end();
        floats.iter().for_each(|&(_, local)| _ = code.local_get(local));
        code.call(callee);
        floats.iter().rev().for_each(|&(_, local)| _ = code.local_set(local));
        code.br(0).end().unreachable().end();
    }
}
