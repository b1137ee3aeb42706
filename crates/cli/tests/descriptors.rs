//! A guest on the command line has no neighbours to share descriptors with.

mod folder;

use folder::Folder;

/// Opens its mount again until that fails, and exits with an eighth of how often it could.
const HOARDER: &str = r#"(module
    (import "wasi_snapshot_preview1" "path_open"
        (func $open (param i32 i32 i32 i32 i32 i64 i64 i32 i32) (result i32)))
    (import "wasi_snapshot_preview1" "proc_exit" (func $exit (param i32)))
    (memory (export "memory") 1)
    (data (i32.const 0) ".")
    (func (export "_start") (local $n i32)
        (loop (if (i32.eqz (call $open (i32.const 3) (i32.const 0) (i32.const 0) (i32.const 1)
                (i32.const 0) (i64.const 0) (i64.const 0) (i32.const 0) (i32.const 4)))
            (then (local.set $n (i32.add (local.get $n) (i32.const 1))) (br 1))))
        (call $exit (i32.div_u (local.get $n) (i32.const 8)))))"#;

#[test]
fn a_wasi_guest_gets_all_but_the_reserve_with_or_without_linux_and_reports() {
    let folder = Folder::new();
    folder.write("hoarder.wat", HOARDER);
    for options in ["", "--linux ", "--profile p.json ", "--linux --profile p.json "] {
        let line = format!("prlimit --nofile=1024 thinwall run {options}--dir data hoarder.wat");
        let run = folder.run(&line);
        assert!(
            (870..=896).contains(&(8 * run.code.unwrap())),
            "{line}: {:?} {}",
            run.code,
            run.stderr
        );
    }
}
