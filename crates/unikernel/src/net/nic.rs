//! The virtio-net device.
#![expect(unsafe_code, reason = "lends buffers to the device")]

use alloc::boxed::Box;
use alloc::vec;
use alloc::vec::Vec;

use smoltcp::phy::{self, DeviceCapabilities, Medium};
use smoltcp::time::Instant;
use virtio_drivers::device::net::VirtIONetRaw;

use crate::machine::virtio::{Memory, Transport};

/// The frames in each direction's queue.
pub(super) const QUEUE: usize = 256;

/// The longest Ethernet frame, without its checksum.
const FRAME: usize = 1514;

/// Room for that and virtio's header.
const BUFFER: usize = 1536;

pub(super) struct Nic {
    /// The frame that smoltcp is to process next.
    pub(super) pending: Option<Vec<u8>>,
    device: VirtIONetRaw<Memory, Transport, QUEUE>,
    /// The buffers that the device has, by their tokens. Nothing else touches them meanwhile.
    receiving: Vec<Option<Box<[u8]>>>,
    sending: Vec<Option<Box<[u8]>>>,
}

impl Nic {
    pub(super) fn new(transport: Transport) -> Option<Self> {
        let device = VirtIONetRaw::new(transport).ok()?;
        let [receiving, sending] = [(); 2].map(|()| vec![None; QUEUE]);
        let mut nic = Self { pending: None, device, receiving, sending };
        (0..QUEUE).for_each(|_| nic.lend(vec![0; BUFFER].into()));
        Some(nic)
    }

    pub(super) fn address(&self) -> [u8; 6] {
        self.device.mac_address()
    }

    /// Lets the device interrupt again. Call it before looking for frames.
    pub(super) fn acknowledge(&mut self) {
        self.device.ack_interrupt();
    }

    fn lend(&mut self, mut buffer: Box<[u8]>) {
        // SAFETY: the buffer stays in `receiving` until the device gives it back.
        let token = unsafe { self.device.receive_begin(&mut buffer) }.expect("the queue has room");
        self.receiving[usize::from(token)] = Some(buffer);
    }

    /// The next frame that has arrived. One that the device has garbled is empty.
    pub(super) fn next_frame(&mut self) -> Option<Vec<u8>> {
        let token = self.device.poll_receive()?;
        let mut buffer = self.receiving[usize::from(token)].take()?;
        // SAFETY: this is the buffer that has that token.
        let lengths = unsafe { self.device.receive_complete(token, &mut buffer) };
        let frame = lengths.ok().and_then(|(header, len)| buffer.get(header..header + len));
        let frame = frame.unwrap_or_default().to_vec();
        self.lend(buffer);
        Some(frame)
    }

    /// How many frames the device has yet to take.
    pub(super) fn unsent(&mut self) -> usize {
        self.can_send();
        self.sending.iter().flatten().count()
    }

    fn can_send(&mut self) -> bool {
        while let Some(token) = self.device.poll_transmit() {
            let buffer = self.sending[usize::from(token)].take().expect("the token is in use");
            // SAFETY: this is the buffer that has that token.
            unsafe { self.device.transmit_complete(token, &buffer) }.expect("it is the next");
        }
        self.device.can_send()
    }
}

pub(super) struct Received(Vec<u8>);

pub(super) struct Sender<'a>(&'a mut Nic);

impl phy::Device for Nic {
    type RxToken<'a> = Received;
    type TxToken<'a> = Sender<'a>;

    fn receive(&mut self, _: Instant) -> Option<(Received, Sender<'_>)> {
        Some((Received(self.pending.take()?), Sender(self)))
    }

    fn transmit(&mut self, _: Instant) -> Option<Sender<'_>> {
        self.can_send().then_some(Sender(self))
    }

    fn capabilities(&self) -> DeviceCapabilities {
        let mut capabilities = DeviceCapabilities::default();
        capabilities.medium = Medium::Ethernet;
        capabilities.max_transmission_unit = FRAME;
        capabilities
    }
}

impl phy::RxToken for Received {
    fn consume<R, F: FnOnce(&[u8]) -> R>(self, f: F) -> R {
        f(&self.0)
    }
}

impl phy::TxToken for Sender<'_> {
    fn consume<R, F: FnOnce(&mut [u8]) -> R>(self, len: usize, f: F) -> R {
        let mut buffer = vec![0; BUFFER];
        let header = self.0.device.fill_buffer_header(&mut buffer).expect("it has room");
        buffer.resize(header + len, 0);
        let mut buffer = buffer.into_boxed_slice();
        let result = f(&mut buffer[header..]);
        // An immediate reply is lost if the queue is full, as it could be on any wire.
        if self.0.can_send() {
            // SAFETY: the buffer stays in `sending` until the device gives it back.
            let token = unsafe { self.0.device.transmit_begin(&buffer) }.expect("it has room");
            self.0.sending[usize::from(token)] = Some(buffer);
        }
        result
    }
}
