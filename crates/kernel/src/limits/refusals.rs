//! What a guest has been refused, for its status.

use std::fmt;

use thinwall_abi::Syscall;

/// How many words hold a [`Refusals`]: a bit for each syscall, and then one for each reason.
pub(super) const WORDS: usize = BITS.div_ceil(64);
pub(super) const BITS: usize = Syscall::ALL.len() + NativeRefusal::ALL.len();

/// Why a guest with mounts cannot execute a native program, which only Landlock could confine.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum NativeRefusal {
    /// Landlock is missing, disabled or forbidden.
    NoLandlock,
    /// A read-only directory lies inside a writable one.
    ReadOnlyMount,
    /// The cache, or another protected path, lies inside a writable directory.
    Protected,
}

impl NativeRefusal {
    const ALL: [Self; 3] = [Self::NoLandlock, Self::ReadOnlyMount, Self::Protected];

    pub(super) fn bit(self) -> usize {
        Syscall::ALL.len() + self as usize
    }
}

impl fmt::Display for NativeRefusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::NoLandlock => {
                "only Landlock can keep one to the mounts, and Landlock is missing or disabled here"
            }
            Self::ReadOnlyMount => {
                "one could write to a read-only mount that lies inside a writable mount; \
                 mount the two side by side"
            }
            Self::Protected => {
                "one could write to the cache or another protected path, which lies inside a \
                 writable mount; mount less, or move the cache"
            }
        })
    }
}

/// What a guest has been refused, in any of its processes. It displays as a clause that says so.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Refusals(pub(super) [u64; WORDS]);

impl Refusals {
    fn has(&self, bit: usize) -> bool {
        self.0[bit / 64] >> (bit % 64) & 1 == 1
    }

    /// Whether nothing has been refused.
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// The syscalls that a policy, or a layer that [said so](crate::Call::note_refusal), has refused.
    pub fn syscalls(&self) -> impl Iterator<Item = Syscall> + use<> {
        let refusals = *self;
        Syscall::ALL.iter().copied().filter(move |syscall| refusals.has(*syscall as usize))
    }

    /// Why the mounts have not let the guest execute a native program, if it has tried.
    pub fn native_program(&self) -> Option<NativeRefusal> {
        NativeRefusal::ALL.into_iter().find(|reason| self.has(reason.bit()))
    }
}

impl fmt::Display for Refusals {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names: Vec<_> = self.syscalls().map(Syscall::name).collect();
        let calls = (!names.is_empty()).then(|| format!("its policy refused {}", names.join(", ")));
        let native =
            self.native_program().map(|why| format!("a native program was refused: {why}"));
        f.write_str(&Vec::from_iter(calls.into_iter().chain(native)).join("; "))
    }
}

impl fmt::Debug for Refusals {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.syscalls()).entries(self.native_program()).finish()
    }
}
