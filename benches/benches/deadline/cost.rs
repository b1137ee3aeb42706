//! Guests that finish long before their deadline.

use std::hint::black_box;
use std::time::{Duration, Instant};

use criterion::{Criterion, SamplingMode};
use rustix::thread::sched_getcpu;
use thinwall::Runtime;
use thinwall_bench_kernels::{Heap, KERNELS};
use thinwall_benches::{Rounds, Table, bench_if_selected, geometric_mean, pin_to};
use wasmtime::{Config, Engine, Instance, Module, PoolingAllocationConfig, Store};

const KERNELS_WASM: &[u8] = include_bytes!("../../kernels/kernels.wasm");
const EMPTY: &str = r#"(module (func (export "run") (param i32) (result i64) (i64.const 0)))"#;

/// As in the benchmark `bounds`, which says why.
const COPIES: usize = 5;
const TIME_PER_LOAD: Duration = Duration::from_millis(1500);
const CALLS: u32 = 1000;

/// Calls the guest's `run`.
type Runner = Box<dyn FnMut(u32) -> u64>;
type Load = fn(&[u8]) -> Runner;

const CONTENDERS: [(&str, Load); 5] = [
    ("stock", |wasm| stock(Config::new(), wasm, |_| {})),
    ("no deadline", |wasm| thinwall(wasm, None)),
    ("deadline", |wasm| thinwall(wasm, Some(Duration::from_secs(10)))),
    // Nothing advances the epoch, which is the best case for it.
    ("epochs", |wasm| {
        stock(Config::new().epoch_interruption(true).clone(), wasm, |it| it.set_epoch_deadline(1))
    }),
    ("fuel", |wasm| {
        stock(Config::new().consume_fuel(true).clone(), wasm, |it| it.set_fuel(u64::MAX).unwrap())
    }),
];

fn stock(mut config: Config, wasm: &[u8], arm: fn(&mut Store<()>)) -> Runner {
    let mut pool = PoolingAllocationConfig::new();
    pool.total_memories(1).total_tables(1);
    let engine = Engine::new(config.allocation_strategy(pool)).unwrap();
    let mut store = Store::new(&engine, ());
    let instance = Instance::new(&mut store, &Module::new(&engine, wasm).unwrap(), &[]).unwrap();
    let run = instance.get_typed_func(&mut store, "run").unwrap();
    Box::new(move |load| {
        arm(&mut store);
        run.call(&mut store, load).unwrap()
    })
}

fn thinwall(wasm: &[u8], timeout: Option<Duration>) -> Runner {
    // Huge pages would hide any cost.
    let runtime = Runtime::builder().huge_pages(false).build();
    let mut command = runtime.unwrap().load_bytes(wasm).unwrap().command();
    if let Some(timeout) = timeout {
        command.timeout(timeout);
    }
    let mut instance = command.instantiate().unwrap();
    Box::new(move |load| instance.call("run", load).unwrap())
}

struct Field(Vec<[Runner; COPIES]>);

impl Field {
    fn new(wasm: &[u8]) -> Self {
        Self(CONTENDERS.iter().map(|(_, load)| std::array::from_fn(|_| load(wasm))).collect())
    }

    /// Each contender's seconds for `turn`, unless the command line leaves any of them out.
    fn race(
        &mut self,
        criterion: &mut Criterion,
        name: &str,
        turn: impl Fn(&mut Runner),
    ) -> Option<Rounds<f64>> {
        let mut group = criterion.benchmark_group(name);
        group.sampling_mode(SamplingMode::Flat);
        let mut all = true;
        for ((contender, _), copies) in CONTENDERS.iter().zip(&mut self.0) {
            all &= bench_if_selected(&mut group, contender, |it| it.iter(|| turn(&mut copies[0])));
        }
        group.finish();
        if !all {
            return None;
        }
        // The first run of each copy takes the page faults.
        self.0.iter_mut().flatten().for_each(&turn);
        Some(Rounds::play(self.0.len(), TIME_PER_LOAD, |round, contender| {
            let start = Instant::now();
            turn(&mut self.0[contender][round % COPIES]);
            start.elapsed().as_secs_f64()
        }))
    }
}

pub(crate) fn tables(criterion: &mut Criterion, complete: &mut bool) -> [Table; 2] {
    let (mut kernels, mut empty) =
        (Field::new(KERNELS_WASM), Field::new(&wat::parse_str(EMPTY).unwrap()));
    pin_to(sched_getcpu());

    let names = CONTENDERS.map(|(name, _)| name);
    let mut ratios =
        Table::new("deadline", ["Kernel", "Stock, ms"].iter().chain(&names[1..]).copied());
    let mut columns = vec![Vec::new(); names.len() - 1];
    for (index, kernel) in (0..).zip(KERNELS) {
        let expected = (kernel.run)(Heap::new(&mut Box::new_uninit_slice(Heap::SIZE)));
        let Some(times) =
            kernels.race(criterion, kernel.name, |run| assert_eq!(run(index), expected))
        else {
            *complete = false;
            continue;
        };
        let cells = (1..).zip(&mut columns).map(|(rival, column)| {
            column.push(times.ratio(rival, 0, |&time| time));
            format!("{:.2}", column[column.len() - 1])
        });
        let stock = format!("{:.2}", times.median(0, |time| time * 1e3));
        ratios.push([kernel.name.to_owned(), stock].into_iter().chain(cells));
    }
    if !columns[0].is_empty() {
        let means = columns.iter().map(|column| format!("{:.3}", geometric_mean(column)));
        ratios.push(["Geometric mean", ""].map(String::from).into_iter().chain(means));
    }

    let mut calls = Table::new("deadline-calls", ["Call"].into_iter().chain(names));
    match empty.race(criterion, "empty", |run| (0..CALLS).for_each(|n| _ = black_box(run(n)))) {
        Some(times) => {
            let nanos =
                |at| format!("{:.0}", times.median(at, |time| time * 1e9 / f64::from(CALLS)));
            calls.push(
                ["An empty function, ns".to_owned()].into_iter().chain((0..names.len()).map(nanos)),
            );
            let ratio = |at| format!("{:.1}", times.ratio(at, 0, |&time| time));
            calls
                .push(["Ratio to stock".to_owned()].into_iter().chain((0..names.len()).map(ratio)));
        }
        None => *complete = false,
    }
    [ratios, calls]
}
