//! The table of descriptors.

use alloc::boxed::Box;
use alloc::rc::Rc;

use slab::Slab;
use thinwall_abi::Errno;
use thinwall_abi::consts::*;

use super::Result;
use crate::fs::{Node, OpenFile};
use crate::machine::frames;
use crate::net::Socket;

pub(crate) enum File {
    /// A standard stream, by its number.
    Stream(usize),
    Node(OpenFile),
    Socket(Box<Socket>),
}

pub(super) struct Descriptor {
    pub(super) file: File,
    /// Those of `F_GETFL`.
    pub(super) flags: i32,
}

impl Descriptor {
    /// The flag for a socket's calls that says whether they may block.
    pub(super) fn waiting(&self) -> i32 {
        if self.flags & O_NONBLOCK == 0 { 0 } else { MSG_DONTWAIT }
    }
}

#[derive(Default)]
pub(crate) struct Descriptors(Slab<Descriptor>);

impl Descriptors {
    pub(crate) const fn new() -> Self {
        Self(Slab::new())
    }

    /// Gives the file that `open` returns a number. Until one is closed, those count from 0.
    pub(crate) fn add(
        &mut self,
        flags: i32,
        open: impl FnOnce(&mut Self) -> Result<File>,
    ) -> Result {
        if !frames::has_room_in(&self.0) {
            return Err(Errno::ENFILE);
        }
        let file = open(self)?;
        Ok(self.0.insert(Descriptor { file, flags }))
    }

    pub(super) fn remove(&mut self, fd: i32) -> Result<Descriptor> {
        self.0.try_remove(fd.cast_unsigned() as usize).ok_or(Errno::EBADF)
    }

    /// Also finds one that was opened with `O_PATH`.
    pub(super) fn any(&mut self, fd: i32) -> Result<&mut Descriptor> {
        self.0.get_mut(fd.cast_unsigned() as usize).ok_or(Errno::EBADF)
    }

    pub(super) fn get(&mut self, fd: i32) -> Result<&mut Descriptor> {
        self.any(fd).ok().filter(|it| it.flags & O_PATH == 0).ok_or(Errno::EBADF)
    }

    /// One that was opened with this access, or with both.
    pub(super) fn opened_for(&mut self, fd: i32, access: i32) -> Result<&mut Descriptor> {
        let is_allowed = |it: &&mut Descriptor| [access, O_RDWR].contains(&(it.flags & O_ACCMODE));
        self.get(fd).ok().filter(is_allowed).ok_or(Errno::EBADF)
    }

    /// The node where a path starts.
    pub(super) fn node(&mut self, fd: i32) -> Result<Rc<Node>> {
        match &self.any(fd)?.file {
            File::Node(file) => Ok(Rc::clone(&file.node)),
            _ => Err(Errno::ENOTDIR),
        }
    }

    /// Also gives its [flag](Descriptor::waiting).
    pub(super) fn socket(&mut self, fd: i32) -> Result<(&mut Socket, i32)> {
        let descriptor = self.get(fd)?;
        match (descriptor.waiting(), &mut descriptor.file) {
            (waiting, File::Socket(socket)) => Ok((socket, waiting)),
            _ => Err(Errno::ENOTSOCK),
        }
    }
}
