//! Imports of WASI that nothing provides.

use serde::de::IgnoredAny;
use serde_json::{Value, json};
use thinwall::{Error, Host};

use crate::{RUNTIME, assert_has, command, plugin, trap};

#[test]
fn an_http_request_fails_with_an_error_that_the_guest_can_handle() {
    let mut plugin = plugin();
    assert_eq!(
        plugin.call_typed::<_, String>("fetch", ()).unwrap(),
        "ErrorCode::HttpRequestDenied"
    );
    assert_eq!(format!("{:?}", plugin.resources()), "Resources { handles: 0, values: 0 }");
}

#[test]
fn a_function_that_cannot_refuse_traps_with_its_name() {
    assert_eq!(
        trap(plugin().call_typed::<_, ()>("list-headers", ())),
        "it called `wasi:http/types@0.2#fields.entries`, which the host does not provide"
    );
}

#[test]
fn the_embedder_can_define_such_an_import() {
    let handle = |_: &mut Host<'_>, _: IgnoredAny| Ok(Err::<(), _>("DNS-timeout"));
    let mut command = command();
    command.host_fn_typed("wasi:http/outgoing-handler@0.2.0", "handle", handle);
    let error: String = command.instantiate().unwrap().call_typed("fetch", ()).unwrap();
    assert_eq!(error, "ErrorCode::DnsTimeout");
}

/// What an import of `interface` answers, if it returns a `result<u32, E>`.
fn answer(interface: &str, error: &str) -> Result<Value, Error> {
    let text = format!(
        r#"(component
        (import "{interface}" (instance $i
            (type $d {error}) (export "e" (type $e (eq $d)))
            (export "get" (func (result (result u32 (error $e)))))))
        (alias export $i "e" (type $e))
        (core module $memory (memory (export "memory") 1)
            (func (export "realloc") (param i32 i32 i32 i32) (result i32) (i32.const 64)))
        (core instance $m (instantiate $memory))
        (core func $get (canon lower (func $i "get")
            (memory (core memory $m "memory")) (realloc (core func $m "realloc"))))
        (core module $main (import "" "get" (func $get (param i32)))
            (func (export "get") (result i32) (call $get (i32.const 0)) (i32.const 0)))
        (core instance $main (instantiate $main (with "" (instance (export "get" (func $get))))))
        (func (export "get") (result (result u32 (error $e)))
            (canon lift (core func $main "get") (memory (core memory $m "memory")))))"#
    );
    RUNTIME.load_bytes(text)?.command().instantiate()?.call_typed("get", ())
}

#[test]
fn the_error_comes_from_the_type() {
    let message = "the host does not provide wasi:new/thing";
    for (error, expected) in [
        (r#"(enum "no-such-store" "unsupported" "access-denied")"#, json!("access-denied")),
        (r#"(variant (case "gone") (case "other" string))"#, json!({"other": message})),
        (r#"(variant (case "code" u8) (case "gone"))"#, json!("gone")),
        ("string", json!(message)),
    ] {
        assert_eq!(answer("wasi:new/thing", error).unwrap(), json!({"err": expected}));
    }
    assert_has(trap(answer("wasi:new/thing", "u8")), "`wasi:new/thing#get`");
    assert_has(answer("other:new/thing", "string").unwrap_err().to_string(), "unknown import");
}

#[test]
fn a_later_method_of_a_resource_that_thinwall_has_is_refused_too() {
    let text = r#"(component
        (import "wasi:io/streams@0.2.99" (instance $streams
            (export "output-stream" (type $stream (sub resource)))
            (export "[method]output-stream.later" (func (param "self" (borrow $stream)) (result (result))))))
        (alias export $streams "output-stream" (type $stream))
        (import "wasi:cli/stdout@0.2.99" (instance $stdout
            (export "output-stream" (type $same (eq $stream)))
            (export "get-stdout" (func (result (own $same))))))
        (core func $get (canon lower (func $stdout "get-stdout")))
        (core func $later (canon lower (func $streams "[method]output-stream.later")))
        (core module $m (import "" "get" (func $get (result i32)))
            (import "" "later" (func $later (param i32) (result i32)))
            (func (export "f") (result i32) (call $later (call $get))))
        (core instance $m (instantiate $m
            (with "" (instance (export "get" (func $get)) (export "later" (func $later))))))
        (func (export "f") (result (result)) (canon lift (core func $m "f"))))"#;
    let mut guest = RUNTIME.load_bytes(text).unwrap().command().instantiate().unwrap();
    assert_eq!(guest.call_typed::<_, Result<(), ()>>("f", ()).unwrap(), Err(()));
}
