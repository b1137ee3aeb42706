//! The five strategies for checking the bounds of a linear memory.

use std::fmt;
use std::str::FromStr;

use crate::Error;

/// How an access outside a linear memory is dealt with.
///
/// The strategies are those of "Leaps and bounds" (Szewczyk, Stonehouse,
/// Barbalace and Spink). Under each, a guest reaches nothing but address space
/// that is reserved for its own memory, and bulk instructions trap as usual.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Bounds {
    /// No checks at all: the 8 GiB that an access can reach are all writable.
    ///
    /// **A stray access does not trap, although the specification says it must.**
    /// What it writes counts against no limit, and is there when the memory grows.
    None,
    /// A select before each access redirects a stray one to 16 spare bytes at the
    /// memory's end. Memories stop at 65,535 pages.
    ///
    /// **A stray access does not trap, although the specification says it must.**
    ///
    /// A module that defines a memory is refused unless it was clamped. One that
    /// only imports a memory escapes that test, so compile every module through
    /// [`Memories`](crate::Memories); otherwise it runs as under [`Bounds::None`].
    Clamp,
    /// A check before each access, which is
    /// [hardened against Spectre](crate::MemoriesBuilder::spectre_hardening). A memory takes
    /// only as much address space as its maximum, so very many fit in a process.
    ///
    /// A shared memory whose initial size is 0 cannot grow.
    Trap,
    /// No checks in the code. Each memory lies in 8 GiB of address space that
    /// the hardware protects, and that `mprotect` opens as the memory grows.
    #[default]
    Mprotect,
    /// No checks in the code. The 8 GiB are registered with a userfaultfd, so
    /// that touching a missing page raises `SIGBUS`, and growing fills pages in
    /// without changing the process's mappings.
    ///
    /// This installs a handler for `SIGBUS`.
    Uffd,
}

impl Bounds {
    /// Every strategy.
    pub const ALL: &'static [Self] =
        &[Self::None, Self::Clamp, Self::Trap, Self::Mprotect, Self::Uffd];

    /// The name in lower case, which is also what parses.
    pub const fn name(self) -> &'static str {
        match self {
            Self::None => "none",
            Self::Clamp => "clamp",
            Self::Trap => "trap",
            Self::Mprotect => "mprotect",
            Self::Uffd => "uffd",
        }
    }

    /// The reservation and the guard that compiled code counts on.
    pub(crate) const fn geometry(self) -> (usize, usize) {
        match self {
            Self::Trap => (0, 0),
            // Together they cover any 32-bit address plus any 32-bit offset.
            _ => (1 << 32, 1 << 32),
        }
    }
}

impl fmt::Display for Bounds {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for Bounds {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        let known = Self::ALL.iter().find(|bounds| bounds.name() == name);
        known.copied().ok_or_else(|| Error::UnknownBounds(name.to_owned()))
    }
}
