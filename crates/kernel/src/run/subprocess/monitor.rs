//! The monitor: the process between a host and a guest in a subprocess. It kills all of the guest's
//! processes when the host says so or dies.
//!
//! The monitor is the subreaper of those processes. The host cannot be, since it could not tell one
//! guest's orphans from another's. Nor can the guest, whose `wait` would report them, and whose
//! death would set them free.
//!
//! Over a socket, the monitor sends the host the guest's process id. When the host shuts the socket
//! down or closes it, the monitor kills its descendants, sends a [`Report`] and exits.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::ExitStatusExt;
use std::time::{Duration, Instant};

use rustix::io::{Errno, retry_on_intr};
use rustix::net::{self, RecvFlags, SendFlags};
use rustix::process::{self, Pid, Signal};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use thinwall_abi::layout::Sigset;

use crate::sys::descendants::Descendants;
use crate::sys::io_error;
use crate::sys::process::OwnProcess;
use crate::sys::signals::caught::{Disposition, set_disposition};
use crate::sys::signals::masks;
use crate::sys::{StopWord, children, process as real};

/// The monitor's last message, which says how the guest has ended.
#[derive(Serialize, Deserialize)]
pub(super) struct Report {
    /// The wait status of the guest's first process.
    pub(super) status: i32,
    /// The CPU time of all the guest's processes.
    pub(super) cpu_time: Duration,
    /// How long the first process had been dead when the host shut the socket down.
    pub(super) dead_for: Duration,
}

/// Room for the longer of the two messages.
const LONGEST: usize = 64;

fn send(socket: &OwnedFd, message: &impl Serialize) -> io::Result<()> {
    let mut room = [0; LONGEST];
    let bytes = postcard::to_slice(message, &mut room).map_err(io::Error::other)?;
    net::send(socket, bytes, SendFlags::NOSIGNAL)?;
    Ok(())
}

/// Receives the monitor's next message.
pub(super) fn receive<T: DeserializeOwned>(socket: &OwnedFd) -> io::Result<T> {
    let mut bytes = [0; LONGEST];
    match retry_on_intr(|| net::recv(socket, &mut bytes, RecvFlags::empty()))? {
        (0, _) => Err(io::Error::other("the process that watches over it has died")),
        (len, _) => postcard::from_bytes(&bytes[..len]).map_err(io::Error::other),
    }
}

/// Makes this process the monitor, and forks. Returns only in the child, which is for the guest.
///
/// `socket` comes from [`Subprocess::spawn`](super::Subprocess::spawn).
///
/// # Safety
///
/// The process must have one thread, and none of the embedder's code may run in it afterwards.
#[expect(unsafe_code, reason = "gives the process over")]
pub unsafe fn fork_guest(socket: OwnedFd) -> io::Result<()> {
    // SAFETY: the caller's promise.
    let own = unsafe { OwnProcess::assume() };
    process::set_child_subreaper(Some(process::getpid()))?;
    // glibc's `posix_spawn` leaves its own two signals ignored.
    for signal in [libc::SIGCHLD, 32, 33] {
        set_disposition(signal, Disposition::Default, 0);
    }
    children::raise_sigio_for(socket.as_fd())?;
    let has_own_group = process::getpgrp() == process::getpid();
    let mask = masks::block_host_signals();
    let forked = own.fork().map_err(io_error)?;
    let Some(guest) = forked.and_then(Pid::from_raw) else {
        masks::set(mask);
        return Ok(());
    };

    // Get out of the guest's process group, to outlive a signal that is sent to the whole group.
    let separated = match has_own_group {
        true => process::setpgid(Some(guest), Some(guest)),
        false => process::setsid().map(drop),
    };
    own.inheritable_descriptors().into_iter().for_each(|number| own.close(number));
    let has_started = separated.is_ok() && send(&socket, &guest.as_raw_pid()).is_ok();
    let died = has_started.then(|| watch(guest, &socket)).flatten();
    let dead_for = died.map_or(Duration::ZERO, |time| time.elapsed());

    // Killing a group is atomic, and so stops processes that multiply faster than they are found.
    let _ = process::kill_process_group(guest, Signal::KILL);
    let _ = process::kill_process(guest, Signal::KILL);
    let status = children::wait4(guest);
    Descendants::all().kill();
    if let Ok(status) = status {
        let _ = send(
            &socket,
            &Report { status: status.into_raw(), cpu_time: children::total_cpu_time(), dead_for },
        );
    }
    real::exit(0)
}

/// Reaps orphans until the host is done with the guest. Returns when the guest's first process
/// died, or `None` if it is still alive.
fn watch(guest: Pid, socket: &OwnedFd) -> Option<Instant> {
    let host = process::getppid();
    let mut died = None;
    while net::recv(socket, &mut [0], RecvFlags::DONTWAIT) == Err(Errno::AGAIN) {
        match children::first_zombie().filter(|_| died.is_none()) {
            // The guest stays a zombie, so that its id is not reused while the host may use it.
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
