//! Socket addresses, between WasmEdge's form and Linux's.
//!
//! A guest passes a pointer and a length. With 128 bytes, those hold a family and
//! then the octets; with fewer, only the octets.

use core::net::{IpAddr, SocketAddr};

use thinwall_abi::Errno;
use thinwall_abi::consts::{AF_INET, AF_INET6};
use thinwall_wasi_common::sockaddr::Sockaddr;

use crate::sys::guest::{Place, Region, halves};
use crate::{Address, Result};

/// WasmEdge's families.
pub(crate) const INET4: u8 = 1;
pub(crate) const INET6: u8 = 2;

const WITH_FAMILY: usize = 128;

/// Reads what the guest has passed.
pub(crate) fn read(at: Address, port: u32) -> Result<Sockaddr> {
    let (region, mut bytes) = (Room::new(at)?.0, [0; 18]);
    region.read_bytes(&mut bytes);
    let ip: IpAddr = match (region.len(), bytes) {
        (4, [a, b, c, d, ..]) | (WITH_FAMILY, [INET4, 0, a, b, c, d, ..]) => [a, b, c, d].into(),
        (16, [octets @ .., _, _]) | (WITH_FAMILY, [INET6, 0, octets @ ..]) => octets.into(),
        (WITH_FAMILY, _) => return Err(Errno::EAFNOSUPPORT),
        _ => return Err(Errno::EINVAL),
    };
    Ok(Sockaddr::new(SocketAddr::new(ip, port.try_into().map_err(|_| Errno::EINVAL)?)))
}

/// WasmEdge's family, and the octets. Any other kind of address has 0, and none.
pub(crate) fn parts(address: &Sockaddr) -> (u8, &[u8]) {
    match address.family() {
        AF_INET => (INET4, &address.0[4..8]),
        AF_INET6 => (INET6, &address.0[8..24]),
        _ => (0, &[]),
    }
}

pub(crate) fn port(address: &Sockaddr) -> u16 {
    address.get().map_or(0, |address| address.port())
}

/// The guest's buffer for an address.
pub(crate) struct Room(Region);

impl Room {
    pub(crate) fn new(at: Address) -> Result<Self> {
        let (buffer, len) = halves(Place::new(at)?.get());
        Region::new(buffer, len).map(Self)
    }

    /// As Linux does, this cuts an address that does not fit.
    pub(crate) fn write(mut self, address: &Sockaddr) {
        let (family, octets) = parts(address);
        if self.0.len() >= WITH_FAMILY {
            self.0.fill(&[family, 0]);
        }
        self.0.fill(octets);
    }
}
