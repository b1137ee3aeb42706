//! Lets the host replace the main stack.
//!
//! WALI's toolchain links a shadow stack of 64 KiB, often just above static
//! data, where an overflow corrupts silently. This pass exports the stack
//! pointer, which the host then points at a mapping with a guard below it.

use wasm_encoder::ExportKind;
use wasmparser::ValType;

use crate::module::Module;
use crate::reserved;

/// The global that points into the shadow stack, if that is certain.
pub(super) fn stack_pointer(module: &Module) -> Option<u32> {
    let named = module.global_names.get("__stack_pointer").copied();
    // A stripped program shows by this import that it was linked with WALI's
    // libc, and there the stack pointer is the first global.
    let by_convention = || module.imported_function(thinwall_abi::MODULE, "__init").map(|_| 0);
    let index = named.or_else(by_convention)?;
    let global = module.globals.get(index as usize)?;
    (global.mutable && global.content_type == ValType::I32).then_some(index)
}

pub(crate) fn stack(module: &mut Module) {
    if let Some(index) = stack_pointer(module) {
        module.add_export(reserved::STACK_POINTER, ExportKind::Global, index);
    }
}
