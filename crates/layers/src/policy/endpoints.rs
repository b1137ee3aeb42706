//! Ranges of addresses and ports.

use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::ops::RangeInclusive;
use std::str::FromStr;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use crate::Error;

const ALL_PORTS: RangeInclusive<u16> = 0..=u16::MAX;

/// Addresses and ports, parsed from `CIDR[:PORT]`.
///
/// Examples are `127.0.0.1`, `10.0.0.0/8:443`, `0.0.0.0/0:8000-8099`, `::1` and
/// `[fd00::/8]:53`. An IPv4 address is the same when it is mapped into IPv6.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Endpoints(pub(super) Range);

/// The contents of [`Endpoints`]: a network in CIDR form, and a range of ports.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Range {
    address: IpAddr,
    prefix: u8,
    pub(super) ports: RangeInclusive<u16>,
}

impl Range {
    /// Makes a range. An IPv4 network that is mapped into IPv6 is stored as IPv4.
    fn new(network: IpNet, ports: RangeInclusive<u16>) -> Self {
        let (address, prefix) = match (network.addr().to_canonical(), network) {
            (mapped @ IpAddr::V4(_), IpNet::V6(net)) if net.prefix_len() >= 96 => {
                (mapped, net.prefix_len() - 96)
            }
            _ => (network.addr(), network.prefix_len()),
        };
        Self { address, prefix, ports }
    }

    pub(super) fn has_all_ports(&self) -> bool {
        self.ports == ALL_PORTS
    }

    pub(super) fn contains(&self, address: SocketAddr) -> bool {
        self.ports.contains(&address.port())
            && IpNet::new(self.address, self.prefix)
                .is_ok_and(|it| it.contains(&address.ip().to_canonical()))
    }
}

impl From<IpAddr> for Endpoints {
    fn from(address: IpAddr) -> Self {
        Self(Range::new(address.into(), ALL_PORTS))
    }
}

impl From<SocketAddr> for Endpoints {
    fn from(address: SocketAddr) -> Self {
        Self(Range::new(address.ip().into(), address.port()..=address.port()))
    }
}

impl FromStr for Endpoints {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let network = |text: &str| {
            let bare = text.strip_prefix('[').map_or(Some(text.into()), |rest| {
                rest.split_once(']').map(|(inside, after)| [inside, after].concat())
            })?;
            bare.parse().ok().or_else(|| bare.parse::<IpAddr>().ok().map(IpNet::from))
        };
        let with_ports = || {
            let (addresses, ports) = text.trim().rsplit_once(':')?;
            // `::1:80` is an address, so a port needs brackets or a prefix before it.
            let is_clear = !addresses.contains(':') || addresses.contains([']', '/']);
            let (first, last) = ports.split_once('-').unwrap_or((ports, ports));
            let ports = first.parse().ok()?..=last.parse().ok()?;
            (is_clear && !ports.is_empty()).then(|| Some(Range::new(network(addresses)?, ports)))?
        };
        let range = with_ports().or_else(|| Some(Range::new(network(text.trim())?, ALL_PORTS)));
        range.map(Self).ok_or_else(|| {
            Error::new(format_args!(
                "{text:?} is not an address in numbers with an optional prefix and ports, \
                 such as 127.0.0.1, 10.0.0.0/8:443 or [::1]:8000-8099"
            ))
        })
    }
}

impl fmt::Display for Endpoints {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Range { address, prefix, ports } = &self.0;
        let is_single = *prefix == IpNet::from(*address).prefix_len();
        let network = if is_single { address.to_string() } else { format!("{address}/{prefix}") };
        match (address.is_ipv6(), self.0.has_all_ports()) {
            (_, true) => return f.write_str(&network),
            (true, _) => write!(f, "[{network}]:{}", ports.start())?,
            (false, _) => write!(f, "{network}:{}", ports.start())?,
        }
        if ports.start() == ports.end() { Ok(()) } else { write!(f, "-{}", ports.end()) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_spelling_means_what_it_says() {
        let cases = [
            ("127.0.0.1", "127.0.0.1", "127.0.0.1:9", "127.0.0.2:9"),
            (" 10.1.2.3/8:443", "10.1.2.3/8:443", "[::ffff:10.9.9.9]:443", "10.9.9.9:80"),
            ("0.0.0.0/0:80-81", "0.0.0.0/0:80-81", "192.0.2.1:81", "[::1]:81"),
            ("::1:80", "::1:80", "[::1:80]:1", "[::1]:80"),
            ("[::1]:80", "[::1]:80", "[::1]:80", "[::1]:81"),
            ("[::1]", "::1", "[::1]:80", "127.0.0.1:80"),
            ("fd00::/8:53", "[fd00::/8]:53", "[fd12::1]:53", "[fe80::1]:53"),
            ("[fd00::]/8:53", "[fd00::/8]:53", "[fd12::1]:53", "[fd12::1]:54"),
            ("::ffff:10.0.0.0/104", "10.0.0.0/8", "10.0.0.1:1", "11.0.0.1:1"),
        ];
        for (text, shown, inside, outside) in cases {
            let endpoints: Endpoints = text.parse().unwrap();
            assert_eq!(endpoints.to_string(), shown);
            assert_eq!(shown.parse::<Endpoints>().unwrap(), endpoints);
            assert!(endpoints.0.contains(inside.parse().unwrap()), "{text}");
            assert!(!endpoints.0.contains(outside.parse().unwrap()), "{text}");
        }
        for text in ["", "localhost:80", "10.0.0.0/33", "10.0.0.1:65536", "10.0.0.1:9-8", ":80"] {
            assert!(text.parse::<Endpoints>().is_err(), "{text}");
        }
    }
}
