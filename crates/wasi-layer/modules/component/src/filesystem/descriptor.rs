//! The methods of `descriptor` that take no path, and the preopens.

use alloc::rc::Rc;

use thinwall_abi::Errno;
use thinwall_wasi_common::sys::guest::{Data, Region};
use thinwall_wasi_common::sys::linux;

use super::types::flags::{MUTATE_DIRECTORY, READ, WRITE};
use super::types::{self, DescriptorStat, DescriptorType, NewTimestamp};
use super::{File, Result};
use crate::canon::lift::{self, List};
use crate::canon::{lower, resources};
use crate::io::error::StreamError;
use crate::io::{InputStream, OutputStream};
use crate::{cli, settings};

pub(crate) fn preopens() -> List {
    let settings = settings();
    let directories = (0..).map_while(File::preopen).zip(settings.preopens.strings());
    let directories =
        directories.map(|(it, name)| (Rc::new(it), cli::setting(name, "mount", name)));
    lower::list(settings.preopens.count, directories)
}

/// Fails as Linux would, unless the file was opened with `flag`.
fn require(file: &File, flag: u8) -> Result {
    match file.kind()? {
        DescriptorType::Directory if flag == READ => Err(Errno::EISDIR.into()),
        _ if file.flags & flag == 0 => Err(Errno::EBADF.into()),
        _ => Ok(()),
    }
}

pub(crate) fn read_via_stream(file: Rc<File>, offset: u64) -> Result<Rc<InputStream>> {
    require(&file, READ).map(|()| Rc::new(InputStream::of_file(file, offset)))
}

pub(crate) fn write_via_stream(file: Rc<File>, offset: u64) -> Result<Rc<OutputStream>> {
    require(&file, WRITE).map(|()| Rc::new(OutputStream::of_file(file, Some(offset))))
}

pub(crate) fn append_via_stream(file: Rc<File>) -> Result<Rc<OutputStream>> {
    require(&file, WRITE).map(|()| Rc::new(OutputStream::of_file(file, None)))
}

/// Also returns whether the file has ended.
pub(crate) fn read(file: Rc<File>, len: u64, offset: u64) -> Result<(List, bool)> {
    require(&file, READ)?;
    match InputStream::of_file(file, offset).read(len, len > 0) {
        Ok(bytes) => Ok((bytes, false)),
        Err(StreamError::Closed) => Ok((lower::bytes(&[]), true)),
        Err(StreamError::Failed(error)) => Err(error.errno.into()),
    }
}

pub(crate) fn write(file: Rc<File>, bytes: Region, offset: u64) -> Result<u64> {
    let at = file.prepare_write(Some(offset))?;
    Ok(linux::write(file.fd(), Data::Buffer(bytes.address(), bytes.len()), at)? as u64)
}

pub(crate) fn advise(file: Rc<File>, offset: u64, len: u64, advice: u32) -> Result {
    let advice = lift::case("advice", &linux::ADVICE, advice);
    Ok(linux::fadvise(file.fd(), offset.cast_signed(), len.cast_signed(), advice)?)
}

pub(crate) fn sync_data(file: Rc<File>) -> Result {
    Ok(linux::fdatasync(file.fd())?)
}

pub(crate) fn sync(file: Rc<File>) -> Result {
    Ok(linux::fsync(file.fd())?)
}

pub(crate) fn flags(file: Rc<File>) -> Result<u8> {
    let is_read_only = file.flags & MUTATE_DIRECTORY != 0 && linux::is_read_only(file.fd());
    Ok(if is_read_only { file.flags & !MUTATE_DIRECTORY } else { file.flags })
}

pub(crate) fn kind(file: Rc<File>) -> Result<DescriptorType> {
    Ok(file.kind()?)
}

pub(crate) fn set_size(file: Rc<File>, size: u64) -> Result {
    Ok(linux::ftruncate(file.fd(), size.cast_signed())?)
}

pub(crate) fn set_times(file: Rc<File>, accessed: NewTimestamp, modified: NewTimestamp) -> Result {
    Ok(linux::utimensat(file.fd(), None, &types::times(accessed, modified)?, 0)?)
}

#[inline(always)]
pub(crate) fn stat(file: Rc<File>) -> Result<DescriptorStat> {
    let stat = linux::fstat(file.fd())?;
    file.identify(&stat);
    Ok(types::descriptor_stat(&stat))
}

pub(crate) fn metadata_hash(file: Rc<File>) -> Result<[u64; 2]> {
    Ok(types::metadata_hash(&linux::fstat(file.fd())?))
}

pub(crate) fn is_same_object(file: Rc<File>, other: Rc<File>) -> u32 {
    matches!((metadata_hash(file), metadata_hash(other)), (Ok(one), Ok(other)) if one == other)
        .into()
}

/// Each frame that is live during a syscall costs a mispredicted return, and `Rc`'s own drop adds one.
#[inline(always)]
pub(crate) fn drop(rep: u32) {
    Rc::into_inner(resources::release::<File>(rep));
}
