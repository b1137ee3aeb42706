//! What a frame holds, as far as its way to a socket depends on that.

use core::net::{Ipv4Addr, SocketAddrV4};

use smoltcp::wire::{
    ArpPacket, EthernetFrame, EthernetProtocol, Icmpv4Message, Icmpv4Packet, IpProtocol,
    Ipv4Packet, TcpPacket, TcpSeqNumber,
};
use thinwall_abi::Errno;

use super::tcp::Ends;

pub(super) enum Contents {
    Segment {
        ends: Ends,
        sequence: TcpSeqNumber,
        opens: bool,
    },
    /// A router cannot deliver a segment that the machine has sent.
    Unreachable(Ends, Errno),
    /// A message of ARP for this address.
    Arp(Ipv4Addr),
    Other,
}

impl Contents {
    /// `None` for a frame that smoltcp must not get. It would answer a segment in fragments with a
    /// reset, and panic when it renews a lease from a server without an address.
    pub(super) fn of(frame: &[u8]) -> Option<Self> {
        let frame = EthernetFrame::new_checked(frame).ok()?;
        if frame.ethertype() == EthernetProtocol::Arp {
            let target = *ArpPacket::new_checked(frame.payload())
                .ok()?
                .target_protocol_addr()
                .first_chunk()?;
            return Some(Self::Arp(Ipv4Addr::from_octets(target)));
        }
        let packet = Ipv4Packet::new_checked(frame.payload()).ok();
        let packet = packet.filter(|it| !it.src_addr().is_unspecified())?;
        match packet.next_header() {
            IpProtocol::Tcp if packet.more_frags() || packet.frag_offset() != 0 => None,
            IpProtocol::Tcp => {
                let segment = TcpPacket::new_checked(packet.payload()).ok()?;
                let [peer, local] = addresses(&packet, &segment);
                let (sequence, opens) = (segment.seq_number(), segment.syn() && !segment.ack());
                Some(Self::Segment { ends: Ends { local, peer }, sequence, opens })
            }
            IpProtocol::Icmp => Self::unreachable(packet.payload()).or(Some(Self::Other)),
            _ => Some(Self::Other),
        }
    }

    fn unreachable(message: &[u8]) -> Option<Self> {
        let message = Icmpv4Packet::new_checked(message).ok().filter(|it| it.verify_checksum())?;
        let error = match (message.msg_type(), message.msg_code()) {
            (Icmpv4Message::DstUnreachable, 0) => Errno::ENETUNREACH,
            (Icmpv4Message::DstUnreachable, 3) => Errno::ECONNREFUSED,
            (Icmpv4Message::DstUnreachable, _) => Errno::EHOSTUNREACH,
            _ => return None,
        };
        // It quotes only the start of the packet. smoltcp's own have a header of 20 bytes.
        let (header, ports) = message.data().get(..24)?.split_at(20);
        let packet = Some(Ipv4Packet::new_unchecked(header))
            .filter(|it| it.next_header() == IpProtocol::Tcp)?;
        let [local, peer] = addresses(&packet, &TcpPacket::new_unchecked(ports));
        Some(Self::Unreachable(Ends { local, peer }, error))
    }
}

/// The sender and the receiver.
fn addresses(packet: &Ipv4Packet<&[u8]>, segment: &TcpPacket<&[u8]>) -> [SocketAddrV4; 2] {
    [
        SocketAddrV4::new(packet.src_addr(), segment.src_port()),
        SocketAddrV4::new(packet.dst_addr(), segment.dst_port()),
    ]
}
