//! Runs that end in every way leave the process as large as it was.

use std::env;
use std::time::Duration;

use thinwall::{Command, Stdio};
use thinwall_tests::rerun_alone;

use crate::guests::{Census, Kind};

/// `cargo xtask soak` sets this.
const RUNS: &str = "THINWALL_SOAK_RUNS";
const WARM_UP: usize = 1200;
/// What the allocator's caches may still add. A leak of 20 bytes a run exceeds it in 100,000.
const SLACK_KIB: usize = 2000;

/// One that exits, one that traps, one that spins, and one that sleeps.
fn commands(kind: Kind) -> [Command; 4] {
    let dirty = "(drop (memory.grow (i32.const 3))) (memory.fill (i32.const 256) (i32.const 1) (i32.const 200000))
        (drop (call $write (i32.const 256) (i32.const 100)))";
    ["(call $exit (i32.const 3))", "unreachable", "(loop (br 0))", "(call $sleep)"]
        .map(|end| kind.command("", &format!("{dirty} {end}")))
}

fn run(commands: &[[Command; 4]; 3], number: usize) {
    // A process takes as long as fifty of the others.
    let [exits, traps, spins, sleeps] =
        &commands[if number.is_multiple_of(53) { 2 } else { number % 2 }];
    let mut stuck = if number.is_multiple_of(3) { spins } else { sleeps }.clone();
    let delay = Duration::from_micros(number as u64 % 97 * 4);
    match number / 2 % 4 {
        0 => assert_eq!(exits.output().unwrap().status.code(), Some(3)),
        1 => assert!(traps.output().unwrap().status.trap().is_some()),
        2 => assert!(stuck.timeout(delay).output().unwrap().status.timed_out()),
        _ => {
            let child = stuck.stdout(Stdio::piped()).spawn().unwrap();
            std::thread::sleep(delay);
            child.kill();
            assert_eq!(child.wait_with_output().unwrap().status.signal(), Some(9));
        }
    }
}

#[test]
fn exits_traps_timeouts_and_kills_leave_memory_and_descriptors_flat() {
    if let Some(output) = rerun_alone() {
        let report =
            String::from_utf8_lossy(&output.stdout) + String::from_utf8_lossy(&output.stderr);
        report.lines().filter(|line| line.contains("Census")).for_each(|line| println!("{line}"));
        return assert!(report.contains("1 passed"), "{}\n{report}", output.status);
    }
    let runs = env::var(RUNS).map_or(4000, |runs| runs.parse().unwrap());
    let commands = Kind::ALL.map(commands);
    (0..WARM_UP).for_each(|number| run(&commands, number));
    let before = Census::take();
    println!("at the start: {before:?}");
    for number in 1..=runs {
        run(&commands, number);
        if number % runs.div_ceil(5) == 0 {
            println!("after {number} runs: {:?}", Census::take());
        }
    }
    before.assert_restored();
    assert!(Census::take().resident_kib < before.resident_kib + SLACK_KIB);
}
