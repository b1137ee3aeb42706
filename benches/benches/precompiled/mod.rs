//! A program on one of the back ends.
#![expect(unsafe_code, reason = "loads the native code that it has just compiled")]

use thinwall::{Backend, Cpu, Error, Program, RuntimeBuilder, Target};

/// Compiles a module for this machine's processor, as the peers do.
pub(crate) fn precompiled(
    options: &RuntimeBuilder,
    backend: Backend,
    wasm: &[u8],
) -> Result<Program, Error> {
    let code =
        options.precompile_bytes(&Target::default().cpu(Cpu::Native).backend(backend), wasm)?;
    // SAFETY: the code has been compiled just above.
    unsafe { options.build()?.load_precompiled_bytes(code) }
}
