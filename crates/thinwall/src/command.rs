//! [`Command`], which collects what a run is given. The ways to run one are in [`crate::run`].

use std::any::Any;
use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::net::TcpListener;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;
use thinwall_kernel::LayerList;
use thinwall_kernel::limits::Limits;
use thinwall_kernel::process::Settings;

use crate::error::Error;
use crate::host::{AllocatorNames, HostImport};
use crate::layers::{Endpoints, Policy};
use crate::program::Linking;
use crate::wasi::Grants;
use crate::{Host, HostFn, Layer, Mount, Program, Stdio, WasmLayer, component};

/// Where a Linux guest runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Isolation {
    /// On a thread of its own in this process.
    ///
    /// It has its own descriptors, working directory, umask, file locks and
    /// signal state. Calls that would act on the whole process, such as `setuid`
    /// and `setrlimit`, fail with `EPERM`.
    ///
    /// It can have threads, and its signals are its own. It cannot `fork` or `execve`.
    Thread,
    /// In a process of its own, where it can also `fork` and `execve`, and has real signals.
    ///
    /// [`Command::exec`] gives it this process. The other ways to run it execute
    /// your program again, and take that process over before `main`. The ready-made layers
    /// and Wasm layers go along; your own layers and host functions cannot, and are an error.
    /// When that process ends, or yours does, what is left of the guest's children is killed.
    Process,
}

/// Describes a run of a [`Program`], and starts any number of them.
///
/// Unlike a [`std::process::Command`], it passes on nothing of the host's
/// unless you say so: the environment is empty, and the standard streams are
/// null.
#[derive(Clone, Debug)]
pub struct Command {
    pub(crate) program: Program,
    pub(crate) linking: Linking,
    /// The options that are plain data: arguments, environment, directory and limits.
    pub(crate) settings: Settings,
    pub(crate) layers: LayerList,
    /// What [`net`](Self::net) has allowed.
    pub(crate) network: Option<Policy>,
    /// What [`max_memory`](Self::max_memory) has set. A pure function has another default.
    pub(crate) max_memory: Option<u64>,
    /// The mounts, and what only a WASI guest gets: listeners and the right to make sockets.
    pub(crate) grants: Grants,
    /// The descriptors that have been set, by the guest's numbers. The defaults of 0, 1 and 2
    /// depend on how the command is run.
    pub(crate) fds: BTreeMap<u16, Stdio>,
    /// What [`linux`](Self::linux) has granted.
    pub(crate) linux: Option<Isolation>,
    /// What [`traps_as_signals`](Self::traps_as_signals) has set.
    pub(crate) traps_as_signals: bool,
    /// What [`share_random_state`](Self::share_random_state) has set.
    pub(crate) shares_random_state: bool,
}

impl Program {
    /// Starts to describe a run, with nothing granted.
    pub fn command(&self) -> Command {
        let limits = Limits { memory: Some(4 << 30), ..Limits::default() };
        let mut grants = Grants::default();
        grants.mounts.protected.extend(self.runtime().compiler().options.cache_dir.clone());
        Command {
            program: self.clone(),
            linking: self.linking().clone(),
            settings: Settings {
                args: vec![self.file_name().into()],
                program: self.file().map(Into::into),
                limits,
                ..Settings::default()
            },
            layers: LayerList::default(),
            network: None,
            max_memory: None,
            grants,
            fds: BTreeMap::new(),
            linux: None,
            traps_as_signals: false,
            shares_random_state: false,
        }
    }
}

impl Command {
    pub(crate) fn uses_linux(&self) -> bool {
        self.program.uses_linux()
    }

    pub(crate) fn has_own_process(&self) -> bool {
        self.linux == Some(Isolation::Process)
    }

    /// The command's own layers, and beneath them the policy that [`net`](Self::net) has made.
    pub(crate) fn all_layers(&self) -> LayerList {
        let mut layers = self.layers.clone();
        if self.has_own_process() {
            layers.set_own_process(self.uses_linux());
        }
        self.network.iter().for_each(|policy| layers.push(policy.clone()));
        layers
    }

    /// Fails if the command asks for a process of its own, which `what` cannot have.
    pub(crate) fn check_runs_here(&self, what: &str) -> Result<(), Error> {
        match self.has_own_process() {
            true => Err(self.unsupported(&format!(
                "{what} runs in your process, so it cannot have `Isolation::Process`; \
                 leave out `Command::linux`"
            ))),
            false => Ok(()),
        }
    }

    pub(crate) fn unsupported(&self, reason: &str) -> Error {
        Error::Unsupported { program: self.program.name(), reason: reason.into() }
    }

    /// Grants the Linux interface, without which a module that imports it is refused.
    ///
    /// The guest gets the authority of the user who runs the host, less what
    /// layers take away. Grant it only to programs that you would run natively.
    ///
    /// Any [other guest](Program::uses_linux) gains no authority by this, but
    /// [`Isolation::Process`] gives it a process of its own too. It can then be no
    /// [`Instance`](crate::Instance) and no [function](Self::function).
    pub fn linux(&mut self, isolation: Isolation) -> &mut Self {
        self.linux = Some(isolation);
        self
    }

    /// Whether, under [`exec`](Self::exec), a trap kills the process with
    /// [its signal](crate::Trap::signal), as a fault would kill a native program. By default the
    /// process exits with status 134. A child that the guest has forked always dies of the signal.
    pub fn traps_as_signals(&mut self, enable: bool) -> &mut Self {
        self.traps_as_signals = enable;
        self
    }

    /// Sets the program's name, which is its first argument. The default is the path that it was
    /// loaded from. Errors and messages go on using that path.
    pub fn arg0(&mut self, name: impl AsRef<OsStr>) -> &mut Self {
        self.settings.args[0] = name.as_ref().into();
        self
    }

    /// Adds an argument, after the program's name.
    pub fn arg(&mut self, arg: impl AsRef<OsStr>) -> &mut Self {
        self.settings.args.push(arg.as_ref().into());
        self
    }

    /// Adds arguments.
    pub fn args(&mut self, args: impl IntoIterator<Item: AsRef<OsStr>>) -> &mut Self {
        for arg in args {
            self.arg(arg);
        }
        self
    }

    /// Sets an environment variable. It can have a newline, unless the program
    /// [reads its environment from a file](Program::reads_environment_file).
    pub fn env(&mut self, name: impl AsRef<OsStr>, value: impl AsRef<OsStr>) -> &mut Self {
        self.settings.environment.insert(name.as_ref().into(), value.as_ref().into());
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

    /// Sets a Linux guest's working directory, by the guest's path. The default is the host's, or `/`
    /// if the guest's mounts do not have that.
    pub fn current_dir(&mut self, directory: impl AsRef<Path>) -> &mut Self {
        self.settings.directory = Some(directory.as_ref().into());
        self
    }

    /// Sets the guest's standard input.
    pub fn stdin(&mut self, stdin: impl Into<Stdio>) -> &mut Self {
        self.fd(0, stdin)
    }

    /// Sets the guest's standard output.
    pub fn stdout(&mut self, stdout: impl Into<Stdio>) -> &mut Self {
        self.fd(1, stdout)
    }

    /// Sets the guest's standard error.
    pub fn stderr(&mut self, stderr: impl Into<Stdio>) -> &mut Self {
        self.fd(2, stderr)
    }

    /// Gives a Linux guest a descriptor under this number, such as a [`File`](std::fs::File)
    /// or a listening socket. The command keeps it open, and every run shares it.
    pub fn fd(&mut self, number: u16, fd: impl Into<Stdio>) -> &mut Self {
        self.fds.insert(number, fd.into());
        self
    }

    /// How many threads a guest may have at once, in each of its processes.
    /// Beyond it, `pthread_create` fails with `EAGAIN`.
    ///
    /// The default is 1,024 for a Linux guest. A WASI guest can start as many as its
    /// [`max_memory`](Self::max_memory) has room for [native stacks](crate::RuntimeBuilder::max_stack),
    /// which is 512 by default, and at least one.
    pub fn max_threads(&mut self, limit: u32) -> &mut Self {
        self.settings.limits.threads = Some(limit);
        self
    }

    /// Stops the guest this long after it starts, whether it computes or is blocked.
    /// That ends all its threads and its children, and the guest cannot mask or catch the stop.
    /// An [`Instance`](crate::Instance) has this long for each call. By default there is none.
    pub fn timeout(&mut self, timeout: Duration) -> &mut Self {
        self.settings.limits.time.timeout = Some(timeout);
        self.bound_collections()
    }

    /// Stops the guest once it has used this much CPU time, in all its threads and children.
    /// Unlike a [timeout](Self::timeout), this does not count the time for which it is blocked or
    /// waits for a core. An [`Instance`](crate::Instance) has this much for each call. By default
    /// there is no such limit.
    ///
    /// Its status then says that it has [timed out](crate::ExitStatus::timed_out), and has hit
    /// [`Limit::Cpu`](crate::Limit::Cpu).
    pub fn max_cpu(&mut self, budget: Duration) -> &mut Self {
        self.settings.limits.time.cpu = Some(budget);
        self.bound_collections()
    }

    /// Gives the GC heap its default limit, because a guest cannot be stopped during a collection.
    fn bound_collections(&mut self) -> &mut Self {
        self.settings.limits.gc_heap.get_or_insert(64 << 20);
        self
    }

    /// The most bytes that the guest's tables and its heap for exceptions and GC may have, beyond
    /// their first 2 MiB. They count against [`max_memory`](Self::max_memory) too. That heap grows
    /// by doubling, and is collected by copying, so objects can fill a quarter to a half of this.
    ///
    /// A guest cannot be stopped while the engine collects that heap, or fills one of its arrays,
    /// which takes up to a millisecond for each MiB. So with a timeout or a budget of CPU time the
    /// default is 64 MiB. With neither, there is no limit.
    pub fn max_gc_heap(&mut self, bytes: u64) -> &mut Self {
        self.settings.limits.gc_heap = Some(bytes);
        self
    }

    /// The most bytes of memory that the guest may have, in each of its processes. The
    /// default is 4 GiB. Its linear memories count, with every mapping in them, and so do
    /// its tables and its heap for exceptions and GC, beyond their first 2 MiB. So does the memory of
    /// the WASI module, beyond its own first 2 MiB.
    ///
    /// Beyond it `memory.grow`, `table.grow` and `mmap` fail, so `malloc` returns null. A Linux
    /// guest's main stack counts for up to 9 MiB, and is made smaller if that would take over half of
    /// the room that is left.
    pub fn max_memory(&mut self, bytes: u64) -> &mut Self {
        self.settings.limits.memory = Some(bytes);
        self.max_memory = Some(bytes);
        self
    }

    /// How many bytes are captured of each output stream. The default is 64 MiB.
    ///
    /// Beyond it the guest finds the pipe closed: a write fails with `EPIPE`, and a Linux
    /// guest gets `SIGPIPE`. The run is then no [success](crate::ExitStatus::success), and the
    /// call of an [`Instance`](crate::Instance) is an error. For that, only what you have not
    /// taken yet counts. Output that you read from a [`Child`](crate::Child) has no limit.
    pub fn max_output(&mut self, bytes: usize) -> &mut Self {
        self.settings.limits.output = bytes;
        self
    }

    /// Adds a layer, between those added before and Linux. The guest can also import the
    /// functions of a [`WasmLayer`]'s own API.
    pub fn layer(&mut self, layer: impl Layer) -> &mut Self {
        if let Some(module) = (&layer as &dyn Any).downcast_ref::<WasmLayer>() {
            self.linking.add_layer(module.clone());
        }
        self.layers.push(layer);
        self
    }

    /// Lets the guest use these files. Mounts lie beneath all layers.
    ///
    /// From the first mount on, a Linux guest has a root of its own, with its mounts, `/dev` and
    /// `/proc/self` and nothing else. It then reaches no processes and no IPC objects but its own.
    pub fn mount(&mut self, mount: Mount) -> &mut Self {
        self.grants.mounts.list.push(mount.into());
        self
    }

    /// Keeps the guest from making or changing this file or directory of the host's through any
    /// mount, and from moving a directory above it. The runtime's cache is always protected so.
    pub fn protect(&mut self, path: impl AsRef<Path>) -> &mut Self {
        self.grants.mounts.protected.push(path.as_ref().into());
        self
    }

    /// Gives the guest a listening socket, which every run shares. Listeners get the descriptors
    /// from 3 on, before any mount, and the variable `LISTEN_FDS` counts them.
    ///
    /// A WASI guest needs no [`net`](Self::net) to accept from it. For such a guest it is made
    /// non-blocking on the host, whatever the guest sets. A server usually needs
    /// [more descriptors](Self::max_descriptors) than the default.
    pub fn listener(&mut self, listener: TcpListener) -> &mut Self {
        if !self.uses_linux() {
            self.grants.listen(listener, &mut self.settings);
            return self;
        }
        let number =
            (3..u16::MAX).find(|number| !self.fds.contains_key(number)).unwrap_or(u16::MAX);
        self.fd(number, OwnedFd::from(listener)).env("LISTEN_FDS", (number - 2).to_string())
    }

    /// Lets the guest use these addresses, and from the first such call on, no others. Without
    /// it, a WASI guest can make no socket at all. A host's name is looked up now, and the guest finds
    /// the same addresses by it.
    ///
    /// This is a [`Policy`] beneath all layers, so a native program can no longer be executed.
    pub fn net(&mut self, endpoints: Endpoints) -> &mut Self {
        self.grants.makes_sockets = true;
        let policy = self.network.take().unwrap_or_else(Policy::allow_all).allow_net(endpoints);
        self.grants.hosts = policy.hosts().into();
        self.network = Some(policy);
        self
    }

    /// How many descriptors the guest may have open, counting its streams and mounts.
    /// Beyond it, calls fail with `EMFILE`.
    ///
    /// By default, a guest that shares your process may open 1/256 of `ulimit -n`, at least 32
    /// and at most 1,024. With this it can use all of `ulimit -n` but what is promised to other
    /// runs, and an eighth that is kept for you.
    pub fn max_descriptors(&mut self, limit: u32) -> &mut Self {
        self.settings.limits.descriptors = Some(limit);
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
        self.linking.add(HostImport::new(module, name, function));
        self
    }

    /// Lets the guest start although nothing provides some of the functions that it imports. If it
    /// calls one, it traps, and the [`Trap`](crate::Trap) names the import.
    ///
    /// By default such a guest is refused, with a list of those imports. It still is if it imports
    /// an unknown memory, table, global or tag.
    pub fn stub_unknown_imports(&mut self) -> &mut Self {
        self.linking.stub_unknown_imports();
        self
    }

    /// Names the exports with which the guest allocates and frees, for
    /// [`call_bytes`](crate::Instance::call_bytes) and for the `alloc_bytes` of an
    /// [`Instance`](crate::Instance::alloc_bytes) and of a [`Host`](Host::alloc_bytes). The default
    /// is `alloc`, and `dealloc` if the guest has that.
    ///
    /// Each gets as many arguments as its type has, all `i32`:
    ///
    /// | Function | Arguments | As for |
    /// |---|---|---|
    /// | `alloc` | `(len)` | `malloc` |
    /// | | `(len, 1)` | `calloc`, or a size and an alignment |
    /// | | `(0, 0, 1, len)` | `cabi_realloc` |
    /// | `free` | `(address)` | `free` |
    /// | | `(address, len)` | `dealloc` |
    /// | | `(address, len, 1)` | A size and an alignment |
    ///
    /// `alloc` returns the address, or 0 if there is no room. A result of `free` is ignored.
    pub fn allocator(&mut self, alloc: &str, free: Option<&str>) -> &mut Self {
        let names = AllocatorNames { alloc: alloc.into(), free: free.map(Into::into) };
        self.linking.allocator = Some(Arc::new(names));
        self
    }

    /// Defines a component's import, as a function of Rust values. Its parameters come as a tuple.
    /// Otherwise it is like a [`host_fn`](Self::host_fn).
    ///
    /// `interface` can leave out the version, and is `""` for a function of the world itself. `name`
    /// is written as for [`call_typed`](crate::Instance::call_typed). If the types do not fit, the
    /// guest traps when it makes the call.
    ///
    /// ```no_run
    /// # let program = thinwall::Runtime::new()?.load("plugin.wasm")?;
    /// let log = |host: &mut thinwall::Host<'_, Vec<String>>, (level, text): (u8, String)| {
    ///     host.state().push(format!("{level}: {text}"));
    ///     Ok(())
    /// };
    /// program.command().host_fn_typed("example:plugin/host", "log", log);
    /// # Ok::<(), thinwall::Error>(())
    /// ```
    pub fn host_fn_typed<S: 'static, P: DeserializeOwned, R: Serialize>(
        &mut self,
        interface: &str,
        name: &str,
        function: impl Fn(&mut Host<'_, S>, P) -> wasmtime::Result<R> + Send + Sync + 'static,
    ) -> &mut Self {
        self.linking.add(component::typed_import(interface, name, function));
        self
    }

    /// Defines the destructor of a resource that a component imports. It gets the value that you
    /// have [inserted](crate::Resources::insert), when the handle that owns it is dropped.
    ///
    /// Without a destructor that value is simply dropped, as are all that are left when the instance
    /// goes.
    pub fn host_destructor<S: 'static, T: Any>(
        &mut self,
        interface: &str,
        resource: &str,
        destructor: impl Fn(&mut Host<'_, S>, T) -> wasmtime::Result<()> + Send + Sync + 'static,
    ) -> &mut Self {
        self.linking.add(component::destructor(interface, resource, destructor));
        self
    }
}
