//! Packages, as dependencies of a program.

use std::fs;

use crate::folder::Folder;
use crate::{HOSTILE, hostile_data, quoted};

const EMIT: &str = "thinwall compile --emit rust";

/// `--quiet` leaves warnings on standard error.
pub(crate) const CARGO_RUN: &str = "cargo run --quiet --offline --target-dir target";

/// Makes the folder a project of `user.rs` that depends on these packages.
pub(crate) fn depend_on(folder: &Folder, packages: &[&str]) {
    let dependency = |name| format!("{name}.path = \"{name}\"\n");
    folder.write(
        "Cargo.toml",
        format!(
            "[workspace]\n[package]\nname = \"user\"\nedition = \"2024\"\n\
             [[bin]]\nname = \"user\"\npath = \"user.rs\"\n[dependencies]\n{}",
            String::from_iter(packages.iter().map(dependency))
        ),
    );
}

/// A module at the limits. `deep` counts the blocks that it does not jump out of, and `long` passes
/// a number through thousands of locals, blocks and calls. `wide` is as long as an interpreter's
/// loop, and calls itself.
fn large_module(depth: usize) -> String {
    let targets = String::from_iter((0..depth).map(|it| format!("{it} ")));
    let count = "end local.get 1 i32.const 1 i32.add local.set 1 ".repeat(depth - 1);
    let step =
        |n| format!("(local.set {} (block (result i32) (call $next (local.get {n}))))", n + 1);
    format!(
        r#"(module (table 5900 funcref) (memory 1)
        (func (export "deep") (param i32) (result i32) (local i32)
            {} local.get 0 br_table {targets} {count} end local.get 1)
        (func $next (param i32) (result i32) (i32.add (local.get 0) (i32.const 1)))
        (func (export "long") (param i32) (result i32) (local {}) {} (local.get 3000))
        (func $wide (export "wide") (param i32)
            (if (local.get 0) (then (call $wide (i32.sub (local.get 0) (i32.const 1))))) {})
        (func (export "grow_table") (result i32) (table.grow (ref.null func) (i32.const 1))))"#,
        "block ".repeat(depth),
        "i32 ".repeat(3000),
        String::from_iter((0..3000).map(step)),
        "(i32.store (i32.load (i32.const 0)) (i32.const 0))".repeat(200),
    )
}

#[test]
fn a_program_depends_on_them_in_both_profiles() {
    let folder = Folder::with_programs();
    folder.write("large.wat", large_module(500));
    folder.succeed(&format!("{EMIT} library.wat -o my-guest"));
    folder.succeed(&format!("{EMIT} large.wat -o large"));
    depend_on(&folder, &["my-guest", "large"]);
    assert_eq!(folder.succeed(CARGO_RUN), "done\n");
    assert_eq!(folder.succeed(&format!("{CARGO_RUN} --release --features my-guest/std")), "done\n");
}

#[test]
fn hostile_names_and_data_stay_text() {
    // Each name of a function, and that of its method.
    let mut names = Vec::from_iter(
        [
            ("a-b", "a_b_3"),
            ("a_b", "a_b"),
            ("a_b_2", "a_b_2"),
            ("fn", "r#fn"),
            ("self", "self_2"),
            ("Self", "Self_2"),
            ("", "__2"),
            ("1st", "_1st"),
            ("drop", "drop"),
            ("f0", "f0"),
        ]
        .map(|(name, method)| (name, method.to_owned())),
    );
    let plain = |name: &str| name.replace(|it: char| !it.is_ascii_alphanumeric(), "_");
    names.extend(HOSTILE.iter().map(|&name| (name, plain(name))));
    let (mut items, mut methods, mut checks) = (String::new(), String::new(), String::new());
    for (index, (name, method)) in names.iter().enumerate() {
        items += &format!("(func (export {0}) (import {0} {0}) (result i32))", quoted(name));
        methods += &format!("fn {method}(&mut self, _: &mut [u8]) -> Answer {{ Ok({index}) }}\n");
        checks += &format!("assert_eq!(guest.{method}(), Ok({index}));\n");
    }
    for index in 0..2000 {
        let method = if index == 0 { "same".into() } else { format!("same_{}", index + 1) };
        items += &format!(r#"(func $same{index} (import "{index}" "same") (result i32))"#);
        methods += &format!("fn {method}(&mut self, _: &mut [u8]) -> Answer {{ Ok({index}) }}\n");
    }

    let folder = Folder::new();
    let data = hostile_data();
    let module = format!(
        r#"(module {items} (export "new" (func $same1999)) (memory 1) (data (i32.const 0) {}))"#,
        quoted(&data)
    );
    folder.write("hostile.wat", module);
    folder.write(
        "user.rs",
        format!(
            "type Answer = Result<i32, hostile::Trap>;
            struct Host;
            impl hostile::Imports for Host {{ {methods} }}
            fn main() {{
                let mut buffer = vec![0; 1 << 16];
                let mut guest = hostile::Instance::new(&mut buffer, Host).unwrap();
                {checks}
                assert_eq!(guest.new_2(), Ok(1999));
                assert!(guest.memory().starts_with(&{data:?}));
            }}"
        ),
    );
    folder.succeed(&format!("{EMIT} hostile.wat -o hostile"));
    depend_on(&folder, &["hostile"]);
    folder.succeed(CARGO_RUN);
}

#[test]
fn the_directory_gives_the_name() {
    let folder = Folder::new();
    let names = [
        ("my-guest/", "my-guest"),
        ("a/b/My_Guest/.", "My_Guest"),
        ("type", "type"),
        ("7zip", "guest-7zip"),
        ("./-x", "guest--x"),
        ("core", "guest-core"),
        ("proc-macro", "guest-proc-macro"),
        ("self", "guest-self"),
        ("lua5.4\"\né", "lua5_4___"),
    ];
    folder.write("empty.wat", "(module)");
    for (directory, name) in names {
        folder.succeed(&format!("{EMIT} empty.wat -o {directory}"));
        let manifest = format!("--manifest-path {directory}/Cargo.toml");
        let about =
            folder.succeed(&format!("cargo metadata --format-version=1 --no-deps {manifest}"));
        let about: serde_json::Value = serde_json::from_str(&about).unwrap();
        assert_eq!(about["packages"][0]["name"], name);
    }
}

#[test]
fn only_an_earlier_package_is_replaced() {
    let folder = Folder::with_programs();
    folder.succeed(&format!("{EMIT} greet.wat -o data"));
    folder.succeed(&format!("{EMIT} library.wat -o data"));
    assert!(folder.read("data/src/lib.rs").contains("sqrt64"));
    assert_eq!(folder.read("data/greeting.txt"), "hello\n");

    for (own, other) in [("Cargo.toml", "src/lib.rs"), ("src/lib.rs", "Cargo.toml")] {
        fs::create_dir_all(folder.0.path().join("mine/src")).unwrap();
        folder.write(&format!("mine/{own}"), "precious");
        folder.fail(&format!("{EMIT} library.wat -o mine"), &format!("not replace mine/{own}"));
        assert_eq!(folder.read(&format!("mine/{own}")), "precious");
        assert!(!folder.has(&format!("mine/{other}")));
        fs::remove_dir_all(folder.0.path().join("mine")).unwrap();
    }
    folder.fail(&format!("{EMIT} library.wat -o data/greeting.txt"), "Not a directory");
    assert_eq!(folder.read("data/greeting.txt"), "hello\n");
}

#[test]
fn a_failure_leaves_nothing() {
    let folder = Folder::new();
    folder.write("deep.wat", large_module(501));
    folder.write("table.wat", "(module (table 10001 funcref) (func (drop (table.size))))");
    for (line, reason) in [
        (format!("{EMIT} deep.wat"), "nests more than 500 blocks"),
        (format!("{EMIT} table.wat"), "more than 10000 elements"),
        (format!("{EMIT} tools.wasm"), "it is a Linux guest"),
        (format!("{EMIT} greet.wat --backend rustc"), "leave out --backend"),
        (format!("{EMIT} greet.wat --target thumbv7em-none-eabi"), "leave out --target"),
        (format!("{EMIT} greet.wat --cpu baseline"), "and --cpu"),
        (format!("{EMIT} greet.wat --bounds trap"), "--bounds is only for"),
        // The manifest fits, and the source does not.
        (format!("prlimit --fsize=1000 {EMIT} greet.wat"), "cannot write new/guest/src/lib.rs"),
    ] {
        folder.fail(&format!("{line} -o new/guest"), reason);
        assert!(!folder.has("new"), "{line}");
    }
    folder.fail(&format!("{EMIT} greet.wat -o -"), "writes a directory");
}
