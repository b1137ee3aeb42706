//! `server.wasm`: serves the files of its first mount over HTTP/1.1, on its one listener.
//!
//! It has one thread, which waits for all connections at once. Only the module `os` differs in
//! the native build. It is an example: a client that says nothing keeps its connection for ever.

#[cfg_attr(target_arch = "wasm32", path = "wasi.rs")]
#[cfg_attr(not(target_arch = "wasm32"), path = "native.rs")]
mod os;
mod site;

use std::io::{self, ErrorKind};
use std::iter;

use self::os::{Fd, Interest, Poller};
use self::site::{Response, Site};

/// The most bytes that a request may have.
const MAX_REQUEST: usize = 8192;

struct Connection {
    socket: Fd,
    received: Vec<u8>,
    /// The response under way, and how much of it has been sent.
    sending: Option<(Response, usize)>,
}

impl Connection {
    fn interest(&self) -> (&Fd, Interest) {
        (&self.socket, if self.sending.is_some() { Interest::Write } else { Interest::Read })
    }

    /// Does all that is possible without waiting. Returns whether the connection stays open.
    fn advance(&mut self, site: &mut Site, buffer: &mut [u8]) -> io::Result<bool> {
        if self.sending.is_none() {
            match os::read(&self.socket, &mut buffer[self.received.len()..])? {
                0 => return Ok(false),
                len => self.received.extend(&buffer[self.received.len()..][..len]),
            }
        }
        loop {
            if let Some((response, sent)) = &mut self.sending {
                *sent += os::write(&self.socket, &response.bytes()[*sent..])?;
                match *sent == response.bytes().len() {
                    false => return Ok(true),
                    true if response.is_last => return Ok(false),
                    true => self.sending = None,
                }
            }
            let Some(end) = self.received.windows(4).position(|bytes| bytes == b"\r\n\r\n") else {
                return Ok(self.received.len() < MAX_REQUEST);
            };
            self.sending = Some((site.answer(&self.received[..end]), 0));
            self.received.drain(..end + 4);
        }
    }
}

/// Serves the directory `root` until waiting fails. The listener must not block.
pub fn serve(listener: &Fd, root: Fd) -> io::Error {
    let (mut site, mut poller) = (Site::new(root), Poller::default());
    let (mut connections, mut ready) = (Vec::<Connection>::new(), Vec::new());
    let (mut buffer, mut is_full) = ([0; MAX_REQUEST], false);
    loop {
        let accepting = iter::once((listener, Interest::Read)).filter(|_| !is_full);
        ready.clear();
        let interests = connections.iter().map(Connection::interest).chain(accepting);
        if let Err(error) = poller.wait(interests, &mut ready) {
            return error;
        }
        let listener_index = connections.len();
        // From the back, so that removing one moves none that is still to come.
        ready.sort_unstable();
        for &index in ready.iter().rev() {
            if index == listener_index {
                let error = loop {
                    match os::accept(listener) {
                        Ok(socket) => connections.push(Connection {
                            socket,
                            received: Vec::new(),
                            sending: None,
                        }),
                        Err(error) => break error,
                    }
                };
                is_full = error.kind() != ErrorKind::WouldBlock && !connections.is_empty();
            } else if !connections[index]
                .advance(&mut site, &mut buffer)
                .unwrap_or_else(|error| error.kind() == ErrorKind::WouldBlock)
            {
                connections.swap_remove(index);
                is_full = false;
            }
        }
    }
}
