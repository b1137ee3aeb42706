//! Ranges of addresses and ports.

use std::fmt;
use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::ops::RangeInclusive;
use std::str::FromStr;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use crate::Error;

/// An address, the length of its prefix, and ports.
type NetworkPorts = (IpAddr, u8, RangeInclusive<u16>);

pub(super) const ALL_PORTS: RangeInclusive<u16> = 0..=u16::MAX;

/// Addresses and ports, parsed from `CIDR[:PORT]` or `HOSTNAME[:PORT]`.
///
/// Examples are `127.0.0.1`, `10.0.0.0/8:443`, `0.0.0.0/0:8000-8099`, `::1`,
/// `[fd00::/8]:53` and `localhost:8080`. An IPv4 address is the same when it is mapped into IPv6.
/// A name is looked up when it is added to a policy.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Endpoints(Kind);

#[derive(Clone, Debug, PartialEq, Eq)]
enum Kind {
    Numbers(Range),
    Name(String, RangeInclusive<u16>),
}

/// A network in CIDR form, and a range of ports.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Range {
    pub(super) address: IpAddr,
    prefix: u8,
    pub(super) ports: RangeInclusive<u16>,
}

impl Range {
    /// Makes a range. An IPv4 network that is mapped into IPv6 is stored as IPv4.
    pub(super) fn new(network: IpNet, ports: RangeInclusive<u16>) -> Self {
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

impl Endpoints {
    /// The host's name, unless they are given in numbers.
    pub(super) fn name(&self) -> Option<&str> {
        if let Kind::Name(name, _) = &self.0 { Some(name) } else { None }
    }

    /// The networks and ports, for which a name is looked up, and that name.
    #[doc(hidden)]
    pub fn look_up(&self) -> Result<(Vec<NetworkPorts>, Option<&str>), Error> {
        let ranges = self.resolve()?.into_iter().map(|it| (it.address, it.prefix, it.ports));
        Ok((ranges.collect(), self.name()))
    }

    /// Refuses a name. A stored policy must mean the same wherever and whenever it is read.
    pub(super) fn in_numbers(self) -> Result<Range, Error> {
        match self.0 {
            Kind::Numbers(range) => Ok(range),
            Kind::Name(name, _) => Err(Error::new(format_args!(
                "{name:?} is not an address in numbers, as a policy file needs; `--net` takes names"
            ))),
        }
    }

    /// The addresses, for which a name is looked up.
    pub(super) fn resolve(&self) -> Result<Vec<Range>, Error> {
        let (name, ports) = match &self.0 {
            Kind::Numbers(range) => return Ok(vec![range.clone()]),
            Kind::Name(name, ports) => (name, ports),
        };
        let found = (&**name, 0).to_socket_addrs().map_err(|error| {
            Error::new(format_args!(
                "cannot find the host {name} ({error}); check it, or give its address"
            ))
        })?;
        Ok(found.map(|it| Range::new(it.ip().into(), ports.clone())).collect())
    }
}

/// Whether this is a host's name. The last label of one is no number, so a mistyped address is not.
fn is_name(text: &str) -> bool {
    let is_label = |label: &str| {
        (1..64).contains(&label.len())
            && label.bytes().all(|it| it.is_ascii_alphanumeric() || b"-_".contains(&it))
    };
    let last = text.rsplit('.').next().unwrap_or_default();
    text.len() < 254
        && text.split('.').all(is_label)
        && last.starts_with(|it: char| it.is_ascii_alphabetic())
}

impl From<Range> for Endpoints {
    fn from(range: Range) -> Self {
        Self(Kind::Numbers(range))
    }
}

impl From<IpAddr> for Endpoints {
    fn from(address: IpAddr) -> Self {
        Range::new(address.into(), ALL_PORTS).into()
    }
}

impl From<SocketAddr> for Endpoints {
    fn from(address: SocketAddr) -> Self {
        Range::new(address.ip().into(), address.port()..=address.port()).into()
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
        let parse = |text: &str, ports| match network(text) {
            Some(network) => Some(Kind::Numbers(Range::new(network, ports))),
            None => is_name(text).then(|| Kind::Name(text.to_ascii_lowercase(), ports)),
        };
        let with_ports = || {
            let (addresses, ports) = text.trim().rsplit_once(':')?;
            // `::1:80` is an address, so a port needs brackets or a prefix before it.
            let is_clear = !addresses.contains(':') || addresses.contains([']', '/']);
            let (first, last) = ports.split_once('-').unwrap_or((ports, ports));
            let ports = first.parse().ok()?..=last.parse().ok()?;
            (is_clear && !RangeInclusive::is_empty(&ports)).then(|| parse(addresses, ports))?
        };
        with_ports().or_else(|| parse(text.trim(), ALL_PORTS)).map(Self).ok_or_else(|| {
            Error::new(format_args!(
                "{text:?} is not a host's name, or an address with an optional prefix, and optional \
                 ports, such as localhost:8080, 10.0.0.0/8:443 or [::1]:8000-8099"
            ))
        })
    }
}

impl fmt::Display for Endpoints {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (network, ports) = match &self.0 {
            Kind::Name(name, ports) => (name.clone(), ports),
            Kind::Numbers(Range { address, prefix, ports }) => {
                let is_single = *prefix == IpNet::from(*address).prefix_len();
                (if is_single { address.to_string() } else { format!("{address}/{prefix}") }, ports)
            }
        };
        match (network.contains(':'), *ports == ALL_PORTS) {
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
            ("LocalHost:80", "localhost:80", "127.0.0.1:80", "127.0.0.1:81"),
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
            let has = |address: &str| {
                endpoints.resolve().unwrap().iter().any(|it| it.contains(address.parse().unwrap()))
            };
            assert_eq!([has(inside), has(outside)], [true, false], "{text}");
        }
        for text in [
            "",
            "a b",
            "http://a",
            "10.0.0.256",
            "10.0.0.0/33",
            "10.0.0.1:65536",
            "10.0.0.1:9-8",
            ":80",
        ] {
            assert!(text.parse::<Endpoints>().is_err(), "{text}");
        }
    }
}
