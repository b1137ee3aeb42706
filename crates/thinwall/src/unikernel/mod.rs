//! What `thinwall boot` needs of the library: a guest's code for the unikernel, the settings of its
//! WASI module, and its status.

mod compile;

use std::ffi::OsString;
use std::path::Path;

use thinwall_abi::boot::channel::Ending;
use thinwall_abi::boot::{Initrd, Manifest};
pub use thinwall_kernel::process::Settings;

use self::compile::{Code, Compiler};
use crate::kernel::Exit;
use crate::kernel::internal::signal_of;
use crate::message::describe;
use crate::runtime::source::ModuleSource;
use crate::snapshot::Origin;
use crate::trap::describe_function;
use crate::wasi::Offer;
use crate::{Error, ExitStatus, Limit, RuntimeBuilder, Trap, Usage};

/// A guest and its WASI module, compiled for the unikernel.
pub struct Compiled {
    name: OsString,
    max_stack: usize,
    guest: Code,
    /// The WASI module and its accessors.
    wasi: [Code; 2],
}

impl Compiled {
    /// Compiles a module, or takes it from the cache. Refuses one that the kernel cannot run.
    pub fn new(options: &RuntimeBuilder, path: &Path, stubs_unknown: bool) -> Result<Self, Error> {
        let compiler = Compiler::new(options)?;
        let source = ModuleSource::read(path, options.sizes.module)?;
        let guest = source.catching(|| compiler.guest(&source, stubs_unknown))?;
        let wasi = guest.wasi.map(|module| compiler.wasi(module)).transpose()?.unwrap_or_default();
        Ok(Self { name: path.into(), max_stack: options.sizes.stack, guest, wasi })
    }

    /// The bytes of the memories and tables that its instances start with.
    pub fn memory(&self) -> u64 {
        self.guest.memory.saturating_add(self.wasi[0].memory)
    }

    /// An initrd that has yet to get its files and its network.
    pub fn initrd(
        &self,
        mut settings: Settings,
        offer: &Offer<'_>,
        has_dev: bool,
    ) -> Result<Initrd<'_>, Error> {
        let program = self.name.display().to_string();
        let origin = self.guest.snapshot.as_ref().map(|it| Origin::decode(&self.name, it));
        let origin = origin.transpose()?.filter(|_| self.guest.wasi.is_some());
        if let Some(origin) = &origin {
            let applied = origin.apply(&mut settings, offer, &self.name);
            applied.map_err(|reason| Error::Unsupported { program: program.clone(), reason })?;
        }
        let settings = offer.encode(&settings, u32::MAX, has_dev);
        let manifest = Manifest {
            settings: settings
                .map_err(|source| Error::Start { program: program.clone(), source })?,
            name: describe(program),
            wasi_state: origin.map(|origin| origin.wasi),
            max_stack: self.max_stack,
            ..Manifest::default()
        };
        let modules = [&self.guest, &self.wasi[0], &self.wasi[1]].map(|it| &*it.native);
        Ok(Initrd { manifest, files: &[], modules })
    }

    /// The status of a run that has ended so, or else has timed out.
    pub fn status(&self, ending: Option<Ending>) -> ExitStatus {
        let mut usage = Usage::default();
        let Some(Ending { outcome, lacked_memory, lacked_space }) = ending else {
            return ExitStatus::exited(Exit::TimedOut, usage);
        };
        let hits = [(lacked_memory, Limit::Memory), (lacked_space, Limit::Scratch)];
        hits.into_iter().filter(|it| it.0).for_each(|(_, limit)| usage.add_hit(limit));
        let trap = match outcome {
            Ok(status) => return ExitStatus::exited(Exit::Code(status.into()), usage),
            Err(trap) => trap,
        };
        let backtrace = trap.backtrace.iter().map(|frame| {
            let place = self.guest.lines.as_deref().zip(frame.offset);
            describe_function(frame.name.as_deref(), frame.function, place)
        });
        let code = trap.code.and_then(wasmtime::Trap::from_u8);
        let signal = signal_of(&code.map_or_else(|| wasmtime::Error::msg(""), Into::into));
        let trap = Trap::from_parts(describe(trap.cause), code, signal, backtrace.collect());
        ExitStatus::trapped(trap, usage)
    }
}
