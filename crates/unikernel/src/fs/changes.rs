//! Making, moving and removing names, with Linux's errors in Linux's order.

use alloc::rc::Rc;
use alloc::vec::Vec;
use core::iter;

use thinwall_abi::Errno;

use super::node::{Kind, Node};
use super::{Result, find};
use crate::time;

/// The last name of a path, which is never followed, and its directory.
pub(crate) struct Name {
    directory: Rc<Node>,
    name: Vec<u8>,
    has_slash: bool,
}

impl Name {
    pub(crate) fn new(start: &Rc<Node>, path: &[u8]) -> Result<Self> {
        let end = path.iter().rposition(|byte| *byte != b'/').ok_or(Errno::ENOENT)? + 1;
        let split = path[..end].iter().rposition(|byte| *byte == b'/').map_or(0, |slash| slash + 1);
        let directory = find(start, if split == 0 { b"." } else { &path[..split] }, true)?;
        Ok(Self { directory, name: path[split..end].into(), has_slash: end < path.len() })
    }

    fn is_dots(&self) -> bool {
        matches!(&self.name[..], b"." | b"..")
    }

    fn node(&self) -> Result<Option<Rc<Node>>> {
        self.directory.child(&self.name)
    }

    /// Fails unless something can be given this name.
    fn check_vacant(&self, for_directory: bool) -> Result {
        if self.is_dots() || self.node()?.is_some() {
            Err(Errno::EEXIST)
        } else if self.has_slash && !for_directory {
            Err(Errno::ENOENT)
        } else {
            self.directory.check_has_room()
        }
    }

    /// Fails unless `node`, which has this name, can lose it to a directory or to something else.
    fn check_removable(&self, node: &Node, as_directory: bool) -> Result {
        match (node.directory(), as_directory) {
            (Ok(_), false) => Err(Errno::EISDIR),
            (Err(errno), true) => Err(errno),
            _ if !node.shares_volume(&self.directory) => Err(Errno::EBUSY),
            (Ok(directory), true) if !directory.borrow().entries.is_empty() => {
                Err(Errno::ENOTEMPTY)
            }
            _ => Ok(()),
        }
    }

    fn remove(&self, node: &Node) -> Result {
        self.directory.detach(&self.name)?;
        node.links.update(|links| links - u64::from(node.is_directory()));
        node.set_times(None, None);
        self.directory.touch();
        Ok(())
    }

    fn give_to(&self, node: &Rc<Node>, is_charged: bool) -> Result {
        node.set_times(None, None);
        self.directory.touch();
        self.directory.attach(&self.name, Rc::clone(node), is_charged)
    }

    pub(crate) fn create(&self, kind: Kind) -> Result<Rc<Node>> {
        self.check_vacant(matches!(kind, Kind::Directory(_)))?;
        let node = Node::new(&self.directory.volume, kind, time::stamp());
        self.give_to(&node, true).map(|()| node)
    }

    pub(crate) fn link(&self, node: &Rc<Node>) -> Result {
        self.check_vacant(false)?;
        match node.links.get() {
            _ if !node.shares_volume(&self.directory) => Err(Errno::EXDEV),
            _ if node.is_directory() => Err(Errno::EPERM),
            0 => Err(Errno::ENOENT),
            _ => self.give_to(node, true),
        }
    }

    pub(crate) fn unlink(&self, as_directory: bool) -> Result {
        match (&self.name[..], as_directory) {
            (b"." | b"..", false) => return Err(Errno::EISDIR),
            (b".", true) => return Err(Errno::EINVAL),
            (b"..", true) => return Err(Errno::ENOTEMPTY),
            _ => self.directory.check_writable()?,
        };
        let node = self.node()?.ok_or(Errno::ENOENT)?;
        if self.has_slash {
            node.directory()?;
        }
        self.check_removable(&node, as_directory)?;
        self.remove(&node)
    }

    pub(crate) fn rename(&self, to: &Name) -> Result {
        if !self.directory.shares_volume(&to.directory) {
            return Err(Errno::EXDEV);
        } else if self.is_dots() || to.is_dots() {
            return Err(Errno::EBUSY);
        }
        self.directory.check_writable()?;
        let (node, replaced) = (self.node()?.ok_or(Errno::ENOENT)?, to.node()?);
        if self.has_slash || to.has_slash {
            node.directory()?;
        }
        if is_within(&to.directory, &node) {
            return Err(Errno::EINVAL);
        }
        match &replaced {
            Some(other) if Rc::ptr_eq(other, &node) => return Ok(()),
            Some(other) if is_within(&self.directory, other) => return Err(Errno::ENOTEMPTY),
            Some(other) => to.check_removable(other, node.is_directory())?,
            None if to.directory.links.get() == 0 => return Err(Errno::ENOENT),
            None => {}
        }
        if !node.shares_volume(&self.directory) {
            return Err(Errno::EBUSY);
        }
        replaced.iter().try_for_each(|other| to.remove(other))?;
        let is_charged = self.directory.detach(&self.name)?;
        self.directory.touch();
        to.give_to(&node, is_charged)
    }
}

/// Whether `directory` is `ancestor`, or lies beneath it.
fn is_within(directory: &Rc<Node>, ancestor: &Rc<Node>) -> bool {
    let parent = |node: &Rc<Node>| node.directory().ok()?.borrow().parent.upgrade();
    iter::successors(Some(Rc::clone(directory)), parent).any(|it| Rc::ptr_eq(&it, ancestor))
}
