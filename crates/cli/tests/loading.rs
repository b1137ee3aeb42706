//! What the command says and does before a guest runs.

mod folder;

use std::fs;
use std::io::Read;
use std::os::unix::fs::PermissionsExt;
use std::process::Stdio;

use folder::{Folder, THINWALL};

fn importing(imports: &[(&str, &str)]) -> String {
    let import = |(module, name): &(&str, &str)| format!(r#"(import "{module}" "{name}" (func))"#);
    format!(
        r#"(module {} (func (export "_start")))"#,
        imports.iter().map(import).collect::<String>()
    )
}

/// A Linux guest that does nothing, but has a function that costs about 3% of the limit.
fn costly() -> String {
    let (wide, values) = (" i32".repeat(1000), "i32.const 0 ".repeat(1000));
    let blocks = "block (type $wide) end ".repeat(20);
    format!(
        r#"(module (type $wide (func (param{wide}) (result{wide})))
        (import "wali" "SYS_getpid" (func (result i64))) (memory (export "memory") 1)
        (func {values} {blocks} unreachable) (func (export "_start")))"#
    )
}

#[test]
fn each_subcommand_has_the_limit_on_compiling() {
    let folder = Folder::new();
    folder.write("costly.wat", costly());
    let bench = "bench --linux --bounds trap --compiles 1 --iterations 1";
    for subcommand in ["run --linux", "inspect", "compile -o out", bench] {
        let run = folder.run(&format!("thinwall {subcommand} --max-compile-cost 1 costly.wat"));
        assert_eq!(run.code, Some(125), "{subcommand}");
        assert!(run.stderr.contains("costly.wat") && run.stderr.contains("--max-compile-cost"));
        let run = folder.run(&format!("thinwall {subcommand} costly.wat"));
        assert_eq!(run.code, Some(0), "{subcommand}: {}", run.stderr);
    }
}

#[test]
fn a_module_that_a_guest_executes_has_the_limit_too() {
    let folder = Folder::new();
    folder.write("costly", wat::parse_str(costly()).unwrap());
    fs::set_permissions(folder.0.path().join("costly"), PermissionsExt::from_mode(0o755)).unwrap();
    folder.write(
        "exec.wat",
        r#"(module (import "wali" "SYS_execve" (func $execve (param i32 i32 i32) (result i64)))
        (import "wali" "SYS_exit_group" (func $exit (param i32) (result i64)))
        (memory (export "memory") 1) (data (i32.const 16) "./costly")
        (func (export "_start") (drop (call $exit (i32.sub (i32.const 0)
            (i32.wrap_i64 (call $execve (i32.const 16) (i32.const 64) (i32.const 64))))))))"#,
    );
    const ENOEXEC: i32 = 8;
    // With a profile, the guest is in another process, which has to be told the limit.
    for options in ["", " --profile p.json"] {
        let run = |limit| {
            folder
                .run(&format!("thinwall run --linux{options} --max-compile-cost {limit} exec.wat"))
        };
        assert_eq!([run(1).code, run(100).code], [Some(ENOEXEC), Some(0)]);
    }
}

#[test]
fn all_missing_imports_are_named_before_compiling() {
    let folder = Folder::new();
    let names: Vec<_> = (0..40).map(|n| format!("function_with_a_long_name_{n}")).collect();
    let imports: Vec<_> = names.iter().map(|name| ("host", &**name)).collect();
    folder.write("guest.wat", importing(&imports));
    for subcommand in ["run", "invoke", "bench --bounds trap"] {
        let run = folder.run(&format!("thinwall {subcommand} guest.wat"));
        assert_eq!(run.code, Some(125));
        assert!(names.iter().all(|name| run.stderr.contains(&format!("`host::{name}`"))));
    }
    // What is compiled goes into the cache.
    assert_eq!(fs::read_dir(folder.0.path().join("thinwall/code")).unwrap().count(), 0);

    folder.write("guest.wat", importing(&[("host", "a"), ("host", "b")]));
    folder.write("layer.wat", r#"(module (memory (export "memory") 1) (func (export "host#a")))"#);
    let stderr = folder.run("thinwall run --layer layer.wat guest.wat").stderr;
    assert!(stderr.contains("unknown import `host::b`\n"), "{stderr}");
}

#[test]
fn a_module_for_another_host_is_told_how_to_be_rebuilt() {
    let folder = Folder::new();
    let cases = [
        (("wasi_unstable", "fd_write"), "wasm32-wasip1"),
        (("wali", "__call_ctors"), "before September 2025"),
        (("env", "emscripten_resize_heap"), "STANDALONE_WASM"),
        (("env", "__syscall_openat"), "STANDALONE_WASM"),
        (("a", "b"), "Emscripten"),
    ];
    for (import, advice) in cases {
        folder.write("guest.wat", importing(&[import]));
        let run = folder.run("thinwall run guest.wat");
        assert!(run.code == Some(125) && run.stderr.contains(advice), "{}", run.stderr);
    }
}

#[test]
fn names_from_a_module_stay_text() {
    const NAME: &str = r"one\nthinwall: two\1b[2J\r";
    let modules = [
        importing(&[(NAME, "f"), ("env", NAME)]),
        format!(
            r#"(module (import "wali" "SYS_{NAME}" (func (param v128))) (func (export "_start")))"#
        ),
        format!(r#"(module (func (export "{NAME}") (export "{NAME}")))"#),
        format!(r#"(module (func (export "thinwall.{NAME}")))"#),
        format!(r#"(module (func call $"{NAME}"))"#),
        format!(r#"(module (func (@name "{NAME}") (export "_start") unreachable))"#),
    ];
    let folder = Folder::new();
    for module in modules {
        folder.write("guest.wat", &module);
        let stderr = folder.run("thinwall run --linux guest.wat").stderr;
        assert!(stderr.contains(r"one\nthinwall: two"), "{module}: {stderr}");
        assert!(!stderr.contains(['\x1b', '\r']) && !stderr.contains("\nthinwall"), "{stderr}");
    }
}

#[test]
fn the_stack_can_be_made_larger() {
    let folder = Folder::new();
    folder.write(
        "deep.wat",
        r#"(module (func $sum (param i32) (result i32)
            (if (i32.eqz (local.get 0)) (then (return (i32.const 0))))
            (i32.add (call $sum (i32.sub (local.get 0) (i32.const 1))) (local.get 0)))
        (func (export "_start") (drop (call $sum (i32.const 600000)))))"#,
    );
    assert_eq!(folder.run("thinwall compile -o deep.bin deep.wat").code, Some(0));
    let bench = "bench --bounds trap --compiles 1 --iterations 1 --warmup 0";
    for (subcommand, file) in [("run", "wat"), ("run --allow-precompiled", "bin"), (bench, "wat")] {
        let run = |size| {
            folder.run(&format!("thinwall {subcommand} --max-stack {size} deep.{file}")).code
        };
        assert_eq!(
            ["8MiB", "64MiB", "64", "2GiB"].map(run),
            [134, 0, 125, 125].map(Some),
            "{subcommand}"
        );
    }
}

#[test]
fn the_limit_on_a_modules_size_is_not_for_precompiled_code() {
    let folder = Folder::new();
    folder.write("empty.wat", r#"(module (func (export "_start")))"#);
    assert_eq!(folder.run("thinwall compile -o empty.bin empty.wat").code, Some(0));
    let run =
        |file| folder.run(&format!("thinwall run --allow-precompiled --max-module-size 10 {file}"));
    assert_eq!(run("empty.bin").code, Some(0));
    assert!(run("empty.wat").stderr.contains("--max-module-size"));
}

/// The module comes through a pipe, so loading lasts until the test has seen the progress.
#[test]
fn progress_shows_on_a_terminal_and_is_then_erased() {
    if !thinwall_tests::has_program("script") {
        return;
    }
    let folder = Folder::new();
    assert_eq!(folder.run("mkfifo pipe").code, Some(0));
    let mut script = folder.command("timeout -s KILL 60 script -qec");
    script.arg(format!("'{THINWALL}' run pipe")).arg("/dev/null").env("TERM", "xterm");
    let mut child = script.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();

    let (mut terminal, mut shown) = (child.stdout.take().unwrap(), vec![0]);
    terminal.read_exact(&mut shown).unwrap();
    folder.write("pipe", importing(&[]));
    terminal.read_to_end(&mut shown).unwrap();
    assert!(child.wait().unwrap().success());
    let shown = String::from_utf8(shown).unwrap();
    assert!(shown.contains("compiling pipe, 1 s"), "{shown:?}");
    assert!(!shown.rsplit("\r\x1b[K").next().unwrap().contains("compiling"), "{shown:?}");
}

#[test]
#[cfg(target_arch = "riscv64")]
fn a_processor_without_vectors_is_refused() {
    if thinwall_tests::can_run(!thinwall_tests::EMULATOR_LACKS.is_empty(), "qemu-user") {
        Folder::new().fail("env QEMU_CPU=max,v=false thinwall run greet.wat", "vector extension");
    }
}

#[test]
fn a_habit_from_another_program_gets_a_hint() {
    let folder = Folder::new();
    for (option, hint) in [
        ("--dir data:/data", "two colons"),
        ("--tar data::/data", "tar -cf"),
        ("--tcplisten 8080", "such as 127.0.0.1:8080"),
        ("--timeout 0s", "leave the option out"),
        ("--max-cpu 0", "leave the option out"),
    ] {
        folder.fail(&format!("thinwall run {option} greet.wat"), hint);
    }
}
