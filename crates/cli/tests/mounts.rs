//! The options that give a guest files, and what else confines it.

mod folder;
mod steps;

use std::fs;

use rustix::process::{Pid, Signal, kill_process};
use thinwall_tests::{has_program, shell};

use self::folder::Folder;
use self::steps::guest;

#[test]
fn each_kind_of_archive_is_mounted_within_a_limit_that_can_be_raised() {
    let folder = Folder::new();
    folder.write("data/zeros", vec![0; 3 << 20]);
    let makers = [
        ("tar", "a.tar", "tar -cf a.tar data"),
        ("gzip", "a.tgz", "tar -czf a.tgz data"),
        ("zstd", "a.tar.zst", "tar --zstd -cf a.tar.zst data"),
        ("zip", "a.zip", "zip -qr a.zip data"),
    ];
    for (_, archive, maker) in makers.into_iter().filter(|it| has_program(it.0)) {
        assert_eq!(folder.run(maker).code, Some(0));
        let cat = |size| {
            let options = format!("--linux --tar {archive}::/a --max-archive-size {size}");
            folder.run(&format!("thinwall run {options} tools.wasm cat /a/data/greeting.txt"))
        };
        let refused = cat("2MiB");
        assert!(
            refused.code == Some(125) && refused.stderr.contains("--max-archive-size"),
            "{}",
            refused.stderr
        );
        assert_eq!(cat("4MiB").stdout, "hello\n");
    }
}

#[test]
fn an_overlay_and_a_scratch_take_changes_and_leave_nothing() {
    let folder = Folder::new();
    fs::create_dir(folder.at("tmp")).unwrap();
    assert_eq!(folder.run("tar -cf data.tar -C data .").code, Some(0));
    folder
        .write("changes.wat", guest("rm greeting.txt; forge logs/added; mv logs/added moved; ls"));
    folder.write("makes.wat", guest("forge added; mv added moved; ls"));
    for subcommand in ["run", "invoke"] {
        for rest in [
            "--overlay data.tar::/data changes.wat",
            "--overlay data::/data changes.wat",
            "--scratch 1MiB::/data makes.wat",
        ] {
            let mut command = folder.command(&format!("thinwall {subcommand} {rest}"));
            let output = command.env("TMPDIR", folder.at("tmp")).output().unwrap();
            let listing = String::from_utf8_lossy(&output.stderr);
            assert!(
                output.status.success() && listing.contains("moved") && !listing.contains("greet"),
                "{subcommand} {rest}: {listing}"
            );
            assert!(folder.list("tmp").is_empty() && folder.list("data/logs").is_empty());
            assert_eq!(folder.list("data"), ["greeting.txt", "logs"]);
        }
    }
}

#[test]
fn an_interrupt_leaves_nothing_of_a_scratch() {
    let folder = Folder::new();
    fs::create_dir(folder.at("tmp")).unwrap();
    folder.write("g.wat", guest("forge added; spin"));
    let mut child =
        folder.start("env --default-signal setsid thinwall run --scratch 1MiB::/tmp g.wat");
    assert_eq!(folder.list("tmp").len(), 1);
    kill_process(Pid::from_child(&child), Signal::TERM).unwrap();
    assert!(!child.wait().unwrap().success() && folder.list("tmp").is_empty());
}

#[test]
fn a_guest_that_fails_in_a_full_scratch_is_told_why() {
    let folder = Folder::new();
    folder.write("g.wat", guest("fill big; forge more"));
    for option in ["--scratch 64KiB::/tmp", "--max-overlay-size 64KiB --overlay data::/tmp"] {
        let run = folder.run(&format!("thinwall run {option} g.wat"));
        assert!(run.code == Some(134) && run.stderr.contains("scratch"), "{}", run.stderr);
    }
}

#[test]
fn no_guest_can_plant_code_in_the_cache() {
    let folder = Folder::new();
    let attempts = [
        "mkdir thinwall; mkdir thinwall/code; forge thinwall/code/planted",
        "forge thinwall/code/planted",
        "mkdir thinwall/toolchain",
        "mv thinwall old",
        "mkdir new; mv new thinwall",
    ];
    // At first there is no cache.
    for options in ["--no-cache --dir .", "--dir .", "--no-cache --dir ."] {
        folder.write("g.wat", guest("forge allowed"));
        assert_eq!(folder.run(&format!("thinwall run {options} g.wat")).code, Some(0));
        for attempt in attempts {
            folder.write("g.wat", guest(attempt));
            let run = folder.run(&format!("thinwall run {options} g.wat"));
            assert_eq!(run.code, Some(134), "{options}: {attempt}");
            assert!(!folder.at("thinwall/code/planted").exists());
            let _ = fs::remove_dir(folder.at("new"));
        }
    }
}

#[test]
fn a_native_program_is_refused_with_the_reason_where_it_could_reach_the_cache() {
    let folder = Folder::new();
    folder.write("g.wat", shell("echo native"));
    let run =
        |writable| folder.run(&format!("thinwall run --linux --ro-dir / --dir {writable} g.wat"));
    assert_eq!(run("data").stdout, "native\n");
    let refused = run(".");
    assert!(refused.stdout.is_empty() && refused.stderr.contains("cache"), "{}", refused.stderr);
}

#[test]
fn a_guest_finds_the_hosts_that_net_names_and_no_others() {
    let folder = Folder::new();
    folder.write("hosts", "127.0.0.7 database\n127.0.0.8 other\n");
    // Prints the address that `sock_getaddrinfo` finds for `database`.
    folder.write(
        "g.wat",
        r#"(module
        (import "wasi_snapshot_preview1" "sock_getaddrinfo"
            (func $find (param i32 i32 i32 i32 i32 i32 i32 i32) (result i32)))
        (import "wasi_snapshot_preview1" "fd_write" (func $write (param i32 i32 i32 i32) (result i32)))
        (memory (export "memory") 1)
        (data (i32.const 0) "database")
        ;; The list, its entry, and that entry's address, whose data is at 128.
        (data (i32.const 32) "\24") (data (i32.const 48) "\50") (data (i32.const 84) "\0e\00\00\00\80")
        (data (i32.const 96) "\82\00\00\00\04")
        (func (export "_start")
            (drop (call $find (i32.const 0) (i32.const 8) (i32.const 0) (i32.const 0)
                (i32.const 256) (i32.const 32) (i32.const 1) (i32.const 16)))
            (drop (call $write (i32.const 1) (i32.const 96) (i32.const 1) (i32.const 16)))))"#,
    );
    let script = "mount --bind hosts /etc/hosts
        thinwall run --net database:5432 g.wat >wasi
        thinwall run --net other:5432 g.wat >unnamed
        thinwall run --linux --dir data --net Database:5432 tools.wasm cat /etc/hosts >linux";
    if folder.with_mounts(script).is_some() {
        assert_eq!([folder.read("wasi"), folder.read("unnamed")], ["\x7f\0\0\x07", "\0\0\0\0"]);
        assert_eq!(
            folder.read("linux"),
            "127.0.0.7 database\n127.0.0.1 localhost\n::1 localhost\n"
        );
    }
}

#[test]
fn without_procfs_a_directory_works_and_an_archive_is_refused() {
    let script = "tar -cf data.tar -C data .; mount -t tmpfs none /proc
        thinwall run --linux --dir data::/data tools.wasm cat /data/greeting.txt >&2
        ! thinwall run --tar data.tar::/data greet.wat";
    if let Some(said) = Folder::new().with_mounts(script) {
        assert!(said.starts_with("hello\n") && said.contains("/data needs /proc"), "{said}");
    }
}
