//! From a path to a node. This is what confines a guest: as with `RESOLVE_BENEATH`, any step out of
//! the starting directory fails with `EXDEV`.

use alloc::rc::Rc;
use alloc::vec;
use alloc::vec::Vec;

use thinwall_abi::Errno;
use thinwall_abi::consts::{O_CREAT, O_EXCL, O_NOFOLLOW, RESOLVE_NO_SYMLINKS, RESOLVE_NO_XDEV};

use super::Result;
use super::node::{Kind, Node};

/// Linux's limit on the symlinks in one path.
const MAX_LINKS: usize = 40;

/// Where a path leads.
pub(super) enum Found {
    Node(Rc<Node>),
    /// Nothing has its last name.
    Missing {
        directory: Rc<Node>,
        name: Vec<u8>,
    },
}

/// Splits off the first name of a path. The rest starts with a slash, unless it is empty.
fn first_name(path: &[u8]) -> Option<(&[u8], &[u8])> {
    let path = &path[path.iter().position(|byte| *byte != b'/')?..];
    Some(path.split_at(path.iter().position(|byte| *byte == b'/').unwrap_or(path.len())))
}

fn check_relative(path: &[u8]) -> Result {
    match path {
        [] => Err(Errno::ENOENT),
        [b'/', ..] => Err(Errno::EXDEV),
        _ => Ok(()),
    }
}

/// `flags` and `resolve` are those of `openat2`. A last symlink is followed in spite of `O_NOFOLLOW` if
/// a slash comes after it.
pub(super) fn walk(start: &Rc<Node>, path: &[u8], flags: i32, resolve: i32) -> Result<Found> {
    let follows = flags & O_NOFOLLOW == 0 && flags & (O_CREAT | O_EXCL) != O_CREAT | O_EXCL;
    check_relative(path)?;
    let (mut here, mut above, mut links) = (Rc::clone(start), vec![], 0);
    let (mut path, mut done) = (path.to_vec(), 0);
    while let Some((name, rest)) = first_name(&path[done..]) {
        done = path.len() - rest.len();
        here.directory()?;
        let next = match name {
            b"." => continue,
            b".." => above.pop().ok_or(Errno::EXDEV)?,
            _ if flags & O_CREAT != 0 && !rest.is_empty() && first_name(rest).is_none() => {
                return Err(Errno::EISDIR);
            }
            _ => match here.child(name)? {
                None if first_name(rest).is_some() => return Err(Errno::ENOENT),
                None => return Ok(Found::Missing { directory: here, name: name.to_vec() }),
                Some(child) => match &child.kind {
                    Kind::Symlink(target) if follows || !rest.is_empty() => {
                        links += 1;
                        if links > MAX_LINKS || resolve & RESOLVE_NO_SYMLINKS != 0 {
                            return Err(Errno::ELOOP);
                        }
                        check_relative(target)?;
                        (path, done) = ([target, rest].concat(), 0);
                        continue;
                    }
                    _ => {
                        above.push(Rc::clone(&here));
                        child
                    }
                },
            },
        };
        if resolve & RESOLVE_NO_XDEV != 0 && !next.shares_volume(&here) {
            return Err(Errno::EXDEV);
        }
        here = next;
    }
    if done < path.len() {
        here.directory()?;
    }
    Ok(Found::Node(here))
}

/// The node that a path names.
pub(crate) fn find(start: &Rc<Node>, path: &[u8], follows: bool) -> Result<Rc<Node>> {
    match walk(start, path, if follows { 0 } else { O_NOFOLLOW }, 0)? {
        Found::Node(node) => Ok(node),
        Found::Missing { .. } => Err(Errno::ENOENT),
    }
}
