//! The options that give a guest files.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};
use std::{io, thread};

use anyhow::{Context, Result, ensure};
use clap::builder::{OsStringValueParser, TypedValueParser};
use thinwall::abi::boot::Quota;
use thinwall::{Command, Mount, Scratch, Tar};
use walkdir::WalkDir;

use crate::{loading, size};

/// A scratch may have a file for each so many bytes, as a disk would, and at least [`MIN_ENTRIES`].
const BYTES_PER_ENTRY: u64 = 4096;
const MIN_ENTRIES: u64 = 1024;

#[derive(clap::Args)]
pub(crate) struct Directories {
    /// Let the guest read and change a directory, which it knows as GUEST; any mount confines a Linux guest
    #[arg(long, value_name = "HOST[::GUEST]", value_parser = directory())]
    dir: Vec<Mount>,

    /// The same, only to read
    #[arg(long, value_name = "HOST[::GUEST]", value_parser = directory())]
    ro_dir: Vec<Mount>,
}

impl Directories {
    pub(crate) fn is_empty(&self) -> bool {
        self.dir.is_empty() && self.ro_dir.is_empty()
    }

    pub(crate) fn apply(&self, command: &mut Command) {
        let read_only = self.ro_dir.iter().cloned().map(Mount::read_only);
        self.dir.iter().cloned().chain(read_only).fold(&mut *command, Command::mount);
        // Even a run that has no cache must not plant code for the next.
        loading::cache_dirs().fold(command, Command::protect);
    }
}

#[derive(clap::Args)]
pub(crate) struct Archives {
    /// Mount a tar, tar.gz, tar.zst or zip file, read-only and in memory
    #[arg(long, value_name = "ARCHIVE::GUEST", value_parser = pair("ARCHIVE::GUEST, such as site.tar::/site"))]
    tar: Vec<(OsString, OsString)>,

    /// Refuse an archive that is larger than this when unpacked
    #[arg(long, value_name = "SIZE", value_parser = size::parse, default_value = "1GiB")]
    max_archive_size: u64,
}

impl Archives {
    pub(crate) fn files(&self) -> Vec<PathBuf> {
        self.tar.iter().map(|(path, _)| path.into()).collect()
    }

    /// The guest's name for each archive, and its files.
    pub(crate) fn read(&self) -> Result<Vec<(&OsStr, Tar)>> {
        self.tar.iter().map(|(path, guest)| Ok((&**guest, self.read_archive(path)?))).collect()
    }

    fn read_archive(&self, path: &OsStr) -> Result<Tar> {
        ensure!(
            !Path::new(path).is_dir(),
            "{0} is a directory; make an archive of it with `tar -cf files.tar -C {0} .`",
            path.display()
        );
        Ok(Tar::builder().max_size(self.max_archive_size).archive_file(path).build()?)
    }
}

/// The mounts that are made for one run.
#[derive(clap::Args)]
#[group(id = "mounts")]
pub(crate) struct Options {
    #[command(flatten)]
    archives: Archives,

    /// Mount an archive or a directory that the guest can change; the changes go when it ends
    #[arg(long, value_name = "ARCHIVE::GUEST", value_parser = pair("ARCHIVE::GUEST, such as image.tar::/"))]
    overlay: Vec<(OsString, OsString)>,

    /// Mount an empty directory of this size, which goes when the guest ends
    #[arg(long, value_name = "SIZE::GUEST", value_parser = scratch())]
    scratch: Vec<(u64, OsString)>,

    /// Keep the files that the guest changes in each overlay within this size
    #[arg(long, value_name = "SIZE", value_parser = size::parse, default_value = "1GiB")]
    max_overlay_size: u64,
}

impl Options {
    /// The files that the options name, which no report may overwrite.
    pub(crate) fn files(&self) -> Vec<PathBuf> {
        self.overlay.iter().map(|(path, _)| path.into()).chain(self.archives.files()).collect()
    }

    /// It passes through a pipe as an archive, so that the limit on those holds from the start.
    fn copy_directory(&self, path: &OsStr) -> Result<Tar> {
        let (reader, writer) = io::pipe()?;
        thread::scope(|scope| {
            let packed = scope.spawn(|| pack(path.as_ref(), writer));
            let files =
                Tar::builder().max_size(self.archives.max_archive_size).archive(reader).build();
            match packed.join().expect("packing does not panic") {
                Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
                _ => anyhow::Ok(files?),
            }
        })
        .with_context(|| format!("cannot copy {}", path.display()))
    }

    /// The mounts of a virtual machine, in the order in which [`Loaded::apply`] gives them.
    pub(crate) fn load_in_memory(&self) -> Result<Vec<InMemory<'_>>> {
        let archives = self.archives.tar.iter().map(|it| (it, None));
        let overlays = self.overlay.iter().map(|it| (it, Some(quota(self.max_overlay_size))));
        let mut mounts = Vec::new();
        for ((path, name), quota) in archives.chain(overlays) {
            let is_copied = quota.is_some() && Path::new(path).is_dir();
            let files = if is_copied {
                self.copy_directory(path)
            } else {
                self.archives.read_archive(path)
            }?;
            mounts.push(InMemory { name, files, quota });
        }
        for (size, name) in &self.scratch {
            mounts.push(InMemory {
                name,
                files: Tar::builder().build()?,
                quota: Some(quota(*size)),
            });
        }
        Ok(mounts)
    }

    /// Loads the archives.
    pub(crate) fn load(&self) -> Result<Loaded<'_>> {
        let archive = |(path, guest): &(OsString, OsString)| -> Result<Mount> {
            Ok(Mount::tar(&self.archives.read_archive(path)?, guest))
        };
        let lower = |value: &(OsString, OsString)| match Path::new(&value.0).is_dir() {
            true => Ok(Mount::dir(&value.0, &value.1)),
            false => archive(value),
        };
        let archives = self.archives.tar.iter().map(archive).collect::<Result<_>>()?;
        Ok(Loaded {
            options: self,
            archives,
            lower: self.overlay.iter().map(lower).collect::<Result<_>>()?,
        })
    }
}

/// Writes a directory as a tar. Sockets are left out, which no archive can hold.
fn pack(directory: &Path, to: impl io::Write) -> io::Result<()> {
    let mut archive = tar::Builder::new(to);
    archive.follow_symlinks(false);
    for entry in WalkDir::new(directory).min_depth(1).sort_by_file_name() {
        let entry = entry?;
        let (path, name) =
            (entry.path(), entry.path().strip_prefix(directory).expect("it is within"));
        if !entry.file_type().is_socket() {
            let explain =
                |it: io::Error| io::Error::new(it.kind(), format!("{}: {it}", path.display()));
            archive.append_path_with_name(path, name).map_err(explain)?;
        }
    }
    archive.finish()
}

fn quota(bytes: u64) -> Quota {
    Quota { bytes, entries: (bytes / BYTES_PER_ENTRY).max(MIN_ENTRIES) }
}

/// A mount of a virtual machine.
pub(crate) struct InMemory<'a> {
    pub(crate) name: &'a OsStr,
    pub(crate) files: Tar,
    /// `None` if it is read-only.
    pub(crate) quota: Option<Quota>,
}

/// The options, with their archives. Those are read before anything is compiled.
pub(crate) struct Loaded<'a> {
    options: &'a Options,
    archives: Vec<Mount>,
    /// The lower halves of the overlays.
    lower: Vec<Mount>,
}

impl Loaded<'_> {
    /// Whether [`apply`](Self::apply) makes directories, which someone has to stay and remove.
    pub(crate) fn has_scratch(&self) -> bool {
        !(self.lower.is_empty() && self.options.scratch.is_empty())
    }

    /// Gives the command its mounts, and returns their scratches. Dropping those removes them.
    pub(crate) fn apply(&self, command: &mut Command) -> Result<Vec<Scratch>> {
        let Self { options, archives, lower } = self;
        let sizes = lower
            .iter()
            .map(|_| options.max_overlay_size)
            .chain(options.scratch.iter().map(|it| it.0));
        let scratches =
            sizes.map(quota).map(|Quota { bytes, entries }| Scratch::new(bytes, entries));
        let scratches = scratches.collect::<Result<Vec<_>, _>>().with_context(|| {
            format!(
                "cannot make a scratch in {}; set TMPDIR to another directory",
                std::env::temp_dir().display()
            )
        })?;
        let (uppers, plain) = scratches.split_at(lower.len());
        let overlays = lower.iter().zip(uppers).map(|(lower, upper)| lower.clone().overlaid(upper));
        let plain =
            options.scratch.iter().zip(plain).map(|((_, guest), it)| Mount::scratch(it, guest));
        archives.iter().cloned().chain(overlays).chain(plain).fold(command, Command::mount);
        Ok(scratches)
    }
}

/// Parses `HOST[::GUEST]`.
fn directory() -> impl TypedValueParser<Value = Mount> {
    OsStringValueParser::new().try_map(|value: OsString| -> Result<_> {
        let (host, guest) = split(&value).unwrap_or((&value, &value));
        ensure!(!host.is_empty() && !guest.is_empty(), "expected a directory, or HOST::GUEST");
        let is_as_for_docker =
            host == value && value.to_string_lossy().contains(":/") && !Path::new(host).exists();
        ensure!(!is_as_for_docker, "there is no such directory; write HOST::GUEST with two colons");
        Ok(Mount::dir(host, guest))
    })
}

/// Parses two parts around `::`, as `expected` describes them.
fn pair(expected: &'static str) -> impl TypedValueParser<Value = (OsString, OsString)> {
    OsStringValueParser::new().try_map(move |value: OsString| -> Result<_> {
        let parts = split(&value).filter(|(first, guest)| !first.is_empty() && !guest.is_empty());
        let (first, guest) = parts.with_context(|| format!("expected {expected}"))?;
        Ok((first.into(), guest.into()))
    })
}

fn scratch() -> impl TypedValueParser<Value = (u64, OsString)> {
    pair("SIZE::GUEST, such as 64MiB::/tmp").try_map(|(size, guest): (OsString, OsString)| {
        size::parse(&size.to_string_lossy()).map(|size| (size, guest))
    })
}

fn split(value: &OsStr) -> Option<(&OsStr, &OsStr)> {
    let bytes = value.as_bytes();
    let at = bytes.windows(2).position(|pair| pair == b"::")?;
    Some((OsStr::from_bytes(&bytes[..at]), OsStr::from_bytes(&bytes[at + 2..])))
}
