//! A compiled and linked module.

use std::ffi::{OsStr, OsString};
use std::fmt;
use std::sync::Arc;

use wasmtime::{InstancePre, Linker, Module, Store};

use crate::error::describe;
use crate::kernel::{self, Guest, Kernel, KernelBuilder, LayerStates};
use crate::{Command, Error};

/// A module that is ready to run, any number of times. Clones are cheap.
#[derive(Clone)]
pub struct Program(Arc<Linked>);

struct Linked {
    name: OsString,
    pre: InstancePre<Kernel>,
    uses_linux: bool,
}

impl Program {
    pub(crate) fn link(name: &OsStr, module: &Module) -> Result<Self, Error> {
        let mut linker = Linker::new(module.engine());
        let pre = kernel::add_imports_to_linker(&mut linker, module, |kernel| kernel)
            .and_then(|()| linker.instantiate_pre(module))
            .map_err(|error| Error::Link {
                program: name.display().to_string(),
                reason: describe(error),
            })?;
        let uses_linux = module.imports().any(|import| import.module() == thinwall_abi::MODULE);
        Ok(Self(Arc::new(Linked { name: name.to_owned(), pre, uses_linux })))
    }

    /// Starts to describe a run, with nothing granted.
    pub fn command(&self) -> Command {
        Command::new(self.clone(), &self.0.name)
    }

    pub(crate) fn start(
        &self,
        kernel: KernelBuilder,
        linux_granted: bool,
    ) -> Result<(Guest<Kernel>, LayerStates), Error> {
        let Linked { name, pre, uses_linux } = &*self.0;
        let program = || name.display().to_string();
        if *uses_linux && !linux_granted {
            return Err(Error::LinuxNotGranted { program: program() });
        }
        let cannot_start = |source| Error::Start { program: program(), source };

        let mut store = Store::new(pre.module().engine(), kernel.build().map_err(cannot_start)?);
        let layers = store.data().layer_states();
        let instance = pre
            .instantiate(&mut store)
            .map_err(|error| Error::Instantiate { program: program(), reason: describe(error) })?;
        Ok((kernel::spawn(store, instance, |kernel| kernel).map_err(cannot_start)?, layers))
    }
}

impl fmt::Debug for Program {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Program").field("name", &self.0.name).finish_non_exhaustive()
    }
}
