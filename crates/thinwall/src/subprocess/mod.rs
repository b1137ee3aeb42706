//! A guest in a process of its own.
//!
//! The host is never forked: a child of a process with other threads can find any
//! of Wasmtime's locks taken for ever. Its program is executed again instead, and
//! [`start`] takes that process over before `main`.
//!
//! The host sends the subprocess one [`SpawnRequest`], and the descriptors that go with that. The
//! subprocess answers with a [`Reply`] once the guest has an instance, and with another if the
//! guest traps.

mod channel;
mod request;
mod start;

use std::os::fd::AsFd;
use std::os::unix::process::CommandExt;
use std::time::Instant;
use std::{io, process};

use rustix::process::getpgrp;
use rustix::termios::tcgetpgrp;
use thinwall_kernel::fd::{Admission, OpenedFd};
use thinwall_kernel::run::{ParentLink, Subprocess};

use self::channel::{Channel, Reply};
use self::request::SpawnRequest;
use crate::command::Command;
use crate::error::Error;
use crate::guest::{self, Pipes, Streams};
use crate::kernel::{LayerStates, Startup};
use crate::layers::internal::Relays;
use crate::status::ExitStatus;
use crate::trap::Trap;

/// The descriptors that the host holds while the process runs, with its ends of the pipes.
const HELD_DESCRIPTORS: u32 = 8;

/// The host's side of a guest in a process of its own.
pub(crate) struct GuestProcess {
    pub(crate) subprocess: Subprocess,
    channel: Channel,
    startup: Startup,
    /// The threads that pass traces on. They and the admission are dropped last, once the guest has
    /// gone.
    _relays: Relays,
    _admission: Admission,
}

impl GuestProcess {
    /// Starts a subprocess, and returns once the guest has an instance there. Also returns what the
    /// guest's layers record, and the host's ends of its pipes.
    pub(crate) fn spawn(
        command: &Command,
        mut admission: Admission,
        streams: &Streams,
    ) -> Result<(Self, LayerStates, Pipes), Error> {
        let began = Instant::now();
        let program = &command.program;
        // No guest runs on this kernel. Making it finds what is wrong with the command, as the
        // subprocess would, and sets up the layers' counters.
        let kernel = guest::kernel(command, &admission)?;
        program.check_is_command()?;
        let (mut request, layer_files, relays) = SpawnRequest::new(command, kernel.layers())?;
        let mut fds = Vec::new();
        let pipes = streams.open(command, |number, source| {
            request.fds.push(number);
            source.open_privately(number).map(|fd| fds.push(fd))
        })?;
        if !start::is_in_main_program() {
            return Err(command.unsupported(
                "`Isolation::Process` needs Thinwall in the host's program, not in a shared library",
            ));
        }

        let start = || {
            let (channel, mut subprocess, link) = start_process(&fds[0])?;
            channel.send(&request)?;
            let files = kernel.layers().counter_files().chain(layer_files.iter().map(AsFd::as_fd));
            let mut files = [link.shared_usage.as_fd()]
                .into_iter()
                .chain(command.grants.listeners())
                .chain(fds.iter().map(AsFd::as_fd))
                .chain(files);
            files.try_for_each(|fd| channel.send_fd(fd))?;
            let reply = channel.receive().map_err(|_| io::Error::other("it has ended at once"))?;
            subprocess.start_watchdog(command.settings.limits.time)?;
            Ok((reply, channel, subprocess))
        };
        let (reply, channel, subprocess) =
            start().map_err(|source| Error::Spawn { program: program.name(), source })?;
        if let Reply::Failed(reason) = reply {
            return Err(Error::Instantiate { program: program.name(), reason });
        }
        admission.settle(HELD_DESCRIPTORS);
        let startup = program.startup(began);
        let process = Self { subprocess, channel, startup, _relays: relays, _admission: admission };
        Ok((process, kernel.layers().clone(), pipes))
    }

    /// Returns the guest's status, or the reason for an [`Error::Wait`].
    pub(crate) fn wait(self) -> Result<ExitStatus, String> {
        let (exit, usage) = self.subprocess.wait(self.startup);
        match (self.channel.try_receive(), exit) {
            (Some(Reply::Trapped { cause, code, signal, backtrace }), _) => {
                let trap = Trap::from_parts(
                    cause,
                    code.and_then(wasmtime::Trap::from_u8),
                    signal,
                    backtrace,
                );
                Ok(ExitStatus::trapped(trap, usage))
            }
            (Some(Reply::Failed(reason)), _) => Err(reason),
            (_, Ok(exit)) => Ok(ExitStatus::exited(exit, usage)),
            (_, Err(error)) => Err(format!("its process cannot be waited for: {error}")),
        }
    }
}

/// Executes the host's program again, for a guest with this standard input.
fn start_process(stdin: &OpenedFd) -> io::Result<(Channel, Subprocess, ParentLink)> {
    let (channel, theirs) = Channel::pair()?;
    let mut command = process::Command::new("/proc/self/exe");
    command.arg0("thinwall-guest").env(start::MARK, "1");
    command.stdin(theirs).stdout(process::Stdio::null());
    // From another process group, the guest could not read the terminal or get its signals.
    let is_in_foreground = tcgetpgrp(stdin) == Ok(getpgrp());
    match Subprocess::spawn(command, !is_in_foreground, |socket| channel.send_fd(socket.as_fd())) {
        Ok((subprocess, link)) => Ok((channel, subprocess, link)),
        Err(error) => Err(match channel.try_receive() {
            Some(Reply::Failed(reason)) => io::Error::other(reason),
            _ => error,
        }),
    }
}
