//! What a store keeps for the typed calls of a component, which runs as one fused module.

pub(crate) mod raw;

use std::sync::Arc;

use thinwall_component::values::{Abi, Resources};
use wasmtime::{Instance, Memory};

use self::raw::RawFunc;

/// The default is for a guest that is no component. Exports are looked up when they are first used.
#[derive(Default)]
pub(crate) struct Fused {
    pub(crate) instance: Option<(Instance, Arc<Abi>)>,
    /// By [number](thinwall_component::values::Callee::number). The inner option is empty for an
    /// export that is missing.
    pub(crate) functions: Vec<Option<Option<RawFunc>>>,
    /// The memory that was last used, and its index.
    pub(crate) memory: Option<(u32, Memory)>,
    pub(crate) resources: Resources,
}

impl Fused {
    pub(crate) fn new(instance: Instance, abi: &Arc<Abi>) -> Self {
        let resources = Resources::new(Arc::clone(abi.world()));
        Self { instance: Some((instance, Arc::clone(abi))), resources, ..Self::default() }
    }
}
