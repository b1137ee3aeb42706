//! What the embedder has granted. `thinwall-wasi-layer` writes this format.
//!
//! It is the limit on descriptors, the number of listeners, whether sockets may be
//! made, and then four lists: arguments, variables, preopens and hosts. A list is its count,
//! its size in bytes, and its strings, each with a NUL. Numbers have 32 bits. A host is
//! a name, a space and one of its addresses.

use core::net::IpAddr;

use thinwall_abi::Errno;

use crate::Result;
use crate::sys::runtime;

#[derive(Clone, Copy)]
pub struct Settings {
    pub max_descriptors: usize,
    pub listeners: usize,
    pub makes_sockets: bool,
    pub args: List,
    pub environment: List,
    pub preopens: List,
    hosts: List,
}

#[derive(Clone, Copy)]
pub struct List {
    pub count: usize,
    pub bytes: &'static [u8],
}

impl Settings {
    pub fn load() -> Result<Self> {
        Self::parse(&mut runtime::settings()?).ok_or(Errno::EINVAL)
    }

    /// The descriptor of the mount with this number. The streams and the listeners come first.
    pub fn preopen_descriptor(&self, mount: usize) -> Option<i32> {
        (mount < self.preopens.count).then(|| (3 + self.listeners + mount).try_into().ok())?
    }

    /// The addresses of a name, if it has been granted.
    pub fn addresses_of(&self, name: &str) -> impl Iterator<Item = IpAddr> {
        self.hosts.strings().filter_map(move |line| {
            let (granted, address) = str::from_utf8(line).ok()?.split_once(' ')?;
            address.parse().ok().filter(|_| granted.eq_ignore_ascii_case(name))
        })
    }

    fn parse(rest: &mut &'static [u8]) -> Option<Self> {
        Some(Self {
            max_descriptors: number(rest)?,
            listeners: number(rest)?,
            makes_sockets: number(rest)? != 0,
            args: List::parse(rest)?,
            environment: List::parse(rest)?,
            preopens: List::parse(rest)?,
            hosts: List::parse(rest)?,
        })
    }
}

impl List {
    fn parse(rest: &mut &'static [u8]) -> Option<Self> {
        let (count, size) = (number(rest)?, number(rest)?);
        Some(Self { count, bytes: rest.split_off(..size)? })
    }

    /// Without their NULs.
    pub fn strings(self) -> impl Iterator<Item = &'static [u8]> {
        self.bytes.split(|byte| *byte == 0).take(self.count)
    }
}

fn number(rest: &mut &[u8]) -> Option<usize> {
    Some(usize::from_le_bytes(rest.split_off(..4)?.try_into().ok()?))
}
