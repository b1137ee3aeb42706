//! An instance's async methods.

use wasmtime::{WasmParams, WasmResults};

use super::job::WorkerPermit;
use crate::run::instance::InstanceCore;
use crate::{Error, Instance};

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
