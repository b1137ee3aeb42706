//! `sock_getaddrinfo`, in WasmEdge's extension.
//!
//! It knows addresses in numbers, and `localhost`. Looking up any other name would send
//! the guest's text to a server that it has not been granted.

use core::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use thinwall_abi::Errno;

use crate::addresses::{INET6, Sockaddr};
use crate::errno::{EAI_NONAME, EAI_SERVICE};
use crate::sys::guest::{Place, Region};
use crate::{Address, Result, State};

/// The flags of an `addrinfo`, and then its family, type and protocol.
const HEAD: usize = 8;

/// Returns the text without any NUL at its end. No longer one could be understood.
fn text(at: Address, len: usize, room: &mut [u8; 64]) -> Result<&str> {
    let len = Region::new(at, len)?.read_bytes(room);
    Ok(str::from_utf8(&room[..len]).map_err(|_| EAI_NONAME)?.trim_end_matches('\0'))
}

/// A 32-bit field of the guest's.
fn field(at: Address, offset: usize) -> Result<usize> {
    let (mut region, mut bytes) = (Region::new(at, offset + 4)?, [0; 4]);
    region.take(offset);
    region.read_bytes(&mut bytes);
    Ok(usize::from_le_bytes(bytes))
}

/// The guest has linked the results already, and each points to the room for its address.
#[expect(clippy::too_many_arguments, reason = "the signature is WasmEdge's")]
pub(crate) fn sock_getaddrinfo(
    _: &mut State,
    node: Address,
    node_len: usize,
    service: Address,
    service_len: usize,
    hints: Address,
    results: Address,
    capacity: usize,
    count: Address,
) -> Result {
    let (count, mut head) = (Place::new(count)?, [0; HEAD]);
    Region::new(hints, HEAD)?.read_bytes(&mut head);
    let port = match text(service, service_len, &mut [0; _])? {
        "" => 0,
        "http" => 80,
        "https" => 443,
        number => number.parse().map_err(|_| EAI_SERVICE)?,
    };
    let ip: IpAddr = match (text(node, node_len, &mut [0; _])?, head[2]) {
        ("localhost", INET6) => Ipv6Addr::LOCALHOST.into(),
        ("localhost", _) => Ipv4Addr::LOCALHOST.into(),
        (numbers, _) => numbers.parse().map_err(|_| EAI_NONAME)?,
    };
    let address = Sockaddr::new(SocketAddr::new(ip, port));
    let (family, data) = (address.parts().0, &address.as_bytes()[2..]);
    if head[2] != 0 && head[2] != family {
        return Err(EAI_NONAME);
    } else if capacity == 0 {
        return Err(Errno::EINVAL);
    }

    let first = field(results, 0)?;
    let sockaddr = field(first, 12)?;
    let (mut info, mut own) = (Region::new(first, 12)?, Region::new(sockaddr, 8)?);
    let mut room = Region::new(field(sockaddr, 8)?, field(sockaddr, 4)?)?;
    if room.len() < data.len() {
        return Err(Errno::ENOBUFS);
    }
    head[2] = family;
    info.fill(&head);
    info.fill(&address.as_bytes().len().to_le_bytes());
    own.fill([family.into(), data.len()].map(usize::to_le_bytes).as_flattened());
    room.fill(data);
    count.put(1);
    Ok(())
}
