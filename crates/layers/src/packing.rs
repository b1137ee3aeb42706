//! Packs ready-made layers and mounts as data, and unpacks them in a guest's subprocess.
//!
//! Both ends are the same program, so the format need not be stable. Nothing is packed on the way
//! back: the layers count in memory that the two processes share.

use std::any::Any;
use std::ffi::OsString;
use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use rustix::io::retry_on_intr;
use rustix::net::{self, RecvFlags, SendFlags, Shutdown};
use serde::{Deserialize, Serialize};
use thinwall_kernel::fs::{MountSource, MountSpec, Space};
use thinwall_kernel::stop::Interruptible;

use crate::forking::Lock;
use crate::tar::Tree;
use crate::trace::{self, Sink};
use crate::{Faults, Mount, Policy, Profiler, Recorder, Tar, Trace, faults, policy};

/// The size of a relay's buffer: more than any record of a trace needs, even with two paths in
/// which every byte is escaped.
const LONGEST_RECORD: usize = 64 << 10;

/// One packed layer or mount. Descriptors are sent beside the items, in the same order, so an item
/// that needs a descriptor takes the next one.
#[derive(Serialize, Deserialize)]
enum Item {
    Policy(policy::Rules, Option<trace::Options>),
    Trace(trace::Options),
    Faults(u64, Vec<faults::Rule>),
    Profiler,
    Recorder,
    Wasm(Vec<u8>),
    Mount { source: Files, upper: Option<PackedScratch>, guest: OsString, read_only: bool },
}

/// What a packed mount is backed by.
#[derive(Serialize, Deserialize)]
enum Files {
    Directory(OsString),
    Tar(Tree),
    Scratch(PackedScratch),
}

/// The path and the limits of a scratch.
#[derive(Serialize, Deserialize)]
struct PackedScratch(OsString, [u64; 2]);

/// Collects the layers and mounts that the host sends to a subprocess.
#[derive(Default)]
pub struct Packer {
    items: Vec<Item>,
    files: Vec<OwnedFd>,
    relays: Relays,
}

/// The host's threads that receive a subprocess's trace records, and emit them to the real
/// [`Trace`]. Dropping this ends the threads.
///
/// A guest waits until each line is written, so only a guest that was killed can have left lines
/// behind. Those are still written, unless that blocks.
#[derive(Default)]
pub struct Relays(Vec<(Arc<OwnedFd>, Interruptible, JoinHandle<()>)>);

impl Drop for Relays {
    fn drop(&mut self) {
        for (socket, relay, thread) in self.0.drain(..) {
            let _ = net::shutdown(socket, Shutdown::Read);
            relay.interrupt();
            let _ = thread.join();
        }
    }
}

impl Packer {
    /// Adds a ready-made layer. Returns false, and adds nothing, for a layer of any other type.
    pub fn add_layer(&mut self, layer: &dyn Any) -> io::Result<bool> {
        let item = if let Some(Policy { rules, log }) = layer.downcast_ref() {
            Item::Policy(rules.clone(), log.as_ref().map(|log| self.relay(log)).transpose()?)
        } else if let Some(trace) = layer.downcast_ref() {
            Item::Trace(self.relay(trace)?)
        } else if let Some(Faults { seed, rules }) = layer.downcast_ref() {
            Item::Faults(*seed, rules.clone())
        } else if layer.is::<Profiler>() {
            Item::Profiler
        } else if layer.is::<Recorder>() {
            Item::Recorder
        } else {
            return Ok(false);
        };
        self.items.push(item);
        Ok(true)
    }

    /// Adds a Wasm layer, as the compiled code from which the subprocess makes it again.
    pub fn add_wasm_layer(&mut self, code: Vec<u8>) {
        self.items.push(Item::Wasm(code));
    }

    /// Adds a mount. The files of a tar or a scratch are shared with the subprocess, not copied.
    /// Returns false, and adds nothing, for a file system of the embedder's.
    pub fn add_mount(&mut self, mount: &MountSpec) -> io::Result<bool> {
        let source = match &mount.source {
            MountSource::Directory(path) => Files::Directory(path.into()),
            MountSource::Scratch(space) => Files::Scratch(self.add_scratch(space)?),
            MountSource::BuiltIn(files) | MountSource::Foreign(files) => {
                let Some(tar) = (&**files as &dyn Any).downcast_ref::<Tar>() else {
                    return Ok(false);
                };
                self.files.push(tar.data().try_clone()?);
                Files::Tar(tar.tree().clone())
            }
        };
        let upper = mount.upper.as_ref().map(|space| self.add_scratch(space)).transpose()?;
        self.items.push(Item::Mount {
            source,
            upper,
            guest: mount.guest.clone(),
            read_only: mount.read_only,
        });
        Ok(true)
    }

    fn add_scratch(&mut self, space: &Space) -> io::Result<PackedScratch> {
        let (limits, file) = space.share();
        self.files.extend(file.as_ref().map(BorrowedFd::try_clone_to_owned).transpose()?);
        Ok(PackedScratch(space.path().into(), limits))
    }

    /// Starts the thread that relays records to `trace`, and adds the subprocess's end of its
    /// socket to the descriptors. Returns the options for the subprocess's own trace.
    fn relay(&mut self, trace: &Trace) -> io::Result<trace::Options> {
        let (ours, theirs) = thinwall_kernel::os::seqpacket_pair()?;
        let socket = Arc::new(ours);
        let sink = trace.clone();
        let receiver = Arc::clone(&socket);
        let pass_on = move || {
            let mut bytes = vec![0; LONGEST_RECORD];
            while let Ok((len @ 1.., _)) =
                retry_on_intr(|| net::recv(&receiver, &mut bytes[..], RecvFlags::empty()))
            {
                postcard::from_bytes(&bytes[..len]).iter().for_each(|record| sink.emit(record));
                let _ = net::send(&receiver, &[0], SendFlags::NOSIGNAL | SendFlags::DONTWAIT);
            }
        };
        let relay = Interruptible::new().map_err(io::Error::other)?;
        let builder = thread::Builder::new().name("thinwall-trace".into());
        let own = relay.clone();
        let thread = builder.spawn(move || own.run(pass_on))?;
        self.relays.0.push((socket, relay, thread));
        self.files.push(theirs);
        Ok(trace.options.clone())
    }

    /// Returns the layers as data, the descriptors that go with them, and the threads that must
    /// live as long as the guest.
    pub fn finish(self) -> (PackedLayers, Vec<OwnedFd>, Relays) {
        (PackedLayers(self.items), self.files, self.relays)
    }
}

/// One layer or mount that was added to a [`Packer`], made again in the subprocess.
#[expect(missing_docs, reason = "each holds what it is named for")]
pub enum Unpacked {
    Policy(Policy),
    Trace(Trace),
    Faults(Faults),
    Profiler(Profiler),
    Recorder(Recorder),
    Wasm(Vec<u8>),
    Mount(Mount),
}

/// Layers and mounts as data.
#[derive(Serialize, Deserialize)]
pub struct PackedLayers(Vec<Item>);

impl PackedLayers {
    /// Makes the layers and mounts again. `next_file` returns their descriptors in order.
    pub fn unpack(self, next_file: impl Fn() -> io::Result<OwnedFd>) -> io::Result<Vec<Unpacked>> {
        let trace = |options| {
            next_file().map(|it| Trace { sink: Arc::new(Lock::new(Sink::Relay(it))), options })
        };
        let scratch = |PackedScratch(path, limits)| Space::join(path.into(), limits, &next_file);
        let source = |files| {
            io::Result::Ok(match files {
                Files::Directory(path) => MountSource::Directory(path.into()),
                Files::Tar(tree) => MountSource::BuiltIn(Arc::new(Tar::new(tree, next_file()?))),
                Files::Scratch(packed) => MountSource::Scratch(scratch(packed)?),
            })
        };
        let unpacked = self.0.into_iter().map(|item| {
            Ok(match item {
                Item::Policy(rules, log) => {
                    Unpacked::Policy(Policy { rules, log: log.map(trace).transpose()? })
                }
                Item::Trace(options) => Unpacked::Trace(trace(options)?),
                Item::Faults(seed, rules) => Unpacked::Faults(Faults { seed, rules }),
                Item::Profiler => Unpacked::Profiler(Profiler),
                Item::Recorder => Unpacked::Recorder(Recorder),
                Item::Wasm(code) => Unpacked::Wasm(code),
                Item::Mount { source: files, upper, guest, read_only } => {
                    let (source, upper) = (source(files)?, upper.map(scratch).transpose()?);
                    Unpacked::Mount(Mount(MountSpec { source, upper, guest, read_only }))
                }
            })
        });
        unpacked.collect()
    }
}
