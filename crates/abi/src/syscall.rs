//! The columns of the syscall table, and sets of its rows.

use core::fmt;

use crate::{Errno, Kind, Syscall};

/// The most arguments that a syscall takes.
pub const MAX_ARGS: usize = 6;

/// How a syscall is carried out.
///
/// This describes today's implementation, and a later release may move a
/// syscall from one variant to another.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Support {
    /// Passed to Linux, with its descriptors and pointers translated.
    Direct,
    /// As [`Support::Direct`] for a guest that has its process to itself, and
    /// `EPERM` for any other.
    OwnProcess,
    /// Needs state or code of its own.
    Handled,
    /// A legacy form of another syscall, whose arguments come from these sources.
    Alias(Syscall, &'static [ArgSource]),
    /// A legacy form of another syscall, whose arguments need converting.
    Converted(Syscall),
    /// Always fails, with this error and for this reason.
    Refused(Errno, &'static str),
}

/// Where an argument of the target of a [`Support::Alias`] comes from.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum ArgSource {
    /// The legacy call's argument at this position.
    Arg(usize),
    /// As [`ArgSource::Arg`], for a pointer that only the target allows to be null.
    NonNull(usize),
    /// This value.
    Value(i32),
}

/// What a syscall returns when it succeeds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Returns {
    /// A number.
    Number,
    /// Permission bits.
    Permissions,
    /// An address in the guest's memory.
    Pointer,
    /// A new descriptor. `O_CLOEXEC` in the argument at this position marks it
    /// close-on-exec.
    NewFd(usize),
}

/// A family of syscalls. Stored policies name these, so a syscall never leaves its group.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Group {
    /// Reading, writing and otherwise using an open descriptor.
    Io,
    /// Opening and listing, whatever else takes a path, and a file's other attributes.
    Files,
    /// `poll`, `select` and epoll.
    Poll,
    /// Clocks, sleeping and timers.
    Time,
    /// Sockets of any family.
    Network,
    /// `mmap` and its family.
    Memory,
    /// System V objects and POSIX message queues.
    Ipc,
    /// Ids, limits, scheduling, `uname`, `getrandom` and `prctl`.
    System,
    /// `setuid` and its family.
    Credentials,
    /// `futex`, and ending a thread.
    Threads,
    /// `fork`, `execve`, waiting, process groups and sessions.
    Processes,
    /// Handling, masking and sending signals.
    Signals,
}

pub(crate) struct Row {
    name: &'static str,
    param_names: &'static [&'static str],
    kinds: &'static [Kind],
    returns: Returns,
    group: Option<Group>,
    support: Support,
    caveat: &'static str,
    is_typed: bool,
}

impl Row {
    pub(crate) const fn new(
        name: &'static str,
        param_names: &'static [&'static str],
        kinds: &'static [Kind],
        returns: &[Returns],
        group: &[Group],
        support: Support,
        caveat: &'static str,
    ) -> Self {
        let returns = if let [returns] = returns { *returns } else { Returns::Number };
        let group = group.first().copied();
        Self { name, param_names, kinds, returns, group, support, caveat, is_typed: true }
    }

    pub(crate) const fn untyped(name: &'static str, support: Support) -> Self {
        assert!(matches!(support, Support::Refused(..)));
        Self { is_typed: false, ..Self::new(name, &[], &[], &[], &[], support, "") }
    }
}

impl Syscall {
    /// The syscall with this name, which lacks the import's `SYS_` prefix.
    pub fn from_name(name: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|syscall| syscall.name() == name)
    }

    /// The name, without the import's `SYS_` prefix.
    pub const fn name(self) -> &'static str {
        self.row().name
    }

    /// Whether the table describes the parameters, as it does for every supported call.
    pub const fn is_typed(self) -> bool {
        self.row().is_typed
    }

    /// The name of each parameter.
    pub const fn param_names(self) -> &'static [&'static str] {
        self.row().param_names
    }

    /// The kind of each parameter.
    #[inline]
    pub const fn kinds(self) -> &'static [Kind] {
        self.row().kinds
    }

    /// What a successful call returns.
    #[inline]
    pub const fn returns(self) -> Returns {
        self.row().returns
    }

    /// How the syscall is carried out.
    #[inline]
    pub const fn support(self) -> Support {
        self.row().support
    }

    /// The group of its [modern form](Self::normalized). Every supported call has one.
    pub const fn group(self) -> Option<Group> {
        self.normalized().row().group
    }

    /// Whether a call can succeed.
    pub const fn is_supported(self) -> bool {
        !matches!(self.support(), Support::Refused(..))
    }

    /// Where the syscall differs from Linux's, if it does.
    pub const fn caveat(self) -> Option<&'static str> {
        let caveat = self.row().caveat.trim_ascii();
        if caveat.is_empty() { None } else { Some(caveat) }
    }

    /// The syscall that layers see in place of this one: `openat` for `open`, `creat` and
    /// `openat2`, and itself for a call that has no more general form.
    #[must_use]
    pub const fn normalized(self) -> Self {
        match self.support() {
            Support::Alias(target, _) | Support::Converted(target) => target,
            _ => self,
        }
    }
}

impl fmt::Display for Syscall {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// A set of syscalls.
///
/// ```
/// use thinwall_abi::{Syscall, SyscallSet};
///
/// let set = SyscallSet::from([Syscall::read, Syscall::write]);
/// assert!(set.contains(Syscall::read) && !set.contains(Syscall::close));
/// ```
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct SyscallSet([u64; Syscall::ALL.len().div_ceil(64)]);

impl SyscallSet {
    /// The empty set.
    pub fn new() -> Self {
        Self::default()
    }

    /// Every syscall.
    pub fn all() -> Self {
        Syscall::ALL.iter().copied().collect()
    }

    /// Adds a syscall.
    pub fn insert(&mut self, syscall: Syscall) {
        self.0[syscall as usize / 64] |= 1 << (syscall as usize % 64);
    }

    /// Takes a syscall out.
    pub fn remove(&mut self, syscall: Syscall) {
        self.0[syscall as usize / 64] &= !(1 << (syscall as usize % 64));
    }

    /// Whether the set holds this syscall.
    #[inline]
    pub fn contains(&self, syscall: Syscall) -> bool {
        self.0[syscall as usize / 64] & (1 << (syscall as usize % 64)) != 0
    }

    /// The syscalls in the set, in the order of the table.
    pub fn iter(&self) -> impl Iterator<Item = Syscall> + use<> {
        let set = *self;
        Syscall::ALL.iter().copied().filter(move |&syscall| set.contains(syscall))
    }
}

impl Extend<Syscall> for SyscallSet {
    fn extend<I: IntoIterator<Item = Syscall>>(&mut self, syscalls: I) {
        syscalls.into_iter().for_each(|syscall| self.insert(syscall));
    }
}

impl FromIterator<Syscall> for SyscallSet {
    fn from_iter<I: IntoIterator<Item = Syscall>>(syscalls: I) -> Self {
        let mut set = Self::new();
        set.extend(syscalls);
        set
    }
}

impl<const N: usize> From<[Syscall; N]> for SyscallSet {
    fn from(syscalls: [Syscall; N]) -> Self {
        syscalls.into_iter().collect()
    }
}

impl fmt::Debug for SyscallSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.iter()).finish()
    }
}
