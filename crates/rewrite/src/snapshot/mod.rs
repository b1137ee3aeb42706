//! Turns a module and the state of one of its instances into another module, which starts in that
//! state.
//!
//! | Module | Job |
//! |---|---|
//! | `layout` | Finds what an instance can change, and is the pass that lets the host reach it |
//! | `frames` | Makes a command keep a copy of its call stack, which the host can read |
//! | `resume` | Writes, for each frame of that stack, a function with the rest of its work |
//! | `contents` | Makes memories, globals and tables start with the state |
//!
//! A reactor is captured between two calls, so it has no stack. A command runs once as the module
//! from [`instrument`], until one of its imports pauses it.

mod contents;
mod frames;
mod layout;
mod resume;

use serde::{Deserialize, Serialize};
use wasm_encoder::reencode::{Reencode, RoundtripReencoder};
use wasm_encoder::{ExportKind, ExportSection, SectionId};
use wasmparser::ExportSectionReader;

pub use self::contents::image;
pub use self::layout::GLOBALS_IN_GROUP;
use self::layout::Layout;
pub(crate) use self::layout::expose_state;
use crate::error::{Error, Result};
use crate::module::Module;
use crate::validate::{self, Exceptions};
use crate::{lines, passes, reserved};

/// The bits of a number or a vector. For a reference it is 0 if that is null, and otherwise one more
/// than the function's place in the table [`FUNCTIONS`](reserved::FUNCTIONS).
pub type Value = u128;

/// The state of an instance besides its memories, in the order of the exports that reach it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Variables {
    /// The globals of all [groups](reserved::get_globals).
    pub globals: Vec<Value>,
    /// The [tables](reserved::table).
    pub tables: Vec<Table>,
}

/// How a table differs from that of a new instance.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Table {
    /// How many slots it has.
    pub size: u32,
    /// The slots that are new or hold something else, in order.
    pub changes: Vec<(u32, Value)>,
}

/// What an instance holds.
pub struct State<'a> {
    /// All of its memories.
    pub memories: Vec<&'a [u8]>,
    /// Its globals and tables.
    pub variables: &'a Variables,
    /// Whether it is a paused instance of the module from [`instrument`].
    pub is_paused: bool,
}

/// Makes the module that runs in place of a command until it is captured.
pub fn instrument(wasm: &[u8]) -> Result<Vec<u8>> {
    let mut module = parse(wasm)?;
    // Refuse now what `write` would refuse after the run.
    Layout::of(&mut module)?.map_err(Error::invalid)?;
    prepare_command(&mut module)?;
    frames::record(&mut module)?;
    Ok(module.encode())
}

/// Makes a module that starts in `state`, and has `section` as its
/// [`SNAPSHOT_SECTION`](reserved::SNAPSHOT_SECTION). Its data, and the code that resumes a command,
/// may each have up to `max_size` bytes.
pub fn write(wasm: &[u8], state: &State<'_>, section: &[u8], max_size: u64) -> Result<Vec<u8>> {
    // A section's size has 32 bits.
    let max_size = max_size.min(3 << 30);
    let size = contents::data_size(state);
    if size > max_size {
        return Err(Error::invalid(format_args!(
            "its memory holds {size} bytes of data, and a module may have {max_size}; raise that \
             with `RuntimeBuilder::max_module_size` or --max-module-size, up to 3 GiB"
        )));
    }
    let mut module = parse(wasm)?;
    if state.is_paused {
        prepare_command(&mut module)?;
    }
    let layout = Layout::of(&mut module)?.map_err(Error::invalid)?;
    contents::write(&mut module, &layout, state)?;
    module.start = None;
    remove_export(&mut module, "_initialize")?;
    if let Some(stack) = state.memories.last().filter(|_| state.is_paused) {
        let entry = resume::write(&mut module, &frames::read(stack)?, max_size)?;
        set_entry(&mut module, entry)?;
    }
    module.custom.insert(reserved::SNAPSHOT_SECTION, section.into());
    Ok(module.encode())
}

fn parse(wasm: &[u8]) -> Result<Module> {
    let exceptions = validate::validate(wasm)?;
    let mut module = Module::parse(wasm)?;
    lines::mark(wasm, &mut module);
    if exceptions == Exceptions::Legacy {
        passes::legacy_exceptions(&mut module)?;
    }
    Ok(module)
}

/// Makes all of a command's run one call of `_start`, in which imports are called only directly.
fn prepare_command(module: &mut Module) -> Result<()> {
    let main = module.exported_function("_start")?;
    let main = main.ok_or_else(|| Error::invalid("it exports no function `_start`"))?;
    if let Some(start) = module.start.take() {
        let both = module.add_function("start", module.type_index(main), |draft| {
            draft.sink().call(start).call(main);
        });
        set_entry(module, both)?;
    }
    let imports = module.defined_functions().start;
    passes::wrap_indirect_imports(module, |function| function < imports)
}

fn set_entry(module: &mut Module, function: u32) -> Result<()> {
    remove_export(module, "_start")?;
    module.add_export("_start", ExportKind::Func, function);
    Ok(())
}

fn remove_export(module: &mut Module, name: &str) -> Result<()> {
    // An export may be all that declares a function for `ref.func`.
    if let Some(function) = module.exported_function(name)? {
        module.declare_functions(&[function]);
    }
    module.rewrite_section(SectionId::Export, |entries| {
        let mut kept = ExportSection::new();
        for export in ExportSectionReader::new(entries)? {
            if let Some(export) = Some(export?).filter(|it| it.name != name) {
                RoundtripReencoder.parse_export(&mut kept, export)?;
            }
        }
        Ok(kept)
    })
}
