//! A guest's signal state, which the host's threads know nothing of.
//!
//! A guest gets the signals that it sends itself, and those that its own calls
//! raise. They can be blocked, ignored or fatal.

use std::collections::BTreeMap;

use thinwall_abi::consts::*;
use thinwall_abi::layout::sigaction::{self, SIG_DFL, SIG_IGN};
use thinwall_abi::layout::stack;
use thinwall_abi::{Errno, Layout};

use super::Outcome;
use super::process::{process_id, thread_id};
use crate::call::low;
use crate::exit::{Ending, Fatal};
use crate::fields::Fields;
use crate::kernel::Process;
use crate::sys::forward::{Changes, forward_with};
use crate::{Call, Exit, lock, sys};

const SIGNALS: i32 = 64;
const UNCATCHABLE: u64 = bit(SIGKILL) | bit(SIGSTOP);
const IGNORED_BY_DEFAULT: u64 = bit(SIGCHLD) | bit(SIGCONT) | bit(SIGURG) | bit(SIGWINCH);
const STOPPING: u64 = bit(SIGSTOP) | bit(SIGTSTP) | bit(SIGTTIN) | bit(SIGTTOU);

type Action = [u8; Layout::Sigaction.size() as usize];
type Stack = [u8; Layout::Stack.size() as usize];

const fn bit(signal: i32) -> u64 {
    1 << (signal - 1)
}

#[derive(Default)]
pub(crate) struct Signals {
    /// The signals whose action the guest has set.
    actions: Vec<(i32, Action)>,
    blocked: u64,
    pending: u64,
    /// By descriptor, what a signalfd was last asked to watch.
    watched: BTreeMap<i32, u64>,
    alternate_stack: Option<Stack>,
}

impl Signals {
    fn action(&self, signal: i32) -> Action {
        self.actions.iter().find(|(own, _)| *own == signal).map_or([0; _], |(_, action)| *action)
    }

    fn handler(&self, signal: i32) -> i32 {
        self.action(signal).i32_at(sigaction::HANDLER)
    }

    fn ignores(&self, signal: i32) -> bool {
        match self.handler(signal) {
            SIG_DFL => bit(signal) & IGNORED_BY_DEFAULT != 0,
            handler => handler == SIG_IGN,
        }
    }

    /// Acts on the pending signals that `blocked` lets through. Returns whether
    /// that ended the guest.
    fn deliver(&mut self, process: &Process, blocked: u64) -> bool {
        while self.pending & !blocked != 0 {
            let signal = (self.pending & !blocked).trailing_zeros().cast_signed() + 1;
            self.pending &= !bit(signal);
            if !self.ignores(signal) {
                process.control.record(match self.handler(signal) {
                    SIG_DFL => Ending::Exit(Exit::Signal(signal)),
                    _ => Ending::Fatal(Fatal::SignalHandler(signal)),
                });
                return true;
            }
        }
        false
    }
}

fn check_size(call: &Call<'_>, index: usize) -> Result<(), Errno> {
    if call.u32(index) == Layout::Sigset.size() { Ok(()) } else { Err(Errno::EINVAL) }
}

pub(super) fn rt_sigaction(call: &Call<'_>) -> Outcome {
    check_size(call, 3)?;
    let (signal, new) = (call.i32(0), call.optional(1)?);
    if !(1..=SIGNALS).contains(&signal) || new.is_some() && bit(signal) & UNCATCHABLE != 0 {
        return Err(Errno::EINVAL);
    }
    let mut signals = lock(&call.process.signals);
    let old = signals.action(signal);
    if let Some(new) = new {
        let mut action: Action = new.array_at(0);
        action.put(sigaction::MASK, (new.u64_at(sigaction::MASK) & !UNCATCHABLE).to_le_bytes());
        signals.actions.retain(|(own, _)| *own != signal);
        signals.actions.push((signal, action));
        if signals.ignores(signal) {
            signals.pending &= !bit(signal);
        }
    }
    call.optional_output(2, &old).map(|()| 0)
}

pub(super) fn rt_sigprocmask(call: &Call<'_>) -> Outcome {
    check_size(call, 3)?;
    let mut signals = lock(&call.process.signals);
    let old = signals.blocked;
    if let Some(set) = call.optional(1)? {
        let set = set.u64_at(0) & !UNCATCHABLE;
        let blocked = match call.i32(0) {
            SIG_BLOCK => old | set,
            SIG_UNBLOCK => old & !set,
            SIG_SETMASK => set,
            _ => return Err(Errno::EINVAL),
        };
        signals.blocked = blocked;
        signals.deliver(call.process, blocked);
    }
    call.optional_output(2, &old.to_le_bytes()).map(|()| 0)
}

/// For a call that waits with another mask in place.
pub(super) fn wait_with_mask(process: &Process, mask: u64) -> Result<(), Errno> {
    if lock(&process.signals).deliver(process, mask) { Err(Errno::EINTR) } else { Ok(()) }
}

pub(super) fn rt_sigpending(call: &Call<'_>) -> Outcome {
    let pending = lock(&call.process.signals).pending.to_le_bytes();
    match pending.get(..call.u32(1) as usize).ok_or(Errno::EINVAL)? {
        [] => Ok(0),
        wanted => call.output(0, wanted).map(|()| 0),
    }
}

pub(super) fn sigaltstack(call: &Call<'_>) -> Outcome {
    const MINSIGSTKSZ: u32 = 2048;
    const SS_AUTODISARM: i32 = i32::MIN;

    let mut signals = lock(&call.process.signals);
    let old = signals.alternate_stack.unwrap_or_else(|| {
        let mut disabled = Stack::default();
        disabled.put(stack::FLAGS, libc::SS_DISABLE.to_le_bytes());
        disabled
    });
    if let Some(new) = call.optional(0)? {
        let flags = new.i32_at(stack::FLAGS);
        signals.alternate_stack = match flags & !SS_AUTODISARM {
            libc::SS_DISABLE => None,
            0 | libc::SS_ONSTACK if new.u32_at(stack::LEN) < MINSIGSTKSZ => {
                return Err(Errno::ENOMEM);
            }
            0 | libc::SS_ONSTACK => {
                let mut stack: Stack = new.array_at(0);
                stack.put(stack::FLAGS, (flags & SS_AUTODISARM).to_le_bytes());
                Some(stack)
            }
            _ => return Err(Errno::EINVAL),
        };
    }
    call.optional_output(1, &old).map(|()| 0)
}

pub(super) fn kill(call: &Call<'_>) -> Outcome {
    // Of its process group, 0, the guest may signal only itself.
    send(call, [0, process_id()].contains(&call.i32(0)))
}

pub(super) fn tkill(call: &Call<'_>) -> Outcome {
    if call.i32(0) <= 0 {
        return Err(Errno::EINVAL);
    }
    send(call, call.i32(0) == thread_id())
}

fn send(call: &Call<'_>, is_own: bool) -> Outcome {
    match (call.i32(1), is_own) {
        (..0 | 65.., _) => Err(Errno::EINVAL),
        (_, false) => Err(Errno::EPERM),
        (0, true) => Ok(0),
        (signal, true) => raise(call.process, signal).map(|()| 0),
    }
}

fn raise(process: &Process, signal: i32) -> Result<(), Errno> {
    let mut signals = lock(&process.signals);
    let blocked = signals.blocked;
    let would_stop = bit(signal) & STOPPING != 0 && signals.handler(signal) == SIG_DFL;
    let watched = signals.watched.values().any(|mask| bit(signal) & blocked & mask != 0);
    if would_stop || watched {
        return Err(Errno::ENOSYS);
    }
    signals.pending |= bit(signal);
    signals.deliver(process, blocked);
    Ok(())
}

/// On the guest's thread the signal is blocked, so it is still pending if Linux raised it.
#[cold]
pub(super) fn collect_from_host(process: &Process, signal: i32) {
    if sys::thread::take_pending(signal) {
        let _ = raise(process, signal);
    }
}

pub(super) fn signalfd4(call: &mut Call<'_>) -> Outcome {
    check_size(call, 2)?;
    let watched = call.required(1)?.u64_at(0);
    let fd = call.i32(0);
    // With a mask, the descriptor would take the host's signals.
    let changes = Changes { inputs: &[(1, &[0; 8])], new_fd: (fd == -1).then_some(3) };
    let created = forward_with(call, &changes)?;
    let fd = if fd == -1 { low(created) } else { fd };
    lock(&call.process.signals).watched.insert(fd, watched);
    Ok(fd.into())
}
