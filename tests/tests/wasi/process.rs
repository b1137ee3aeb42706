//! Arguments, the environment, clocks, randomness and the end.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use rustix::time::{ClockId, Timespec, clock_getres, clock_gettime};
use thinwall::Error;

use crate::guest::{Guest, PAGE, command, puppet};

#[test]
fn arguments_and_variables_arrive_byte_for_byte() {
    let large = vec![b'x'; 200_000];
    let strings = [&b""[..], b"two\nlines", b"caf\xe9", b"a=b c", &large];
    let mut command = puppet();
    for (index, string) in strings.map(OsStr::from_bytes).iter().enumerate() {
        command.arg(string).env(format!("V{index}"), string);
    }
    let mut guest = Guest::of(&command);
    assert_eq!(guest.strings("args"), [&[&b"<bytes>"[..]], &strings[..]].concat());
    let variables = (0..).zip(strings).map(|(n, it)| [format!("V{n}=").as_bytes(), it].concat());
    assert_eq!(guest.strings("environ"), variables.collect::<Vec<_>>());
}

#[test]
fn the_environment_holds_only_the_last_value_of_what_was_set() {
    assert_eq!(Guest::of(&puppet()).strings("environ"), [b""; 0]);
    assert_eq!(Guest::of(puppet().env("A", "1").env("A", "2")).strings("environ"), [b"A=2"]);
}

#[test]
fn ten_thousand_arguments_arrive() {
    let args: Vec<_> = (0..10_000).map(|n| n.to_string()).collect();
    let arrived = Guest::of(puppet().args(&args)).strings("args");
    assert!(arrived[1..].iter().eq(args.iter().map(String::as_bytes)));
}

#[test]
fn a_nul_in_an_argument_or_a_variable_is_refused() {
    for command in [puppet().arg("a\0b"), puppet().env("A", "a\0b"), puppet().env("A=B", "c")] {
        assert!(command.instantiate().is_err(), "{command:?}");
    }
}

#[test]
fn the_clocks_are_linuxs_and_both_cpu_clocks_are_the_threads() {
    use ClockId::*;
    let nanos = |time: Timespec| u64::try_from(time.tv_sec * 1_000_000_000 + time.tv_nsec).unwrap();
    let mut guest = Guest::of(&puppet());
    for (id, clock) in (0..).zip([Realtime, Monotonic, ThreadCPUTime, ThreadCPUTime]) {
        let times = [nanos(clock_gettime(clock)), guest.now(id), nanos(clock_gettime(clock))];
        assert!(times.is_sorted(), "{clock:?}: {times:?}");
        assert_eq!(guest.get("clock_res_get", &[&id]), Ok(nanos(clock_getres(clock))));
    }
    // Linux has clocks with these numbers.
    for id in [4, 7, -6] {
        assert_eq!(guest.get("clock_time_get", &[&id, &0]), Err("EINVAL"));
        assert_eq!(guest.get("clock_res_get", &[&id]), Err("EINVAL"));
    }
}

#[test]
fn random_bytes_fill_the_whole_buffer_and_differ_between_guests() {
    let mut blocks = BTreeSet::new();
    for _ in 0..2 {
        let mut guest = Guest::of(&puppet());
        assert_eq!(guest.call("random_get", &[&1, &0]), Ok(()));
        guest.call("random_get", &[&16, &(4 * PAGE)]).unwrap();
        blocks.extend(guest.load(16, 4 * PAGE).chunks(16).map(<[u8]>::to_vec));
        assert_eq!([guest.load(0, 16), guest.load(16 + 4 * PAGE, 16)], [[0; 16]; 2]);
    }
    assert!(blocks.len() as u64 == 2 * 4 * PAGE / 16 && !blocks.contains(&vec![0; 16]));
}

#[test]
fn an_exit_keeps_the_low_eight_bits_of_its_status() {
    for (passed, status) in [(0, 0), (200, 200), (256 + 7, 7), (0xffff_ffff, 255)] {
        let error = Guest::of(&puppet()).invoke("proc_exit", &[passed]).unwrap_err();
        let Some(Error::Ended(ended)) = error.downcast_ref() else { panic!("{error:?}") };
        assert_eq!(ended.code(), Some(status));
    }
    let exiting =
        command(r#"(func (export "_start") (call $proc_exit (i32.const 200)) unreachable)"#);
    assert_eq!(exiting.status().unwrap().code(), Some(200));
}

#[test]
fn a_guest_can_yield_but_cannot_raise_a_signal() {
    let mut guest = Guest::of(&puppet());
    assert_eq!(guest.call("proc_raise", &[&0]), Err("ENOSYS"));
    assert_eq!(guest.call("sched_yield", &[]), Ok(()));
}
