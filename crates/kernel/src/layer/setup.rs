//! What a layer can ask for before a run.

use std::os::fd::BorrowedFd;
use std::{fmt, io};

use crate::counters::Counters;
use crate::layer::LayerList;

/// A hook from [`Setup::on_own_thread`].
pub(super) type ThreadHook = Box<dyn FnOnce(&[BorrowedFd<'_>]) -> io::Result<()> + Send>;

/// A run that is about to start; see [`Layer::start`](crate::Layer::start).
pub struct Setup<'a> {
    list: &'a LayerList,
    pub(super) is_timed: bool,
    pub(super) counters: Vec<Counters>,
    pub(super) hooks: Vec<ThreadHook>,
}

impl<'a> Setup<'a> {
    pub(super) fn new(list: &'a LayerList) -> Self {
        let (counters, hooks) = Default::default();
        Self { list, is_timed: false, counters, hooks }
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
    }
}

impl fmt::Debug for Setup<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Setup").field("can_fork", &self.can_fork()).finish_non_exhaustive()
    }
}
