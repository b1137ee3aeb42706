//! The guest's descriptors, by number.

use alloc::vec::Vec;

use thinwall_abi::Errno;

use crate::descriptor::Descriptor;
use crate::settings::Settings;
use crate::sys::{linux, runtime};
use crate::{Fd, Result, State};

pub(crate) struct Table {
    entries: Vec<Option<Descriptor>>,
    /// No number below this is free.
    first_free: Fd,
    limit: usize,
}

/// A free number, for which the table has room.
pub(crate) struct Vacancy(Fd);

impl Table {
    pub(crate) fn new(settings: &Settings) -> Result<Self> {
        let mut entries = Vec::new();
        runtime::reserve(&mut entries, 8 + settings.listeners + settings.preopens.count)?;
        entries.extend(Descriptor::given(settings).map(Some));
        Ok(Self { first_free: entries.len(), ..Self::with_entries(entries, settings) })
    }

    pub(crate) fn with_entries(entries: Vec<Option<Descriptor>>, settings: &Settings) -> Self {
        Self { entries, first_free: 0, limit: settings.max_descriptors }
    }

    pub(crate) fn entries(&mut self) -> &mut [Option<Descriptor>] {
        &mut self.entries
    }

    /// The descriptor, if it has these rights.
    #[inline(always)]
    pub(crate) fn get(&mut self, fd: Fd, rights: u64) -> Result<&mut Descriptor> {
        let descriptor = self.entries.get_mut(fd).and_then(Option::as_mut).ok_or(Errno::EBADF)?;
        descriptor.require(rights)?;
        Ok(descriptor)
    }

    /// Changes the descriptor, if it has these rights.
    pub(crate) fn change(
        &mut self,
        fd: Fd,
        rights: u64,
        change: impl FnOnce(&mut Descriptor) -> Result,
    ) -> Result {
        change(self.get(fd, rights)?)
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
