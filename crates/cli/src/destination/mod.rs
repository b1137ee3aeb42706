//! A file for results, checked long before it is written.
//!
//! An earlier file stays intact until the new one is complete. Whatever a guest does to the path in
//! between, the results are what is found there at the end.

mod draft;
mod route;

use std::ffi::OsString;
use std::fs::{self, File, Metadata};
use std::hash::{BuildHasher, RandomState};
use std::io::{self, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use rustix::fs::{Access, AtFlags, FallocateFlags, Mode, StatxAttributes, StatxFlags};
use rustix::io::Errno;
use thinwall::abi;
use thinwall_os::check_file_size;

pub(crate) use self::draft::{Replacement, replace_all};
pub(crate) use self::route::Route;

/// Where results go: a file, a stream or standard output.
pub(crate) struct Destination {
    path: PathBuf,
    /// The file that was there at first.
    old: Option<Metadata>,
    kind: Kind,
}

/// How a destination is written.
enum Kind {
    Stdout,
    /// A file that is replaced by renaming another.
    Named {
        route: Route,
        name: OsString,
        directory: Identity,
    },
    /// A pipe, a device, or the file behind one of the command's descriptors, as `/dev/stdout` is.
    Stream(File),
    /// A file that cannot be renamed over, and so is overwritten in place.
    Open(File),
}

/// A device and an inode.
pub(crate) type Identity = (u64, u64);

pub(crate) fn identity(metadata: &Metadata) -> Identity {
    (metadata.dev(), metadata.ino())
}

impl Destination {
    pub(crate) fn stdout() -> Self {
        Self { path: "standard output".into(), old: None, kind: Kind::Stdout }
    }

    /// Finds out whether the path can be written, and changes nothing. `-` is standard output.
    pub(crate) fn open(path: &Path, inputs: &[PathBuf]) -> Result<Self> {
        let destination = Self::for_module(path, inputs)?;
        // `--csv *.wasm` would otherwise destroy the first of the modules.
        ensure!(!destination.looks_like_a_module(), is_an_input(path));
        Ok(destination)
    }

    /// As [`open`](Self::open), for results that are a module, and may replace one.
    pub(crate) fn for_module(path: &Path, inputs: &[PathBuf]) -> Result<Self> {
        if path == "-" {
            return Ok(Self::stdout());
        }
        let destination = Self::examine(path).with_context(|| cannot_write(path))?;
        let mut inputs = inputs.iter().filter_map(|input| fs::metadata(input).ok());
        ensure!(!inputs.any(|input| destination.was(&input)), is_an_input(path));
        Ok(destination)
    }

    fn examine(path: &Path) -> io::Result<Self> {
        let names_a_directory = path.as_os_str().as_encoded_bytes().ends_with(b"/");
        let route = Route::to_file(path);
        let is_descriptor = route.as_ref().is_ok_and(|(route, _)| route.leads_to_a_descriptor());
        let file = match File::options().write(true).append(is_descriptor).open(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound && !names_a_directory => None,
            file => Some(file?),
        };
        let old = file.as_ref().map(File::metadata).transpose()?;
        let is_stream = is_descriptor || old.as_ref().is_some_and(|old| !old.is_file());
        let named = route.and_then(|(route, name)| Kind::named(route, name, old.as_ref()));
        let kind = match file {
            Some(file) if is_stream => Kind::Stream(file),
            Some(file) if named.is_err() || is_mounted(&file) => Kind::Open(file),
            _ => named?,
        };
        Ok(Self { path: path.into(), old, kind })
    }

    /// Whether `other` is the regular file that was at the path at first.
    fn was(&self, other: &Metadata) -> bool {
        other.is_file() && self.old.as_ref().map(identity) == Some(identity(other))
    }

    fn looks_like_a_module(&self) -> bool {
        let mut head = Vec::new();
        if !self.is_stream() {
            let len = abi::MAX_SHEBANG as u64 + 4;
            let _ = File::open(&self.path).and_then(|file| file.take(len).read_to_end(&mut head));
        }
        abi::skip_shebang(&head).starts_with(b"\0asm")
            || self.path.extension().is_some_and(|end| end == "wasm" || end == "wat")
    }

    pub(crate) fn is_stdout(&self) -> bool {
        matches!(self.kind, Kind::Stdout)
    }

    /// Whether a write adds to the earlier ones. Otherwise it replaces them.
    pub(crate) fn is_stream(&self) -> bool {
        matches!(self.kind, Kind::Stdout | Kind::Stream(_))
    }

    pub(crate) fn collides_with(&self, other: &Self) -> bool {
        match (&self.kind, &other.kind) {
            (Kind::Stdout, Kind::Stdout) => true,
            (
                Kind::Named { directory, name, .. },
                Kind::Named { directory: there, name: other_name, .. },
            ) => (directory, name) == (there, other_name),
            _ => other.old.as_ref().is_some_and(|old| self.was(old)),
        }
    }

    pub(crate) fn write(&self, contents: &[u8]) -> Result<()> {
        write_all(&[(self, contents)])
    }

    /// Gets ready to write `len` bytes. It restores and returns the directory of a [`Kind::Named`],
    /// checks that an open file is still at its path, and reserves room in a [`Kind::Open`].
    fn prepare(&self, len: u64) -> io::Result<Option<OwnedFd>> {
        match &self.kind {
            Kind::Named { route, name, .. } => {
                let directory = route.restore()?;
                if route::is_directory(&directory, name) {
                    route::move_aside(&directory, name)?;
                }
                return Ok(Some(directory));
            }
            Kind::Stream(file) | Kind::Open(file)
                if identity(&file.metadata()?) != identity(&fs::metadata(&self.path)?) =>
            {
                return Err(io::Error::other("it was replaced during the run"));
            }
            Kind::Open(file) => {
                check_file_size(len)?;
                if let Err(error @ (Errno::NOSPC | Errno::DQUOT)) =
                    rustix::fs::fallocate(file, FallocateFlags::KEEP_SIZE, 0, len)
                {
                    return Err(error.into());
                }
            }
            _ => {}
        }
        Ok(None)
    }

    /// Writes to any destination but a [`Kind::Named`], which [`replace_all`] writes.
    fn write_directly(&self, contents: &[u8]) -> io::Result<()> {
        match &self.kind {
            Kind::Named { .. } => Ok(()),
            Kind::Stdout => {
                match io::stdout().write_all(contents).and_then(|()| io::stdout().flush()) {
                    // The files are still wanted after `head` has left.
                    Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
                    outcome => outcome,
                }
            }
            Kind::Stream(file) => (&*file).write_all(contents),
            Kind::Open(file) => {
                file.write_all_at(contents, 0).and_then(|()| file.set_len(contents.len() as u64))
            }
        }
    }

    /// Moves aside a file that was put at the path, or changed there, so that it cannot pass for
    /// the results. Call it when they cannot be written, which a guest can bring about by filling
    /// the disk.
    pub(crate) fn disown_changes(&self) {
        let Kind::Named { route, name, .. } = &self.kind else { return };
        let version = |it: &Metadata| (identity(it), it.ctime(), it.ctime_nsec());
        if let Ok(directory) = route.restore()
            && fs::metadata(&self.path).ok().as_ref().map(version) != self.old.as_ref().map(version)
        {
            let _ = route::move_aside(&directory, name)
                .or_else(|_| rustix::fs::unlinkat(&directory, name, AtFlags::empty()));
        }
    }
}

impl Kind {
    /// Makes a [`Kind::Named`]. Fails unless a new file can be given the name that the path leads
    /// to.
    fn named(route: Route, name: OsString, old: Option<&Metadata>) -> io::Result<Self> {
        let directory = File::from(route.restore()?);
        rustix::fs::accessat(&directory, ".", Access::WRITE_OK, AtFlags::empty())?;
        let directory = directory.metadata()?;
        let user = rustix::process::geteuid().as_raw();
        let is_sticky = directory.mode() & Mode::SVTX.bits() != 0;
        if is_sticky && old.is_some_and(|old| ![0, old.uid(), directory.uid()].contains(&user)) {
            return Err(Errno::PERM.into());
        }
        Ok(Self::Named { route, name, directory: identity(&directory) })
    }
}

/// Whether the file is a mount point, as in a container. Such a file cannot be renamed over.
fn is_mounted(file: &File) -> bool {
    let status = rustix::fs::statx(file, "", AtFlags::EMPTY_PATH, StatxFlags::empty());
    status.is_ok_and(|it| it.stx_attributes.contains(StatxAttributes::MOUNT_ROOT))
}

/// Writes to several destinations. If one of the files has no room, none is changed.
pub(crate) fn write_all(outputs: &[(&Destination, &[u8])]) -> Result<()> {
    let mut directories = Vec::new();
    for (to, contents) in outputs {
        let prepared = to.prepare(contents.len() as u64);
        directories.push(prepared.with_context(|| cannot_write(&to.path))?);
    }
    let mut files = Vec::new();
    for (&(to, contents), directory) in outputs.iter().zip(&directories) {
        if let (Kind::Named { name, .. }, Some(directory)) = (&to.kind, directory) {
            let path = to.path.clone();
            let like = to.old.as_ref();
            files.push(Replacement { path, directory, name, contents, like });
        }
    }
    if !files.is_empty() {
        replace_all(&files)?;
    }
    outputs.iter().try_for_each(|(to, contents)| {
        to.write_directly(contents).with_context(|| cannot_write(&to.path))
    })
}

/// A name that no guest can foresee.
fn unique_name(purpose: &str) -> String {
    format!("thinwall-{purpose}-{:016x}", RandomState::new().hash_one(()))
}

fn is_an_input(path: &Path) -> String {
    format!(
        "will not write results to {}, which is a module or another input; the option takes a file \
         name of its own",
        path.display()
    )
}

fn cannot_write(path: &Path) -> String {
    format!("cannot write {}", path.display())
}
