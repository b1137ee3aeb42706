//! What the embedder has granted. `thinwall-wasi-layer` writes this format.
//!
//! It is the limit on descriptors, the number of listeners, whether sockets may be
//! made, and then four lists: arguments, variables, preopens and hosts. A list is its count,
//! its size in bytes, and its strings, each with a NUL. Numbers have 32 bits. A host is
//! a name, a space and one of its addresses.

use thinwall_abi::Errno;

use crate::Result;
use crate::sys::runtime;

pub(crate) struct Settings {
    pub(crate) max_descriptors: usize,
    pub(crate) listeners: usize,
    pub(crate) makes_sockets: bool,
    pub(crate) args: List,
    pub(crate) environment: List,
    pub(crate) preopens: List,
    pub(crate) hosts: List,
}

#[derive(Clone, Copy)]
pub(crate) struct List {
    pub(crate) count: usize,
    pub(crate) bytes: &'static [u8],
}

impl Settings {
    pub(crate) fn load() -> Result<Self> {
        Self::parse(&mut runtime::settings()?).ok_or(Errno::EINVAL)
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
    pub(crate) fn strings(self) -> impl Iterator<Item = &'static [u8]> {
        self.bytes.split(|byte| *byte == 0).take(self.count)
    }
}

fn number(rest: &mut &[u8]) -> Option<usize> {
    Some(usize::from_le_bytes(rest.split_off(..4)?.try_into().ok()?))
}
