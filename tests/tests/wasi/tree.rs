//! Trees of files, as the host sees them.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use rustix::fs::{FileType, Stat};
use tempfile::TempDir;

use crate::preview1::{Filestat, filetype};

/// Makes entries of the forms `folder/`, `link -> target` and `file = contents`.
pub(crate) fn plant(root: &Path, entries: &[impl AsRef<str>]) {
    fs::create_dir_all(root).unwrap();
    for entry in entries.iter().map(AsRef::as_ref) {
        match (entry.split_once(" -> "), entry.split_once(" = ")) {
            (Some((link, target)), _) => symlink(target, root.join(link)).unwrap(),
            (_, Some((file, contents))) => fs::write(root.join(file), contents).unwrap(),
            _ => fs::create_dir(root.join(entry)).unwrap(),
        }
    }
}

/// A temporary folder with these [entries](plant).
pub(crate) fn folder(entries: &[&str]) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    plant(folder.path(), entries);
    folder
}

pub(crate) fn filetype(native: FileType) -> u64 {
    match native {
        FileType::Directory => filetype::DIRECTORY,
        FileType::RegularFile => filetype::REGULAR_FILE,
        FileType::Symlink => filetype::SYMBOLIC_LINK,
        _ => filetype::UNKNOWN,
    }
}

/// What WASI should make of a `struct stat`.
pub(crate) fn filestat(stat: Stat) -> Filestat {
    fn wide(number: impl TryInto<u64>) -> u64 {
        number.try_into().ok().unwrap()
    }
    Filestat {
        dev: stat.st_dev,
        ino: stat.st_ino,
        filetype: filetype(FileType::from_raw_mode(stat.st_mode)),
        nlink: wide(stat.st_nlink),
        size: wide(stat.st_size),
        atim: wide(stat.st_atime) * 1_000_000_000 + wide(stat.st_atime_nsec),
        mtim: wide(stat.st_mtime) * 1_000_000_000 + wide(stat.st_mtime_nsec),
        ctim: wide(stat.st_ctime) * 1_000_000_000 + wide(stat.st_ctime_nsec),
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Node {
    /// Without the time of access, which taking a snapshot changes.
    pub(crate) stat: Filestat,
    pub(crate) mode: u32,
    /// A file's bytes, or a symlink's target.
    pub(crate) contents: String,
}

/// Everything in a tree, its root included, by its path from there.
pub(crate) fn snapshot(root: &Path) -> BTreeMap<PathBuf, Node> {
    let (mut nodes, mut pending) = (BTreeMap::new(), vec![root.to_owned()]);
    while let Some(path) = pending.pop() {
        let native = rustix::fs::lstat(&path).unwrap();
        let stat = Filestat { atim: 0, ..filestat(native) };
        let contents = match stat.filetype {
            filetype::DIRECTORY => {
                pending.extend(fs::read_dir(&path).unwrap().map(|entry| entry.unwrap().path()));
                String::new()
            }
            filetype::SYMBOLIC_LINK => fs::read_link(&path).unwrap().display().to_string(),
            _ => fs::read_to_string(&path).unwrap(),
        };
        let node = Node { stat, mode: native.st_mode, contents };
        nodes.insert(path.strip_prefix(root).unwrap().to_owned(), node);
    }
    nodes
}
