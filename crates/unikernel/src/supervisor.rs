//! The kernel's end of the [`channel`] to `thinwall boot`, if that has stayed beside the machine.

use alloc::vec::Vec;

use embedded_io::{BufRead, ReadReady};
use thinwall_abi::Errno;
use thinwall_abi::boot::channel::{self, Reply, Request};
use virtio_drivers::device::console::VirtIOConsole;
use virtio_drivers::transport::DeviceType;

use crate::machine::virtio::{Bus, Memory, Transport};
use crate::machine::{Global, clock};

struct Supervisor {
    console: VirtIOConsole<Memory, Transport>,
    /// What has arrived of the next messages.
    received: Vec<u8>,
    /// The events that no stream had at the last poll, until the supervisor says otherwise.
    quiet: Option<[i16; 3]>,
}

static SUPERVISOR: Global<Option<Supervisor>> = Global::new(None);

const BROKEN: &str = "the channel to the supervisor is broken";

impl Supervisor {
    /// The next reply and its data, if all of it has arrived.
    fn receive(&mut self) -> Option<(Reply, Vec<u8>)> {
        self.console.ack_interrupt().expect(BROKEN);
        while self.console.read_ready().expect(BROKEN) {
            let bytes = self.console.fill_buf().expect(BROKEN);
            let len = bytes.len();
            self.received.extend_from_slice(bytes);
            self.console.consume(len - 1);
            // Only this gives the device its buffer back.
            self.console.recv(true).expect(BROKEN);
        }
        loop {
            let len = channel::length(self.received.first_chunk()?).expect(BROKEN);
            let (reply, data) = channel::decode(self.received.get(..len)?).expect(BROKEN);
            let data = data.to_vec();
            self.received.drain(..len);
            match reply {
                Reply::Wake => self.quiet = None,
                reply => return Some((reply, data)),
            }
        }
    }
}

pub(crate) fn connect(bus: &mut Bus) -> Option<()> {
    let console = VirtIOConsole::new(bus.take(DeviceType::Console)?).ok()?;
    SUPERVISOR.with(|it| *it = Some(Supervisor { console, received: Vec::new(), quiet: None }));
    Some(())
}

pub(crate) fn is_present() -> bool {
    SUPERVISOR.with(|it| it.is_some())
}

fn with<R>(f: impl FnOnce(&mut Supervisor) -> R) -> R {
    SUPERVISOR.with(|it| f(it.as_mut().expect("there is a supervisor")))
}

/// Sends a request with its data, and waits for the reply and its data.
pub(crate) fn exchange(request: &Request, data: &[u8]) -> Result<(Reply, Vec<u8>), Errno> {
    with(|it| it.console.send_bytes(&channel::encode(request, data))).expect(BROKEN);
    match clock::wait(None, || with(Supervisor::receive)).expect("there is no deadline") {
        (Reply::Failed(number), _) => Err(Errno::new(number).unwrap_or(Errno::EIO)),
        reply => Ok(reply),
    }
}

/// Makes a request whose result is a number.
pub(crate) fn ask(request: &Request, data: &[u8]) -> Result<u64, Errno> {
    match exchange(request, data)? {
        (Reply::Done(number), _) => Ok(number),
        _ => Err(Errno::EIO),
    }
}

/// Which of these events each standard stream has. If none has any, an interrupt comes when one has.
pub(crate) fn poll(events: [i16; 3]) -> [i16; 3] {
    loop {
        // Between requests, nothing but a wake can come.
        if with(|it| it.receive().is_none() && it.quiet.replace(events) == Some(events)) {
            return [0; 3];
        }
        let Ok((Reply::Polled(happened), _)) = exchange(&Request::Poll { events }, &[]) else {
            panic!("{BROKEN}")
        };
        if happened != [0; 3] {
            with(|it| it.quiet = None);
            return happened;
        }
    }
}
