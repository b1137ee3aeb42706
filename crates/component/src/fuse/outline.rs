//! Refuses a component that is cut off, or is for another version of WASI than 0.2.

use wasmparser::{Parser, Payload};

use super::Error;

/// The packages that have a WASI 0.3.
const WASI_PACKAGES: [&str; 7] = ["cli", "clocks", "filesystem", "http", "io", "random", "sockets"];

/// Reads the names that a component imports and exports, which say more than the validator would.
pub(super) fn check(wasm: &[u8]) -> Result<(), Error> {
    let mut depth = 0;
    for payload in Parser::new(0).parse_all(wasm) {
        let payload = payload.map_err(|error| match error.message() {
            "unexpected end-of-file" | "section too large" => Error::CutOff(wasm.len()),
            _ => error.into(),
        })?;
        match payload {
            Payload::ModuleSection { unchecked_range, .. }
            | Payload::ComponentSection { unchecked_range, .. }
                if unchecked_range.end > wasm.len() =>
            {
                return Err(Error::CutOff(wasm.len()));
            }
            Payload::Version { .. } => depth += 1,
            Payload::End(_) => depth -= 1,
            Payload::ComponentImportSection(imports) if depth == 1 => {
                imports.into_iter().try_for_each(|it| check_name(it?.name.name))?;
            }
            Payload::ComponentExportSection(exports) if depth == 1 => {
                exports.into_iter().try_for_each(|it| check_name(it?.name.name))?;
            }
            _ => {}
        }
    }
    Ok(())
}

fn check_name(name: &str) -> Result<(), Error> {
    let parts = name.strip_prefix("wasi:").and_then(|name| name.split_once('/'));
    let Some((package, rest)) = parts else { return Ok(()) };
    let version = rest.split_once('@').map_or("", |(_, version)| version);
    if WASI_PACKAGES.contains(&package) && version.starts_with("0.3.") {
        Err(Error::Wasi03(name.into()))
    } else if WASI_PACKAGES.contains(&package) && version.starts_with("0.2.0-") {
        Err(Error::Draft(name.into()))
    } else {
        Ok(())
    }
}
