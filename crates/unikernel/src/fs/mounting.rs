//! Builds the mounts that the initrd describes.

use alloc::rc::Rc;
use alloc::vec;
use alloc::vec::Vec;

use thinwall_abi::boot::{Entry, EntryKind, Mount};
use thinwall_abi::layout::Timespec;

use super::contents::Contents;
use super::find;
use super::node::{Kind, Node, Volume};

/// Returns the root of each mount, or `None` if the description makes no sense.
pub(crate) fn mount_all(mounts: &[Mount], files: &'static [u8]) -> Option<Vec<Rc<Node>>> {
    let roots = (1..).zip(mounts).map(|(device, mount)| build(device, mount, files));
    let roots = roots.collect::<Option<Vec<_>>>()?;
    for (mount, root) in mounts.iter().zip(&roots) {
        match &mount.within {
            Some((outer, path)) => {
                graft(roots.get(*outer).filter(|it| !Rc::ptr_eq(it, root))?, path, root)?;
            }
            None => root.links.update(|links| links + 1),
        }
    }
    // A tree is never dropped, which would recurse as deep as it is.
    core::mem::forget(roots.clone());
    Some(roots)
}

fn seconds(tv_sec: i64) -> Timespec {
    Timespec { tv_sec, tv_nsec: 0 }
}

fn new_directory(volume: &Rc<Volume>, modified: i64) -> Rc<Node> {
    Node::new(volume, Kind::Directory(Default::default()), seconds(modified))
}

fn build(device: u64, mount: &Mount, files: &'static [u8]) -> Option<Rc<Node>> {
    let volume = Volume::new(device, mount.quota);
    let mut nodes = vec![new_directory(&volume, mount.modified)];
    for Entry { parent, name, modified, kind } in &mount.entries {
        let new = |kind| Node::new(&volume, kind, seconds(*modified));
        let node = match kind {
            EntryKind::Directory => new_directory(&volume, *modified),
            EntryKind::File(range) => {
                new(Kind::File(Contents::new(files.get(range.clone())?).into()))
            }
            EntryKind::Symlink(target) => new(Kind::Symlink(target.clone())),
            EntryKind::Link(other) => Rc::clone(nodes.get(*other).filter(|it| !it.is_directory())?),
            EntryKind::Device(device) => new(Kind::Device(*device)),
            EntryKind::Special(format) => new(Kind::Special(*format)),
        };
        nodes.get(*parent)?.attach(name, Rc::clone(&node), false).ok()?;
        nodes.push(node);
    }
    Some(nodes.swap_remove(0))
}

/// Puts `root` at `path` beneath `outer`. Symlinks on the way are followed, as `lib -> usr/lib` in an
/// image, and missing directories are made.
fn graft(outer: &Rc<Node>, path: &[Vec<u8>], root: &Rc<Node>) -> Option<()> {
    let (last, way) = path.split_last()?;
    let mut here = Rc::clone(outer);
    for (depth, name) in way.iter().enumerate() {
        here = match find(outer, &way[..=depth].join(&b'/'), true) {
            Ok(directory) if directory.is_directory() && !Rc::ptr_eq(&directory, root) => directory,
            _ => {
                let directory = new_directory(&here.volume, 0);
                here.attach(name, Rc::clone(&directory), false).ok().map(|()| directory)?
            }
        };
    }
    here.attach(last, Rc::clone(root), false).ok()
}
