//! Socket options, in WasmEdge's extension. Their values are laid out as Linux's are.

use thinwall_abi::Errno;
use thinwall_abi::consts::*;

use crate::errno::{self, ENOTCAPABLE};
use crate::sockets::socket;
use crate::sys::guest::{Place, Region};
use crate::sys::linux;
use crate::wasmedge::{DATAGRAM, STREAM};
use crate::{Address, Fd, Result, State};

/// By WasmEdge's number. Its last is missing: binding to a device would get round the host's routes.
#[rustfmt::skip]
const NAMES: [i32; 14] = [
    SO_REUSEADDR, SO_TYPE, SO_ERROR, SO_DONTROUTE, SO_BROADCAST, SO_SNDBUF, SO_RCVBUF, SO_KEEPALIVE,
    SO_OOBINLINE, SO_LINGER, SO_RCVLOWAT, SO_RCVTIMEO, SO_SNDTIMEO, SO_ACCEPTCONN,
];

/// The size of a `struct timeval`.
const LARGEST: usize = 16;

fn on_linux(level: u32, name: usize) -> Result<i32> {
    NAMES.get(name).copied().filter(|_| level == 0).ok_or(Errno::ENOPROTOOPT)
}

pub(crate) fn sock_setsockopt(
    state: &mut State,
    fd: Fd,
    level: u32,
    name: usize,
    value: Address,
    len: usize,
) -> Result {
    let (socket, mut bytes) = (socket(state, fd, 0)?, [0; LARGEST]);
    let len = Region::new(value, len)?.read_bytes(&mut bytes);
    if socket.is_shared() {
        return Err(ENOTCAPABLE);
    }
    linux::setsockopt(socket.linux, SOL_SOCKET, on_linux(level, name)?, &bytes[..len])
}

pub(crate) fn sock_getsockopt(
    state: &mut State,
    fd: Fd,
    level: u32,
    name: usize,
    to: Address,
    len: Address,
) -> Result {
    let (socket, mut room, mut bytes) = (socket(state, fd, 0)?, [0; 4], [0; LARGEST]);
    Region::new(len, 4)?.read_bytes(&mut room);
    let (mut to, len) = (Region::new(to, usize::from_le_bytes(room))?, Place::new(len)?);
    let name = on_linux(level, name)?;
    let filled = linux::get_option(socket.linux, SOL_SOCKET, name, &mut bytes)?.min(to.len());
    let number = &mut bytes.as_chunks_mut().0[0];
    match (name, i32::from_le_bytes(*number)) {
        (SO_TYPE, SOCK_DGRAM) => number[0] = DATAGRAM,
        (SO_TYPE, _) => number[0] = STREAM,
        (SO_ERROR, error) => {
            *number = u32::from(Errno::new(error).map_or(0, errno::to_wasi)).to_le_bytes()
        }
        _ => {}
    }
    to.fill(&bytes[..filled]);
    len.put(filled);
    Ok(())
}
