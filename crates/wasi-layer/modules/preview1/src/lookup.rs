//! `sock_getaddrinfo`, in WasmEdge's extension.
//!
//! It knows addresses in numbers, `localhost`, and the names that the guest has been granted.
//! Looking up any other would send the guest's text to a server that it has not been granted.

use core::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use thinwall_abi::Errno;
use thinwall_wasi_common::sockaddr::Sockaddr;

use crate::addresses::{self, INET6};
use crate::errno::{EAI_BADFLAGS, EAI_FAMILY, EAI_MEMORY, EAI_NONAME, EAI_SERVICE, EAI_SOCKTYPE};
use crate::settings::Settings;
use crate::sys::guest::{Place, Region};
use crate::wasmedge::{DATAGRAM, STREAM};
use crate::{Address, Result, State};

/// WasmEdge's flags. The three others change nothing for these addresses.
const PASSIVE: u16 = 1;
const CANONICAL_NAME: u16 = 2;
const NUMERIC_HOST: u16 = 4;
const NUMERIC_SERVICE: u16 = 8;
const ALL_FLAGS: u16 = 0x7f;

/// WasmEdge's protocols.
const TCP: u8 = 1;
const UDP: u8 = 2;

/// The offsets of an `addrinfo`'s pointer to its `sockaddr`, and of its canonical name's length.
const ADDRESS: usize = 12;
const NAME_LEN: usize = 20;

/// The start of an `addrinfo`. A family, a type or a protocol of 0 means any.
struct Hints {
    flags: u16,
    family: u8,
    kind: u8,
    protocol: u8,
}

impl Hints {
    /// Also settles the type and the protocol, since there is only one result.
    fn read(at: Address) -> Result<Self> {
        let mut bytes = [0; 5];
        Region::new(at, bytes.len())?.read_bytes(&mut bytes);
        let [low, high, family, kind, protocol] = bytes;
        let flags = u16::from_le_bytes([low, high]);
        let (kind, protocol) = match (kind, protocol) {
            _ if flags & !ALL_FLAGS != 0 => return Err(EAI_BADFLAGS),
            _ if family > INET6 => return Err(EAI_FAMILY),
            (0 | STREAM, 0 | TCP) => (STREAM, TCP),
            (0 | DATAGRAM, 0 | UDP) => (DATAGRAM, UDP),
            (STREAM, UDP) | (DATAGRAM, TCP) => return Err(EAI_SOCKTYPE),
            _ => return Err(Errno::ENOSYS),
        };
        Ok(Self { flags, family, kind, protocol })
    }

    fn has(&self, flag: u16) -> bool {
        self.flags & flag != 0
    }

    fn resolve(&self, node: &str, service: &str, settings: &Settings) -> Result<Sockaddr> {
        let (any, loopback): (IpAddr, IpAddr) = match self.family {
            INET6 => (Ipv6Addr::UNSPECIFIED.into(), Ipv6Addr::LOCALHOST.into()),
            _ => (Ipv4Addr::UNSPECIFIED.into(), Ipv4Addr::LOCALHOST.into()),
        };
        let port = match (service.parse(), service) {
            (Ok(number), _) => number,
            (_, "") => 0,
            _ if self.has(NUMERIC_SERVICE) => return Err(EAI_NONAME),
            (_, "http") => 80,
            (_, "https") => 443,
            _ => return Err(EAI_SERVICE),
        };
        let granted = settings
            .addresses_of(node)
            .find(|address| address.is_ipv6() == (self.family == INET6) && !self.has(NUMERIC_HOST));
        let ip = match node {
            "" if service.is_empty() => return Err(EAI_NONAME),
            "" if self.has(CANONICAL_NAME) => return Err(EAI_BADFLAGS),
            "" if self.has(PASSIVE) => any,
            "" => loopback,
            "localhost" if !self.has(NUMERIC_HOST) => loopback,
            other => granted.or(other.parse().ok()).ok_or(EAI_NONAME)?,
        };
        let address = Sockaddr::new(SocketAddr::new(ip, port));
        if [0, addresses::parts(&address).0].contains(&self.family) {
            Ok(address)
        } else {
            Err(EAI_NONAME)
        }
    }
}

/// Returns the text up to any NUL. No longer one could be understood.
fn text(at: Address, len: usize, room: &mut [u8; 256]) -> Result<&str> {
    let len = Region::new(at, len)?.read_bytes(room);
    let bytes = room[..len].split(|byte| *byte == 0).next().unwrap_or_default();
    str::from_utf8(bytes).map_err(|_| EAI_NONAME)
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
    state: &mut State,
    node: Address,
    node_len: usize,
    service: Address,
    service_len: usize,
    hints: Address,
    results: Address,
    capacity: usize,
    count: Address,
) -> Result {
    let (count, hints) = (Place::new(count)?, Hints::read(hints)?);
    if capacity == 0 {
        return Err(EAI_MEMORY);
    }
    let address = hints.resolve(
        text(node, node_len, &mut [0; _])?,
        text(service, service_len, &mut [0; _])?,
        &state.settings,
    )?;
    let (family, data) = (addresses::parts(&address).0, &address.as_bytes()[2..]);

    let first = field(results, 0)?;
    let sockaddr = field(first, ADDRESS)?;
    let (mut info, mut own) = (Region::new(first, NAME_LEN + 4)?, Region::new(sockaddr, 8)?);
    // WasmEdge takes no notice of the stated length, and its crate states 14 for a room of 26.
    let mut room = Region::new(field(sockaddr, 8)?, data.len())?;
    info.fill(&hints.flags.to_le_bytes());
    info.fill(&[family, hints.kind, hints.protocol, 0, 0, 0]);
    info.fill(&address.as_bytes().len().to_le_bytes());
    info.take(NAME_LEN - ADDRESS);
    info.fill(&0_usize.to_le_bytes());
    own.fill([family.into(), data.len()].map(usize::to_le_bytes).as_flattened());
    room.fill(data);
    count.put(1);
    Ok(())
}
