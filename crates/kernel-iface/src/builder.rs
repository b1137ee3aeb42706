//! What a guest starts with.

use std::collections::BTreeMap;
use std::ffi::{CString, OsStr, OsString};
use std::fmt;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use rustix::fs::{Mode, OFlags};

use crate::fd_map::{Admission, FdMap, FdNeeds, SharedFd};
use crate::kernel::{Arguments, Process};
use crate::layer::{LayerList, LayerStack};
use crate::life::threads::Threads;
use crate::limits::{Limits, Meter};
use crate::mappings::Mappings;
use crate::stop::{StopState, TimeLimits};
use crate::{Error, Kernel, Layer, sources};

/// Configures a [`Kernel`]. One builder can make any number of them.
#[derive(Clone, Default)]
pub struct KernelBuilder {
    args: Vec<OsString>,
    environment: BTreeMap<OsString, OsString>,
    inherit_stdio: bool,
    fds: BTreeMap<u16, Arc<OwnedFd>>,
    directory: Option<PathBuf>,
    time_limits: TimeLimits,
    limits: Limits,
    stack: LayerList,
}

impl KernelBuilder {
    /// Adds an argument. The first is the program's name.
    pub fn arg(&mut self, arg: impl AsRef<OsStr>) -> &mut Self {
        self.args.push(arg.as_ref().to_owned());
        self
    }

    /// Adds arguments.
    pub fn args(&mut self, args: impl IntoIterator<Item: AsRef<OsStr>>) -> &mut Self {
        self.args.extend(args.into_iter().map(|arg| arg.as_ref().to_owned()));
        self
    }

    /// Sets an environment variable.
    pub fn env(&mut self, name: impl AsRef<OsStr>, value: impl AsRef<OsStr>) -> &mut Self {
        self.environment.insert(name.as_ref().to_owned(), value.as_ref().to_owned());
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

    /// Sets the directory in which [`spawn`](crate::spawn) starts the guest. The
    /// default is the host's.
    pub fn current_dir(&mut self, directory: impl AsRef<Path>) -> &mut Self {
        self.directory = Some(directory.as_ref().to_owned());
        self
    }

    /// Stops the guest this long after [`spawn`](crate::spawn) starts it, or after
    /// [`supervise`](crate::supervise) starts a call.
    pub fn timeout(&mut self, timeout: Duration) -> &mut Self {
        self.time_limits.timeout = Some(timeout);
        self
    }

    /// How many descriptors the guest may have open. It can then use all of the process's
    /// but the host's reserve, where by default it gets a small share.
    pub fn max_descriptors(&mut self, limit: u32) -> &mut Self {
        self.limits.descriptors = Some(limit);
        self
    }

    /// Stops the guest, as a [timeout](Self::timeout) does, once its threads have together used
    /// this much CPU time.
    pub fn max_cpu(&mut self, budget: Duration) -> &mut Self {
        self.time_limits.cpu = Some(budget);
        self
    }

    #[doc(hidden)]
    pub fn time_limits(&self) -> TimeLimits {
        self.time_limits
    }

    #[doc(hidden)]
    pub fn limits(&mut self) -> &mut Limits {
        &mut self.limits
    }

    #[doc(hidden)]
    pub fn get_limits(&self) -> Limits {
        self.limits
    }

    /// Adds a layer, between those added before and Linux.
    pub fn layer(&mut self, layer: impl Layer) -> &mut Self {
        self.stack.layers.push(Arc::new(layer));
        self
    }

    /// Tells the layers that the guest will take a process over.
    #[doc(hidden)]
    pub fn can_fork(&mut self, can_fork: bool) -> &mut Self {
        self.stack.can_fork = can_fork;
        self
    }

    /// Has the layers share the next counters that they have made in another process.
    #[doc(hidden)]
    pub fn inherit_counters(&mut self, file: OwnedFd) -> &mut Self {
        self.stack.counters.push(Arc::new(file));
        self
    }

    /// Makes the state for one guest. If the process is short of descriptors, this waits
    /// for other guests to end.
    pub fn build(&self) -> Result<Kernel, Error> {
        let given = u32::try_from(self.fds.len()).unwrap_or(u32::MAX).saturating_add(3);
        let needs =
            FdNeeds { given, opens: true, max: self.limits.descriptors, ..FdNeeds::default() };
        self.build_in(&needs.admit(false, || false)?)
    }

    /// The same for a guest that has waited already.
    #[doc(hidden)]
    pub fn build_in(&self, admission: &Admission) -> Result<Kernel, Error> {
        let (stop, meter) = (Arc::<StopState>::default(), Meter::new(self.limits));
        let arguments =
            Arguments { args: self.checked_args()?, environment: self.environment_file()? };
        let mut fds = FdMap::new(admission.share(), Arc::clone(&stop), Arc::clone(&meter));
        self.pass_descriptors(&fds)?;
        let directory = self.directory.as_deref().map(open_directory).transpose()?;
        let layers = LayerStack::start(&self.stack, &mut fds).map_err(Error::Layer)?;
        let process = Arc::new_cyclic(|this| Process {
            stop,
            fds,
            layers,
            arguments: arguments.into(),
            mappings: Mappings::new(Arc::clone(&meter)),
            locks: Default::default(),
            captures: Default::default(),
            signal_state: Default::default(),
            threads: Threads::new(self.limits.threads),
            meter,
            next_program: Default::default(),
            takeover: Default::default(),
            is_fork: Default::default(),
            this: this.clone(),
        });
        Ok(Kernel { time_limits: self.time_limits, directory, ..Kernel::of(&process) })
    }

    fn checked_args(&self) -> Result<Vec<CString>, Error> {
        let check = |arg: &OsString| {
            CString::new(arg.as_bytes()).map_err(|_| Error::InvalidArgument(arg.clone()))
        };
        self.args.iter().map(check).collect()
    }

    fn environment_file(&self) -> Result<Vec<u8>, Error> {
        let mut file = Vec::new();
        for (name, value) in &self.environment {
            let line = [name.as_bytes(), b"=", value.as_bytes()].concat();
            let bad_name = name.is_empty() || name.as_bytes().contains(&b'=');
            if bad_name || line.contains(&b'\n') || line.contains(&0) {
                return Err(Error::InvalidEnvironment(name.clone()));
            }
            file.extend(line);
            file.push(b'\n');
        }
        Ok(file)
    }

    fn pass_descriptors(&self, map: &FdMap) -> Result<(), Error> {
        let mut fds = BTreeMap::<u16, SharedFd>::new();
        if self.inherit_stdio {
            fds.extend((0..3).map(|number| (number, sources::standard_stream(number))));
        }
        fds.extend(self.fds.iter().map(|(number, fd)| (*number, Arc::clone(fd) as SharedFd)));
        fds.into_iter()
            .try_for_each(|(number, fd)| map.pass(number.into(), fd))
            .map_err(|errno| map.cannot_pass(errno))
    }
}

fn open_directory(path: &Path) -> Result<OwnedFd, Error> {
    // Looking up `.` needs the same permission as entering the directory.
    let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
    rustix::fs::open(path, flags, Mode::empty())
        .and_then(|directory| rustix::fs::openat(directory, ".", flags, Mode::empty()))
        .map_err(|error| Error::WorkingDirectory { path: path.to_owned(), source: error.into() })
}

impl fmt::Debug for KernelBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // The values of variables may be secrets.
        f.debug_struct("KernelBuilder")
            .field("args", &self.args)
            .field("environment", &self.environment.keys())
            .field("directory", &self.directory)
            .field("time_limits", &self.time_limits)
            .field("layers", &self.stack.layers.len())
            .finish_non_exhaustive()
    }
}
