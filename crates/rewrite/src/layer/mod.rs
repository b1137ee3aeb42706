//! Prepares a Wasm layer for the host.

mod accessors;
mod token;
mod watcher;

pub use accessors::{SLOTS, module as accessors};
pub use wasm_encoder::ValType;
pub use watcher::module as watcher;

use crate::error::{Error, Result};
use crate::module::Module;
use crate::validate::{Exceptions, check_exports, validate};
use crate::{passes, reserved};

/// Validates a layer, and applies the passes that link it and let it be stopped.
pub fn prepare(wasm: &[u8]) -> Result<Vec<u8>> {
    let wasm = thinwall_abi::skip_shebang(wasm);
    let exceptions = validate(wasm)?;
    check_exports(wasm)?;
    let mut module = Module::parse(wasm)?;
    let is_for_threads = module.define_shared_memory()?;
    if !module.imports_only_functions() {
        return Err(Error::invalid("a layer can import only functions"));
    }
    if exceptions == Exceptions::Legacy {
        passes::legacy_exceptions(&mut module)?;
    }
    accessors::redirect(&mut module)?;
    token::pass_to_host(&mut module)?;
    if is_for_threads {
        let (from, name) = reserved::LAYER_MEMORY;
        module.import_only_memory(from, name);
    }
    passes::start(&mut module);
    passes::bulk(&mut module)?;
    // Every import of a layer is the kernel's.
    passes::checks(&mut module, |_| false)?;
    Ok(module.encode())
}
