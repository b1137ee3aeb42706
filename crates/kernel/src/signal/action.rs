//! What a guest has asked to be done with each signal.

use thinwall_abi::consts::*;
use thinwall_abi::layout::{SIG_DFL, SIG_IGN, Sigaction, Sigset};
use zerocopy::FromZeros;

use crate::sys::signals::caught::{self, Disposition};
use crate::sys::signals::{FAULTS, HARMLESS, LAST, UNCATCHABLE, actions, bit, fatal};

/// `SIG_IGN` in Rust's `libc`, whose standard library sets it for `SIGPIPE` before `main`.
const RUST_SIG_IGN: i32 = 1;

/// Turns a Rust guest's `SIG_IGN` into the usual one.
pub(super) fn read_from_rust(action: Sigaction) -> Sigaction {
    if action.sa_handler == RUST_SIG_IGN {
        Sigaction { sa_handler: SIG_IGN, ..action }
    } else {
        action
    }
}

/// The reverse of [`read_from_rust`].
pub(super) fn spelled_for_rust(action: Sigaction) -> Sigaction {
    if action.sa_handler == SIG_IGN {
        Sigaction { sa_handler: RUST_SIG_IGN, ..action }
    } else {
        action
    }
}

/// An action with no flags and no mask.
pub(super) fn plain_action(sa_handler: i32) -> Sigaction {
    Sigaction { sa_handler, ..Sigaction::new_zeroed() }
}

/// A guest's action for each signal, as `sigaction` sets it.
#[derive(Default)]
pub(crate) struct Actions {
    /// The actions that have been set, by signal. Any other signal has the default.
    list: Vec<(i32, Sigaction)>,
    handled: Sigset,
    ignored: Sigset,
    /// Whether actions are also set in Linux, because the guest owns its process.
    pub(super) is_real: bool,
}

impl Actions {
    /// Takes on what a new program would inherit from this process.
    pub(super) fn inherit(&mut self) {
        self.is_real = true;
        for signal in (1..=LAST).filter(|signal| bit(*signal) & (UNCATCHABLE | FAULTS) == 0) {
            match (actions::handler_of(signal), fatal::default_for(signal)) {
                // Rust ignores SIGPIPE for itself, and restores it for a program that it executes.
                (libc::SIG_IGN, _) if signal != SIGPIPE => self.set(signal, plain_action(SIG_IGN)),
                (libc::SIG_DFL, Disposition::Default) => {}
                (_, default) => caught::set_disposition(signal, default, 0),
            }
        }
    }

    pub(crate) fn get(&self, signal: i32) -> Sigaction {
        self.list
            .iter()
            .find(|(own, _)| *own == signal)
            .map(|(_, action)| *action)
            .unwrap_or_else(Sigaction::new_zeroed)
    }

    pub(super) fn set(&mut self, signal: i32, mut action: Sigaction) {
        action.sa_mask &= !UNCATCHABLE;
        self.list.retain(|(own, _)| *own != signal);
        self.list.push((signal, action));
        (self.handled, self.ignored) = (self.handled & !bit(signal), self.ignored & !bit(signal));
        match action.sa_handler {
            SIG_DFL => {}
            SIG_IGN => self.ignored |= bit(signal),
            _ => self.handled |= bit(signal),
        }
        self.set_real(signal);
    }

    /// Gives Linux the signal's action, if the guest owns its process and traps do not need it.
    pub(super) fn set_real(&self, signal: i32) {
        if self.is_real && bit(signal) & FAULTS == 0 {
            let action = self.get(signal);
            let disposition = match action.sa_handler {
                SIG_DFL => fatal::default_for(signal),
                SIG_IGN => Disposition::Ignore,
                _ => Disposition::Catch,
            };
            caught::set_disposition(signal, disposition, action.sa_flags);
        }
    }

    /// Resets each handler to the default, as `execve` does. Ignored signals stay ignored.
    pub(super) fn forget_handlers(&mut self) {
        for (signal, action) in self.list.clone() {
            let handler = if action.sa_handler == SIG_IGN { SIG_IGN } else { SIG_DFL };
            self.set(signal, plain_action(handler));
        }
    }

    pub(super) fn handled(&self) -> Sigset {
        self.handled
    }

    /// The signals that are ignored, by request or by default.
    pub(super) fn ignored(&self) -> Sigset {
        self.ignored | HARMLESS & !self.handled
    }

    /// The signals that have their default action, where that is to suspend or to kill.
    pub(crate) fn by_default(&self) -> Sigset {
        !(self.handled | self.ignored())
    }
}
