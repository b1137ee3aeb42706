//! Starting a thread, forking and handling a signal, in a guest and natively.
//!
//! Each side is a process that reads a load and a count, and answers with a byte
//! when it is done. The native one is this program, started again before it has
//! made an engine, so that it has little to copy when it forks.
#![expect(unsafe_code, reason = "the native side calls libc")]

use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};
use std::{env, hint, process, ptr};

use criterion::Criterion;
use rustix::thread::futex;
use thinwall::{Isolation, Runtime};
use thinwall_benches::{Table, median, report};

const NATIVE: &str = "--native-side";
const LOADS: [&str; 3] = ["start a thread and await it", "fork and wait", "signal a busy loop"];
const SIGNALS: u32 = 2;
const TURNS: usize = 51;
const PER_TURN: u32 = 100;

const GUEST: &str = r#"(module
    (import "wali" "__wasm_thread_spawn" (func $spawn (param i32 i32) (result i32)))
    (import "wali" "SYS_futex" (func $futex (param i32 i32 i32 i32 i32 i32)))
    (import "wali" "SYS_fork" (func $fork (result i64)))
    (import "wali" "SYS_wait4" (func $wait (param i32 i32 i32 i32) (result i64)))
    (import "wali" "SYS_exit" (func $exit (param i32)))
    (import "wali" "SYS_rt_sigaction" (func $action (param i32 i32 i32 i32)))
    (import "wali" "SYS_read" (func $read (param i32 i32 i32) (result i64)))
    (import "wali" "SYS_write" (func $write (param i32 i32 i32)))
    (memory (export "memory") 1 1 shared)
    (table 3 funcref) (elem (i32.const 1) $thread $handler)
    (func $on_done (param i32 i32)
        (call $futex (i32.const 16) (local.get 0) (local.get 1) (i32.const 0) (i32.const 0) (i32.const 0)))
    (func $answer (call $write (i32.const 1) (i32.const 0) (i32.const 1)))
    (func $thread (param i32 i32)
        (i32.atomic.store (i32.const 16) (i32.const 1))
        (call $on_done (i32.const 129) (i32.const 1))
        (call $exit (i32.const 0)))
    (func $handler (param i32)
        (drop (i32.atomic.rmw.sub (i32.const 4) (i32.const 1)))
        (call $answer))
    (func $once (param $forks i32)
        (if (local.get $forks) (then
            (if (i64.eqz (call $fork)) (then (call $exit (i32.const 0))))
            (br_if 1 (i64.gt_s (call $wait (i32.const -1) (i32.const 0) (i32.const 0) (i32.const 0)) (i64.const 0)))
            unreachable))
        (if (i32.lt_s (call $spawn (i32.const 1) (i32.const 0)) (i32.const 0)) (then unreachable))
        (loop (if (i32.eqz (i32.atomic.rmw.xchg (i32.const 16) (i32.const 0)))
            (then (call $on_done (i32.const 128) (i32.const 0)) (br 1)))))
    (func (export "_start")
        (i32.store (i32.const 64) (i32.const 2))
        (call $action (i32.const 40) (i32.const 64) (i32.const 0) (i32.const 8))
        (loop $serve
            (br_if 1 (i64.ne (call $read (i32.const 0) (i32.const 0) (i32.const 8)) (i64.const 8)))
            (if (i32.eq (i32.load (i32.const 0)) (i32.const 2))
                (then (call $answer) (loop (br_if 0 (i32.atomic.load (i32.const 4)))))
                (else
                    (loop (call $once (i32.load (i32.const 0)))
                        (br_if 0 (i32.ne (i32.atomic.rmw.sub (i32.const 4) (i32.const 1)) (i32.const 1))))
                    (call $answer)))
            (br $serve))))"#;

/// What `GUEST` does, natively.
mod native {
    use super::*;

    static LEFT: AtomicU32 = AtomicU32::new(0);
    static DONE: AtomicU32 = AtomicU32::new(0);

    fn answer() {
        rustix::io::write(io::stdout(), &[0]).unwrap();
    }

    extern "C" fn handler(_: i32) {
        LEFT.fetch_sub(1, Ordering::SeqCst);
        answer();
    }

    extern "C" fn thread(_: *mut libc::c_void) -> *mut libc::c_void {
        DONE.store(1, Ordering::SeqCst);
        futex::wake(&DONE, futex::Flags::PRIVATE, 1).unwrap();
        ptr::null_mut()
    }

    fn start_thread() {
        let mut id = 0;
        // SAFETY: the routine takes no data.
        unsafe {
            assert_eq!(libc::pthread_create(&mut id, ptr::null(), thread, ptr::null_mut()), 0);
            libc::pthread_detach(id);
        }
        while DONE.swap(0, Ordering::SeqCst) == 0 {
            let _ = futex::wait(&DONE, futex::Flags::PRIVATE, 0, None);
        }
    }

    fn fork() {
        // SAFETY: the child only exits.
        unsafe {
            if libc::fork() == 0 {
                libc::_exit(0);
            }
            assert!(libc::wait(ptr::null_mut()) > 0);
        }
    }

    pub(super) fn serve() {
        answer_signals();
        let mut request = [[0; 4]; 2];
        while io::stdin().read_exact(request.as_flattened_mut()).is_ok() {
            let [load, count] = request.map(u32::from_le_bytes);
            match load {
                SIGNALS => LEFT.store(count, Ordering::SeqCst),
                _ => (0..count).for_each(|_| [start_thread, fork][load as usize]()),
            }
            answer();
            while LEFT.load(Ordering::SeqCst) != 0 {
                hint::spin_loop();
            }
        }
    }

    fn answer_signals() {
        // The handler then finds the stream set up, and takes no lock.
        let _ = io::stdout();
        // SAFETY: the handler makes one syscall.
        unsafe { libc::signal(40, (handler as *const ()).addr()) };
    }
}

struct Side {
    requests: PipeWriter,
    answers: PipeReader,
    id: u32,
}

impl Side {
    /// `start` gets the standard input and output, and returns the process's id.
    fn new(start: impl FnOnce(PipeReader, PipeWriter) -> u32) -> Self {
        let ((stdin, requests), (answers, stdout)) = (io::pipe().unwrap(), io::pipe().unwrap());
        Self { requests, answers, id: start(stdin, stdout) }
    }

    fn time(&mut self, load: u32, count: u32) -> Duration {
        let mut start = Instant::now();
        self.requests.write_all([load, count].map(u32::to_le_bytes).as_flattened()).unwrap();
        self.answers.read_exact(&mut [0]).unwrap();
        if load == SIGNALS {
            start = Instant::now();
            for _ in 0..count {
                // SAFETY: this takes no pointer. The process is a child that is not yet reaped.
                unsafe { libc::kill(self.id.cast_signed(), 40) };
                self.answers.read_exact(&mut [0]).unwrap();
            }
        }
        start.elapsed()
    }
}

fn main() {
    if env::args().any(|arg| arg == NATIVE) {
        return native::serve();
    }
    let (mut peer, mut child) = (None, None);
    let mut native = Side::new(|stdin, stdout| {
        let mut command = process::Command::new(env::current_exe().unwrap());
        peer.insert(command.arg(NATIVE).stdin(stdin).stdout(stdout).spawn().unwrap()).id()
    });
    let mut guest = Side::new(|stdin, stdout| {
        let mut command = Runtime::new().unwrap().load_bytes(GUEST).unwrap().command();
        command.linux(Isolation::Process).stdin(stdin).stdout(stdout);
        child.insert(command.spawn().unwrap()).id().unwrap()
    });

    let mut criterion = Criterion::default()
        .warm_up_time(Duration::from_millis(100))
        .measurement_time(Duration::from_millis(500))
        .sample_size(20)
        .configure_from_args();
    let mut table =
        Table::new("processes", ["Operation", "Native, µs", "Guest, µs", "Added, µs", "Ratio"]);
    let mut complete = true;
    for (load, name) in (0..).zip(LOADS) {
        let (mut group, mut selected) = (criterion.benchmark_group(name), false);
        for (who, side) in [("native", &mut native), ("thinwall", &mut guest)] {
            group.bench_function(who, |bencher| {
                selected = true;
                bencher.iter_custom(|count| side.time(load, count.try_into().unwrap()));
            });
        }
        group.finish();
        complete &= selected;
        if selected {
            let micros = |side: &mut Side| {
                side.time(load, PER_TURN).as_secs_f64() * 1e6 / f64::from(PER_TURN)
            };
            let turns = (0..TURNS).map(|_| (micros(&mut native), micros(&mut guest)));
            let [native, guest] = <[_; 2]>::from(turns.unzip()).map(median);
            let [first, second, added] = [native, guest, guest - native].map(|x| format!("{x:.1}"));
            table.push([name.to_owned(), first, second, added, format!("{:.2}", guest / native)]);
        }
    }
    criterion.final_summary();
    drop((native, guest));
    assert!(peer.unwrap().wait().unwrap().success() && child.unwrap().wait().unwrap().success());
    report(&[table], complete, env!("CARGO_TARGET_TMPDIR"));
}
