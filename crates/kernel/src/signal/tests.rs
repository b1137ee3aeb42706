use std::iter;
use std::time::Duration;

use libc::{SI_QUEUE, SIGALRM, SIGCHLD, SIGKILL, SIGTERM, SIGUSR1};

use super::timers::{ALARM, Setting};
use super::*;

const REAL_TIME: i32 = 40;

fn guest() -> Arc<SignalState> {
    SignalState::new(Arc::default())
}

fn send(guest: &SignalState, signal: i32, si_value: i32) -> Result<(), Errno> {
    guest.lock().send(Recipient::Process, SiginfoHead { si_value, ..info(signal, SI_QUEUE) })
}

#[test]
fn a_default_action_waits_until_its_signal_is_unblocked() {
    let guest = guest();
    guest.lock().block_exactly(bit(SIGTERM));
    send(&guest, SIGTERM, 0).and(send(&guest, SIGCHLD, 0)).unwrap();
    assert_eq!((guest.lock().pending(), guest.stop.check()), (bit(SIGTERM), Ok(())));
    guest.lock().block_exactly(0);
    assert_eq!(guest.stop.check(), Err(StopReason::Exit(Exit::Signal(SIGTERM))));
}

#[test]
fn sigkill_cannot_be_blocked() {
    let guest = guest();
    guest.lock().block_exactly(Sigset::MAX);
    send(&guest, SIGKILL, 0).unwrap();
    assert_eq!(guest.stop.check(), Err(StopReason::Exit(Exit::Signal(SIGKILL))));
}

#[test]
fn only_real_time_signals_queue_and_the_lowest_comes_first() {
    let guest = guest();
    guest.lock().block_exactly(Sigset::MAX);
    for (signal, value) in [(REAL_TIME, 1), (SIGUSR1, 2), (REAL_TIME, 3), (SIGUSR1, 4)] {
        send(&guest, signal, value).unwrap();
    }
    let taken = iter::from_fn(|| guest.lock().take(Sigset::MAX)).map(|info| info.si_value);
    assert_eq!(taken.collect::<Vec<_>>(), [2, 1, 3]);
}

#[test]
fn the_queue_has_a_limit_and_ignoring_a_signal_empties_it() {
    let guest = guest();
    guest.lock().block_exactly(Sigset::MAX);
    assert_eq!(
        iter::repeat_with(|| send(&guest, REAL_TIME, 0)).take_while(Result::is_ok).count(),
        CAPACITY
    );
    let default = guest.lock().action(REAL_TIME);
    let ignore = Sigaction { sa_handler: thinwall_abi::layout::SIG_IGN, ..default };
    guest.lock().set_action(REAL_TIME, ignore);
    assert_eq!(guest.lock().pending(), 0);
}

#[test]
fn a_timer_wakes_a_thread_that_waits_for_its_signal() {
    let guest = guest();
    guest.lock().block_exactly(bit(SIGALRM));
    let setting = Setting { value: Duration::from_millis(1), ..Setting::default() };
    guest.lock().set_timer(ALARM, setting).unwrap();
    assert_eq!(
        watchers::wait(&guest, |_| bit(SIGALRM), None).map(|info| info.si_signo),
        Ok(SIGALRM)
    );
}
