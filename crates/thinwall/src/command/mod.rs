//! What a run is given.

mod running;

use std::ffi::OsStr;
use std::path::Path;
use std::time::Duration;

use crate::host::Import;
use crate::kernel::KernelBuilder;
use crate::program::{Interface, Linking};
use crate::wasi::Grants;
use crate::{HostFn, Layer, Mount, Program, Stdio};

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
    linking: Linking,
    /// Arguments and variables go to the first for a Linux guest, or else to the second.
    kernel: KernelBuilder,
    wasi: Grants,
    has_directory: bool,
    linux: Option<Isolation>,
    max_memory: u64,
    stdin: Stdio,
    /// The defaults of these two depend on how the command is run.
    stdout: Option<Stdio>,
    stderr: Option<Stdio>,
}

impl Command {
    pub(crate) fn new(program: Program, name: &OsStr, linking: Linking) -> Self {
        let mut command = Self {
            program,
            linking,
            kernel: KernelBuilder::default(),
            wasi: Grants::default(),
            has_directory: false,
            linux: None,
            max_memory: u64::MAX,
            stdin: Stdio::null(),
            stdout: None,
            stderr: None,
        };
        command.arg(name);
        command
    }

    fn uses_linux(&self) -> bool {
        matches!(self.program.interface(), Interface::Linux)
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
        if self.uses_linux() {
            self.kernel.arg(arg);
        } else {
            self.wasi.args.push(arg.as_ref().into());
        }
        self
    }

    /// Adds arguments.
    pub fn args(&mut self, args: impl IntoIterator<Item: AsRef<OsStr>>) -> &mut Self {
        for arg in args {
            self.arg(arg);
        }
        self
    }

    /// Sets an environment variable. For a Linux guest, the value cannot have a newline.
    pub fn env(&mut self, name: impl AsRef<OsStr>, value: impl AsRef<OsStr>) -> &mut Self {
        if self.uses_linux() {
            self.kernel.env(name, value);
        } else {
            self.wasi.environment.insert(name.as_ref().into(), value.as_ref().into());
        }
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

    /// Sets a Linux guest's working directory. The default is the host's.
    pub fn current_dir(&mut self, directory: impl AsRef<Path>) -> &mut Self {
        self.kernel.current_dir(directory);
        self.has_directory = true;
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
    /// An [`Instance`](crate::Instance) has this long for each call.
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

    /// Lets a WASI guest use a directory.
    pub fn mount(&mut self, mount: Mount) -> &mut Self {
        self.wasi.preopen(&mount.host, &mount.guest, mount.read_only);
        self
    }

    /// How many descriptors a WASI guest may have open, counting its streams and
    /// mounts. The default is 16,384. The host's own limit applies too.
    pub fn max_descriptors(&mut self, limit: u32) -> &mut Self {
        self.wasi.max_descriptors = limit;
        self
    }

    /// Defines the guest's import `name` from `module`, even one of WASI's.
    ///
    /// If the function returns an error, the guest traps, and the
    /// [`Trap`](crate::Trap) has that error. A guest cannot be stopped while a host
    /// function blocks. Once its time is up, a syscall that the function makes may fail
    /// with `EINTR`.
    ///
    /// ```
    /// use thinwall::{Host, Runtime};
    ///
    /// let program = Runtime::new()?.load_bytes(r#"(module
    ///     (import "env" "log" (func $log (param i32 i32)))
    ///     (memory (export "memory") 1)
    ///     (data (i32.const 0) "ready")
    ///     (func (export "_initialize") (call $log (i32.const 0) (i32.const 5))))"#)?;
    ///
    /// let log = |host: &mut Host<'_, Vec<String>>, address: u32, len: u32| {
    ///     let line = host.read_string(address, len)?;
    ///     host.state().push(line);
    ///     Ok(())
    /// };
    /// let plugin = program.command().host_fn("env", "log", log).instantiate_with(Vec::<String>::new())?;
    /// assert_eq!(plugin.state(), &["ready"]);
    /// # Ok::<(), thinwall::Error>(())
    /// ```
    pub fn host_fn<S: 'static, Params, R>(
        &mut self,
        module: &str,
        name: &str,
        function: impl HostFn<S, Params, R>,
    ) -> &mut Self {
        self.linking.add(module, name, Import::new(module, name, function));
        self
    }
}
