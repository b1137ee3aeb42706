//! What a guest has asked to be done with each signal.

use thinwall_abi::Layout;
use thinwall_abi::consts::*;
use thinwall_abi::layout::sigaction::{
    SIG_DFL, SIG_IGN, {self},
};

use crate::sys::fields::Fields;
use crate::sys::signals::caught::{
    Disposition, {self},
};
use crate::sys::signals::{HARMLESS, LAST, SigSet, UNCATCHABLE, bit, fatal, masks};

/// `SIG_IGN` in Rust's `libc`, whose standard library sets it for `SIGPIPE` before `main`.
const RUST_SIG_IGN: i32 = 1;

/// The argument of `rt_sigaction`.
#[derive(Clone, Copy, Default)]
pub(crate) struct SigAction(pub(crate) [u8; Layout::Sigaction.size() as usize]);

impl SigAction {
    pub(super) fn handler(&self) -> i32 {
        self.0.i32_at(sigaction::HANDLER)
    }

    pub(super) fn has(&self, flag: i32) -> bool {
        self.0.i32_at(sigaction::FLAGS) & flag != 0
    }

    pub(super) fn mask(&self) -> SigSet {
        self.0.u64_at(sigaction::MASK)
    }

    pub(super) fn with_handler(mut self, handler: i32) -> Self {
        self.0.put(sigaction::HANDLER, handler.to_le_bytes());
        self
    }

    pub(super) fn read_from_rust(self) -> Self {
        if self.handler() == RUST_SIG_IGN { self.with_handler(SIG_IGN) } else { self }
    }

    pub(super) fn spelled_for_rust(self) -> Self {
        if self.handler() == SIG_IGN { self.with_handler(RUST_SIG_IGN) } else { self }
    }
}

#[derive(Default)]
pub(crate) struct Actions {
    /// Only those that the guest has set.
    list: Vec<(i32, SigAction)>,
    handled: SigSet,
    ignored: SigSet,
    /// Whether Linux is told, because the process is the guest's.
    pub(super) is_real: bool,
}

impl Actions {
    /// Takes on what a new program would inherit from this process.
    pub(super) fn inherit(&mut self) {
        self.is_real = true;
        for signal in
            (1..=LAST).filter(|signal| bit(*signal) & (UNCATCHABLE | masks::reserved()) == 0)
        {
            // Rust ignores SIGPIPE for itself, and restores it for a program that it executes.
            if signal != SIGPIPE && caught::is_ignored(signal) {
                self.set(signal, SigAction::default().with_handler(SIG_IGN));
            } else {
                caught::set_disposition(signal, fatal::default_for(signal), 0);
            }
        }
    }

    pub(crate) fn get(&self, signal: i32) -> SigAction {
        self.list
            .iter()
            .find(|(own, _)| *own == signal)
            .map(|(_, action)| *action)
            .unwrap_or_default()
    }

    pub(super) fn set(&mut self, signal: i32, mut action: SigAction) {
        let mask = action.mask() & !UNCATCHABLE;
        action.0.put(sigaction::MASK, mask.to_le_bytes());
        self.list.retain(|(own, _)| *own != signal);
        self.list.push((signal, action));
        (self.handled, self.ignored) = (self.handled & !bit(signal), self.ignored & !bit(signal));
        let disposition = match action.handler() {
            SIG_DFL => fatal::default_for(signal),
            SIG_IGN => {
                self.ignored |= bit(signal);
                Disposition::Ignore
            }
            _ => {
                self.handled |= bit(signal);
                Disposition::Catch
            }
        };
        if self.is_real && bit(signal) & masks::reserved() == 0 {
            caught::set_disposition(signal, disposition, action.0.i32_at(sigaction::FLAGS));
        }
    }

    /// As `execve` does.
    pub(super) fn forget_handlers(&mut self) {
        for (signal, action) in self.list.clone() {
            let handler = if action.handler() == SIG_IGN { SIG_IGN } else { SIG_DFL };
            self.set(signal, SigAction::default().with_handler(handler));
        }
    }

    pub(super) fn handled(&self) -> SigSet {
        self.handled
    }

    /// Those that are ignored, also by default.
    pub(super) fn ignored(&self) -> SigSet {
        self.ignored | HARMLESS & !self.handled
    }

    /// Those whose default action, to stop or to kill, stands.
    pub(crate) fn by_default(&self) -> SigSet {
        !(self.handled | self.ignored())
    }
}
