//! Stopping a guest.
//!
//! Whoever stops a guest records why in one word, gets the attention of each of
//! its threads, and signals them in case they are blocked. Every host call tests
//! the word before and after it runs.

mod deadline;
mod descendants;
mod family;
mod future;
mod overseer;
mod subreaper;

use std::fmt;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};

pub(crate) use deadline::{Deadline, REPEAT, start_timers};
pub(crate) use descendants::Descendants;
pub(crate) use family::Family;
pub use future::block_on;
pub(crate) use overseer::Overseer;
pub use subreaper::fork_guest;

use crate::exit::{Ending, Exit, Fatal};
use crate::lock;
use crate::sys::current::{self, Member};
use crate::sys::thread::Target;

#[derive(Default)]
pub(crate) struct Control {
    /// Zero, or an [`Ending`].
    word: AtomicU32,
    targets: Mutex<Vec<Target>>,
    /// For a guest that runs in other processes.
    family: Option<Family>,
}

impl Control {
    pub(crate) fn of_family(family: Family) -> Self {
        Self { family: Some(family), ..Self::default() }
    }

    #[inline]
    pub(crate) fn word(&self) -> &AtomicU32 {
        &self.word
    }

    #[inline]
    pub(crate) fn check(&self) -> Result<(), Ending> {
        match self.word.load(Ordering::Relaxed) {
            0 => Ok(()),
            word => {
                std::hint::cold_path();
                Ending::from_word(word).map_or(Ok(()), Err)
            }
        }
    }

    /// Ends the guest when its current host call returns. Only the first ending
    /// counts, and returns true. Async-signal-safe.
    pub(crate) fn record(&self, ending: Ending) -> bool {
        let first =
            self.word.compare_exchange(0, ending.to_word(), Ordering::SeqCst, Ordering::SeqCst);
        if current::member(self).is_some() {
            current::attend();
        }
        first.is_ok()
    }

    /// Takes back the ending that `execve` has stopped the other threads with.
    pub(crate) fn resume(&self) {
        self.supersede_exec(0);
    }

    fn supersede_exec(&self, word: u32) {
        let replaced = Ending::Fatal(Fatal::Replaced).to_word();
        let _ = self.word.compare_exchange(replaced, word, Ordering::SeqCst, Ordering::SeqCst);
    }

    /// Ends the guest from any thread, whatever it is doing. Returns whether any
    /// of its threads is still there.
    pub(crate) fn stop(&self, ending: Ending) -> bool {
        // A deadline must not be lost to an `execve`, which takes its ending back.
        if let Ending::Exit(_) = ending {
            self.supersede_exec(ending.to_word());
        }
        self.record(ending);
        if let Some(family) = &self.family {
            family.kill();
        }
        let targets = self.targets();
        targets.iter().for_each(Target::interrupt);
        !targets.is_empty()
    }

    /// Has one thread look at its signals.
    pub(crate) fn poke(&self, member: Member) {
        if current::member(self) == Some(member) {
            current::attend();
        } else if let Some(target) = self.targets().iter().find(|target| target.member == member) {
            target.poke();
        }
    }

    pub(crate) fn targets(&self) -> MutexGuard<'_, Vec<Target>> {
        lock(&self.targets)
    }

    /// Whoever sets a target must call [`check`](Self::check) afterwards, for a
    /// stop that came before.
    pub(crate) fn set_target(&self, target: Target) {
        let mut targets = self.targets();
        targets.retain(|other| other.member != target.member);
        targets.push(target);
    }

    pub(crate) fn remove_target(&self, member: Member) {
        self.targets().retain(|target| target.member != member);
    }

    pub(crate) fn family(&self) -> Option<&Family> {
        self.family.as_ref()
    }
}

/// Kills one guest, from any thread.
#[derive(Clone)]
pub struct KillHandle(pub(crate) Arc<Control>);

impl KillHandle {
    /// Ends the guest as `SIGKILL` would, unless it has ended already.
    ///
    /// This returns without waiting for it. A guest that was compiled without
    /// stop checks runs on until it calls the host. So does one whose export you call
    /// outside [`supervise`](crate::supervise), and a blocked call of its is not interrupted.
    pub fn kill(&self) {
        if self.0.stop(Ending::Exit(Exit::Signal(thinwall_abi::consts::SIGKILL))) {
            deadline::insist(&self.0);
        }
    }
}

impl fmt::Debug for KillHandle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("KillHandle").finish_non_exhaustive()
    }
}
