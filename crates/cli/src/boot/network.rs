//! The options that give a machine a network.

use std::net::{IpAddr, Ipv4Addr, SocketAddr, SocketAddrV4, ToSocketAddrs};

use anyhow::{Context, Result, ensure};
use ipnet::Ipv4Net;
use thinwall::abi::boot::channel::Protocol;
use thinwall::abi::boot::{Network, SUPERVISED_ADDRESS, SUPERVISED_GATEWAY, Subnet};
use thinwall::layers::Endpoints;

use super::usernet;

#[derive(clap::Args)]
#[group(id = "network")]
pub(super) struct Options {
    /// Give the guest a socket that listens here, such as 127.0.0.1:8080, as descriptor 3 and up
    #[arg(long, value_name = "ADDR")]
    tcplisten: Vec<String>,

    /// Let the guest make sockets for these addresses and no others, such as localhost:8080 or 10.0.0.0/8:443
    #[arg(long, value_name = "HOSTNAME|CIDR[:PORT]")]
    net: Vec<Endpoints>,

    /// With --output, give the machine this address, such as 10.0.2.15/24 [default: ask a DHCP server]
    #[arg(long, value_name = "ADDR/PREFIX", requires = "output", conflicts_with = "accel", value_parser = address)]
    address: Option<Ipv4Net>,

    /// The router that goes with --address
    #[arg(long, value_name = "ADDR", requires = "address")]
    gateway: Option<Ipv4Addr>,
}

/// The names that the guest can look up, with each of their addresses.
type Hosts = Vec<(String, IpAddr)>;

impl Options {
    pub(super) fn makes_sockets(&self) -> bool {
        !self.net.is_empty()
    }

    /// Looks names up, and checks that the listeners can be had.
    pub(super) fn resolve(&self, is_supervised: bool) -> Result<(Option<Network>, Hosts)> {
        let (address, gateway) = match is_supervised {
            true => (Some(SUPERVISED_ADDRESS), Some(SUPERVISED_GATEWAY)),
            false => (self.static_address()?, self.gateway),
        };
        let (mut network, mut hosts) =
            (Network { address, gateway, ..Network::default() }, Vec::new());
        for text in &self.tcplisten {
            let listener = listener(text, &network, is_supervised);
            network.listeners.push(listener.with_context(|| format!("cannot listen on {text}"))?);
        }
        for endpoints in &self.net {
            let ((ranges, name), before) = (endpoints.look_up()?, network.allowed.len());
            for (ip, prefix, ports) in ranges {
                let IpAddr::V4(address) = ip else { continue };
                network.allowed.push((Subnet { address, prefix }, ports));
                hosts.extend(name.map(|name| (name.into(), ip)));
            }
            ensure!(network.allowed.len() > before, "cannot allow {endpoints}: {NO_IPV6}");
        }
        let is_used = self.makes_sockets() || !network.listeners.is_empty();
        Ok((is_used.then_some(network), hosts))
    }

    fn static_address(&self) -> Result<Option<Subnet>> {
        if let Some((net, gateway)) = self.address.zip(self.gateway) {
            ensure!(net.contains(&gateway), "the gateway {gateway} is not in the network {net}");
        }
        Ok(self.address.map(|net| Subnet { address: net.addr(), prefix: net.prefix_len() }))
    }
}

fn address(text: &str) -> Result<Ipv4Net> {
    let is_a_hosts = |net: &Ipv4Net| {
        let ip = net.addr();
        let is_special =
            ip.is_unspecified() || ip.is_broadcast() || ip.is_multicast() || ip.is_loopback();
        !is_special && (ip != net.broadcast() || net.prefix_len() > 30)
    };
    text.parse()
        .ok()
        .filter(is_a_hosts)
        .context("expected a host's address and a prefix, such as 10.0.2.15/24")
}

const NO_IPV6: &str = "the unikernel has no IPv6; give an IPv4 address";

fn listener(text: &str, network: &Network, is_supervised: bool) -> Result<SocketAddrV4> {
    let only_v4 =
        |address| if let SocketAddr::V4(address) = address { Some(address) } else { None };
    let address = text.to_socket_addrs()?.find_map(only_v4).context(NO_IPV6)?;
    ensure!(
        address.port() == 0 || network.listeners.iter().all(|it| it.port() != address.port()),
        "another listener has that port, and the machine has only one address"
    );
    if is_supervised {
        usernet::try_bind(Protocol::Tcp, address)?;
    } else {
        ensure!(
            address.port() != 0 && !address.ip().is_loopback(),
            "with --output that is an address of the machine's own; give one such as 0.0.0.0:80"
        );
    }
    Ok(address)
}
