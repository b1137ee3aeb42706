//! What a layer can ask for before a run.

use std::any::Any;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::path::Path;
use std::sync::Arc;
use std::{fmt, io};

use crate::fd::{FdMap, FileMarks, MayOpen};
use crate::layer::{Counters, LayerList};

/// A hook from [`Setup::on_own_thread`].
pub(super) type ThreadHook = Box<dyn FnOnce(&[BorrowedFd<'_>]) -> io::Result<()> + Send>;

/// A run that is about to start; see [`Layer::start`](crate::Layer::start).
pub struct Setup<'a> {
    list: &'a LayerList,
    fds: &'a FdMap,
    pub(super) is_timed: bool,
    pub(super) counters: Vec<Counters>,
    pub(super) hooks: Vec<ThreadHook>,
    /// Whether the layer that is starting has added a hook.
    pub(super) has_own_hook: bool,
    pub(super) may_open: Option<MayOpen>,
}

impl<'a> Setup<'a> {
    pub(super) fn new(list: &'a LayerList, fds: &'a FdMap) -> Self {
        let (counters, hooks) = Default::default();
        Self { list, fds, is_timed: false, counters, hooks, has_own_hook: false, may_open: None }
    }

    /// Whether the guest will have a process of its own, where it can `fork` and `execve`.
    pub fn can_fork(&self) -> bool {
        self.list.can_fork
    }

    /// Makes `len` counters at zero, which all of the guest's processes and the host will share.
    pub fn counters(&mut self, len: usize) -> io::Result<Counters> {
        if !self.list.has_own_process {
            return Counters::private(len);
        }
        let taken = self.counters.iter().flat_map(Counters::files).count();
        let mut inherited = self.list.counters.iter().skip(taken);
        let counters = match inherited.len() {
            0 => Counters::shared(len)?,
            _ => Counters::in_files(len, || {
                inherited.next().ok_or(io::ErrorKind::InvalidInput)?.try_clone()
            })?,
        };
        self.counters.push(counters.clone());
        Ok(counters)
    }

    /// Has the run's calls timed, for [`Call::times`](crate::Call::times),
    /// [`Call::function`](crate::Call::function) and [`Layer::returned`](crate::Layer::returned).
    pub fn time_calls(&mut self) {
        crate::call::calibrate();
        self.is_timed = true;
    }

    /// Gives the guest a descriptor under this number, with a value
    /// [attached](crate::Descriptor::attach).
    pub fn install(
        &mut self,
        number: u16,
        file: OwnedFd,
        value: Arc<dyn Any + Send + Sync>,
    ) -> io::Result<()> {
        let installed = self
            .fds
            .replace_with(number.into(), false, || Ok((file, FileMarks::with(vec![value]))));
        installed.map_err(|errno| io::Error::from_raw_os_error(errno.number()))
    }

    /// Runs `hook` on the guest's first thread before any of its code, with the
    /// descriptors that it starts with. Its other threads and its children inherit
    /// what that does to the thread, such as applying Landlock.
    ///
    /// The hook is never run on a thread of the embedder's. A guest that would run on one,
    /// as a WASI guest does, is refused instead.
    pub fn on_own_thread(
        &mut self,
        hook: impl FnOnce(&[BorrowedFd<'_>]) -> io::Result<()> + Send + 'static,
    ) {
        self.hooks.push(Box::new(hook));
        self.has_own_hook = true;
    }

    /// Tells which files the guest can still open after the [hook](Self::on_own_thread) that this
    /// layer has added. `may_open` gets a path without links, and whether it is to be written.
    ///
    /// While the host has a lock on a file, descriptors of that file are not closed but reused.
    /// Without `may_open`, a guest whose thread is restricted reuses only those that it has closed
    /// itself.
    pub fn still_allows(&mut self, may_open: impl Fn(&Path, bool) -> bool + Send + Sync + 'static) {
        if self.has_own_hook {
            self.may_open = Some(Box::new(may_open));
        }
    }
}

impl fmt::Debug for Setup<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Setup").field("can_fork", &self.can_fork()).finish_non_exhaustive()
    }
}
