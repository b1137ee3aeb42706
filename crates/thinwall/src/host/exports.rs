//! Finds the functions that a guest exports, for an instance and for its host functions.

use std::any::Any;
use std::collections::HashMap;

use wasmtime::{AsContext, AsContextMut, Func, Instance, TypedFunc, WasmParams, WasmResults};

use super::StoreData;
use crate::error::Error;
use crate::rewrite::reserved;

/// The modules of the imports that Thinwall adds. The names of the exports that it adds start with
/// one of these and a dot.
pub(crate) const ADDED: [&str; 2] = [reserved::MODULE, thinwall_translate::protocol::MODULE];

/// Whether a pass or a stub has added this export.
pub(crate) fn is_added(name: &str) -> bool {
    name.split_once('.').is_some_and(|(prefix, _)| ADDED.contains(&prefix))
}

/// The guest's instance in a store. The default is for a store that has none yet.
#[derive(Default)]
pub(crate) struct Exports {
    instance: Option<Instance>,
    /// The exports that have been called, each as a `TypedFunc` of its last type.
    typed: HashMap<Box<str>, Box<dyn Any + Send>>,
}

impl Exports {
    pub(crate) fn new(instance: Instance) -> Self {
        Self { instance: Some(instance), ..Self::default() }
    }
}

/// Looks up one of the guest's own functions.
pub(crate) fn function(
    mut store: impl AsContextMut<Data = StoreData>,
    name: &str,
) -> Result<Func, Error> {
    let instance = store.as_context().data().exports.instance.filter(|_| !is_added(name));
    instance.and_then(|instance| instance.get_func(&mut store, name)).ok_or_else(|| {
        match store.as_context().data().fused.instance {
            Some(_) => Error::call(name, "the guest is a component, so use `call_typed`"),
            None => Error::call(name, "the guest exports no such function"),
        }
    })
}

/// Looks up one of the guest's own functions, at this type.
pub(crate) fn typed<P, R>(
    mut store: impl AsContextMut<Data = StoreData>,
    name: &str,
) -> Result<TypedFunc<P, R>, Error>
where
    P: WasmParams + 'static,
    R: WasmResults + 'static,
{
    let mut store = store.as_context_mut();
    if let Some(known) = store.data().exports.typed.get(name).and_then(|it| it.downcast_ref()) {
        return Ok(TypedFunc::clone(known));
    }
    let function = function(&mut store, name)?;
    let typed = check_type(&store, name, function)?;
    store.data_mut().exports.typed.insert(name.into(), Box::new(typed.clone()));
    Ok(typed)
}

/// Gives the export `name` this type, if it has it.
pub(crate) fn check_type<P: WasmParams, R: WasmResults>(
    store: impl AsContext,
    name: &str,
    function: Func,
) -> Result<TypedFunc<P, R>, Error> {
    function.typed(&store).map_err(|error| {
        Error::call(name, format_args!("its type is {}: {error:#}", function.ty(&store)))
    })
}
