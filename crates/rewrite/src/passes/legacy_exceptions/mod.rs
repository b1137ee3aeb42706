//! Translates the legacy exception instructions, which Wasmtime refuses, to the standard ones.
//!
//! ```text
//! try                  block $try
//!                        block $second
//!                          block $first
//!                            try_table (catch $tag $first) (catch_all_ref $second)
//!   the body                   the body
//!                            end
//!                            br $try
//! catch $tag               end
//!   a handler              a handler
//!                          br $try
//! catch_all              end
//!                        local.set $exception
//!   rethrow 0            local.get $exception, throw_ref
//! end                  end
//! ```
//!
//! Only a handler that a `rethrow` names takes a reference to its exception.
//!
//! `delegate` sends an exception past the handlers around it, to a [scope](scopes) further out. It
//! becomes a `catch_all_ref` that branches to that scope's *landing*, which throws again:
//!
//! ```text
//! block $landing
//!   the scope's body
//!   br, out of the scope
//! end
//! throw_ref
//! ```

mod scopes;
mod writer;

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use wasm_encoder::{BlockType, ValType};

use self::scopes::{Scope, Survey};
use crate::error::{Error, Result};
use crate::module::Module;

/// Must be the first pass: no other knows these instructions.
pub(crate) fn legacy_exceptions(module: &mut Module) -> Result<()> {
    let mut survey = Survey::default();
    module.scan(|function, operator| survey.step(function, operator))?;
    let mut functions = survey.finish();

    let mut types = BlockTypes { module, added: HashMap::new() };
    functions.values_mut().flatten().try_for_each(|scope| types.assign(scope))?;
    module.redraft(
        |function| functions.contains_key(&function),
        |body, draft| writer::write(&functions[&draft.function], body, draft),
    )
}

/// The types of the added blocks. Each lets its scope's parameters in, and an exception out.
struct BlockTypes<'a> {
    module: &'a mut Module,
    /// By parameters and results.
    added: HashMap<(Vec<ValType>, Vec<ValType>), u32>,
}

impl BlockTypes<'_> {
    fn assign(&mut self, scope: &mut Scope) -> Result<()> {
        let params = match scope.ty {
            wasmparser::BlockType::FuncType(ty) => self.params(ty)?,
            _ => Vec::new(),
        };
        for handler in &mut scope.handlers {
            let mut caught = match handler.tag {
                Some(tag) => self.params(self.module.tags[tag as usize])?,
                None => Vec::new(),
            };
            caught.extend(handler.is_rethrown.then_some(ValType::EXNREF));
            handler.block = self.get(&params, caught)?;
        }
        if let Some(landing) = &mut scope.landing {
            *landing = self.get(&params, vec![ValType::EXNREF])?;
        }
        Ok(())
    }

    fn params(&self, ty: u32) -> Result<Vec<ValType>> {
        let ty = self.module.signature(ty).expect("blocks and tags have function types");
        ty.params().iter().map(|&param| param.try_into().map_err(Error::invalid)).collect()
    }

    fn get(&mut self, params: &[ValType], results: Vec<ValType>) -> Result<BlockType> {
        Ok(match (params, &results[..]) {
            ([], []) => BlockType::Empty,
            ([], &[result]) => BlockType::Result(result),
            _ => BlockType::FunctionType(match self.added.entry((params.into(), results)) {
                Entry::Occupied(entry) => *entry.get(),
                Entry::Vacant(entry) => {
                    let ty = self.module.add_type(params, &entry.key().1)?;
                    *entry.insert(ty)
                }
            }),
        })
    }
}
