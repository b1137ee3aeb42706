//! A module's state in a snapshot. `thinwall_abi::snapshot` says how the host asks for it.
//!
//! # Format
//!
//! The state is stored, so a change needs a new version of the snapshot's format, and this one must
//! still be read. It is the [clocks](crate::clock), and then what each module writes. A number has
//! 64 bits, in little-endian order. Bytes and lists follow their length, and a value that may be
//! absent follows 1, or is 0.
//!
//! Anyone can write a snapshot, so restoring one must not give a guest more than it could get itself.

use alloc::vec::Vec;
use core::cell::RefCell;
use core::ffi::CStr;
use core::fmt::{self, Write};
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;

use thinwall_abi::consts::{O_ACCMODE, O_NOFOLLOW, O_NONBLOCK, O_RDONLY, SEEK_CUR, SEEK_SET};
use thinwall_abi::snapshot as abi;

use crate::resolve::{Path, Room};
use crate::settings::Settings;
use crate::sys::linux::{self, Stat};
use crate::sys::runtime::{self, Global};
use crate::{Address, Result, clock};

/// The kinds of file, as the high bits of a mode.
const DEVICE: u64 = 2;
const DIRECTORY: u64 = 4;
const REGULAR: u64 = 8;

/// No position in a listing holds for a copy of its directory, which can have another order.
pub const HALF_READ: &str = "a directory open whose entries it has begun to read";

static HAS_DRAWN_RANDOM: AtomicBool = AtomicBool::new(false);

/// Where the host finds the state that was last saved, or puts that which is to be restored.
static BUFFER: Global<RefCell<Vec<u8>>> = Global::new(RefCell::new(Vec::new()));

#[inline(always)]
pub(crate) fn note_random() {
    HAS_DRAWN_RANDOM.store(true, Relaxed);
}

/// Notes it if the file that has been opened by this path is a source of random bytes.
#[inline(always)]
pub(crate) fn note_open(path: &CStr, fd: i32) {
    if let [.., b'r', b'a', b'n', b'd', b'o', b'm'] = path.to_bytes()
        && linux::fstat(fd).is_ok_and(|stat| kind_and_size(&stat)[0] == DEVICE)
    {
        note_random();
    }
}

/// Has `write` add to the state, and returns what the export [`SAVE`](abi::SAVE) does.
pub fn save(write: impl FnOnce(&mut Writer)) -> u64 {
    let mut writer = Writer(BUFFER.take());
    writer.0.clear();
    writer.0.push(if HAS_DRAWN_RANDOM.load(Relaxed) { abi::SAVED_WITH_RANDOM } else { abi::SAVED });
    clock::save(&mut writer);
    write(&mut writer);
    let place = (writer.0.as_ptr().addr() as u64) << 32 | writer.0.len() as u64;
    BUFFER.replace(writer.0);
    place
}

/// Makes room for the state that is to be restored.
pub fn make_room(len: usize) -> Address {
    let mut buffer = BUFFER.borrow_mut();
    if runtime::reserve(&mut buffer, len).is_err() {
        trap!("its files and handles do not fit in the limit on memory");
    }
    buffer.resize(len, 0);
    buffer.as_ptr().addr()
}

/// Has `read` take its part of the state.
pub fn restore(read: impl FnOnce(&mut Reader)) {
    let mut reader = Reader(BUFFER.take().leak());
    clock::restore(&mut reader);
    read(&mut reader);
    if !reader.0.is_empty() {
        damaged()
    }
}

#[cold]
pub fn damaged() -> ! {
    trap!("the snapshot is damaged; make it again")
}

/// The host has checked the mounts' names, but adds `/dev` only if none of them has one.
#[cold]
pub fn missing_mount() -> ! {
    trap!("it was made with a mount as `.` that had no `dev`, or else is damaged; make it again")
}

/// After a [refusal](Self::refuse), it takes nothing more.
pub struct Writer(Vec<u8>);

impl fmt::Write for Writer {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.0.extend(text.as_bytes());
        Ok(())
    }
}

impl Writer {
    fn is_refused(&self) -> bool {
        self.0.first() == Some(&abi::REFUSED)
    }

    /// Replaces the state with a message that the guest has this open.
    #[cold]
    pub fn refuse(&mut self, what: &dyn fmt::Display) {
        if !self.is_refused() {
            self.0.clear();
            self.0.push(abi::REFUSED);
            let _ = write!(self, "it has {what}; have it close that first, or open it later");
        }
    }

    fn bytes(&mut self, bytes: &[u8]) {
        if !self.is_refused() {
            self.0.extend(bytes);
        }
    }

    #[inline]
    pub fn number(&mut self, number: impl TryInto<u64>) {
        self.bytes(&number.try_into().unwrap_or(u64::MAX).to_le_bytes());
    }

    pub fn optional<T>(&mut self, value: Option<T>, write: impl FnOnce(&mut Self, T)) {
        self.number(value.is_some());
        if let Some(value) = value {
            write(self, value);
        }
    }

    pub fn list<T>(&mut self, items: &[T], mut write: impl FnMut(&mut Self, &T)) {
        self.number(items.len());
        items.iter().for_each(|item| write(self, item));
    }

    /// Writes how to open a file again: its mount, its path, its kind, and for a regular file its size
    /// and its offset. Refuses unless it is open only for reading, and has a name in a mount.
    pub fn file(&mut self, fd: i32, settings: &Settings) {
        let mut room = [0; _];
        let Some((mount, path)) = runtime::path_of(fd, &mut room) else {
            return self.refuse(&"a file open that has been removed, or moved out of its mount");
        };
        let name = Name { settings, mount, path };
        let describe = || {
            let offset = || linux::lseek(fd, 0, SEEK_CUR);
            Ok(match kind_and_size(&linux::fstat(fd)?) {
                [DIRECTORY, _] => Ok([DIRECTORY, 0, 0]),
                _ if linux::status_flags(fd)? & O_ACCMODE != O_RDONLY => Err("for writing"),
                [REGULAR, size] => Ok([REGULAR, size, offset()?]),
                [DEVICE, _] => Ok([DEVICE, 0, 0]),
                _ => Err("as a stream, which cannot be read again"),
            })
        };
        match describe() {
            Ok(Ok(numbers)) => {
                self.number(mount);
                self.number(path.len());
                self.bytes(path);
                numbers.into_iter().for_each(|number| self.number(number));
            }
            Ok(Err(how)) => self.refuse(&format_args!("{name} open {how}")),
            Result::Err(errno) => {
                self.refuse(&format_args!("{name} open, and gets {errno} for it"))
            }
        }
    }
}

fn kind_and_size(stat: &Stat) -> [u64; 2] {
    let kind = u64::from(stat.mode >> 12);
    [kind, if kind == REGULAR { stat.size } else { 0 }]
}

/// Any read traps if the state is damaged.
pub struct Reader(&'static [u8]);

impl Reader {
    fn bytes(&mut self, len: usize) -> &'static [u8] {
        self.0.split_off(..len).unwrap_or_else(|| damaged())
    }

    pub fn number<T: TryFrom<u64>>(&mut self) -> T {
        let bytes = self.bytes(size_of::<u64>()).try_into().unwrap_or_default();
        u64::from_le_bytes(bytes).try_into().unwrap_or_else(|_| damaged())
    }

    pub fn flag(&mut self) -> bool {
        self.number::<u64>() != 0
    }

    pub fn optional<T>(&mut self, read: impl FnOnce(&mut Self) -> T) -> Option<T> {
        self.flag().then(|| read(self))
    }

    pub fn list<T>(&mut self, mut read: impl FnMut(&mut Self) -> T) -> Vec<T> {
        let mut items = Vec::new();
        for _ in 0..self.number::<usize>() {
            items.push(read(self));
        }
        items
    }

    /// Opens what [`Writer::file`] has described. `admit` calls the function that does so, unless the
    /// guest may have no more files. The mounts' descriptors must still be open.
    pub fn file<T>(
        &mut self,
        settings: &Settings,
        admit: impl FnOnce(&dyn Fn() -> Result<i32>) -> Result<T>,
    ) -> T {
        let (mount, len): (usize, _) = (self.number(), self.number());
        let (path, [kind, size, offset]) =
            (self.bytes(len), [(); 3].map(|()| self.number::<u64>()));
        let directory = settings.preopen_descriptor(mount).unwrap_or_else(|| missing_mount());
        let name = Name { settings, mount, path };
        let open = || {
            // A pipe may have taken its place, and must not keep the host waiting.
            let flags = O_RDONLY | O_NOFOLLOW | O_NONBLOCK;
            let path = if path.is_empty() { b"." } else { path };
            let fd = Path::of_bytes(path, &mut Room::new())?.open(directory, flags)?;
            if kind_and_size(&linux::fstat(fd)?) != [kind, size] {
                trap!("{name}, which it has open, has changed since the snapshot; make that again");
            } else if offset > 0 {
                linux::lseek(fd, offset.cast_signed(), SEEK_SET)?;
            }
            Ok(fd)
        };
        admit(&open).unwrap_or_else(|errno| trap!("cannot open {name} again: {errno}"))
    }
}

/// The guest's path to a file, for a message.
struct Name<'a> {
    settings: &'a Settings,
    mount: usize,
    path: &'a [u8],
}

impl fmt::Display for Name<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mount = self.settings.preopens.strings().nth(self.mount).unwrap_or_default();
        let parts = [b"`", mount.strip_suffix(b"/").unwrap_or(mount), b"/", self.path, b"`"];
        parts.iter().flat_map(|part| part.utf8_chunks()).try_for_each(|it| f.write_str(it.valid()))
    }
}
