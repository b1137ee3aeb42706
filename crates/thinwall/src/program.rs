//! A compiled and linked module.

use std::ffi::{OsStr, OsString};
use std::fmt;
use std::sync::Arc;

use wasmtime::{Engine, Linker, Store};

use crate::error::describe;
use crate::kernel::{self, Guest, Kernel, KernelBuilder, LayerStates};
use crate::memory::{Linked, Prepared};
use crate::{Command, Error};

/// A module that is ready to run, any number of times. Clones are cheap.
#[derive(Clone)]
pub struct Program(Arc<Inner>);

struct Inner {
    name: OsString,
    linked: Linked<Kernel>,
    engine: Engine,
    uses_linux: bool,
}

impl Program {
    pub(crate) fn link(name: &OsStr, prepared: &Prepared) -> Result<Self, Error> {
        let module = prepared.module();
        let mut linker = Linker::new(module.engine());
        let linked = kernel::add_imports_to_linker(&mut linker, module, |kernel| kernel)
            .and_then(|()| prepared.link(&linker))
            .map_err(|error| Error::Link {
                program: name.display().to_string(),
                reason: describe(error),
            })?;
        let uses_linux = module.imports().any(|import| import.module() == thinwall_abi::MODULE);
        Ok(Self(Arc::new(Inner {
            name: name.to_owned(),
            linked,
            engine: module.engine().clone(),
            uses_linux,
        })))
    }

    /// Starts to describe a run, with nothing granted.
    pub fn command(&self) -> Command {
        Command::new(self.clone(), &self.0.name)
    }

    pub(crate) fn start(
        &self,
        kernel: KernelBuilder,
        linux_granted: bool,
        max_memory: u64,
    ) -> Result<(Guest<Kernel>, LayerStates), Error> {
        let Inner { name, linked, engine, uses_linux } = &*self.0;
        let program = || name.display().to_string();
        if *uses_linux && !linux_granted {
            return Err(Error::LinuxNotGranted { program: program() });
        }
        let cannot_start = |source| Error::Start { program: program(), source };

        let mut store = Store::new(engine, kernel.build().map_err(cannot_start)?);
        let layers = store.data().layer_states();
        let instance =
            linked.clone().max_memory(max_memory).instantiate(&mut store).map_err(|error| {
                Error::Instantiate { program: program(), reason: describe(error) }
            })?;
        Ok((kernel::spawn(store, instance, |kernel| kernel).map_err(cannot_start)?, layers))
    }
}

impl fmt::Debug for Program {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Program").field("name", &self.0.name).finish_non_exhaustive()
    }
}
