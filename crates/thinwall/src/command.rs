//! What a run is given.

use std::ffi::OsStr;
use std::io;
use std::path::Path;
use std::time::Duration;

use crate::kernel::KernelBuilder;
use crate::{Child, Error, ExitStatus, Layer, Output, Program, Stdio};

/// Where a Linux guest runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Isolation {
    /// On a thread of its own in this process.
    ///
    /// It has its own descriptors, working directory, umask, file locks and
    /// signal state. Calls that would act on the whole process, such as `setuid`
    /// and `setrlimit`, fail with `EPERM`.
    Thread,
}

/// Describes a run of a [`Program`], and starts any number of them.
///
/// Unlike a [`std::process::Command`], it passes on nothing of the host's
/// unless you say so: the environment is empty, and the standard streams are
/// null.
#[derive(Clone, Debug)]
pub struct Command {
    program: Program,
    kernel: KernelBuilder,
    linux: Option<Isolation>,
    max_memory: u64,
    stdin: Stdio,
    /// The defaults of these two depend on how the command is run.
    stdout: Option<Stdio>,
    stderr: Option<Stdio>,
}

impl Command {
    pub(crate) fn new(program: Program, name: &OsStr) -> Self {
        let mut kernel = KernelBuilder::default();
        kernel.arg(name);
        Self {
            program,
            kernel,
            linux: None,
            max_memory: u64::MAX,
            stdin: Stdio::null(),
            stdout: None,
            stderr: None,
        }
    }

    /// Grants the Linux interface, without which a module that imports it is refused.
    ///
    /// The guest gets the authority of the user who runs the host, less what
    /// layers take away. Grant it only to programs that you would run natively.
    pub fn linux(&mut self, isolation: Isolation) -> &mut Self {
        self.linux = Some(isolation);
        self
    }

    /// Adds an argument, after the program's name.
    pub fn arg(&mut self, arg: impl AsRef<OsStr>) -> &mut Self {
        self.kernel.arg(arg);
        self
    }

    /// Adds arguments.
    pub fn args(&mut self, args: impl IntoIterator<Item: AsRef<OsStr>>) -> &mut Self {
        self.kernel.args(args);
        self
    }

    /// Sets an environment variable. WALI cannot pass a value that has a newline.
    pub fn env(&mut self, name: impl AsRef<OsStr>, value: impl AsRef<OsStr>) -> &mut Self {
        self.kernel.env(name, value);
        self
    }

    /// Sets environment variables.
    pub fn envs(
        &mut self,
        variables: impl IntoIterator<Item = (impl AsRef<OsStr>, impl AsRef<OsStr>)>,
    ) -> &mut Self {
        for (name, value) in variables {
            self.env(name, value);
        }
        self
    }

    /// Sets the guest's working directory. The default is the host's.
    pub fn current_dir(&mut self, directory: impl AsRef<Path>) -> &mut Self {
        self.kernel.current_dir(directory);
        self
    }

    /// Sets the guest's standard input.
    pub fn stdin(&mut self, stdin: impl Into<Stdio>) -> &mut Self {
        self.stdin = stdin.into();
        self
    }

    /// Sets the guest's standard output.
    pub fn stdout(&mut self, stdout: impl Into<Stdio>) -> &mut Self {
        self.stdout = Some(stdout.into());
        self
    }

    /// Sets the guest's standard error.
    pub fn stderr(&mut self, stderr: impl Into<Stdio>) -> &mut Self {
        self.stderr = Some(stderr.into());
        self
    }

    /// Stops the guest this long after it starts, whether it computes or is blocked.
    pub fn timeout(&mut self, timeout: Duration) -> &mut Self {
        self.kernel.timeout(timeout);
        self
    }

    /// The most bytes that each of the guest's linear memories may have, and its
    /// heap for exceptions and GC. Tables are not limited.
    ///
    /// Beyond it `memory.grow` and `mmap` fail, so `malloc` returns null. A Linux
    /// guest's main stack counts for 9 MiB; with less room than that, it keeps
    /// the small stack that it was linked with.
    pub fn max_memory(&mut self, bytes: u64) -> &mut Self {
        self.max_memory = bytes;
        self
    }

    /// Adds a layer, between those added before and Linux.
    pub fn layer(&mut self, layer: impl Layer) -> &mut Self {
        self.kernel.layer(layer);
        self
    }

    /// Starts the guest, and returns while it runs.
    pub fn spawn(&self) -> Result<Child, Error> {
        self.start(&Stdio::null())
    }

    /// Runs the guest to its end.
    pub fn status(&self) -> Result<ExitStatus, Error> {
        // Reading any pipes keeps the guest from blocking on a full one.
        self.spawn()?.wait_copying([&mut io::sink(), &mut io::sink()])
    }

    /// Runs the guest to its end, and captures the output streams that were not set.
    pub fn output(&self) -> Result<Output, Error> {
        self.start(&Stdio::piped())?.wait_with_output()
    }

    fn start(&self, default: &Stdio) -> Result<Child, Error> {
        let mut kernel = self.kernel.clone();
        let stdin = self.stdin.connect_input(&mut kernel).map_err(Error::Stdio)?;
        let mut connect = |number, stream: &Option<Stdio>| {
            stream
                .as_ref()
                .unwrap_or(default)
                .connect_output(&mut kernel, number)
                .map_err(Error::Stdio)
        };
        let (stdout, stderr) = (connect(1, &self.stdout)?, connect(2, &self.stderr)?);
        let (guest, layers) = self.program.start(kernel, self.linux.is_some(), self.max_memory)?;
        Ok(Child::new(guest, layers, stdin, stdout, stderr))
    }
}
