//! Defers the start function.
//!
//! It would run during instantiation, before the host can stop it.

use wasm_encoder::ExportKind;

use crate::module::Module;
use crate::reserved;

pub(crate) fn start(module: &mut Module) {
    if let Some(start) = module.start.take() {
        module.add_export(reserved::START, ExportKind::Func, start);
    }
}
