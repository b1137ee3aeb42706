//! The short way to Linux, for a call that nothing needs to look at.
//!
//! If no layer wants a `Direct` row, its structs need no copy: Linux reads them
//! where they are. With the row a constant, what is left compiles to
//! straight-line code.
//!
//! # Safety
//!
//! As for [`forward`](crate::call::forward).
#![expect(unsafe_code, reason = "makes the syscall")]

use std::marker::PhantomData;
use std::mem::MaybeUninit;

use thinwall_abi::args::{Args, RawArgs, low};
use thinwall_abi::layout::iovec;
use thinwall_abi::{Errno, Kind, MAX_ARGS, Returns, Support, Syscall};

use crate::call::SyscallResult;
use crate::call::forward::in_place;
use crate::dispatch::{fast_handlers, import_result};
use crate::exit::StopReason;
use crate::fd::Unshared;
use crate::process::Process;
use crate::stop::StopState;
use crate::sys::fields::Fields;
use crate::sys::guest_memory::{GuestMemory, ShortPath};
use crate::sys::syscall::enter;
use crate::sys::{Buffer, HostIovec};
use crate::syscalls;

/// The most iovecs that are translated on the stack. libc's streams use two.
const IOVECS: usize = 8;

/// The fast path of the syscall whose arguments are `A`.
pub struct FastPath<A>(PhantomData<A>);

impl<A: Args> FastPath<A> {
    const SYSCALL: Syscall = A::SYSCALL;
    const KINDS: &'static [Kind] = Self::SYSCALL.kinds();

    /// Whether any call of this syscall can take it.
    pub const APPLIES: bool = fast_handlers::applies(Self::SYSCALL)
        || matches!(Self::SYSCALL.support(), Support::Direct)
            && !matches!(Self::SYSCALL.returns(), Returns::NewFd(_));

    /// Whether a call can use any memory.
    pub const USES_MEMORY: bool = {
        let (mut any, mut rest) = (false, Self::KINDS);
        while let [kind, later @ ..] = rest {
            any |= kind.is_pointer() || matches!(kind, Kind::Command(_));
            rest = later;
        }
        any
    };

    /// Makes a call that no layer wants, and returns what its import does. Returns `None`, having
    /// done nothing, if it has to be [decoded](super::Router::dispatch) after all.
    ///
    /// `has_signals` says that the call is the guest's own, on a thread that was started for it.
    #[inline(always)]
    pub fn call(
        process: &Process,
        memory: &GuestMemory<'_>,
        raw: &RawArgs,
        has_signals: bool,
    ) -> Option<Result<i64, StopReason>> {
        // The syscall itself tests whether the guest has ended.
        let result = Self::run(process, memory, raw, None)?;
        let result = import_result(result, process, has_signals);
        Some(process.stop.check().map(|()| result))
    }

    /// `iovecs` is the copy of the call's iovecs, if layers have seen them.
    #[inline(always)]
    pub(super) fn run(
        process: &Process,
        memory: &GuestMemory<'_>,
        raw: &RawArgs,
        iovecs: Option<&[Buffer]>,
    ) -> Option<SyscallResult> {
        if syscalls::may_answer(process, Self::SYSCALL, low(raw[0])) {
            None
        } else if const { fast_handlers::applies(Self::SYSCALL) } {
            fast_handlers::call(Self::SYSCALL, raw, memory, process)
        } else {
            Self::forward((raw, iovecs), memory, &process.stop, process.fds.unshared()?)
        }
    }

    pub(super) const fn kind(index: usize) -> &'static Kind {
        if index < Self::KINDS.len() { &Self::KINDS[index] } else { &Kind::Unused }
    }

    /// Returns `None`, having done nothing, if this call has to be decoded after
    /// all. That includes any call with a pointer outside `memory`.
    ///
    /// `copied` is the call's iovecs, if layers have seen them.
    #[inline(always)]
    pub(crate) fn forward(
        (raw, copied): (&[i64; MAX_ARGS], Option<&[Buffer]>),
        memory: &GuestMemory<'_>,
        stop: &StopState,
        fds: Unshared<'_>,
    ) -> Option<Result<i64, Errno>> {
        let mut iovecs = [const { MaybeUninit::uninit() }; IOVECS];
        let (iovecs, mut path) = (&mut iovecs, ShortPath::new());
        let mut call =
            Translation { raw, copied, memory, fds, selected: &[], iovecs, path: Some(&mut path) };
        let args = [
            call.arg(const { Self::kind(0) }, 0)?,
            call.arg(const { Self::kind(1) }, 1)?,
            call.arg(const { Self::kind(2) }, 2)?,
            call.arg(const { Self::kind(3) }, 3)?,
            call.arg(const { Self::kind(4) }, 4)?,
            call.arg(const { Self::kind(5) }, 5)?,
        ];
        // SAFETY: see the module's comment.
        Some(unsafe { enter(stop, Self::SYSCALL, args) })
    }
}

struct Translation<'a> {
    raw: &'a [i64; MAX_ARGS],
    copied: Option<&'a [Buffer]>,
    memory: &'a GuestMemory<'a>,
    fds: Unshared<'a>,
    /// The kinds that a command has selected for the later arguments.
    selected: &'static [Kind],
    iovecs: &'a mut [MaybeUninit<HostIovec>; IOVECS],
    /// Room for one path.
    path: Option<&'a mut ShortPath>,
}

impl Translation<'_> {
    #[inline(always)]
    fn arg(&mut self, mut kind: &'static Kind, index: usize) -> Option<usize> {
        if let Kind::ByCommand | Kind::WideByCommand = kind {
            let Some(selected) = self.selected.split_off_first() else { return Some(0) };
            kind = selected;
        }
        let Self { raw, memory, fds, .. } = *self;
        let unsigned = |index: usize| low(raw[index]).cast_unsigned();
        let address = unsigned(index);
        match *kind {
            // The capacity of the first is in the guest's memory, and could change after a check.
            Kind::SizedOut(_) | Kind::SizedIn(_) if address == 0 => Some(0),
            Kind::SizedIn(_) => memory.inside(address, unsigned(index + 1).into()),
            // An absolute path may name one of the guest's descriptors.
            Kind::Path => {
                Some(memory.short_path(address, self.path.take()?)?.as_ptr().expose_provenance())
            }
            Kind::IovecsIn | Kind::IovecsOut if address != 0 => {
                let hosts = self.iovecs.get_mut(..unsigned(index + 1) as usize)?;
                let mut bytes = [[0; iovec::SIZE]; IOVECS];
                if self.copied.is_none() {
                    memory.read(address, bytes[..hosts.len()].as_flattened_mut()).ok()?;
                }
                for (at, (host, guest)) in hosts.iter_mut().zip(&bytes).enumerate() {
                    let buffer = match self.copied {
                        Some(buffers) => *buffers.get(at)?,
                        None => Buffer::new(guest.u32_at(iovec::BASE), guest.u32_at(iovec::LEN)),
                    };
                    let base = memory.inside(buffer.address(), buffer.len().into())?;
                    host.write(HostIovec { base, len: buffer.len() as usize });
                }
                Some(self.iovecs.as_ptr().expose_provenance())
            }
            _ => {
                if let Kind::Command(commands) = kind {
                    let command = commands.find(low(raw[index]))?;
                    self.selected = command.refused().is_none().then(|| command.kinds())?;
                }
                in_place(kind, index, raw, |at, len| memory.inside(at, len), |fd| fds.for_linux(fd))
            }
        }
    }
}
