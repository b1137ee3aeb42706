//! Opening a node, and what can then be done with it.

use alloc::rc::Rc;

use thinwall_abi::Errno;
use thinwall_abi::boot::Device;
use thinwall_abi::consts::*;
use thinwall_abi::layout::Dirent64;
use zerocopy::IntoBytes;

use super::Result;
use super::changes::Name;
use super::node::{Kind, Node};
use super::walk::{Found, walk};
use crate::machine::random;

pub(crate) struct OpenFile {
    pub(crate) node: Rc<Node>,
    /// In a directory, the position in its listing.
    offset: usize,
}

/// `openat2`.
pub(crate) fn open(start: &Rc<Node>, path: &[u8], flags: i32, resolve: i32) -> Result<OpenFile> {
    let has = |wanted| flags & wanted == wanted;
    let node = match walk(start, path, flags, resolve)? {
        Found::Missing { .. } if !has(O_CREAT) => return Err(Errno::ENOENT),
        Found::Missing { directory, name } => {
            return Name::new(&directory, &name)?
                .create(Kind::File(Default::default()))
                .map(OpenFile::new);
        }
        Found::Node(_) if has(O_CREAT | O_EXCL) => return Err(Errno::EEXIST),
        Found::Node(node) => node,
    };
    if has(O_DIRECTORY) {
        node.directory()?;
    }
    let writes = flags & (O_ACCMODE | O_TRUNC) != O_RDONLY;
    match node.kind {
        _ if has(O_PATH) => {}
        Kind::Symlink(_) => return Err(Errno::ELOOP),
        Kind::Special(_) => return Err(Errno::EACCES),
        Kind::Directory(_) if writes || has(O_CREAT) => return Err(Errno::EISDIR),
        Kind::File(_) if has(O_TRUNC) => node.resize(0)?,
        Kind::File(_) if writes => _ = node.check_writable()?,
        _ => {}
    }
    Ok(OpenFile::new(node))
}

/// The end of `len` bytes at `offset`, which has to fit in an `off_t`.
fn end_of(offset: usize, len: usize) -> Result<usize> {
    offset.checked_add(len).filter(|end| i64::try_from(*end).is_ok()).ok_or(Errno::EINVAL)
}

impl OpenFile {
    pub(crate) fn new(node: Rc<Node>) -> Self {
        Self { node, offset: 0 }
    }

    /// Without an `offset`, this and `write` use the file's own, and move it.
    pub(crate) fn read(&mut self, into: &mut [u8], offset: Option<usize>) -> Result<usize> {
        match &self.node.kind {
            Kind::File(contents) => {
                let start = offset.unwrap_or(self.offset);
                end_of(start, into.len())?;
                let len = contents.borrow().read(start, into);
                self.offset += if offset.is_none() { len } else { 0 };
                return Ok(len);
            }
            Kind::Device(Device::Null) => return Ok(0),
            Kind::Device(Device::Zero | Device::Full) => into.fill(0),
            Kind::Device(Device::Random | Device::Urandom) => return Ok(random::fill(into)),
            _ => return Err(Errno::EISDIR),
        }
        Ok(into.len())
    }

    /// As on Linux, one that `appends` ignores any offset.
    pub(crate) fn write(
        &mut self,
        mut bytes: &[u8],
        offset: Option<usize>,
        appends: bool,
    ) -> Result<usize> {
        match self.node.kind {
            Kind::Device(Device::Full) => return Err(Errno::ENOSPC),
            Kind::File(_) if !bytes.is_empty() => {}
            _ => return Ok(bytes.len()),
        }
        let start = if appends { self.node.len() } else { offset.unwrap_or(self.offset) };
        let len = self.node.change(start..end_of(start, bytes.len())?, |piece| {
            piece.copy_from_slice(bytes.split_off(..piece.len()).expect("the range is as long"));
        })?;
        self.offset = if offset.is_none() { start + len } else { self.offset };
        Ok(len)
    }

    pub(crate) fn seek(&mut self, offset: i64, whence: i32) -> Result<usize> {
        let base = match whence {
            _ if matches!(self.node.kind, Kind::Device(_)) => return Ok(0),
            SEEK_SET => 0,
            SEEK_CUR => self.offset,
            SEEK_END => self.node.len(),
            _ => return Err(Errno::EINVAL),
        };
        self.offset = end_of(base.checked_add_signed(offset as isize).ok_or(Errno::EINVAL)?, 0)?;
        Ok(self.offset)
    }

    /// How much of a file lies after its offset.
    pub(crate) fn remaining(&self) -> Option<usize> {
        matches!(self.node.kind, Kind::File(_)).then(|| self.node.len().saturating_sub(self.offset))
    }

    /// `getdents64`.
    pub(crate) fn list(&mut self, into: &mut [u8]) -> Result<usize> {
        let directory = self.node.directory()?.borrow();
        if self.node.links.get() == 0 {
            return Err(Errno::ENOENT);
        }
        let parent = directory.parent.upgrade().unwrap_or_else(|| Rc::clone(&self.node));
        let dots = [(0, &b"."[..], &self.node), (1, b"..", &parent)];
        let names = directory.order.range(self.offset..);
        let others =
            names.map(|(position, name)| (*position, &**name, &directory.entries[name].node));
        let mut done = 0;
        for (position, name, node) in dots.into_iter().skip(self.offset).chain(others) {
            let len = (size_of::<Dirent64>() + name.len() + 1).next_multiple_of(8);
            let Some(record) = into.get_mut(done..done + len) else {
                return if done == 0 { Err(Errno::EINVAL) } else { Ok(done) };
            };
            self.offset = position + 1;
            let header = Dirent64 {
                d_ino: node.inode,
                d_off: (self.offset as u64).cast_signed(),
                d_reclen: len as u16,
                d_type: (node.format().cast_unsigned() >> 12) as u8,
            };
            record.fill(0);
            let (front, back) = record.split_at_mut(size_of::<Dirent64>());
            front.copy_from_slice(header.as_bytes());
            back[..name.len()].copy_from_slice(name);
            done += len;
        }
        Ok(done)
    }
}
