//! What `thinwall inspect` says of each kind of file, which `thinwall run` must bear out.

mod folder;

use self::folder::Folder;

const START: &str = r#"(memory (export "memory") 1) (func (export "_start"))"#;

fn wasi(name: &str, ty: &str) -> String {
    format!(r#"(import "wasi_snapshot_preview1" "{name}" (func {ty}))"#)
}

/// A command that calls nothing, and could call this function without parameters.
fn component(interface: &str) -> String {
    format!(
        r#"(component (import "{interface}" (instance $i (export "f" (func (result u32)))))
        (core func $f (canon lower (func $i "f")))
        (core module $m (import "" "f" (func (result i32))) (func (export "run") (result i32) i32.const 0))
        (core instance $m (instantiate $m (with "" (instance (export "f" (func $f))))))
        (func $run (result (result)) (canon lift (core func $m "run")))
        (instance $run (export "run" (func $run)))
        (export "wasi:cli/run@0.2.0" (instance $run)))"#
    )
}

#[test]
fn a_file_runs_exactly_if_it_is_said_to() {
    let folder = Folder::new();
    let threads = r#"(import "wasi" "thread-spawn" (func (param i32) (result i32)))
        (import "env" "memory" (memory 1 1 shared)) (func (export "_start"))"#;
    let linux = r#"(import "wali" "SYS_getpid" (func (result i64)))"#;
    let environ_get = wasi("environ_get", "(param i32 i32) (result i32)");
    let cases: [(String, &[&str]); 13] = [
        (START.into(), &["neither WASI nor Linux, and a command", "memory: (memory 1)"]),
        (environ_get.clone() + START, &["WASI preview 1", "only with --env"]),
        (environ_get.clone(), &["a library or a plug-in", "no entry point"]),
        (wasi("fd_close", "") + START, &["another type", "fd_close: (func)"]),
        (wasi("fd_clothes", "") + START, &["unknown import"]),
        (format!(r#"(import "env" "g" (global f32)) {START}"#), &["env.g: (global f32)"]),
        (format!(r#"(import "\1b[2J" "\0a" (func)) {START}"#), &[r"\u{1b}[2J.\n: (func)"]),
        (format!("{linux} {START}"), &["It needs --linux", "Supported syscalls: 1"]),
        (format!("{linux} {environ_get} {START}"), &["do not mix"]),
        (format!(r#"{threads} (func (export "wasi_thread_start") (param i32 i32))"#), &["threads"]),
        (threads.into(), &["wasi_thread_start"]),
        (component("wasi:http/types@0.2.1"), &["refused: 1\n  wasi:http/types@0.2\n    f\n"]),
        (component("my:own/host@1.0.0"), &["my:own/host@1.0.0#f: func() -> u32", "a component"]),
    ];
    for (text, expected) in cases {
        folder.write("guest.wat", &text);
        let report = folder.run("thinwall inspect guest.wat");
        assert_eq!(report.code, Some(0), "{text}: {}", report.stderr);
        let report = report.stdout;
        assert!(expected.iter().all(|it| report.contains(it)), "{text}: {report}");
        let advice = report.split_once("It will run, with `").map(|(_, rest)| rest);
        let line = advice.map_or("thinwall run --linux", |it| it.trim_end_matches(['`', '\n']));
        let run = folder.run(&format!("{line} guest.wat"));
        assert_eq!(
            run.code,
            Some(if advice.is_some() { 0 } else { 125 }),
            "{text}: {}",
            run.stderr
        );
    }
}

#[test]
fn precompiled_code_shows_what_it_was_made_for() {
    let folder = Folder::new();
    folder.write("guest.wat", START);
    assert_eq!(folder.run("thinwall compile --bounds trap -o out guest.wat").code, Some(0));
    let report = folder.run("thinwall inspect out").stdout;
    let line = "thinwall run --allow-precompiled --bounds trap";
    assert!(report.ends_with(&format!("It will run, with `{line}`\n")), "{report}");
    assert_eq!(folder.run(&format!("{line} out")).code, Some(0));
}

#[test]
fn a_layer_is_known_as_one() {
    let report = Folder::new().run("thinwall inspect loud.wasm").stdout;
    assert!(report.contains("It is a layer") && report.contains("wali#SYS_write"), "{report}");
}
