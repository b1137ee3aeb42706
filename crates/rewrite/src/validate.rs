//! What a guest may contain.

use wasmparser::{FunctionBody, Operator, Parser, Payload, Validator, WasmFeatures};

use crate::error::{Cause, Error, OrInvalid, Result};
use crate::module::Module;
use crate::{constants, reserved};

/// WebAssembly 3.0 without 64-bit memories. Custom page sizes stay off: they
/// are how the memory creator recognises the flag for signals.
pub(crate) const FEATURES: WasmFeatures = WasmFeatures::WASM3.difference(WasmFeatures::MEMORY64);

/// A `switch` nests a block for each of its cases.
const MOST_BLOCKS: usize = 65_535;
/// Cranelift's time grows with the square of this.
const MOST_LOOPS: usize = 1_000;
/// Each takes 8 GiB of the host's address space, however small it is. A composed component has one
/// for each of its parts.
const MOST_MEMORIES: u32 = 32;

/// The instructions with which a valid module handles exceptions, if it does.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Exceptions {
    Standard,
    /// It has a `try`, and needs [the pass](crate::passes::legacy_exceptions()) for that.
    Legacy,
}

/// Must precede every pass. A pass adds items at the end of an index space, so
/// an index that is out of range here would name the host's item afterwards.
pub(crate) fn validate(wasm: &[u8]) -> Result<Exceptions> {
    if Parser::is_component(wasm) {
        return Err(Cause::Component.into());
    }
    // Trying twice spares every other module a search for legacy instructions.
    let exceptions = if check_validity(wasm, FEATURES).is_ok() {
        Exceptions::Standard
    } else {
        check_validity(wasm, FEATURES | WasmFeatures::LEGACY_EXCEPTIONS)?;
        Exceptions::Legacy
    };
    constants::check(wasm)?;
    Parser::new(0).parse_all(wasm).try_for_each(|payload| match payload.or_invalid()? {
        Payload::MemorySection(memories) if memories.count() > MOST_MEMORIES => {
            Err(Cause::Memories(MOST_MEMORIES).into())
        }
        Payload::CodeSectionEntry(body) if body.range().len() > MOST_LOOPS => check_nesting(&body),
        _ => Ok(()),
    })?;
    Ok(exceptions)
}

fn check_validity(wasm: &[u8], features: WasmFeatures) -> Result<()> {
    Validator::new_with_features(features).validate_all(wasm).map(drop).map_err(|error| {
        let is_cut = error.message() == "unexpected end-of-file";
        if is_cut { Cause::CutOff(wasm.len()).into() } else { Error::invalid(error) }
    })
}

fn check_nesting(body: &FunctionBody<'_>) -> Result<()> {
    // For each open block, how many loops were open once it had begun.
    let mut open = Vec::new();
    for operator in body.get_operators_reader().or_invalid()? {
        let loops = open.last().copied().unwrap_or(0);
        match operator.or_invalid()? {
            Operator::Loop { .. } if loops == MOST_LOOPS => {
                return Err(Cause::Nesting(MOST_LOOPS, "loops").into());
            }
            Operator::Loop { .. } => open.push(loops + 1),
            Operator::Block { .. } | Operator::If { .. } => open.push(loops),
            Operator::TryTable { .. } | Operator::Try { .. } => open.push(loops),
            Operator::End | Operator::Delegate { .. } => _ = open.pop(),
            _ => {}
        }
        if open.len() > MOST_BLOCKS {
            return Err(Cause::Nesting(MOST_BLOCKS, "blocks").into());
        }
    }
    Ok(())
}

/// Refuses an import module or an export name that the passes could collide with.
pub(crate) fn check_name(name: &str) -> Result<()> {
    match name.strip_prefix(reserved::MODULE) {
        Some(rest) if rest.is_empty() || rest.starts_with('.') => {
            Err(Cause::Reserved(name.to_owned()).into())
        }
        _ => Ok(()),
    }
}

/// For a guest or a layer as its author wrote it. The passes of a strategy come later, and add none.
pub(crate) fn check_exports(wasm: &[u8]) -> Result<()> {
    Parser::new(0).parse_all(wasm).try_for_each(|payload| match payload.or_invalid()? {
        Payload::ExportSection(exports) => {
            exports.into_iter().try_for_each(|export| check_name(export.or_invalid()?.name))
        }
        _ => Ok(()),
    })
}

/// Validates a module and lists the module and name of each imported function.
pub fn function_imports(wasm: &[u8]) -> Result<Vec<(String, String)>> {
    validate(wasm)?;
    check_exports(wasm)?;
    Ok(Module::parse(wasm)?.imported_functions)
}

/// The name and the contents of each custom section. It validates nothing.
pub(crate) fn custom_sections(wasm: &[u8]) -> impl Iterator<Item = (&str, &[u8])> {
    Parser::new(0).parse_all(wasm).map_while(Result::ok).filter_map(|payload| match payload {
        Payload::CustomSection(section) => Some((section.name(), section.data())),
        _ => None,
    })
}

/// The contents of a module's first custom section of this name.
pub fn custom_section<'a>(wasm: &'a [u8], name: &str) -> Option<&'a [u8]> {
    custom_sections(wasm).find_map(|(own, contents)| (own == name).then_some(contents))
}

/// The custom sections that are for Thinwall, of a module that has had its passes.
pub fn own_sections(wasm: &[u8]) -> impl Iterator<Item = (&str, &[u8])> {
    custom_sections(wasm).filter(|(name, _)| check_name(name).is_err())
}

/// Lists the module and name of each import, and validates nothing.
pub fn imports(wasm: &[u8]) -> Result<Vec<(&str, &str)>> {
    for payload in Parser::new(0).parse_all(wasm) {
        match payload.or_invalid()? {
            Payload::ImportSection(imports) => {
                let names = imports.into_imports().map(|it| it.map(|it| (it.module, it.name)));
                return names.collect::<Result<_, _>>().or_invalid();
            }
            Payload::CodeSectionStart { .. } => break,
            _ => {}
        }
    }
    Ok(Vec::new())
}
