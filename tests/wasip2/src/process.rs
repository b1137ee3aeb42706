//! Arguments, clocks and random numbers.

use wasip2::cli::{environment, stdin, stdout};
use wasip2::clocks::{monotonic_clock, wall_clock};
use wasip2::io::poll::poll;
use wasip2::random::{insecure, insecure_seed, random};

const MILLISECOND: u64 = 1_000_000;
const HOUR: u64 = 3_600_000 * MILLISECOND;

pub(crate) fn environment() {
    show!(
        environment::get_arguments()[1..].to_vec(),
        environment::get_environment(),
        environment::initial_cwd()
    );
}

pub(crate) fn clocks() {
    let start = monotonic_clock::now();
    let timers = [HOUR, 20 * MILLISECOND, u64::MAX].map(monotonic_clock::subscribe_duration);
    let [late, soon, never] = &timers;
    show!(poll(&[late, soon, never, soon]), late.ready(), soon.ready());
    assert!(monotonic_clock::now() - start >= 20 * MILLISECOND);

    let instant = monotonic_clock::now() + 5 * MILLISECOND;
    monotonic_clock::subscribe_instant(instant).block();
    assert!(monotonic_clock::now() >= instant);

    let mut many = vec![late; 1000];
    many[777] = soon;
    show!(poll(&many), wall_clock::now().seconds > 1_700_000_000, wall_clock::resolution());
    assert!((1..MILLISECOND).contains(&monotonic_clock::resolution()));
}

pub(crate) fn random() {
    assert_eq!(insecure_seed::insecure_seed(), insecure_seed::insecure_seed());
    assert_ne!(random::get_random_u64(), random::get_random_u64());
    assert_ne!(insecure::get_insecure_random_u64(), insecure::get_insecure_random_u64());
    assert_eq!(insecure::get_insecure_random_bytes(0), []);
    let bytes = random::get_random_bytes(100_000);
    assert!(bytes.len() == 100_000 && bytes.chunks(16).all(|it| it != [0; 16]));
    show!(insecure_seed::insecure_seed());
}

/// Never returns.
pub(crate) fn block(on: &str) {
    match on {
        "timer" => monotonic_clock::subscribe_duration(HOUR).block(),
        "read" => drop(stdin::get_stdin().blocking_read(1)),
        "poll" => drop(poll(&[&stdin::get_stdin().subscribe()])),
        _ => while stdout::get_stdout().blocking_write_zeroes_and_flush(4096).is_ok() {},
    }
}

/// Makes and drops more resources than there may be at once.
pub(crate) fn churn() {
    for _ in 0..600_000 {
        let stream = stdin::get_stdin();
        drop(stream.subscribe());
    }
}
