//! Traces: filters, times, events, threads and children.

use std::io::{self, Write};
use std::sync::Mutex;
use std::time::Duration;
use std::{fmt, thread};

use thinwall::layers::Trace;
use thinwall::{Isolation, Syscall};
use thinwall_tests::{Recorder, alone, command};
use tracing::field::Field;
use tracing::{Event, Metadata, Subscriber, span};

use crate::actors::KINDS;
use crate::remote::{self, Remote};
use crate::tree::folder;

#[test]
fn only_the_chosen_calls_and_outcomes_are_traced() {
    for kind in KINDS {
        let (folder, all, failures) =
            (folder(&["file = text"]), Recorder::default(), Recorder::default());
        let mut guest = kind.start_in(&folder, |it| {
            it.layer(Trace::new(all.clone()).only("read,mkdir").with_times())
                .layer(Trace::new(failures.clone()).only_failures())
        });
        guest.cat("file").and(guest.mkdir("new")).and(guest.unlink("missing")).unwrap_err();
        guest.finish();

        let text = all.text();
        let names: Vec<_> = text.lines().map(|line| line.split_once('(').unwrap().0).collect();
        assert_eq!(names, ["read", "read", "mkdirat"]);
        assert!(text.contains(r#", "text", 32768) = 4 <"#), "{text}");
        for (_, time) in text.lines().map(|line| line.rsplit_once(" <").unwrap()) {
            time.trim_end_matches('>').parse::<f64>().unwrap();
        }
        let text = failures.text();
        assert!(
            text.starts_with("unlinkat(") && text.ends_with("ENOENT (No such file or directory)\n"),
            "{text}"
        );
        assert_eq!(text.lines().count(), 1);
    }
}

#[test]
fn lines_of_other_threads_and_of_children_carry_their_ids() {
    let log = Recorder::default();
    let mut guest = Remote::start(
        remote::command(Isolation::Process).layer(Trace::new(log.clone()).only("gettid")),
    );
    let mut ids = vec![guest.call(Syscall::gettid, &[]).unwrap()];
    guest.in_thread(|guest| ids.extend(guest.call(Syscall::gettid, &[])));
    guest.in_child(|guest| ids.extend(guest.call(Syscall::gettid, &[])));
    guest.finish();
    let [first, thread, child] = ids[..] else { panic!("{ids:?}") };
    assert_eq!(
        log.text(),
        format!(
            "gettid() = {first}\n[pid {thread}] gettid() = {thread}\n[pid {child}] gettid() = {child}\n"
        )
    );
}

#[test]
fn a_child_does_not_inherit_the_lock_of_a_thread_that_is_printing() {
    /// Keeps the lock nearly all the time.
    struct Slow;

    impl Write for Slow {
        fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
            thread::sleep(Duration::from_millis(2));
            Ok(bytes.len())
        }

        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }

    let Some(output) = thinwall_tests::rerun_alone() else {
        let mut command = command(
            r#"(module (import "wali" "__wasm_thread_spawn" (func $spawn (param i32 i32)))
            (import "wali" "SYS_getuid" (func $call)) (import "wali" "SYS_fork" (func $fork (result i32)))
            (import "wali" "SYS_wait4" (func $wait (param i32))) (import "wali" "SYS_exit_group" (func $exit (param i32)))
            (import "wali" "SYS_nanosleep" (func $sleep (param i32)))
            (memory (export "memory") 1 1 shared) (table 1 funcref) (elem (i32.const 0) $thread)
            (func $thread (param i32 i32) (loop (call $call) (br 0)))
            (func (export "_start") (local $n i32) (call $spawn (i32.const 0) (i32.const 0))
                (i32.store (i32.const 24) (i32.const 5_000_000))
                (loop (call $sleep (i32.const 16))
                    (if (i32.eqz (call $fork)) (then (call $call) (call $exit (i32.const 0))))
                    (call $wait (i32.const -1))
                    (br_if 0 (i32.ne (local.tee $n (i32.add (local.get $n) (i32.const 1))) (i32.const 20))))
                (call $exit (i32.const 42))))"#,
        );
        command
            .linux(Isolation::Process)
            .timeout(Duration::from_secs(30))
            .layer(Trace::new(Slow).only("getuid"));
        panic!("{}", command.exec());
    };
    assert_eq!(output.status.code(), Some(42), "{}", String::from_utf8_lossy(&output.stderr));
}

static EVENTS: Mutex<Vec<String>> = Mutex::new(Vec::new());

struct Collector;

impl Subscriber for Collector {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.target() == "thinwall::syscall"
    }

    fn event(&self, event: &Event<'_>) {
        let mut fields = Vec::new();
        event.record(&mut |field: &Field, value: &dyn fmt::Debug| {
            fields.push(format!("{field}={value:?}"))
        });
        EVENTS.lock().unwrap().push(fields.join(" "));
    }

    fn new_span(&self, _: &span::Attributes<'_>) -> span::Id {
        span::Id::from_u64(1)
    }

    fn record(&self, _: &span::Id, _: &span::Record<'_>) {}
    fn record_follows_from(&self, _: &span::Id, _: &span::Id) {}
    fn enter(&self, _: &span::Id) {}
    fn exit(&self, _: &span::Id) {}
}

#[test]
fn events_reach_the_hosts_subscriber_from_any_guest() {
    alone(|| {
        tracing::subscriber::set_global_default(Collector).unwrap();
        for kind in KINDS {
            let folder = folder(&["file = text"]);
            let mut guest = kind.start_in(&folder, |it| it.layer(Trace::events().only("lseek")));
            let file = guest.open("file").unwrap();
            guest.seek(file, 3).unwrap();
            guest.finish();
            let [event] = &std::mem::take(&mut *EVENTS.lock().unwrap())[..] else { panic!() };
            assert!(event.starts_with(r#"syscall="lseek" args=""#), "{event}");
            assert!(
                event.contains(r#", 3, SEEK_SET" result="3" thread="#)
                    && event.contains(" time_ns="),
                "{event}"
            );
        }
    });
}
