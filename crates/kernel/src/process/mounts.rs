//! Gives a guest its files.

use std::os::fd::OwnedFd;
use std::path::Path;

use rustix::fs::{Mode, OFlags};

use crate::error::Error;
use crate::fd::OpenedFd;
use crate::fs::{Files, Mounts, Opened};
use crate::process::{Process, Settings};

impl Process {
    /// Gives a Linux guest its mounts, or else the host's files, and its working directory.
    pub(crate) fn mount_root(&mut self, settings: &Settings, mounts: &Mounts) -> Result<(), Error> {
        let [directory, program] =
            [&settings.directory, &settings.program].map(|it| it.as_ref().map(Path::new));
        self.files = Files::for_linux(
            self.resolver(self.fds.view_without_held()),
            mounts,
            directory,
            program,
        )?;
        self.directory =
            directory.filter(|_| !self.files.is_rooted()).map(open_directory).transpose()?.into();
        Ok(())
    }

    /// Gives a WASI guest a descriptor for each mount, from the number `first` on. Returns whether
    /// one for `/dev` follows them.
    pub(crate) fn mount_preopens(&mut self, mounts: &Mounts, first: u16) -> Result<bool, Error> {
        let has_dev;
        (self.files, has_dev) =
            Files::for_wasi(self.resolver(self.fds.view_without_held()), mounts)?;
        let (fds, resolver) = (&self.fds, self.resolver(self.fds.view_without_held()));
        for (number, mount) in
            (i32::from(first)..).zip(1..).take(mounts.list.len() + usize::from(has_dev))
        {
            let lent = resolver.preopen(mount).and_then(|Opened { fd, marks }| {
                // A read of `/dev` need not say `EISDIR`, which spares all other reads a test.
                if usize::from(mount) <= mounts.list.len() {
                    fds.expect(marks.tag);
                }
                match fd {
                    OpenedFd::Shared(fd) => fds.lend(number, fd, marks),
                    OpenedFd::New(fd) => fds.replace_with(number, false, || Ok((fd, marks))),
                }
            });
            lent.map_err(|errno| fds.cannot_pass(errno))?;
        }
        Ok(has_dev)
    }

    /// The number of the preopen that a WASI guest's open file lies beneath, and its path from there.
    pub fn path_in_preopen(&self, fd: i32) -> Option<(u16, Vec<u8>)> {
        let (mount, path) = self.resolver(self.fds.view_without_held()).path_in_mount(fd)?;
        Some((mount.checked_sub(1)?, path))
    }
}

fn open_directory(path: &Path) -> Result<OwnedFd, Error> {
    // Looking up `.` needs the same permission as entering the directory.
    let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
    rustix::fs::open(path, flags, Mode::empty())
        .and_then(|directory| rustix::fs::openat(directory, ".", flags, Mode::empty()))
        .map_err(|error| Error::WorkingDirectory { path: path.to_owned(), source: error.into() })
}
