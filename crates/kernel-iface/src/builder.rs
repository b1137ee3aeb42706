//! [`KernelBuilder`], which collects what a guest starts with.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use thinwall_kernel::fd::{FdNeeds, SharedFd, standard_stream};
use thinwall_kernel::fs::Mounts;
use thinwall_kernel::process::Settings;
use thinwall_kernel::{Error, Layer, LayerList, run};

use crate::kernel::Kernel;

/// Configures a [`Kernel`]. One builder can make any number of them.
#[derive(Clone, Debug, Default)]
pub struct KernelBuilder {
    settings: Settings,
    layers: LayerList,
    inherit_stdio: bool,
    fds: BTreeMap<u16, Arc<OwnedFd>>,
}

impl Kernel {
    /// Starts with nothing granted: no arguments, environment or descriptors.
    pub fn builder() -> KernelBuilder {
        KernelBuilder::default()
    }
}

impl KernelBuilder {
    /// Adds an argument. The first is the program's name.
    pub fn arg(&mut self, arg: impl AsRef<OsStr>) -> &mut Self {
        self.settings.args.push(arg.as_ref().to_owned());
        self
    }

    /// Adds arguments.
    pub fn args(&mut self, args: impl IntoIterator<Item: AsRef<OsStr>>) -> &mut Self {
        self.settings.args.extend(args.into_iter().map(|arg| arg.as_ref().to_owned()));
        self
    }

    /// Sets an environment variable.
    pub fn env(&mut self, name: impl AsRef<OsStr>, value: impl AsRef<OsStr>) -> &mut Self {
        self.settings.environment.insert(name.as_ref().to_owned(), value.as_ref().to_owned());
        self
    }

    /// Gives the guest the host's standard streams, except where [`fd`](Self::fd)
    /// gives it another.
    pub fn inherit_stdio(&mut self) -> &mut Self {
        self.inherit_stdio = true;
        self
    }

    /// Gives the guest a descriptor under this number.
    ///
    /// Every guest shares the open file. The builder and its clones keep it
    /// open, so drop them before waiting for the end of a pipe.
    pub fn fd(&mut self, number: u16, fd: impl Into<OwnedFd>) -> &mut Self {
        self.fds.insert(number, Arc::new(fd.into()));
        self
    }

    /// Sets the directory in which [`spawn`](crate::spawn()) starts the guest. The
    /// default is the host's.
    pub fn current_dir(&mut self, directory: impl AsRef<Path>) -> &mut Self {
        self.settings.directory = Some(directory.as_ref().into());
        self
    }

    /// Stops the guest this long after [`spawn`](crate::spawn()) starts it, or after
    /// [`supervise`](crate::supervise()) starts a call.
    pub fn timeout(&mut self, timeout: Duration) -> &mut Self {
        self.settings.limits.time.timeout = Some(timeout);
        self
    }

    /// Sets how many descriptors the guest may have open. By default it gets a small share of the
    /// process's. With this it can use all of them but the host's reserve.
    pub fn max_descriptors(&mut self, limit: u32) -> &mut Self {
        self.settings.limits.descriptors = Some(limit);
        self
    }

    /// Stops the guest, as a [timeout](Self::timeout) does, once its threads have together used
    /// this much CPU time.
    pub fn max_cpu(&mut self, budget: Duration) -> &mut Self {
        self.settings.limits.time.cpu = Some(budget);
        self
    }

    /// Adds a layer, between those added before and Linux.
    pub fn layer(&mut self, layer: impl Layer) -> &mut Self {
        self.layers.push(layer);
        self
    }

    /// Makes the state for one guest. If the process is short of descriptors, this waits
    /// for other guests to end.
    pub fn build(&self) -> Result<Kernel, Error> {
        let given = u32::try_from(self.fds.len()).unwrap_or(u32::MAX).saturating_add(3);
        let needs = FdNeeds {
            given,
            opens: true,
            max: self.settings.limits.descriptors,
            ..FdNeeds::default()
        };
        let admission = needs.admit(false, || false)?;
        let mut fds = BTreeMap::<u16, SharedFd>::new();
        if self.inherit_stdio {
            fds.extend((0..3).map(|number| (number, standard_stream(number))));
        }
        fds.extend(self.fds.iter().map(|(number, fd)| (*number, Arc::clone(fd) as SharedFd)));
        let (process, layers) =
            run::create(&self.settings, &Mounts::default(), &self.layers, &admission, fds)?;
        Ok(Kernel::new(process, layers))
    }
}
