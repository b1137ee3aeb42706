//! Under `ulimit -f`, Linux ends a process that writes too large a file, even one in memory.

mod folder;

use folder::Folder;
use thinwall::Bounds;

/// Traps unless its 2 MB of data are as they were, and then changes them.
fn large_data() -> String {
    let data = "abcd".repeat(500_000);
    format!(
        r#"(module (memory (export "memory") 40) (data (i32.const 70000) "{data}")
        (func (export "_start")
            (if (i32.ne (i32.load (i32.const 2069996)) (i32.const 0x64636261)) (then unreachable))
            (if (i32.load (i32.const 2070000)) (then unreachable))
            (i64.store (i32.const 2069996) (i64.const -1))))"#
    )
}

#[test]
fn large_data_reaches_each_instance() {
    let folder = Folder::new();
    folder.write("large.wat", large_data());
    let run = folder.run("prlimit --fsize=1048576 thinwall run large.wat");
    assert_eq!(run.code, Some(0), "{}", run.stderr);

    // Here each memory is used again.
    let strategies: Vec<_> =
        thinwall_tests::strategies().iter().copied().map(Bounds::name).collect();
    let options =
        format!("--compiles 1 --iterations 2 --turn 0s --bounds {}", strategies.join(","));
    let run = folder.run(&format!("prlimit --fsize=0 thinwall bench {options} large.wat"));
    assert_eq!(run.code, Some(0), "{}", run.stderr);
}

#[test]
fn a_guests_process_gets_its_code_its_layers_and_its_counters() {
    let folder = Folder::new();
    let options = "--linux --layer loud.wasm --profile p.json --env A=1";
    let run = folder.run(&format!(
        "prlimit --fsize=20000 thinwall run {options} tools.wasm cat data/greeting.txt"
    ));
    assert_eq!((run.code, &*run.stdout), (Some(0), "HELLO\n"), "{}", run.stderr);
    let profile: serde_json::Value = serde_json::from_str(&folder.read("p.json")).unwrap();
    // The first lies in the counters' first file, and the second in a later one.
    assert_eq!(profile["syscalls"]["write"]["count"], 1);
    assert_eq!(profile["syscalls"]["openat"]["count"], 1);
}
