//! What a guest may contain.

use wasmparser::{Parser, Validator, WasmFeatures};

use crate::error::{Cause, OrInvalid, Result};
use crate::module::Module;
use crate::reserved;

/// WebAssembly 3.0 without 64-bit memories. Custom page sizes stay off: they
/// are how the memory creator recognises a stop flag.
pub(crate) const FEATURES: WasmFeatures = WasmFeatures::WASM3.difference(WasmFeatures::MEMORY64);

/// Must precede every pass. A pass adds items at the end of an index space, so
/// an index that is out of range here would name the host's item afterwards.
pub(crate) fn validate(wasm: &[u8]) -> Result<()> {
    if Parser::is_component(wasm) {
        return Err(Cause::Component.into());
    }
    Validator::new_with_features(FEATURES).validate_all(wasm).or_invalid()?;
    Ok(())
}

/// Refuses an import module or an export name that the passes could collide with.
pub(crate) fn check_name(name: &str) -> Result<()> {
    match name.strip_prefix(reserved::MODULE) {
        Some(rest) if rest.is_empty() || rest.starts_with('.') => {
            Err(Cause::Reserved(name.to_owned()).into())
        }
        _ => Ok(()),
    }
}

/// Validates a module and lists the module and name of each imported function.
pub fn function_imports(wasm: &[u8]) -> Result<Vec<(String, String)>> {
    validate(wasm)?;
    Ok(Module::parse(wasm)?.imported_functions)
}
