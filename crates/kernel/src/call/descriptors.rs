//! A guest's descriptors, as a layer sees them.

use std::any::Any;
use std::fmt;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::PathBuf;
use std::sync::Arc;

use thinwall_abi::{Errno, Syscall};

use crate::call::Call;
use crate::fd::{FileMarks, Pinned};
use crate::fs::OpenFile;
use crate::sys::procfs;

/// The host's file behind one of a guest's descriptors, kept open.
pub struct Descriptor<'a>(Pinned<'a>);

impl Descriptor<'_> {
    /// Where the file is on the host, as procfs shows it. That may be no path, as for
    /// a pipe, and ends in ` (deleted)` if the file has been removed. For a file that is not the
    /// host's, as in an archive, it is the guest's path.
    pub fn path(&self) -> Result<PathBuf, Errno> {
        match self.attached::<OpenFile>() {
            Some(file) => file.place.path_for_layer(),
            None => procfs::path_of(self.as_fd()),
        }
    }

    /// Keeps a value with the descriptor, and with the duplicates that the guest makes
    /// from now on. It is dropped when the last of them is closed, and does not travel
    /// through a socket.
    pub fn attach(&self, value: Arc<dyn Any + Send + Sync>) {
        self.0.attach(value);
    }

    /// The latest value of this type that was [attached](Self::attach).
    pub fn attached<T: Any + Send + Sync>(&self) -> Option<Arc<T>> {
        self.0.attached()
    }
}

impl AsFd for Descriptor<'_> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl fmt::Debug for Descriptor<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Descriptor").field(&self.as_fd()).finish()
    }
}

impl<'a> Call<'a> {
    /// The file behind one of the guest's numbers. For the rest of this call the number
    /// means that file, whatever another thread does to it.
    ///
    /// # Errors
    ///
    /// `EBADF` if the number is not open, in which case the call should not be passed
    /// on: another thread could open it. Also `EBADF` in a `fork`, across which no descriptor can
    /// be held.
    pub fn descriptor(&mut self, number: i32) -> Result<Descriptor<'a>, Errno> {
        let fds = &self.process.fds;
        match self.syscall {
            Syscall::fork => Err(Errno::EBADF),
            _ => self.overrides().held.hold(fds, number).map(Descriptor),
        }
    }

    /// Calls `f` with each descriptor that the guest has open.
    pub fn for_each_descriptor(&self, mut f: impl FnMut(&Descriptor<'_>)) {
        self.process.fds.pin_all().for_each(|pinned| f(&Descriptor(pinned)));
    }

    /// The latest value of this type that is [attached](Descriptor::attach) to a guest's
    /// descriptor. This is quick if nothing is attached, and does not tie the number to its file.
    #[inline]
    pub fn attached<T: Any + Send + Sync>(&self, number: i32) -> Option<Arc<T>> {
        let fds = &self.process.fds;
        fds.has_attachments(number).then(|| fds.pin(number).ok()?.attached())?
    }

    /// Gives the guest a descriptor with a value [attached](Descriptor::attach), and returns
    /// its number, with which to answer an `openat`.
    ///
    /// Calls that you do not answer reach `file`, which should have `O_CLOEXEC` on the host.
    ///
    /// # Errors
    ///
    /// `EMFILE` if the guest may have no more. The descriptor counts twice against the guest's
    /// share, since the value may hold a descriptor too.
    pub fn install(
        &mut self,
        file: OwnedFd,
        close_on_exec: bool,
        value: Arc<dyn Any + Send + Sync>,
    ) -> Result<i32, Errno> {
        let fds = &self.process.fds;
        match fds.reserve().and_then(|slot| Ok((slot, fds.charge()?))) {
            Ok((mut slot, charge)) => {
                slot.set_marks(FileMarks::with(vec![Arc::new(charge), value]));
                Ok(slot.install(file, close_on_exec))
            }
            Err(errno) => {
                fds.discard(file, false);
                Err(errno)
            }
        }
    }
}
