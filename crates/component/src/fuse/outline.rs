//! Refuses a component that is cut off, is for another version of WASI than 0.2, or has types that
//! wasmparser cannot safely be given.

use wasmparser::{
    BinaryReader, ComponentType, ComponentTypeRef, InstanceTypeDeclaration, Parser, Payload,
};

use super::Error;

/// The packages that have a WASI 0.3.
const WASI_PACKAGES: [&str; 7] = ["cli", "clocks", "filesystem", "http", "io", "random", "sockets"];

/// The first byte of the type of a component, and of that of an instance.
const COMPONENT_TYPE: u8 = 0x41;
const INSTANCE_TYPE: u8 = 0x42;
/// The first byte of an instance's declaration of a type.
const TYPE_DECLARATION: u8 = 0x01;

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
            Payload::ComponentTypeSection(types) => {
                let mut reader = BinaryReader::new(&wasm[types.range()], types.range().start);
                (0..reader.read_var_u32()?).try_for_each(|_| check_type(&mut reader))?;
            }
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

/// Refuses an instance type within another, which WIT cannot express. wasmparser reads such types
/// by recursion without a limit, and copies one each time that it is mentioned. A component type is
/// like that too, and is needed only for what cannot be fused.
fn check_type(reader: &mut BinaryReader<'_>) -> Result<(), Error> {
    match reader.clone().read_u8()? {
        COMPONENT_TYPE => return Err(Error::ComponentValue),
        INSTANCE_TYPE => reader.read_u8()?,
        _ => return Ok(reader.read::<ComponentType<'_>>().map(drop)?),
    };
    for _ in 0..reader.read_var_u32()? {
        match reader.clone().read_bytes(2)? {
            [TYPE_DECLARATION, COMPONENT_TYPE] => return Err(Error::ComponentValue),
            [TYPE_DECLARATION, INSTANCE_TYPE] => return Err(Error::NestedInterface),
            _ => {}
        }
        if let InstanceTypeDeclaration::Export { ty: ComponentTypeRef::Instance(_), .. } =
            reader.read()?
        {
            return Err(Error::NestedInterface);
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
