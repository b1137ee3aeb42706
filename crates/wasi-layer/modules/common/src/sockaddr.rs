//! Socket addresses, as Linux lays them out.

use core::net::{Ipv4Addr, SocketAddr, SocketAddrV6};

use thinwall_abi::consts::{AF_INET, AF_INET6};

/// A `struct sockaddr_in` or a `struct sockaddr_in6`.
#[derive(Default)]
pub struct Sockaddr(pub [u8; 28]);

impl Sockaddr {
    pub fn new(address: SocketAddr) -> Self {
        let mut bytes = [0; 28];
        let family = match address {
            SocketAddr::V4(address) => {
                bytes[4..8].copy_from_slice(&address.ip().octets());
                AF_INET
            }
            SocketAddr::V6(address) => {
                bytes[4..8].copy_from_slice(&address.flowinfo().to_be_bytes());
                bytes[8..24].copy_from_slice(&address.ip().octets());
                bytes[24..].copy_from_slice(&address.scope_id().to_le_bytes());
                AF_INET6
            }
        };
        bytes[0] = family.to_le_bytes()[0];
        bytes[2..4].copy_from_slice(&address.port().to_be_bytes());
        Self(bytes)
    }

    pub fn family(&self) -> i32 {
        self.0[0].into()
    }

    /// The address, if it is one of IPv4 or IPv6.
    pub fn get(&self) -> Option<SocketAddr> {
        let [_, _, high, low, a, b, c, d, octets @ .., e, f, g, h] = self.0;
        let port = u16::from_be_bytes([high, low]);
        let flow = u32::from_be_bytes([a, b, c, d]);
        let scope = u32::from_le_bytes([e, f, g, h]);
        match self.family() {
            AF_INET => Some((Ipv4Addr::new(a, b, c, d), port).into()),
            AF_INET6 => Some(SocketAddrV6::new(octets.into(), port, flow, scope).into()),
            _ => None,
        }
    }

    /// As long as Linux's struct for its family.
    pub fn as_bytes(&self) -> &[u8] {
        if self.family() == AF_INET6 { &self.0 } else { &self.0[..16] }
    }
}
