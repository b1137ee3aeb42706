//! The layers and mounts that go along to a guest's process.

use std::io;
use std::os::fd::OwnedFd;

use thinwall_kernel::LayerList;

use super::channel::Channel;
use crate::kernel::Kernel;
use crate::layers::internal::{Parcel, Relays, Unpacked, unpack};
use crate::memory::Prepared;
use crate::{Command, Error, Mount, Program, WasmLayer};

pub(crate) struct Luggage {
    pub(super) parcel: Vec<u8>,
    /// Those of the counters, and then the parcel's own.
    pub(super) files: Vec<OwnedFd>,
    pub(super) relays: Relays,
}

impl Luggage {
    /// Returns `None` if a layer cannot go along.
    pub(crate) fn pack(
        program: &Program,
        layers: &LayerList,
        kernel: &Kernel,
        mounts: &[Mount],
    ) -> Result<Option<Self>, Error> {
        let (failed, mut parcel) =
            (|source| Error::Spawn { program: program.name(), source }, Parcel::default());
        for layer in layers.iter() {
            if let Some(module) = layer.downcast_ref::<WasmLayer>() {
                let code = program.runtime().compiler().serialize(module.prepared())?;
                parcel.add_wasm_layer(code);
            } else if !parcel.add_layer(layer).map_err(failed)? {
                return Ok(None);
            }
        }
        let finish = || {
            mounts.iter().try_for_each(|mount| parcel.add_mount(mount))?;
            let (bytes, own, relays) = parcel.seal()?;
            let counters = kernel.layers().counter_files().map(|file| file.try_clone_to_owned());
            let mut files = counters.collect::<io::Result<Vec<_>>>()?;
            files.extend(own);
            Ok(Some(Self { parcel: bytes, files, relays }))
        };
        finish().map_err(failed)
    }

    /// Adds what the host has packed to a command. `load` makes a module from its code.
    pub(super) fn unpack(
        channel: &Channel,
        counters: usize,
        command: &mut Command,
        load: impl Fn(&[u8]) -> wasmtime::Result<Prepared>,
    ) -> wasmtime::Result<()> {
        let parcel = channel.receive_bytes()?;
        for _ in 0..counters {
            command.layers.inherit_counters(channel.receive_fd()?);
        }
        for item in unpack(&parcel, || channel.receive_fd())? {
            match item {
                Unpacked::Policy(layer) => command.layer(layer),
                Unpacked::Trace(layer) => command.layer(layer),
                Unpacked::Faults(layer) => command.layer(layer),
                Unpacked::Profiler(layer) => command.layer(layer),
                Unpacked::Recorder(layer) => command.layer(layer),
                Unpacked::Wasm(code) => {
                    let compiler = command.program.runtime().layer_compiler();
                    command.layer(WasmLayer::from_prepared(load(&code)?, compiler)?)
                }
                Unpacked::Mount(mount) => command.mount(mount),
            };
        }
        Ok(())
    }
}
