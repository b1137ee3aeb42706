//! Layers, mounts and reports on the command line.

mod folder;

use std::io::{BufRead, BufReader, Write};
use std::os::unix::process::ExitStatusExt;
use std::process::Stdio;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use thinwall_tests::has_program;

use self::folder::Folder;

impl Folder {
    fn profile(&self) -> Value {
        serde_json::from_str(&self.read("p.json")).unwrap()
    }
}

/// The errors of WASI, with which `greet.wat` exits.
const EBUSY: i32 = 10;
const EIO: i32 = 29;
const ENOSYS: i32 = 52;
const EPERM: i32 = 63;
const EROFS: i32 = 69;

#[test]
fn each_option_applies_to_a_wasi_guest() {
    let folder = Folder::new();
    folder.write("policy.toml", "version = 1\nerrno = 'ENOSYS'\ndeny = ['unlink']");
    assert_eq!(folder.run("tar -cf data.tar -C data .").code, Some(0));
    let cases = [
        ("--tar data.tar::/", "hello\n", EROFS),
        ("--dir data --deny rmdir,@network", "hello\n", EPERM),
        ("--dir data --policy policy.toml", "hello\n", ENOSYS),
        ("--dir data --layer loud.wasm", "HELLO\n", EBUSY),
        ("--dir data --fault read:error=EIO --fault-seed 7", "", EIO),
    ];
    for (options, printed, code) in cases {
        let run = folder.run(&format!("thinwall run {options} greet.wat"));
        let said = format!(
            "thinwall: greet.wat exited with status {code} (its policy refused unlinkat)\n"
        );
        let said = if [EPERM, ENOSYS].contains(&code) { &said } else { "" };
        assert_eq!(
            (run.code, &*run.stdout, &*run.stderr),
            (Some(code), printed, said),
            "{options}"
        );
    }
}

#[test]
fn each_option_applies_to_a_linux_guest_with_a_report_and_without() {
    let folder = Folder::new();
    assert_eq!(folder.run("tar -cf data.tar -C data .").code, Some(0));
    let cases = [
        ("--tar data.tar::/in", "/in/greeting.txt greet.wat", "hello\n", "ENOENT"),
        ("--ro-dir data --layer loud.wasm", "data/greeting.txt greet.wat", "HELLO\n", "ENOENT"),
        ("--deny open", "greet.wat", "", "(its policy refused openat)"),
        (
            "--net 127.0.0.1:1 --trace=close --trace-times",
            "data/greeting.txt",
            "hello\n",
            "close(3) = 0 <0.",
        ),
    ];
    for (options, files, printed, complaint) in cases {
        for report in ["", " --profile p.json"] {
            let run = folder
                .run(&format!("thinwall run --linux {options}{report} tools.wasm cat {files}"));
            assert_eq!(run.stdout, printed, "{options}{report}");
            assert!(
                run.stderr.contains(complaint)
                    && run.stderr.lines().count() == 1 + usize::from(printed.is_empty()),
                "{}",
                run.stderr
            );
        }
    }
}

#[test]
fn a_written_policy_allows_the_same_run_and_no_other() {
    let folder = Folder::new();
    let run =
        |options, args| folder.run(&format!("thinwall run --linux {options} tools.wasm {args}"));
    assert_eq!(run("--write-policy cat.toml", "cat data/greeting.txt").stdout, "hello\n");
    assert_eq!(run("--policy cat.toml", "cat data/greeting.txt").stdout, "hello\n");
    assert!(run("--policy cat.toml", "hello").stderr.contains("EPERM"));

    run("--deny open --write-policy refused.toml", "cat data/greeting.txt");
    assert!(
        folder.read("cat.toml").contains("openat")
            && !folder.read("refused.toml").contains("openat")
    );
}

#[test]
fn a_bad_option_is_status_125_and_costs_no_file() {
    let folder = Folder::new();
    folder.write("bad.toml", "version = 1\n\ndeny = ['raed']");
    folder.write("p.json", "kept");
    let cases = [
        ("--policy bad.toml", "bad.toml: line 3: there is no syscall \"raed\""),
        ("--policy missing.toml", "cannot read missing.toml"),
        ("--tar bad.toml::/", "bad.toml: it is not a tar archive"),
        ("--tar data.tar", "ARCHIVE::GUEST"),
        ("--layer greet.wat", "greet.wat"),
        ("--net http://localhost", "a host's name"),
        ("--scratch /tmp", "SIZE::GUEST"),
        ("--scratch much::/tmp", "much"),
        ("--overlay missing::/", "cannot read missing"),
        ("--dir data::/a --scratch 1M::/a/", "two mounts are at /a"),
        ("--deny network", "@network"),
        ("--trace=wirte", "wirte"),
        ("--fault write", ":error=NAME"),
        ("--profile p.txt", ".json or .html"),
        ("--profile p.json", "two reports"),
        ("--profile missing/p.html", "missing/p.html"),
        ("--policy bad.toml --write-policy bad.toml", "bad.toml"),
        ("--tar bad.toml::/ --write-policy bad.toml", "another input"),
    ];
    for (options, cause) in cases {
        let run = folder.run(&format!("thinwall run --profile p.json {options} greet.wat"));
        assert!(run.code == Some(125) && run.stderr.contains(cause), "{options}: {}", run.stderr);
        assert_eq!(folder.read("p.json"), "kept");
    }
    assert!(folder.read("bad.toml").contains("raed"));
}

#[test]
fn the_profile_counts_what_strace_does() {
    if !has_program("strace") {
        return;
    }
    let folder = Folder::new();
    folder.write("big", vec![b'x'; 100 << 14]);
    // The host makes these syscalls too, but not with these arguments.
    let runs = [
        ("--dir data chatter.wat", &[("write", "all is well")][..]),
        ("--linux tools.wasm cat big", &[("write", "\"xxxx"), ("read", ", 16384)")]),
    ];
    for (guest, calls) in runs {
        let run = folder.run(&format!("strace -f -o log thinwall run --profile p.json {guest}"));
        assert_eq!(run.code, Some(0), "{}", run.stderr);
        let (log, profile) = (folder.read("log"), folder.profile());
        for &(name, mark) in calls {
            let is_it = |line: &&str| {
                line.contains(mark)
                    && [format!(" {name}("), format!(" {name} resumed")]
                        .iter()
                        .any(|it| line.contains(it))
            };
            let count = log.lines().filter(is_it).count();
            assert!(count >= 100 && profile["syscalls"][name]["count"] == count, "{name}: {count}");
        }
    }
}

#[test]
fn a_guest_that_is_interrupted_or_times_out_still_leaves_its_profile() {
    let folder = Folder::new();
    let start = |options: &str| {
        let line = format!("setsid thinwall run --linux --profile p.json {options} tools.wasm cat");
        let mut child =
            folder.command(&line).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let mut input = child.stdin.take().unwrap();
        input.write_all(b"line\n").unwrap();
        BufReader::new(child.stdout.take().unwrap()).read_line(&mut String::new()).unwrap();
        (child, input)
    };
    let (mut child, _input) = start("--profile p.html");
    kill_process(Pid::from_child(&child), Signal::TERM).unwrap();
    assert_eq!(child.wait().unwrap().signal(), Some(Signal::TERM.as_raw()));
    assert_eq!(folder.profile()["syscalls"]["read"]["bytes"], 5);
    assert!(folder.read("p.html").contains("tools.wasm cat"));

    folder.write("p.json", "");
    let (mut child, _input) = start("--timeout 2s");
    assert_eq!(child.wait().unwrap().code(), Some(124));
    assert_eq!(folder.profile()["syscalls"]["read"]["bytes"], 5);
}

#[test]
fn a_report_does_not_undo_nohup() {
    let folder = Folder::new();
    let line = "setsid nohup thinwall run --linux --profile p.json tools.wasm cat";
    let mut child =
        folder.command(line).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    child.stdin.as_ref().unwrap().write_all(b"line\n").unwrap();
    BufReader::new(child.stdout.as_mut().unwrap()).read_line(&mut String::new()).unwrap();
    // Of two pending signals, the lower arrives first.
    kill_process(Pid::from_child(&child), Signal::HUP).unwrap();
    kill_process(Pid::from_child(&child), Signal::TERM).unwrap();
    let _input = child.stdin.take();
    assert_eq!(child.wait().unwrap().signal(), Some(Signal::TERM.as_raw()));
}
