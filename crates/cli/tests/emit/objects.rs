//! Object files, linked with a host in C.

use std::env;

use crate::folder::Folder;
use crate::{HOSTILE, hostile_data, quoted};

const EMIT: &str = "thinwall compile --emit object -o guest.o";

/// What a compiler may call in any program.
const OF_C: &[&str] = &["bcmp", "memcmp", "memcpy", "memmove", "memset"];

fn symbols(folder: &Folder, which: &str) -> Vec<String> {
    let listing = folder.succeed(&format!("nm --extern-only --portability {which} guest.o"));
    let names = listing.lines().filter_map(|line| line.split(' ').next());
    let mut names = Vec::from_iter(names.filter(|it| !OF_C.contains(it)).map(str::to_owned));
    names.sort();
    names
}

fn link(folder: &Folder, flags: &str) {
    folder.succeed(&format!("cc -Wall -Wextra {flags} host.c guest.o -o host"));
}

fn check_command(options: &str, flags: &str, stray: &str) {
    let folder = Folder::with_programs();
    folder.succeed(&format!("{EMIT} {options}command.wat"));
    assert_eq!(
        symbols(&folder, "--undefined-only").join(" "),
        "fd_write memory_base memory_grow proc_exit wasker_import_host_choice wasker_import_host_show"
    );
    assert_eq!(
        symbols(&folder, "--defined-only"),
        ["wasker_main", "wasker_max_stack", "wasker_trap"]
    );

    link(&folder, flags);
    for (line, expected) in [
        ("./host 0", "hello\nhello\nexit 13"),
        ("./host 1", "1 2 3.5 2.5\n-42 -10000000000 -3 3\nreturned"),
        ("./host 2", "1 0 -1 3\nreturned"),
        ("./host 3", stray),
        ("./host 4", stray),
        ("./host 5", "trap 9"),
        ("prlimit --stack=262144 ./host 5 4 65536", "trap 9"),
        ("./host 6", "trap 7"),
        ("./host 7", "trap 1"),
        ("./host 8", "trap 3"),
        // First `memory_grow` fails, and then `memory_base`.
        ("./host 0 0", "trap 10"),
        ("prlimit --as=1000000000 ./host 0", "trap 10"),
    ] {
        assert_eq!(folder.succeed(line).trim_end(), expected, "{line}");
    }
}

#[test]
fn by_default_it_checks_its_own_accesses() {
    check_command("", "-DGUARD_PAGES=0 -fPIE -pie", "trap 2");
}

#[test]
fn on_the_back_end_rustc_they_reach_guard_pages() {
    check_command("--backend rustc ", "-DGUARD_PAGES=1 -no-pie", "guard page");
}

#[test]
fn names_and_data_stay_text_and_reach_no_symbol_of_the_host() {
    let folder = Folder::with_programs();
    let of_host = [("env", "system"), ("", "system"), ("engine", "delete"), ("", "")];
    let imports = Vec::from_iter(HOSTILE.iter().map(|&name| (name, name)).chain(of_host));
    let (mut items, mut calls) = (String::new(), String::new());
    for (index, (module, name)) in imports.iter().enumerate() {
        items += &format!("(import {} {} (func))", quoted(module), quoted(name));
        calls += &format!("(call {index})");
    }
    let data = hostile_data();
    let vector = [8, u32::try_from(data.len()).unwrap()].map(u32::to_le_bytes).concat();
    folder.write(
        "hostile.wat",
        format!(
            r#"(module {items}
            (import "wasi_snapshot_preview1" "fd_write" (func $write (param i32 i32 i32 i32) (result i32)))
            (memory 1) (data (i32.const 0) {} {})
            (func (export "_start") (export "main") (export "system") {calls}
                (drop (call $write (i32.const 1) (i32.const 0) (i32.const 1) (i32.const 0)))))"#,
            quoted(vector),
            quoted(&data),
        ),
    );
    folder.succeed(&format!("{EMIT} hostile.wat"));

    let (own, others): (Vec<_>, Vec<_>) = symbols(&folder, "--undefined-only")
        .into_iter()
        .partition(|name| name.starts_with("wasker_import_"));
    assert_eq!(others, ["fd_write", "memory_base", "memory_grow"]);
    assert_eq!(own.len(), imports.len());
    let define = |name| format!("void {name}(void) {{}}\n");
    folder.write("imports.c", String::from_iter(own.iter().map(define)));
    link(&folder, "-DGUARD_PAGES=0 imports.c");
    let output = folder.command("./host 0").output().unwrap();
    assert_eq!(output.stdout, [&data[..], b"returned\n"].concat());
}

#[test]
fn what_cannot_be_an_object_is_refused() {
    let folder = Folder::new();
    let wasi = |name: &str| format!(r#"(import "wasi_snapshot_preview1" "{name}" (func))"#);
    let other_cpu = if env::consts::ARCH == "x86_64" { "aarch64" } else { "x86_64" };
    let foreign_cpu = format!("--target {other_cpu}-unknown-none --cpu native ");
    for (options, imports, reason) in [
        ("", &*wasi("system"), "WASI has no function `system`"),
        ("", &wasi("fd_write"), "WASI has no function `fd_write` of the type"),
        ("", r#"(import "a_b" "c" (func)) (import "a" "b.c" (func))"#, "`wasker_import_a_b_c`"),
        ("", r#"(import "a" "b" (func)) (import "a" "b" (func (param i32)))"#, "differ"),
        ("", r#"(import "a" "b" (func (result i32 i32)))"#, "which C lacks\n"),
        ("--backend cranelift ", "", "needs the back end safe-rust or rustc"),
        ("--bounds trap ", "", "--bounds is only for precompiled code"),
        ("--backend rustc --target thumbv7em-none-eabi ", "", "use the back end safe-rust"),
        (&foreign_cpu, "", "it has no CPU native"),
        // rustup has no library for the first, and rustc does not know the second.
        ("--target armv4t-none-eabi ", "", "`rustup target add armv4t-none-eabi`"),
        ("--target abacus ", "", "`rustup target list`"),
    ] {
        folder.write("guest.wat", format!(r#"(module {imports} (func (export "_start")))"#));
        folder.fail(&format!("{EMIT} {options}guest.wat"), reason);
        assert!(!folder.has("guest.o"));
    }
    folder.write("guest.wat", "(module)");
    folder.fail(&format!("{EMIT} guest.wat"), "exports no `_start`");
}
