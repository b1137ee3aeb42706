//! An instance's async methods.

use serde::Serialize;
use serde::de::DeserializeOwned;
use wasmtime::{Val, WasmParams, WasmResults};

use super::job::WorkerPermit;
use crate::run::instance::InstanceCore;
use crate::{Error, Instance, Resource};

/// A call runs on a thread of Thinwall's, once the runtime has
/// [room for it](crate::RuntimeBuilder::max_concurrent).
///
/// Dropping the future of a call that has started kills the guest. Its state, memory
/// and output can still be read; the first method to do so waits for it to have stopped.
impl<S: Send + 'static> Instance<S> {
    /// Calls the export `name`, as [`call`](Self::call) does.
    pub async fn call_async<P, R>(&mut self, name: &str, params: P) -> Result<R, Error>
    where
        P: WasmParams + 'static,
        R: WasmResults + 'static,
    {
        let name = name.to_owned();
        self.on_worker(move |core| core.call(&name, params)).await
    }

    /// Passes bytes to the export `name`, as [`call_bytes`](Self::call_bytes) does.
    pub async fn call_bytes_async(
        &mut self,
        name: &str,
        request: impl Into<Vec<u8>>,
    ) -> Result<Vec<u8>, Error> {
        let name = name.to_owned();
        let request = request.into();
        self.on_worker(move |core| core.call_bytes(&name, &request)).await
    }

    /// Calls the export `name`, as [`call_dynamic`](Self::call_dynamic) does.
    pub async fn call_dynamic_async(
        &mut self,
        name: &str,
        args: &[Val],
    ) -> Result<Vec<Val>, Error> {
        let name = name.to_owned();
        let args = args.to_vec();
        self.on_worker(move |core| core.call_dynamic(&name, &args)).await
    }

    /// Copies bytes into the guest, as [`alloc_bytes`](Self::alloc_bytes) does.
    pub async fn alloc_bytes_async(&mut self, bytes: impl Into<Vec<u8>>) -> Result<u32, Error> {
        let bytes = bytes.into();
        self.on_worker(move |core| core.alloc_bytes(&bytes)).await
    }

    /// Calls a component's export, as [`call_typed`](Self::call_typed) does.
    pub async fn call_typed_async<P, R>(&mut self, name: &str, params: P) -> Result<R, Error>
    where
        P: Serialize + Send + 'static,
        R: DeserializeOwned + Send + 'static,
    {
        let name = name.to_owned();
        self.on_worker(move |core| core.call_typed(&name, &params)).await
    }

    /// Ends a resource, as [`drop_resource`](Self::drop_resource) does.
    pub async fn drop_resource_async(&mut self, resource: Resource) -> Result<(), Error> {
        self.on_worker(move |core| core.drop_resource(resource)).await
    }

    async fn on_worker<R: Send + 'static>(
        &mut self,
        call: impl FnOnce(&mut InstanceCore) -> Result<R, Error> + Send + 'static,
    ) -> Result<R, Error> {
        let permit = WorkerPermit::wait(&self.runtime).await?;
        let call = self.core.lend(|core| {
            // The supervisor watches for a kill only once it has been asked for a handle.
            core.supervisor.kill_handle();
            call(core)
        });
        permit.start(|_| call()).attach(self.kill.clone()).await
    }
}
