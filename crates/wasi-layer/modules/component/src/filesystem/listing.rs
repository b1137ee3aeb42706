//! `directory-entry-stream`. It uses its directory's descriptor, so it counts towards no limit.

use alloc::rc::Rc;
use alloc::vec::Vec;
use core::cell::RefCell;
use core::ffi::CStr;
use core::ops::Range;

use thinwall_abi::Errno;
use thinwall_abi::consts::SEEK_SET;
use thinwall_wasi_common::dirent::Entry;
use thinwall_wasi_common::snapshot::{HALF_READ, Reader, Writer};
use thinwall_wasi_common::sys::linux;

use super::types::DescriptorType;
use super::{File, Result};
use crate::canon::lift::List;
use crate::canon::lower;
use crate::snapshot::Saved;

/// How much is asked of Linux at once.
const FETCHED: usize = 8 << 10;

pub(crate) struct Listing {
    directory: Rc<File>,
    fetched: RefCell<Fetched>,
}

#[derive(Default)]
struct Fetched {
    bytes: Vec<u8>,
    /// The entries that the guest has not taken.
    unread: Range<usize>,
    /// Linux's offset after the last entry that was taken.
    offset: i64,
    has_ended: bool,
}

/// Its directory, and whether it has ended. If not, it has not begun.
impl Saved for Listing {
    fn save(this: &Rc<Self>, to: &mut Writer) {
        let Fetched { offset, has_ended, .. } = *this.fetched.borrow();
        if offset != 0 && !has_ended {
            to.refuse(&HALF_READ);
        }
        File::save(&this.directory, to);
        to.number(has_ended);
    }

    fn restore(from: &mut Reader) -> Rc<Self> {
        let directory = File::restore(from);
        let fetched = Fetched { has_ended: from.flag(), ..Fetched::default() };
        Rc::new(Self { directory, fetched: fetched.into() })
    }
}

impl Fetched {
    fn refill(&mut self, directory: &File) -> Result {
        // Another listing may have moved the offset.
        linux::lseek(directory.fd(), self.offset, SEEK_SET)?;
        self.bytes.resize(FETCHED, 0);
        self.unread = match linux::getdents64(directory.fd(), &mut self.bytes) {
            // The directory has been removed. To a C library that is its end.
            Err(Errno::ENOENT) => 0..0,
            outcome => 0..outcome?,
        };
        Ok(())
    }
}

pub(crate) fn read_directory(directory: Rc<File>) -> Result<Rc<Listing>> {
    if directory.kind()? != DescriptorType::Directory {
        return Err(Errno::ENOTDIR.into());
    }
    Ok(Rc::new(Listing { directory, fetched: RefCell::default() }))
}

/// A name that is not UTF-8 gives an error, after which the listing goes on.
pub(crate) fn read_entry(listing: Rc<Listing>) -> Result<Option<(DescriptorType, List)>> {
    let fetched = &mut *listing.fetched.borrow_mut();
    loop {
        if fetched.unread.is_empty() && !fetched.has_ended {
            fetched.refill(&listing.directory)?;
            fetched.has_ended = fetched.unread.is_empty();
        }
        if fetched.has_ended {
            return Ok(None);
        }
        let entry =
            fetched.bytes.get(fetched.unread.clone()).and_then(Entry::parse).ok_or(Errno::EIO)?;
        fetched.unread.start += entry.size;
        fetched.offset = entry.next_offset;
        let name = CStr::from_bytes_until_nul(entry.name).map_err(|_| Errno::EIO)?;
        if matches!(name.to_bytes(), b"." | b"..") {
            continue;
        }
        let kind = match DescriptorType::of_entry(entry.kind.into()) {
            // Some file systems leave the type out.
            unknown @ DescriptorType::Unknown => linux::lstatat(listing.directory.fd(), name)
                .map_or(unknown, |stat| DescriptorType::of(&stat)),
            kind => kind,
        };
        return Ok(Some((kind, lower::string(name.to_str().map_err(|_| Errno::EILSEQ)?))));
    }
}
