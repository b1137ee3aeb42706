//! The names and attributes of the files in a [`Tar`](super::Tar).

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::ops::Index;

use serde::{Deserialize, Serialize};

pub(crate) type NodeId = usize;

const ROOT: NodeId = 0;

/// Linux's limit on one name.
const NAME_MAX: usize = 255;

/// The longest path. No guest can reach half as deep.
const MAX_PATH: usize = 16 << 10;

/// The most bytes in the targets of all symlinks on one path, which also ends a loop.
const MAX_TARGETS: usize = 4096;

const NOT_A_DIRECTORY: &str = "its path leads through something that is not a directory";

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
    Directory {
        parent: NodeId,
        entries: BTreeMap<Box<[u8]>, NodeId>,
    },
    Symlink(Box<[u8]>),
    /// A device or a FIFO with these bits of `S_IFMT`, which cannot be opened.
    Special(i32),
}

impl Kind {
    pub(super) fn directory() -> Self {
        Self::Directory { parent: ROOT, entries: BTreeMap::new() }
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
}

impl Index<NodeId> for Tree {
    type Output = Node;

    fn index(&self, id: NodeId) -> &Node {
        &self.0[id]
    }
}

fn split(path: &[u8]) -> impl DoubleEndedIterator<Item = &[u8]> {
    path.split(|byte| *byte == b'/').filter(|name| !matches!(*name, b"" | b"."))
}

/// The names in a path of an archive's, which starts at the root with or without a slash.
fn names(path: &[u8]) -> Result<Vec<&[u8]>, &'static str> {
    if path.len() > MAX_PATH {
        return Err("its path is longer than 16 KiB");
    }
    split(path)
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
        let Kind::Directory { entries, .. } = &self[directory].kind else { return None };
        entries.get(name).copied()
    }

    /// Adds a node, and any directories that it needs. As when an archive is unpacked,
    /// it replaces what has its name.
    pub(super) fn add(&mut self, path: &[u8], node: Node) -> Result<(), &'static str> {
        let (directory, name) = self.make_parents(path, node.modified)?;
        match name.map_or(Some(directory), |name| self.child(directory, name)) {
            Some(old) if self[old].is_directory() && node.is_directory() => {
                (self.0[old].permissions, self.0[old].modified) = (node.permissions, node.modified);
                Ok(())
            }
            _ => {
                self.0.push(node);
                self.enter(directory, name.ok_or("it has no name")?, self.len() - 1)
            }
        }
    }

    /// Gives the file at `original` one more name.
    pub(super) fn link(&mut self, path: &[u8], original: &[u8]) -> Result<(), &'static str> {
        let found = self.make_parents(original, 0).ok();
        let node = found
            .and_then(|(directory, name)| self.child(directory, name?))
            .filter(|node| !self[*node].is_directory())
            .ok_or("it is a hard link to a file that does not come before it")?;
        let (directory, name) = self.make_parents(path, self[node].modified)?;
        self.enter(directory, name.ok_or("it has no name")?, node)
    }

    /// Returns the directory that holds a path's last name, and that name, which the root lacks.
    fn make_parents<'a>(
        &mut self,
        path: &'a [u8],
        modified: i64,
    ) -> Result<(NodeId, Option<&'a [u8]>), &'static str> {
        let mut names = names(path)?;
        let last = names.pop();
        let mut left: Vec<_> = names.into_iter().rev().map(Cow::Borrowed).collect();
        let (mut directory, mut followed) = (ROOT, 0);
        while let Some(name) = left.pop() {
            let child = match self[directory].kind {
                Kind::Directory { parent, .. } if *name == *b".." => Some(parent),
                _ => self.child(directory, &name),
            };
            match child.map(|child| (child, &self[child].kind)) {
                Some((child, Kind::Directory { .. })) => directory = child,
                Some((_, Kind::Symlink(target))) => {
                    followed += target.len();
                    if followed > MAX_TARGETS {
                        return Err("its path leads through too many symlinks");
                    } else if target.starts_with(b"/") {
                        directory = ROOT;
                    }
                    left.extend(split(target).rev().map(|name| Cow::Owned(name.to_vec())));
                }
                None if name.len() <= NAME_MAX => {
                    self.0.push(Node::new(Kind::directory(), 0o755, modified));
                    self.enter(directory, &name, self.len() - 1)?;
                    directory = self.len() - 1;
                }
                _ => return Err(NOT_A_DIRECTORY),
            }
        }
        Ok((directory, last))
    }

    fn enter(&mut self, directory: NodeId, name: &[u8], node: NodeId) -> Result<(), &'static str> {
        let old = self.child(directory, name);
        if let Some(Kind::Directory { entries, .. }) = old.map(|old| &self[old].kind) {
            if !entries.is_empty() {
                return Err("a directory that is not empty has that name already");
            }
            self.0[directory].links -= 1;
        }
        let Kind::Directory { entries, .. } = &mut self.0[directory].kind else {
            return Err(NOT_A_DIRECTORY);
        };
        entries.insert(name.into(), node);
        old.into_iter().for_each(|old| self.0[old].links -= 1);
        self.0[node].links += 1;
        if let Kind::Directory { parent, .. } = &mut self.0[node].kind {
            *parent = directory;
            self.0[directory].links += 1;
        }
        Ok(())
    }
}
