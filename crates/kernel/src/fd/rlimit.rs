//! `RLIMIT_NOFILE`, for a guest that has taken over its process.
//!
//! The host has descriptors of its own there, so the guest's limit is kept here, and bounds only its
//! numbers. The real limit is raised as far as it goes. The guest is told a hard limit that leaves
//! the host its reserve below the real one.

use std::sync::atomic::Ordering::Relaxed;

use rustix::process::{self, Resource};
use thinwall_abi::Errno;
use thinwall_abi::layout::Rlimit;
use thinwall_os::lock;

use crate::fd::{FdMap, share};
use crate::sys::errno;

/// The descriptors that the host may need besides those that it starts with: to resolve a path, to
/// load a module, or for the second descriptor of a `dup2`.
const HEADROOM: u64 = 32;

#[derive(Clone, Copy)]
pub(super) struct OwnLimit {
    /// The limit as the guest has inherited or set it, and as a native program inherits it.
    nominal: Rlimit,
    /// The real limit, both soft and hard.
    real: u64,
    /// How much of the real limit is the host's.
    reserve: u64,
    /// The hard limit that the guest has inherited.
    inherited: u64,
}

impl OwnLimit {
    /// The highest limit that the real one leaves room for.
    fn most(self) -> u64 {
        self.real.saturating_sub(self.reserve).max(self.real / 2).min(share::MOST.into())
    }

    /// The limit that the guest is told, and gets.
    fn effective(self) -> Rlimit {
        let most = self.most();
        Rlimit {
            rlim_cur: self.nominal.rlim_cur.min(most),
            rlim_max: self.nominal.rlim_max.min(most),
        }
    }

    /// Raises the real limit so that the guest can have `wanted`, which takes a privilege.
    fn make_room(&mut self, wanted: u64) -> Result<(), Errno> {
        let real = wanted.saturating_add(self.reserve);
        if real > self.real {
            set_real(real, real)?;
            self.real = real;
        }
        Ok(())
    }
}

fn set_real(soft: u64, hard: u64) -> Result<(), Errno> {
    let limit = process::Rlimit { current: Some(soft), maximum: Some(hard) };
    process::setrlimit(Resource::Nofile, limit).map_err(errno)
}

impl FdMap {
    /// Makes the process's limit the guest's.
    pub(crate) fn take_over_limit(&self) {
        let inherited = process::getrlimit(Resource::Nofile);
        let [rlim_cur, rlim_max] =
            [inherited.current, inherited.maximum].map(|it| it.unwrap_or(u64::MAX));
        let real = set_real(rlim_max, rlim_max).map_or(rlim_cur, |()| rlim_max);
        let reserve = u64::from(share::lowest_free()) + HEADROOM;
        let mut limit =
            OwnLimit { nominal: Rlimit { rlim_cur, rlim_max }, real, reserve, inherited: rlim_max };
        let _ = limit.make_room(rlim_max);
        self.enforce(lock(&self.allocator).limit.insert(limit));
    }

    fn enforce(&self, limit: &OwnLimit) {
        // Some descriptors count without a number. They get a quarter of the reserve, and the rest
        // stays free: killing the guest's children takes descriptors.
        let ceiling = limit.most() + (limit.real - limit.most()).min(HEADROOM) / 4;
        self.share.own_ceiling.store(ceiling.try_into().unwrap_or(u32::MAX), Relaxed);
        self.share.host_limit.store(limit.effective().rlim_cur.try_into().unwrap_or(0), Relaxed);
    }

    /// Returns the guest's limit, and sets it to `new` as `prlimit` would. Returns `None` unless the
    /// guest has [taken the limit over](Self::take_over_limit).
    pub(crate) fn swap_limit(&self, new: Option<Rlimit>) -> Option<Result<Rlimit, Errno>> {
        let mut allocator = lock(&self.allocator);
        let limit = allocator.limit.as_mut()?;
        let old = limit.effective();
        let set = |new: Rlimit| {
            if new.rlim_cur > new.rlim_max {
                return Err(Errno::EINVAL);
            } else if new.rlim_max > old.rlim_max {
                // Linux decides who may raise a hard limit, so ask it for more than the real one.
                limit.make_room(new.rlim_max.max(limit.real.saturating_sub(limit.reserve) + 1))?;
            }
            limit.nominal = new;
            self.enforce(limit);
            Ok(())
        };
        Some(new.map_or(Ok(()), set).map(|()| old))
    }

    /// Whether the guest has lowered its hard limit, so that handing it over cannot be undone.
    pub(crate) fn has_lowered_limit(&self) -> bool {
        lock(&self.allocator).limit.is_some_and(|limit| limit.nominal.rlim_max < limit.inherited)
    }

    /// Makes the guest's limit the real one, so that a native program inherits it.
    pub(crate) fn hand_over_limit(&self) {
        if let Some(OwnLimit { nominal, .. }) = lock(&self.allocator).limit {
            let _ = set_real(nominal.rlim_cur, nominal.rlim_max);
        }
    }

    /// Undoes [`hand_over_limit`](Self::hand_over_limit), as far as a lowered hard limit allows.
    pub(crate) fn take_back_limit(&self) {
        if let Some(limit) = &mut lock(&self.allocator).limit {
            if set_real(limit.real, limit.real).is_err() {
                limit.real = limit.nominal.rlim_max;
                let _ = set_real(limit.real, limit.real);
            }
            self.enforce(limit);
        }
    }
}
