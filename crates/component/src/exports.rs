//! The exports of a fused module, besides the component's own functions. All values are `i32`.
//!
//! A component that exports `wasi:cli/run` also has a `_start`.

/// `(context, align, size) -> address`, which calls the allocator of that
/// [context](crate::world::Context). Nothing has checked the result.
pub const ALLOC_IN: &str = "cabi_alloc_in";

/// `(align, size) -> address`, which is [`ALLOC_IN`] for the import that is being called.
pub const ALLOC: &str = thinwall_abi::ALLOC_EXPORT;

/// `() -> context`: that of the import which is being called.
pub const CONTEXT: &str = "cabi_context";

/// The functions on handles that the module passes on from [`CANON`](thinwall_abi::component::CANON),
/// under [these names](canon), if an import or an export has a resource in its type.
pub const CANON: [&str; 6] = ["insert", "take", "rep", "enter", "borrow", "leave"];

/// One of [`CANON`].
pub fn canon(function: &str) -> String {
    format!("cabi_handle_{function}")
}

/// `(rep)`, which destroys a resource of this type. Each type that an import or an export of the
/// component mentions has one.
pub fn destructor(resource: u32) -> String {
    format!("cabi_drop_{resource}")
}

/// The memory with this index.
pub fn memory(index: u32) -> String {
    if index == 0 {
        "memory".into()
    } else {
        format!("{}{index}", thinwall_abi::MEMORY_EXPORT_PREFIX)
    }
}
