//! The layer that puts tar and scratch mounts among a guest's files.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::{env, io};

use thinwall_kernel::abi::Kind;
use thinwall_kernel::abi::consts::{AF_UNIX, RESOLVE_BENEATH, RESOLVE_IN_ROOT};
use thinwall_kernel::{Call, Errno, Layer, Lookup, Next, Setup, Syscall, SyscallSet, Value};

use super::answers::{self, Opened, Served};
use super::table::{End, Place, Rules, Table, Target, normalize};
use super::{Backing, Mount};
use crate::Error;
use crate::error::errno;
use crate::forking::{self, Lock};
use crate::policy::unix_address;

const ON_SOCKETS: [Syscall; 4] =
    [Syscall::bind, Syscall::connect, Syscall::sendto, Syscall::sendmsg];

/// The room for a path in a socket's address.
const SUN_PATH: usize = 108;

pub(crate) struct Namespace {
    table: Table,
    guest: Guest,
}

enum Guest {
    /// It has a descriptor for each mount point, and no path leads from one to another.
    Wasi(Vec<u16>),
    /// Its first working directory, if that is in a tar.
    Linux(Option<Place>),
}

/// The guest's working directory, while that is in a tar. Linux's stays where it was.
#[derive(Default)]
pub(crate) struct Directory(Lock<Option<Place>>);

impl Namespace {
    pub(super) fn for_wasi(mounts: &[Mount], first: u16) -> Option<Self> {
        let tars =
            (first..=u16::MAX).zip(mounts).filter_map(|(number, mount)| match &mount.source {
                Backing::Tar(tar) => {
                    Some((number, (format!("/{number}").into_bytes(), Target::Tar(tar.clone()))))
                }
                _ => None,
            });
        let (numbers, points): (Vec<_>, Vec<_>) = tars.unzip();
        (!numbers.is_empty()).then_some(Self { table: Table(points), guest: Guest::Wasi(numbers) })
    }

    /// Also returns the real directory in which the guest is to start.
    pub(super) fn for_linux(
        mounts: &[Mount],
        directory: Option<&Path>,
    ) -> io::Result<(Self, PathBuf)> {
        let here = env::current_dir()?;
        let start = directory.map_or_else(|| here.clone(), |directory| here.join(directory));
        let mut table = Table::default();
        for mount in mounts {
            let (base, target) = match &mount.source {
                _ if mount.guest.is_empty() || mount.guest.as_bytes().contains(&0) => {
                    return Err(Error::new(format_args!(
                        "{:?} cannot name a directory in the guest",
                        mount.guest
                    ))
                    .into());
                }
                Backing::Directory(_) => (&here, Target::Host),
                Backing::Tar(tar) => (&start, Target::Tar(tar.clone())),
                Backing::Scratch(space) => (&start, Target::Moved(space.path.clone())),
            };
            table.0.push((normalize(&base.join(&mount.guest)), target));
        }
        if table.0.iter().any(|(point, _)| point.is_empty()) {
            // Devices, and the guest's own descriptors, stay in view.
            table.0.splice(..0, ["/dev", "/proc"].map(|path| (path.into(), Target::Host)));
        }
        table.connect()?;

        let rules = Rules { follows: true, ..Rules::default() };
        let spelled = [start.as_os_str().as_bytes(), b"/"].concat();
        let (first, real) = match table.walk(Place::default(), &spelled, rules) {
            Ok(End::Unchanged) => (None, start),
            Ok(End::Host(real)) if directory.is_some() || real.is_dir() => (None, real),
            Ok(End::InTar(place)) => (Some(place), here),
            // A mount hides the host's directory.
            _ if directory.is_none() => return Self::for_linux(mounts, Some(Path::new("/"))),
            _ => {
                let message = format!("cannot use {} as the working directory", start.display());
                return Err(Error::io(message, io::ErrorKind::NotFound).into());
            }
        };
        Ok((Self { table, guest: Guest::Linux(first) }, real))
    }

    fn served<'a>(&'a self, place: &'a Place) -> Result<Served<'a>, Errno> {
        Ok(Served { tar: self.table.tar(place).ok_or(Errno::EIO)?, place })
    }

    /// The place of a real directory, unless a tar hides it.
    fn real_place(&self, call: &mut Call<'_>, number: Option<i32>) -> Option<Place> {
        let path = match number {
            Some(number) => call.descriptor(number).and_then(|it| it.path()).ok()?,
            None => env::current_dir().ok()?,
        };
        let place = self.table.place(&normalize(&self.table.to_guest(&path)));
        place.filter(|place| path.is_absolute() && self.table.tar(place).is_none())
    }

    /// Where the call's path with this index leads.
    fn resolve(&self, here: &Directory, call: &mut Call<'_>, index: usize) -> Result<End, Errno> {
        let Some(Lookup { directory, path, follows, changes_name, .. }) = call.lookups().nth(index)
        else {
            return Ok(End::Unchanged);
        };
        let is_wasi = matches!(self.guest, Guest::Wasi(_));
        let resolve = call.resolve_flags().unwrap_or(0) | if is_wasi { RESOLVE_BENEATH } else { 0 };
        let rules = Rules { follows, changes_name, resolve };
        let path = path.map(|path| path.as_os_str().as_bytes());
        let is_absolute = path.is_some_and(|path| path.starts_with(b"/"));
        let in_tar = match directory {
            _ if is_absolute => None,
            Some(number) => call.attached::<Opened>(number).map(|opened| opened.place.clone()),
            None => here.0.with(|place| place.clone()),
        };
        match (in_tar, path) {
            (Some(start), None) => Ok(End::InTar(start)),
            (Some(start), Some(path)) => self.table.walk(start, path, rules),
            // These flags keep a path on the real directory that it starts from.
            (None, Some(path))
                if resolve & (RESOLVE_BENEATH | RESOLVE_IN_ROOT) == 0
                    && self.table.may_cross(path) =>
            {
                let path = path.to_vec();
                self.walk_from_host(call, directory, &path, rules)
            }
            (None, _) => Ok(End::Unchanged),
        }
    }

    /// Where a path leads that starts at the root or at a real directory.
    fn walk_from_host(
        &self,
        call: &mut Call<'_>,
        directory: Option<i32>,
        path: &[u8],
        rules: Rules,
    ) -> Result<End, Errno> {
        let start = if path.starts_with(b"/") {
            Some(Place::default())
        } else {
            self.real_place(call, directory)
        };
        start.map_or(Ok(End::Unchanged), |start| self.table.walk(start, path, rules))
    }

    /// Passes on a call that may name a Unix socket. A tar has none, and takes none.
    fn on_socket(
        &self,
        here: &Directory,
        call: &mut Call<'_>,
        next: Next<'_>,
    ) -> Result<i64, Errno> {
        let name = unix_address(call).and_then(|name| name.split(|byte| *byte == 0).next());
        let Some(path) = name.filter(|name| !name.is_empty()).map(<[u8]>::to_vec) else {
            return next.run(call);
        };
        let binds = call.syscall() == Syscall::bind;
        let rules = Rules { follows: !binds, changes_name: binds, resolve: 0 };
        let end = match here.0.with(|place| place.clone()).filter(|_| !path.starts_with(b"/")) {
            Some(start) => self.table.walk(start, &path, rules)?,
            None if self.table.may_cross(&path) => self.walk_from_host(call, None, &path, rules)?,
            None => End::Unchanged,
        };
        match end {
            End::InTar(_) => Err(if binds { Errno::EADDRINUSE } else { Errno::ECONNREFUSED }),
            End::Missing => Err(if binds { Errno::EROFS } else { Errno::ENOENT }),
            End::Host(path) if path.as_os_str().len() > SUN_PATH => Err(Errno::ENAMETOOLONG),
            End::Host(path) => {
                call.set_address(
                    &[&AF_UNIX.to_le_bytes()[..2], path.as_os_str().as_bytes()].concat(),
                )?;
                next.run(call)
            }
            End::Unchanged => next.run(call),
        }
    }

    fn on_paths(
        &self,
        here: &Directory,
        call: &mut Call<'_>,
        next: Next<'_>,
    ) -> Result<i64, Errno> {
        let ends = [self.resolve(here, call, 0)?, self.resolve(here, call, 1)?];
        let is_in_tar = |end: &End| matches!(end, End::InTar(_) | End::Missing);
        match (&ends, call.syscall()) {
            ([a, b], Syscall::renameat2 | Syscall::linkat) if is_in_tar(a) || is_in_tar(b) => {
                return Err(match (a, b, call.syscall()) {
                    (End::Missing, _, Syscall::linkat) => Errno::ENOENT,
                    (_, End::InTar(_), Syscall::linkat) => Errno::EEXIST,
                    _ if is_in_tar(a) && is_in_tar(b) => Errno::EROFS,
                    _ => Errno::EXDEV,
                });
            }
            ([End::Missing, _], _) => return Err(answers::missing(call)),
            ([End::InTar(place), _], Syscall::chdir) => return self.enter(here, place),
            ([End::InTar(place), _], _) => return self.served(place)?.answer(call, next),
            _ => {}
        }
        for (index, end) in ends.into_iter().enumerate() {
            let name = call.lookups().nth(index).map(|lookup| lookup.name);
            if let (End::Host(path), Some(name)) = (end, name) {
                call.set_path(name, path)?;
            }
        }
        self.pass_on(here, call, next)
    }

    fn enter(&self, here: &Directory, place: &Place) -> Result<i64, Errno> {
        if !self.served(place)?.node().is_directory() {
            return Err(Errno::ENOTDIR);
        }
        here.0.with(|here| *here = Some(place.clone()));
        Ok(0)
    }

    fn pass_on(&self, here: &Directory, call: &mut Call<'_>, next: Next<'_>) -> Result<i64, Errno> {
        let result = forking::pass_on(call, next)?;
        if let Syscall::chdir | Syscall::fchdir = call.syscall() {
            here.0.with(|here| *here = None);
        }
        Ok(result)
    }

    fn getcwd(&self, here: &Directory, call: &mut Call<'_>) -> Result<i64, Errno> {
        let mut path = match here.0.with(|place| place.clone()) {
            Some(place) if place.path.is_empty() => b"/".to_vec(),
            Some(place) => place.path,
            None => self
                .table
                .to_guest(&env::current_dir().map_err(errno)?)
                .into_os_string()
                .into_encoded_bytes(),
        };
        path.push(0);
        match call.arg("buf").map(|arg| arg.value()) {
            Some(Value::Buffer(room)) if room.len() as usize >= path.len() => {
                answers::put(call, "buf", &path)
            }
            _ => Err(Errno::ERANGE),
        }
    }
}

impl Layer for Namespace {
    type State = Directory;

    fn syscalls(&self) -> SyscallSet {
        let has_path = |it: &Syscall| it.kinds().iter().any(|kind| matches!(kind, Kind::Path));
        let has_tar = self.table.0.iter().any(|(_, target)| matches!(target, Target::Tar(_)));
        let others = [Syscall::getcwd, Syscall::fchdir, Syscall::fork];
        let on_tars = answers::ON_DESCRIPTORS.into_iter().filter(|_| has_tar);
        let on_sockets =
            ON_SOCKETS.into_iter().filter(|_| has_tar && matches!(self.guest, Guest::Linux(_)));
        Syscall::ALL
            .iter()
            .copied()
            .filter(has_path)
            .chain(others)
            .chain(on_tars)
            .chain(on_sockets)
            .collect()
    }

    fn start(&self, here: &mut Directory, setup: &mut Setup<'_>) -> io::Result<()> {
        match &self.guest {
            Guest::Linux(first) => here.0 = Lock::new(first.clone()),
            Guest::Wasi(numbers) => {
                for (number, (point, _)) in numbers.iter().zip(&self.table.0) {
                    let place = self.table.place(point).unwrap_or_default();
                    let opened =
                        self.served(&place).and_then(|served| served.stand_in(0, || false));
                    let (file, opened) =
                        opened.map_err(|it| io::Error::from_raw_os_error(it.number()))?;
                    setup.install(*number, file, opened)?;
                }
            }
        }
        Ok(())
    }

    fn call(&self, here: &Directory, call: &mut Call<'_>, next: Next<'_>) -> Result<i64, Errno> {
        let syscall = call.syscall();
        if syscall == Syscall::getcwd {
            return self.getcwd(here, call);
        } else if ON_SOCKETS.contains(&syscall) {
            return self.on_socket(here, call, next);
        } else if syscall != Syscall::fchdir && !answers::ON_DESCRIPTORS.contains(&syscall) {
            return self.on_paths(here, call, next);
        }
        let number = call.int("fd").and_then(|number| number.try_into().ok());
        match number.and_then(|number| call.attached::<Opened>(number)) {
            Some(opened) if syscall == Syscall::fchdir => self.enter(here, &opened.place),
            Some(opened) => self.served(&opened.place)?.answer(call, next),
            None => self.pass_on(here, call, next),
        }
    }
}
