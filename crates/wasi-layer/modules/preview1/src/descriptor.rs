//! One open descriptor, and what it allows.

use thinwall_abi::Errno;
use thinwall_abi::consts::{O_APPEND, O_NONBLOCK, SEEK_CUR, SOCK_DGRAM};

use crate::Result;
use crate::errno::{ENOTCAPABLE, PAUSE};
use crate::settings::Settings;
use crate::sys::linux::{self, PollFd, Timespec};
use crate::wasi::rights::*;
use crate::wasi::{Filetype, fd_flags};

#[derive(Clone, Copy)]
pub(crate) struct Descriptor {
    pub(crate) linux: i32,
    pub(crate) origin: Origin,
    pub(crate) rights: u64,
    /// The rights of what is opened through it.
    pub(crate) inheriting: u64,
    pub(crate) flags: u32,
    /// Found out when it is first needed, which saves `path_open` a syscall.
    nature: Option<Nature>,
    /// Its entry in the array of the latest poll, if that has one for it.
    pub(crate) polled: usize,
    /// Whether to read it, or to wait for that, pauses the guest for a snapshot.
    pub(crate) pauses: bool,
}

#[derive(Clone, Copy)]
pub(crate) enum Origin {
    /// A standard stream, which the host may be using too.
    Stream,
    Preopen {
        name: &'static [u8],
    },
    OpenedAsDirectory,
    /// A listening socket that other guests may share. On Linux it never blocks.
    Listener,
    /// A socket that the guest has made, and so may give addresses to.
    Socket,
    Other,
}

#[derive(Clone, Copy)]
pub(crate) struct Nature {
    pub(crate) filetype: Filetype,
    /// The rights that mean anything for it.
    pub(crate) applicable: u64,
}

/// What any stream or socket allows.
pub(crate) const OF_STREAMS: u64 =
    FD_FDSTAT_SET_FLAGS | FD_FILESTAT_GET | FD_SYNC | FD_DATASYNC | FD_TELL | POLL_FD_READWRITE;

impl Descriptor {
    #[inline]
    pub(crate) fn new(linux: i32, origin: Origin, rights: u64) -> Self {
        let is_directory = matches!(origin, Origin::Preopen { .. } | Origin::OpenedAsDirectory);
        let directory = Nature { filetype: Filetype::Directory, applicable: !OF_CONTENTS };
        let nature = is_directory.then_some(directory);
        Self { linux, origin, rights, inheriting: 0, flags: 0, nature, polled: 0, pauses: false }
    }

    /// Those that the host has given the first numbers: the streams, the listeners and then the
    /// preopens.
    pub(crate) fn given(settings: &Settings) -> impl Iterator<Item = Self> {
        let listeners = (3..).take(settings.listeners).map(Self::listener);
        let preopens = (3..).skip(settings.listeners).zip(settings.preopens.strings());
        let preopens = preopens.map(|(linux, name)| Self::preopen(linux, name));
        (0..3).map(Self::stream).chain(listeners).chain(preopens)
    }

    /// An output stream cannot seek, so a guest cannot overwrite what the host
    /// wrote. Nor can it be read, though a terminal would allow that.
    fn stream(linux: i32) -> Self {
        let own = if linux == 0 { FD_READ | FD_SEEK | FD_ADVISE } else { FD_WRITE };
        Self::new(linux, Origin::Stream, OF_STREAMS | own)
    }

    fn listener(linux: i32) -> Self {
        Self::new(linux, Origin::Listener, OF_STREAMS | FD_READ | SOCK_ACCEPT)
    }

    /// One that the guest has made or accepted.
    pub(crate) fn socket(linux: i32, origin: Origin, filetype: Filetype) -> Self {
        let rights = OF_STREAMS | FD_READ | FD_WRITE | FD_SEEK | OF_SOCKETS;
        let nature = Nature { filetype, applicable: !(OF_DIRECTORIES | FD_SEEK | FD_TELL) };
        Self { nature: Some(nature), ..Self::new(linux, origin, rights) }
    }

    /// Whether others may be using it too, so that nothing may be set on it.
    pub(crate) fn is_shared(&self) -> bool {
        matches!(self.origin, Origin::Stream | Origin::Listener)
    }

    /// A read-only mount has all rights too, and the kernel refuses a change. Otherwise wasi-libc would
    /// silently drop the right to write from its request, and `open` would succeed.
    fn preopen(linux: i32, name: &'static [u8]) -> Self {
        let directory = Self::new(linux, Origin::Preopen { name }, OF_MOUNTS & !FD_WRITE);
        Self { inheriting: OF_MOUNTS, ..directory }
    }

    #[inline(always)]
    pub(crate) fn require(&mut self, rights: u64) -> Result {
        if rights & FD_READ != 0 && self.pauses {
            return Err(PAUSE);
        }
        if self.rights & rights == rights { Ok(()) } else { self.require_after_all(rights) }
    }

    #[cold]
    fn require_after_all(&mut self, rights: u64) -> Result {
        let is_stream = matches!(self.origin, Origin::Stream);
        if is_stream {
            self.nature()?;
        }
        match rights & !self.rights {
            0 => Ok(()),
            // As on Linux, it is never ready for that. tokio asks all the same.
            FD_WRITE
                if matches!(self.origin, Origin::Listener) && rights & POLL_FD_READWRITE != 0 =>
            {
                Ok(())
            }
            // As on Linux, for a descriptor that was not opened for that.
            missing if missing & (FD_READ | FD_WRITE) != 0 => Err(Errno::EBADF),
            FD_SEEK if is_stream => Err(Errno::ESPIPE),
            _ => Err(ENOTCAPABLE),
        }
    }

    #[inline]
    pub(crate) fn nature(&mut self) -> Result<Nature> {
        self.nature.map_or_else(|| self.identify(), Ok)
    }

    /// How much can be read without waiting.
    #[inline(always)]
    pub(crate) fn bytes_to_read(&mut self) -> Result<u64> {
        // `FIONREAD` cuts the count to 32 bits, which only a file can exceed.
        if self.nature().is_ok_and(|nature| nature.filetype == Filetype::RegularFile)
            && let Ok(stat) = linux::fstat(self.linux)
            && let Ok(offset) = linux::lseek(self.linux, 0, SEEK_CUR)
        {
            return Ok(stat.size.saturating_sub(offset));
        }
        linux::bytes_to_read(self.linux)?.try_into().map_err(|_| Errno::EOVERFLOW)
    }

    #[cfg(feature = "threads")]
    pub(crate) fn is_identified(&self) -> bool {
        self.nature.is_some()
    }

    /// Makes no syscall to find out.
    #[inline(always)]
    pub(crate) fn is_known_directory(&self) -> bool {
        self.nature.is_some_and(|nature| nature.filetype == Filetype::Directory)
    }

    #[cfg(not(feature = "threads"))]
    pub(crate) fn is_known_socket(&self) -> bool {
        self.nature.is_some_and(|nature| nature.filetype.is_socket())
    }

    fn identify(&mut self) -> Result<Nature> {
        let filetype = match Filetype::of_mode(linux::fstat(self.linux)?.mode) {
            Filetype::StreamSocket if linux::socket_type(self.linux) == Ok(SOCK_DGRAM) => {
                Filetype::DatagramSocket
            }
            filetype => filetype,
        };
        let inapplicable = match filetype {
            Filetype::Directory => OF_CONTENTS,
            Filetype::RegularFile | Filetype::BlockDevice => OF_DIRECTORIES,
            // To wasi-libc, a device with neither of the two rights below is a terminal.
            Filetype::CharacterDevice if !linux::is_terminal(self.linux) => OF_DIRECTORIES,
            _ => OF_DIRECTORIES | FD_SEEK | FD_TELL,
        };
        if let Origin::Stream = self.origin {
            let flags = linux::status_flags(self.linux)?;
            self.flags |= if flags & O_APPEND == 0 { 0 } else { fd_flags::APPEND };
            self.flags |= if flags & O_NONBLOCK == 0 { 0 } else { fd_flags::NONBLOCK };
            // Services get their connection as standard input. A socket for output
            // may be the host's log, which the guest must not shut down.
            if self.linux == 0 && filetype.is_socket() {
                self.rights |= FD_WRITE | OF_SOCKETS;
            }
        }
        Ok(*self.nature.insert(Nature { filetype, applicable: !inapplicable }))
    }

    /// Whether the guest has asked for calls not to block, and Linux was not
    /// told, because that would hold for the host too.
    #[inline(always)]
    pub(crate) fn must_not_block(&self) -> bool {
        self.flags & fd_flags::NONBLOCK != 0 && matches!(self.origin, Origin::Stream)
    }

    /// Fails with `EAGAIN` unless one of `events` has happened.
    #[cold]
    pub(crate) fn check_ready(&self, events: i16) -> Result {
        let mut polled = [PollFd { fd: self.linux, events, revents: 0 }];
        match linux::ppoll(&mut polled, Some(&mut Timespec::default()))? {
            0 => Err(Errno::EAGAIN),
            _ => Ok(()),
        }
    }
}
