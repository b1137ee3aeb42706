//! An open file, which a descriptor shares with its streams.

use core::cell::Cell;

use thinwall_abi::consts::O_APPEND;
use thinwall_wasi_common::Result;
use thinwall_wasi_common::snapshot::{Reader, Writer, missing_mount};
use thinwall_wasi_common::sys::linux::{self, PIPE_BUF, Stat, WRITABLE};

use super::types::DescriptorType;
use super::types::flags::{MUTATE_DIRECTORY, READ, WRITE};
use crate::fd::{FIRST_LISTENER, Fd};
use crate::io::wait;
use crate::settings;
use crate::snapshot::Id;

pub(crate) struct File {
    fd: Fd,
    /// Its `descriptor-flags`.
    pub(super) flags: u8,
    /// Found out when it is first needed, which saves `open-at` a syscall.
    kind: Cell<Option<DescriptorType>>,
    access: Cell<Access>,
    /// Whether `O_APPEND` is set. Each stream changes that to what it needs.
    appends: Cell<bool>,
    pub(crate) id: Id,
}

#[derive(Clone, Copy, PartialEq)]
enum Access {
    /// Each stream has its own offset.
    Random,
    /// A standard stream, whose offset and flags are the host's too, or a file that cannot seek.
    /// How that blocks is found out when it is first needed.
    Sequential(Option<Blocking>),
}

#[derive(Clone, Copy, PartialEq)]
enum Blocking {
    Never,
    Pipe {
        capacity: usize,
    },
    /// Such as a terminal or a socket.
    Other,
}

impl File {
    #[inline(always)]
    pub(super) fn new(fd: Fd, flags: u8, kind: Option<DescriptorType>) -> Self {
        let (access, id) = (Access::Random.into(), Id::default());
        Self { fd, flags, kind: kind.into(), access, appends: false.into(), id }
    }

    /// The mount with this number, if there is one.
    pub(super) fn preopen(mount: usize) -> Option<Self> {
        let fd = Fd::given(settings().preopen_descriptor(mount)?);
        Some(Self::new(fd, READ | MUTATE_DIRECTORY, Some(DescriptorType::Directory)))
    }

    /// Writes the number of the mount that it is, or else its flags and how to open it again. It must
    /// be no standard stream.
    pub(crate) fn describe(&self, to: &mut Writer) {
        let first = settings().preopen_descriptor(0).filter(|_| self.fd.is_given());
        to.optional(first.map(|first| self.fd() - first), Writer::number);
        if first.is_none() {
            to.number(self.flags);
            to.file(self.fd(), settings());
        }
    }

    pub(crate) fn open_again(from: &mut Reader) -> Self {
        if let Some(mount) = from.optional(Reader::number) {
            return Self::preopen(mount).unwrap_or_else(|| missing_mount());
        }
        let flags = from.number::<u8>() & !WRITE;
        Self::new(from.file(settings(), |open| Fd::open(open)), flags, None)
    }

    /// Whether it is one of the standard streams, whose numbers no other file ever gets.
    #[inline(always)]
    pub(crate) fn is_standard(&self) -> bool {
        self.fd() < FIRST_LISTENER
    }

    pub(crate) fn standard(number: i32) -> Self {
        let file = Self::new(Fd::given(number), 0, None);
        file.set_sequential();
        file
    }

    #[inline(always)]
    pub(crate) fn fd(&self) -> i32 {
        self.fd.raw()
    }

    pub(super) fn kind(&self) -> Result<DescriptorType> {
        self.kind.get().map_or_else(|| Ok(self.identify(&linux::fstat(self.fd())?)), Ok)
    }

    /// Notes what kind of file it is, and returns that.
    #[inline(always)]
    pub(super) fn identify(&self, stat: &Stat) -> DescriptorType {
        let kind = DescriptorType::of(stat);
        if self.kind.replace(Some(kind)).is_none() && kind == DescriptorType::Fifo {
            self.set_sequential();
        }
        kind
    }

    pub(crate) fn set_sequential(&self) {
        self.access.set(Access::Sequential(None));
    }

    /// The offset to pass to Linux, if it takes one for this file. Linux refuses a negative one.
    #[inline(always)]
    pub(crate) fn at(&self, offset: u64) -> Option<i64> {
        (self.access.get() == Access::Random).then_some(offset.cast_signed())
    }

    /// As [`at`](Self::at), for a write that appends if it has no offset.
    #[inline(always)]
    pub(crate) fn prepare_write(&self, offset: Option<u64>) -> Result<Option<i64>> {
        let appends = offset.is_none();
        if appends != self.appends.get() {
            linux::set_status_flags(self.fd(), if appends { O_APPEND } else { 0 })?;
            self.appends.set(appends);
        }
        Ok(offset.and_then(|offset| self.at(offset)))
    }

    /// Whether a read or a write may have to wait for another process.
    #[inline(always)]
    pub(crate) fn can_block(&self) -> bool {
        self.blocking() != Blocking::Never
    }

    /// How much can be written without blocking, to a file that can block.
    pub(crate) fn room(&self) -> usize {
        // Linux fills a pipe's pages at least by half, but the first may have been read in part.
        if let Blocking::Pipe { capacity } = self.blocking()
            && let Ok(queued) = linux::bytes_to_read(self.fd())
            && let room @ PIPE_BUF.. =
                (capacity / 2).saturating_sub(queued.unsigned_abs() as usize + PIPE_BUF)
        {
            return room;
        }
        if wait::is_ready(self.fd(), WRITABLE) { PIPE_BUF } else { 0 }
    }

    #[inline(always)]
    fn blocking(&self) -> Blocking {
        match self.access.get() {
            Access::Random => Blocking::Never,
            Access::Sequential(blocking) => blocking.unwrap_or_else(|| self.find_blocking()),
        }
    }

    #[cold]
    fn find_blocking(&self) -> Blocking {
        /// The major number of `/dev/null` and its kin.
        const MEMORY_DEVICES: u64 = 1;

        let never_blocks = |stat: Stat| match DescriptorType::of(&stat) {
            DescriptorType::CharacterDevice => stat.special_device >> 8 == MEMORY_DEVICES,
            kind => kind == DescriptorType::RegularFile,
        };
        let blocking = match linux::pipe_capacity(self.fd()) {
            Ok(capacity) => Blocking::Pipe { capacity },
            Err(_) if linux::fstat(self.fd()).is_ok_and(never_blocks) => Blocking::Never,
            Err(_) => Blocking::Other,
        };
        self.access.set(Access::Sequential(Some(blocking)));
        blocking
    }
}
