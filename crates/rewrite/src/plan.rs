//! The order of the passes.

use std::borrow::Cow;

use crate::module::Module;
use crate::passes::{self, Image};
use crate::validate::{self, Exceptions};
use crate::{Error, Rewriter, lines, reserved, snapshot};

/// Every pass, for `thinwall-memory`, which alone can run what its own produce.
pub struct Plan<'a> {
    /// The options for a guest, or `None` for a module that needs no passes for guests.
    pub guest: Option<&'a Rewriter>,
    /// Whether to redirect accesses outside the memory.
    pub clamp: bool,
    /// Whether to take large data segments out, as [`Image`]s.
    pub image: bool,
}

impl Plan<'_> {
    /// A module that no pass has to change is returned as it is.
    pub fn apply<'w>(&self, wasm: &'w [u8]) -> Result<(Cow<'w, [u8]>, Vec<Image>), Error> {
        let wasm = thinwall_abi::skip_shebang(wasm);
        let is_legacy = validate::validate(wasm)? == Exceptions::Legacy;
        let mut module = Module::parse(wasm)?;
        let has_lines = self.guest.is_some_and(|guest| guest.lines);
        if has_lines {
            lines::mark(wasm, &mut module);
        }
        if is_legacy {
            passes::legacy_exceptions(&mut module)?;
        }
        if let Some(guest) = self.guest {
            validate::check_exports(wasm)?;
            if module.imports_from(thinwall_abi::MODULE) {
                passes::flush(&mut module)?;
                passes::stack(&mut module);
                // Each of these treats the calls that the earlier ones add as the guest's.
                passes::longjmp(&mut module)?;
                if guest.signals.unwrap_or(guest.interruptible) {
                    passes::signals(&mut module)?;
                }
                if guest.threads {
                    passes::threads(&mut module)?;
                }
                if guest.adapt_casts {
                    passes::casts(&mut module)?;
                }
            } else {
                if guest.snapshots {
                    snapshot::expose_state(&mut module)?;
                }
                if guest.threads {
                    passes::wasi_threads(&mut module)?;
                }
            }
            if guest.functions {
                passes::function(&mut module);
            }
            passes::waits(&mut module)?;
            passes::start(&mut module);
            if guest.interruptible {
                passes::bulk(&mut module)?;
            }
        }
        let images = if self.image { passes::images(&mut module)? } else { Vec::new() };
        if self.clamp {
            passes::clamp(&mut module)?;
        }
        if let Some(deliver) = module.deliver {
            passes::polls(&mut module, deliver)?;
        }
        if self.guest.is_some_and(|guest| guest.interruptible) {
            // The kernel's own imports do not return to a guest that has been stopped.
            let is_kernels = |from: &str| matches!(from, thinwall_abi::MODULE | reserved::MODULE);
            passes::checks(&mut module, |from| !is_kernels(from))?;
        }
        if has_lines {
            lines::collect(&mut module)?;
        }
        let is_changed = is_legacy || self.guest.is_some() || self.clamp || !images.is_empty();
        Ok((if is_changed { module.encode().into() } else { wasm.into() }, images))
    }
}

impl Default for Rewriter {
    fn default() -> Self {
        Self::new()
    }
}
