//! Ties the typed calls of [`thinwall_component::values`] to Wasmtime.

mod guest;
mod imports;

pub(crate) use self::guest::with_guest;
pub(crate) use self::imports::{define_defaults, destructor, has_default, typed_import};
