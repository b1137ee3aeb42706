//! Lets a guest run signal handlers.
//!
//! The guest calls its handlers itself, from an added function `deliver`, and the
//! host only says which. So no host frame lies between a handler and the code
//! that it interrupted, and `longjmp` can leave a handler as it leaves any call.
//!
//! Each syscall goes through a wrapper that calls `deliver` afterwards, and makes
//! the syscall again if the host asks. The [polls](mod@super::polls) come later: they
//! make that call conditional, and add others.
//!
//! A C library needs a say in that for `pthread_cancel`. If the module exports [`IS_CANCELLED`],
//! the wrapper asks it first, and may return `EINTR` instead.

use std::collections::HashMap;

use thinwall_abi::Errno;
use wasm_encoder::ValType::{I32, I64};
use wasm_encoder::{BlockType, ExportKind};
use wasmparser::{FuncType, ValType};

use super::stack::stack_pointer;
use crate::error::Result;
use crate::module::{Import, Module};
use crate::reserved;

const IMPORTS: [Import<'_>; 2] = [
    (reserved::SIGNAL_BEGIN, &[I32], &[I32, I32, I32, I32, I32, I32, I64]),
    (reserved::SIGNAL_END, &[I32, I64], &[]),
];

/// An export of the guest's own: `() -> i32`, which is not 0 if the call is to be given up.
const IS_CANCELLED: &str = "__syscall_is_cancelled";

pub(crate) fn signals(module: &mut Module) -> Result<()> {
    if module.imported_function(thinwall_abi::MODULE, "SYS_rt_sigaction").is_none() {
        return Ok(());
    }
    let deliver = add_deliver(module)?;
    module.add_export(reserved::DELIVER, ExportKind::Func, deliver);
    if module.has_rust {
        module.add_export(reserved::RUST_SIG_IGN, ExportKind::Func, deliver);
    }
    module.deliver = Some(deliver);

    let is_cancelled = module.exported_function(IS_CANCELLED)?.filter(|&function| {
        module.function_type(function) == Some(&FuncType::new([], [ValType::I32]))
    });
    let (mut wrappers, mut resultless) = (HashMap::new(), Vec::new());
    for (import, (from, name)) in (0..).zip(module.imported_functions.clone()) {
        if from == thinwall_abi::MODULE && name.starts_with("SYS_") {
            wrappers.insert(import, add_wrapper(module, import, &name, deliver, is_cancelled));
            if module.function_type(import).is_some_and(|ty| ty.results().is_empty()) {
                resultless.push(import);
            }
        }
    }
    // The request to make a call again is a result, so the wrapper needs one.
    module.add_import_results(&resultless, I64)?;
    module.redirect(
        |function| function < deliver,
        |function| wrappers.get(&function).copied().unwrap_or(function),
    )
}

fn add_deliver(module: &mut Module) -> Result<u32> {
    let begin = module.add_imports(reserved::MODULE, &IMPORTS)?;
    let end = begin + 1;
    let stack_pointer = stack_pointer(module);
    let has_table = module.has_function_table();
    let ty = module.add_type(&[], &[])?;
    let plain = module.add_type(&[I32], &[])?;
    let with_info = module.add_type(&[I32; 3], &[])?;

    Ok(module.add_function("deliver", ty, |draft| {
        let sp = draft.add_local(I32);
        let results = [I32, I32, I32, I32, I32, I32, I64].map(|ty| draft.add_local(ty));
        let [kind, handler, signo, info, context, new_sp, mask] = results;
        let mut code = draft.sink();
        if let Some(global) = stack_pointer {
            code.global_get(global).local_set(sp);
        }
        code.loop_(BlockType::Empty).local_get(sp).call(begin);
        for &result in results.iter().rev() {
            code.local_set(result);
        }
        code.local_get(kind).i32_eqz().br_if(1);

        if let Some(global) = stack_pointer {
            code.local_get(new_sp).global_set(global);
        }
        if has_table {
            code.local_get(kind).i32_const(1).i32_eq().if_(BlockType::Empty);
            code.local_get(signo).local_get(handler).call_indirect(0, plain);
            code.else_().local_get(signo).local_get(info).local_get(context);
            code.local_get(handler).call_indirect(0, with_info).end();
        } else {
            code.unreachable();
        }
        if let Some(global) = stack_pointer {
            code.local_get(sp).global_set(global);
        }
        code.local_get(context).local_get(mask).call(end).br(0).end();
    }))
}

fn add_wrapper(
    module: &mut Module,
    import: u32,
    name: &str,
    deliver: u32,
    is_cancelled: Option<u32>,
) -> u32 {
    let ty = module.function_type(import).expect("a function has a function type").clone();
    module.add_function(name, module.type_index(import), |draft| {
        let is_narrow = ty.results() == [ValType::I32];
        let can_restart = is_narrow || matches!(ty.results(), [] | [ValType::I64]);
        let result = can_restart.then(|| draft.add_local(if is_narrow { I32 } else { I64 }));
        let mut code = draft.sink();
        if can_restart {
            code.loop_(BlockType::Empty);
        }
        for (param, _) in (0..).zip(ty.params()) {
            code.local_get(param);
        }
        code.call(import).call(deliver);
        if let Some(result) = result {
            code.local_tee(result);
            if is_narrow {
                code.i64_extend_i32_s();
            }
            code.i64_const(reserved::RESTART).i64_eq();
            if let Some(is_cancelled) = is_cancelled.filter(|_| !is_narrow) {
                code.if_(BlockType::Empty).call(is_cancelled).i32_eqz().br_if(1);
                code.i64_const(-i64::from(Errno::EINTR.number())).local_set(result).end();
            } else {
                code.br_if(0);
            }
            code.end();
            if !ty.results().is_empty() {
                code.local_get(result);
            }
        }
    })
}
