//! The guest's descriptors, by number.

use alloc::vec::Vec;

use thinwall_abi::Errno;

use crate::descriptor::{Descriptor, Origin};
use crate::settings::Settings;
use crate::sys::guest::{Place, Region};
use crate::sys::{linux, runtime};
use crate::{Address, Fd, Result, State};

pub(crate) struct Table {
    entries: Vec<Option<Descriptor>>,
    /// No number below this is free.
    first_free: Fd,
    limit: usize,
}

/// A free number, for which the table has room.
pub(crate) struct Vacancy(Fd);

impl Table {
    /// The host has given the streams, the listeners and then the preopens the first numbers.
    pub(crate) fn new(settings: &Settings) -> Result<Self> {
        let mut entries = Vec::new();
        runtime::reserve(&mut entries, 8 + settings.listeners + settings.preopens.count)?;
        entries.extend((0..3).map(Descriptor::stream).map(Some));
        let mut numbers = 3..;
        entries
            .extend(numbers.by_ref().take(settings.listeners).map(Descriptor::listener).map(Some));
        entries.extend(
            numbers
                .zip(settings.preopens.strings())
                .map(|(linux, name)| Some(Descriptor::preopen(linux, name))),
        );
        Ok(Self { first_free: entries.len(), entries, limit: settings.max_descriptors })
    }

    /// The descriptor, if it has these rights.
    #[inline(always)]
    pub(crate) fn get(&mut self, fd: Fd, rights: u64) -> Result<&mut Descriptor> {
        let descriptor = self.entries.get_mut(fd).and_then(Option::as_mut).ok_or(Errno::EBADF)?;
        descriptor.require(rights)?;
        Ok(descriptor)
    }

    /// Finds the lowest free number, so that a call can fail before it has any effect.
    #[inline]
    pub(crate) fn vacancy(&mut self) -> Result<Vacancy> {
        while let Some(Some(_)) = self.entries.get(self.first_free) {
            self.first_free += 1;
        }
        if self.first_free >= self.limit {
            runtime::out_of_descriptors();
            return Err(Errno::EMFILE);
        } else if self.first_free == self.entries.len() {
            runtime::reserve(&mut self.entries, 1)?;
            self.entries.push(None);
        }
        Ok(Vacancy(self.first_free))
    }

    #[inline]
    pub(crate) fn insert(&mut self, Vacancy(fd): Vacancy, descriptor: Descriptor) -> Fd {
        self.entries[fd] = Some(descriptor);
        fd
    }

    #[inline]
    fn remove(&mut self, fd: Fd) -> Result<Descriptor> {
        let descriptor = self.entries.get_mut(fd).and_then(Option::take).ok_or(Errno::EBADF)?;
        self.first_free = self.first_free.min(fd);
        Ok(descriptor)
    }
}

#[inline(always)]
pub(crate) fn fd_close(state: &mut State, fd: Fd) -> Result {
    let closed = state.table.remove(fd)?.linux;
    state.listing.forget(closed);
    state.epoll.forget(closed);
    linux::close(closed)
}

pub(crate) fn fd_renumber(state: &mut State, from: Fd, to: Fd) -> Result {
    state.table.get(to, 0)?;
    if from != to {
        let moved = state.table.remove(from)?;
        // As for `dup2`, an error in closing is lost.
        let _ = fd_close(state, to);
        state.table.insert(Vacancy(to), moved);
    }
    Ok(())
}

/// A listener has no name.
fn preopen_name(state: &mut State, fd: Fd) -> Result<Option<&'static [u8]>> {
    match state.table.get(fd, 0)?.origin {
        Origin::Preopen { name } => Ok(Some(name)),
        // An error would end a C library's search, before the directories.
        Origin::Listener if state.settings.preopens.count > 0 => Ok(None),
        _ => Err(Errno::EBADF),
    }
}

pub(crate) fn fd_prestat_get(state: &mut State, fd: Fd, prestat: Address) -> Result {
    // The low half is the tag. That of a directory is 0, and libraries skip any other.
    let value = preopen_name(state, fd)?.map_or(1, |name| (name.len() as u64) << 32);
    Place::new(prestat).map(|prestat| prestat.set(value))
}

pub(crate) fn fd_prestat_dir_name(state: &mut State, fd: Fd, to: Address, len: usize) -> Result {
    let (name, mut to) = (preopen_name(state, fd)?.unwrap_or_default(), Region::new(to, len)?);
    if len < name.len() {
        return Err(Errno::ENAMETOOLONG);
    }
    to.fill(name);
    Ok(())
}
