//! Makes a module that can be translated of one whose references and exports cannot.

use std::convert::Infallible;

use thinwall::wasmtime::Result;
use wasm_encoder::reencode::{self, Reencode};
use wasm_encoder::{ExportSection, HeapType, Module, RefType};
use wasmparser::{CustomSectionReader, Export, ExternalKind, Parser, ValType, Validator};

/// How many of the host's references can be told apart. A function stands for each.
const MARKERS: u32 = 8;

/// What an adapted module takes and returns in place of the host's reference with this number, or
/// of null. It returns 1 for any function.
pub fn reference(number: Option<u32>) -> i32 {
    number.map_or(0, |number| number % MARKERS + 1).cast_signed()
}

/// Turns every reference into a `funcref`, which exports pass as [numbers](reference()). An exported
/// global becomes a function that reads it, and an exported table one that gives its size.
pub fn adapt(wasm: &[u8]) -> Result<Vec<u8>> {
    let types = Validator::new().validate_all(wasm)?;
    let types = types.as_ref();
    let (mut module, mut eraser) = (Module::new(), Eraser::default());
    eraser.parse_core_module(&mut module, Parser::new(0), wasm)?;

    let mut fields = conversions();
    for (name, kind, index) in eraser.exports {
        let name = String::from_iter(name.bytes().map(|byte| format!("\\{byte:02x}")));
        fields += &match kind {
            ExternalKind::Func => {
                let ty = types[types.core_function_at(index)].unwrap_func();
                // An export also allows `ref.func` of it.
                format!("(elem declare func {index})")
                    + &wrapper(&name, &format!("call {index}"), ty.params(), ty.results())
            }
            ExternalKind::Global => {
                let ty = types.global_at(index).content_type;
                wrapper(&name, &format!("global.get {index}"), &[], &[ty])
            }
            ExternalKind::Table => {
                wrapper(&name, &format!("table.size {index}"), &[], &[ValType::I32])
            }
            ExternalKind::Memory => format!("(export \"{name}\" (memory {index}))"),
            _ => String::new(),
        };
    }
    let text = wasmprinter::print_bytes(module.finish()).map_err(std::io::Error::other)?;
    let text = text.trim_end().strip_suffix(')').expect("a module is a list");
    Ok(wat::parse_str(format!("{text} {fields})"))?)
}

/// The functions between references and numbers. The last element of their table is for calls.
fn conversions() -> String {
    let (mut text, numbers) = (String::new(), 1..=MARKERS);
    for n in numbers {
        text += &format!("(func $marker{n} (result i32) i32.const {n})");
        text += &format!("(elem (table $markers) (i32.const {n}) func $marker{n})");
    }
    let last = MARKERS + 1;
    text + &format!(
        "(table $markers {} funcref)
        (func $from_number (param i32) (result funcref)
            (table.get $markers (i32.rem_u (local.get 0) (i32.const {last}))))
        (func $to_number (param funcref) (result i32)
            (drop (br_if 0 (i32.const 0) (ref.is_null (local.get 0))))
            (table.set $markers (i32.const {last}) (local.get 0))
            (call_indirect $markers (result i32) (i32.const {last})))",
        last + 1
    )
}

/// An exported function around an instruction of this type.
fn wrapper(name: &str, instruction: &str, params: &[ValType], results: &[ValType]) -> String {
    let list = |types: &[ValType], reference: &str| {
        String::from_iter(types.iter().map(|ty| match ty {
            ValType::Ref(_) => format!(" {reference}"),
            _ => format!(" {ty}"),
        }))
    };
    let mut code = String::new();
    for (local, ty) in params.iter().enumerate() {
        let convert = if ty.is_reference_type() { "call $from_number" } else { "" };
        code += &format!("local.get {local} {convert} ");
    }
    code += instruction;
    let locals = params.len()..params.len() + results.len();
    code.extend(locals.clone().rev().map(|local| format!(" local.set {local}")));
    for (local, ty) in locals.zip(results) {
        let convert = match ty {
            ValType::Ref(ty) if ty.is_extern_ref() => "call $to_number",
            ValType::Ref(_) => "ref.is_null i32.eqz",
            _ => "",
        };
        code += &format!(" local.get {local} {convert}");
    }
    format!(
        "(func (export \"{name}\") (param{}) (result{}) (local{}) {code})",
        list(params, "i32"),
        list(results, "i32"),
        list(results, "funcref")
    )
}

/// Erases the types of references, and takes out the exports and the names.
#[derive(Default)]
struct Eraser {
    exports: Vec<(String, ExternalKind, u32)>,
}

type Reencoded<T> = Result<T, reencode::Error>;

impl Reencode for Eraser {
    type Error = Infallible;

    fn ref_type(&mut self, _: wasmparser::RefType) -> Reencoded<RefType> {
        Ok(RefType::FUNCREF)
    }

    fn heap_type(&mut self, _: wasmparser::HeapType) -> Reencoded<HeapType> {
        Ok(HeapType::FUNC)
    }

    fn parse_export(&mut self, _: &mut ExportSection, export: Export<'_>) -> Reencoded<()> {
        self.exports.push((export.name.into(), export.kind, export.index));
        Ok(())
    }

    fn parse_custom_section(
        &mut self,
        _: &mut Module,
        _: CustomSectionReader<'_>,
    ) -> Reencoded<()> {
        Ok(())
    }
}
