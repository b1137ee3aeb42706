//! A store with a component in it, as a [`Guest`].

use thinwall_component::exports;
use thinwall_component::values::{self, Callee, Guest, Resource, Resources, Stop};
use wasmtime::{AsContextMut, Memory, Result, StoreContextMut, format_err};

use crate::fused::raw::RawFunc;
use crate::host::{Host, StoreData};

struct StoreGuest<'a> {
    store: StoreContextMut<'a, StoreData>,
    /// Why a call has failed. It is kept here, so that no impl of `Serialize` can swallow it.
    failure: Option<wasmtime::Error>,
}

/// Runs `work` on the store's component. The outer error is that of the guest's own code.
#[inline]
pub(crate) fn with_guest<R>(
    mut store: impl AsContextMut<Data = StoreData>,
    work: impl FnOnce(&mut dyn Guest) -> Result<R, values::Error>,
) -> Result<Result<R, values::Error>> {
    let mut guest = StoreGuest { store: store.as_context_mut(), failure: None };
    let result = work(&mut guest);
    guest.failure.map_or(Ok(result), Err)
}

impl StoreGuest<'_> {
    #[inline]
    fn try_call(&mut self, callee: Callee, args: &[u64]) -> Result<u64> {
        let function = match self.store.data().fused.functions.get(callee.number()) {
            Some(&Some(known)) => known,
            _ => self.find_function(callee)?,
        };
        function.map_or(Ok(0), |function| function.call(&mut self.store, args))
    }

    #[cold]
    fn find_function(&mut self, callee: Callee) -> Result<Option<RawFunc>> {
        let (instance, abi) = self.store.data().fused.instance.as_ref().expect("it is a component");
        let (instance, name) = (*instance, callee.name(abi.world()));
        let function = match instance.get_func(&mut self.store, &name) {
            Some(function) => Some(RawFunc::new(&self.store, function)?),
            None if matches!(callee, Callee::PostReturn(_)) => None,
            None => return Err(format_err!("the fused module has no export `{name}`")),
        };
        let known = &mut self.store.data_mut().fused.functions;
        known.resize(known.len().max(callee.number() + 1), None);
        Ok(*known[callee.number()].insert(function))
    }

    #[cold]
    fn find_memory(&mut self, index: u32) -> Option<Memory> {
        let instance = self.store.data().fused.instance.as_ref()?.0;
        let memory = instance.get_memory(&mut self.store, &exports::memory(index))?;
        Some(self.store.data_mut().fused.memory.insert((index, memory)).1)
    }
}

impl Guest for StoreGuest<'_> {
    fn call(&mut self, callee: Callee, args: &[u64]) -> Result<u64, values::Error> {
        if self.failure.is_none() {
            match self.try_call(callee, args) {
                Ok(bits) => return Ok(bits),
                Err(error) => self.failure = Some(error),
            }
        }
        Err(values::Error::trap("the guest has trapped"))
    }

    fn memory(&mut self, index: u32) -> (&mut [u8], &dyn Stop) {
        let memory = match self.store.data().fused.memory {
            Some((last, memory)) if last == index => Some(memory),
            _ => self.find_memory(index),
        };
        let (bytes, data) = match memory {
            Some(memory) => memory.data_and_store_mut(&mut self.store),
            None => (&mut [][..], self.store.data_mut()),
        };
        (bytes, data)
    }

    fn resources(&mut self) -> &mut Resources {
        &mut self.store.data_mut().fused.resources
    }
}

impl Stop for StoreData {
    fn is_stopped(&self) -> bool {
        self.kernel.process().stop().check().is_err()
    }
}

impl<S> Host<'_, S> {
    /// The values of the resources that you define for this instance of a component.
    pub fn resources(&mut self) -> &mut Resources {
        &mut self.caller.data_mut().fused.resources
    }

    /// Ends a resource that you own, and runs its destructor.
    ///
    /// # Errors
    ///
    /// If the handle is stale, borrowed or lent. Also if the guest defines the resource, since its
    /// code cannot run within a host function: use [`Instance`](crate::Instance::drop_resource)'s.
    pub fn drop_resource(&mut self, resource: Resource) -> Result<()> {
        Ok(with_guest(&mut self.caller, |guest| values::drop_resource(guest, resource, true))??)
    }
}
