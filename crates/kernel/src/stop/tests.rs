use std::{future, thread};

use thinwall_abi::Errno;

use super::*;
use crate::limits::{Limit, Meter, TimeLimits};

const KILLED: StopReason = StopReason::Exit(Exit::Signal(9));
const TIMED_OUT: StopReason = StopReason::Exit(Exit::TimedOut);
const SOON: Option<Duration> = Some(Duration::from_millis(5));

/// Runs `guest` on this thread under these limits.
fn watched<R>(limits: TimeLimits, guest: impl FnOnce(&Arc<StopState>, &Meter) -> R) -> R {
    sys::init().unwrap();
    let (stop, meter) = (Arc::<StopState>::default(), Arc::default());
    stop.visit(|| {
        let _watchdog = Watchdog::start(limits, CpuClock::Threads, &stop, &meter).unwrap();
        guest(&stop, &meter)
    })
}

#[test]
fn only_the_first_reason_counts() {
    let stop = Arc::<StopState>::default();
    assert_eq!(stop.check(), Ok(()));
    assert!(stop.record(TIMED_OUT) && !stop.record(KILLED));
    stop.kill_handle().kill();
    assert_eq!(stop.check(), Err(TIMED_OUT));
}

#[test]
fn a_kill_is_not_lost_to_an_execve() {
    let stop = Arc::<StopState>::default();
    stop.record(StopReason::Fatal(Fatal::Replaced));
    stop.interrupt_others();
    stop.resume();
    assert!(!stop.is_stopping());
    assert!(stop.record(StopReason::Fatal(Fatal::Replaced)));
    stop.kill_handle().kill();
    stop.resume();
    assert_eq!((stop.check(), stop.is_stopping()), (Err(KILLED), true));
}

#[test]
fn a_timeout_interrupts_a_syscall_and_keeps_the_next_from_starting() {
    watched(TimeLimits { timeout: SOON, cpu: None }, |stop, _| {
        let forever = || sys::ppoll(stop, &mut [], None);
        assert_eq!([forever(), forever()], [Err(Errno::EINTR); 2]);
        assert_eq!(stop.check(), Err(TIMED_OUT));
    });
}

#[test]
fn a_budget_stops_a_thread_that_computes() {
    watched(TimeLimits { timeout: None, cpu: SOON }, |stop, meter| {
        while stop.check().is_ok() {
            std::hint::spin_loop();
        }
        assert!(meter.usage().hit(Limit::Cpu));
    });
}

#[test]
fn a_kill_ends_the_wait_for_a_future() {
    watched(TimeLimits::default(), |stop, _| {
        let handle = stop.kill_handle();
        assert_eq!(block_on(&handle, future::ready(1)), Ok(1));
        thread::scope(|scope| {
            scope.spawn(|| handle.kill());
            assert_eq!(block_on(&handle, future::pending::<()>()), Err(KILLED));
        });
    });
}
