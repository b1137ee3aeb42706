//! The profiler.

use std::time::Duration;

use thinwall::layers::{Fault, Faults, Profile, Profiler};
use thinwall::{Isolation, Runtime, Stdio, Syscall};

use crate::actors::{KINDS, Kind};
use crate::guest::{MEMORY, command};
use crate::remote::{self, Remote};
use crate::tree::folder;

const MILLI: Duration = Duration::from_millis(1);

fn busy(kind: Kind) -> Profile {
    let folder = folder(&["a/", "a/file = "]);
    let slow = Faults::seeded(0).with(Fault::delay("write", 20 * MILLI).after(197));
    let mut guest = kind.start_in(&folder, |it| it.layer(Profiler::new()).layer(slow));
    let file = guest.create("file").unwrap();
    for _ in 0..200 {
        guest.write(file, &[b"Hello, world!"]).and(guest.stat("a/file", true)).unwrap();
        guest.unlink("missing").unwrap_err();
    }
    let (layers, usage) = guest.finish();
    layers.get::<Profiler>().unwrap().profile("busy", usage)
}

#[test]
fn calls_bytes_errors_and_findings_are_those_of_the_run() {
    for kind in KINDS {
        let profile = busy(kind);
        let [write, unlink] = ["write", "unlinkat"].map(|name| profile.syscalls[name]);
        assert_eq!(
            (write.count, write.bytes, write.errors, unlink.count, unlink.errors),
            (200, 2600, 0, 200, 200)
        );
        // Three calls in 200 were held up, by a layer and not by Linux.
        assert!(
            write.p50 <= write.p90 && write.p99 >= 18 * MILLI && write.max >= write.p99,
            "{write:?}"
        );
        assert!(write.total - write.kernel >= 59 * MILLI && profile.time.interface >= 59 * MILLI);

        let mut findings: Vec<_> = profile
            .findings
            .iter()
            .filter_map(|it| Some((&*it.kind, it.call.as_deref()?)))
            .collect();
        if kind == Kind::Wasi {
            let [write, stat] = ["fd_write", "path_filestat_get"].map(|name| profile.wasi[name]);
            assert_eq!(
                (write.count, write.bytes, write.syscalls, stat.syscalls),
                (200, 2600, Some(200), Some(600))
            );
            assert_eq!(profile.wasi["path_unlink_file"].errors, 200);
            findings.remove(
                findings
                    .iter()
                    .position(|it| *it == ("several-syscalls", "path_filestat_get"))
                    .unwrap(),
            );
        }
        assert_eq!(findings, [("tiny-writes", "write"), ("failing-calls", "unlinkat")]);
    }
}

#[test]
fn a_run_that_times_out_in_a_call_has_all_its_time_accounted_for() {
    let mut command = command(&format!(
        r#"{MEMORY} (func (export "_start") (i64.store (i32.const 24) (i64.const 3600_000_000_000))
            (drop (call $poll_oneoff (i32.const 0) (i32.const 64) (i32.const 1) (i32.const 128))))"#
    ));
    command.layer(Profiler::new()).timeout(300 * MILLI).stdin(Stdio::null());
    for output in [command.output(), command.spawn().unwrap().wait_with_output()] {
        let Profile { time, wasi, startup, .. } = output.unwrap().profile("sleeper").unwrap();
        assert_eq!(time.guest + time.wasi + time.interface + time.kernel, time.wall);
        assert!(
            time.kernel > time.wall / 2 && wasi["poll_oneoff"].kernel == time.kernel,
            "{time:?}"
        );
        assert!(
            !time.wasi.is_zero() && !startup.compile.is_zero() && !startup.instantiate.is_zero()
        );
    }
}

#[test]
fn what_the_first_profile_has_to_compile_does_not_count_towards_a_timeout() {
    let is_left_out = |_| {
        let guest = r#"(module (import "wasi_snapshot_preview1" "sched_yield" (func (result i32)))
            (memory (export "memory") 1) (func (export "_start")))"#;
        let mut command = Runtime::new().unwrap().load_bytes(guest).unwrap().command();
        let output = command.layer(Profiler::new()).timeout(60_000 * MILLI).output().unwrap();
        let Profile { time, startup, .. } = output.profile("empty").unwrap();
        time.wall < startup.instantiate / 2
    };
    // A busy machine can hold up any one run.
    assert!((0..5).any(is_left_out));
}

#[test]
fn threads_and_children_count_even_if_they_are_killed() {
    let mut guest = Remote::start(remote::command(Isolation::Process).layer(Profiler::new()));
    guest.in_thread(|guest| _ = guest.call(Syscall::getuid, &[]));
    guest.in_child(|guest| _ = guest.call(Syscall::getuid, &[]));
    let own = guest.call(Syscall::getpid, &[]).unwrap();
    guest.call(Syscall::kill, &[&own, &9]).unwrap_err();
    let syscalls = guest.finish().profile("").unwrap().syscalls;
    assert_eq!(["getuid", "fork", "kill"].map(|name| syscalls[name].count), [2, 1, 1]);
}

#[test]
fn json_has_the_documented_keys_and_a_stored_profile_opens_whole() {
    let profile = busy(Kind::Wasi);
    let json: serde_json::Value = serde_json::from_str(&profile.to_json()).unwrap();
    assert_eq!(
        (&json["wasi"]["fd_write"]["count"], &json["syscalls"]["write"]["bytes"]),
        (&200.into(), &2600.into())
    );
    assert_eq!(Profile::from_json(&profile.to_json()).unwrap(), profile);

    let stored = include_str!("profile-1.json");
    assert_eq!(Profile::from_json(stored).unwrap().to_json(), stored);
    let error = Profile::from_json(r#"{"version": 2}"#).unwrap_err();
    assert!(error.to_string().contains("version 2"));
}

#[test]
fn the_page_needs_nothing_else_and_keeps_any_text_as_text() {
    let attack = "</title><script>alert(1)</script>\u{202e}\"'&";
    let mut profile = Profile::from_json(include_str!("profile-1.json")).unwrap();
    profile.program = attack.into();
    profile.findings[0].message = attack.into();
    profile.wasi.insert(attack.into(), profile.wasi["fd_write"]);
    let page = profile.to_html();
    assert_eq!((page.matches("<svg").count(), page.matches("&#60;script&#62;").count()), (4, 4));
    for absent in ["<script", "src=", "href=", "url(", "\u{202e}"] {
        assert!(!page.contains(absent), "{absent}");
    }
}
