//! Gives a function for Dandelion the memory that it would import.
//!
//! Only a memory that a module defines comes from the host's creator, and can have an image.

use wasm_encoder::ExportKind;

use crate::module::Module;
use crate::reserved;

pub(crate) fn function(module: &mut Module) {
    if module.global_names.contains_key(reserved::SYSTEM_DATA) && module.memories.len() == 1 {
        module.define_only_import_as_memory();
        module.add_export(reserved::FUNCTION_MEMORY, ExportKind::Memory, 0);
    }
}
