//! Follows a path across the mounts that the host's file system knows nothing of.
//!
//! Inside a tar, links are followed as Linux would. Outside, a path is taken by its names
//! only to find where it enters or leaves a mount, and Linux gets the rest as it was spelled.

use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use thinwall_kernel::Errno;
use thinwall_kernel::abi::consts::{
    RESOLVE_BENEATH, RESOLVE_IN_ROOT, RESOLVE_NO_SYMLINKS, RESOLVE_NO_XDEV,
};

use crate::tar::{Kind, NodeId, ROOT};
use crate::{Error, Tar};

/// Linux's limits.
const MAX_LINKS: u32 = 40;
const NAME_MAX: usize = 255;
const PATH_MAX: usize = 4096;

/// The longest path to a place: a start, and a path from there. Each step copies it, and no
/// timeout interrupts a walk.
const DEEPEST: usize = 2 * PATH_MAX;

/// The mount points, each as an absolute path with no slash at its end. The root's is empty.
#[derive(Default)]
pub(super) struct Table(pub(super) Vec<(Vec<u8>, Target)>);

pub(super) enum Target {
    /// The host's directory of the same name.
    Host,
    Moved(PathBuf),
    Tar(Tar),
}

/// A file or a directory, as far as it can be told without asking Linux.
#[derive(Clone, Default)]
pub(super) struct Place {
    /// Spelled as a mount point is.
    pub(super) path: Vec<u8>,
    /// The mount that it is in.
    pub(super) point: Option<usize>,
    /// Which node, if that is a tar.
    pub(super) node: NodeId,
}

/// Where a path leads.
pub(super) enum End {
    /// Where Linux finds it by itself.
    Unchanged,
    Host(PathBuf),
    InTar(Place),
    /// To a last name that a tar lacks.
    Missing,
}

/// How a path is followed.
#[derive(Clone, Copy, Default)]
pub(super) struct Rules {
    pub(super) follows: bool,
    pub(super) changes_name: bool,
    pub(super) resolve: i32,
}

fn names(path: &[u8]) -> impl DoubleEndedIterator<Item = &[u8]> {
    path.split(|byte| *byte == b'/').filter(|name| !name.is_empty())
}

/// What follows `prefix` in `path`, if that is beneath it.
fn beneath<'a>(path: &'a [u8], prefix: &[u8]) -> Option<&'a [u8]> {
    path.strip_prefix(prefix).filter(|rest| matches!(rest, [] | [b'/', ..]))
}

fn parent(path: &[u8]) -> &[u8] {
    &path[..path.iter().rposition(|byte| *byte == b'/').unwrap_or(0)]
}

fn to_path(bytes: Vec<u8>) -> PathBuf {
    if bytes.is_empty() { "/".into() } else { OsString::from_vec(bytes).into() }
}

/// An absolute path, spelled as a mount point is.
pub(super) fn normalize(path: &Path) -> Vec<u8> {
    names(path.as_os_str().as_bytes()).fold(Vec::new(), |path, name| match name {
        b"." => path,
        b".." => parent(&path).to_vec(),
        _ => [&path, &b"/"[..], name].concat(),
    })
}

impl Table {
    /// Adds an empty directory wherever the way to a mount point lacks one.
    pub(super) fn connect(&mut self) -> Result<(), Error> {
        for point in self.0.iter().map(|(path, _)| path.clone()).collect::<Vec<_>>() {
            for end in (1..point.len()).filter(|end| point[*end] == b'/') {
                let place = self.place(&point[..end]);
                let exists = place
                    .is_some_and(|it| self.tar(&it).is_some() || self.on_host(&it, b"").exists());
                if !exists {
                    self.0.push((point[..end].to_vec(), Target::Tar(Tar::builder().build()?)));
                }
            }
        }
        Ok(())
    }

    pub(super) fn tar(&self, place: &Place) -> Option<&Tar> {
        match &self.0[place.point?].1 {
            Target::Tar(tar) => Some(tar),
            _ => None,
        }
    }

    fn is_virtual(&self, place: &Place) -> bool {
        place.point.is_some_and(|point| !matches!(self.0[point].1, Target::Host))
    }

    /// For a path without links. Of two mounts at one point, the later counts.
    pub(super) fn place(&self, path: &[u8]) -> Option<Place> {
        let around = (0..).zip(&self.0).filter(|(_, (point, _))| beneath(path, point).is_some());
        let innermost = around.max_by_key(|(_, (point, _))| point.len());
        let node = match innermost {
            Some((_, (point, Target::Tar(tar)))) => tar.tree().find(&path[point.len()..])?,
            _ => ROOT,
        };
        Some(Place { path: path.to_vec(), point: innermost.map(|(index, _)| index), node })
    }

    /// The guest's name for a path of the host's.
    pub(super) fn to_guest(&self, host: &Path) -> PathBuf {
        let host = host.as_os_str().as_bytes();
        let moved = self.0.iter().rev().find_map(|(point, target)| match target {
            Target::Moved(real) => {
                Some([point, beneath(host, real.as_os_str().as_bytes())?].concat())
            }
            _ => None,
        });
        to_path(moved.unwrap_or_else(|| host.to_vec()))
    }

    fn on_host(&self, place: &Place, rest: &[u8]) -> PathBuf {
        to_path(match place.point.map(|point| &self.0[point]) {
            Some((point, Target::Moved(real))) => {
                [real.as_os_str().as_bytes(), &place.path[point.len()..], rest].concat()
            }
            _ => [&place.path, rest].concat(),
        })
    }

    /// False if a path that starts at a real directory surely stays on its mount, which
    /// spares finding out where that directory is.
    pub(super) fn may_cross(&self, path: &[u8]) -> bool {
        self.0.iter().any(|(point, _)| match names(point).next_back() {
            Some(last) => names(path).any(|name| name == last || name == b".."),
            None => path.starts_with(b"/"),
        })
    }

    pub(super) fn walk(&self, start: Place, path: &[u8], rules: Rules) -> Result<End, Errno> {
        match path.len() {
            0 => return Err(Errno::ENOENT),
            PATH_MAX.. => return Err(Errno::ENAMETOOLONG),
            _ => {}
        }
        let mut walk = Walk { table: self, rules, depth: 0, links: 0, anchor: None, place: start };
        let (mut text, mut at) = (walk.restart(path.to_vec())?, 0);
        loop {
            let first = at + text[at..].iter().take_while(|byte| **byte == b'/').count();
            let end = first + text[first..].iter().take_while(|byte| **byte != b'/').count();
            let (name, rest) = (&text[first..end], &text[end..]);
            let tar = self.tar(&walk.place);
            let is_blocked = tar.is_some_and(|tar| !tar.tree()[walk.place.node].is_directory());
            // A name, or a last slash, needs a directory before it.
            if is_blocked && first > at && !(name.is_empty() && rules.changes_name) {
                return Err(Errno::ENOTDIR);
            } else if name.is_empty() {
                return Ok(match (tar, walk.anchor) {
                    (Some(_), _) => End::InTar(walk.place),
                    (None, anchor) => anchor.map_or(End::Unchanged, End::Host),
                });
            }
            let is_last = names(rest).next().is_none();
            let Some(next) = walk.next(name)? else {
                return if is_last { Ok(End::Missing) } else { Err(Errno::ENOENT) };
            };
            let follows = !is_last || rules.follows || !rest.is_empty() && !rules.changes_name;
            match self.tar(&next).map(|tar| &tar.tree()[next.node].kind) {
                Some(Kind::Symlink(target)) if follows => {
                    (text, at) = (walk.follow([target, rest].concat())?, 0)
                }
                _ => at = walk.go(next, name, rest).map(|()| end)?,
            }
        }
    }
}

struct Walk<'a> {
    table: &'a Table,
    rules: Rules,
    place: Place,
    /// How far beneath its start it is.
    depth: u32,
    links: u32,
    /// The host's path for all of it, as of when it last entered or left a virtual mount.
    anchor: Option<PathBuf>,
}

impl Walk<'_> {
    fn is_confined(&self) -> bool {
        self.rules.resolve & (RESOLVE_BENEATH | RESOLVE_IN_ROOT) != 0
    }

    /// Returns the text to go on with, which starts with a slash either way.
    fn restart(&mut self, text: Vec<u8>) -> Result<Vec<u8>, Errno> {
        if !text.starts_with(b"/") {
            return Ok([b"/", &text[..]].concat());
        } else if self.is_confined() {
            return Err(Errno::EXDEV);
        }
        self.place = self.table.place(b"").unwrap_or_default();
        if self.links > 0 || self.table.is_virtual(&self.place) {
            self.anchor = Some(self.table.on_host(&self.place, &text));
        }
        Ok(text)
    }

    fn follow(&mut self, text: Vec<u8>) -> Result<Vec<u8>, Errno> {
        self.links += 1;
        if self.links > MAX_LINKS || self.rules.resolve & RESOLVE_NO_SYMLINKS != 0 {
            return Err(Errno::ELOOP);
        }
        self.restart(text)
    }

    /// `None` if a tar lacks the name.
    fn next(&self, name: &[u8]) -> Result<Option<Place>, Errno> {
        let Self { table, place, .. } = self;
        Ok(match name {
            b"." => Some(place.clone()),
            b".." if self.depth == 0 && self.is_confined() => return Err(Errno::EXDEV),
            b".." => match table.tar(place).map(|tar| &tar.tree()[place.node].kind) {
                Some(&Kind::Directory { parent: node, .. }) if place.node != ROOT => {
                    Some(Place { path: parent(&place.path).to_vec(), node, ..*place })
                }
                _ => table.place(parent(&place.path)),
            },
            _ if name.len() > NAME_MAX || place.path.len() >= DEEPEST => {
                return Err(Errno::ENAMETOOLONG);
            }
            _ => {
                let path = [&place.path, &b"/"[..], name].concat();
                match (table.0.iter().rposition(|(point, _)| *point == path), table.tar(place)) {
                    (point @ Some(_), _) => Some(Place { path, point, node: ROOT }),
                    (None, Some(tar)) => tar.tree().child(place.node, name).map(|node| Place {
                        path,
                        node,
                        ..*place
                    }),
                    (None, None) => Some(Place { path, ..*place }),
                }
            }
        })
    }

    fn go(&mut self, next: Place, name: &[u8], rest: &[u8]) -> Result<(), Errno> {
        let table = self.table;
        if next.point != self.place.point
            && (table.is_virtual(&next) || table.is_virtual(&self.place))
        {
            if self.rules.resolve & RESOLVE_NO_XDEV != 0 {
                return Err(Errno::EXDEV);
            }
            self.anchor = Some(table.on_host(&next, rest));
        }
        self.depth = match name {
            b"." => self.depth,
            b".." => self.depth.saturating_sub(1),
            _ => self.depth + 1,
        };
        self.place = next;
        Ok(())
    }
}
