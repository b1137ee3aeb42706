//! What a fused component and the WASI 0.2 module agree on.
//!
//! A component is fused into one core module. That imports each function under the name that WIT
//! gives it, such as `[method]descriptor.stat`, from a module that is named after its interface.
//! Any version of WASI 0.2 is written `@0.2`, as in `wasi:io/streams@0.2`. Values are passed as the
//! canonical ABI says, except that `[resource-drop]NAME` takes the *representation* of a resource:
//! the number by which its owner knows it.
//!
//! The WASI 0.2 module also keeps a table of handles for each component instance. The fused module
//! imports these from [`CANON`]. All values are `i32` unless noted, `ty` is the number of a type of
//! resource, and each function traps where the canonical ABI does.
//!
//! | Function | Does |
//! |---|---|
//! | `select(instance, memory, encoding)` | Says whose calls follow. All three start as 0. |
//! | `insert(instance, ty, rep) -> handle` | Makes an owning handle |
//! | `take(instance, ty, handle) -> rep` | Removes an owning handle that is not lent |
//! | `rep(instance, ty, handle) -> rep` | Reads a handle |
//! | `drop(instance, ty, handle) -> i64` | Removes a handle. Gives its `rep`, or -1 for a borrow. |
//! | `enter()` | Begins a call into an instance that passes borrows |
//! | `lend(instance, ty, handle) -> rep` | Reads a handle, which stays until that call ends |
//! | `borrow(instance, ty, rep) -> handle` | Makes a borrowing handle, for that call |
//! | `leave()` | Ends that call, whose borrowing handles must have been dropped |
//! | `finish()` | Says that `run` has returned. Waits until what was written has been sent. |

/// This file, for the key of a cache of fused modules.
#[doc(hidden)]
pub const SOURCE: &[u8] = include_bytes!("component.rs");

/// The import module of the functions on handles.
pub const CANON: &str = "thinwall:canon";

/// The import `(code)` by which a fused module traps. The code is that of one of Wasmtime's traps,
/// or any other number for a string that is not valid in its encoding.
pub const TRAP: (&str, &str) = ("thinwall:component", "trap");

/// What starts the name of the import that destroys a resource.
pub const RESOURCE_DROP: &str = "[resource-drop]";

/// The custom section of a fused module that has the WIT types of its imports and exports.
pub const WORLD_SECTION: &str = "thinwall.world";

/// The version that ends the name of each interface of WASI 0.2.
pub const WASI_VERSION: &str = "@0.2";

/// How a component instance holds strings. The number is the argument of `select`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Encoding {
    /// UTF-8.
    #[default]
    Utf8,
    /// UTF-16, in little-endian order. A length counts units of two bytes.
    Utf16,
    /// Latin-1, or UTF-16 if the length has [`UTF16_TAG`] set.
    Latin1OrUtf16,
}

impl Encoding {
    /// All of them, by number.
    pub const ALL: [Self; 3] = [Self::Utf8, Self::Utf16, Self::Latin1OrUtf16];
}

/// See [`Encoding::Latin1OrUtf16`].
pub const UTF16_TAG: u32 = 1 << 31;

macro_rules! resources {
    ($($variant:ident = $interface:literal $name:literal,)*) => {
        /// A type of resource of `wasi:cli/command`. Its number is the argument `ty`. Other types
        /// have the numbers after these.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum WasiResource {
            $(#[doc = concat!("`", $name, "` of `", $interface, "`.")] $variant,)*
        }

        impl WasiResource {
            /// The interface and the name of each, by number.
            pub const NAMES: &[(&str, &str)] = &[$((concat!($interface, "@0.2"), $name)),*];
        }
    };
}

resources! {
    Error = "wasi:io/error" "error",
    Pollable = "wasi:io/poll" "pollable",
    InputStream = "wasi:io/streams" "input-stream",
    OutputStream = "wasi:io/streams" "output-stream",
    TerminalInput = "wasi:cli/terminal-input" "terminal-input",
    TerminalOutput = "wasi:cli/terminal-output" "terminal-output",
    Descriptor = "wasi:filesystem/types" "descriptor",
    DirectoryEntryStream = "wasi:filesystem/types" "directory-entry-stream",
    Network = "wasi:sockets/network" "network",
    ResolveAddressStream = "wasi:sockets/ip-name-lookup" "resolve-address-stream",
    TcpSocket = "wasi:sockets/tcp" "tcp-socket",
    UdpSocket = "wasi:sockets/udp" "udp-socket",
    IncomingDatagramStream = "wasi:sockets/udp" "incoming-datagram-stream",
    OutgoingDatagramStream = "wasi:sockets/udp" "outgoing-datagram-stream",
}
