//! The files that the command writes, against guests, full disks and interrupts.

mod folder;
mod steps;

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::os::unix::process::ExitStatusExt;
use std::process::Stdio;

use rustix::process::{Pid, Signal, kill_process};
use thinwall_tests::{can_run, pure_function};

use self::folder::Folder;
use self::steps::guest;

impl Folder {
    /// Runs a command that must fail for want of room. `disk` is then a copy of a small disk, which
    /// had the same files at first and `free` pages to spare.
    fn on_a_full_disk(&self, free: usize, line: &str) -> Option<()> {
        let errors = self.with_mounts(&format!(
            "mv disk before; mkdir disk; mount -t tmpfs -o nr_blocks=$(($(ls before | wc -l) + {free})) none disk
            cp before/* disk; status=0; {line} >/dev/null || status=$?; test $status = 125
            cp -r disk after; umount disk; rm -r disk before; mv after disk"
        ))?;
        assert!(errors.contains("No space left"), "{line}: {errors}");
        Some(())
    }
}

#[test]
fn a_guest_cannot_forge_or_redirect_a_report() {
    let attempts = [
        "forge logs/p.toml; forge logs/p.json",
        "rm logs/p.toml; forge logs/p.toml",
        "rm logs/p.toml; ln logs/p.toml ../../outside/p.toml",
        "rm logs/p.toml; mkdir logs/p.toml; forge logs/p.toml/inner; mkdir logs/p.json",
        "mv logs old",
        "mv logs old; forge logs",
        "mv logs old; mkdir logs; forge logs/p.toml",
        "mv logs old; mkdir fake; forge fake/p.toml; ln logs fake",
        "mv logs old; ln logs ../outside",
        "rm link; ln link ../outside",
        "rm link; mkdir link; forge link/p.json",
    ];
    for steps in attempts {
        let folder = Folder::new();
        fs::create_dir(folder.at("outside")).unwrap();
        symlink("logs", folder.at("data/link")).unwrap();
        folder.write("data/logs/p.toml", "earlier");
        folder.write("g.wat", guest(steps));
        let run = folder.run(
            "thinwall run --dir data --write-policy data/logs/p.toml --profile data/link/p.json g.wat",
        );
        assert_eq!(run.code, Some(0), "{steps}: {}", run.stderr);
        assert!(folder.read("data/logs/p.toml").contains("version = 1"), "{steps}");
        assert!(folder.read("data/link/p.json").contains("wall_ns"), "{steps}");
        assert!(folder.list("outside").is_empty(), "{steps}");
    }
}

#[test]
fn a_guest_finds_no_draft_in_its_mount() {
    let folder = Folder::new();
    folder.write("g.wat", guest("ls"));
    let line = "thinwall run --dir data/logs --profile data/logs/p.json g.wat";
    // Each of `.` and `..` has a header of 24 bytes.
    assert_eq!(folder.command(line).output().unwrap().stderr.len(), 2 * 24 + 3);
    assert_eq!(folder.list("data/logs"), ["p.json"]);
}

#[test]
fn a_guest_cannot_redirect_the_results_of_invoke_or_bench() {
    let folder = Folder::new();
    fs::create_dir(folder.at("outside")).unwrap();
    folder.write("g.wat", guest("forge /out/s/item; mv logs old; ln logs ../outside"));
    let run = folder.run("thinwall invoke --dir data --output s=data/logs g.wat");
    assert_eq!(run.code, Some(0), "{}", run.stderr);
    assert_eq!(folder.list("data/logs"), ["item"]);

    folder.write("g.wat", guest("mv logs older; ln logs ../outside"));
    let once = "--bounds trap --compiles 1 --warmup 0 --iterations 1 --turn 0s";
    let run = folder.run(&format!("thinwall bench {once} --dir data --csv data/logs/r.csv g.wat"));
    assert_eq!(run.code, Some(0), "{}", run.stderr);
    assert_eq!(folder.list("data/logs"), ["r.csv"]);
    assert!(folder.list("outside").is_empty());
}

#[test]
fn a_full_disk_leaves_every_earlier_file_as_it_was() {
    let folder = Folder::new();
    folder.write("echo.wat", pure_function("", "(call $echo)"));
    folder.write("empty.wat", r#"(module (func (export "_start")))"#);
    folder.write("a", "new");
    folder.write("b", vec![b'x'; 200_000]);
    let names = ["a", "b", "p.html", "p.json"];
    fs::create_dir(folder.at("disk")).unwrap();
    names.iter().for_each(|name| folder.write(&format!("disk/{name}"), "earlier"));
    // In each, the first of two files would fit.
    for (free, line) in [
        (0, "thinwall compile tools.wasm -o disk/a"),
        (1, "thinwall run --profile disk/p.json --profile disk/p.html empty.wat"),
        (1, "thinwall bench --bounds trap --iterations 1 --csv disk/a --svg disk/b empty.wat"),
        (1, "thinwall invoke --input s=a --input s=b --output s=disk echo.wat"),
    ] {
        let Some(()) = folder.on_a_full_disk(free, line) else { return };
        assert_eq!(folder.list("disk"), names, "{line}");
        assert_eq!(
            names.map(|name| folder.read(&format!("disk/{name}"))),
            ["earlier"; 4],
            "{line}"
        );
    }

    folder.write("g.wat", guest("forge p.json; fill hog"));
    folder.on_a_full_disk(1, "thinwall run --dir disk --profile disk/p.json g.wat");
    assert!(!folder.at("disk/p.json").exists());
}

#[test]
fn a_limit_on_the_size_of_files_leaves_the_earlier_file() {
    let folder = Folder::new();
    folder.write("data/logs/out", "earlier");
    let run = folder.run("prlimit --fsize=4096 thinwall compile tools.wasm -o data/logs/out");
    assert!(run.code == Some(125) && run.stderr.contains("ulimit -f"), "{}", run.stderr);
    assert_eq!(folder.list("data/logs"), ["out"]);
    assert_eq!(folder.read("data/logs/out"), "earlier");
}

#[test]
fn invoke_takes_back_its_outputs_if_one_cannot_be_put_in_place() {
    let folder = Folder::new();
    folder.write("echo.wat", pure_function("", "(call $echo)"));
    ["a", "b", "c"].iter().for_each(|name| folder.write(name, "new"));
    ["data/logs/a", "data/logs/c"].iter().for_each(|name| folder.write(name, "earlier"));
    let Some(errors) = folder.with_mounts(
        "mount --bind data/greeting.txt data/logs/c
        ! thinwall invoke --input s=a --input s=b --input s=c --output s=data/logs echo.wat",
    ) else {
        return;
    };
    assert!(errors.contains("cannot write data/logs/c"), "{errors}");
    assert_eq!(folder.list("data/logs"), ["a", "c"]);
    assert_eq!(folder.read("data/logs/a"), "earlier");
}

#[test]
fn a_result_follows_the_users_link_keeps_its_mode_and_reaches_any_kind_of_file() {
    let folder = Folder::new();
    folder.write("empty.wat", r#"(module (func (export "_start")))"#);
    folder.write("data/p.toml", "earlier");
    fs::set_permissions(folder.at("data/p.toml"), Permissions::from_mode(0o660)).unwrap();
    symlink("data/p.toml", folder.at("link")).unwrap();
    assert_eq!(folder.run("thinwall run --write-policy link empty.wat").code, Some(0));
    let policy = folder.read("data/p.toml");
    assert!(policy.contains("version = 1") && folder.at("link").is_symlink());
    assert_eq!(folder.at("link").metadata().unwrap().permissions().mode() & 0o777, 0o660);

    let line = "thinwall run --write-policy /dev/stdout empty.wat";
    assert_eq!(folder.run(line).stdout, policy);
    let held = tempfile::NamedTempFile::new().unwrap();
    folder.command(line).stdout(held.reopen().unwrap()).status().unwrap();
    assert_eq!(std::io::read_to_string(held.as_file()).unwrap(), policy);

    folder.write("mounted", "long ".repeat(1000));
    let script = "mount --bind mounted data/p.toml; thinwall run --write-policy link empty.wat";
    if folder.with_mounts(script).is_some() {
        assert_eq!(folder.read("mounted"), policy);
    }
}

#[test]
fn an_interrupt_leaves_nothing_of_invokes_scratch() {
    let folder = Folder::new();
    fs::create_dir(folder.at("tmp")).unwrap();
    folder.write("g.wat", guest("forge /out/s/item; spin"));
    let invoke = "thinwall invoke --timeout 4m --dir data --output s=data/logs g.wat";
    for signal in [Signal::INT, Signal::TERM, Signal::HUP] {
        let mut child = folder.start(&format!("env --default-signal setsid {invoke}"));
        assert_eq!(folder.list("tmp").len(), 1);
        kill_process(Pid::from_child(&child), signal).unwrap();
        assert_eq!(child.wait().unwrap().signal(), Some(signal.as_raw()));
        assert!(folder.list("tmp").is_empty() && folder.list("data/logs").is_empty());
    }

    let mut child = folder.start(&format!("nohup setsid {invoke}"));
    for signal in [Signal::HUP, Signal::TERM] {
        kill_process(Pid::from_child(&child), signal).unwrap();
    }
    assert_eq!(child.wait().unwrap().signal(), Some(Signal::TERM.as_raw()));
}

#[test]
fn a_guest_cannot_forge_a_report_by_moving_the_working_directory() {
    let folder = Folder::new();
    folder.write("g.wat", guest("mv logs old; mkdir logs; forge logs/p.toml"));
    let mut command = folder.command("thinwall run --dir .. --write-policy p.toml ../../g.wat");
    assert!(command.current_dir(folder.at("data/logs")).output().unwrap().status.success());
    assert!(folder.read("data/logs/p.toml").contains("version = 1"));
}

#[test]
fn a_directory_that_has_been_closed_is_opened_again() {
    let folder = Folder::new();
    folder.write("g.wat", thinwall_tests::shell("echo forged > data/p.json; chmod 555 data"));
    assert_eq!(folder.run("thinwall run --linux --profile data/p.json g.wat").code, Some(0));
    assert!(folder.read("data/p.json").contains("wall_ns"));
    assert_eq!(folder.at("data").metadata().unwrap().permissions().mode() & 0o777, 0o755);
}

#[test]
fn a_report_to_standard_output_by_its_path_keeps_what_is_there() {
    let folder = Folder::new();
    folder.write("g.wat", guest("ls"));
    folder.write("log", "earlier\n");
    let log = fs::File::options().append(true).open(folder.at("log")).unwrap();
    let mut command = folder.command("thinwall run --dir data --write-policy /dev/stdout g.wat");
    assert!(command.stdout(log).stderr(Stdio::null()).status().unwrap().success());
    assert!(folder.read("log").starts_with("earlier\n") && folder.read("log").contains("version"));
}

#[test]
fn as_process_1_every_subcommand_ends_on_sigterm() {
    let folder = Folder::new();
    let may_unshare = folder.command("unshare -rpf true").status().is_ok_and(|it| it.success());
    if !can_run(may_unshare, "user namespaces") {
        return;
    }
    fs::create_dir(folder.at("tmp")).unwrap();
    // It says that it has begun by making a file.
    folder.write("g.wat", guest("forge begun; spin"));
    folder.write(
        "linux.wat",
        r#"(module (import "wali" "SYS_open" (func $open (param i32 i32 i32) (result i64)))
        (memory (export "memory") 1) (data (i32.const 8) "data/begun")
        (func (export "_start") (drop (call $open (i32.const 8) (i32.const 64) (i32.const 420))) (loop (br 0))))"#,
    );
    let subcommands = ["run", "run --profile p.json", "invoke", "bench --bounds trap"];
    let lines = subcommands.map(|it| format!("{it} --dir data g.wat"));
    for line in lines.iter().map(|it| &**it).chain(["run --linux linux.wat"]) {
        let line = format!("unshare -rpf --kill-child thinwall {line}");
        let mut command = folder.command(&line);
        let mut child =
            command.env("TMPDIR", folder.at("tmp")).stdout(Stdio::null()).spawn().unwrap();
        while fs::remove_file(folder.at("data/begun")).is_err() {
            assert_eq!(child.try_wait().unwrap(), None, "{line}");
            std::thread::sleep(std::time::Duration::from_millis(10));
        }
        let first = fs::read_to_string(format!("/proc/{0}/task/{0}/children", child.id())).unwrap();
        kill_process(Pid::from_raw(first.trim().parse().unwrap()).unwrap(), Signal::TERM).unwrap();
        assert_eq!(child.wait().unwrap().code(), Some(128 + 15), "{line}");
        assert!(folder.list("tmp").is_empty());
    }
}
