//! The imports of a component: the embedder's typed functions, and those that nobody defines.

use std::any::{Any, type_name};
use std::sync::Arc;

use serde::Serialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use thinwall_component::names::{self, RESOURCE_DROP};
use thinwall_component::values::{self, Abi, Refusal};
use wasmtime::error::Context;
use wasmtime::{Caller, ImportType, Linker, Module, Result, bail, format_err};

use super::with_guest;
use crate::fused::raw;
use crate::host::{Host, HostImport, StoreData, run_host_fn};

/// An import of a component that is being defined.
struct Definition<'a> {
    linker: &'a mut Linker<StoreData>,
    abi: &'a Arc<Abi>,
    import: ImportType<'a>,
}

/// A host function that takes and returns Rust values.
pub(crate) fn typed_import<S: 'static, P: DeserializeOwned, R: Serialize>(
    interface: &str,
    name: &str,
    function: impl Fn(&mut Host<'_, S>, P) -> Result<R> + Send + Sync + 'static,
) -> HostImport {
    let function = Arc::new(function);
    HostImport::typed::<S>(interface, name, move |linker, abi, import| {
        let function = Arc::clone(&function);
        Definition { linker, abi, import }.function(move |host, params| function(host, params))
    })
}

/// The destructor of an imported resource whose values are `T`s.
pub(crate) fn destructor<S: 'static, T: Any>(
    interface: &str,
    resource: &str,
    function: impl Fn(&mut Host<'_, S>, T) -> Result<()> + Send + Sync + 'static,
) -> HostImport {
    let function = Arc::new(function);
    let name = format!("{RESOURCE_DROP}{resource}");
    HostImport::typed::<S>(interface, &name, move |linker, abi, import| {
        let (function, resource) = (Arc::clone(&function), import.name().to_owned());
        Definition { linker, abi, import }.destructor(move |host, value| {
            let Some(Ok(value)) = value.map(<Box<dyn Any + Send>>::downcast::<T>) else {
                bail!(
                    "`{resource}` takes a `{}`, which this resource does not hold",
                    type_name::<T>()
                );
            };
            function(host, *value)
        })
    })
}

/// Whether this import of a component links even if nothing provides it.
pub(crate) fn has_default(interface: &str, name: &str) -> bool {
    interface.starts_with("wasi:") || name.starts_with(RESOURCE_DROP)
}

/// Defines the imports that [have a default](has_default), unless they are provided. A function
/// then refuses its calls, and a destructor only drops the Rust value.
pub(crate) fn define_defaults(
    linker: &mut Linker<StoreData>,
    module: &Module,
    abi: &Arc<Abi>,
    is_provided: impl Fn(&str, &str) -> bool,
) -> Result<()> {
    for import in module.imports() {
        let (interface, name) = (import.module(), import.name());
        if has_default(interface, name) && !is_provided(interface, name) {
            let definition = Definition { linker, abi, import };
            match name.starts_with(RESOURCE_DROP) {
                true => definition.destructor(|_: &mut Host<'_>, _| Ok(()))?,
                false => definition.refusal()?,
            }
        }
    }
    Ok(())
}

impl Definition<'_> {
    /// The import's name, for messages.
    fn name(&self) -> String {
        names::full(self.import.module(), self.import.name())
    }

    /// The index of the function, or the number of the resource of which this is the destructor.
    fn index(&self) -> Result<usize> {
        let index = self.abi.find_import(self.import.module(), self.import.name());
        index.with_context(|| format!("the import `{}` has no WIT type", self.name()))
    }

    fn function<S, P: DeserializeOwned, R: Serialize>(
        self,
        function: impl Fn(&mut Host<'_, S>, P) -> Result<R> + Send + Sync + 'static,
    ) -> Result<()> {
        if self.import.name().starts_with(RESOURCE_DROP) {
            bail!("`{}` is a destructor; define it with `Command::host_destructor`", self.name());
        }
        let (abi, index, name) = (Arc::clone(self.abi), self.index()?, self.name());
        self.define(abi.import_arity(index), move |caller, args| {
            let explain = |error: values::Error| format_err!("in a call of `{name}`, {error}");
            run_host_fn(caller, |host| {
                let received = with_guest(&mut host.caller, |it| abi.receive(it, index, args))?;
                let (params, call) = received.map_err(explain)?;
                let result = function(host, params)?;
                with_guest(&mut host.caller, |guest| call.reply(guest, &result))?.map_err(explain)
            })
        })
    }

    fn destructor<S>(
        self,
        function: impl Fn(&mut Host<'_, S>, Option<Box<dyn Any + Send>>) -> Result<()>
        + Send
        + Sync
        + 'static,
    ) -> Result<()> {
        let ty = u32::try_from(self.index()?)?;
        self.define((1, 0), move |caller, args| {
            run_host_fn(caller, |host| {
                let value = host.resources().destroy(ty, args[0].try_into()?);
                function(host, value).map(|()| 0)
            })
        })
    }

    fn refusal(self) -> Result<()> {
        let (index, name) = (self.index()?, self.name());
        let arity = self.abi.import_arity(index);
        match Refusal::of(self.abi, index) {
            Some(it) => self.function(move |host: &mut Host<'_>, _: IgnoredAny| {
                Ok(it.value(host.resources())?)
            }),
            None => self.define(arity, move |_, _| {
                bail!("it called `{name}`, which the host does not provide")
            }),
        }
    }

    fn define(
        self,
        arity: (usize, usize),
        body: impl Fn(Caller<'_, StoreData>, &[u64]) -> Result<u64> + Send + Sync + 'static,
    ) -> Result<()> {
        let (import, name) = (&self.import, self.name());
        let ty = import.ty().func().cloned().context("it is not a function");
        ty.and_then(|ty| {
            raw::define(self.linker, (import.module(), import.name()), ty, arity, body)
        })
        .with_context(|| format!("cannot define the import `{name}`"))
    }
}
