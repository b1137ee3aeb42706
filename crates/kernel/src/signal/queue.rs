//! Signals that wait to be taken.

use std::collections::VecDeque;

use thinwall_abi::Errno;

use crate::sys::fields::Fields;
use crate::sys::signals::{SigSet, bit};

const FIRST_REAL_TIME: i32 = 32;

/// The most that a guest's queues hold together. Linux allows a user about as many.
pub(super) const CAPACITY: usize = 1 << 14;

/// The part of a `siginfo_t` that is ever used. Guest and host lay it out alike.
#[derive(Clone, Copy)]
pub(crate) struct SigInfo(pub(crate) [u8; 48]);

impl SigInfo {
    pub(crate) const CODE: usize = 8;
    /// The sender's process and user, or a timer's id and overruns.
    pub(crate) const SOURCE: [usize; 2] = [16, 20];
    pub(crate) const VALUE: usize = 24;

    pub(crate) fn new(signal: i32, code: i32, source: [i32; 2]) -> Self {
        let mut bytes = [0; _];
        for (offset, field) in [0, Self::CODE]
            .into_iter()
            .chain(Self::SOURCE)
            .zip([signal, code].into_iter().chain(source))
        {
            bytes.put(offset, field.to_le_bytes());
        }
        Self(bytes)
    }

    /// As if this process had sent it.
    pub(crate) fn from_here(signal: i32, code: i32) -> Self {
        let user = rustix::process::getuid().as_raw().cast_signed();
        Self::new(signal, code, [rustix::process::getpid().as_raw_pid(), user])
    }

    pub(crate) fn signal(&self) -> i32 {
        self.0.i32_at(0)
    }

    pub(crate) fn code(&self) -> i32 {
        self.0.i32_at(Self::CODE)
    }

    pub(crate) fn whole(&self) -> [u8; 128] {
        let mut bytes = [0; _];
        bytes.put(0, self.0);
        bytes
    }
}

#[derive(Default)]
pub(crate) struct Queue {
    infos: VecDeque<SigInfo>,
    set: SigSet,
}

impl Queue {
    pub(crate) fn set(&self) -> SigSet {
        self.set
    }

    pub(super) fn len(&self) -> usize {
        self.infos.len()
    }

    /// Only a real-time signal can be pending more than once, and only with room for it.
    pub(super) fn push(&mut self, info: SigInfo, has_room: bool) -> Result<(), Errno> {
        let is_pending = self.set & bit(info.signal()) != 0;
        if is_pending && info.signal() < FIRST_REAL_TIME {
            return Ok(());
        } else if is_pending && !has_room {
            return Err(Errno::EAGAIN);
        }
        self.set |= bit(info.signal());
        self.infos.push_back(info);
        Ok(())
    }

    /// The lowest of `wanted`, in the order of arrival.
    pub(super) fn peek(&self, wanted: SigSet) -> Option<i32> {
        (self.set & wanted != 0).then(|| (self.set & wanted).trailing_zeros().cast_signed() + 1)
    }

    pub(super) fn take(&mut self, wanted: SigSet) -> Option<SigInfo> {
        let signal = self.peek(wanted)?;
        let info = self.infos.remove(self.infos.iter().position(|info| info.signal() == signal)?);
        if !self.infos.iter().any(|info| info.signal() == signal) {
            self.set &= !bit(signal);
        }
        info
    }

    pub(super) fn discard(&mut self, unwanted: SigSet) {
        if self.set & unwanted != 0 {
            self.infos.retain(|info| bit(info.signal()) & unwanted == 0);
            self.set &= !unwanted;
        }
    }

    pub(super) fn iter_mut(&mut self) -> impl Iterator<Item = &mut SigInfo> {
        self.infos.iter_mut()
    }
}
