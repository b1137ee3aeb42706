//! The process's real signals: the handlers that Thinwall installs, and its threads' masks.
//!
//! A guest's own view of signals is in [`signal`](crate::signal).

pub(crate) mod actions;
pub(crate) mod caught;
pub(crate) mod fatal;
pub(crate) mod fault_recovery;
pub(crate) mod faults;
pub(crate) mod interrupts;
pub(crate) mod masks;
pub(crate) mod preempt;
pub(crate) mod sent_faults;
pub(crate) mod write_signals;

use thinwall_abi::consts::*;
use thinwall_abi::layout::Sigset;

/// The set of one signal.
pub(crate) const fn bit(signal: i32) -> Sigset {
    1 << (signal - 1)
}

/// The highest signal.
pub(crate) const LAST: i32 = 64;
pub(crate) const UNCATCHABLE: Sigset = bit(SIGKILL) | bit(SIGSTOP);
/// The signals by which a guest traps. Linux kills a process that faults with one of them blocked.
pub(crate) const FAULTS: Sigset = bit(SIGILL) | bit(SIGBUS) | bit(SIGFPE) | bit(SIGSEGV);
/// The signals that stop a process by default.
pub(crate) const SUSPENDING: Sigset = bit(SIGSTOP) | bit(SIGTSTP) | bit(SIGTTIN) | bit(SIGTTOU);
/// The signals that do nothing by default.
pub(crate) const HARMLESS: Sigset = bit(SIGCHLD) | bit(SIGCONT) | bit(SIGURG) | bit(SIGWINCH);
