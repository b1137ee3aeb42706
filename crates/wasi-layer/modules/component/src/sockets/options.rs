//! The options of sockets. WASI refuses 0 for most, and clamps any other value to what works.

use alloc::rc::Rc;

use thinwall_abi::consts::*;
use thinwall_wasi_common::sys::linux;

use super::types::{ErrorCode, Family};
use super::{Result, Socket, TcpSocket};

const SECOND: u64 = 1_000_000_000;

/// Linux's limits on keep-alive.
const MAX_SECONDS: i32 = 32767;
const MAX_PROBES: i32 = 127;

pub(crate) trait HasOptions {
    fn socket(&self) -> &Socket;
}

impl Socket {
    fn get(&self, level: i32, name: i32) -> Result<u32> {
        Ok(linux::int_option(self.fd.raw(), level, name)?.unsigned_abs())
    }

    fn set(&self, level: i32, name: i32, value: i32) -> Result {
        Ok(linux::set_int_option(self.fd.raw(), level, name, value)?)
    }

    fn hop_option(&self) -> (i32, i32) {
        match self.family {
            Family::Ipv4 => (SOL_IP, IP_TTL),
            Family::Ipv6 => (SOL_IPV6, IPV6_UNICAST_HOPS),
        }
    }
}

pub(super) fn positive(value: u64, max: i32) -> Result<i32> {
    match value {
        0 => Err(ErrorCode::InvalidArgument),
        _ => Ok(i32::try_from(value).map_or(max, |value| value.min(max))),
    }
}

pub(crate) fn family<T: HasOptions>(socket: Rc<T>) -> u32 {
    socket.socket().family as u32
}

pub(crate) fn hop_limit<T: HasOptions>(socket: Rc<T>) -> Result<u8> {
    let (level, name) = socket.socket().hop_option();
    socket.socket().get(level, name).map(|hops| hops.try_into().unwrap_or(u8::MAX))
}

pub(crate) fn set_hop_limit<T: HasOptions>(socket: Rc<T>, hops: u8) -> Result {
    let (level, name) = socket.socket().hop_option();
    socket.socket().set(level, name, positive(hops.into(), u8::MAX.into())?)
}

/// Linux doubles the size that is set, to allow for its own use.
pub(crate) fn buffer_size<T: HasOptions, const NAME: i32>(socket: Rc<T>) -> Result<u64> {
    socket.socket().get(SOL_SOCKET, NAME).map(|size| u64::from(size / 2))
}

pub(crate) fn set_buffer_size<T: HasOptions, const NAME: i32>(socket: Rc<T>, size: u64) -> Result {
    socket.socket().set(SOL_SOCKET, NAME, positive(size, i32::MAX)?)
}

pub(crate) fn keep_alive_enabled(tcp: Rc<TcpSocket>) -> Result<bool> {
    tcp.socket().get(SOL_SOCKET, SO_KEEPALIVE).map(|value| value != 0)
}

pub(crate) fn set_keep_alive_enabled(tcp: Rc<TcpSocket>, is_enabled: bool) -> Result {
    tcp.socket().set(SOL_SOCKET, SO_KEEPALIVE, is_enabled.into())
}

pub(crate) fn keep_alive_time<const NAME: i32>(tcp: Rc<TcpSocket>) -> Result<u64> {
    tcp.socket().get(SOL_TCP, NAME).map(|seconds| u64::from(seconds) * SECOND)
}

pub(crate) fn set_keep_alive_time<const NAME: i32>(tcp: Rc<TcpSocket>, nanos: u64) -> Result {
    tcp.socket().set(SOL_TCP, NAME, positive(nanos.div_ceil(SECOND), MAX_SECONDS)?)
}

pub(crate) fn keep_alive_count(tcp: Rc<TcpSocket>) -> Result<u32> {
    tcp.socket().get(SOL_TCP, TCP_KEEPCNT)
}

pub(crate) fn set_keep_alive_count(tcp: Rc<TcpSocket>, count: u32) -> Result {
    tcp.socket().set(SOL_TCP, TCP_KEEPCNT, positive(count.into(), MAX_PROBES)?)
}
