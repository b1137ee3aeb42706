//! Signals that wait to be taken.

use std::collections::VecDeque;

use thinwall_abi::Errno;
use thinwall_abi::layout::{Siginfo, SiginfoHead, Sigset};
use zerocopy::FromZeros;

use crate::sys;
use crate::sys::signals::bit;

const FIRST_REAL_TIME: i32 = 32;

/// The most signals that a guest's queues hold together. Linux allows a user about as many.
pub(super) const CAPACITY: usize = 1 << 14;

/// The `siginfo_t` of a signal that has no sender.
pub(crate) fn info(si_signo: i32, si_code: i32) -> SiginfoHead {
    SiginfoHead { si_signo, si_code, ..SiginfoHead::new_zeroed() }
}

/// The `siginfo_t` of a signal that this process has sent.
pub(crate) fn info_from_self(signal: i32, code: i32) -> SiginfoHead {
    let si_uid = rustix::process::getuid().as_raw().cast_signed();
    SiginfoHead { si_pid: sys::getpid(), si_uid, ..info(signal, code) }
}

/// Pads the head of a `siginfo_t` to the size that a guest gets.
pub(crate) fn whole_info(head: SiginfoHead) -> Siginfo {
    Siginfo { head, unused: [0; _] }
}

/// The pending signals of a thread or a process, in the order of their arrival.
#[derive(Default)]
pub(crate) struct Queue {
    infos: VecDeque<SiginfoHead>,
    set: Sigset,
}

impl Queue {
    /// The set of the signals in the queue.
    pub(crate) fn set(&self) -> Sigset {
        self.set
    }

    pub(super) fn len(&self) -> usize {
        self.infos.len()
    }

    /// Adds a signal. Only a real-time signal can be pending more than once, and only if
    /// `has_room`.
    pub(super) fn push(&mut self, info: SiginfoHead, has_room: bool) -> Result<(), Errno> {
        let is_pending = self.set & bit(info.si_signo) != 0;
        if is_pending && info.si_signo < FIRST_REAL_TIME {
            return Ok(());
        } else if is_pending && !has_room {
            return Err(Errno::EAGAIN);
        }
        self.set |= bit(info.si_signo);
        self.infos.push_back(info);
        Ok(())
    }

    /// The lowest pending signal in `wanted`.
    pub(super) fn peek(&self, wanted: Sigset) -> Option<i32> {
        (self.set & wanted != 0).then(|| (self.set & wanted).trailing_zeros().cast_signed() + 1)
    }

    /// Removes the oldest entry of the lowest pending signal in `wanted`.
    pub(super) fn take(&mut self, wanted: Sigset) -> Option<SiginfoHead> {
        let signal = self.peek(wanted)?;
        let info = self.infos.remove(self.infos.iter().position(|info| info.si_signo == signal)?);
        if !self.infos.iter().any(|info| info.si_signo == signal) {
            self.set &= !bit(signal);
        }
        info
    }

    pub(super) fn discard(&mut self, unwanted: Sigset) {
        if self.set & unwanted != 0 {
            self.infos.retain(|info| bit(info.si_signo) & unwanted == 0);
            self.set &= !unwanted;
        }
    }

    pub(super) fn iter_mut(&mut self) -> impl Iterator<Item = &mut SiginfoHead> {
        self.infos.iter_mut()
    }
}
