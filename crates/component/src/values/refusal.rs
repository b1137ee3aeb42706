//! What an import of WASI answers if nothing provides it, as far as its type can tell.

use serde::ser::{Serialize, Serializer};

use super::layout::{Kind, Layout};
use super::{Abi, Resource, ResourceError, Resources};
use crate::world::World;

/// Words in the name of an error that refuses, from the most fitting down.
const REFUSALS: [&str; 8] = [
    "denied",
    "not-permitted",
    "unsupported",
    "not-supported",
    "forbidden",
    "other",
    "internal",
    "",
];

/// The interface in which a guest puts an HTTP request together. That has no effect, and guests do
/// not expect it to fail. So it is let through, and the call that sends the request is refused.
const HTTP_TYPES: &str = "wasi:http/types@";

/// The result with which an import refuses every call.
#[derive(Clone, Debug)]
pub enum Refusal {
    /// No payload, or `none`.
    Nothing,
    /// An error message.
    Text(String),
    /// The name of a case, and its payload.
    Case(Box<str>, Box<Self>),
    /// Stands for a resource of this type, which each call makes anew.
    NewResource(u32),
    /// Such a resource.
    Resource(Resource),
}

impl Refusal {
    /// The refusal of the import with this index, unless its type has no way to refuse.
    pub fn of(abi: &Abi, import: usize) -> Option<Self> {
        let world = abi.world();
        let interface = &world.imports[import].interface;
        let result = abi.import_result(import);
        let success = interface.starts_with(HTTP_TYPES).then(|| success(world, result));
        success.flatten().or_else(|| {
            let error = &result.parts.get(1).filter(|_| result.kind == Kind::Result)?.layout;
            let error = failure(error, &format!("the host does not provide {interface}"))?;
            Some(Self::Case("err".into(), error.into()))
        })
    }

    /// The result for one call.
    pub fn value(&self, resources: &mut Resources) -> Result<Self, ResourceError> {
        Ok(match self {
            Self::NewResource(ty) => Self::Resource(resources.define(*ty, Box::new(()))?),
            Self::Case(name, payload) => Self::Case(name.clone(), payload.value(resources)?.into()),
            other => other.clone(),
        })
    }
}

/// A result that says only that a call has succeeded, or that holds a new and empty resource.
fn success(world: &World, layout: &Layout) -> Option<Refusal> {
    match layout.kind {
        _ if layout.is_unit() => Some(Refusal::Nothing),
        Kind::Own(ty) if world.host_resources().any(|(it, _)| it == ty) => {
            Some(Refusal::NewResource(ty))
        }
        Kind::Result => {
            Some(Refusal::Case("ok".into(), success(world, &layout.parts[0].layout)?.into()))
        }
        _ => None,
    }
}

/// The value of an error type that comes closest to "denied".
fn failure(layout: &Layout, message: &str) -> Option<Refusal> {
    match layout.kind {
        _ if layout.is_unit() => Some(Refusal::Nothing),
        Kind::Option => Some(Refusal::Nothing),
        Kind::String => Some(Refusal::Text(message.into())),
        Kind::Variant => {
            let simple = || layout.parts.iter().filter(|it| it.layout.kind != Kind::Variant);
            let mut ranked =
                REFUSALS.iter().flat_map(|word| simple().filter(move |it| it.name.contains(word)));
            ranked.find_map(|it| {
                Some(Refusal::Case(it.name.clone(), failure(&it.layout, message)?.into()))
            })
        }
        _ => None,
    }
}

impl Serialize for Refusal {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Nothing | Self::NewResource(_) => to.serialize_unit(),
            Self::Text(text) => to.serialize_str(text),
            Self::Resource(resource) => resource.serialize(to),
            Self::Case(name, payload) => to.collect_map([(name, payload)]),
        }
    }
}
