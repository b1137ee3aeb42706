//! A guest that changes files step by step, and ways to watch it.

use std::io::{BufRead, BufReader};
use std::process::{Child, Stdio};

use thinwall_tests::can_run;

use crate::folder::{Folder, THINWALL};

/// A WASI guest that takes these steps, and traps if one fails. Paths are in its first mount, or
/// with `/out/` in front, among the outputs of `invoke`.
pub(crate) fn guest(steps: &str) -> String {
    let (mut data, mut code, mut next) = (String::new(), String::new(), 1024);
    let mut text = |text: &str| {
        data += &format!(r#"(data (i32.const {next}) "{text}")"#);
        next += 256;
        format!("(i32.const {}) (i32.const {})", next - 256, text.len())
    };
    for step in steps.split(';') {
        let words = Vec::from_iter(step.split_whitespace());
        let path = words.get(1).copied().unwrap_or_default();
        let (root, path) = path
            .strip_prefix("/out/")
            .map_or(("(i32.const 3)", path), |path| ("(global.get $out)", path));
        let (path, other) = (text(path), text(words.get(2).copied().unwrap_or_default()));
        code += &match words[0] {
            "rm" => format!("(call $check (call $unlink {root} {path}))"),
            "mkdir" => format!("(call $check (call $mkdir {root} {path}))"),
            "mv" => format!("(call $check (call $rename {root} {path} {root} {other}))"),
            "ln" => format!("(call $check (call $symlink {other} {root} {path}))"),
            "forge" => format!("(call $check (call $put (call $create {root} {path}) {}))", text("forged")),
            "fill" => format!(
                "(local.set $fd (call $create {root} {path}))
                (loop (br_if 0 (i32.eqz (call $put (local.get $fd) (i32.const 0) (i32.const 4096)))))"
            ),
            "ls" => "(call $check (call $list (i32.const 3) (i32.const 32768) (i32.const 4096) (i64.const 0) (i32.const 0)))
                (call $check (call $put (i32.const 2) (i32.const 32768) (i32.load (i32.const 0))))".into(),
            "spin" => "(i32.store8 (i32.const 16) (i32.const 10))
                (call $check (call $put (i32.const 1) (i32.const 16) (i32.const 1))) (loop (br 0))".into(),
            other => panic!("{other}"),
        };
    }
    let import = |(name, own, params): (&str, &str, &str)| {
        let params = params.replace('i', " i32").replace('I', " i64");
        format!(
            r#"(import "wasi_snapshot_preview1" "{name}" (func ${own} (param{params}) (result i32)))"#
        )
    };
    let imports = [
        ("path_unlink_file", "unlink", "iii"),
        ("path_create_directory", "mkdir", "iii"),
        ("path_rename", "rename", "iiiiii"),
        ("path_symlink", "symlink", "iiiii"),
        ("path_open", "open", "iiiiiIIii"),
        ("fd_write", "write", "iiii"),
        ("fd_readdir", "list", "iiiIi"),
    ];
    format!(
        r#"(module {} (memory (export "memory") 1) {data}
        ;; After one mount and `/in`.
        (global $out i32 (i32.const 5))
        (func $check (param i32) (if (local.get 0) (then unreachable)))
        (func $create (param i32 i32 i32) (result i32)
            (call $check (call $open (local.get 0) (i32.const 1) (local.get 1) (local.get 2)
                (i32.const 9) (i64.const 64) (i64.const 0) (i32.const 0) (i32.const 0)))
            (i32.load (i32.const 0)))
        (func $put (param i32 i32 i32) (result i32)
            (i32.store (i32.const 8) (local.get 1))
            (i32.store (i32.const 12) (local.get 2))
            (call $write (local.get 0) (i32.const 8) (i32.const 1) (i32.const 0)))
        (func (export "_start") (local $fd i32) {code}))"#,
        imports.map(import).concat()
    )
}

impl Folder {
    /// Runs a script in a mount namespace of its own, and returns what it says on standard error.
    pub(crate) fn with_mounts(&self, script: &str) -> Option<String> {
        let may_mount = self.command("unshare -rm true").status().is_ok_and(|it| it.success());
        can_run(may_mount, "user namespaces").then(|| {
            self.write(
                "script",
                format!("set -e\nthinwall() {{ '{THINWALL}' \"$@\"; }}\n{script}"),
            );
            let run = self.run("unshare -rm sh script");
            assert_eq!(run.code, Some(0), "{script}\n{}", run.stderr);
            run.stderr
        })
    }

    /// Returns once the guest has reached its step `spin`.
    pub(crate) fn start(&self, line: &str) -> Child {
        let mut command = self.command(line);
        let mut child =
            command.env("TMPDIR", self.at("tmp")).stdout(Stdio::piped()).spawn().unwrap();
        let said = BufReader::new(child.stdout.take().unwrap()).read_line(&mut String::new());
        assert_eq!(said.unwrap(), 1);
        child
    }
}
