//! Keeps a path beneath the directory that it starts from.
//!
//! The kernel does the confining, in `openat2`. Every other syscall gets either a
//! descriptor from there, or such a descriptor and one name that it will not
//! follow. So nothing is checked first and used later.

use core::ffi::CStr;
use core::mem::MaybeUninit;

use thinwall_abi::Errno;
use thinwall_abi::consts::*;

use crate::sys::guest::Region;
use crate::sys::linux::{self, Stat, Timespec};
use crate::sys::text::{self, PATH_MAX};
use crate::{Address, Result, snapshot};

/// How often to start again when a rename, anywhere, races with a `..`.
const ATTEMPTS: u32 = 256;

/// Where the copy of a path is kept.
pub struct Room([MaybeUninit<u8>; PATH_MAX]);

impl Room {
    #[inline(always)]
    pub fn new() -> Self {
        Self([const { MaybeUninit::uninit() }; _])
    }
}

/// A path that is relative and not empty.
pub struct Path<'a>(text::Text<'a>);

/// A descriptor that lasts for one call.
pub struct Held {
    fd: i32,
    is_owned: bool,
}

impl Held {
    pub fn fd(&self) -> i32 {
        self.fd
    }
}

impl Drop for Held {
    #[inline(always)]
    fn drop(&mut self) {
        if self.is_owned {
            let _ = linux::close(self.fd);
        }
    }
}

impl<'a> Path<'a> {
    #[inline(always)]
    pub fn new(address: Address, len: usize, room: &'a mut Room) -> Result<Self> {
        Self::checked(text::Text::copy(Region::new(address, len)?, &mut room.0)?)
    }

    #[inline(always)]
    pub fn of_bytes(bytes: &[u8], room: &'a mut Room) -> Result<Self> {
        Self::checked(text::Text::of_bytes(bytes, &mut room.0)?)
    }

    #[inline(always)]
    fn checked(text: text::Text<'a>) -> Result<Self> {
        match text.as_c_str().to_bytes() {
            [] => Err(Errno::ENOENT),
            [b'/', ..] => Err(Errno::EPERM),
            _ => Ok(Self(text)),
        }
    }

    /// For the target of a symlink, which is confined when it is followed.
    pub fn unresolved(&self) -> &CStr {
        self.0.as_c_str()
    }

    /// The path, if it is one name that does not lead out by itself.
    #[inline(always)]
    fn as_name(&self) -> Option<&CStr> {
        let path = self.0.as_c_str();
        (!self.0.has_slash() && !matches!(path.to_bytes(), [b'.', b'.'])).then_some(path)
    }

    #[inline(always)]
    pub fn open(&self, directory: i32, flags: i32) -> Result<i32> {
        self.resolve(directory, flags).inspect(|fd| snapshot::note_open(self.0.as_c_str(), *fd))
    }

    #[inline(always)]
    fn resolve(&self, directory: i32, flags: i32) -> Result<i32> {
        // A name that is no symlink cannot lead out, and Linux takes a tenth less time.
        if let Some(name) = self.as_name() {
            match linux::openat2(directory, name, flags, RESOLVE_NO_SYMLINKS | RESOLVE_NO_XDEV) {
                Err(Errno::ELOOP | Errno::EXDEV) => {}
                outcome => return outcome,
            }
        }
        open_beneath(directory, self.0.as_c_str(), flags)
    }

    /// Gets hold of the file, without opening it for any use.
    #[inline(always)]
    fn pin(&self, directory: i32, follow: bool) -> Result<Held> {
        let flags = if follow { O_PATH } else { O_PATH | O_NOFOLLOW };
        self.resolve(directory, flags).map(|fd| Held { fd, is_owned: true })
    }

    /// Gives `report` the attributes of the file.
    #[inline(always)]
    pub fn stat<T>(
        &self,
        directory: i32,
        follow: bool,
        report: impl FnOnce(&Stat) -> T,
    ) -> Result<T> {
        // Most names are not symlinks, and then one syscall is enough.
        if let Some(name) = self.as_name() {
            let stat = linux::lstatat(directory, name)?;
            if !follow || !stat.is_symlink() {
                return Ok(report(&stat));
            }
        }
        linux::fstat(self.pin(directory, follow)?.fd()).map(|stat| report(&stat))
    }

    pub fn set_times(&self, directory: i32, follow: bool, times: &[Timespec; 2]) -> Result {
        let file = self.pin(directory, follow)?;
        linux::utimensat(file.fd(), Some(c""), times, AT_EMPTY_PATH | AT_SYMLINK_NOFOLLOW)
    }

    /// Calls `read` with the first two arguments for `readlinkat`.
    pub fn read_link(
        &self,
        directory: i32,
        read: impl FnOnce(i32, &CStr) -> Result<usize>,
    ) -> Result<usize> {
        match self.as_name() {
            Some(name) => read(directory, name),
            None => match read(self.pin(directory, false)?.fd(), c"") {
                // Without a name, this is how Linux says that the file is not a symlink.
                Err(Errno::ENOENT) => Err(Errno::EINVAL),
                outcome => outcome,
            },
        }
    }

    /// Calls `link` with the first two arguments for `linkat`, and its flags.
    pub fn link_source(
        self,
        directory: i32,
        follow: bool,
        link: impl FnOnce(i32, &CStr, i32) -> Result,
    ) -> Result {
        // Linux reports a fault in the old path before any in the new one.
        let file = self.pin(directory, follow)?;
        if self.names_directory() {
            link(file.fd(), c".", 0)
        } else if follow {
            // `AT_EMPTY_PATH` would need a privilege.
            link(AT_FDCWD, path_of(file.fd(), &mut [0; _]), AT_SYMLINK_FOLLOW)
        } else {
            self.split(directory).and_then(|(parent, name)| link(parent.fd(), name, 0))
        }
    }

    /// Whether it can only name a directory. Linux then follows a last symlink
    /// when it looks the path up, whatever the flags say.
    fn names_directory(&self) -> bool {
        matches!(self.0.as_c_str().to_bytes(), [.., b'/'] | b".." | [.., b'/', b'.', b'.'])
    }

    /// The directory that holds the last name, and that name with any slashes
    /// after it. Only for calls that make, remove or move a name: those never
    /// follow it.
    pub fn split(self, directory: i32) -> Result<(Held, &'a CStr)> {
        let bytes = self.0.as_c_str().to_bytes();
        let end = bytes.iter().rposition(|byte| *byte != b'/').map_or(0, |last| last + 1);
        let slash = bytes[..end].iter().rposition(|byte| *byte == b'/');
        if &bytes[slash.map_or(0, |slash| slash + 1)..end] == b".." {
            // Linux will refuse the name. This makes it the same error as for any other escape.
            self.pin(directory, false)?;
        }
        match self.0.split_at(slash) {
            (None, name) => Ok((Held { fd: directory, is_owned: false }, name)),
            (Some(parent), name) => {
                let fd = open_beneath(directory, parent, O_PATH | O_DIRECTORY)?;
                Ok((Held { fd, is_owned: true }, name))
            }
        }
    }
}

#[inline(always)]
fn open_beneath(directory: i32, path: &CStr, flags: i32) -> Result<i32> {
    // While the path stays on one mount, the host need not check that the file is not in procfs.
    let (mut resolve, mut attempts) = (RESOLVE_BENEATH | RESOLVE_NO_XDEV, 0);
    loop {
        match linux::openat2(directory, path, flags, resolve) {
            Err(Errno::EXDEV) if resolve != RESOLVE_BENEATH => resolve = RESOLVE_BENEATH,
            Err(Errno::EXDEV) => return Err(Errno::EPERM),
            Err(Errno::EAGAIN) if attempts < ATTEMPTS => attempts += 1,
            outcome => return outcome,
        }
    }
}

/// The path by which the kernel interface knows one of its descriptors.
fn path_of(fd: i32, zeroes: &mut [u8; 32]) -> &CStr {
    const PREFIX: &[u8] = b"/proc/self/fd/";

    let mut rest = fd.unsigned_abs();
    let digits = rest.checked_ilog10().unwrap_or(0) as usize + 1;
    zeroes[..PREFIX.len()].copy_from_slice(PREFIX);
    for digit in zeroes[PREFIX.len()..][..digits].iter_mut().rev() {
        *digit = b'0' + (rest % 10) as u8;
        rest /= 10;
    }
    CStr::from_bytes_until_nul(zeroes).unwrap_or_default()
}
