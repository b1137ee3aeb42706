//! Connects a guest's descriptors, and collects its captured output.

use crate::error::Error;
use crate::fd::{Admission, FdSource, FileMarks, OpenedFd};
use crate::process::Process;

/// What a host does with a guest's descriptors.
impl Process {
    /// Gives the guest a descriptor under this number. A shared descriptor is not duplicated, so
    /// most guests take up none of the host's descriptors.
    pub fn connect(&self, number: u16, source: &FdSource) -> Result<(), Error> {
        let fds = &self.fds;
        let connected = match (source, source.open(number)?) {
            (_, OpenedFd::New(fd)) => fds.replace(number.into(), fd, false),
            (FdSource::Captured, OpenedFd::Shared(fd)) => {
                self.captures.start(number, fd.as_fd());
                fds.lend(number.into(), fd, FileMarks::default())
            }
            (_, OpenedFd::Shared(fd)) => fds.lend(number.into(), fd, FileMarks::default()),
        };
        connected.map_err(|errno| fds.cannot_pass(errno))
    }

    /// As [`connect`](Self::connect), for a Linux guest. Such a guest can change a descriptor's
    /// flags, so it gets a `/dev/null` of its own, and as a rule a duplicate of a shared
    /// descriptor.
    pub fn connect_privately(&self, number: u16, source: &FdSource) -> Result<(), Error> {
        let fds = &self.fds;
        let connected = match source.open_privately(number)? {
            OpenedFd::New(fd) => fds.replace(number.into(), fd, false),
            OpenedFd::Shared(fd) => fds.pass(number.into(), fd),
        };
        connected.map_err(|errno| fds.cannot_pass(errno))
    }

    /// How many descriptors the guest may open, besides those that it is given, unless
    /// a limit has been set.
    pub fn default_share(&self) -> u32 {
        self.fds.default_share()
    }

    /// Keeps the admission until the guest has ended, however much later the host waits for the
    /// guest.
    pub fn keep_admission(&self, admission: Admission) {
        self.fds.keep_admission(admission);
    }

    /// Whether captured output has been cut off since this was last called.
    #[inline]
    pub fn take_output_cut(&self) -> bool {
        self.captures.take_cut()
    }

    /// What the guest has written to a captured stream since this was last called.
    pub fn take_captured(&self, number: u16) -> Vec<u8> {
        self.captures.take(number)
    }
}
