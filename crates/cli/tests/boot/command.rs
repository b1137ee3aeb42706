//! Streams, statuses, clocks, timeouts and refusals.

use std::io::Read;
use std::os::unix::process::CommandExt;
use std::time::SystemTime;

use rustix::process::{Pid, Signal, kill_process, kill_process_group};

use crate::puppet::{Arg::*, Puppet, number};
use crate::*;

const EFBIG: i32 = 22;
const EPIPE: i32 = 64;

/// Copies its input to its output.
const CAT: &str = "(loop $again
    (if (i32.eqz (local.tee $n (call $input (i32.const 64) (i32.const 200000)))) (then return))
    (drop (call $print (i32.const 1) (i32.const 64) (local.get $n)))
    (br $again))";

#[test]
fn the_kernel_is_small_and_hello_runs_in_16_mib() {
    let Some(folder) = Folder::new() else { return };
    assert!(fs::metadata(repository().join("crates/cli/unikernel.elf")).unwrap().len() < 1_500_000);
    let output = folder.output(BOOT, "--memory 16MiB hello.wat", b"");
    assert_eq!(texts(output), (Some(0), "from WASI\n".into(), String::new()));
}

#[test]
fn streams_are_apart_and_pass_any_bytes() {
    let Some(folder) = Folder::new() else { return };
    let both = r#"(drop (call $print (i32.const 2) (i32.const 16) (i32.const 5)))"#;
    folder.write(
        "cat.wat",
        module(r#"(data (i32.const 16) "\00\r\n\01\ff")"#, &format!("{both} {CAT}")),
    );
    let input = Random(1).bytes(3_000_000);
    let output = folder.output(BOOT, "cat.wat", &input);
    assert!(output.status.success() && output.stdout == input);
    assert_eq!(output.stderr, b"\0\r\n\x01\xff");
    for way in ["blocking-splice", "permits"] {
        assert!(folder.output(BOOT, &format!("scenarios.wasm cat {way}"), &input).stdout == input);
    }
}

#[test]
fn input_is_not_read_ahead_and_a_failed_write_gives_its_error() {
    let Some(folder) = Folder::new() else { return };
    let three = "(drop (call $print (i32.const 1) (i32.const 64) (call $input (i32.const 64) (i32.const 3))))";
    folder.write("three.wat", module("", three));
    assert_eq!(
        folder.shell(&format!("echo abcdef | ($T {BOOT} three.wat; printf -; cat)")),
        "abc-def\n"
    );

    let yes = "(loop (br_if 0 (i32.eqz (local.tee $n (call $print (i32.const 1) (i32.const 64) (i32.const 9999))))))";
    folder.write("yes.wat", module("", &format!("{yes} (call $exit (local.get $n))")));
    let mut yes = folder.spawn(BOOT, "yes.wat");
    yes.0.stdout.take().unwrap().read_exact(&mut [0; 100]).unwrap();
    assert_eq!(yes.code(), Some(EPIPE));
    assert_eq!(
        folder.shell(&format!("ulimit -f 4096; $T {BOOT} yes.wat > full || echo $?")),
        format!("{EFBIG}\n")
    );
}

#[test]
fn a_stream_is_what_it_is_on_the_host() {
    let Some(folder) = Folder::new() else { return };
    let terminals = |how| {
        let mut command = folder.command(how, "scenarios.wasm terminals");
        texts(command.stdin(fs::File::open("/dev/ptmx").unwrap()).output().unwrap()).1
    };
    assert_eq!([terminals(BOOT), terminals(RUN)], ["true false false\n"; 2]);
}

#[test]
fn statuses_arguments_and_variables_are_those_of_run() {
    let Some(folder) = Folder::new() else { return };
    for status in [1, 124, 200, 255, 256, -1] {
        folder.write("exit.wat", module("", &format!("(call $exit (i32.const {status}))")));
        assert_eq!(folder.same("exit.wat", "").0, Some(status & 0xff));
    }
    assert_eq!(folder.same("scenarios.wasm fail", "").0, Some(1));
    folder.write("vars", "A=from the file\nB=2\n");
    let line =
        "--argv0 named --env-file vars --env B=x=ö --env PATH scenarios.wasm environment  -x zwölf";
    assert!(folder.same(line, "").1.contains("zwölf"));
    folder.write("nothing.wat", r#"(module (func (export "_start")))"#);
    assert_eq!(folder.same("nothing.wat", "").0, Some(0));
    folder.write(
        "stub.wat",
        r#"(module (import "env" "f" (func)) (func (export "_start") (call 0)))"#,
    );
    assert_eq!(folder.same("--stub-unknown-imports stub.wat", "").0, Some(134));
}

#[test]
fn a_stored_snapshot_boots() {
    let Some(folder) = Folder::new() else { return };
    folder.shell("mkdir data && printf abcdef > data/file && tar -cf data.tar -C data .");
    for name in ["steps-1.wasm", "component-1.wasm"] {
        fs::copy(repository().join("tests/tests/snapshots").join(name), folder.0.path().join(name))
            .unwrap();
        let (_, printed, _) =
            folder.same(&format!("--tar data.tar::/data {name}"), "count\nread 3\nvars");
        assert_eq!(printed, "2\ncde\nA=b\n");
        folder.refuses(BOOT, name, "mount directories under the same names");
    }
}

#[test]
fn the_clocks_are_real_and_the_entropy_is_fresh() {
    let Some(folder) = Folder::new() else { return };
    assert_eq!(folder.same("scenarios.wasm clocks", "").0, Some(0));
    let [mut one, mut other] = [(); 2].map(|()| Puppet::new(&folder, BOOT, ""));
    let [first, second] = [&mut one, &mut other].map(|it| it.ok("random_get", &[Out(32), N(32)]));
    assert_ne!(first, second);

    let mut read = |clock| {
        Duration::from_nanos(number(&one.ok("clock_time_get", &[N(clock), N(0), Out(8)])[0]))
    };
    let now = || SystemTime::UNIX_EPOCH.elapsed().unwrap();
    let slack = Duration::from_millis(5);
    // Each reading of the guest's lies between two of ours, however slow this machine is.
    let (before, start, busy, started) = (now(), read(1), read(2), now());
    thread::sleep(Duration::from_millis(1200));
    let (ending, end, date, busy, after) = (now(), read(1), read(0), read(2) - busy, now());
    assert!((ending - started - slack..after - before + slack).contains(&(end - start)));
    assert!((before..after + slack).contains(&date));
    assert!(busy < end - start - Duration::from_secs(1), "it has not halted");
}

#[test]
fn a_timeout_stops_a_guest_that_computes_reads_or_writes() {
    let Some(folder) = Folder::new() else { return };
    let writes = "(loop (drop (call $print (i32.const 1) (i32.const 64) (i32.const 9999))) (br 0))";
    for body in ["(loop (br 0))", CAT, writes] {
        folder.write("stuck.wat", module("", body));
        let mut stuck = folder.spawn(BOOT, "--timeout 300ms stuck.wat");
        let (qemu, mut message) = (stuck.qemu(), String::new());
        assert_eq!(stuck.code(), Some(124));
        assert!(!qemu.exists());
        stuck.0.stderr.take().unwrap().read_to_string(&mut message).unwrap();
        assert_eq!(message, "thinwall: stuck.wat timed out\n");
    }
}

#[test]
fn qemu_and_the_command_end_together() {
    let Some(folder) = Folder::new() else { return };
    let running = || {
        let mut puppet = Puppet::new(&folder, BOOT, "");
        puppet.ok("sched_yield", &[]);
        (puppet.process.qemu(), puppet)
    };
    for signal in [Signal::INT, Signal::TERM, Signal::KILL] {
        let (qemu, mut puppet) = running();
        kill_process(Pid::from_child(&puppet.process.0), signal).unwrap();
        assert_eq!(puppet.process.code(), None);
        // A zombie has no command line.
        wait_until(|| fs::read(qemu.join("cmdline")).unwrap_or_default().is_empty());
    }
    let (qemu, mut puppet) = running();
    let id = qemu.file_name().unwrap().to_str().unwrap().parse().unwrap();
    kill_process(Pid::from_raw(id).unwrap(), Signal::KILL).unwrap();
    assert_eq!(puppet.process.code(), Some(125));
}

#[test]
fn what_cannot_run_is_refused_before_qemu_starts() {
    let Some(folder) = Folder::new() else { return };
    let refuses = |path: &str, line: &str, message: &str| {
        let (code, _, stderr) =
            texts(folder.command(BOOT, line).env("PATH", path).output().unwrap());
        assert!(code == Some(125) && stderr.contains(message), "{line}: {stderr}");
    };
    refuses("site", "hello.wat", "apt install qemu-system-x86");

    folder.shell(&format!(
        "mkdir bin; printf '#!/bin/sh\\necho no such machine; exit 1' > bin/{QEMU}; chmod +x bin/*"
    ));
    folder.write("large.wat", r#"(module (memory 1000) (func (export "_start")))"#);
    folder.write("reactor.wat", "(module)");
    folder.write("unknown.wat", r#"(module (import "env" "f" (func)) (func (export "_start")))"#);
    folder.write("shared.wat", r#"(module (memory 1 1 shared) (func (export "_start")))"#);
    for (line, message) in [
        ("hello.wat", "no such machine"),
        ("--memory 8MiB hello.wat", "raise --memory"),
        ("--memory 64MiB large.wat", "raise --memory"),
        ("tools.wasm", "it uses the Linux interface"),
        ("threaded.wasm", "it uses threads"),
        ("shared.wat", "it uses threads"),
        ("reactor.wat", "_start"),
        ("unknown.wat", "unknown import `env::f`"),
        ("--dir site hello.wat", "--overlay DIR::GUEST"),
        ("--max-archive-size 5 --overlay site::/ hello.wat", "cannot copy site"),
        ("--address 10.0.2.15/24 hello.wat", "--address"),
        ("--tar site.tar::/a --scratch 1MiB::/a/ hello.wat", "two mounts"),
        ("--tar hello.wat::/ hello.wat", "hello.wat"),
        ("--tcplisten [::1]:0 hello.wat", "no IPv6"),
        ("--net ::1 hello.wat", "no IPv6"),
    ] {
        refuses("bin", line, message);
    }
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    refuses("bin", &format!("--tcplisten {} hello.wat", taken.local_addr().unwrap()), "in use");
}

#[test]
fn qemu_is_suspended_with_the_command_and_survives_a_hangup_that_it_ignores() {
    let Some(folder) = Folder::new() else { return };
    folder.write("puppet.wat", puppet::source());
    let mut script = folder.script(&format!("trap '' HUP; exec $T {BOOT} puppet.wat"));
    let mut puppet = Puppet { process: Running(script.process_group(0).spawn().unwrap()) };
    puppet.ok("sched_yield", &[]);
    let (group, qemu) = (Pid::from_child(&puppet.process.0), puppet.process.qemu());
    kill_process_group(group, Signal::STOP).unwrap();
    wait_until(|| fs::read_to_string(qemu.join("status")).unwrap().contains("(stopped)"));
    [Signal::HUP, Signal::CONT].into_iter().for_each(|it| kill_process_group(group, it).unwrap());
    puppet.ok("sched_yield", &[]);
    assert_eq!(puppet.finish(), Some(0));
}
