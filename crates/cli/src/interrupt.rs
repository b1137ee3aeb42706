//! Holds back the signals that end the command, while it has temporary files to remove.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread;

use anyhow::Result;
use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM};
use signal_hook::iterator::Signals;
use signal_hook::low_level::emulate_default_handler;
use thinwall::KillHandle;
use thinwall::memory::signals::action_of;

struct State {
    is_watching: bool,
    is_deferring: bool,
    pending: Option<i32>,
    guest: Option<KillHandle>,
}

fn state() -> MutexGuard<'static, State> {
    static STATE: Mutex<State> =
        Mutex::new(State { is_watching: false, is_deferring: false, pending: None, guest: None });
    STATE.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Runs `work` to its end. A signal that arrives meanwhile ends the command afterwards.
pub(crate) fn defer<T>(work: impl FnOnce() -> T) -> Result<T> {
    if !state().is_watching {
        watch()?;
    }
    state().is_deferring = true;
    let outcome = work();
    let mut state = state();
    state.is_deferring = false;
    state.guest = None;
    if let Some(signal) = state.pending {
        emulate_default_handler(signal)?;
    }
    Ok(outcome)
}

/// Within [`defer`], has a signal kill this guest, so that the work ends promptly.
pub(crate) fn kill_on_signal(guest: KillHandle) {
    let mut state = state();
    if state.pending.is_some() {
        guest.kill();
    }
    state.guest = Some(guest);
}

fn watch() -> Result<()> {
    // A signal that `nohup` or a shell has set to be ignored stays so.
    let is_heeded = |signal: &i32| action_of(*signal).sa_sigaction != libc::SIG_IGN;
    let mut signals =
        Signals::new([SIGHUP, SIGINT, SIGQUIT, SIGTERM].into_iter().filter(is_heeded))?;
    thread::Builder::new().spawn(move || {
        for signal in &mut signals {
            let mut state = state();
            if state.is_deferring {
                state.pending.get_or_insert(signal);
                state.guest.iter().for_each(KillHandle::kill);
            } else {
                let _ = emulate_default_handler(signal);
            }
        }
    })?;
    state().is_watching = true;
    Ok(())
}
