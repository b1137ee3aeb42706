//! What cannot be fused gets an error that says why. None of these would end if it were tried.

use thinwall::Error;

use crate::RUNTIME;

#[track_caller]
fn refused(component: impl AsRef<[u8]>, cause: &str) {
    let error = RUNTIME.load_bytes(component).unwrap_err();
    assert!(matches!(error, Error::Invalid { .. }) && error.to_string().contains(cause), "{error}");
}

#[test]
fn a_component_that_is_cut_off() {
    let whole = wat::parse_str(include_str!("components/composed.wat")).unwrap();
    let cut = (9..whole.len()).step_by(7).filter_map(|len| {
        // What ends between two sections is a smaller component.
        let error = thinwall::Inspection::of_bytes(&whole[..len]).err()?;
        assert!(error.to_string().contains("cut off"), "{len}: {error}");
        Some(())
    });
    assert!(cut.count() > whole.len() / 8);
}

#[test]
fn code_that_names_an_item_of_another_instance() {
    let items = r#"(memory 1) (table 1 funcref) (global (mut i32) (i32.const 0)) (tag) (func) (func)
        (data "") (elem func 0) (func data.drop 0)"#;
    let cases = [
        ("(call 1)", "functions"),
        ("(drop (memory.size))", "memories"),
        ("(drop (table.size 0))", "tables"),
        ("(drop (global.get 0))", "globals"),
        ("(throw 0)", "tags"),
        ("(data.drop 0)", "data"),
        ("(elem.drop 0)", "elements"),
    ];
    for (instruction, kind) in cases {
        let component = format!(
            "(component (core module $a {items}) (core module $b (func {instruction}))
                (core instance (instantiate $a)) (core instance (instantiate $b))
                (core instance (instantiate $a)))"
        );
        refused(component, &format!("among its {kind}"));
    }
    let mistyped = "(component (core module (func (result i32))) (core instance (instantiate 0)))";
    refused(mistyped, "type mismatch");
}

/// A component that instantiates `innermost` two to the power of `levels` times.
fn doubling(innermost: &str, levels: u32) -> String {
    let level = |level| {
        let instance = format!("(instance (instantiate $c{}))", level - 1);
        format!("(component $c{level} {instance} {instance})")
    };
    let all = String::from_iter((1..=levels).map(level));
    format!("(component (component $c0 {innermost}) {all} (instance (instantiate $c{levels})))")
}

#[test]
fn a_component_that_doubles_at_each_level() {
    refused(doubling("", 60), "absurd size, of more than 2000 instances");
    let module = |len| {
        let data = "x".repeat(len);
        format!(r#"(core module (data "{data}")) (core instance (instantiate 0))"#)
    };
    refused(doubling(&module(1 << 20), 8), "absurd size");
    RUNTIME.load_bytes(doubling(&module(1000), 8)).unwrap();
}

#[test]
fn a_type_that_doubles_at_each_level_and_is_often_used() {
    let types = (1..18).map(|level| format!("(type (tuple {0} {0}))", level - 1));
    let lifts = r#"(func (param "x" 17) (canon lift (core func 0 "f") (memory 0 "m") (realloc (func 0 "r"))))"#;
    let component = format!(
        r#"(component (type u8) {}
            (core module (memory (export "m") 1) (func (export "f") (param i32))
                (func (export "r") (param i32 i32 i32 i32) (result i32) unreachable))
            (core instance (instantiate 0)) {})"#,
        String::from_iter(types),
        lifts.repeat(5000)
    );
    refused(component, "absurd size");
}

#[test]
fn an_instance_that_doubles_behind_a_narrow_type() {
    let step = |index| format!(r#"(instance (instantiate 0 (with "i" (instance {index}))))"#);
    let pair = r#"(component (import "i" (instance)) (export "a" (instance 0)) (export "b" (instance 0)))"#;
    let chain =
        |len| format!("(component {pair} (instance) {})", String::from_iter((0..len).map(step)));
    refused(chain(1500), "absurd size");
    RUNTIME.load_bytes(chain(5)).unwrap();
}

#[test]
fn components_that_each_capture_the_last_twice() {
    let level = |last| {
        let alias = format!("(alias outer 1 {last} (component))");
        format!("(component {alias} {alias})")
    };
    refused(format!("(component (component) {})", String::from_iter((0..60).map(level))), "absurd");
}

#[test]
fn other_versions_of_wasi() {
    refused(r#"(component (import "wasi:cli/stdout@0.3.0" (instance)))"#, "needs WASI 0.3");
    refused(
        r#"(component (instance) (export "wasi:cli/run@0.3.0-rc-1" (instance 0)))"#,
        "WASI 0.3",
    );
    refused(r#"(component (import "f" (func async)))"#, "needs WASI 0.3");
    refused("(component (type (stream u8)))", "needs WASI 0.3");
    refused("(component (core func (canon waitable-set.new)))", "needs WASI 0.3");
    refused(r#"(component (import "wasi:io/poll@0.2.0-rc-2023-11-10" (instance)))"#, "a draft");
}

#[test]
fn a_component_that_has_not_been_composed() {
    refused(r#"(component (import "m" (core module)) (core instance (instantiate 0)))"#, "compose");
    refused(r#"(component (import "c" (component)) (instance (instantiate 0)))"#, "compose");
}

#[test]
fn a_module_that_claims_to_have_been_fused() {
    let section = r#"(@custom "thinwall.world" "\00\00\00\00\00")"#;
    refused(
        r#"(module (@custom "thinwall.world" "\01\0d\00\00\00\00\00"))"#,
        "WIT types is damaged",
    );

    let within = format!(
        r#"(component {section} (core module {section} (func (export "f"))) (core instance (instantiate 0))
            (func (export "f") (canon lift (core func 0 "f"))))"#
    );
    assert_eq!(thinwall::Inspection::of_bytes(within).unwrap().exports().len(), 1);
}

#[test]
fn types_that_nest_or_double() {
    for kind in [0x41, 0x42] {
        // Text cannot nest so deeply.
        let types = [&[1], &*[kind, 1, 1].repeat(100_000), &[kind, 0]].concat();
        let mut component = wasm_encoder::Component::new();
        component.section(&wasm_encoder::RawSection { id: 7, data: &types });
        refused(component.finish(), if kind == 0x41 { "WIT package" } else { "interface within" });
    }
    refused(
        r#"(component (type $t (instance)) (type (instance (export "a" (instance (type $t))))))"#,
        "an interface within an interface",
    );
}

#[test]
fn long_names_that_are_often_used() {
    let long = "a".repeat(90_000);
    let core = r#"(core module (memory (export "m") 1) (func (export "f")) (func (export "g") (param i32))
        (func (export "r") (param i32 i32 i32 i32) (result i32) unreachable)) (core instance (instantiate 0))"#;
    let exports = String::from_iter((0..2000).map(|it| format!(r#"(export "f{it}" (func 0))"#)));
    let interface = format!(r#"(instance {exports}) (export "{long}" (instance 0))"#);
    refused(
        format!(r#"(component {core} (func (canon lift (core func 0 "f"))) {interface})"#),
        "of names",
    );

    let declared = String::from_iter((0..2000).map(|it| format!(r#"(export "f{it}" (func))"#)));
    let lowerings = (0..2000).map(|it| format!(r#"(core func (canon lower (func 0 "f{it}")))"#));
    let items = String::from_iter((0..2000).map(|it| format!(r#"(export "f{it}" (func {it}))"#)));
    let imports = String::from_iter((0..2000).map(|it| format!(r#"(import "" "f{it}" (func))"#)));
    let user = format!(
        r#"(core module {imports}) (core instance (instantiate 0 (with "" (instance {items}))))"#
    );
    let import = format!(r#"(import "{long}" (instance {declared}))"#);
    refused(format!("(component {import} {} {user})", String::from_iter(lowerings)), "of names");

    let doubled = String::from_iter((0..16).map(|it| format!("(type (tuple {it} {it}))")));
    let lift = r#"(func (param "x" 16) (canon lift (core func 0 "g") (memory 0 "m") (realloc (func 0 "r"))))"#;
    refused(
        format!(r#"(component (type (record (field "{long}" u8))) {doubled} {core} {lift})"#),
        "absurd",
    );
}

#[test]
fn text_with_very_many_inline_types() {
    let types = "(type (list (list u8)))".repeat(100_000);
    refused(format!("(component {types})"), "convert it to binary");
    refused(format!(r#"(component (import "i" (instance {types})))"#), "convert it to binary");
    let functions = "(func)".repeat(100_000);
    RUNTIME.load_bytes(format!("(component (core module {functions}))")).unwrap();
}

#[test]
fn what_is_valid_is_not_called_damaged() {
    let parts = [
        "(type (map u8 u8))",
        "(type (list u8 4))",
        "(core module (memory i64 1))",
        r#"(import "f" (func)) (export "g" (func 0))"#,
    ];
    parts
        .iter()
        .for_each(|it| refused(format!("(component {it})"), "more than Thinwall implements"));
}

#[test]
fn parts_beyond_the_limit_on_size_even_if_they_are_in_the_cache() {
    let (cache, data) = (tempfile::tempdir().unwrap(), "x".repeat(50_000));
    let instances = "(core instance (instantiate 0))".repeat(8);
    let component = format!(r#"(component (core module (data "{data}")) {instances})"#);
    let mut builder = thinwall::Runtime::builder();
    builder.cache_dir(cache.path().join("code")).build().unwrap().load_bytes(&component).unwrap();
    let error =
        builder.max_module_size(100_000).build().unwrap().load_bytes(&component).unwrap_err();
    assert!(error.to_string().contains("raise `max_module_size`"), "{error}");
}

#[test]
fn a_component_as_a_layer() {
    let error = RUNTIME.load_layer_bytes("(component)").unwrap_err();
    assert!(error.to_string().contains("a layer is a core module"), "{error}");
}
