//! Tells the host which instance of a layer is calling it.
//!
//! The host keeps a layer's memory and descriptors in the store's data, where the
//! embedder can replace them. An earlier layer would then act on a later guest's
//! state. Wasmtime can say who the caller is, but that takes as long as the rest
//! of a call. So each of the host's functions gets one more argument: a global
//! that the host has set for this instance.

use wasm_encoder::{ExportKind, ValType};
use wasmparser::Operator;

use crate::error::Result;
use crate::module::{Edit, Module};
use crate::reserved::{ACCESSORS, LAYER_TOKEN};

pub(super) fn pass_to_host(module: &mut Module) -> Result<()> {
    let token = module.add_counter();
    module.add_export(LAYER_TOKEN, ExportKind::Global, token);
    let is_hosts: Vec<bool> =
        module.imported_functions.iter().map(|(from, _)| from != ACCESSORS).collect();
    module.extend_imports(&is_hosts, ValType::I64)?;
    module.edit_code(
        |_| true,
        |operator, code| {
            let takes_token = |function: u32| is_hosts.get(function as usize) == Some(&true);
            match *operator {
                Operator::Call { function_index: f } if takes_token(f) => {
                    code.global_get(token).call(f)
                }
                Operator::ReturnCall { function_index: f } if takes_token(f) => {
                    code.global_get(token).return_call(f)
                }
                _ => return Edit::Keep,
            };
            Edit::Replace
        },
    )
}
