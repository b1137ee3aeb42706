//! What each bounds strategy costs a running guest: the same kernels natively,
//! on stock Wasmtime and under each strategy, and a walk over a large, fresh heap.
//!
//! The tables at the end come from short, alternating turns, not from criterion's samples.

mod setup;

use std::cell::OnceCell;
use std::hint::black_box;
use std::time::{Duration, Instant};

use criterion::{Criterion, SamplingMode};
use rustix::thread::sched_getcpu;
use thinwall::memory::{Bounds, Memories, MemoriesBuilder};
use thinwall_bench_kernels::{Heap, KERNELS};
use thinwall_benches::{
    Rounds, Table, bench_if_selected, geometric_mean, pin_to, quick_criterion, report,
};
use wasmtime::Config;

use crate::setup::Setup;

const WASM: &[u8] = include_bytes!("../kernels/kernels.wasm");

/// Identical code runs a few percent faster or slower for where it and its data
/// lie. Offsets within a page are the same for everyone. Which pages they get is
/// luck, so each contender has several copies of both, and uses them in rotation.
const COPIES: usize = 5;
const TIME_PER_KERNEL: Duration = Duration::from_millis(1500);

const WALK_STEPS: u32 = 1 << 20;
const TIME_FOR_WALK: Duration = Duration::from_secs(12);

/// Runs the kernel at an index, and returns its checksum.
type Runner = Box<dyn FnMut(usize) -> u64>;

#[derive(Clone, Copy, PartialEq)]
enum Contender {
    Stock,
    /// Stock Wasmtime once more. Its distance from 1 is the error of the method.
    Control,
    Native,
    Strategy(Bounds),
    /// [`Bounds::Trap`] without its hardening against Spectre.
    Unhardened,
}

impl Contender {
    fn name(self) -> String {
        match self {
            Self::Stock => "stock".to_owned(),
            Self::Control => "control".to_owned(),
            Self::Native => "native".to_owned(),
            Self::Strategy(bounds) => bounds.to_string(),
            Self::Unhardened => "unhardened trap".to_owned(),
        }
    }

    /// Fails if this machine does not offer the strategy.
    fn runner(self) -> Result<Runner, String> {
        let mut config = Config::new();
        let mut builder = Memories::builder();
        // Huge pages would flatter some strategies for a reason other than their checks.
        builder.huge_pages(false);
        let builder = match self {
            Self::Native => {
                let mut room = Box::new_uninit_slice(Heap::SIZE);
                return Ok(Box::new(move |kernel| (KERNELS[kernel].run)(Heap::new(&mut room))));
            }
            Self::Stock | Self::Control => None,
            Self::Strategy(bounds) => Some(builder.bounds(bounds)),
            Self::Unhardened => Some(builder.bounds(Bounds::Trap).spectre_hardening(false)),
        };
        let memories = builder.map(|builder| builder.configure(&mut config)).transpose();
        let memories = memories.map_err(|error| error.to_string())?;
        let (mut store, instance) = Setup::new(&config, memories, WASM).instantiate();
        let run = instance.get_typed_func::<u32, u64>(&mut store, "run").unwrap();
        Ok(Box::new(move |kernel| run.call(&mut store, kernel.try_into().unwrap()).unwrap()))
    }
}

/// A contender, with its copies of the kernels.
struct Entrant {
    name: String,
    copies: Vec<Runner>,
}

/// Those that can run here, starting with stock Wasmtime, and whether that is all of them.
fn entrants() -> (Vec<Entrant>, bool) {
    let peers = [Contender::Stock, Contender::Native, Contender::Control];
    let strategies = Bounds::ALL.iter().map(|&bounds| Contender::Strategy(bounds));
    let (mut entrants, mut all) = (Vec::new(), true);
    for contender in peers.into_iter().chain(strategies).chain([Contender::Unhardened]) {
        let name = contender.name();
        match (0..COPIES).map(|_| contender.runner()).collect() {
            Ok(copies) => entrants.push(Entrant { name, copies }),
            Err(error) => {
                eprintln!("skipping {name}: {error}");
                all = false;
            }
        }
    }
    (entrants, all)
}

fn milliseconds(work: impl FnOnce()) -> f64 {
    let start = Instant::now();
    work();
    start.elapsed().as_secs_f64() * 1e3
}

/// Each entrant's times for a kernel, unless the command line leaves it out.
/// Clears `complete` if it leaves out any part.
fn race(
    criterion: &mut Criterion,
    entrants: &mut [Entrant],
    kernel: usize,
    complete: &mut bool,
) -> Option<Rounds<f64>> {
    let name = KERNELS[kernel].name;
    let mut group = criterion.benchmark_group(name);
    group.sampling_mode(SamplingMode::Flat);
    let mut any = false;
    for entrant in entrants.iter_mut().filter(|entrant| entrant.name != Contender::Control.name()) {
        let selected = bench_if_selected(&mut group, &entrant.name, |bencher| {
            bencher.iter(|| entrant.copies[0](black_box(kernel)));
        });
        any |= selected;
        *complete &= selected;
    }
    group.finish();
    if !any {
        return None;
    }

    let count = entrants.len();
    let expected = Contender::Native.runner().unwrap()(kernel);
    let mut run = |entrant: usize, copy: usize| {
        let entrant = &mut entrants[entrant];
        assert_eq!(entrant.copies[copy](kernel), expected, "{name} under {}", entrant.name);
    };
    // The first run of each copy takes the page faults.
    for entrant in 0..count {
        (0..COPIES).for_each(|copy| run(entrant, copy));
    }
    Some(Rounds::play(count, TIME_PER_KERNEL, |round, entrant| {
        milliseconds(|| run(entrant, round % COPIES))
    }))
}

fn kernels(criterion: &mut Criterion, entrants: &mut [Entrant], complete: &mut bool) -> Table {
    let rivals = entrants[1..].iter().map(|entrant| entrant.name.as_str());
    let mut table =
        Table::new("bounds", ["Kernel", "Family", "Stock, ms"].into_iter().chain(rivals));
    let mut columns = vec![Vec::new(); entrants.len() - 1];
    for (index, kernel) in KERNELS.iter().enumerate() {
        let Some(times) = race(criterion, entrants, index, complete) else { continue };
        let stock = format!("{:.2}", times.median(0, |&time| time));
        let mut row = vec![kernel.name.to_owned(), kernel.family.to_owned(), stock];
        for (rival, column) in (1..).zip(&mut columns) {
            let ratio = times.ratio(rival, 0, |&time| time);
            column.push(ratio);
            row.push(format!("{ratio:.2}"));
        }
        table.push(row);
    }
    if !columns[0].is_empty() {
        let means = columns.iter().map(|ratios| format!("{:.3}", geometric_mean(ratios)));
        table.push(["Geometric mean", "", ""].map(str::to_owned).into_iter().chain(means));
    }
    table
}

/// Instantiate, grow by 256 MiB, walk and drop: a matter of page faults and of the TLB.
fn walk(criterion: &mut Criterion, complete: &mut bool) -> Table {
    let thinwall = |builder: &MemoriesBuilder| {
        let mut config = Config::new();
        let memories = builder.configure(&mut config).unwrap();
        Setup::new(&config, Some(memories), WASM)
    };
    let setups = [
        ("stock", Setup::new(&Config::new(), None, WASM)),
        ("defaults", thinwall(&Memories::builder())),
        ("no huge pages", thinwall(Memories::builder().huge_pages(false))),
    ];
    let expected = OnceCell::new();
    let run = |contender: usize| {
        let (name, setup) = &setups[contender];
        let (mut store, instance) = setup.instantiate();
        let walk = instance.get_typed_func::<u32, u64>(&mut store, "walk").unwrap();
        let checksum = walk.call(&mut store, WALK_STEPS).unwrap();
        assert_eq!(checksum, *expected.get_or_init(|| checksum), "the walk with {name}");
    };

    let mut group = criterion.benchmark_group("walk");
    group.sampling_mode(SamplingMode::Flat).sample_size(10);
    group.measurement_time(Duration::from_secs(5));
    let mut selected = setups.each_ref().map(|_| false);
    for (contender, (name, _)) in setups.iter().enumerate() {
        selected[contender] = bench_if_selected(&mut group, name, |it| it.iter(|| run(contender)));
    }
    group.finish();
    *complete &= !selected.contains(&false);

    let mut table = Table::new("walk", ["Memory", "ms", "Ratio"]);
    if selected.contains(&true) {
        let times = Rounds::play(setups.len(), TIME_FOR_WALK, |_, contender| {
            // A virtual machine may hand free memory back to its host within seconds, and
            // fetching it again costs more than the walk. This run pays for that.
            run(contender);
            milliseconds(|| run(contender))
        });
        for (contender, (name, _)) in setups.iter().enumerate() {
            table.push([
                (*name).to_owned(),
                format!("{:.0}", times.median(contender, |&time| time)),
                format!("{:.2}", times.ratio(contender, 0, |&time| time)),
            ]);
        }
    }
    table
}

fn main() {
    let mut criterion = quick_criterion(Duration::from_millis(30), Duration::from_millis(150));
    // Compiling comes first, while it still has every core.
    let (mut entrants, mut complete) = entrants();
    pin_to(sched_getcpu());

    let kernels = kernels(&mut criterion, &mut entrants, &mut complete);
    let walk = walk(&mut criterion, &mut complete);
    criterion.final_summary();
    report(&[kernels, walk], complete, env!("CARGO_TARGET_TMPDIR"));
}
