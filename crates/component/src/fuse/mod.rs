//! Fuses a component into one core module.
//!
//! Wasmtime's translator flattens the component into a list of steps, most of which instantiate a
//! core module. It also writes an adapter, itself a core module, for each call from one component
//! to another. Here those steps are carried out ahead of time, as by a static linker.
//!
//! | Module | Job |
//! |---|---|
//! | `outline` | Refuses a file that is cut off, other versions of WASI, and nested types |
//! | `census`, `type_sizes` | Refuse what would take the translator too long |
//! | `describe` | Makes the [`World`](crate::World) |
//! | `link` | Carries out the steps |
//! | `instance` | Copies one core instance, with its indices changed |
//! | `glue` | Writes the functions that Wasmtime's runtime would provide |
//! | `output` | Holds the module that is being written |

mod census;
mod describe;
mod glue;
mod instance;
mod link;
mod outline;
mod output;
mod type_sizes;

use wasmparser::{Validator, WasmFeatures};
use wasmtime_environ::component::{ComponentTypesBuilder, InstantiateModule, Translator};
use wasmtime_environ::component::{GlobalInitializer, StaticModuleIndex};
use wasmtime_environ::{ScopeVec, Tunables};

/// What a core module may use, and the component model of WASI 0.2.
const FEATURES: WasmFeatures = WasmFeatures::WASM3
    .difference(WasmFeatures::MEMORY64)
    .union(WasmFeatures::LEGACY_EXCEPTIONS)
    .union(WasmFeatures::COMPONENT_MODEL);

/// A component may fuse to this many times its size, and as many MiB more.
const MOST_GROWTH: u64 = 16;
/// The limit on [`describe::name_bytes`]. A program in Python comes to a few thousandths of it.
const MOST_NAME_BYTES: u64 = 16_000_000;

/// Why a component cannot be fused.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// It is not a valid component.
    #[error("it is damaged, or no component for WASI 0.2: {0}")]
    Invalid(String),
    /// The file ends too soon.
    #[error("it is cut off or damaged: a part of it does not end within its {0} bytes")]
    CutOff(usize),
    /// It uses this part of WASI 0.3.
    #[error(
        "it needs WASI 0.3 ({0}), and Thinwall implements 0.2; build it for that, as with Rust's \
         target wasm32-wasip2"
    )]
    Wasi03(String),
    /// It imports this interface from before WASI 0.2 was released.
    #[error("it was built for a draft of WASI 0.2 ({0}); rebuild it with a current toolchain")]
    Draft(String),
    /// It takes a core module from its host.
    #[error("it imports a core module; compose it with its dependencies first, as `wac` does")]
    ImportedModule,
    /// It imports a component, or uses one in any other way than to instantiate it.
    #[error(
        "it is only a WIT package, or imports or passes on a component; if it has code, compose it \
         with its dependencies first, as `wac` does"
    )]
    ComponentValue,
    /// It has an instance type within another.
    #[error("it has an interface within an interface, which WIT cannot express; keep them apart")]
    NestedInterface,
    /// It may be valid, and uses what this names.
    #[error("it uses more than Thinwall implements ({0}); rebuild it without that")]
    Unsupported(String),
    /// Its core instances have more bytes than the caller's limit, which is this.
    #[error(
        "its parts come to more than {0} bytes; raise `max_module_size`, or `--max-module-size`"
    )]
    OverLimit(u64),
    /// It goes beyond a limit, which has this number and unit.
    #[error("it would fuse to an absurd size, of more than {0} {1}; repeat its parts less often")]
    TooLarge(u64, &'static str),
}

impl Error {
    fn invalid(cause: impl std::fmt::Display) -> Self {
        Self::Invalid(format!("{cause:#}"))
    }
}

impl From<wasmparser::Error> for Error {
    fn from(error: wasmparser::Error) -> Self {
        Self::invalid(error)
    }
}

impl From<wasm_encoder::reencode::Error<Self>> for Error {
    fn from(error: wasm_encoder::reencode::Error<Self>) -> Self {
        match error {
            wasm_encoder::reencode::Error::UserError(error) => error,
            wasm_encoder::reencode::Error::ParseError(error) => error.into(),
            error => Self::invalid(error),
        }
    }
}

/// Fuses a component into a core module whose instances have at most `max_size` bytes together.
///
/// The bodies of functions are not validated, but none can name an item of another instance. So
/// validating the result is enough.
pub fn fuse(component: &[u8], max_size: u64) -> Result<Vec<u8>, Error> {
    outline::check(component)?;
    census::check(component)?;

    let mut tunables = Tunables::default_host();
    tunables.concurrency_support = false;
    tunables.parse_wasm_debuginfo = false;
    let mut validator = Validator::new_with_features(FEATURES);
    let mut types = ComponentTypesBuilder::new(&validator);
    let adapters = ScopeVec::new();
    let (translation, modules) = Translator::new(&tunables, &mut validator, &mut types, &adapters)
        .translate(component)
        .map_err(|error| Error::Unsupported(format!("{error:#}")))?;
    let module = |index: StaticModuleIndex| modules[index].wasm;

    let most_bytes = MOST_GROWTH * (component.len() as u64 + (1 << 20));
    let sizes = translation.component.initializers.iter().map(|step| match step {
        GlobalInitializer::InstantiateModule(InstantiateModule::Static(index, _), _) => {
            module(*index).len() as u64
        }
        _ => 0,
    });
    let size: u64 = sizes.sum();
    if size > most_bytes {
        return Err(Error::TooLarge(most_bytes, "bytes"));
    } else if describe::name_bytes(&translation) > MOST_NAME_BYTES {
        return Err(Error::TooLarge(MOST_NAME_BYTES, "bytes of names"));
    } else if size > max_size {
        return Err(Error::OverLimit(max_size));
    }
    link::link(&translation, &types, &module)
}
