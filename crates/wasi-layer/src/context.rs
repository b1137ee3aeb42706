//! The state of one guest, and what it starts with.

use std::ffi::OsStr;
use std::net::TcpListener;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use thinwall_kernel::LayerList;
use thinwall_kernel::fd::FdSource;
use thinwall_kernel::fs::{MountSource, MountSpec};
use thinwall_kernel::process::Settings;
use thinwall_kernel_iface::{Kernel, KillHandle, Layer, LayerStates, Limit};

use crate::{Error, Grants};

/// A guest's open files, captured output and layers. Keep it in the data of the
/// guest's [`Store`](wasmtime::Store), one to a guest. If you replace it, that
/// guest's WASI calls trap.
#[derive(Debug)]
pub struct Context(pub(crate) Kernel);

/// Configures a [`Context`]. One builder can make any number of them.
#[derive(Clone, Debug, Default)]
pub struct ContextBuilder {
    settings: Settings,
    layers: LayerList,
    grants: Grants,
    streams: [FdSource; 3],
}

impl Context {
    /// Starts with nothing granted: no arguments, variables or directories, and null streams.
    pub fn builder() -> ContextBuilder {
        ContextBuilder::default()
    }

    /// What has been [captured](ContextBuilder::capture_stdout) of standard output
    /// since this was last called.
    pub fn take_stdout(&mut self) -> Vec<u8> {
        self.0.process().take_captured(1)
    }

    /// What has been [captured](ContextBuilder::capture_stderr) of standard error since this was
    /// last called.
    pub fn take_stderr(&mut self) -> Vec<u8> {
        self.0.process().take_captured(2)
    }

    /// A handle with which any thread can kill the guest. A blocked call is interrupted
    /// if it was made inside [`WasiPre::supervise`](crate::WasiPre::supervise).
    pub fn kill_handle(&self) -> KillHandle {
        self.0.kill_handle()
    }

    /// Whether the guest has run into its limit on descriptors or on captured output.
    /// The other limits are your store's.
    pub fn hit(&self, limit: Limit) -> bool {
        self.0.process().meter().usage().hit(limit)
    }

    /// What the layers have recorded, and go on to record.
    pub fn layers(&self) -> &LayerStates {
        self.0.layers()
    }
}

impl ContextBuilder {
    /// Adds an argument. The first is the program's name.
    pub fn arg(&mut self, arg: impl AsRef<OsStr>) -> &mut Self {
        self.args([arg])
    }

    /// Adds arguments.
    pub fn args(&mut self, args: impl IntoIterator<Item: AsRef<OsStr>>) -> &mut Self {
        self.settings.args.extend(args.into_iter().map(|arg| arg.as_ref().to_owned()));
        self
    }

    /// Sets an environment variable.
    pub fn env(&mut self, name: impl AsRef<OsStr>, value: impl AsRef<OsStr>) -> &mut Self {
        self.envs([(name, value)])
    }

    /// Sets environment variables.
    pub fn envs(
        &mut self,
        variables: impl IntoIterator<Item = (impl AsRef<OsStr>, impl AsRef<OsStr>)>,
    ) -> &mut Self {
        for (name, value) in variables {
            self.settings.environment.insert(name.as_ref().into(), value.as_ref().into());
        }
        self
    }

    /// Gives the guest all three of the host's standard streams.
    pub fn inherit_stdio(&mut self) -> &mut Self {
        self.streams.fill(FdSource::Inherit);
        self
    }

    /// Sets standard input. The builder keeps the descriptor open, and its contexts share it.
    pub fn stdin(&mut self, fd: impl Into<OwnedFd>) -> &mut Self {
        self.stream(0, FdSource::Fd(Arc::new(fd.into())))
    }

    /// Gives each guest these bytes as standard input, as if from a file.
    pub fn stdin_bytes(&mut self, bytes: impl Into<Vec<u8>>) -> &mut Self {
        self.stream(0, FdSource::Bytes(Arc::new(bytes.into())))
    }

    /// Sets standard output, as for [`stdin`](Self::stdin).
    pub fn stdout(&mut self, fd: impl Into<OwnedFd>) -> &mut Self {
        self.stream(1, FdSource::Fd(Arc::new(fd.into())))
    }

    /// Sets standard error, as for [`stdin`](Self::stdin).
    pub fn stderr(&mut self, fd: impl Into<OwnedFd>) -> &mut Self {
        self.stream(2, FdSource::Fd(Arc::new(fd.into())))
    }

    /// Keeps standard output in memory, for [`Context::take_stdout`].
    pub fn capture_stdout(&mut self) -> &mut Self {
        self.stream(1, FdSource::Captured)
    }

    /// Keeps standard error in memory, for [`Context::take_stderr`].
    pub fn capture_stderr(&mut self) -> &mut Self {
        self.stream(2, FdSource::Captured)
    }

    /// How many bytes each capture may hold before you take them. The default is 64 MiB.
    /// Beyond it, writes fail with `EPIPE`.
    pub fn max_output(&mut self, bytes: usize) -> &mut Self {
        self.settings.limits.output = bytes;
        self
    }

    /// Stops the guest this long after [`WasiPre::supervise`](crate::WasiPre::supervise)
    /// starts a call.
    pub fn timeout(&mut self, timeout: Duration) -> &mut Self {
        self.settings.limits.time.timeout = Some(timeout);
        self
    }

    /// Stops the guest once it has used this much CPU time in a call that
    /// [`WasiPre::supervise`](crate::WasiPre::supervise) has started.
    pub fn max_cpu(&mut self, budget: Duration) -> &mut Self {
        self.settings.limits.time.cpu = Some(budget);
        self
    }

    fn stream(&mut self, number: usize, source: FdSource) -> &mut Self {
        self.streams[number] = source;
        self
    }

    /// Lets the guest read and change what is beneath the directory `host`, which
    /// it knows as `guest`. Each [`build`](Self::build) opens it. A minimal `/dev` follows the last
    /// preopen, unless one of them covers that path.
    pub fn preopen(&mut self, host: impl AsRef<Path>, guest: impl AsRef<OsStr>) -> &mut Self {
        self.mount(host.as_ref(), guest.as_ref(), false)
    }

    /// As [`preopen`](Self::preopen), but any change fails with `EROFS`.
    pub fn preopen_read_only(
        &mut self,
        host: impl AsRef<Path>,
        guest: impl AsRef<OsStr>,
    ) -> &mut Self {
        self.mount(host.as_ref(), guest.as_ref(), true)
    }

    fn mount(&mut self, host: &Path, guest: &OsStr, read_only: bool) -> &mut Self {
        let source = MountSource::Directory(host.into());
        self.grants.mounts.list.push(MountSpec {
            source,
            upper: None,
            guest: guest.into(),
            read_only,
        });
        self
    }

    /// Gives the guest a listening socket, which is made non-blocking on the host. Listeners
    /// get the descriptors from 3 on, before any directory, and `LISTEN_FDS` counts them.
    pub fn listener(&mut self, listener: TcpListener) -> &mut Self {
        self.grants.listen(listener, &mut self.settings);
        self
    }

    /// Lets the guest make TCP and UDP sockets, through WasmEdge's extension. It can then
    /// reach any address that no [layer](Self::layer) refuses.
    pub fn allow_sockets(&mut self) -> &mut Self {
        self.grants.makes_sockets = true;
        self
    }

    /// How many descriptors the guest may have open, counting its streams and preopens. With a
    /// limit set, the guest can use all of the process's descriptors but the host's reserve. By
    /// default it may open 1/256 of `ulimit -n`, at least 32 and at most 1,024.
    pub fn max_descriptors(&mut self, limit: u32) -> &mut Self {
        self.settings.limits.descriptors = Some(limit);
        self
    }

    /// Adds a layer, which sees the syscalls that WASI calls turn into.
    pub fn layer(&mut self, layer: impl Layer) -> &mut Self {
        self.layers.push(layer);
        self
    }

    /// Makes the state for one guest. If the process is short of descriptors, this waits
    /// for other guests to end.
    pub fn build(&self) -> Result<Context, Error> {
        let streams = self.streams.iter().map(|it| u32::from(it.takes_descriptor())).sum();
        let admission = self.grants.needs(&self.settings, streams).admit(false, || false)?;
        let kernel = self.grants.kernel(&self.settings, &self.layers, &admission)?;
        (0..)
            .zip(&self.streams)
            .try_for_each(|(number, source)| kernel.process().connect(number, source))?;
        Ok(Context(kernel))
    }
}
