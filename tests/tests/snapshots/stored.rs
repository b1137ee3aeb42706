//! Snapshots on disk.
//!
//! The files `*-1.wasm` have version 1 of the format, which every release has to run. Never make them
//! again. Each is the guest `steps`, after this:
//!
//! ```text
//! thinwall snapshot --argv0 steps --env A=b --ro-dir DIR::/data -o OUT FILE \
//!     count 'open /data/file' 'read 2' start 'list /data'
//! ```

use std::fs;

use thinwall::{Backend, Mount, Program, Runtime, Target};

use crate::{RUNTIME, STEPS, answer, fails, load};

const VERSION_1: [&[u8]; 2] = [include_bytes!("steps-1.wasm"), include_bytes!("component-1.wasm")];

#[track_caller]
fn check(program: &Program) {
    let dir = tempfile::tempdir().unwrap();
    fs::write(dir.path().join("file"), "abcdef").unwrap();
    let mut command = program.command();
    let input = "count\nread 3\nentries 9\nvars\nelapsed";
    let output = answer(command.mount(Mount::dir(&dir, "/data")), input);
    let elapsed = output.strip_prefix("2\ncde\nfile\nA=b\n").unwrap_or_else(|| panic!("{output}"));
    assert!(elapsed.trim().parse::<u64>().unwrap() < 600_000);
}

#[test]
fn version_1_runs() {
    VERSION_1.iter().for_each(|wasm| check(&load(wasm)));
}

#[test]
#[expect(unsafe_code, reason = "loads native code")]
fn a_snapshot_precompiles_on_each_back_end() {
    for (wasm, backend) in
        VERSION_1.into_iter().flat_map(|it| [(it, Backend::Cranelift), (it, Backend::Rustc)])
    {
        let code = Runtime::builder().precompile_bytes(&Target::default().backend(backend), wasm);
        // SAFETY: it has just been compiled.
        let program = unsafe { RUNTIME.load_precompiled_bytes(code.unwrap()) }.unwrap();
        check(&program);
        fails(program.to_bytes(), "it is precompiled");
    }
}

/// Where the contents of a custom section are.
pub(crate) fn section(wasm: &[u8], name: &str) -> std::ops::Range<usize> {
    let sections = wasmparser::Parser::new(0).parse_all(wasm).map(Result::unwrap);
    let mut found = sections.filter_map(|payload| match payload {
        wasmparser::Payload::CustomSection(it) if it.name() == name => {
            Some(it.data_offset()..it.range().end)
        }
        _ => None,
    });
    found.next().unwrap()
}

#[test]
fn it_is_an_ordinary_module_with_a_version() {
    for wasm in STEPS {
        let mut wasm = load(wasm).command().snapshot().unwrap().to_bytes().unwrap();
        wasmparser::validate(&wasm).unwrap();
        let start = section(&wasm, "thinwall.snapshot").start;
        assert_eq!(wasm[start..][..4], [1, 0, 0, 0]);
        wasm[start] = 2;
        fails(RUNTIME.load_bytes(&wasm), "version 2, and this release reads up to version 1");
        fails(thinwall::Inspection::of_bytes(&wasm), "version 2");
    }
}

#[test]
fn a_damaged_section_gives_an_error_or_a_run_within_the_sandbox() {
    let reader = r#"(module
        (import "wasi_snapshot_preview1" "fd_read" (func $read (param i32 i32 i32 i32) (result i32)))
        (memory (export "memory") 1) (data (i32.const 4) "\01")
        (func (export "_start") (drop (call $read (i32.const 0) (i32.const 0) (i32.const 1) (i32.const 8)))))"#;
    let wasm = load(reader).command().snapshot().unwrap().to_bytes().unwrap();
    let mut refusals = 0;
    for at in section(&wasm, "thinwall.snapshot") {
        let mut wasm = wasm.clone();
        wasm[at] ^= 0x83;
        let run = |program: Program| program.command().status();
        refusals += usize::from(RUNTIME.load_bytes(wasm).and_then(run).is_err());
    }
    assert!(refusals > 10, "{refusals}");
}
