//! Files that are not what they should be, or not saved as they should be.

mod folder;

use std::fs;
use std::process::Stdio;

use thinwall_tests::TOOLS;

use self::folder::Folder;

fn nested(opening: &str, depth: usize) -> Vec<u8> {
    format!(
        r#"(module (func (export "_start") {}{}))"#,
        opening.repeat(depth),
        " end".repeat(depth)
    )
    .into()
}

#[test]
fn a_bad_module_gets_a_short_error_with_its_name_and_the_cause() {
    let folder = Folder::new();
    let long_name =
        format!(r#"(module (import "{}" "" (func)) (func (export "_start")))"#, "x".repeat(90_000));
    let not_loaded: [(&[u8], &str); 15] = [
        (b"", "it is empty"),
        (b"\r\n", "it is empty"),
        (&TOOLS[..3], "cut off"),
        (&TOOLS[..3000], "cut off"),
        (b"\x7fELF\x02\x01\x01\0", "a native program"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n", "git lfs pull"),
        (b"\n<!DOCTYPE html>", "a web page"),
        (b"\x1f\x8b\x08", "gzip"),
        (b"\xff\xfe(\0m\0", "UTF-16"),
        (b"\0asm\r\0\x01\0\x01\x09", "cut off"),
        (&[b'('; 200_000], "expected"),
        (&nested(" block", 65_536), "more than 65535 blocks"),
        (&nested(" loop", 1_001), "more than 1000 loops"),
        (&"(memory 0)".repeat(33).into_bytes(), "more than 32 memories"),
        (b"(module (func (result i32)))", "type mismatch"),
    ];
    let not_started: [(&[u8], &str); 4] = [
        (br#"(module (import "env" "now" (func)) (func (export "_start")))"#, "env::now"),
        (long_name.as_bytes(), "unknown import"),
        (b"(module)", "`_start`"),
        (b"(component)", "`wasi:cli/run`"),
    ];
    let everything = ["run", "invoke", "inspect", "compile -o out", "bench --bounds trap"];
    for (cases, subcommands) in [(&not_loaded[..], &everything[..]), (&not_started, &["run"])] {
        for (bytes, cause) in cases {
            folder.write("bad.wasm", bytes);
            for subcommand in subcommands {
                let run = folder.run(&format!("thinwall {subcommand} bad.wasm"));
                let is_clear = run.stderr.contains("bad.wasm")
                    && run.stderr.contains(cause)
                    && run.stderr.len() < 700;
                assert!(
                    run.code == Some(125) && is_clear,
                    "{subcommand}, {cause}: {:?} {:.999}",
                    run.code,
                    run.stderr
                );
            }
        }
    }
}

#[test]
fn text_reads_the_same_as_windows_saves_it() {
    let folder = Folder::new();
    let save =
        |name, text: &str| folder.write(name, format!("\u{feff}{}", text.replace('\n', "\r\n")));
    save("guest.wat", &folder.read("greet.wat"));
    save(
        "policy.toml",
        "# Keeps the files.\n\nversion = 1  # the first\nerrno = 'EIO'\ndeny = [\n  'unlink',\n]\n\n",
    );
    save("variables", "# None matter.\n\nA=1\n");
    let run =
        folder.run("thinwall run --dir data --policy policy.toml --env-file variables guest.wat");
    assert_eq!(
        (run.code, &*run.stdout, &*run.stderr),
        (
            Some(29),
            "hello\n",
            "thinwall: guest.wat exited with status 29 (its policy refused unlinkat)\n"
        )
    );
}

#[test]
fn processes_share_the_cache() {
    let folder = Folder::new();
    let start = |_| {
        folder
            .command("thinwall run --linux tools.wasm cat data/greeting.txt")
            .stdout(Stdio::piped())
            .spawn()
            .unwrap()
    };
    for child in Vec::from_iter((0..6).map(start)) {
        assert_eq!(child.wait_with_output().unwrap().stdout, b"hello\n");
    }
    assert_eq!(fs::read_dir(folder.0.path().join("thinwall/code")).unwrap().count(), 1);
}

#[test]
fn a_limit_on_the_size_of_files_only_keeps_code_out_of_the_cache() {
    let folder = Folder::new();
    folder.write("empty.wat", r#"(module (func (export "_start")))"#);
    assert_eq!(folder.run("prlimit --fsize=1000 thinwall run empty.wat").code, Some(0));
    assert_eq!(fs::read_dir(folder.0.path().join("thinwall/code")).unwrap().count(), 0);
}
