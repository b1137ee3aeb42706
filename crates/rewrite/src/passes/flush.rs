//! Makes returning from `main` do what C requires.
//!
//! WALI's `_start` hands `main`'s result straight to `__proc_exit`, so `atexit`
//! handlers do not run and buffered output is lost. This pass sends it to the
//! program's own `exit` instead. It finds both functions in the name section,
//! and leaves a module alone that lacks either.

use wasmparser::Operator;

use crate::error::Result;
use crate::module::{Edit, Module};

pub(crate) fn flush(module: &mut Module) -> Result<()> {
    let (Some(start), Some(exit), Some(proc_exit)) = (
        module.defined_function("_start"),
        module.defined_function("exit"),
        module.imported_function(thinwall_abi::MODULE, "__proc_exit"),
    ) else {
        return Ok(());
    };
    if module.function_type(exit) != module.function_type(proc_exit) {
        return Ok(());
    }
    module.edit_code(
        |function| function == start,
        |operator, code| match *operator {
            Operator::Call { function_index } if function_index == proc_exit => {
                code.call(exit);
                Edit::Replace
            }
            _ => Edit::Keep,
        },
    )
}
