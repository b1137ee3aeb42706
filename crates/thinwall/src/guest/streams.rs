//! Opens the descriptors that a command gives its guest.

use std::os::fd::OwnedFd;

use thinwall_kernel::fd::FdSource;

use crate::command::Command;
use crate::error::Error;
use crate::kernel;
use crate::stdio::{Reader, Stdio};

/// The host's ends of the piped streams.
pub(crate) type Pipes = [Option<OwnedFd>; 3];

/// The defaults for a guest's standard streams, and who reads them. Both depend on how the command
/// is run.
pub(crate) struct Streams {
    /// Standard input, if it was not set.
    pub(crate) input: Stdio,
    /// Standard output and error, if they were not set.
    pub(crate) output: Stdio,
    pub(crate) reader: Reader,
}

impl Streams {
    /// Opens the guest's descriptors, and calls `connect` with the number and the source of each.
    pub(crate) fn open(
        &self,
        command: &Command,
        mut connect: impl FnMut(u16, &FdSource) -> Result<(), kernel::Error>,
    ) -> Result<Pipes, Error> {
        let defaults = (0..).zip([&self.input, &self.output, &self.output]);
        let standard =
            defaults.map(|(number, default)| (number, command.fds.get(&number).unwrap_or(default)));
        let others = command.fds.range(3..).map(|(number, fd)| (*number, fd));
        let mut pipes = Pipes::default();
        for (number, stream) in standard.chain(others) {
            let (source, host_end) = stream.open(number, self.reader).map_err(Error::stdio)?;
            connect(number, &source).map_err(|source| command.program.cannot_start(source))?;
            if let Some(pipe) = pipes.get_mut(usize::from(number)) {
                *pipe = host_end;
            }
        }
        Ok(pipes)
    }
}
