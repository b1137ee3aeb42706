//! Lays mounts out for the initrd. Archives are read here, so the kernel parses none of their formats.

use std::collections::HashMap;
use std::fs::File;
use std::os::fd::AsFd;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::FileExt;

use anyhow::{Context, Result, ensure};
use thinwall::abi::boot::{Device, Entry, EntryKind, Mount};
use thinwall::abi::consts::{S_IFBLK, S_IFCHR, S_IFIFO};
use thinwall::fs::{FileKind, FileSystem, ROOT_INODE};

use crate::mounts::InMemory;

pub(super) struct Files {
    pub(super) mounts: Vec<Mount>,
    pub(super) contents: Vec<u8>,
    /// Whether the last mount is a `/dev` that was not asked for.
    pub(super) has_dev: bool,
}

impl Files {
    pub(super) fn new(given: &[InMemory<'_>]) -> Result<Self> {
        let paths = Vec::from_iter(given.iter().map(|mount| normalize(mount.name.as_bytes())));
        let (mut mounts, mut contents) = (Vec::new(), Vec::new());
        for (index, (mount, path)) in given.iter().zip(&paths).enumerate() {
            let name = mount.name.display();
            ensure!(
                !paths[..index].contains(path),
                "two mounts have the name {name}; move one of them"
            );
            let is_around = |outer: &[&[u8]]| {
                path.strip_prefix(outer).and_then(<[_]>::first).is_some_and(|next| *next != b"..")
            };
            let outer = paths.iter().enumerate().filter(|(_, it)| is_around(it));
            let outer = outer.max_by_key(|(_, it)| it.len());
            mounts.push(Mount {
                within: outer
                    .map(|(at, it)| (at, path[it.len()..].iter().map(|it| it.to_vec()).collect())),
                quota: mount.quota,
                modified: mount.files.metadata(ROOT_INODE)?.modified,
                entries: flatten(&mount.files, &mut contents)
                    .with_context(|| format!("cannot copy the files of {name}"))?,
            });
        }
        // As on Linux, a guest with mounts gets a /dev unless one of them would hide it.
        let covers_dev = |(mount, path): (&InMemory<'_>, &Vec<&[u8]>)| match path[..] {
            [] => {
                mount.name.as_bytes().starts_with(b"/")
                    || mount.files.lookup(ROOT_INODE, "dev".as_ref()).is_ok()
            }
            [name] => name == b"dev",
            _ => false,
        };
        let has_dev = !given.is_empty() && !given.iter().zip(&paths).any(covers_dev);
        mounts.extend(has_dev.then(dev));
        Ok(Self { mounts, contents, has_dev })
    }
}

/// The names in a path, once `.` and every `..` that undoes a name are gone.
fn normalize(path: &[u8]) -> Vec<&[u8]> {
    let names = path.split(|byte| *byte == b'/').filter(|name| !matches!(*name, b"" | b"."));
    names.fold(Vec::new(), |mut kept, name| {
        if kept.pop_if(|last| name == b".." && *last != b"..").is_none() {
            kept.push(name);
        }
        kept
    })
}

fn dev() -> Mount {
    use Device::*;
    let devices =
        [("full", Full), ("null", Null), ("random", Random), ("urandom", Urandom), ("zero", Zero)];
    let entry = |(name, device): (&str, _)| Entry {
        parent: 0,
        name: name.into(),
        modified: 0,
        kind: EntryKind::Device(device),
    };
    Mount { entries: devices.map(entry).into(), ..Mount::default() }
}

/// Lists all files, each after its directory, and appends what they hold to `contents`.
fn flatten(files: &impl FileSystem, contents: &mut Vec<u8>) -> Result<Vec<Entry>> {
    let (mut entries, mut numbers) = (Vec::new(), HashMap::new());
    let mut directories = vec![(0, ROOT_INODE)];
    while let Some((parent, directory)) = directories.pop() {
        for (name, inode) in files.read_dir(directory)? {
            let (metadata, number) = (files.metadata(inode)?, entries.len() + 1);
            let first = *numbers.entry(inode).or_insert(number);
            let kind = match metadata.kind {
                _ if first != number => EntryKind::Link(first),
                FileKind::Directory => {
                    directories.push((number, inode));
                    EntryKind::Directory
                }
                FileKind::File => {
                    let start = contents.len();
                    contents.resize(start + usize::try_from(metadata.len)?, 0);
                    let file = File::from(files.contents(inode)?.as_fd().try_clone_to_owned()?);
                    file.read_exact_at(&mut contents[start..], 0)?;
                    EntryKind::File(start..contents.len())
                }
                FileKind::Symlink => {
                    EntryKind::Symlink(files.read_link(inode)?.into_os_string().into_vec())
                }
                FileKind::CharacterDevice => EntryKind::Special(S_IFCHR),
                FileKind::BlockDevice => EntryKind::Special(S_IFBLK),
                _ => EntryKind::Special(S_IFIFO),
            };
            entries.push(Entry {
                parent,
                name: name.into_vec(),
                modified: metadata.modified,
                kind,
            });
        }
    }
    Ok(entries)
}
