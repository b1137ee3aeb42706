//! Listing a directory.
//!
//! A cookie numbers one of Linux's offsets in the directory, and so stays valid when files are
//! removed. The offset itself would not do, because wasi-libc's `telldir` cuts a cookie to 32 bits.

use alloc::vec::Vec;

use thinwall_abi::Errno;
use thinwall_abi::consts::SEEK_SET;
use thinwall_wasi_common::dirent::Entry;

use crate::sys::guest::{Place, Region};
use crate::sys::{linux, runtime};
use crate::wasi::Filetype;
use crate::wasi::rights::FD_READDIR;
use crate::{Address, Fd, Result, State};

/// How much is asked of Linux at once.
const FETCHED: usize = 24 << 10;
/// How much is copied to the guest at once.
const STAGED: usize = 2 << 10;
/// Room for one more entry, with the longest name that Linux allows any file system.
const SLACK: usize = WASI_HEADER + 4096;

/// The bytes before the name, in WASI's `dirent`.
const WASI_HEADER: usize = 24;

/// The entries that Linux has returned for the latest directory, and the guest has not taken.
#[derive(Default)]
pub(crate) struct Listing {
    directory: Option<i32>,
    /// The cookie that leads to the next entry.
    cookie: usize,
    /// [`FETCHED`] bytes of Linux's entries, and then room to stage WASI's.
    bytes: Vec<u8>,
    next: usize,
    end: usize,
    /// By Linux's descriptor.
    progress: Vec<Progress>,
}

/// How far the guest has read one directory.
#[derive(Default)]
struct Progress {
    /// Those for the cookies from 1 on. Cookie 0 is the start.
    offsets: Vec<i64>,
    /// Whether the latest call has stopped before the end.
    is_unfinished: bool,
}

impl Listing {
    #[cfg(not(feature = "threads"))]
    #[inline]
    pub(crate) fn forget(&mut self, closed: i32) {
        self.directory.take_if(|directory| *directory == closed);
        if let Some(progress) = self.progress.get_mut(index(closed)) {
            progress.offsets.clear();
            progress.is_unfinished = false;
        }
    }

    #[cfg(not(feature = "threads"))]
    pub(crate) fn is_unfinished(&self, directory: i32) -> bool {
        self.progress.get(index(directory)).is_some_and(|progress| progress.is_unfinished)
    }

    /// Moves to `cookie`, or else to the last that has been given out.
    fn seek(&mut self, directory: i32, cookie: usize) -> Result {
        if cookie != 0 && (self.directory, self.cookie) == (Some(directory), cookie) {
            return Ok(());
        }
        if self.bytes.is_empty() {
            runtime::reserve(&mut self.bytes, FETCHED + STAGED + SLACK)?;
            self.bytes.resize(FETCHED + STAGED + SLACK, 0);
        }
        let missing = (index(directory) + 1).saturating_sub(self.progress.len());
        runtime::reserve(&mut self.progress, missing)?;
        self.progress.resize_with(self.progress.len() + missing, Progress::default);

        let offsets = &mut self.progress[index(directory)].offsets;
        // As after `rewinddir`, the earlier cookies lapse.
        if cookie == 0 {
            offsets.clear();
        }
        self.cookie = cookie.min(offsets.len());
        (self.directory, self.next, self.end) = (None, 0, 0);
        linux::lseek(directory, offsets[..self.cookie].last().map_or(0, |it| *it), SEEK_SET)?;
        self.directory = Some(directory);
        Ok(())
    }

    /// Fills `to` from `cookie` on. An entry that is cut off stays the next one.
    fn copy(&mut self, directory: i32, cookie: usize, to: &mut Region) -> Result {
        let (fetched, stage) = self.bytes.split_at_mut(FETCHED);
        let Progress { offsets, is_unfinished } = &mut self.progress[index(directory)];
        *is_unfinished = true;
        let mut staged = 0;
        while staged < to.len() {
            if self.next >= self.end || staged >= STAGED {
                to.fill(&stage[..staged]);
                staged = 0;
            }
            if self.next >= self.end {
                (self.next, self.end) = match linux::getdents64(directory, fetched) {
                    // The directory has been removed. To a C library that is its end.
                    Err(Errno::ENOENT) => (0, 0),
                    outcome => (0, outcome?),
                };
                if self.end == 0 {
                    *is_unfinished = false;
                    break;
                }
            }
            let entry = Entry::parse(&fetched[self.next..]).ok_or(Errno::EIO)?;
            let next_cookie = if offsets.get(self.cookie) == Some(&entry.next_offset) {
                self.cookie + 1
            } else {
                runtime::reserve(offsets, 1)?;
                offsets.push(entry.next_offset);
                offsets.len()
            };
            if self.cookie >= cookie {
                staged +=
                    write(&entry, next_cookie as u64, &mut stage[staged..]).ok_or(Errno::EIO)?;
                if staged > to.len() {
                    break;
                }
            }
            self.cookie = next_cookie;
            self.next += entry.size;
        }
        to.fill(&stage[..staged]);
        Ok(())
    }
}

/// The place of a directory's offsets. With threads, each directory has a listing to itself.
fn index(descriptor: i32) -> usize {
    if cfg!(feature = "threads") { 0 } else { descriptor.cast_unsigned() as usize }
}

/// Returns the size of WASI's entry.
#[inline(always)]
fn write(entry: &Entry<'_>, next_cookie: u64, to: &mut [u8]) -> Option<usize> {
    let (header, name) = to.split_first_chunk_mut::<WASI_HEADER>()?;
    // Names are short, and `memory.copy` is a call to the host.
    let mut len = 0;
    for (to, &from) in name.iter_mut().zip(entry.name).take_while(|(_, from)| **from != 0) {
        *to = from;
        len += 1;
    }
    let kind = Filetype::of_entry(entry.kind.into()) as u64;
    let words = [next_cookie.to_le_bytes(), entry.inode, (len as u64 | kind << 32).to_le_bytes()];
    header.as_chunks_mut().0.iter_mut().zip(words).for_each(|(to, word)| *to = word);
    Some(WASI_HEADER + len)
}

pub(crate) fn fd_readdir(
    state: &mut State,
    fd: Fd,
    buffer: Address,
    len: usize,
    cookie: u64,
    used: Address,
) -> Result {
    let directory = state.table.get(fd, FD_READDIR)?;
    let (mut buffer, used) = (Region::new(buffer, len)?, Place::new(used)?);
    // The seek would move a file's offset.
    if directory.nature()?.filetype != Filetype::Directory {
        return Err(Errno::ENOTDIR);
    }
    let cookie = usize::try_from(cookie).unwrap_or(usize::MAX);
    let directory = directory.linux;
    state.with_listing(fd, |listing| {
        listing.seek(directory, cookie)?;
        listing.copy(directory, cookie, &mut buffer).map(|()| used.put(len - buffer.len()))
    })
}
