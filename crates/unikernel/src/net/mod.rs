//! TCP and UDP over IPv4, on smoltcp and virtio-net.
//!
//! | Type | Is |
//! |---|---|
//! | [`Socket`] | What a descriptor holds: Linux's behaviour, and the guest's grants |
//! | [`Stack`] | All that an interrupt has to reach, so the network goes on while the guest computes |
//! | [`Connection`](tcp::Connection) | One of smoltcp's TCP sockets. It outlives its `Socket` until all is sent. |
//! | [`Nic`](nic::Nic) | The device |

mod addresses;
mod fins;
mod frame;
mod nic;
mod options;
mod socket;
mod stack;
mod tcp;
mod udp;

use core::time::Duration;

pub(crate) use fins::wait;
pub(crate) use socket::Socket;
use stack::{STACK, Stack};
use thinwall_abi::boot::Network;
use virtio_drivers::transport::DeviceType;

use crate::machine::clock;
use crate::machine::virtio::Bus;

type Result<T = ()> = core::result::Result<T, thinwall_abi::Errno>;

/// How long a DHCP server has to answer.
const DHCP_PATIENCE: Duration = Duration::from_secs(30);

/// Brings the network up, and waits for an address.
pub(crate) fn start(bus: &mut Bus, network: Network) -> core::result::Result<(), &'static str> {
    let nic = bus.take(DeviceType::Network).and_then(nic::Nic::new);
    let nic =
        nic.ok_or("the guest uses the network; give the machine a virtio-net device on MMIO")?;
    STACK.with(|stack| *stack = Some(Stack::new(nic, network)));
    service();
    clock::wait(Some(clock::now() + DHCP_PATIENCE), || Stack::with(|it| it.interface.ipv4_addr()))
        .map(drop)
        .ok_or("no DHCP server has answered in 30 s; give the machine an address with --address")
}

/// Handles the frames that have arrived and the timers that are due.
pub(crate) fn service() {
    STACK.with(|stack| stack.iter_mut().for_each(Stack::service));
}

/// Waits until the peers of closed sockets, or QEMU for them, have got all that the guest has sent them, or have
/// timed out.
pub(crate) fn drain() {
    let unsent = || STACK.with(|stack| stack.as_mut().map_or(0, Stack::unsent));
    wait(None, || (unsent() == 0).then_some(()));
}
