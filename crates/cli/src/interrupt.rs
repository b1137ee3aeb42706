//! The signals that end the command. They are held back while it has temporary files to remove.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, LazyLock, Mutex, MutexGuard};
use std::time::Duration;
use std::{fs, process, thread};

use anyhow::Result;
use rustix::process::{Pid, Signal, getpid, kill_process};
use rustix::thread::gettid;
use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM};
use signal_hook::iterator::Signals;
use signal_hook::low_level::emulate_default_handler;
use thinwall::KillHandle;
use thinwall_os::signals::is_ignored;

/// Whether no part of the command has yet taken these signals over.
static IS_UNHANDLED: LazyLock<Arc<AtomicBool>> = LazyLock::new(|| Arc::new(true.into()));

/// The signals that end the command, less any that `nohup` or a shell has set to be ignored.
fn heeded() -> impl Iterator<Item = i32> {
    [SIGHUP, SIGINT, SIGQUIT, SIGTERM].into_iter().filter(|signal| !is_ignored(*signal))
}

/// If this is process 1, as in a container, installs handlers that end the command. Linux takes no
/// default action for that process.
pub(crate) fn end_as_init() -> Result<()> {
    for signal in heeded().filter(|_| getpid().is_init()) {
        signal_hook::flag::register_conditional_shutdown(
            signal,
            128 + signal,
            IS_UNHANDLED.clone(),
        )?;
    }
    Ok(())
}

/// Disables the handlers of [`end_as_init`]. Call it once other handlers are in place.
pub(crate) fn hand_over() {
    IS_UNHANDLED.store(false, Ordering::SeqCst);
}

/// Ends the command as the signal's default action would.
pub(crate) fn die_of(signal: i32) -> ! {
    if !getpid().is_init() {
        let _ = emulate_default_handler(signal);
    }
    process::exit(128 + signal)
}

/// What [`defer`] shares with the thread that receives the signals.
struct State {
    /// Whether that thread has been started.
    is_watching: bool,
    is_deferring: bool,
    /// The first signal that has been held back.
    pending: Option<i32>,
    guest: Option<KillHandle>,
}

fn state() -> MutexGuard<'static, State> {
    static STATE: Mutex<State> =
        Mutex::new(State { is_watching: false, is_deferring: false, pending: None, guest: None });
    thinwall_os::lock(&STATE)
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
        die_of(signal);
    }
    Ok(outcome)
}

/// As [`defer`], and a signal kills the programs that `work` has started, so that it ends promptly.
pub(crate) fn defer_killing_children<T>(work: impl FnOnce() -> T) -> Result<T> {
    let children = format!("/proc/self/task/{}/children", gettid().as_raw_nonzero());
    let kill_children = move || {
        let children = fs::read_to_string(&children).unwrap_or_default();
        let ids = children.split_whitespace().filter_map(|id| Pid::from_raw(id.parse().ok()?));
        ids.for_each(|child| _ = kill_process(child, Signal::KILL));
    };
    thread::scope(|scope| {
        let (_until_done, done) = mpsc::channel::<()>();
        // A signal may come before the program has been started.
        thread::Builder::new().spawn_scoped(scope, move || {
            while done.recv_timeout(Duration::from_millis(50)) == Err(RecvTimeoutError::Timeout) {
                state().pending.inspect(|_| kill_children());
            }
        })?;
        defer(work)
    })
}

/// Within [`defer`], has a signal kill this guest, so that the work ends promptly.
pub(crate) fn kill_on_signal(guest: KillHandle) {
    let mut state = state();
    if state.pending.is_some() {
        guest.kill();
    }
    state.guest = Some(guest);
}

/// Starts the thread that receives the signals. It ends the command, or during [`defer`] holds the
/// signal back and kills the guest.
fn watch() -> Result<()> {
    let mut signals = Signals::new(heeded())?;
    hand_over();
    thread::Builder::new().spawn(move || {
        for signal in &mut signals {
            let mut state = state();
            if state.is_deferring {
                state.pending.get_or_insert(signal);
                state.guest.iter().for_each(KillHandle::kill);
            } else {
                die_of(signal);
            }
        }
    })?;
    state().is_watching = true;
    Ok(())
}
