//! One way to use files, whichever kind of guest does it.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use thinwall::abi::consts::*;
use thinwall::kernel::LayerStates;
use thinwall::{Command, Errno, Isolation, Mount, Syscall, Usage};

use crate::guest::{Guest, ROOT, puppet};
use crate::preview1::{self, Outcome, filetype, number};
use crate::remote::{self, Remote};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Kind {
    Wasi,
    Linux(Isolation),
}

pub(crate) const LINUX: [Isolation; 2] = [Isolation::Thread, Isolation::Process];
pub(crate) const KINDS: [Kind; 3] = [Kind::Wasi, Kind::Linux(LINUX[0]), Kind::Linux(LINUX[1])];

impl Kind {
    pub(crate) fn command(self) -> Command {
        match self {
            Self::Wasi => puppet(),
            Self::Linux(isolation) => remote::command(isolation),
        }
    }

    /// Paths are then relative to `root`, which is the guest's name for its first mount.
    pub(crate) fn start(self, command: &Command, root: impl AsRef<Path>) -> Actor {
        println!("as {self:?}");
        match self {
            Self::Wasi => Actor::Wasi(Guest::of(command)),
            Self::Linux(_) => Actor::Linux(Remote::start(command), root.as_ref().into()),
        }
    }

    /// A guest with these layers, which has `folder` mounted.
    pub(crate) fn start_in(
        self,
        folder: impl AsRef<Path>,
        layers: impl FnOnce(&mut Command) -> &mut Command,
    ) -> Actor {
        let folder = folder.as_ref();
        self.start(layers(self.command().mount(Mount::dir(folder, folder))), folder)
    }
}

pub(crate) enum Actor {
    Wasi(Guest),
    Linux(Remote, PathBuf),
}

/// What both interfaces say of a file.
#[derive(Debug, PartialEq)]
pub(crate) struct Facts {
    pub(crate) filetype: u64,
    pub(crate) size: u64,
    pub(crate) links: u64,
    pub(crate) modified: u64,
}

fn named(outcome: Result<i64, Errno>) -> Outcome<u64> {
    outcome.map(i64::unsigned_abs).map_err(|errno| errno.name().unwrap())
}

fn path(root: &Path, name: impl AsRef<[u8]>) -> PathBuf {
    root.join(OsStr::from_bytes(name.as_ref()))
}

impl Actor {
    /// Makes a call that takes a path and returns nothing.
    fn change(&mut self, (function, syscall): (&str, Syscall), name: &str) -> Outcome {
        match self {
            Self::Wasi(guest) => guest.call(function, &[&ROOT, &name]),
            Self::Linux(guest, root) => {
                named(guest.call(syscall, &[&path(root, name), &0o755])).map(drop)
            }
        }
    }

    /// Makes a call that takes a descriptor and a number.
    fn with_number(
        &mut self,
        (function, syscall): (&str, Syscall),
        fd: u64,
        value: u64,
    ) -> Outcome {
        match self {
            Self::Wasi(guest) => guest.call(function, &[&fd, &value]),
            Self::Linux(guest, _) => {
                named(guest.call(syscall, &[&fd.cast_signed(), &value.cast_signed()])).map(drop)
            }
        }
    }

    pub(crate) fn open(&mut self, name: impl AsRef<[u8]>) -> Outcome<u64> {
        match self {
            Self::Wasi(guest) => guest.open(name.as_ref(), 0, preview1::READ),
            Self::Linux(guest, root) => named(guest.open(path(root, name), O_RDONLY)),
        }
    }

    pub(crate) fn create(&mut self, name: &str) -> Outcome<u64> {
        match self {
            Self::Wasi(guest) => {
                guest.open(name, preview1::CREAT, preview1::READ | preview1::WRITE)
            }
            Self::Linux(guest, root) => named(guest.open(path(root, name), O_RDWR | O_CREAT)),
        }
    }

    pub(crate) fn read(&mut self, fd: u64, len: usize) -> Outcome<Vec<u8>> {
        match self {
            Self::Wasi(guest) => guest.scatter("fd_read", fd, &[len], &[]),
            Self::Linux(guest, _) => {
                let (room, len) = (guest.room(len), i64::try_from(len).unwrap());
                let len = named(guest.call(Syscall::read, &[&fd.cast_signed(), &room, &len]))?;
                Ok(guest.load(room, len.cast_signed()))
            }
        }
    }

    /// One part is a `write`, and several are a `writev`.
    pub(crate) fn write(&mut self, fd: u64, parts: &[&[u8]]) -> Outcome<u64> {
        let guest = match self {
            Self::Wasi(guest) => return guest.gather("fd_write", fd, parts, &[]),
            Self::Linux(guest, _) => guest,
        };
        let places: Vec<_> =
            parts.iter().map(|it| [guest.put(it), it.len().try_into().unwrap()]).collect();
        let iovecs: Vec<_> = places
            .as_flattened()
            .iter()
            .flat_map(|it| it.to_le_bytes().into_iter().take(4))
            .collect();
        let (fd, count) = (fd.cast_signed(), i64::try_from(parts.len()).unwrap());
        named(match places[..] {
            [[at, len]] => guest.call(Syscall::write, &[&fd, &at, &len]),
            _ => guest.call(Syscall::writev, &[&fd, &&iovecs[..], &count]),
        })
    }

    pub(crate) fn seek(&mut self, fd: u64, to: u64) -> Outcome {
        match self {
            Self::Wasi(guest) => guest.get("fd_seek", &[&fd, &to, &0]).map(drop),
            Self::Linux(..) => self.with_number(("", Syscall::lseek), fd, to),
        }
    }

    pub(crate) fn resize(&mut self, fd: u64, len: u64) -> Outcome {
        self.with_number(("fd_filestat_set_size", Syscall::ftruncate), fd, len)
    }

    pub(crate) fn close(&mut self, fd: u64) -> Outcome {
        self.with_number(("fd_close", Syscall::close), fd, 0)
    }

    pub(crate) fn mkdir(&mut self, name: &str) -> Outcome {
        self.change(("path_create_directory", Syscall::mkdir), name)
    }

    pub(crate) fn unlink(&mut self, name: &str) -> Outcome {
        self.change(("path_unlink_file", Syscall::unlink), name)
    }

    pub(crate) fn rename(&mut self, from: &str, to: &str) -> Outcome {
        match self {
            Self::Wasi(guest) => guest.call("path_rename", &[&ROOT, &from, &ROOT, &to]),
            Self::Linux(guest, root) => {
                named(guest.call(Syscall::rename, &[&path(root, from), &path(root, to)])).map(drop)
            }
        }
    }

    pub(crate) fn symlink(&mut self, target: &str, name: &str) -> Outcome {
        match self {
            Self::Wasi(guest) => guest.call("path_symlink", &[&target, &ROOT, &name]),
            Self::Linux(guest, root) => {
                named(guest.call(Syscall::symlink, &[&target, &path(root, name)])).map(drop)
            }
        }
    }

    pub(crate) fn readlink(&mut self, name: impl AsRef<[u8]>) -> Outcome<Vec<u8>> {
        match self {
            Self::Wasi(guest) => guest.readlink(ROOT, name.as_ref(), 4096),
            Self::Linux(guest, root) => {
                let room = guest.room(4096);
                let len = named(guest.call(Syscall::readlink, &[&path(root, name), &room, &4096]))?;
                Ok(guest.load(room, len.cast_signed()))
            }
        }
    }

    pub(crate) fn stat(&mut self, name: impl AsRef<[u8]>, follows: bool) -> Outcome<Facts> {
        let (guest, root) = match self {
            Self::Wasi(guest) => {
                let it = guest.stat(ROOT, follows.into(), name.as_ref())?;
                let modified = it.mtim / 1_000_000_000;
                return Ok(Facts {
                    filetype: it.filetype,
                    size: it.size,
                    links: it.nlink,
                    modified,
                });
            }
            Self::Linux(guest, root) => (guest, root),
        };
        let (room, syscall) =
            (guest.room(144), if follows { Syscall::stat } else { Syscall::lstat });
        named(guest.call(syscall, &[&path(root, name), &room]))?;
        let stat = guest.load(room, 144);
        let [links, mode, size, modified] = [16, 24, 48, 88].map(|at| number(&stat[at..][..8]));
        let filetype = match mode >> 12 & 0xf {
            0o04 => filetype::DIRECTORY,
            0o10 => filetype::REGULAR_FILE,
            0o12 => filetype::SYMBOLIC_LINK,
            _ => filetype::UNKNOWN,
        };
        Ok(Facts { filetype, size, links, modified })
    }

    /// All of a file.
    pub(crate) fn cat(&mut self, name: impl AsRef<[u8]>) -> Outcome<Vec<u8>> {
        let (file, mut bytes) = (self.open(name)?, Vec::new());
        let outcome = loop {
            match self.read(file, 32 << 10) {
                Ok(piece) if !piece.is_empty() => bytes.extend(piece),
                last => break last.map(|_| bytes),
            }
        };
        self.close(file).and(outcome)
    }

    /// The names in a directory, in order, read through a buffer that holds few.
    pub(crate) fn list(&mut self, name: impl AsRef<[u8]>) -> Outcome<Vec<Vec<u8>>> {
        let directory = self.open(name)?;
        let names = match self {
            Self::Wasi(guest) => {
                guest.list(directory, 320).map(|all| all.into_iter().map(|it| it.name).collect())
            }
            Self::Linux(guest, _) => list(guest, directory.cast_signed()),
        };
        self.close(directory).and(names).map(|mut names: Vec<_>| {
            names.sort();
            names
        })
    }

    pub(crate) fn linux(&mut self) -> Option<&mut Remote> {
        if let Self::Linux(guest, _) = self { Some(guest) } else { None }
    }

    pub(crate) fn finish(self) -> (LayerStates, Usage) {
        match self {
            Self::Wasi(guest) => (guest.instance.layers().clone(), guest.instance.usage()),
            Self::Linux(guest, _) => {
                let output = guest.finish();
                assert!(output.status.success(), "the guest {}", output.status);
                (output.layers, output.status.usage())
            }
        }
    }
}

fn list(guest: &mut Remote, directory: i64) -> Outcome<Vec<Vec<u8>>> {
    let (room, mut names) = (guest.room(320), Vec::new());
    while let len @ 1.. = named(guest.call(Syscall::getdents64, &[&directory, &room, &320]))? {
        let bytes = guest.load(room, len.cast_signed());
        let mut rest = &bytes[..];
        while !rest.is_empty() {
            let entry = rest.split_off(..usize::try_from(number(&rest[16..18])).unwrap()).unwrap();
            names.push(
                std::ffi::CStr::from_bytes_until_nul(&entry[19..]).unwrap().to_bytes().to_vec(),
            );
        }
    }
    Ok(names)
}
