//! Signals that the host sends. Those that a guest sends itself are the oracle's.

use std::io::Read;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use thinwall::kernel::Kernel;
use thinwall::{Call, Child, Errno, Isolation, Layer, Next, Stdio, Syscall, SyscallSet};
use thinwall_tests::{Stage, alone, command};

/// A real-time signal, of which Linux queues every one.
const QUEUED: i32 = 40;

/// Starts a guest that answers each signal with a byte, and exits after `count` of them.
/// Meanwhile it computes without a call, and traps if its locals fall out of step.
fn busy(isolation: Isolation, count: usize) -> Child {
    let module = format!(
        r#"(module
        (import "wali" "SYS_rt_sigaction" (func $action (param i32 i32 i32 i32)))
        (import "wali" "SYS_write" (func $write (param i32 i32 i32)))
        (memory (export "memory") 1) (data (i32.const 64) "\02")
        (table 3 funcref) (elem (i32.const 2) $handler)
        (func $answer (call $write (i32.const 1) (i32.const 0) (i32.const 1)))
        (func $handler (param i32)
            (i32.store (i32.const 8) (i32.add (i32.load (i32.const 8)) (i32.const 1)))
            (call $answer))
        (func (export "_start") (local $n i64) (local $triple i64) (local $float f64)
            (call $action (i32.const {QUEUED}) (i32.const 64) (i32.const 0) (i32.const 8))
            (call $answer)
            (loop (local.set $n (i64.add (local.get $n) (i64.const 1)))
                (local.set $triple (i64.add (local.get $triple) (i64.const 3)))
                (local.set $float (f64.add (local.get $float) (f64.const 1)))
                (br_if 0 (i32.lt_u (i32.load (i32.const 8)) (i32.const {count}))))
            (if (i32.or (i64.ne (local.get $triple) (i64.mul (local.get $n) (i64.const 3)))
                    (f64.ne (local.get $float) (f64.convert_i64_u (local.get $n))))
                (then unreachable))))"#
    );
    let mut command = command(module);
    command.linux(isolation).stdout(Stdio::piped()).timeout(Duration::from_secs(60));
    let mut child = command.spawn().unwrap();
    answers(&mut child, 1);
    child
}

fn answers(child: &mut Child, count: usize) {
    child.stdout.as_mut().unwrap().read_exact(&mut vec![0; count]).unwrap();
}

/// The guest exits by itself, and has answered no more than was read.
fn finish(child: Child) {
    let output = child.wait_with_output().unwrap();
    assert!(output.status.success(), "the guest {}", output.status);
    assert_eq!(output.stdout.len(), 0);
}

#[test]
fn a_busy_guest_handles_each_of_100_000_signals() {
    alone(|| {
        for isolation in [Isolation::Thread, Isolation::Process] {
            let mut child = busy(isolation, 100_000);
            // Bursts, so that signals also arrive during a handler.
            for _ in 0..1000 {
                (0..100).for_each(|_| child.signal(QUEUED).unwrap());
                answers(&mut child, 100);
            }
            finish(child);
        }
    });
}

#[test]
fn two_guests_in_one_process_have_their_own_signals() {
    alone(|| {
        let [mut first, mut second] = [2, 1].map(|count| busy(Isolation::Thread, count));
        first.signal(QUEUED).unwrap();
        answers(&mut first, 1);
        first.signal(libc::SIGTERM).unwrap();
        assert_eq!(first.wait().unwrap().signal(), Some(libc::SIGTERM));

        assert!(second.try_wait().unwrap().is_none());
        second.signal(QUEUED).unwrap();
        answers(&mut second, 1);
        finish(second);
    });
}

#[test]
fn a_signal_that_cannot_be_sent_is_an_error() {
    alone(|| {
        let child = busy(Isolation::Thread, 1);
        let error = |signal| child.signal(signal).unwrap_err().raw_os_error();
        assert_eq!([65, -1, libc::SIGSTOP].map(error), [22, 22, libc::ENOSYS].map(Some));
        child.kill();
    });
}

#[test]
fn a_guest_can_have_only_so_many_signals_and_signalfds() {
    alone(|| {
        Stage::usual().run(&Kernel::builder(), |guest| {
            let all = guest.put(&[255; 8]);
            guest.call(Syscall::rt_sigprocmask, &[libc::SIG_BLOCK.into(), all, 0, 8]).unwrap();
            let own = guest.call(Syscall::gettid, &[]).unwrap();
            let mut until_refused = |syscall, args: &[i64]| {
                (0..20_000).find_map(|count| Some((count, guest.call(syscall, args).err()?)))
            };
            assert_eq!(until_refused(Syscall::signalfd, &[-1, all, 8]), Some((16, Errno::EMFILE)));
            assert_eq!(until_refused(Syscall::kill, &[0, 40]), Some((1 << 14, Errno::EAGAIN)));
            // A thread's queue draws on the same room, but can always hold one of a kind.
            assert_eq!(until_refused(Syscall::tkill, &[own, 40]), Some((1, Errno::EAGAIN)));
        });
    });
}

#[test]
fn the_handler_1_ignores_a_signal_in_rust_and_is_a_function_elsewhere() {
    // It exits with 77 from slot 1, or else with the write's errno plus the handler read back.
    let module = |producers: &str| {
        format!(
            r#"(module {producers}
            (import "wali" "SYS_rt_sigaction" (func $action (param i32 i32 i32 i32)))
            (import "wali" "SYS_write" (func $write (param i32 i32 i32) (result i32)))
            (import "wali" "SYS_exit_group" (func $exit (param i32)))
            (memory (export "memory") 1) (data (i32.const 64) "\01")
            (table 2 funcref) (elem (i32.const 1) $first)
            (func $first (param i32) (call $exit (i32.const 77)))
            (func (export "_start")
                (call $action (i32.const 13) (i32.const 64) (i32.const 0) (i32.const 8))
                (call $action (i32.const 13) (i32.const 0) (i32.const 512) (i32.const 8))
                (call $exit (i32.sub (i32.load (i32.const 512))
                    (call $write (i32.const 1) (i32.const 0) (i32.const 1))))))"#
        )
    };
    let cases = [
        (r#"(@producers (language "Rust" ""))"#, libc::EPIPE + 1),
        (
            r#"(@producers (processed-by "clang" "19") (processed-by "rustc" "1.95"))"#,
            libc::EPIPE + 1,
        ),
        (r#"(@producers (language "C11" ""))"#, 77),
    ];
    // A child of another test could hold the pipe's reading end.
    alone(|| {
        for (producers, code) in cases {
            for isolation in [Isolation::Thread, Isolation::Process] {
                let (_, writer) = std::io::pipe().unwrap();
                let status = command(module(producers)).linux(isolation).stdout(writer).status();
                assert_eq!(status.unwrap().code(), Some(code), "{producers} {isolation:?}");
            }
        }
    });
}

#[test]
fn no_thread_takes_a_signal_that_has_interrupted_anothers_wait() {
    /// Holds the sleeper in its call until the other thread has exited, or has ended the guest.
    struct Interleave;

    impl Layer for Interleave {
        type State = [AtomicBool; 2];

        fn syscalls(&self) -> SyscallSet {
            [Syscall::clock_nanosleep, Syscall::kill, Syscall::exit].into()
        }

        fn call(
            &self,
            state: &Self::State,
            call: &mut Call<'_>,
            next: Next<'_>,
        ) -> Result<i64, Errno> {
            let [is_sleeping, has_exited] = state;
            let awaited = match call.syscall() {
                Syscall::kill => is_sleeping,
                Syscall::exit => return next.run(call).inspect(|_| has_exited.store(true, SeqCst)),
                _ => {
                    is_sleeping.store(true, SeqCst);
                    has_exited
                }
            };
            while !awaited.load(SeqCst) {
                call.sleep(Duration::from_millis(1))?;
            }
            next.run(call)
        }
    }

    // The second thread starts with all signals blocked, sends one, and then unblocks it.
    // The handler exits with 1 on that thread, and with 0 on the sleeper.
    let mut command = command(
        r#"(module (import "wali" "__wasm_thread_spawn" (func $spawn (param i32 i32)))
        (import "wali" "SYS_rt_sigaction" (func $action (param i32 i32 i32 i32)))
        (import "wali" "SYS_rt_sigprocmask" (func $mask (param i32 i32 i32 i32)))
        (import "wali" "SYS_kill" (func $kill (param i32 i32)))
        (import "wali" "SYS_exit" (func $exit_thread (param i32)))
        (import "wali" "SYS_nanosleep" (func $sleep (param i32 i32) (result i32)))
        (import "wali" "SYS_exit_group" (func $exit (param i32)))
        (memory (export "memory") 1 1 shared) (table 3 funcref) (elem (i32.const 1) $thread $handler)
        (global $is_second (mut i32) (i32.const 0))
        (func $handler (param i32)
            (call $exit (global.get $is_second)))
        (func $thread (param i32 i32)
            (global.set $is_second (i32.const 1))
            (call $kill (i32.const 0) (i32.const 10))
            (call $mask (i32.const 2) (i32.const 8) (i32.const 0) (i32.const 8))
            (call $exit_thread (i32.const 0)))
        (func (export "_start")
            (i32.store (i32.const 16) (i32.const 60)) (i32.store (i32.const 64) (i32.const 2))
            (call $action (i32.const 10) (i32.const 64) (i32.const 0) (i32.const 8))
            (call $spawn (i32.const 1) (i32.const 0))
            (drop (call $sleep (i32.const 16) (i32.const 0)))
            unreachable))"#,
    );
    assert_eq!(command.layer(Interleave).status().unwrap().code(), Some(0));
}

#[test]
fn a_signal_goes_past_a_thread_that_is_in_an_atomic_wait() {
    // The second thread unblocks all signals, and sleeps. Once the first has had ample time to
    // start waiting, a timer raises the signal, whose handler exits.
    let module = r#"(module (import "wali" "__wasm_thread_spawn" (func $spawn (param i32 i32)))
        (import "wali" "SYS_rt_sigaction" (func $action (param i32 i32 i32 i32)))
        (import "wali" "SYS_rt_sigprocmask" (func $mask (param i32 i32 i32 i32)))
        (import "wali" "SYS_alarm" (func $alarm (param i32))) (import "wali" "SYS_pause" (func $pause))
        (import "wali" "SYS_exit_group" (func $exit (param i32)))
        (memory (export "memory") 1 1 shared) (table 3 funcref) (elem (i32.const 1) $thread $exit)
        (func $thread (param i32 i32)
            (call $mask (i32.const 2) (i32.const 8) (i32.const 0) (i32.const 8))
            (call $alarm (i32.const 1))
            (loop (call $pause) (br 0)))
        (func (export "_start") (i32.store (i32.const 64) (i32.const 2))
            (call $action (i32.const 14) (i32.const 64) (i32.const 0) (i32.const 8))
            (call $spawn (i32.const 1) (i32.const 0))
            (drop (memory.atomic.wait32 (i32.const 0) (i32.const 0) (i64.const -1)))))"#;
    for isolation in [Isolation::Thread, Isolation::Process] {
        let status = command(module).linux(isolation).timeout(Duration::from_secs(60)).status();
        assert_eq!(status.unwrap().code(), Some(libc::SIGALRM), "{isolation:?}");
    }
}

/// musl has a thread wait for signal 32 from a timer, and sends threads 33 and 34.
#[test]
fn the_signals_of_a_c_library_reach_their_thread() {
    const GUEST: &str = r#"(module
        (import "wali" "__wasm_thread_spawn" (func $spawn (param i32 i32) (result i32)))
        (import "wali" "SYS_rt_sigaction" (func $action (param i32 i32 i32 i32)))
        (import "wali" "SYS_rt_sigprocmask" (func $mask (param i32 i32 i32 i32)))
        (import "wali" "SYS_rt_sigtimedwait" (func $wait (param i32 i32 i32 i32) (result i32)))
        (import "wali" "SYS_timer_create" (func $create (param i32 i32 i32)))
        (import "wali" "SYS_timer_settime" (func $settime (param i32 i32 i32 i32)))
        (import "wali" "SYS_tkill" (func $tkill (param i32 i32)))
        (import "wali" "SYS_pause" (func $pause))
        (import "wali" "SYS_exit_group" (func $exit (param i32)))
        (memory (export "memory") 1 1 shared) (table 4 funcref) (elem (i32.const 2) $add $thread)
        (func $add (param i32) (drop (i32.atomic.rmw.add (i32.const 0) (local.get 0))))
        (func $until (param i32) (loop (br_if 0 (i32.lt_s (i32.atomic.load (i32.const 0)) (local.get 0)))))
        (func $thread (param i32 i32)
            (i32.store (i32.const 8) (i32.const 0x80000000))
            (call $mask (i32.const 2) (i32.const 8) (i32.const 0) (i32.const 8))
            (call $add (i32.const 1))
            (call $add (call $wait (i32.const 8) (i32.const 0) (i32.const 0) (i32.const 8)))
            (loop (call $pause) (br 0)))
        (func (export "_start") (local $id i32)
            (i32.store (i32.const 64) (i32.const 2))
            (call $action (i32.const 33) (i32.const 64) (i32.const 0) (i32.const 8))
            (call $action (i32.const 34) (i32.const 64) (i32.const 0) (i32.const 8))
            (local.set $id (call $spawn (i32.const 3) (i32.const 0)))
            (call $until (i32.const 1))
            (i32.store (i32.const 132) (i32.const 32))
            (i32.store (i32.const 136) (i32.const 4))
            (i32.store (i32.const 140) (local.get $id))
            (call $create (i32.const 1) (i32.const 128) (i32.const 16))
            (i32.store (i32.const 280) (i32.const 1_000_000))
            (call $settime (i32.load (i32.const 16)) (i32.const 0) (i32.const 256) (i32.const 0))
            (call $until (i32.const 33))
            (call $tkill (local.get $id) (i32.const 33))
            (call $tkill (local.get $id) (i32.const 34))
            (call $until (i32.const 100))
            (call $exit (i32.load (i32.const 0)))))"#;
    alone(|| {
        for isolation in [Isolation::Thread, Isolation::Process] {
            let mut guest = command(GUEST);
            let status = guest.linux(isolation).timeout(Duration::from_secs(60)).status().unwrap();
            assert_eq!(status.code(), Some(1 + 32 + 33 + 34), "{isolation:?}: {status}");
        }
    });
}
