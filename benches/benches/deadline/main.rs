//! What a deadline costs a guest, beside Wasmtime's epochs and fuel, and how soon
//! after it the guest has gone.

mod cost;
mod latency;

use std::time::Duration;

use thinwall_benches::{quick_criterion, report};

fn main() {
    let mut criterion = quick_criterion(Duration::from_millis(30), Duration::from_millis(150));
    let mut complete = true;
    // This comes first, while the threads that keep time can still start on any core.
    let latency = latency::table(&mut criterion, &mut complete);
    let [kernels, calls] = cost::tables(&mut criterion, &mut complete);
    criterion.final_summary();
    report(&[kernels, calls, latency], complete, env!("CARGO_TARGET_TMPDIR"));
}
