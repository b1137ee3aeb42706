//! A command's async methods.

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::host::wait_for;
use super::job::WorkerPermit;
use crate::component::typed_import;
use crate::stdio::Reader;
use crate::waiter::RunCaller;
use crate::{AsyncChild, AsyncHostFn, Command, Error, ExitStatus, Host, Instance, Output};

/// The guest runs on a thread of Thinwall's, once the runtime has
/// [room for it](crate::RuntimeBuilder::max_concurrent). Dropping a future kills the
/// guest. The futures do not borrow the command, and pass on the panic of a host
/// function or a layer.
impl Command {
    /// Runs the guest to its end, as [`status`](Self::status) does.
    pub fn status_async(&self) -> impl Future<Output = Result<ExitStatus, Error>> + Send + use<> {
        self.on_worker(|command, caller| Ok(command.run(Reader::Nobody, (), caller)?.0.status))
    }

    /// Runs the guest with state, as [`status_with`](Self::status_with) does.
    pub fn status_with_async<S: Send + 'static>(
        &self,
        state: S,
    ) -> impl Future<Output = Result<(ExitStatus, S), Error>> + Send + use<S> {
        self.on_worker(|command, caller| {
            command.run(Reader::Nobody, state, caller).map(|(output, state)| (output.status, state))
        })
    }

    /// Runs the guest and captures its output, as [`output`](Self::output) does.
    ///
    /// ```
    /// # tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(async {
    /// let program = thinwall::Runtime::new()?
    ///     .load_bytes(r#"(module (func (export "_start") (loop br 0)))"#)?;
    /// let timeout = std::time::Duration::from_millis(10);
    /// assert!(program.command().timeout(timeout).output_async().await?.status.timed_out());
    /// # Ok::<(), thinwall::Error>(())
    /// # }).unwrap();
    /// ```
    pub fn output_async(&self) -> impl Future<Output = Result<Output, Error>> + Send + use<> {
        self.on_worker(|command, caller| Ok(command.run(Reader::Memory, (), caller)?.0))
    }

    /// Runs the guest with state, as [`output_with`](Self::output_with) does.
    pub fn output_with_async<S: Send + 'static>(
        &self,
        state: S,
    ) -> impl Future<Output = Result<(Output, S), Error>> + Send + use<S> {
        self.on_worker(|command, caller| command.run(Reader::Memory, state, caller))
    }

    /// Starts the guest, as [`spawn`](Self::spawn) does. The guest counts towards
    /// [`max_concurrent`](crate::RuntimeBuilder::max_concurrent) until it has ended.
    ///
    /// # Panics
    ///
    /// If a stream is piped, and this is not awaited in a tokio runtime with I/O enabled.
    pub fn spawn_async(&self) -> impl Future<Output = Result<AsyncChild, Error>> + Send + use<> {
        self.spawn_with_async(())
    }

    /// Starts the guest with state, as [`spawn_with`](Self::spawn_with) does.
    pub fn spawn_with_async<S: Send + 'static>(
        &self,
        state: S,
    ) -> impl Future<Output = Result<AsyncChild<S>, Error>> + Send + use<S> {
        AsyncChild::spawn(self.clone(), state)
    }

    /// Makes an instance, as [`instantiate`](Self::instantiate) does.
    pub fn instantiate_async(
        &self,
    ) -> impl Future<Output = Result<Instance, Error>> + Send + use<> {
        self.instantiate_with_async(())
    }

    /// Makes an instance with state, as [`instantiate_with`](Self::instantiate_with) does.
    pub fn instantiate_with_async<S: Send + 'static>(
        &self,
        state: S,
    ) -> impl Future<Output = Result<Instance<S>, Error>> + Send + use<S> {
        self.on_worker(|command, caller| command.instantiate_for(state, caller))
    }

    /// As [`host_fn`](Self::host_fn), for an async function. A timeout or a kill
    /// drops its future.
    ///
    /// The future is polled on the guest's thread, in the context of your tokio
    /// runtime. The blocking methods refuse a guest that has such a function.
    ///
    /// ```
    /// use thinwall::{Host, Runtime};
    ///
    /// # tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(async {
    /// let program = Runtime::new()?.load_bytes(r#"(module
    ///     (import "env" "fetch" (func $fetch (param i32) (result i32)))
    ///     (func (export "run") (result i32) (call $fetch (i32.const 20))))"#)?;
    ///
    /// let fetch = async |_: &mut Host<'_>, key: u32| Ok(tokio::spawn(async move { key + 1 }).await?);
    /// let mut plugin = program.command().host_fn_async("env", "fetch", fetch).instantiate_async().await?;
    /// assert_eq!(plugin.call_async::<(), u32>("run", ()).await?, 21);
    /// # Ok::<(), thinwall::Error>(())
    /// # }).unwrap();
    /// ```
    pub fn host_fn_async<S: 'static, Params, R>(
        &mut self,
        module: &str,
        name: &str,
        function: impl AsyncHostFn<S, Params, R>,
    ) -> &mut Self {
        let mut import = function.into_import(module, name);
        import.is_async = true;
        self.linking.add(import);
        self
    }

    /// As [`host_fn_typed`](Self::host_fn_typed), for an async function, which runs as for
    /// [`host_fn_async`](Self::host_fn_async).
    pub fn host_fn_typed_async<S: 'static, P: DeserializeOwned, R: Serialize>(
        &mut self,
        interface: &str,
        name: &str,
        function: impl AsyncFn(&mut Host<'_, S>, P) -> wasmtime::Result<R> + Send + Sync + 'static,
    ) -> &mut Self {
        let mut import = typed_import(interface, name, move |host, params| {
            wait_for(host, async |host| function(host, params).await)
        });
        import.is_async = true;
        self.linking.add(import);
        self
    }

    fn on_worker<R, F>(&self, work: F) -> impl Future<Output = Result<R, Error>> + Send + use<R, F>
    where
        R: Send + 'static,
        F: FnOnce(&Self, RunCaller<'_>) -> Result<R, Error> + Send + 'static,
    {
        let command = self.clone();
        async move {
            let permit = WorkerPermit::wait(command.program.runtime()).await?;
            permit.start(move |caller| work(&command, caller)).await
        }
    }
}
