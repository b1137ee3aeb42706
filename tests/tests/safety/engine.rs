//! Guests that spend their time where no signal can stop them: in the engine, in an import, or
//! in Linux. What these tests measure is how far a guest has come, not how long it has taken.

use std::io::{Read, Seek};
use std::os::unix::fs::FileExt;
use std::thread;
use std::time::Duration;

use rustix::process::{Resource, Rlimit, setrlimit};
use thinwall::{Command, Error, Host, Instance, KillHandle, Limit, Stdio};
use thinwall_tests::alone;

use crate::guests::{Kind, RUNTIME};

const SOON: Duration = Duration::from_millis(20);

fn command(fields: &str) -> Command {
    RUNTIME.load_bytes(format!("(module {fields})")).unwrap().command()
}

/// A guest whose import `$kill` kills it, and whose `run` must then not reach address 0.
fn assert_stopped_by(fields: &str, code: &str) {
    let mut command = command(&format!(
        r#"(import "host" "kill" (func $kill)) (memory (export "memory") 1) {fields}
        (func (export "run") (local $local i32) {code} (i32.store8 (i32.const 0) (i32.const 1)))"#
    ));
    command.host_fn("host", "kill", |host: &mut Host<'_, Option<KillHandle>>| {
        host.state().as_ref().unwrap().kill();
        Ok(())
    });
    let mut instance = command.instantiate_with(None::<KillHandle>).unwrap();
    *instance.state_mut() = Some(instance.kill_handle());
    assert!(matches!(instance.call::<(), ()>("run", ()), Err(Error::Ended(_))), "{code}");
    assert_eq!(instance.read(0, 1).unwrap(), [0], "{code}");
}

#[test]
fn a_stopped_guest_does_not_come_back_from_an_import_however_it_has_called_it() {
    assert_stopped_by("", "(call $kill)");
    assert_stopped_by("(table funcref (elem $kill))", "(call_indirect (i32.const 0))");
    assert_stopped_by("(func $tail (return_call $kill))", "(call $tail)");
    let typed = "(type $void (func))";
    assert_stopped_by(
        &format!("{typed} (elem declare func $kill)"),
        "(call_ref $void (ref.func $kill))",
    );
    assert_stopped_by(
        &format!("{typed} (global $it (ref $void) (ref.func $kill))"),
        "(call_ref $void (global.get $it))",
    );
}

#[test]
fn a_loop_of_slow_imports_times_out() {
    let mut command = command(
        r#"(import "host" "nap" (func $nap)) (func (export "_start") (loop (call $nap) (br 0)))"#,
    );
    command.host_fn("host", "nap", |_: &mut Host<'_>| {
        thread::sleep(SOON / 4);
        Ok(())
    });
    assert!(command.timeout(SOON).status().unwrap().timed_out());
}

/// With the heap full, each allocation on the way back up collects, and walks the whole stack.
#[test]
fn a_recursion_that_collects_at_every_return_times_out() {
    let mut command = command(
        r#"(type $small (struct (field i64))) (type $bytes (array i8)) (memory 16)
        (global $ballast (mut (ref null $bytes)) (ref.null $bytes))
        (func $descend (param $left i32)
            (if (local.get $left) (then (call $descend (i32.sub (local.get $left) (i32.const 1)))))
            (drop (struct.new_default $small)))
        (func (export "_start")
            (global.set $ballast (array.new_default $bytes (i32.const 1048480)))
            (call $descend (i32.const 200000)))"#,
    );
    let status = command.max_memory(1 << 20).max_cpu(SOON * 25).status().unwrap();
    assert!(status.timed_out() && status.usage().hit(Limit::Cpu), "{status}");
}

/// 2 GiB of memory, of which `run` sets the last byte last.
fn stopped_in(code: &str) -> Instance {
    let fields = format!(r#"(memory (export "memory") 32768) (func (export "run") {code})"#);
    let mut instance = command(&fields).max_cpu(SOON / 4).instantiate().unwrap();
    instance.write(u32::MAX / 2, &[7]).unwrap();
    assert!(matches!(instance.call::<(), ()>("run", ()), Err(Error::Ended(it)) if it.timed_out()));
    instance
}

#[test]
fn a_large_bulk_instruction_is_stopped_half_way() {
    let mut filled =
        stopped_in("(memory.fill (i32.const 0) (i32.const 1) (i32.const 0x8000_0000))");
    assert_eq!([0, u32::MAX / 2].map(|at| filled.read(at, 1).unwrap()[0]), [1, 7]);
    let mut copied =
        stopped_in("(memory.copy (i32.const 0) (i32.const 1) (i32.const 0x7fff_ffff))");
    assert_eq!(copied.read(u32::MAX / 2 - 1, 1).unwrap(), [0]);
}

#[test]
fn the_gc_heap_is_small_enough_to_collect_in_time_unless_there_is_no_deadline() {
    let array = r#"(type $bytes (array i8))
        (func (export "_start") (drop (array.new_default $bytes (i32.const 100_000_000))))"#;
    let table = r#"(table 1 funcref) (func (export "_start")
        (if (i32.lt_s (table.grow (ref.null func) (i32.const 10_000_000)) (i32.const 0)) (then unreachable)))"#;
    for command in [array, table].map(command) {
        assert!(command.status().unwrap().success());
        for limit in [Command::timeout, Command::max_cpu] {
            let mut command = command.clone();
            let status = limit(&mut command, SOON * 3000).status().unwrap();
            assert!(status.trap().is_some(), "{status}");
            assert_eq!(Vec::from_iter(status.usage().limits_hit()), [Limit::GcHeap]);
            assert!(command.max_gc_heap(256 << 20).status().unwrap().success());
        }
    }
}

const PWRITEV: &str = r#"(import "wali" "SYS_pwritev" (func $pwritev (param i32 i32 i32 i64 i64) (result i64)))
    (import "wali" "SYS_preadv" (func $preadv (param i32 i32 i32 i64 i64) (result i64)))
    (memory (export "memory") 800)
    ;; 1,024 iovecs from address 1024 on, for `len` bytes each, `step` apart from 65536 on.
    (func $iovecs (param $len i32) (param $step i32) (result i32 i32) (local $n i32)
        (loop (i32.store offset=1024 (i32.shl (local.get $n) (i32.const 3))
                (i32.add (i32.const 65536) (i32.mul (local.get $n) (local.get $step))))
            (i32.store offset=1028 (i32.shl (local.get $n) (i32.const 3)) (local.get $len))
            (br_if 0 (i32.lt_u (local.tee $n (i32.add (local.get $n) (i32.const 1))) (i32.const 1024))))
        (i32.const 1024) (i32.const 1024))"#;

#[test]
fn a_large_write_to_a_file_is_stopped_half_way() {
    let gibibyte =
        "(drop (call $pwritev (i32.const 1) (call $iovecs (i32.const 0x10_0000) (i32.const 0))
        (i64.const 0) (i64.const 0)))";
    let memory = r#"(memory (export "memory") 16384)"#;
    let plain = "(drop (call $write (i32.const 0) (i32.const 0x4000_0000)))";
    for mut command in [Kind::THREAD.command(PWRITEV, gibibyte), Kind::Wasi.command(memory, plain)]
    {
        let file = tempfile::tempfile().unwrap();
        let status = command.stdout(file.try_clone().unwrap()).max_cpu(SOON).status().unwrap();
        assert!(status.timed_out(), "{status}");
        assert!((1..1 << 30).contains(&file.metadata().unwrap().len()));
    }
}

#[test]
fn a_large_transfer_is_never_shortened() {
    const LEN: usize = 1024 * 20_011;
    let noise = Vec::from_iter((0..LEN + 5).map(|at| (at % 251).to_le_bytes()[0]));
    let check = |call: &str, result: usize| {
        format!("(if (i32.ne ({call}) (i32.const {result})) (then (call $exit (i32.const 1))))")
    };
    let iovecs = "(call $iovecs (i32.const 20011) (i32.const 40000))";
    let vectored = [("preadv (i32.const 0)", 5), ("pwritev (i32.const 1)", 3)].map(|(call, at)| {
        check(&format!("i32.wrap_i64 (call ${call} {iovecs} (i64.const {at}) (i64.const 0))"), LEN)
    });
    // The file ends in the third piece of the read.
    let plain = check("call $read (i32.const 256) (i32.const 40_000_000)", LEN + 5)
        + &check(&format!("call $write (i32.const 256) (i32.const {})", LEN + 5), LEN + 5);
    let memory = r#"(memory (export "memory") 800)"#;
    for (mut command, expected, position) in [
        (Kind::THREAD.command(PWRITEV, &vectored.concat()), &[&[0; 3], &noise[5..]].concat(), 0),
        (Kind::THREAD.command(memory, &plain), &noise, LEN + 5),
        (Kind::Wasi.command(memory, &plain), &noise, LEN + 5),
    ] {
        let [input, mut output] = [(); 2].map(|()| tempfile::tempfile().unwrap());
        input.write_all_at(&noise, 0).unwrap();
        let status = command.stdin(input).stdout(output.try_clone().unwrap()).status().unwrap();
        assert!(status.success(), "{status}");
        assert_eq!(output.stream_position().unwrap(), position as u64);
        let mut written = Vec::new();
        output.rewind().and_then(|()| output.read_to_end(&mut written)).unwrap();
        assert!(written == *expected);
    }
}

#[test]
fn a_large_write_ends_at_the_limit_on_file_size_without_a_signal() {
    alone(|| {
        let main = "(call $exit (i32.shr_u (call $write (i32.const 0) (i32.const 0x200_0000)) (i32.const 20)))";
        let mut command = Kind::THREAD.command(r#"(memory (export "memory") 800)"#, main);
        setrlimit(Resource::Fsize, Rlimit { current: Some(16 << 20), maximum: None }).unwrap();
        let status = command.stdout(tempfile::tempfile().unwrap()).status().unwrap();
        assert_eq!(status.code(), Some(16), "{status}");
    });
}

#[test]
fn a_large_write_to_a_capture_is_stopped_half_way() {
    let memory = r#"(memory (export "memory") 16384)"#;
    let mut command =
        Kind::Wasi.command(memory, "(drop (call $write (i32.const 0) (i32.const 0x4000_0000)))");
    let output =
        command.stdin(Stdio::null()).max_output(usize::MAX).max_cpu(SOON).output().unwrap();
    assert!(output.status.timed_out() && output.stdout.len() < 1 << 30, "{}", output.status);
}
