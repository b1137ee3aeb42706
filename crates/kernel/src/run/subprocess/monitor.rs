//! The process between a host and the guest that it has spawned, which ends all of the guest's
//! processes when the host says so or dies.
//!
//! The host cannot be the subreaper, since it could not tell one guest's orphans from another's.
//! Nor can the guest, whose `wait` would report them, and whose death would set them free.
//!
//! Over a socket, the subreaper sends the host the guest's process id. When the host shuts the
//! socket down or closes it, the subreaper kills its descendants, sends a [`Report`] and exits.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::{Duration, Instant};

use rustix::io::{Errno, retry_on_intr};
use rustix::net::{
    RecvFlags, SendFlags, {self},
};
use rustix::process::{
    Pid, Signal, {self},
};
use thinwall_abi::args::low;
use thinwall_abi::layout::Sigset;

use crate::sys::descendants::Descendants;
use crate::sys::signals::caught::{Disposition, set_disposition};
use crate::sys::signals::masks;
use crate::sys::{StopWord, children, process as real};

/// How a guest has ended.
pub(crate) struct Report {
    /// That of its first process.
    pub(crate) status: ExitStatus,
    /// Of all its processes.
    pub(crate) cpu_time: Duration,
    /// How long the first process had been dead when the host shut the socket down.
    pub(crate) dead_for: Duration,
}

impl Report {
    pub(super) fn receive(socket: &OwnedFd) -> io::Result<Self> {
        let [status, cpu_time, dead_for] = receive(socket)?;
        Ok(Self {
            status: ExitStatus::from_raw(low(status)),
            cpu_time: Duration::from_nanos(cpu_time.unsigned_abs()),
            dead_for: Duration::from_nanos(dead_for.unsigned_abs()),
        })
    }

    fn send(&self, socket: &OwnedFd) -> io::Result<()> {
        let nanos = |time: Duration| time.as_nanos().try_into().unwrap_or(i64::MAX);
        send(socket, [self.status.into_raw().into(), nanos(self.cpu_time), nanos(self.dead_for)])
    }
}

pub(super) fn receive_guest_id(socket: &OwnedFd) -> io::Result<Pid> {
    let [id] = receive(socket)?;
    Ok(Pid::from_raw(low(id)).ok_or(Errno::SRCH)?)
}

fn send<const N: usize>(socket: &OwnedFd, words: [i64; N]) -> io::Result<()> {
    net::send(socket, words.map(i64::to_ne_bytes).as_flattened(), SendFlags::NOSIGNAL)?;
    Ok(())
}

fn receive<const N: usize>(socket: &OwnedFd) -> io::Result<[i64; N]> {
    let mut words = [[0; 8]; N];
    match retry_on_intr(|| net::recv(socket, words.as_flattened_mut(), RecvFlags::empty()))? {
        (0, _) => Err(io::Error::other("the process that watches over it has died")),
        _ => Ok(words.map(i64::from_ne_bytes)),
    }
}

/// Makes this process the subreaper, and returns only in its child, which is for the guest.
///
/// The process must have one thread. `socket` comes from [`Subprocess::spawn`](super::Subprocess::spawn).
pub fn fork_guest(socket: OwnedFd) -> io::Result<()> {
    process::set_child_subreaper(Some(process::getpid()))?;
    set_disposition(libc::SIGCHLD, Disposition::Default, 0);
    children::raise_sigio_for(socket.as_fd())?;
    let has_own_group = process::getpgrp() == process::getpid();
    let mask = masks::block_host_signals();
    let forked = real::fork().map_err(|errno| io::Error::from_raw_os_error(errno.number()))?;
    let Some(guest) = forked.and_then(Pid::from_raw) else {
        masks::set(mask);
        return Ok(());
    };

    // Part from the guest's process group, to outlive a signal that is sent to all of that.
    let parted = match has_own_group {
        true => process::setpgid(Some(guest), Some(guest)),
        false => process::setsid().map(drop),
    };
    real::inheritable_descriptors().into_iter().for_each(real::close);
    let has_started = parted.is_ok() && send(&socket, [guest.as_raw_pid().into()]).is_ok();
    let died = has_started.then(|| watch(guest, &socket)).flatten();
    let dead_for = died.map_or(Duration::ZERO, |time| time.elapsed());

    // Killing a group is atomic, and so stops processes that multiply faster than they are found.
    let _ = process::kill_process_group(guest, Signal::KILL);
    let _ = process::kill_process(guest, Signal::KILL);
    let status = children::wait4(guest);
    Descendants::all().kill();
    if let Ok(status) = status {
        let _ = Report { status, cpu_time: children::total_cpu_time(), dead_for }.send(&socket);
    }
    real::exit(0)
}

/// Reaps orphans until the host is done with the guest. Returns when that died, if it has.
fn watch(guest: Pid, socket: &OwnedFd) -> Option<Instant> {
    let host = process::getppid();
    let mut died = None;
    while net::recv(socket, &mut [0], RecvFlags::DONTWAIT) == Err(Errno::AGAIN) {
        match children::first_zombie().filter(|_| died.is_none()) {
            // The guest stays a zombie, so that its id is no stranger's while the host may use it.
            Some(zombie) if zombie == guest => {
                died = Some(Instant::now());
                set_disposition(libc::SIGCHLD, Disposition::Default, libc::SA_NOCLDWAIT);
            }
            Some(orphan) => _ = children::wait4(orphan),
            None => {
                // A signal that the guest sends its parent is meant for the host.
                if let Some(signal) = children::await_signal(&StopWord::default(), Sigset::MAX)
                    && signal.sender == Some(guest)
                    && let Some(host) = host.filter(|host| process::getppid() == Some(*host))
                {
                    children::send(host, signal.number);
                }
            }
        }
    }
    died
}
