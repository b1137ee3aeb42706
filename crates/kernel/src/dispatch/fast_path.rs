//! The fast path: the route for a call whose arguments nothing needs to inspect.
//!
//! If no layer wants a `Direct` row, its structs need no copy: Linux reads them where they are.
//! This module is compiled for each row of the table, and what is left is straight-line code.
//!
//! # Safety
//!
//! As for [`forward`](crate::call::forward).
#![expect(unsafe_code, reason = "makes the syscall")]

use std::marker::PhantomData;
use std::mem::MaybeUninit;
use std::os::fd::RawFd;

use thinwall_abi::args::{Args, RawArgs, low};
use thinwall_abi::layout::Iovec;
use thinwall_abi::{Errno, Kind, MAX_ARGS, Returns, Support, Syscall};
use zerocopy::{FromZeros, IntoBytes};

use super::{fast_handlers, import_result, legacy};
use crate::call::SyscallResult;
use crate::call::translate::{Targets, translate};
use crate::exit::StopReason;
use crate::fd::{FewPins, Site};
use crate::fs::stays_at_start;
use crate::process::Process;
use crate::sys::guest_memory::{GuestMemory, ShortPath};
use crate::sys::syscall::enter;
use crate::sys::{Buffer, HostIovec};
use crate::syscalls;

/// The most iovecs that are translated on the stack. libc's streams use two.
const IOVECS: usize = 8;

/// The error for an argument that needs decoding. The guest never sees it.
const NEEDS_DECODING: Errno = Errno::ENOSYS;

/// The fast path of the syscall whose arguments are `A`.
pub struct FastPath<A>(PhantomData<A>);

impl<A: Args> FastPath<A> {
    /// The syscall that is made: the modern form, if that needs no conversion.
    const TARGET: Syscall = match A::SYSCALL.support() {
        Support::Alias(target, _) => target,
        _ => A::SYSCALL,
    };

    /// Whether this syscall has a fast path. Any one call of it may still need decoding.
    pub const APPLIES: bool = fast_handlers::covers(Self::TARGET)
        || matches!(Self::TARGET.support(), Support::Direct)
            && !matches!(Self::TARGET.returns(), Returns::NewFd(_));

    /// Whether any argument can be a pointer, so that a call needs the guest's memory.
    pub const USES_MEMORY: bool = {
        let mut any = false;
        let mut rest = A::SYSCALL.kinds();
        while let [kind, later @ ..] = rest {
            any |= kind.is_pointer() || matches!(kind, Kind::Command(_));
            rest = later;
        }
        any
    };

    /// The kinds of the target's parameters, padded with [`Kind::Unused`].
    pub(super) const KINDS: [&'static Kind; MAX_ARGS] = {
        let mut kinds = [&Kind::Unused; MAX_ARGS];
        let mut index = 0;
        while index < Self::TARGET.kinds().len() {
            kinds[index] = &Self::TARGET.kinds()[index];
            index += 1;
        }
        kinds
    };

    /// Makes a call that no layer wants, and returns the result of its import. Returns `None`,
    /// having done nothing, if the call has to be [decoded](super::Router::dispatch) after all.
    /// That includes any call with a pointer outside `memory`.
    ///
    /// `has_signals` says that the call is the guest's own, on a thread that was started for it.
    #[inline(always)]
    pub fn call(
        process: &Process,
        memory: &GuestMemory<'_>,
        raw: &RawArgs,
        has_signals: bool,
    ) -> Option<Result<i64, StopReason>> {
        let raw = match const { A::SYSCALL.support() } {
            Support::Alias(_, sources) => &legacy::rearrange(sources, raw),
            _ => raw,
        };
        // The syscall itself tests whether the guest has ended.
        let result = import_result(Self::run(process, memory, raw, None)?, process, has_signals);
        Some(process.stop.check().map(|()| result))
    }

    /// Forwards the call, or gives it to its fast handler. Returns `None` if it needs decoding.
    /// `raw` has the target's arguments, and `copied` its iovecs if layers have seen them.
    #[inline(always)]
    pub(super) fn run(
        process: &Process,
        memory: &GuestMemory<'_>,
        raw: &RawArgs,
        copied: Option<&[Buffer]>,
    ) -> Option<SyscallResult> {
        if syscalls::is_intercepted(process, Self::TARGET, raw) {
            None
        } else if const { fast_handlers::covers(Self::TARGET) } {
            fast_handlers::run(Self::TARGET, process, memory, raw)
        } else {
            Self::forward(process, memory, raw, copied)
        }
    }

    /// Passes the call to Linux by the kinds of its arguments. Otherwise as [`run`](Self::run).
    #[inline(always)]
    pub(super) fn forward(
        process: &Process,
        memory: &GuestMemory<'_>,
        raw: &RawArgs,
        copied: Option<&[Buffer]>,
    ) -> Option<SyscallResult> {
        let mut iovecs = [const { MaybeUninit::uninit() }; IOVECS];
        let mut path = ShortPath::new();
        let mut guest = InGuest {
            process,
            start: (low(raw[0]), fast_handlers::follows(Self::TARGET, raw)),
            memory,
            fds: FewPins::new(&process.fds),
            copied,
            selected: &[],
            iovecs: &mut iovecs,
            path: Some(&mut path),
        };
        let args = [
            guest.arg(const { Self::KINDS[0] }, 0, raw)?,
            guest.arg(const { Self::KINDS[1] }, 1, raw)?,
            guest.arg(const { Self::KINDS[2] }, 2, raw)?,
            guest.arg(const { Self::KINDS[3] }, 3, raw)?,
            guest.arg(const { Self::KINDS[4] }, 4, raw)?,
            guest.arg(const { Self::KINDS[5] }, 5, raw)?,
        ];
        // SAFETY: see the module's comment.
        Some(unsafe { enter(&process.stop, Self::TARGET, args) })
    }
}

/// The fast path's [`Targets`]: Linux finds structs and data where the guest has them.
struct InGuest<'a> {
    process: &'a Process,
    /// For a call with a path, the descriptor that it starts at, and whether a last symlink is followed.
    start: (i32, bool),
    memory: &'a GuestMemory<'a>,
    fds: FewPins<'a, MAX_ARGS>,
    /// The iovecs that layers have seen, which are used in place of the guest's array.
    copied: Option<&'a [Buffer]>,
    /// The kinds that a command has selected for the later arguments.
    selected: &'static [Kind],
    iovecs: &'a mut [MaybeUninit<HostIovec>; IOVECS],
    /// Room for one string.
    path: Option<&'a mut ShortPath>,
}

impl InGuest<'_> {
    /// Linux's form of one argument, or `None` if it needs decoding. Call this in order, since a
    /// command selects the kinds of the arguments after it.
    #[inline(always)]
    fn arg(&mut self, mut kind: &'static Kind, index: usize, raw: &RawArgs) -> Option<usize> {
        if let Kind::ByCommand | Kind::WideByCommand = kind {
            let Some(selected) = self.selected.split_off_first() else { return Some(0) };
            kind = selected;
        }
        if let Kind::Command(commands) = kind {
            let command = commands.find(low(raw[index]))?;
            self.selected = command.refused().is_none().then(|| command.kinds())?;
        }
        translate(kind, index, raw, self).ok()
    }
}

impl Targets for InGuest<'_> {
    #[inline(always)]
    fn descriptor(&mut self, fd: i32) -> Result<RawFd, Errno> {
        Ok(self.fds.for_linux(fd))
    }

    #[inline(always)]
    fn in_place(&self, address: u32, len: u64) -> Result<usize, Errno> {
        self.memory.inside(address, len).ok_or(NEEDS_DECODING)
    }

    #[inline(always)]
    fn structure(&self, _: usize, address: u32, len: u64) -> Result<usize, Errno> {
        if address == 0 { Ok(0) } else { self.in_place(address, len) }
    }

    /// Always needs decoding: the capacity is in guest memory, and could change after a check.
    #[inline(always)]
    fn sized_out(&self, _: u32, _: usize) -> Result<usize, Errno> {
        Err(NEEDS_DECODING)
    }

    #[inline(always)]
    fn string(&mut self, _: usize, address: u32, is_path: bool) -> Result<usize, Errno> {
        let (dirfd, follows) = self.start;
        let is_direct = |path: &[u8]| {
            let site = self.process.files.direct_site(dirfd, path, || self.fds.tag(dirfd));
            site.is_some_and(|site| {
                site.mount == Site::HOST || !follows && stays_at_start(path, false)
            })
        };
        let text = self.path.take().and_then(|room| self.memory.short_path(address, room));
        let text = text.filter(|text| !is_path || is_direct(text.to_bytes()));
        text.map(|text| text.as_ptr().expose_provenance()).ok_or(NEEDS_DECODING)
    }

    #[inline(always)]
    fn iovecs(&mut self, _: usize, address: u32, count: u32) -> Result<usize, Errno> {
        let hosts = self.iovecs.get_mut(..count as usize).filter(|_| address != 0);
        let hosts = hosts.ok_or(NEEDS_DECODING)?;
        let mut guests = <[Iovec; IOVECS]>::new_zeroed();
        if self.copied.is_none() {
            self.memory.read(address, guests[..hosts.len()].as_mut_bytes())?;
        }
        for (at, (host, guest)) in hosts.iter_mut().zip(&guests).enumerate() {
            let buffer = match self.copied {
                Some(buffers) => *buffers.get(at).ok_or(NEEDS_DECODING)?,
                None => Buffer::new(guest.iov_base, guest.iov_len),
            };
            let base =
                self.memory.inside(buffer.address(), buffer.len().into()).ok_or(NEEDS_DECODING)?;
            host.write(HostIovec { base, len: buffer.len() as usize });
        }
        Ok(self.iovecs.as_ptr().expose_provenance())
    }
}
