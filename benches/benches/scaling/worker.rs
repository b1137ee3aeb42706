//! A process for each contender: this executable, started again.
//!
//! Its resident memory is then its own, and so are the mappings and the lock on
//! them that the experiment is about. It sleeps on its standard input between turns.

use std::io::{self, BufRead, BufReader, Write};
use std::process::{self, Child, ChildStdout, Command, Stdio};
use std::sync::{Barrier, mpsc};
use std::time::{Duration, Instant};
use std::{env, fs, panic, thread};

use rustix::time::{ClockId, clock_gettime};
use thinwall_benches::{cores, pin_to};
use wasmtime::Store;

use crate::allocator::Allocator;
use crate::load::Load;
use crate::setup::Setup;

/// Tells a process that it is a worker: its allocator, load and thread count, separated by `/`.
const ROLE: &str = "THINWALL_BENCH_WORKER";

/// What a turn measured. Rates are sums over the threads.
pub(crate) struct Turn {
    pub(crate) instances_per_second: f64,
    pub(crate) busy_cores: f64,
    pub(crate) switches_per_second: f64,
    /// The memory that the process has gained since compiling, with an instance on each thread.
    pub(crate) live_kib: f64,
    /// The same once those are dropped.
    pub(crate) idle_kib: f64,
}

/// The benchmark's end of a worker.
pub(crate) struct Worker {
    pub(crate) allocator: Allocator,
    pub(crate) threads: usize,
    child: Child,
    answers: BufReader<ChildStdout>,
}

impl Worker {
    pub(crate) fn start(allocator: Allocator, load: Load, threads: usize) -> Self {
        let mut command = Command::new(env::current_exe().unwrap());
        command.env(ROLE, format!("{allocator}/{}/{threads}", load.name));
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let answers = BufReader::new(child.stdout.take().unwrap());
        let mut worker = Self { allocator, threads, child, answers };
        // Otherwise it would compile during another's turn.
        worker.turn(Duration::ZERO);
        worker
    }

    /// Has every thread run instances for this long.
    pub(crate) fn turn(&mut self, length: Duration) -> Turn {
        writeln!(self.child.stdin.as_mut().unwrap(), "{}", length.as_nanos()).unwrap();
        let mut line = String::new();
        self.answers.read_line(&mut line).unwrap();
        let figures: Vec<_> = line.split_whitespace().map(|word| word.parse().unwrap()).collect();
        let [instances_per_second, busy_cores, switches_per_second, live_kib, idle_kib] =
            figures[..]
        else {
            panic!("the worker for {} died: {:?}", self.allocator, self.child.wait());
        };
        Turn { instances_per_second, busy_cores, switches_per_second, live_kib, idle_kib }
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        // Waiting closes its standard input, which ends it.
        let _ = self.child.wait();
    }
}

/// If this process is a worker, takes turns until its standard input ends, and exits.
pub(crate) fn serve_if_asked() {
    let Ok(role) = env::var(ROLE) else { return };
    let [allocator, load, threads] = role.split('/').collect::<Vec<_>>()[..] else {
        panic!("{ROLE} is for the benchmark's own use");
    };
    let allocator = Allocator::all().into_iter().find(|it| it.to_string() == allocator).unwrap();
    let load = Load::ALL.into_iter().find(|it| it.name == load).unwrap();
    let cores = &cores()[..threads.parse().unwrap()];

    // The other threads would wait at a barrier for ever.
    panic::set_hook(Box::new(move |info| {
        eprintln!("{role}: {info}");
        process::exit(1);
    }));
    let (config, memories) = allocator.configure(cores.len()).unwrap();
    let guest = Guest { setup: Setup::new(&config, memories, &load.wasm()), load };
    guest.serve(cores);
    process::exit(0);
}

struct Guest {
    setup: Setup,
    load: Load,
}

impl Guest {
    /// The threads last from turn to turn, since a pool may keep memories for each.
    fn serve(&self, cores: &[usize]) {
        let baseline = resident_kib();
        let (threads, everyone) = (&Barrier::new(cores.len()), &Barrier::new(cores.len() + 1));
        thread::scope(|scope| {
            let start = |&core| {
                let ((ask, lengths), (answer, answers)) = (mpsc::channel(), mpsc::channel());
                scope.spawn(move || {
                    pin_to(core);
                    for length in lengths {
                        // The first run after a sleep finds the caches cold.
                        drop(self.run());
                        threads.wait();
                        let rates = self.rates(length);
                        // What follows must not disturb a thread that is still being timed.
                        threads.wait();
                        let instance = self.run();
                        everyone.wait();
                        everyone.wait();
                        drop(instance);
                        answer.send(rates).unwrap();
                    }
                });
                (ask, answers)
            };
            let (asks, answers): (Vec<_>, Vec<_>) = cores.iter().map(start).unzip();
            for line in io::stdin().lines() {
                let length = Duration::from_nanos(line.unwrap().parse().unwrap());
                asks.iter().for_each(|ask| ask.send(length).unwrap());
                everyone.wait();
                let live = resident_kib() - baseline;
                everyone.wait();
                let rates: Vec<_> = answers.iter().map(|answer| answer.recv().unwrap()).collect();
                let idle = resident_kib() - baseline;
                let [instances, busy, switches] =
                    [0, 1, 2].map(|at| rates.iter().map(|rates| rates[at]).sum::<f64>());
                println!("{instances} {busy} {switches} {live} {idle}");
            }
        });
    }

    /// This thread's instances, seconds of CPU time and context switches, each per second.
    fn rates(&self, length: Duration) -> [f64; 3] {
        let (switches, cpu, start) = (context_switches(), cpu_seconds(), Instant::now());
        let mut instances = 0.0;
        let elapsed = loop {
            drop(self.run());
            instances += 1.0;
            let elapsed = start.elapsed();
            if elapsed >= length {
                break elapsed.as_secs_f64();
            }
        };
        [instances, cpu_seconds() - cpu, context_switches() - switches].map(|count| count / elapsed)
    }

    /// Instantiates and runs. The instance lives as long as the store.
    fn run(&self) -> Store<()> {
        let (mut store, instance) = self.setup.instantiate();
        let run = instance.get_typed_func::<(), u32>(&mut store, "run").unwrap();
        assert_eq!(run.call(&mut store, ()).unwrap(), self.load.checksum(), "stale memory");
        store
    }
}

fn cpu_seconds() -> f64 {
    Duration::try_from(clock_gettime(ClockId::ThreadCPUTime)).unwrap().as_secs_f64()
}

fn context_switches() -> f64 {
    sum_of_fields(
        "/proc/thread-self/status",
        &["voluntary_ctxt_switches:", "nonvoluntary_ctxt_switches:"],
    )
}

/// Leaves out the executable's pages, and counts those of Wasmtime's images, which are shared
/// memory. Unlike the counters in `status`, this file is exact.
fn resident_kib() -> f64 {
    sum_of_fields("/proc/self/smaps_rollup", &["Pss_Anon:", "Pss_Shmem:"])
}

fn sum_of_fields(path: &str, names: &[&str]) -> f64 {
    let text = fs::read_to_string(path).unwrap();
    let field = |name| text.split_whitespace().skip_while(|word| word != name).nth(1);
    names.iter().map(|name| field(name).unwrap().parse::<f64>().unwrap()).sum()
}
