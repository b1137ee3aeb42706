use std::os::fd::OwnedFd;

use super::*;

const MIB: u64 = 1 << 20;

fn hits(usage: Usage) -> Vec<Limit> {
    usage.limits_hit().collect()
}

#[test]
fn a_refused_charge_counts_nothing_and_is_noted() {
    let meter = Meter::new(Limits { memory: Some(10 * MIB), ..Limits::default() });
    assert!(meter.charge(MemoryKind::Linear, 8 * MIB));
    assert!(
        !meter.charge(MemoryKind::Linear, 3 * MIB) && !meter.charge(MemoryKind::Linear, u64::MAX)
    );
    assert!(meter.charge(MemoryKind::Linear, 2 * MIB));
    meter.refund(MemoryKind::Linear, 10 * MIB);
    assert!(meter.has_room(10 * MIB) && !meter.has_room(10 * MIB + 1));
    assert_eq!((meter.usage().peak_memory(), hits(meter.usage())), (10 * MIB, vec![Limit::Memory]));
}

#[test]
fn references_count_against_both_limits_beyond_their_first_two_mib() {
    let meter =
        Meter::new(Limits { memory: Some(4 * MIB), gc_heap: Some(MIB), ..Limits::default() });
    assert!(
        meter.charge(MemoryKind::References, 3 * MIB) && !meter.charge(MemoryKind::References, 1)
    );
    assert_eq!(hits(meter.usage()), [Limit::GcHeap]);
    assert!(meter.charge(MemoryKind::Linear, 3 * MIB) && !meter.charge(MemoryKind::Linear, 1));
}

#[test]
fn the_host_reads_every_limit_that_another_process_has_hit() {
    for limit in Limit::ALL {
        let file = OwnedFd::from(thinwall_os::memfd("usage").unwrap());
        let hosts = SharedUsage::from(file.try_clone().unwrap());
        let meter = Meter::new(Limits::default());
        meter.charge(MemoryKind::Linear, MIB);
        meter.share_usage(file.into());
        meter.hit(limit);
        assert_eq!((hosts.usage().peak_memory(), hits(hosts.usage())), (MIB, vec![limit]));
    }
}

#[test]
fn time_that_has_been_used_is_taken_off_the_limits() {
    let second = Duration::from_secs(1);
    let used = Usage { wall_time: second, cpu_time: 5 * second, ..Usage::default() };
    let left = TimeLimits { timeout: Some(3 * second), cpu: Some(second) }.less(used);
    assert_eq!((left.timeout, left.cpu), (Some(2 * second), Some(Duration::ZERO)));
    assert!(!TimeLimits::default().less(used).are_set());
}
