//! `syscalls.wasm`, which makes one call as often as it is told to.

use std::io::{Read, Write};
use std::path::Path;

use thinwall::{Child, Command, Isolation, Runtime, Stdio};

pub(crate) struct Guest(Child);

impl Guest {
    pub(crate) fn command(runtime: &Runtime) -> Command {
        runtime.load_bytes(include_bytes!("../../guests/syscalls.wasm")).unwrap().command()
    }

    /// `file` is what its loads work on.
    pub(crate) fn start(command: &mut Command, file: &Path) -> Self {
        command.linux(Isolation::Thread).arg(file);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::inherit());
        Self(command.spawn().unwrap())
    }

    /// In nanoseconds, by its own clock.
    pub(crate) fn time(&mut self, load: usize, count: u64) -> u64 {
        let request = [load as u64, count].map(u64::to_le_bytes);
        self.0.stdin.as_mut().unwrap().write_all(request.as_flattened()).unwrap();
        let mut nanos = [0; 8];
        self.0.stdout.as_mut().unwrap().read_exact(&mut nanos).unwrap();
        u64::from_le_bytes(nanos)
    }
}
