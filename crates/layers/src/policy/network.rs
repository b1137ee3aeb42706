//! A policy's rules on the network: finds the address that a call uses, and checks it.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use landlock::{
    AccessFs, AccessNet, NetPort, PathBeneath, PathFd, Ruleset, RulesetAttr, RulesetCreatedAttr,
};
use rustix::net::{SocketAddrAny, SocketAddrUnix, getsockname};
use serde::{Deserialize, Serialize};
use thinwall_kernel::abi::args;
use thinwall_kernel::abi::consts::*;
use thinwall_kernel::abi::layout::Cmsghdr;
use thinwall_kernel::{Call, Errno, Setup, Syscall, Value};
use zerocopy::FromBytes;

use super::endpoints::Range;

/// The calls that [`intent`] and [`is_unchecked`] look at.
pub(super) const CALLS: [Syscall; 7] = {
    use Syscall::*;
    [socket, bind, connect, listen, sendto, sendmsg, setsockopt]
};

const AF_UNSPEC: i32 = 0;
const TCP: i32 = 6;
const UDP: i32 = 17;

/// The rules on addresses and ports.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Network {
    /// The ranges that the guest may use. `None` allows whatever is not denied.
    pub(super) allowed: Option<Vec<Range>>,
    pub(super) denied: Vec<Range>,
    /// The names among `allowed`, with each of their addresses.
    pub(super) hosts: Vec<(String, IpAddr)>,
    /// Whether to allow the calls for which [`is_unchecked`] holds.
    pub(super) allows_unchecked: bool,
}

/// What a call would do on the network.
pub(super) enum Intent {
    Nothing,
    /// Bind, connect or send to this address.
    Use(SocketAddr),
    /// Listen on a socket that has this local address.
    Listen(SocketAddr),
    /// Reach a wildcard peer, which counts as this loopback address.
    Loopback(SocketAddr),
}

/// The socket address that a call passes in.
fn address<'a>(call: &'a Call<'_>) -> &'a [u8] {
    match call.arg("addr").or_else(|| call.arg("msg")).map(|arg| arg.value()) {
        Some(Value::Bytes(bytes)) => bytes,
        Some(Value::Message(message)) => message.name,
        _ => &[],
    }
}

fn family(address: &[u8]) -> Option<i32> {
    Some(u16::from_le_bytes(*address.first_chunk()?).into())
}

/// The `sun_path` that a call passes in, which starts with a NUL if it is abstract.
fn unix_address<'a>(call: &'a Call<'_>) -> Option<&'a [u8]> {
    Some(address(call)).filter(|it| family(it) == Some(AF_UNIX) && it.len() > 2).map(|it| &it[2..])
}

/// For `bind` and `listen`, whether the socket would be known by an abstract name. Linux chooses
/// such a name for a `bind` that gives none, and for a socket that passes credentials.
fn takes_abstract_name(call: &mut Call<'_>) -> bool {
    match call.syscall() {
        Syscall::bind => {
            family(address(call)) == Some(AF_UNIX)
                && unix_address(call).is_none_or(|path| path[0] == 0)
        }
        _ => local_address(call)
            .and_then(|it| SocketAddrUnix::try_from(it).ok())
            .is_some_and(|it| it.abstract_name().is_some()),
    }
}

fn local_address(call: &mut Call<'_>) -> Option<SocketAddrAny> {
    let number = call.int("fd")?.try_into().ok()?;
    getsockname(call.descriptor(number).ok()?).ok()
}

/// The IP address and port that a call passes in, or `None` if Linux would not take its socket
/// address for one either.
fn ip_address(call: &Call<'_>) -> Option<SocketAddr> {
    let bytes = address(call);
    let port = u16::from_be_bytes(*bytes.get(2..)?.first_chunk()?);
    let ip: IpAddr = match family(bytes)? {
        // `connect` with `AF_UNSPEC` disconnects. In other calls, an IPv4 socket takes that family
        // for `AF_INET`.
        AF_UNSPEC if call.syscall() == Syscall::connect => return None,
        AF_INET | AF_UNSPEC => <[u8; 4]>::into(*bytes[4..].first_chunk()?),
        AF_INET6 => <[u8; 16]>::into(*bytes.get(8..)?.first_chunk()?),
        _ => return None,
    };
    Some(SocketAddr::new(ip.to_canonical(), port))
}

/// Whether any control message could send a packet another way than to its address.
fn may_reroute(mut control: &[u8]) -> bool {
    const IPV6_PKTINFO: i32 = 50;
    const IPV6_HOPLIMIT: i32 = 52;

    while let Ok((header, _)) = Cmsghdr::read_from_prefix(control) {
        match (header.cmsg_level, header.cmsg_type) {
            (SOL_IP, IP_PKTINFO | IP_TOS | IP_TTL)
            | (SOL_IPV6, IPV6_PKTINFO | IPV6_HOPLIMIT | IPV6_TCLASS) => {}
            (SOL_IP | SOL_IPV6, _) => return true,
            _ => {}
        }
        let len =
            header.cmsg_len.clamp(size_of::<Cmsghdr>() as u64, u32::MAX.into()).next_multiple_of(8);
        control = usize::try_from(len).ok().and_then(|len| control.get(len..)).unwrap_or(&[]);
    }
    false
}

/// Whether a call uses the network in a way that rules on addresses cannot follow.
pub(super) fn is_unchecked(call: &mut Call<'_>) -> bool {
    if let Some(args::socket { domain, kind, protocol }) = call.view() {
        return match (domain, kind & 0xf, protocol) {
            (AF_INET | AF_INET6, SOCK_STREAM, 0 | TCP) => false,
            (AF_INET | AF_INET6, SOCK_DGRAM, 0 | UDP) => false,
            _ => domain != AF_UNIX,
        };
    } else if let Some(args::setsockopt { level, optname, .. }) = call.view() {
        // The second lets a guest choose the port that a `bind` to port 0 gets.
        return level == SOL_IP && matches!(optname.int(), IP_OPTIONS | IP_LOCAL_PORT_RANGE);
    }
    match call.syscall() {
        Syscall::bind | Syscall::listen => takes_abstract_name(call),
        Syscall::connect | Syscall::sendto | Syscall::sendmsg => {
            let message = call.arg("msg").map(|arg| arg.value());
            matches!(message, Some(Value::Message(message)) if may_reroute(message.control))
                || unix_address(call).is_some_and(|path| path[0] == 0)
        }
        _ => false,
    }
}

pub(super) fn intent(call: &mut Call<'_>) -> Intent {
    match call.syscall() {
        Syscall::bind | Syscall::connect | Syscall::sendto | Syscall::sendmsg => {}
        Syscall::listen => {
            let local = local_address(call).and_then(|it| it.try_into().ok());
            return local.map_or(Intent::Nothing, Intent::Listen);
        }
        _ => return Intent::Nothing,
    }
    match (ip_address(call), call.syscall()) {
        (None, _) => Intent::Nothing,
        // Port 0 lets Linux choose one, as sending would anyway. Listening on it is checked.
        (Some(local), Syscall::bind) if local.port() == 0 => Intent::Nothing,
        (Some(local), Syscall::bind) => Intent::Use(local),
        (Some(peer), _) if !peer.ip().is_unspecified() => Intent::Use(peer),
        (Some(SocketAddr::V4(peer)), _) => {
            Intent::Loopback((Ipv4Addr::LOCALHOST, peer.port()).into())
        }
        (Some(SocketAddr::V6(peer)), _) => {
            Intent::Loopback((Ipv6Addr::LOCALHOST, peer.port()).into())
        }
    }
}

/// Replaces the call's wildcard peer with `ip`, so that Linux gets the address that was checked.
///
/// Linux takes a wildcard peer to mean the socket's own address, which another thread can still
/// choose. It means loopback only if the socket has none.
fn aim_at(call: &mut Call<'_>, ip: IpAddr) -> Result<(), Errno> {
    let mut bytes = address(call).to_vec();
    // An IPv4 address within an IPv6 one is at its end.
    let end = if family(&bytes) == Some(AF_INET6) { 24 } else { 8 };
    match ip {
        IpAddr::V4(ip) => bytes[end - 4..end].copy_from_slice(&ip.octets()),
        IpAddr::V6(ip) => bytes[end - 16..end].copy_from_slice(&ip.octets()),
    }
    call.set_address(&bytes)
}

impl Network {
    pub(super) fn has_rules(&self) -> bool {
        self.allowed.is_some() || !self.denied.is_empty()
    }

    /// Whether the rules allow the call. If the policy `enforces` the answer, a wildcard peer is
    /// also replaced with the loopback address that was checked.
    pub(super) fn permits(&self, call: &mut Call<'_>, enforces: bool) -> Result<bool, Errno> {
        if !self.has_rules() {
            return Ok(true);
        } else if !self.allows_unchecked && is_unchecked(call) {
            return Ok(false);
        }
        let address = match intent(call) {
            Intent::Nothing => return Ok(true),
            Intent::Loopback(peer) if enforces => aim_at(call, peer.ip()).map(|()| peer)?,
            Intent::Use(address) | Intent::Listen(address) | Intent::Loopback(address) => address,
        };
        let has_it = |ranges: &[Range]| ranges.iter().any(|range| range.contains(address));
        Ok(!has_it(&self.denied) && self.allowed.as_deref().is_none_or(has_it))
    }

    /// Has Landlock hold native programs to the allowed TCP ports, where it can. Landlock knows
    /// nothing of addresses.
    pub(super) fn restrict_native_programs(&self, setup: &mut Setup<'_>) {
        let Some(allowed) = self.allowed.clone().filter(|it| !it.iter().any(Range::has_all_ports))
        else {
            return;
        };
        let restrict = move || -> Result<_, Box<dyn std::error::Error + Send + Sync>> {
            let both = AccessNet::BindTcp | AccessNet::ConnectTcp;
            // A ruleset that says nothing of moving files between directories forbids it.
            let rules = Ruleset::default().handle_access(both)?.handle_access(AccessFs::Refer)?;
            let mut rules = rules.create()?.add_rule(NetPort::new(0, AccessNet::BindTcp))?;
            for port in allowed.iter().flat_map(|range| range.ports.clone()) {
                rules = rules.add_rule(NetPort::new(port, both))?;
            }
            Ok(rules
                .add_rule(PathBeneath::new(PathFd::new("/")?, AccessFs::Refer))?
                .restrict_self()?)
        };
        setup.on_own_thread(move |_| restrict().map(drop).map_err(io::Error::other));
    }
}
