//! Lets the host stop a running guest.
//!
//! The host does that with a signal, which raises the store's stack limit so far that every
//! function which calls another traps on entry. If the signal finds the thread in the
//! module's own code, the host makes it call such a function at once: [`reserved::CHECK`],
//! which this pass adds. So loops and function entries need nothing.
//!
//! A guest can arrange to be elsewhere nearly always, in the engine's functions or in its
//! imports. So wherever control comes back from those, it calls that function itself.

use std::collections::HashMap;

use wasm_encoder::{BlockType, ExportKind, InstructionSink, ValType};
use wasmparser::Operator;

use crate::error::Result;
use crate::module::{Edit, Module};
use crate::reserved;

/// Wasmtime copies a constant number of bytes, up to this many, without calling the engine.
const INLINE_COPY: u32 = 128;

/// Must be the last pass that adds a function: the host interrupts only those before its own.
///
/// `needs_check` says of an import's module whether it may return to a guest that was stopped.
pub(crate) fn checks(module: &mut Module, needs_check: impl Fn(&str) -> bool) -> Result<()> {
    let imports: Vec<_> = module.imported_functions.iter().map(|it| needs_check(&it.0)).collect();
    let is_checked_import = |function: u32| imports.get(function as usize) == Some(&true);
    wrap_indirect_imports(module, is_checked_import)?;

    let function = module.defined_functions().end;
    let check = |code: &mut InstructionSink<'_>| _ = code.i32_const(0).call(function);
    let mut constant = None;
    module.edit_code(
        |_| true,
        |operator, code| {
            let is_inline = constant.take().is_some_and(|len| len <= INLINE_COPY);
            match *operator {
                Operator::I32Const { value } => constant = Some(value.cast_unsigned()),
                Operator::MemoryCopy { .. } if is_inline => {}
                Operator::Call { function_index } if is_checked_import(function_index) => {
                    check(code);
                }
                // Control does not come back from these two.
                Operator::Throw { tag_index } => {
                    check(code);
                    code.throw(tag_index);
                    return Edit::Replace;
                }
                Operator::ThrowRef => {
                    check(code);
                    code.throw_ref();
                    return Edit::Replace;
                }
                _ if calls_engine(operator) => check(code),
                _ => {}
            }
            Edit::Keep
        },
    )?;

    // The call is never made. Without one, Wasmtime would not test the stack limit.
    let ty = module.add_type(&[ValType::I32], &[])?;
    module.add_function("check", ty, |draft| {
        let mut code = draft.sink();
        code.local_get(0).if_(BlockType::Empty);
        check(&mut code);
        code.end();
    });
    module.add_export(reserved::CHECK, ExportKind::Func, function);
    Ok(())
}

/// Leaves plain calls as the only way to these imports, by putting a wrapper in the place of
/// each that is in a table, is referred to, or is called as a tail call.
pub(crate) fn wrap_indirect_imports(
    module: &mut Module,
    is_selected: impl Fn(u32) -> bool,
) -> Result<()> {
    let (first, mut wrappers) = (module.defined_functions().end, HashMap::new());
    let mut next = first;
    let mut wrapper = |function| match is_selected(function) {
        true => *wrappers.entry(function).or_insert_with(|| {
            next += 1;
            next - 1
        }),
        false => function,
    };
    module.redirect(|_| false, &mut wrapper)?;
    module.edit_code(
        |_| true,
        |operator, code| {
            match *operator {
                Operator::RefFunc { function_index } => code.ref_func(wrapper(function_index)),
                Operator::ReturnCall { function_index: it } => code.return_call(wrapper(it)),
                _ => return Edit::Keep,
            };
            Edit::Replace
        },
    )?;

    let mut wrappers = Vec::from_iter(wrappers);
    wrappers.sort_by_key(|&(_, wrapper)| wrapper);
    for (import, _) in wrappers {
        let params = module.function_type(import).map_or(0, |ty| ty.params().len());
        module.add_function("import", module.type_index(import), |draft| {
            let mut code = draft.sink();
            (0..).take(params).for_each(|param| _ = code.local_get(param));
            code.call(import);
        });
    }
    Ok(())
}

/// Whether the engine carries this instruction out, and can take long over it.
///
/// A cast, or the first use of a table's slot, is over in nanoseconds. A loop of those spends
/// enough time in its own code for a repeated signal to find it there.
fn calls_engine(operator: &Operator<'_>) -> bool {
    use Operator::*;

    matches!(
        operator,
        MemoryGrow { .. }
            | MemoryFill { .. }
            | MemoryCopy { .. }
            | MemoryInit { .. }
            | TableGrow { .. }
            | TableFill { .. }
            | TableCopy { .. }
            | TableInit { .. }
            | ElemDrop { .. }
            | StructNew { .. }
            | StructNewDefault { .. }
            | ArrayNew { .. }
            | ArrayNewDefault { .. }
            | ArrayNewFixed { .. }
            | ArrayNewData { .. }
            | ArrayNewElem { .. }
            | ArrayFill { .. }
            | ArrayCopy { .. }
            | ArrayInitData { .. }
            | ArrayInitElem { .. }
    )
}
