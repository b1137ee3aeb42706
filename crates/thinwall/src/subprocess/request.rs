//! The spawn request: what a host tells the subprocess that it has started. Both are the same
//! program, so the format need not be stable.

use std::ffi::OsString;
use std::net::IpAddr;
use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};
use std::{io, path};

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use thinwall_kernel::limits::TimeLimits;
use thinwall_kernel::process::Settings;

use crate::command::{Command, Isolation};
use crate::error::Error;
use crate::kernel::{LayerStates, WasmLayer};
use crate::layers::internal::{PackedLayers, Packer, Relays, Unpacked};
use crate::program::{Interface, Program};
use crate::runtime::{RuntimeBuilder, Sizes, Switches};

/// A [`Command`], as far as it is data. Descriptors follow it through the socket: that of the
/// shared usage, and then those of `listeners`, `fds`, `counters` and `layers`.
#[derive(Serialize, Deserialize)]
pub(super) struct SpawnRequest {
    bounds: String,
    pool_size: Option<usize>,
    switches: Switches,
    sizes: Sizes,
    cache_dir: Option<OsString>,
    pub(super) program: OsString,
    /// The program's native code.
    code: Bytes,
    /// Empty unless rustc has compiled the program.
    library: Bytes,
    /// The WebAssembly and the native code of WASI, and of other modules that it may need.
    helpers: Vec<[Bytes; 2]>,
    settings: Settings,
    /// How many listeners a WASI guest has.
    listeners: usize,
    stubs_unknown_imports: bool,
    makes_sockets: bool,
    hosts: Vec<(String, IpAddr)>,
    protected: Vec<OsString>,
    /// The guest's numbers for its descriptors.
    pub(super) fds: Vec<u16>,
    /// How many files the layers' counters are in.
    counters: usize,
    layers: PackedLayers,
}

impl SpawnRequest {
    /// Returns a request with no `fds` yet, the descriptors of its layers, and the threads that
    /// pass their output on.
    pub(super) fn new(
        command: &Command,
        states: &LayerStates,
    ) -> Result<(Self, Vec<OwnedFd>, Relays), Error> {
        let program = &command.program;
        let compiler = program.runtime().compiler();
        let (layers, files, relays) = pack_layers(command)?.finish();
        let helpers = match program.interface() {
            Interface::Wasi(layer) => {
                layer.compile_helpers().map_err(Error::engine)?;
                compiler.helper_code()?
            }
            // At most it needs a shared memory, which takes no time to compile.
            _ if cfg!(feature = "compiler") => Vec::new(),
            _ => compiler.helper_code()?,
        };
        let RuntimeBuilder { bounds, pool_size, switches, sizes, cache_dir } = &compiler.options;
        let mut settings = command.settings.clone();
        // The host enforces the limits on time, from outside.
        settings.limits.time = TimeLimits::default();
        let request = Self {
            bounds: bounds.to_string(),
            pool_size: *pool_size,
            switches: *switches,
            sizes: *sizes,
            cache_dir: cache_dir.as_ref().and_then(|it| path::absolute(it).ok()).map(Into::into),
            program: program.file_name().into(),
            code: compiler.code(program.compiled())?,
            library: program.compiled().library(),
            helpers,
            settings,
            listeners: command.grants.listeners().count(),
            stubs_unknown_imports: command.linking.stubs_unknown_imports(),
            makes_sockets: command.grants.makes_sockets,
            hosts: command.grants.hosts.clone(),
            protected: command.grants.mounts.protected.iter().map(Into::into).collect(),
            fds: Vec::new(),
            counters: states.counter_files().count(),
            layers,
        };
        Ok((request, files, relays))
    }

    /// Makes the command again. `next_file` returns the descriptors that follow the request.
    ///
    /// # Safety
    ///
    /// The request has native code, so it must come from the host.
    #[expect(unsafe_code, reason = "loads native code")]
    pub(super) unsafe fn into_command(
        self,
        next_file: impl Fn() -> io::Result<OwnedFd>,
    ) -> wasmtime::Result<Command> {
        let options = RuntimeBuilder {
            bounds: self.bounds.parse()?,
            pool_size: self.pool_size,
            switches: self.switches,
            sizes: self.sizes,
            cache_dir: self.cache_dir.map(Into::into),
        };
        let runtime = options.build()?;
        let compiler = runtime.compiler();
        // SAFETY: the host has compiled or loaded all of this, for these options.
        let load = |code: &[u8]| unsafe { compiler.deserialize(code, &self.helpers) };
        let times = (Duration::ZERO, Instant::now());
        // SAFETY: as above.
        let module = unsafe { load(&self.code)?.with_library(&self.library)? };
        let mut command = Program::new(&runtime, &self.program, module, times)?.command();
        for _ in 0..self.listeners {
            command.listener(next_file()?.into());
        }
        if self.stubs_unknown_imports {
            command.stub_unknown_imports();
        }
        command.grants.makes_sockets = self.makes_sockets;
        command.grants.hosts = self.hosts;
        command.grants.mounts.protected = self.protected.into_iter().map(Into::into).collect();
        command.linux(Isolation::Process).settings = self.settings;
        for number in self.fds {
            command.fd(number, next_file()?);
        }
        for _ in 0..self.counters {
            command.layers.inherit_counters(next_file()?);
        }
        for item in self.layers.unpack(next_file)? {
            match item {
                Unpacked::Policy(layer) => command.layer(layer),
                Unpacked::Trace(layer) => command.layer(layer),
                Unpacked::Faults(layer) => command.layer(layer),
                Unpacked::Profiler(layer) => command.layer(layer),
                Unpacked::Recorder(layer) => command.layer(layer),
                Unpacked::Wasm(code) => command.layer(WasmLayer::from_prepared(
                    load(&code)?.prepared,
                    runtime.layer_compiler(),
                )?),
                Unpacked::Mount(mount) => command.mount(mount),
            };
        }
        Ok(command)
    }
}

/// Packs the command's layers and mounts for the subprocess. Fails if the command has a host
/// function, or a layer that cannot be sent.
fn pack_layers(command: &Command) -> Result<Packer, Error> {
    let program = &command.program;
    let failed = |source| Error::Spawn { program: program.name(), source };
    let mut packer = Packer::default();
    let mut can_go = !command.linking.has_host_functions();
    for layer in command.all_layers().iter() {
        match layer.downcast_ref::<WasmLayer>() {
            Some(wasm) => {
                packer.add_wasm_layer(program.runtime().compiler().serialize(wasm.prepared())?)
            }
            None => can_go &= packer.add_layer(layer).map_err(failed)?,
        }
    }
    for mount in &command.grants.mounts.list {
        can_go &= packer.add_mount(mount).map_err(failed)?;
    }
    if !can_go {
        return Err(command.unsupported(
            "your own layers and host functions cannot go to another process, nor can your own \
             file systems; use `Isolation::Thread`, `Command::exec` or a Wasm layer",
        ));
    }
    Ok(packer)
}
