//! Bytes that a guest was permitted to write to a TCP socket, and that Linux has not taken.
//!
//! That is rare, and happens when the socket's buffer is tiny or Linux is short of memory. A backlog
//! is sent whenever the guest waits or polls for anything. Dropping its stream waits for it, and so
//! does the end of a command.

use alloc::rc::Rc;
use alloc::vec::Vec;
use core::cell::{Cell, RefCell};

use thinwall_abi::Errno;
use thinwall_abi::consts::SHUT_WR;
use thinwall_wasi_common::Result;
use thinwall_wasi_common::sys::linux;
use thinwall_wasi_common::sys::runtime::Global;

use super::TcpSocket;
use crate::io::output::Bytes;
use crate::io::wait::{self, Interest};

/// The sockets whose backlog is not empty.
static WAITING: Global<RefCell<Vec<Rc<TcpSocket>>>> = Global::new(RefCell::new(Vec::new()));

#[derive(Default)]
pub(crate) struct Backlog {
    bytes: RefCell<Vec<u8>>,
    /// Why sending it has failed.
    error: Cell<Option<Errno>>,
    /// Whether the guest has shut the socket down for sending. Linux is told once this is empty.
    is_shut: Cell<bool>,
}

impl Backlog {
    #[inline(always)]
    pub(crate) fn is_empty(&self) -> bool {
        self.bytes.borrow().is_empty()
    }

    /// Fails if nothing more can be written.
    #[inline(always)]
    pub(crate) fn status(&self) -> Result {
        self.error.get().or(self.is_shut.get().then_some(Errno::EPIPE)).map_or(Ok(()), Err)
    }

    pub(super) fn shut_down(&self, fd: i32) {
        self.is_shut.set(true);
        if self.is_empty() {
            // It fails only if the connection has ended already.
            let _ = linux::shutdown(fd, SHUT_WR);
        }
    }

    pub(crate) fn wait_until_sent(&self) {
        wait::until(|| if self.is_empty() { Interest::Ready } else { Interest::Backlog });
    }

    /// Sends what Linux will take, and returns whether any is left.
    fn send_some(&self, fd: i32) -> bool {
        let mut bytes = self.bytes.take();
        match Bytes::Own(&bytes).write(fd, None) {
            Ok(count) => drop(bytes.drain(..count)),
            Err(Errno::EAGAIN) => {}
            Err(errno) => {
                self.error.set(Some(errno));
                return false;
            }
        }
        if !bytes.is_empty() {
            self.bytes.replace(bytes);
        } else if self.is_shut.get() {
            self.shut_down(fd);
        }
        !self.is_empty()
    }
}

/// Writes to a socket without blocking, and keeps what Linux does not take.
pub(crate) fn send(socket: &Rc<TcpSocket>, mut bytes: Bytes<'_>) -> Result {
    let mut backlog = socket.backlog.bytes.borrow_mut();
    while backlog.is_empty() && bytes.len() > 0 {
        match bytes.write(socket.fd(), None) {
            Ok(_) => {}
            Err(Errno::EAGAIN) => {
                WAITING.borrow_mut().push(socket.clone());
                break;
            }
            Err(errno) => return Err(errno),
        }
    }
    match bytes {
        _ if bytes.len() == 0 => {}
        Bytes::Own(rest) => backlog.extend_from_slice(rest),
        Bytes::Guest(rest) => rest.append_to(&mut backlog),
    }
    Ok(())
}

/// Whether no socket has a backlog.
#[inline(always)]
pub(crate) fn is_empty() -> bool {
    WAITING.borrow().is_empty()
}

/// Sends as much of each backlog as Linux will take.
#[inline(always)]
pub(crate) fn send_some() {
    #[cold]
    #[inline(never)]
    fn send_each() {
        WAITING.borrow_mut().retain(|socket| socket.backlog.send_some(socket.fd()));
    }

    if !is_empty() {
        send_each();
    }
}

pub(crate) fn send_all() {
    wait::until(|| if is_empty() { Interest::Ready } else { Interest::Backlog });
}

pub(crate) fn for_each_fd(visit: impl FnMut(i32)) {
    WAITING.borrow().iter().map(|socket| socket.fd()).for_each(visit);
}
