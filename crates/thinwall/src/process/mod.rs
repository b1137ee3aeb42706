//! A Linux guest in a process of its own.
//!
//! The host is never forked: a child of a process with other threads can find any
//! of Wasmtime's locks taken for ever. Its program is executed again instead, and
//! [`start`] takes that process over before `main`.

mod channel;
mod luggage;
mod request;
mod start;

use std::collections::BTreeMap;
use std::os::fd::AsFd;
use std::os::unix::process::CommandExt;
use std::time::Duration;
use std::{io, process};

pub(crate) use luggage::Luggage;
pub(crate) use request::Request;
use rustix::process::getpgrp;
use rustix::termios::tcgetpgrp;
use thinwall_kernel::fd::OpenedFd;
use thinwall_kernel::limits::TimeLimits;
use thinwall_kernel::run;
use thinwall_kernel::run::Subprocess;

use self::channel::{Channel, Report};
use crate::child::Waited;
use crate::kernel::Startup;
use crate::layers::internal::Relays;
use crate::{Error, ExitStatus, Program};

const TIMED_OUT: i32 = 124;
const TRAPPED: i32 = 134;

/// Ends this process as the guest has ended, so that a shell sees what it would
/// have seen of a native program.
pub(crate) fn finish(program: &str, status: &ExitStatus, timeout: Option<Duration>) -> ! {
    if let Some(signal) = status.signal() {
        run::die_of(signal);
    }
    run::exit(status.code().unwrap_or_else(|| {
        status.report(program, timeout);
        if status.timed_out() { TIMED_OUT } else { TRAPPED }
    }))
}

/// The parent's side.
pub(crate) struct Spawned {
    pub(crate) remote: Subprocess,
    channel: Channel,
    pub(crate) startup: Startup,
    /// Dropped last, once the guest has gone.
    _relays: Relays,
}

impl Spawned {
    /// Returns once the guest has an instance. `fds` has one for each of the request's numbers.
    pub(crate) fn new(
        program: &Program,
        request: &Request,
        (fds, Luggage { parcel, files, relays }): (&BTreeMap<u16, OpenedFd>, Luggage),
        limits: TimeLimits,
    ) -> Result<Self, Error> {
        if !start::is_in_main_program() {
            let reason = "`Isolation::Process` needs Thinwall in the host's program, not in a shared library";
            return Err(Error::Unsupported { program: program.name(), reason: reason.into() });
        }
        let failed = |source| Error::Spawn { program: program.name(), source };
        let code = match program.code().get() {
            Some(code) => code,
            None => {
                let code = program.runtime().compiler().serialize(program.prepared())?;
                program.code().get_or_init(|| code)
            }
        };
        let spawn = || {
            let (channel, theirs) = Channel::pair()?;
            let mut command = process::Command::new("/proc/self/exe");
            command.arg0("thinwall-guest").env(start::MARK, "1");
            command.stdin(theirs).stdout(process::Stdio::null());
            // From another group, it could not read the terminal or get its signals.
            let is_in_foreground = fds.get(&0).is_some_and(|it| tcgetpgrp(it) == Ok(getpgrp()));
            let (mut remote, link) =
                Subprocess::spawn(command, !is_in_foreground, |it| channel.send_fd(it.as_fd()))
                    .map_err(|error| match channel.receive(false) {
                        Some(Report::Failed(reason)) => io::Error::other(reason),
                        _ => error,
                    })?;
            channel.send_bytes(&request.encode())?;
            channel.send_bytes(code)?;
            channel.send_fd(link.shared_usage.as_fd())?;
            fds.values().try_for_each(|fd| channel.send_fd(fd.as_fd()))?;
            channel.send_bytes(&parcel)?;
            files.iter().try_for_each(|fd| channel.send_fd(fd.as_fd()))?;
            let report =
                channel.receive(true).ok_or_else(|| io::Error::other("it has ended at once"))?;
            remote.start_clock(limits)?;
            Ok((report, Self { remote, channel, startup: Startup::default(), _relays: relays }))
        };
        match spawn().map_err(failed)? {
            (Report::Failed(reason), _) => {
                Err(Error::Instantiate { program: program.name(), reason })
            }
            (_, spawned) => Ok(spawned),
        }
    }

    pub(crate) fn wait(self) -> Waited {
        let (exit, usage) = self.remote.wait(self.startup);
        match (self.channel.receive(false), exit) {
            (Some(Report::Trapped(trap)), _) => Ok(ExitStatus::trapped(trap, usage)),
            (Some(Report::Failed(reason)), _) => Err(reason),
            (_, Ok(exit)) => Ok(ExitStatus::new(Ok(exit), usage)),
            (_, Err(error)) => Err(format!("its process cannot be waited for: {error}")),
        }
    }
}
