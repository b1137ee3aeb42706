//! `wasi:sockets`. On Linux, no socket here ever blocks.
//!
//! Which addresses a guest may use is left to the host's layers.

pub(crate) mod backlog;
pub(crate) mod lookup;
pub(crate) mod options;
pub(crate) mod tcp;
pub(crate) mod types;
pub(crate) mod udp;

pub(crate) use lookup::Addresses;
pub(crate) use tcp::TcpSocket;
use thinwall_abi::consts::{AF_INET, AF_INET6, IPV6_V6ONLY, SOCK_NONBLOCK, SOL_IPV6};
use thinwall_wasi_common::sockaddr::Sockaddr;
use thinwall_wasi_common::sys::linux;
use types::{ErrorCode, Family};
pub(crate) use udp::{IncomingDatagrams, OutgoingDatagrams, UdpSocket};

use crate::fd::Fd;

type Result<T = ()> = core::result::Result<T, ErrorCode>;

/// What sockets of TCP and of UDP have in common.
pub(crate) struct Socket {
    fd: Fd,
    family: Family,
}

impl Socket {
    fn new(family: Family, kind: i32) -> Result<Self> {
        let domain = if family == Family::Ipv6 { AF_INET6 } else { AF_INET };
        let fd = Fd::open(|| linux::socket(domain, kind | SOCK_NONBLOCK))?;
        if family == Family::Ipv6 {
            linux::set_int_option(fd.raw(), SOL_IPV6, IPV6_V6ONLY, 1)?;
        }
        Ok(Self { fd, family })
    }
}

/// A socket's own address, or its peer's.
fn address_of(fd: i32, is_peer: bool) -> Result<core::net::SocketAddr> {
    let mut address = Sockaddr::default();
    linux::address_of(fd, is_peer, &mut address.0)?;
    address.get().ok_or(ErrorCode::NotSupported)
}
