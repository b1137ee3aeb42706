//! A function that imports nothing, and so needs no kernel.

mod abi;

use std::sync::Arc;

use thinwall_kernel::limits::{Limits, Meter, TimeLimits};
use wasmtime::{Extern, ExternType, ModuleExport, Store, StoreContextMut};

use crate::kernel::Exit;
use crate::kernel::internal::{SupervisedCalls, TableLimiter, account};
use crate::memory::Linked;
use crate::message::describe;
use crate::native::NativeInstance;
use crate::program::imports;
use crate::rewrite::reserved;
use crate::sets::Set;
use crate::waiter::RunCaller;
use crate::{Command, Error, ExitStatus};

/// The default size of the memory, which is Dandelion's. Only the pages that are touched cost
/// anything.
const DEFAULT_MEMORY: u64 = 128 << 20;

/// The most pages that the memory can have, since the end of the heap has to fit in 32 bits.
const MAX_PAGES: u64 = (1 << 16) - 1;

/// The data of a call's store.
struct Data {
    tables: TableLimiter,
    native: NativeInstance,
}

/// A pure function that has been checked and linked. Each call makes a new instance of it.
pub(crate) struct Pure {
    linked: Linked<Data>,
    memory: ModuleExport,
    /// The global with the address of Dandelion's system data.
    system_data: ModuleExport,
    /// The start function if there is one, and `_start`.
    entries: [Option<ModuleExport>; 2],
    /// The part of the memory beyond the module's initial size, for the inputs and the heap.
    spare: std::ops::Range<usize>,
}

impl Pure {
    pub(crate) fn new(command: &Command) -> Result<Self, Error> {
        let prepared = command.program.prepared();
        let refuse = |why: &str| command.unsupported(why);
        let module = prepared.module();
        let cannot_link = |reason| Error::Link { program: command.program.name(), reason };
        // Leave the memory out. In a module with any other import, the pass has left the memory as
        // an import too, and it would be reported as missing.
        let others = module.imports().filter(|import| import.ty().memory().is_none());
        imports::check(others.map(|import| (import.module(), import.name())), None, |_, _| false)
            .map_err(|list| {
            cannot_link(format!("a pure function imports nothing but its memory: {list}"))
        })?;
        if !matches!(module.get_export(reserved::SYSTEM_DATA), Some(ExternType::Global(it)) if it.content().is_i32())
        {
            return Err(refuse(&format!(
                "it is not a function: it neither imports WASI nor exports the address `{}`",
                reserved::SYSTEM_DATA
            )));
        }
        let ty = match module.get_export(reserved::FUNCTION_MEMORY) {
            Some(ExternType::Memory(ty)) if !ty.is_shared() => ty,
            _ => return Err(refuse("a pure function has one memory, which is not shared")),
        };
        let linker = command.program.compiled().linker(|data: &mut Data| &mut data.native);
        let linked =
            linker.and_then(|it| prepared.link(&it)).map_err(|it| cannot_link(describe(it)))?;
        let pages = (command.max_memory.unwrap_or(DEFAULT_MEMORY) >> 16)
            .min(ty.maximum().unwrap_or(MAX_PAGES))
            .min(MAX_PAGES);
        let [start, end] =
            [ty.minimum(), pages].map(|pages| usize::try_from(pages << 16).unwrap_or(0));
        if start >= end {
            return Err(refuse(&format!(
                "it starts with {start} bytes of memory and may have {end}, which leaves none for its inputs"
            )));
        }
        let find = |name| module.get_export_index(name);
        Ok(Self {
            linked,
            memory: find(reserved::FUNCTION_MEMORY).expect("it has a type"),
            system_data: find(reserved::SYSTEM_DATA).expect("it has a type"),
            entries: [reserved::START, "_start"].map(find),
            spare: start..end,
        })
    }

    pub(crate) fn invoke(
        &self,
        command: &Command,
        (inputs, outputs): (&[Set], &[String]),
        time_limits: TimeLimits,
        caller: RunCaller<'_>,
    ) -> Result<Vec<Set>, Error> {
        let program = &command.program;
        let meter = Meter::new(Limits {
            time: time_limits,
            memory: Some(self.spare.end as u64),
            ..Limits::default()
        });
        let stop = Arc::default();
        let data = Data {
            tables: TableLimiter::new(Arc::clone(&meter)),
            native: NativeInstance::new(Arc::clone(&stop)),
        };
        let mut store = Store::new(program.prepared().module().engine(), data);
        store.limiter(|data| &mut data.tables);
        let account = account(&meter).expect("the memory has a limit");
        let grown = (&self.memory, self.spare.end);
        let (instance, memory) = meter
            .instantiating(true, || self.linked.instantiate_grown(account, grown, &mut store))
            .map_err(|error| Error::Instantiate {
                program: program.name(),
                reason: describe(error),
            })?;
        let mut export = |index: Option<&_>| instance.get_module_export(&mut store, index?);
        let [start, entry] =
            self.entries.each_ref().map(|index| export(index.as_ref())?.into_func());
        let address = export(Some(&self.system_data)).and_then(Extern::into_global);
        let address =
            address.and_then(|global| global.get(&mut store).i32()).unwrap_or(-1).cast_unsigned();

        let call = abi::Call::lay_out(
            memory.data_mut(&mut store),
            address,
            self.spare.start,
            inputs,
            outputs,
        )
        .map_err(|why| command.unsupported(&why))?;
        let supervisor = SupervisedCalls::for_pure(instance, stop, Arc::clone(&meter));
        caller.hand_over(|| supervisor.kill_handle());
        let run = |mut store: StoreContextMut<'_, Data>| {
            // The start function goes first, since it may initialise the part of the memory that
            // holds the system data.
            start
                .iter()
                .try_for_each(|start| start.typed::<(), ()>(&store)?.call(&mut store, ()))?;
            call.write_system_data(memory.data_mut(&mut store));
            entry.iter().try_for_each(|entry| entry.typed::<(), ()>(&store)?.call(&mut store, ()))
        };
        let ended =
            |outcome| Error::Ended(ExitStatus::new(program.prepared(), outcome, meter.usage()));
        supervisor
            .run(&mut store, true, run)
            .map_err(|it| program.cannot_start(it))?
            .map_err(ended)?;

        match call.exit_code(memory.data(&store)) {
            0 => call
                .outputs(memory.data(&store), outputs, command.settings.limits.output)
                .map_err(|reason| Error::Outputs { program: program.name(), reason }),
            code => Err(ended(Ok(Exit::Code(code)))),
        }
    }
}
