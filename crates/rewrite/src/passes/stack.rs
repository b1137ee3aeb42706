//! Lets the host replace the main stack.
//!
//! WALI's toolchain links a shadow stack of 64 KiB, often just above static
//! data, where an overflow corrupts silently. This pass exports the stack
//! pointer, which the host then points at a mapping with a guard below it.

use wasm_encoder::ExportKind;
use wasmparser::ValType;

use crate::module::Module;
use crate::reserved;

pub(crate) fn stack(module: &mut Module) {
    let named = module.global_names.get("__stack_pointer").copied();
    // A stripped program shows by this import that it was linked with WALI's
    // libc, and there the stack pointer is the first global.
    let by_convention = || module.imported_function(thinwall_abi::MODULE, "__init").map(|_| 0);
    let Some(index) = named.or_else(by_convention) else { return };
    let global = module.globals.get(index as usize);
    if global.is_some_and(|global| global.mutable && global.content_type == ValType::I32) {
        module.add_export(reserved::STACK_POINTER, ExportKind::Global, index);
    }
}
