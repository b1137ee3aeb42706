//! `wasi:sockets/ip-name-lookup`.
//!
//! It knows addresses in numbers, `localhost`, and the names that the guest has been granted.
//! Looking up any other would send the guest's text to a server that it has not been granted.

use alloc::rc::Rc;
use alloc::vec::{self, Vec};
use core::cell::RefCell;
use core::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use super::Result;
use super::types::{ErrorCode, Network};
use crate::canon::lift::Text;
use crate::settings;

/// `resolve-address-stream`.
pub(crate) struct Addresses(RefCell<vec::IntoIter<IpAddr>>);

fn is_domain_name(name: &str) -> bool {
    let is_allowed =
        |byte: u8| !byte.is_ascii() || byte.is_ascii_alphanumeric() || b"-_.".contains(&byte);
    !name.is_empty() && name.bytes().all(is_allowed)
}

fn look_up(name: &str) -> Result<Vec<IpAddr>> {
    let bracketed = name.strip_prefix('[').and_then(|rest| rest.strip_suffix(']'));
    if let Ok(ip) = bracketed.map_or_else(|| name.parse(), |inside| inside.parse().map(IpAddr::V6))
    {
        return Ok([ip.to_canonical()].into());
    }
    let granted = Vec::from_iter(settings().addresses_of(name));
    if !is_domain_name(name) {
        Err(ErrorCode::InvalidArgument)
    } else if !granted.is_empty() {
        Ok(granted)
    } else if name.eq_ignore_ascii_case("localhost") {
        Ok([Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()].into())
    } else if settings().makes_sockets {
        Err(ErrorCode::NameUnresolvable)
    } else {
        Err(ErrorCode::PermanentResolverFailure)
    }
}

pub(crate) fn resolve_addresses(_: Network, name: Text) -> Result<Rc<Addresses>> {
    let addresses = look_up(name.get().map_err(|_| ErrorCode::InvalidArgument)?)?;
    Ok(Rc::new(Addresses(addresses.into_iter().into())))
}

pub(crate) fn next_address(addresses: Rc<Addresses>) -> Result<Option<IpAddr>> {
    Ok(addresses.0.borrow_mut().next())
}
