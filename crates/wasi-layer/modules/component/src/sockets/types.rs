//! The values of `wasi:sockets/network`.

use core::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, SocketAddrV6};

use thinwall_abi::Errno;
use thinwall_abi::component::WasiResource;

use super::Result;
use crate::canon::lift::{self, Lift};
use crate::canon::lower::lower_as;
use crate::canon::resources;

/// The resource `network`, of which there is only one.
pub(crate) struct Network;

impl Lift<u32> for Network {
    fn lift(handle: u32) -> Self {
        resources::rep(WasiResource::Network, handle);
        Self
    }
}

pub(crate) fn instance_network() -> u32 {
    resources::new_handle(WasiResource::Network, 0)
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum ErrorCode {
    Unknown,
    AccessDenied,
    NotSupported,
    InvalidArgument,
    OutOfMemory,
    Timeout,
    ConcurrencyConflict,
    NotInProgress,
    WouldBlock,
    InvalidState,
    NewSocketLimit,
    AddressNotBindable,
    AddressInUse,
    RemoteUnreachable,
    ConnectionRefused,
    ConnectionReset,
    ConnectionAborted,
    DatagramTooLarge,
    NameUnresolvable,
    PermanentResolverFailure = 20,
}

lower_as!(ErrorCode => u8, |code| code as u8);

impl From<Errno> for ErrorCode {
    #[inline(never)]
    fn from(errno: Errno) -> Self {
        match errno {
            Errno::EACCES | Errno::EPERM => Self::AccessDenied,
            Errno::EOPNOTSUPP
            | Errno::ENOPROTOOPT
            | Errno::EAFNOSUPPORT
            | Errno::EPROTONOSUPPORT => Self::NotSupported,
            Errno::EINVAL => Self::InvalidArgument,
            Errno::ENOMEM | Errno::ENOBUFS => Self::OutOfMemory,
            Errno::ETIMEDOUT => Self::Timeout,
            Errno::EAGAIN => Self::WouldBlock,
            Errno::EISCONN | Errno::ENOTCONN | Errno::EDESTADDRREQ => Self::InvalidState,
            Errno::EMFILE | Errno::ENFILE => Self::NewSocketLimit,
            Errno::EADDRNOTAVAIL => Self::AddressNotBindable,
            Errno::EADDRINUSE => Self::AddressInUse,
            Errno::EHOSTUNREACH
            | Errno::EHOSTDOWN
            | Errno::ENETUNREACH
            | Errno::ENETDOWN
            | Errno::ENONET => Self::RemoteUnreachable,
            Errno::ECONNREFUSED => Self::ConnectionRefused,
            Errno::ECONNRESET => Self::ConnectionReset,
            Errno::ECONNABORTED => Self::ConnectionAborted,
            Errno::EMSGSIZE => Self::DatagramTooLarge,
            _ => Self::Unknown,
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Family {
    Ipv4,
    Ipv6,
}

impl Lift<u32> for Family {
    fn lift(number: u32) -> Self {
        lift::case("ip-address-family", &[Self::Ipv4, Self::Ipv6], number)
    }
}

impl Family {
    /// Fails unless a socket of this family can have the address. One for IPv6 never speaks IPv4.
    pub(super) fn check_local(self, address: SocketAddr) -> Result {
        let suits = match address.ip() {
            IpAddr::V4(_) => self == Self::Ipv4,
            IpAddr::V6(ip) => {
                self == Self::Ipv6
                    && (ip.to_ipv4().is_none() || ip.is_loopback() || ip.is_unspecified())
            }
        };
        if suits { Ok(()) } else { Err(ErrorCode::InvalidArgument) }
    }

    /// Fails unless a socket of this family can have the address as its peer.
    pub(super) fn check_remote(self, address: SocketAddr) -> Result {
        if address.ip().is_unspecified() || address.port() == 0 {
            return Err(ErrorCode::InvalidArgument);
        }
        self.check_local(address)
    }
}

lower_as!(IpAddr => core::result::Result<[u8; 4], [u16; 8]>, |ip| match ip {
    Self::V4(ip) => Ok(ip.octets()),
    Self::V6(ip) => Err(ip.segments()),
});

lower_as!(SocketAddr => core::result::Result<(u16, [u8; 4]), (u16, u32, [u16; 8], u32)>, |address| match address {
    Self::V4(it) => Ok((it.port(), it.ip().octets())),
    Self::V6(it) => Err((it.port(), it.flowinfo(), it.ip().segments(), it.scope_id())),
});

impl Lift<[u32; 12]> for SocketAddr {
    #[inline(never)]
    fn lift([case, port, fields @ ..]: [u32; 12]) -> Self {
        let [a, b, c, d, ..] = fields;
        let [flow, segments @ .., scope] = fields;
        match lift::case("ip-socket-address", &[Family::Ipv4, Family::Ipv6], case) {
            Family::Ipv4 => (Ipv4Addr::from([a, b, c, d].map(u8::lift)), u16::lift(port)).into(),
            Family::Ipv6 => {
                let ip = Ipv6Addr::from(segments.map(u16::lift));
                SocketAddrV6::new(ip, u16::lift(port), flow, scope).into()
            }
        }
    }
}

impl Lift<(u32, [u32; 12])> for Option<SocketAddr> {
    fn lift((case, address): (u32, [u32; 12])) -> Self {
        lift::case("option", &[false, true], case).then(|| SocketAddr::lift(address))
    }
}

/// Reads an `option<ip-socket-address>` from its words in the guest's memory.
pub(super) fn load_optional_address(words: [u32; 9]) -> Option<SocketAddr> {
    let [is_some, case, port, flow, segments @ .., scope] = words;
    let mut flat = [case & 0xff, port, flow, 0, 0, 0, 0, 0, 0, 0, 0, scope];
    if flat[0] == Family::Ipv4 as u32 {
        // The octets follow the port at once.
        flat[2..6].copy_from_slice(&[port >> 16, port >> 24, flow, flow >> 8]);
    } else {
        flat[3..11].copy_from_slice(segments.map(|pair| [pair, pair >> 16]).as_flattened());
    }
    Lift::lift((is_some & 0xff, flat))
}
