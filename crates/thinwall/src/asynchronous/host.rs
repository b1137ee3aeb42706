//! Async functions of the embedder's that a guest imports.

use thinwall_kernel::stop::block_on;
use tokio::runtime::Handle;
use wasmtime::{Result, WasmRet, WasmTy};

use crate::Host;
use crate::host::HostImport;
use crate::kernel::internal::unwind_error;

/// A function for [`Command::host_fn_async`](crate::Command::host_fn_async): a
/// [`HostFn`](crate::HostFn) that is an `AsyncFn`. Its future need not be `Send`.
pub trait AsyncHostFn<S, Params, R>: IntoImport<S, Params, R> {}

impl<F: IntoImport<S, Params, R>, S, Params, R> AsyncHostFn<S, Params, R> for F {}

/// Seals [`AsyncHostFn`].
pub trait IntoImport<S, Params, R>: Send + Sync + 'static {
    /// Wraps this in a host function that blocks the guest's thread until the future is ready.
    fn into_import(self, module: &str, name: &str) -> HostImport;
}

/// Blocks the guest's thread until `function` is ready, or the guest is stopped.
pub(super) fn wait_for<'a, S, R>(
    host: &mut Host<'a, S>,
    function: impl AsyncFnOnce(&mut Host<'a, S>) -> Result<R>,
) -> Result<R> {
    let data = host.caller.data();
    let guest = data.kernel.kill_handle();
    let executor = Handle::try_current().ok().or_else(|| data.executor.clone());
    let _entered = executor.as_ref().map(Handle::enter);
    block_on(&guest, function(host)).map_err(unwind_error)?
}

macro_rules! import_for {
    ($($ty:ident $param:ident)*) => {
        impl<F, S: 'static, $($ty: WasmTy,)* R: WasmRet> IntoImport<S, ($($ty,)*), R> for F
        where
            F: AsyncFn(&mut Host<'_, S>, $($ty),*) -> Result<R> + Send + Sync + 'static,
        {
            fn into_import(self, module: &str, name: &str) -> HostImport {
                HostImport::new(module, name, move |host: &mut Host<'_, S>, $($param: $ty),*| {
                    wait_for(host, async |host| self(host, $($param),*).await)
                })
            }
        }
    };
}

crate::host::for_each_arity!(import_for);
