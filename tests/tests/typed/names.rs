//! How exports and imports are named.

use thinwall::{Host, Resource};

use crate::{PLUGIN, RUNTIME, assert_has, command, plugin, refusal};

#[test]
fn an_export_has_several_names() {
    let mut plugin = plugin();
    for (name, version) in [
        ("test:plugin/values#version", 1),
        ("test:plugin/values@1#version", 1),
        ("test:plugin/pages@1.2.3#version", 2),
    ] {
        assert_eq!(plugin.call_typed::<_, u32>(name, ()).unwrap(), version);
    }
    for (new, title) in [
        ("page.new", "page.title"),
        ("Page::new", "test:plugin/pages#Page::title"),
        ("[constructor]page", "[method]page.title"),
    ] {
        let page: Resource = plugin.call_typed(new, (new,)).unwrap();
        assert_eq!(plugin.call_typed::<_, String>(title, (page,)).unwrap(), new);
    }
}

#[test]
fn an_unknown_or_ambiguous_export_lists_what_there_is() {
    let mut plugin = plugin();
    assert_eq!(
        refusal(plugin.call_typed::<_, u32>("version", ())),
        "it can mean any of `test:plugin/values@1.2.3#version`, `test:plugin/pages@1.2.3#version`"
    );
    for name in ["absent", "test:plugin/values@2#version", "title", "_start"] {
        let reason = refusal(plugin.call_typed::<_, u32>(name, ()));
        assert_has(&reason, "`nothing`, `allocated`");
        assert_has(&reason, "`test:plugin/pages@1.2.3#page.join-all`");
    }
}

#[test]
fn the_last_definition_of_an_import_counts_however_it_is_spelt() {
    let mut command = command();
    command.host_fn("test:plugin/host@1.2.3", "log", |_: &mut Host<'_>, _: u32, _: u32| Ok(0));
    command.host_fn_typed("test:plugin/host@1.2", "log", |_: &mut Host<'_>, _: (String,)| Ok(12));
    command.host_fn_typed("test:plugin/host@2", "log", |_: &mut Host<'_>, _: (String,)| Ok(0));
    command.instantiate().unwrap().call_typed::<_, ()>("log-often", (1,)).unwrap();
}

#[test]
fn missing_imports_are_listed_with_their_types() {
    let message = PLUGIN.command().instantiate().unwrap_err().to_string();
    assert_has(&message, "5 unknown imports");
    assert_has(&message, "`test:plugin/host@1.2.3#log: func(line: string) -> u32`");
    assert_has(&message, "#counter.add: func(self: borrow<counter>, amount: u32) -> u32`");

    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/plugin/plugin.wasm");
    let before_compiling = RUNTIME.load_checked(path, |_, _| false).unwrap_err().to_string();
    assert_eq!(before_compiling.replace(path, "<bytes>"), message);
}

#[test]
fn a_component_has_only_typed_calls() {
    assert_has(refusal(plugin().call::<(), ()>("nothing", ())), "use `call_typed`");
}

#[test]
fn a_core_module_has_no_typed_calls() {
    let program = RUNTIME.load_bytes(r#"(module (func (export "f") (import "a" "b")))"#).unwrap();
    let mut command = program.command();
    command.host_fn_typed("a", "b", |_: &mut Host<'_>, (): ()| Ok(()));
    assert_has(command.instantiate().unwrap_err().to_string(), "define a.b with `host_fn`");

    let mut instance = command.host_fn("a", "b", |_: &mut Host<'_>| Ok(())).instantiate().unwrap();
    assert_has(refusal(instance.call_typed::<_, ()>("f", ())), "core module");
    assert_has(instance.resources().insert("r", ()).unwrap_err().to_string(), "has none");
}
