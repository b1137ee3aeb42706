//! Calls into a component, with Rust values.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;
use thinwall_component::values::{self, Abi, Resource, Resources};
use wasmtime::format_err;

use super::{Instance, InstanceCore};
use crate::Error;
use crate::component::with_guest;
use crate::message::printable;

/// A component's exports, with the index of each name by which one has been called.
pub(super) struct ComponentExports {
    abi: Arc<Abi>,
    by_name: BTreeMap<Box<str>, usize>,
}

impl ComponentExports {
    #[inline]
    fn find(&mut self, name: &str) -> Result<usize, Error> {
        if let Some(&index) = self.by_name.get(name) {
            return Ok(index);
        }
        let index = self.abi.find_export(name);
        let index = index
            .map_err(|why| Error::Call { name: name.into(), reason: printable(&why, 4000) })?;
        self.by_name.insert(name.into(), index);
        Ok(index)
    }
}

impl InstanceCore {
    pub(crate) fn call_typed<P: Serialize, R: DeserializeOwned>(
        &mut self,
        name: &str,
        params: &P,
    ) -> Result<R, Error> {
        self.check_alive()?;
        // They are taken out because the call borrows all of `self`.
        let mut exports = self.component.take().map_or_else(|| self.component_exports(name), Ok)?;
        let result = exports.find(name).and_then(|index| {
            let result = self.run(false, |store| {
                match with_guest(store, |it| exports.abi.call(it, index, params))? {
                    Err(error) if error.is_trap() => {
                        Err(format_err!("in a call of `{name}`, {error}"))
                    }
                    result => Ok(result),
                }
            });
            result?.map_err(|error| Error::call(name, error))
        });
        self.component = Some(exports);
        result
    }

    #[cold]
    fn component_exports(&self, name: &str) -> Result<Box<ComponentExports>, Error> {
        let core_module =
            || Error::call(name, "the guest is a core module, which has no WIT types; use `call`");
        let abi = Arc::clone(self.program.abi().ok_or_else(core_module)?);
        Ok(Box::new(ComponentExports { abi, by_name: BTreeMap::new() }))
    }

    pub(crate) fn drop_resource(&mut self, resource: Resource) -> Result<(), Error> {
        self.check_alive()?;
        let drop = |guest: &mut dyn values::Guest| values::drop_resource(guest, resource, false);
        self.run(false, |store| with_guest(store, drop))?
            .map_err(|it| values::ResourceError::from(it).into())
    }
}

/// For a guest that is a component.
impl<S: Send + 'static> Instance<S> {
    /// Calls a component's export. `params` is a tuple. They and the result are any Rust values
    /// that serde can fit to their WIT types.
    ///
    /// `name` is that of a function, such as `render`, `page.title` for a method, or `page.new` for a
    /// constructor. If several interfaces have it, say which: `example:plugin/pages#render`.
    ///
    /// ```
    /// let program = thinwall::Runtime::new()?.load_bytes(r#"(component
    ///     (core module $m (func (export "add") (param i32 i32) (result i32)
    ///         (i32.add (local.get 0) (local.get 1))))
    ///     (core instance $i (instantiate $m))
    ///     (func (export "shift") (param "letter" char) (param "by" u8) (result char)
    ///         (canon lift (core func $i "add"))))"#)?;
    ///
    /// let letter: char = program.command().instantiate()?.call_typed("shift", ('a', 2))?;
    /// assert_eq!(letter, 'c');
    /// # Ok::<(), thinwall::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// As for [`call`](Self::call). If `params` do not fit, that is an [`Error::Call`] and the guest
    /// is not called. So it is if `R` does not fit, but after the call. A result that breaks the
    /// canonical ABI is a trap.
    pub fn call_typed<P: Serialize, R: DeserializeOwned>(
        &mut self,
        name: &str,
        params: P,
    ) -> Result<R, Error> {
        self.core.get_mut().for_blocking_call(name)?.call_typed(name, &params)
    }

    /// The values of the resources that you define for this instance.
    pub fn resources(&mut self) -> &mut Resources {
        &mut self.core.get_mut().data_mut().fused.resources
    }

    /// Ends a resource that you own, and runs its destructor, be that the guest's or yours.
    ///
    /// # Errors
    ///
    /// [`Error::Resource`] if the handle is stale or another instance's. Otherwise as for
    /// [`call`](Self::call).
    pub fn drop_resource(&mut self, resource: Resource) -> Result<(), Error> {
        self.core.get_mut().for_blocking_call("[resource-drop]")?.drop_resource(resource)
    }
}
