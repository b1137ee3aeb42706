//! Preview1's four socket calls. It cannot make a socket, only use one that it was given.

use thinwall_abi::Errno;
use thinwall_abi::consts::*;

use crate::descriptor::{Descriptor, Origin};
use crate::sys::guest::{Place, Region};
use crate::sys::linux::{self, PollFd, READABLE};
use crate::wasi::rights::*;
use crate::wasi::{Filetype, fd_flags, linux_flags};
use crate::{Address, Fd, Result, State};

pub(crate) fn socket(state: &mut State, fd: Fd, rights: u64) -> Result<&mut Descriptor> {
    let socket = state.table.get(fd, 0)?;
    if !socket.nature()?.filetype.is_socket() {
        return Err(Errno::ENOTSOCK);
    }
    socket.require(rights).map(|()| socket)
}

fn waiting(socket: &Descriptor) -> i32 {
    if socket.must_not_block() { MSG_DONTWAIT } else { 0 }
}

pub(crate) fn sock_accept(state: &mut State, fd: Fd, flags: u32, accepted: Address) -> Result {
    let (listener, accepted) = (*socket(state, fd, SOCK_ACCEPT)?, Place::new(accepted)?);
    if flags & !fd_flags::NONBLOCK != 0 {
        return Err(Errno::EINVAL);
    }
    let vacancy = state.table.vacancy()?;
    if listener.must_not_block() {
        listener.check_ready(READABLE)?;
    }
    let waits =
        matches!(listener.origin, Origin::Listener) && listener.flags & fd_flags::NONBLOCK == 0;
    let linux = loop {
        match linux::accept4(listener.linux, if flags == 0 { 0 } else { SOCK_NONBLOCK }) {
            Err(Errno::EAGAIN) if waits => {
                linux::ppoll(
                    &mut [PollFd { fd: listener.linux, events: READABLE, revents: 0 }],
                    None,
                )?;
            }
            outcome => break outcome?,
        }
    };
    let mut connection = Descriptor::socket(linux, Origin::Other, Filetype::StreamSocket);
    connection.flags = flags;
    accepted.put(state.table.insert(vacancy, connection));
    Ok(())
}

pub(crate) fn sock_recv(
    state: &mut State,
    fd: Fd,
    iovecs: Address,
    count: usize,
    flags: u32,
    received: Address,
    out_flags: Address,
) -> Result {
    receive(socket(state, fd, FD_READ)?, (iovecs, count, flags), [received, out_flags], &mut [])
}

/// `sender` gets the address that the data came from, if there is one.
pub(crate) fn receive(
    socket: &Descriptor,
    (iovecs, count, flags): (Address, usize, u32),
    [received, out_flags]: [Address; 2],
    sender: &mut [u8],
) -> Result {
    let (received, mut out_flags) = (Place::new(received)?, Region::new(out_flags, 2)?);
    let flags = linux_flags(flags, [MSG_PEEK, MSG_WAITALL])? | waiting(socket);
    let (len, is_cut) = linux::recvmsg(socket.linux, (iovecs, count), flags, sender)?;
    received.put(len);
    out_flags.fill(&u16::from(is_cut).to_le_bytes());
    Ok(())
}

pub(crate) fn sock_send(
    state: &mut State,
    fd: Fd,
    iovecs: Address,
    count: usize,
    flags: u32,
    sent: Address,
) -> Result {
    send(socket(state, fd, FD_WRITE)?, (iovecs, count, flags), sent, &[])
}

/// `receiver` is empty for the socket's peer.
pub(crate) fn send(
    socket: &Descriptor,
    (iovecs, count, flags): (Address, usize, u32),
    sent: Address,
    receiver: &[u8],
) -> Result {
    let (sent, flags) =
        (Place::new(sent)?, linux_flags(flags, [])? | waiting(socket) | MSG_NOSIGNAL);
    linux::sendmsg(socket.linux, (iovecs, count), flags, receiver).map(|len| sent.put(len))
}

pub(crate) fn sock_shutdown(state: &mut State, fd: Fd, how: u32) -> Result {
    let socket = socket(state, fd, SOCK_SHUTDOWN)?;
    match how {
        1 => linux::shutdown(socket.linux, SHUT_RD),
        2 => linux::shutdown(socket.linux, SHUT_WR),
        3 => linux::shutdown(socket.linux, SHUT_RDWR),
        _ => Err(Errno::EINVAL),
    }
}
