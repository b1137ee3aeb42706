//! Moves a guest's descriptors to the real numbers by which it knows them, for a native program.
//!
//! Linux drops a process's record locks on a file when any descriptor of that file is closed. So
//! the host's descriptor of a locked file stays open in the program, beside the guest's number. Only
//! if another file needs that very number are the locks lost for a moment, and then taken again.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};

use rustix::fs::{self, FileType};
use thinwall_abi::Errno;
use thinwall_abi::layout::Flock;

use crate::process::Process;
use crate::sys::process::OwnProcess;
use crate::sys::record_locks;

/// A number that the program is to have.
struct Placed {
    number: RawFd,
    /// The host's number for the file.
    host: RawFd,
    is_inheritable: bool,
    /// A duplicate of the host's descriptor that has to give way, if there is one.
    displaced: Option<OwnedFd>,
    /// The device and the inode, if anyone has locked the file.
    locked_file: Option<(u64, u64)>,
    /// The process's record locks that were taken through this descriptor.
    locks: Vec<Flock>,
}

/// A guest's descriptors at their own numbers. Dropping this puts the host's back.
pub(super) struct Placement {
    own: OwnProcess,
    /// In the order of their numbers.
    list: Vec<Placed>,
    /// How many of `list` are in place.
    done: usize,
    /// The host's numbers and the locks of descriptors that are left out. They can be displaced too.
    left_out: Vec<(RawFd, Vec<Flock>)>,
}

impl Placement {
    /// Those that close on exec are left out where Linux cannot need them.
    pub(super) fn new(own: OwnProcess, process: &Process) -> Result<Self, Errno> {
        let mut list = Vec::new();
        let mut left_out = Vec::new();
        for (number, closes) in process.fds.list() {
            let file = process.fds.pin(number)?;
            if !closes || may_lead_to_program(file.as_fd()) {
                let stat = record_locks::first_owner(file.as_fd()).map(|_| fs::fstat(&file).ok());
                let locked_file = stat.flatten().map(|stat| (stat.st_dev, stat.st_ino));
                let locks = locked_file.map(|_| record_locks::taken_through(file.as_fd()));
                list.push(Placed {
                    number,
                    host: file.raw(),
                    is_inheritable: !closes,
                    displaced: None,
                    locked_file,
                    locks: locks.unwrap_or_default(),
                });
            } else if record_locks::first_owner(file.as_fd()).is_some() {
                left_out.push((file.raw(), record_locks::taken_through(file.as_fd())));
            }
        }
        let mut placement = Self { own, list, done: 0, left_out };
        placement.place().map(|()| placement)
    }

    fn place(&mut self) -> Result<(), Errno> {
        for index in 0..self.list.len() {
            let Placed { number, host, .. } = self.list[index];
            if number != host {
                self.list[index].displaced = self.duplicate(number)?;
            }
        }
        while let Some(placed) = self.list.get(self.done) {
            match placed.number == placed.host {
                true => self.own.set_inheritable(placed.number, placed.is_inheritable),
                false => {
                    self.own.dup3(placed.number, self.source(placed), placed.is_inheritable)?
                }
            }
            self.done += 1;
        }
        self.locked_sources().for_each(|source| self.own.set_inheritable(source, true));
        Ok(())
    }

    fn find(&self, number: RawFd) -> Option<&Placed> {
        self.list.get(self.list.binary_search_by_key(&number, |placed| placed.number).ok()?)
    }

    /// Duplicates a descriptor, if it is open, to a number that the program is not to have.
    fn duplicate(&self, number: RawFd) -> Result<Option<OwnedFd>, Errno> {
        let mut lowest = 3;
        loop {
            while self.find(lowest).is_some() {
                lowest += 1;
            }
            match self.own.dupfd_cloexec(number, lowest) {
                Err(Errno::EBADF) => return Ok(None),
                Ok(copy) if self.find(copy.as_raw_fd()).is_some() => lowest = copy.as_raw_fd(),
                copy => return copy.map(Some),
            }
        }
    }

    /// The host's descriptor of the file, wherever that is now.
    fn source<'a>(&'a self, placed: &Placed) -> BorrowedFd<'a> {
        let displaced = self.find(placed.host).and_then(|other| other.displaced.as_ref());
        displaced.map_or(self.own.borrow(placed.host), AsFd::as_fd)
    }

    /// The host's descriptors that must stay open for the locks' sake. If one of the guest's
    /// descriptors of a file closes on exec, its locks go all the same, as they should.
    fn locked_sources(&self) -> impl Iterator<Item = RawFd> {
        let has_locks =
            |file| self.list.iter().any(|it| it.locked_file == Some(file) && !it.locks.is_empty());
        let is_kept =
            move |it: &&Placed| it.is_inheritable && it.locked_file.is_some_and(has_locks);
        self.list.iter().filter(is_kept).map(|placed| self.source(placed).as_raw_fd())
    }

    /// Lets go of the record locks, so that a child can take them.
    pub(super) fn unlock(&self) {
        for placed in self.list.iter().filter(|placed| !placed.locks.is_empty()) {
            record_locks::unlock(self.source(placed));
        }
    }

    /// Takes those of the record locks that have been lost.
    pub(super) fn lock(&self) {
        for placed in &self.list {
            placed.locks.iter().for_each(|lock| record_locks::lock(self.source(placed), lock));
        }
    }

    /// Leaves the record locks to a child.
    pub(super) fn forget_locks(mut self) {
        self.list.iter_mut().for_each(|placed| placed.locks.clear());
        self.left_out.clear();
    }
}

impl Drop for Placement {
    fn drop(&mut self) {
        self.locked_sources().for_each(|source| self.own.set_inheritable(source, false));
        for Placed { number, host, displaced, .. } in &self.list[..self.done] {
            match displaced {
                Some(before) => _ = self.own.dup3(*number, before.as_fd(), false),
                None if number == host => self.own.set_inheritable(*number, false),
                None => self.own.close(*number),
            }
        }
        self.list.iter_mut().for_each(|placed| placed.displaced = None);
        self.lock();
        for (host, locks) in &self.left_out {
            locks.iter().for_each(|lock| record_locks::lock(self.own.borrow(*host), lock));
        }
    }
}

/// Whether a path to a program or an interpreter could lead through this descriptor.
fn may_lead_to_program(file: BorrowedFd<'_>) -> bool {
    fs::fstat(file).is_ok_and(|stat| match FileType::from_raw_mode(stat.st_mode) {
        FileType::RegularFile => stat.st_mode & 0o111 != 0,
        kind => kind == FileType::Directory,
    })
}
