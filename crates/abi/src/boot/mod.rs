//! What the unikernel and `thinwall boot` agree on.
//!
//! The [`Initrd`] has all that the kernel runs. If `thinwall boot` stays beside the machine as its
//! *supervisor*, the two also talk over a [`channel`].

pub mod channel;
mod initrd;

use alloc::string::String;
use alloc::vec::Vec;
use core::net::{Ipv4Addr, SocketAddrV4};
use core::ops::{Range, RangeInclusive};
use core::time::Duration;

pub use initrd::{Damage, Initrd};
use serde::{Deserialize, Serialize};

/// The machine's address in QEMU's own network, which a supervised machine uses. RFC 5737 keeps
/// these addresses out of real networks.
pub const SUPERVISED_ADDRESS: Subnet = Subnet { address: Ipv4Addr::new(192, 0, 2, 15), prefix: 24 };

/// The gateway of that network, which also stands for the host's 127.0.0.1.
pub const SUPERVISED_GATEWAY: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 2);

/// The addresses that are reserved for each linear memory, and those of the guard after it.
pub const MEMORY_GEOMETRY: (u64, u64) = (4 << 30, 32 << 20);

/// What a guest is given.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Manifest {
    /// The guest's name in messages.
    pub name: String,
    /// Whether a virtio console leads to a supervisor. If not, output goes to the serial port.
    pub is_supervised: bool,
    /// The settings of the WASI module, which the kernel does not read.
    pub settings: Vec<u8>,
    /// For a snapshot, the state of the WASI module.
    pub wasi_state: Option<Vec<u8>>,
    /// The bytes of stack for the guest's frames.
    pub max_stack: usize,
    /// When the kernel stops the guest.
    pub timeout: Option<Duration>,
    /// `None` if the guest can have no socket.
    pub network: Option<Network>,
    /// In the order of their descriptors.
    pub mounts: Vec<Mount>,
}

/// The machine's address, and what the guest may do on the network.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Network {
    /// Without one, the kernel asks a DHCP server.
    pub address: Option<Subnet>,
    /// The router that goes with `address`.
    pub gateway: Option<Ipv4Addr>,
    /// The listening sockets that the guest gets as its descriptors from 3 on.
    pub listeners: Vec<SocketAddrV4>,
    /// The addresses and ports that the guest may bind, connect or send to.
    pub allowed: Vec<(Subnet, RangeInclusive<u16>)>,
}

impl Network {
    /// Whether the guest may use this address.
    pub fn allows(&self, address: SocketAddrV4) -> bool {
        let mut allowed = self.allowed.iter();
        allowed.any(|(net, ports)| net.contains(*address.ip()) && ports.contains(&address.port()))
    }
}

/// An address, and how many of its bits name its network.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[expect(missing_docs, reason = "the struct's comment describes them")]
pub struct Subnet {
    pub address: Ipv4Addr,
    pub prefix: u8,
}

impl Subnet {
    /// Whether `other` is in the same network.
    pub fn contains(self, other: Ipv4Addr) -> bool {
        (self.address.to_bits() ^ other.to_bits()).leading_zeros() >= self.prefix.into()
    }
}

/// A directory that the guest starts with.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Mount {
    /// The mount that this one lies in, by its index, and the names that lead here from its root.
    pub within: Option<(usize, Vec<Vec<u8>>)>,
    /// How much the guest may add. `None` makes it read-only.
    pub quota: Option<Quota>,
    /// When its root was modified, in seconds.
    pub modified: i64,
    /// Its files, which are numbered from 1. The root has the number 0.
    pub entries: Vec<Entry>,
}

/// The limits of a mount that can be changed.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Quota {
    /// The lengths of all files that the guest has changed.
    pub bytes: u64,
    /// The names that the guest has made.
    pub entries: u64,
}

/// A name in a [`Mount`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    /// The number of its directory, which comes before it.
    pub parent: usize,
    /// Its name there.
    pub name: Vec<u8>,
    /// In seconds.
    pub modified: i64,
    /// What it names.
    pub kind: EntryKind,
}

/// What an [`Entry`] names.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum EntryKind {
    /// A directory.
    Directory,
    /// A file, with this part of [`Initrd::files`].
    File(Range<usize>),
    /// A symlink, with its target.
    Symlink(Vec<u8>),
    /// The same file as the earlier entry with this number.
    Link(usize),
    /// A device that works.
    Device(Device),
    /// A device or a FIFO with these bits of `S_IFMT`, which cannot be opened.
    Special(i32),
}

/// A device of `/dev`, with Linux's minor number.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[expect(missing_docs, reason = "the names are Linux's")]
pub enum Device {
    Null = 3,
    Zero = 5,
    Full = 7,
    Random = 8,
    Urandom = 9,
}
