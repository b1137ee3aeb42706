//! A program's imports and exports.

use thinwall::inspect::{Item, Provision};
use thinwall::{Backend, Inspection, Runtime};

use crate::{BACKENDS, COMPONENT, load, precompiled};

fn lines(items: &[Item]) -> Vec<String> {
    items.iter().map(|it| format!("{it}: {} {:?}", it.ty(), it.provision())).collect()
}

#[test]
fn they_are_the_guests_own_on_every_back_end() {
    let module = format!(
        r#"(module (import "env" "log" (func (param i32 f64) (result i64)))
        (import "wasi_snapshot_preview1" "proc_exit" (func (param i32)))
        (memory (export "memory") 2 3) (data (i32.const 0) "{}")
        (global (export "version") i32 (i32.const 4))
        (start $start) (func $start (export "thinwallet.open")))"#,
        "x".repeat(100_000)
    );
    for backend in BACKENDS {
        let program = precompiled(&Runtime::builder(), backend, &module);
        assert_eq!(
            lines(&program.imports()),
            [
                "env.log: (func (param i32 f64) (result i64)) Missing",
                "wasi_snapshot_preview1.proc_exit: (func (param i32)) Provided"
            ]
        );
        assert_eq!(
            lines(&program.exports()),
            lines(Inspection::of_bytes(&module).unwrap().exports())
        );
        assert_eq!(program.imports()[0].core_type().unwrap().unwrap_func().params().len(), 2);
    }
}

#[test]
fn they_are_written_as_an_inspection_writes_them() {
    let module = r#"(module (import "env" "table" (table 1 funcref)) (tag (export "tag"))
        (global (export "count") (mut i64) (i64.const 0)) (memory (export "memory") 1 2 shared))"#;
    for module in [module.as_bytes(), thinwall_tests::TOOLS, COMPONENT.as_bytes()] {
        let (program, inspection) = (load(module), Inspection::of_bytes(module).unwrap());
        assert_eq!(lines(&program.imports()), lines(inspection.imports()));
        assert_eq!(lines(&program.exports()), lines(inspection.exports()));
    }
}

#[test]
fn a_precompiled_component_has_its_names_in_wit() {
    let program = precompiled(&Runtime::builder(), Backend::Cranelift, COMPONENT);
    let ([import], [export]) = (&program.imports()[..], &program.exports()[..]) else { panic!() };
    assert_eq!((import.name(), import.provision()), ("tick", Provision::Missing));
    assert_eq!((export.name(), export.ty()), ("run", "func() -> u32"));
    assert!(export.core_type().is_none());
}
