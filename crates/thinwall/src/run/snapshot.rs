//! The ways to make a snapshot, and to write one.

use std::borrow::Cow;
use std::time::{Duration, Instant};

use thinwall_rewrite::snapshot::{self, State};
use wasmtime::{AsContextMut, StoreContextMut, Val};

use crate::host::StoreData;
use crate::kernel::internal::{LayerInstance, LayerState, Paused};
use crate::message::describe;
use crate::program::Interface;
use crate::rewrite::reserved::{NO_SNAPSHOT_SECTION, SNAPSHOT_SECTION, SYSTEM_DATA};
use crate::run::instance::InstanceCore;
use crate::runtime::source::ModuleSource;
use crate::snapshot::state::{Blank, InstanceState};
use crate::snapshot::{Changes, Origin};
use crate::stdio::Reader;
use crate::waiter::RunCaller;
use crate::{Command, Error, Instance, KillHandle, Limit, Program, Stdio, guest, run};

/// What WASI has saved, or else why it cannot.
type Saved = Result<LayerState, String>;

impl<S: Send + 'static> Instance<S> {
    /// Captures the guest as it is, and compiles nothing. Each instance of the result starts in this
    /// state, and sees nothing of any other. This instance lives on.
    ///
    /// Host functions, their state, limits and streams belong to a command, so give them to the
    /// snapshot's commands again. It keeps the arguments and the variables, and needs mounts of the
    /// same names.
    ///
    /// ```
    /// let program = thinwall::Runtime::new()?.load_bytes(r#"(module
    ///     (global $count (mut i32) (i32.const 0))
    ///     (func (export "next") (result i32)
    ///         (global.set $count (i32.add (global.get $count) (i32.const 1))) (global.get $count)))"#)?;
    ///
    /// let mut warm = program.command().instantiate()?;
    /// warm.call::<(), i32>("next", ())?;
    /// let snapshot = warm.snapshot()?;
    /// for _ in 0..3 {
    ///     assert_eq!(snapshot.command().instantiate()?.call::<(), i32>("next", ())?, 2);
    /// }
    /// # Ok::<(), thinwall::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`Error::Snapshot`] if the guest holds what cannot be captured, such as a socket or a file that
    /// is open for writing, or if it has [drawn random bytes](Command::share_random_state).
    pub fn snapshot(&mut self) -> Result<Program, Error> {
        let began = Instant::now();
        let core = self.core.get_mut();
        core.check_alive()?;
        let program = core.program.clone();
        program.check_can_be_captured()?;
        let saved = core.run(false, save)?;
        let origin = core.origin(saved)?;
        let prepared = Changes::capture(program.prepared(), core.state());
        let prepared = prepared.map_err(|error| program.cannot_capture(error))?;
        let module = program.compiled().with(prepared.with_section(SNAPSHOT_SECTION, &origin));
        Program::new(program.runtime(), program.file_name(), module, (Duration::ZERO, began))
    }
}

impl Command {
    /// Runs a WASI command until it first reads its standard input or waits for that, and returns a
    /// program that starts there. The guest need know nothing of this. It is compiled twice more.
    ///
    /// Each run of the result gets its own input, and sees nothing of any other run. It keeps the
    /// arguments and the variables, and needs mounts of the same names. What the guest writes before
    /// that point goes to this command's streams, and no run writes it again.
    ///
    /// ```no_run
    /// use thinwall::{Runtime, Stdio};
    ///
    /// let python = Runtime::new()?.load("python.wasm")?;
    /// let warm = python.command().args(["-c", "exec(input())"]).share_random_state().snapshot()?;
    /// let output = warm.command().stdin(Stdio::bytes("print(6 * 7)")).output()?;
    /// assert_eq!(output.stdout, b"42\n");
    /// # Ok::<(), thinwall::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`Error::Snapshot`] as for an [`Instance`](Instance::snapshot), and if the guest ends first.
    /// That error [has its output](Error::stderr).
    pub fn snapshot(&self) -> Result<Program, Error> {
        Ok(self.snapshot_with(())?.0)
    }

    /// As [`snapshot`](Self::snapshot), with state as for [`output_with`](Self::output_with).
    pub fn snapshot_with<S: Send + 'static>(&self, state: S) -> Result<(Program, S), Error> {
        self.snapshot_for(state, RunCaller::Blocking)
    }

    /// For `thinwall snapshot`: captures a command, or else a reactor after any `call` of an export.
    /// `started` gets a handle before any of the guest's code runs.
    #[doc(hidden)]
    pub fn snapshot_of_any_kind(
        &self,
        call: Option<(&str, &[Val])>,
        started: impl Fn(KillHandle),
    ) -> Result<Program, Error> {
        let caller = RunCaller::Killable(&started);
        self.program.check_can_be_captured()?;
        if call.is_none() && self.program.check_is_command().is_ok() {
            return Ok(self.snapshot_for((), caller)?.0);
        }
        let mut instance = self.with_pipes().instantiate_for((), caller).inspect_err(|error| {
            let _ = self.pass_on([error.stdout(), error.stderr()]);
        })?;
        let called = call.map(|(name, args)| instance.call_dynamic(name, args)).transpose();
        self.pass_on([&instance.take_stdout(), &instance.take_stderr()])?;
        called.and_then(|_| instance.snapshot())
    }

    /// A guest that has seen only pipes assumes nothing that another kind of stream would break.
    fn with_pipes(&self) -> Self {
        let mut command = self.clone();
        (0..3).for_each(|number| _ = command.fd(number, Stdio::piped()));
        command
    }

    /// Writes what has come through those pipes to this command's output streams.
    fn pass_on(&self, outputs: [&[u8]; 2]) -> Result<(), Error> {
        let write =
            |(number, bytes)| self.fds.get(&number).map_or(Ok(()), |it| it.write(number, bytes));
        (1..).zip(outputs).try_for_each(write).map_err(Error::stdio)
    }

    fn snapshot_for<S: Send + 'static>(
        &self,
        state: S,
        caller: RunCaller<'_>,
    ) -> Result<(Program, S), Error> {
        let program = &self.program;
        let failed = |error| program.cannot_capture(error);
        program.check_can_be_captured()?;
        program.check_is_command()?;
        self.check_runs_here("a guest that is being captured")?;
        let wasm = program.core_module()?;

        let mut command = self.with_pipes();
        command.program = program.load_alike(snapshot::instrument(&wasm).map_err(failed)?)?;
        command.linking = self.linking.for_another_program();
        let needs = guest::needs_of_run(&command, Reader::Memory);
        let admission = guest::admit(&command, needs, caller)?;
        let mut core = command.make_core(&admission, Reader::Memory, state, caller)?;
        core.allow_snapshots(self);

        let (outcome, written) = match core.run_until_input() {
            Ok(saved) => (Ok(()), saved.map(|saved| core.write_paused(&wasm, saved))),
            Err(error) => (Err(error), None),
        };
        let (output, state) = run::finish(core, outcome)?;
        self.pass_on([&output.stdout, &output.stderr])?;
        let reason = match written {
            Some(_) if output.status.usage().hit(Limit::Output) => {
                "it has written more than can be held until it reads its input; have it write less, \
                 or raise `Command::max_output`"
                    .into()
            }
            Some(wasm) => return Ok((program.load_alike(wasm?)?, state)),
            None => format!("it never read its standard input: it {:#}", output.status),
        };
        let status = Some(output.into_status().into());
        Err(Error::Snapshot { program: program.name(), reason, status })
    }

    /// Lets a snapshot be made although the guest has drawn random bytes. Every run then starts with
    /// the same generator, or the same seed for its hash tables, so each can predict the others'.
    ///
    /// Bytes that a run draws afterwards are fresh in any case, so have it seed its generators again.
    pub fn share_random_state(&mut self) -> &mut Self {
        self.shares_random_state = true;
        self
    }
}

impl Program {
    /// The program as a binary, to store it. For a snapshot that is an ordinary module, which loads and
    /// precompiles as any other does, in this release and all later ones.
    ///
    /// # Errors
    ///
    /// [`Error::Snapshot`] for a program that was precompiled, and for one that uses Linux.
    pub fn to_bytes(&self) -> Result<Vec<u8>, Error> {
        match self.snapshot().and_then(|snapshot| snapshot.changes.as_ref()) {
            Some(changes) => {
                let (source, max_size) = (self.source()?, self.runtime().max_module_size());
                let wasm = changes.write(self.prepared(), &source.core_module(max_size)?, max_size);
                wasm.map_err(|error| self.cannot_capture(error))
            }
            None => Ok(self.source()?.binary()?.into()),
        }
    }

    fn source(&self) -> Result<ModuleSource<'_>, Error> {
        let bytes = self.compiled().source.as_deref().ok_or_else(|| {
            self.cannot_capture(match self.uses_linux() {
                true => LINUX,
                false => "it is precompiled, so its WebAssembly is not at hand; load the module",
            })
        })?;
        Ok(ModuleSource { name: self.file_name(), bytes: Cow::Borrowed(bytes) })
    }

    /// The program as one core module.
    fn core_module(&self) -> Result<Vec<u8>, Error> {
        let source = ModuleSource { name: self.file_name(), bytes: self.to_bytes()?.into() };
        Ok(source.core_module(self.runtime().max_module_size())?.into())
    }

    /// Compiles a module that has been made of this program, and has its name.
    fn load_alike(&self, wasm: Vec<u8>) -> Result<Self, Error> {
        let source = ModuleSource { name: self.file_name(), bytes: wasm.into() };
        let source = source.within(self.runtime().max_module_size())?;
        self.runtime().load_source(source, Duration::ZERO, &|_, _| Ok(()))
    }

    fn check_can_be_captured(&self) -> Result<(), Error> {
        let reason = if self.uses_linux() {
            LINUX.into()
        } else if self.prepared().module().get_export(SYSTEM_DATA).is_some() {
            "it is a pure function, whose start-up is part of each call".into()
        } else if !self.compiled().library().is_empty() {
            "rustc has compiled it; capture the module, and precompile the snapshot".into()
        } else if let Some(reason) = self.prepared().section(NO_SNAPSHOT_SECTION) {
            String::from_utf8_lossy(reason)
        } else {
            return Ok(());
        };
        Err(self.cannot_capture(reason))
    }

    fn cannot_capture(&self, reason: impl std::fmt::Display) -> Error {
        Error::Snapshot { program: self.name(), reason: describe(reason), status: None }
    }
}

const LINUX: &str =
    "it uses the Linux interface, much of whose state is in Linux; build it for WASI";

fn save(store: StoreContextMut<'_, StoreData>) -> wasmtime::Result<Saved> {
    match LayerInstance::of(&store.data().kernel) {
        Some(layer) => layer.save(store, StoreData::kernel),
        None => Ok(Ok(LayerState::default())),
    }
}

impl InstanceCore {
    /// Notes what a snapshot needs to know of the command.
    pub(super) fn allow_snapshots(&mut self, command: &Command) {
        self.origin = match (command.program.snapshot(), command.program.interface()) {
            (Some(snapshot), _) => snapshot.origin.clone(),
            (None, Interface::Wasi(_)) => Origin::new(&command.settings, &command.grants.offer()),
            (None, _) => Origin::default(),
        };
        self.shares_random_state = command.shares_random_state;
    }

    fn state(&mut self) -> InstanceState<'_, StoreData> {
        InstanceState { store: self.store.as_context_mut(), instance: self.guest }
    }

    /// The snapshot's section, unless the guest holds what cannot be captured.
    fn origin(&self, saved: Saved) -> Result<Vec<u8>, Error> {
        let reason = match (saved, self.data().fused.resources.owned_by_guest()) {
            (Err(reason), _) => reason,
            (_, Some(name)) => format!(
                "it owns a `{name}` of the host's, which cannot be copied; have it drop that first"
            ),
            (Ok(saved), None) if saved.has_drawn_random && !self.shares_random_state => {
                "it has drawn random bytes, so every run would have the same random state; if that \
                 is harmless, allow it with `Command::share_random_state` or --share-random-state"
                    .into()
            }
            (Ok(saved), None) => return Ok(self.origin.encode(saved.bytes)),
        };
        Err(self.program.cannot_capture(reason))
    }

    /// Runs a command until it is paused. Returns `None` if it returns first.
    fn run_until_input(&mut self) -> Result<Option<Saved>, Error> {
        let start = self.starter(Some("_start"))?;
        self.run(true, |mut store| {
            let layer = LayerInstance::of(&store.data().kernel);
            layer.map_or(Ok(()), |layer| layer.pause_at_input(store.as_context_mut()))?;
            match start(store.as_context_mut()) {
                Err(error) if error.is::<Paused>() => save(store).map(Some),
                ended => ended.map(|()| None),
            }
        })
    }

    /// Writes the snapshot of the command `wasm`, for which this instance has run.
    fn write_paused(&mut self, wasm: &[u8], saved: Saved) -> Result<Vec<u8>, Error> {
        let (program, origin) = (self.program.clone(), self.origin(saved)?);
        let mut write = || {
            let mut state = self.state();
            let variables = &state.variables(&mut Blank::new(program.prepared())?)?;
            let state = State { memories: state.bytes(), variables, is_paused: true };
            let max_size = program.runtime().max_module_size();
            wasmtime::Result::<_>::Ok(snapshot::write(wasm, &state, &origin, max_size)?)
        };
        write().map_err(|error| program.cannot_capture(error))
    }
}
