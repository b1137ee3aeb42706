//! `thinwall snapshot`.

mod folder;

use std::fs::File;

use folder::{Folder, Run};

fn folder() -> Folder {
    let folder = Folder::new();
    folder.write("steps.wasm", include_bytes!("../../../tests/steps/steps.wasm"));
    folder
}

#[track_caller]
fn assert_prints(Run { code, stdout, stderr }: Run, expected: &str) {
    assert_eq!((code, &*stdout, &*stderr), (Some(0), expected, ""));
}

#[track_caller]
fn assert_fails(Run { code, stderr, .. }: Run, cause: &str) {
    assert!(code == Some(125) && stderr.contains(cause), "{code:?}: {stderr}");
}

#[test]
fn a_command_is_captured_run_inspected_and_made_again() {
    let folder = folder();
    folder.write("input", "count\nvars");
    let run = |line| {
        let input = File::open(folder.0.path().join("input")).unwrap();
        String::from_utf8(folder.command(line).stdin(input).output().unwrap().stdout).unwrap()
    };
    assert_prints(folder.run("thinwall snapshot --env A=b -o warm.wasm steps.wasm count"), "1\n");
    assert_eq!(run("thinwall run warm.wasm"), "2\nA=b\n");
    assert_eq!(run("thinwall run --env A=b warm.wasm count"), "2\nA=b\n");
    assert_fails(folder.run("thinwall run warm.wasm sum"), r#"made with the arguments ["count"]"#);
    assert!(
        folder
            .run("thinwall inspect warm.wasm")
            .stdout
            .contains("needs the mounts []\nIt will run")
    );

    assert_fails(folder.run("thinwall snapshot -o warm.wasm steps.wasm hash"), "random bytes");
    assert_eq!(run("thinwall run warm.wasm"), "2\nA=b\n");
    let again = folder.run("thinwall snapshot --share-random-state -o warm.wasm steps.wasm hash");
    assert_eq!(again.code, Some(0), "{}", again.stderr);
    assert_eq!(run("thinwall run warm.wasm"), "1\n");
}

#[test]
fn the_manual_opens_with_commands_that_run() {
    let manual = include_str!("../../../docs/snapshots.md");
    let console = manual.split("```console\n").nth(1).unwrap().split("```").next().unwrap();
    let (script, expected) = console.trim_end().rsplit_once('\n').unwrap();
    let script = script.replace("$ ", "").replace("thinwall ", &format!("{} ", folder::THINWALL));
    let folder = folder();
    let examples = concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples");
    std::os::unix::fs::symlink(examples, folder.0.path().join("examples")).unwrap();
    folder.write("script", script);
    assert_prints(folder.run("sh -e script"), expected);
}

#[test]
fn a_reactor_is_captured_after_an_export() {
    let folder = folder();
    let reactor = r#"(module (import "wasi_snapshot_preview1" "sched_yield" (func (result i32)))
        (global $sum (mut i32) (i32.const 0))
        (func (export "_initialize") (global.set $sum (i32.const 100)))
        (func (export "add") (param i32) (result i32)
            (global.set $sum (i32.add (global.get $sum) (local.get 0))) (global.get $sum)))"#;
    folder.write("r.wat", reactor);
    assert_prints(folder.run("thinwall snapshot -o a.wasm r.wat"), "");
    assert_prints(folder.run("thinwall snapshot --invoke add -o b.wasm a.wasm 20"), "");
    assert_prints(folder.run("thinwall run --invoke add b.wasm 3"), "123\n");
}

#[test]
fn what_would_be_lost_is_refused() {
    let folder = folder();
    folder.write("out.wasm", "earlier");
    let snapshot = |rest| folder.run(&format!("thinwall snapshot {rest}"));
    assert_fails(snapshot("-o steps.wasm steps.wasm"), "will not write");
    assert_fails(snapshot("-o - steps.wasm"), "give -o a file");
    assert_fails(snapshot("--profile p.json -o out.wasm steps.wasm"), "a whole run");
    assert_fails(snapshot("--linux -o out.wasm tools.wasm"), "cannot make a snapshot");

    let mut writes =
        folder.command("thinwall snapshot --scratch 1MiB::/tmp -o out.wasm steps.wasm");
    let stderr = writes.args(["create /tmp/file", "close"]).output().unwrap().stderr;
    assert!(String::from_utf8(stderr).unwrap().contains("it has changed a --scratch"));
    let mut removes =
        folder.command("thinwall snapshot --overlay data::/data -o out.wasm steps.wasm");
    let stderr = removes.arg("remove /data/greeting.txt").output().unwrap().stderr;
    assert!(String::from_utf8(stderr).unwrap().contains("or an --overlay"));
    assert_eq!(folder.read("out.wasm"), "earlier");
}
