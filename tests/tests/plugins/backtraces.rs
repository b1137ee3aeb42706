//! The names and lines in a backtrace. The tests of `thinwall cc` have clang's DWARF.

use thinwall::{Error, Runtime};
use wasm_encoder::{ComponentExportKind, ComponentValType, ExportKind, ModuleArg};

#[test]
fn names_from_rust_and_cpp_are_demangled_and_others_are_kept() {
    let module = r#"(module
        (func $f unreachable)
        (func $_ZN4core9panicking5panic17h0123456789abcdefE call 0)
        (func $_RNvCs1234_7mycrate3foo call 1)
        (func $_ZN5shape4areaEi call 2)
        (func $_Zebra (export "_start") call 3))"#;
    let status = Runtime::new().unwrap().load_bytes(module).unwrap().command().status().unwrap();
    let names = Vec::from_iter(status.trap().unwrap().backtrace());
    assert_eq!(
        names,
        ["f", "core::panicking::panic", "mycrate::foo", "shape::area(int)", "_Zebra"]
    );
}

/// A command that reads, and then traps in line 5, called from line 8.
const TRAPS: &str = r#"(module
    (import "wasi_snapshot_preview1" "fd_read" (func $read (param i32 i32 i32 i32) (result i32)))
    (memory (export "memory") 1) (data (i32.const 4) "\01")
    (func $inner (drop (call $read (i32.const 0) (i32.const 0) (i32.const 1) (i32.const 8)))
        unreachable)
    (func $outer (export "_start")
        nop
        call $inner))"#;

fn with_dwarf(path: &str, text: &str) -> Vec<u8> {
    let mut parser = wat::Parser::new();
    parser.generate_dwarf(wat::GenerateDwarf::Lines).parse_str(Some(path.as_ref()), text).unwrap()
}

#[test]
fn a_module_and_its_snapshots_have_lines() {
    let program = Runtime::new().unwrap().load_bytes(with_dwarf("a.wat", TRAPS)).unwrap();
    let stored = program.command().instantiate().unwrap().snapshot().unwrap().to_bytes().unwrap();
    let stored = Runtime::new().unwrap().load_bytes(stored).unwrap();
    for program in [program.command().snapshot().unwrap(), stored, program] {
        let status = program.command().status().unwrap();
        let frames = Vec::from_iter(status.trap().unwrap().backtrace());
        assert_eq!(frames, ["inner at a.wat:5", "outer at a.wat:8"]);
    }
}

#[test]
fn a_component_has_the_lines_of_each_module() {
    let modules = [
        "(module\n(func $inner (export \"f\")\nunreachable))",
        "(module (import \"a\" \"f\" (func))\n(func $outer (export \"f\")\nnop\ncall 0))",
    ];
    let mut component = wasm_encoder::ComponentBuilder::default();
    let [inner, outer] = [("a.wat", modules[0]), ("b.wat", modules[1])]
        .map(|(path, text)| component.core_module_raw(None, &with_dwarf(path, text)));
    let inner = component.core_instantiate(None, inner, []);
    let outer = component.core_instantiate(None, outer, [("a", ModuleArg::Instance(inner))]);
    let function = component.core_alias_export(None, outer, "f", ExportKind::Func);
    let (ty, mut encoder) = component.type_function(None);
    encoder.params::<[(&str, ComponentValType); 0], _>([]).result(None);
    let function = component.lift_func(None, function, ty, []);
    component.export("f", ComponentExportKind::Func, function, None);

    let program = Runtime::new().unwrap().load_bytes(component.finish()).unwrap();
    let error = program.command().instantiate().unwrap().call_typed::<(), ()>("f", ()).unwrap_err();
    let Error::Ended(status) = error else { panic!("{error}") };
    let frames = Vec::from_iter(status.trap().unwrap().backtrace().take(2));
    assert_eq!(frames, ["inner at a.wat:3", "outer at b.wat:4"]);
}
