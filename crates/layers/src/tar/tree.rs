//! The names and attributes of the files in a [`Tar`](super::Tar).

use std::collections::BTreeMap;
use std::ops::Index;

use serde::{Deserialize, Serialize};
use thinwall_abi::consts::{S_IFDIR, S_IFLNK, S_IFREG};

pub(crate) type NodeId = usize;

pub(crate) const ROOT: NodeId = 0;

/// Linux's limit on one name.
const NAME_MAX: usize = 255;

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Tree(Vec<Node>);

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Node {
    pub(crate) kind: Kind,
    pub(crate) permissions: u32,
    /// In seconds.
    pub(crate) modified: i64,
    pub(crate) links: u32,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum Kind {
    /// Its place in the data.
    File {
        offset: u64,
        len: u64,
    },
    /// The entries are in the order of the archive, and `index` finds one by its name.
    Directory {
        parent: NodeId,
        entries: Vec<(Box<[u8]>, NodeId)>,
        index: BTreeMap<Box<[u8]>, usize>,
    },
    Symlink(Box<[u8]>),
    /// A device or a FIFO with these bits of `S_IFMT`, which cannot be opened.
    Special(i32),
}

impl Kind {
    pub(super) fn directory() -> Self {
        Self::Directory { parent: ROOT, entries: Vec::new(), index: BTreeMap::new() }
    }
}

impl Node {
    pub(super) fn new(kind: Kind, permissions: u32, modified: i64) -> Self {
        let links = if let Kind::Directory { .. } = kind { 1 } else { 0 };
        Self { kind, permissions: permissions & 0o7777, modified, links }
    }

    pub(crate) fn is_directory(&self) -> bool {
        matches!(self.kind, Kind::Directory { .. })
    }

    /// Its `st_mode`.
    pub(crate) fn mode(&self) -> u32 {
        let format = match self.kind {
            Kind::File { .. } => S_IFREG,
            Kind::Directory { .. } => S_IFDIR,
            Kind::Symlink(_) => S_IFLNK,
            Kind::Special(format) => format,
        };
        format.cast_unsigned() | self.permissions
    }

    pub(crate) fn size(&self) -> u64 {
        match &self.kind {
            Kind::File { len, .. } => *len,
            Kind::Symlink(target) => target.len() as u64,
            _ => 0,
        }
    }
}

impl Index<NodeId> for Tree {
    type Output = Node;

    fn index(&self, id: NodeId) -> &Node {
        &self.0[id]
    }
}

/// The names in a path of an archive's, which starts at the root with or without a slash.
fn names(path: &[u8]) -> Result<Vec<&[u8]>, &'static str> {
    let names = path.split(|byte| *byte == b'/').filter(|name| !matches!(*name, b"" | b"."));
    names
        .map(|name| match name {
            b".." => Err("it has `..` in its path"),
            _ if name.len() > NAME_MAX => Err("a name in its path is longer than 255 bytes"),
            _ if name.contains(&0) => Err("it has a NUL byte in its path"),
            _ => Ok(name),
        })
        .collect()
}

impl Tree {
    pub(super) fn new() -> Self {
        Self(vec![Node { links: 2, ..Node::new(Kind::directory(), 0o755, 0) }])
    }

    pub(super) fn len(&self) -> usize {
        self.0.len()
    }

    pub(crate) fn child(&self, directory: NodeId, name: &[u8]) -> Option<NodeId> {
        let Kind::Directory { entries, index, .. } = &self[directory].kind else { return None };
        Some(entries[*index.get(name)?].1)
    }

    /// Follows no link.
    pub(crate) fn find(&self, path: &[u8]) -> Option<NodeId> {
        names(path).ok()?.into_iter().try_fold(ROOT, |node, name| self.child(node, name))
    }

    /// Adds a node, and any directories that it needs. As when an archive is unpacked,
    /// it replaces what has its name.
    pub(super) fn add(&mut self, path: &[u8], node: Node) -> Result<(), &'static str> {
        match self.find(path) {
            Some(old) if self[old].is_directory() && node.is_directory() => {
                (self.0[old].permissions, self.0[old].modified) = (node.permissions, node.modified);
                Ok(())
            }
            _ => {
                self.0.push(node);
                self.link(path, self.len() - 1)
            }
        }
    }

    /// Gives a node one more name.
    pub(super) fn link(&mut self, path: &[u8], node: NodeId) -> Result<(), &'static str> {
        let (mut names, mut directory) = (names(path)?, ROOT);
        let last = names.pop().ok_or("it has no name")?;
        for name in names {
            directory = match self.child(directory, name) {
                Some(child) => child,
                None => {
                    self.0.push(Node::new(Kind::directory(), 0o755, self[node].modified));
                    self.enter(directory, name, self.len() - 1).map(|()| self.len() - 1)?
                }
            };
        }
        self.enter(directory, last, node)
    }

    fn enter(&mut self, directory: NodeId, name: &[u8], node: NodeId) -> Result<(), &'static str> {
        let old = self.child(directory, name);
        if old.is_some_and(|old| self[old].is_directory()) {
            return Err("a directory has that name already");
        }
        let Kind::Directory { entries, index, .. } = &mut self.0[directory].kind else {
            return Err("its path leads through something that is not a directory");
        };
        let place = *index.entry(name.into()).or_insert(entries.len());
        entries.splice(place..entries.len().min(place + 1), [(name.into(), node)]);
        old.into_iter().for_each(|old| self.0[old].links -= 1);
        self.0[node].links += 1;
        if let Kind::Directory { parent, .. } = &mut self.0[node].kind {
            *parent = directory;
            self.0[directory].links += 1;
        }
        Ok(())
    }
}
