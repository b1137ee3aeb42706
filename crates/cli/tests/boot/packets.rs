//! A machine whose whole network is the test, at the other end of a socket pair.

use std::net::Ipv4Addr;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;

use smoltcp::phy::ChecksumCapabilities;
use smoltcp::wire::*;

use crate::standalone::{MACHINE, SERVER};
use crate::*;

const OURS: (EthernetAddress, Ipv4Addr) =
    (EthernetAddress([2, 0, 0, 0, 0, 1]), Ipv4Addr::new(10, 0, 2, 2));
const ITS: (EthernetAddress, Ipv4Addr) =
    (EthernetAddress([2, 0, 0, 0, 0, 2]), Ipv4Addr::new(10, 0, 2, 15));

/// The other end of the machine's cable.
struct Wire(UnixStream);

fn frame(ethertype: EthernetProtocol, payload: &[u8]) -> Vec<u8> {
    [&ITS.0.0[..], &OURS.0.0, &u16::from(ethertype).to_be_bytes(), payload].concat()
}

/// Gives a frame the checksums that its contents should have, as far as it has room for them.
fn seal(frame: &mut [u8]) -> Option<()> {
    let mut packet =
        Ipv4Packet::new_checked(frame.get_mut(14..)?).ok().filter(|it| it.header_len() >= 20)?;
    packet.fill_checksum();
    let (from, to) = (packet.src_addr().into(), packet.dst_addr().into());
    match packet.next_header() {
        IpProtocol::Tcp => {
            TcpPacket::new_checked(packet.payload_mut()).ok()?.fill_checksum(&from, &to)
        }
        IpProtocol::Udp => {
            UdpPacket::new_checked(packet.payload_mut()).ok()?.fill_checksum(&from, &to)
        }
        _ => Icmpv4Packet::new_checked(packet.payload_mut()).ok()?.fill_checksum(),
    }
    Some(())
}

fn packet(next_header: IpProtocol, payload: &[u8]) -> Vec<u8> {
    let repr = Ipv4Repr {
        src_addr: OURS.1,
        dst_addr: ITS.1,
        next_header,
        payload_len: payload.len(),
        hop_limit: 64,
    };
    let mut bytes = [&[0; 20], payload].concat();
    repr.emit(&mut Ipv4Packet::new_unchecked(&mut bytes), &ChecksumCapabilities::ignored());
    let mut frame = frame(EthernetProtocol::Ipv4, &bytes);
    seal(&mut frame).map(|()| frame).unwrap()
}

const REQUEST: &[u8] = b"GET / HTTP/1.1\r\n\r\n";

const FIN: u8 = 1;
const SYN: u8 = 2;
const ACK: u8 = 16;

/// A segment for port 80, with options for its size, its window's scale and selective acknowledgements.
fn segment(port: u16, flags: u8, [sequence, acknowledged]: [i32; 2], data: &[u8]) -> Vec<u8> {
    let numbers = [sequence, acknowledged].map(i32::to_be_bytes).concat();
    let rest = [0x80, flags, 255, 255, 0, 0, 0, 0, 2, 4, 5, 180, 3, 3, 2, 4, 2, 1, 1, 1];
    packet(IpProtocol::Tcp, &[&port.to_be_bytes()[..], &[0, 80], &numbers, &rest, data].concat())
}

fn arp_request() -> Vec<u8> {
    let header = [0, 1, 8, 0, 6, 4, 0, 1];
    frame(
        EthernetProtocol::Arp,
        &[&header[..], &OURS.0.0, &OURS.1.octets(), &[0; 6], &ITS.1.octets()].concat(),
    )
}

impl Wire {
    /// QEMU's standard error has the serial port.
    fn boot(folder: &Folder, line: &str) -> (Self, Running) {
        folder.write_out(&format!("--address {}/24 {line}", ITS.1));
        let (ours, its) = UnixStream::pair().unwrap();
        let (machine, mac) =
            (MACHINE.replace("stdio", "file:/dev/stderr"), ITS.0.to_string().replace('-', ":"));
        let options = format!(
            "{machine} -cpu max -netdev socket,id=net,fd=0 -device virtio-net-device,netdev=net,mac={mac}"
        );
        let qemu =
            folder.program(QEMU).args(options.split_whitespace()).stdin(OwnedFd::from(its)).spawn();
        (Self(ours), Running(qemu.unwrap()))
    }

    fn send(&mut self, frame: &[u8]) {
        self.send_all(&[frame]);
    }

    fn send_all(&mut self, frames: &[&[u8]]) {
        let framed =
            frames.iter().map(|it| [&u32::try_from(it.len()).unwrap().to_be_bytes(), *it].concat());
        self.0.write_all(&Vec::from_iter(framed).concat()).unwrap();
    }

    /// Sends a frame again and again, until `find` takes something from one that comes back.
    fn ask<T>(&mut self, frame: &[u8], find: impl Fn(&Ipv4Packet<&[u8]>) -> Option<T>) -> T {
        let (mut found, mut len) = (None, [0; 4]);
        wait_until(|| {
            self.send(&arp_request());
            self.send(frame);
            let cable = |it| [rustix::event::PollFd::new(it, rustix::event::PollFlags::IN)];
            let moment = Duration::from_millis(200).try_into().unwrap();
            while found.is_none()
                && rustix::event::poll(&mut cable(&self.0), Some(&moment)).unwrap() > 0
            {
                (&self.0).read_exact(&mut len).expect("the machine has stopped");
                let mut reply = vec![0; u32::from_be_bytes(len) as usize];
                (&self.0).read_exact(&mut reply).unwrap();
                found = Ipv4Packet::new_checked(&reply[14..]).ok().and_then(|it| find(&it));
            }
            found.is_some()
        });
        found.unwrap()
    }

    /// Makes a connection, and returns the numbers for its next segment.
    fn open(&mut self, port: u16) -> [i32; 2] {
        self.ask(&segment(port, SYN, [0, 0], b""), |packet| {
            let reply = TcpPacket::new_checked(packet.payload()).ok()?;
            (reply.syn() && reply.dst_port() == port)
                .then(|| [1, reply.seq_number().0.wrapping_add(1)])
        })
    }
}

#[test]
fn damaged_packets_do_not_stop_a_server() {
    let Some(folder) = Folder::new() else { return };
    let (mut wire, _qemu) = Wire::boot(&folder, SERVER);
    let mut random = Random(13);
    for port in 1000..1200 {
        let numbers = wire.open(port);
        let valid = [
            arp_request(),
            packet(IpProtocol::Icmp, &[8, 0, 0, 0, 1, 2, 3, 4, 5]),
            packet(IpProtocol::Udp, &[0, 67, 0, 68, 0, 10, 0, 0, 1, 2]),
            segment(port + 1000, SYN, [7, 0], b""),
            segment(port, ACK, numbers, b""),
            segment(port, ACK, numbers, REQUEST),
            segment(
                port,
                ACK | FIN,
                numbers.map(|it| it.wrapping_add(random.pick(&[0, 0, 9, i32::MAX, i32::MIN]))),
                b"x",
            ),
        ];
        for _ in 0..100 {
            let mut frame = random.pick(&valid);
            for _ in 0..random.below(4) {
                let (at, any) = (12 + random.below(frame.len() - 12), random.bytes(1)[0]);
                frame[at] = random.pick(&[0, 1, 0x20, 0x80, 0xe0, 0xff, any, frame[at] ^ 1]);
            }
            match random.below(10) {
                0 => frame.truncate(1 + random.below(frame.len())),
                1 => frame.extend(random.bytes(1500)),
                _ => _ = seal(&mut frame),
            }
            wire.send(&frame);
        }
    }
    let numbers = wire.open(999);
    wire.ask(&segment(999, ACK, numbers, REQUEST), |packet| {
        let reply = TcpPacket::new_checked(packet.payload()).ok()?;
        (reply.dst_port() == 999 && reply.payload().ends_with(PAGE.as_bytes())).then_some(())
    });
}

#[test]
fn a_segment_from_half_way_round_the_numbers_does_not_stop_the_machine() {
    let Some(folder) = Folder::new() else { return };
    folder.write("idle.wat", module("", "(loop (br 0))"));
    let (mut wire, _qemu) = Wire::boot(&folder, "--tcplisten 0.0.0.0:80 idle.wat");
    for port in 1000..1010 {
        // Fill the window exactly, with a FIN at its end, and follow that up at once.
        let [mut sequence, acknowledged] = wire.open(port);
        let mut window = 2000;
        while window > 1000 {
            let full = segment(port, ACK, [sequence, acknowledged], &[0; 1000]);
            sequence += 1000;
            window = wire.ask(&full, |packet| {
                let reply = TcpPacket::new_checked(packet.payload()).ok()?;
                (reply.dst_port() == port && reply.ack_number().0 == sequence)
                    .then(|| reply.window_len())
            });
        }
        let last = segment(port, ACK | FIN, [sequence, acknowledged], &vec![0; window.into()]);
        let far = (sequence + i32::from(window) + 1).wrapping_add(i32::MAX);
        wire.send_all(&[&last, &segment(port, ACK, [far, acknowledged], &[0; 10])]);
    }
    wire.open(999);
}

#[test]
fn a_host_that_cannot_be_reached_is_an_error_at_once() {
    let Some(folder) = Folder::new() else { return };
    let printed = |mut qemu: Running| {
        assert_eq!(qemu.code(), Some(0));
        std::io::read_to_string(qemu.0.stderr.take().unwrap()).unwrap()
    };
    let line = "--net 10.9.9.9 scenarios.wasm send 10.9.9.9:80 1";
    let (_wire, qemu) = Wire::boot(&folder, line);
    assert!(printed(qemu).contains("Unreachable"));

    let (mut wire, qemu) = Wire::boot(&folder, &format!("--gateway {} {line}", OURS.1));
    let quoted = wire.ask(&arp_request(), |it| {
        (it.next_header() == IpProtocol::Tcp).then(|| it.as_ref()[..28].to_vec())
    });
    wire.send(&packet(IpProtocol::Icmp, &[&[3, 1, 0, 0, 0, 0, 0, 0], &quoted[..]].concat()));
    assert!(printed(qemu).contains("Unreachable"));
}
