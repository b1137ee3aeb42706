//! Stays beside a machine: answers the kernel's requests, and keeps the guest's time.
//!
//! The kernel is not trusted. A guest that had broken out of WebAssembly could send anything.

use std::io::{Read, Write};
use std::net::SocketAddrV4;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::sync::mpsc::{self, Sender};
use std::thread;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result, anyhow, bail};
use rustix::io::Errno;
use rustix::process::Pid;
use thinwall::abi::boot::Network;
use thinwall::abi::boot::channel::{self, Ending, HEADER, MAX_PART, Protocol, Reply, Request};

use super::qemu::Machine;
use super::streams;
use super::usernet::{self, Usernet};

/// How long a machine may take to start its guest.
const BOOT_PATIENCE: Duration = Duration::from_secs(300);

/// How much is kept of what the kernel and QEMU say.
const MAX_LOG: u64 = 16 << 10;

const GARBLED: &str = "the kernel has sent a message that makes no sense";

enum Event {
    Started,
    Ended(Ending),
    /// Nothing more will come from the kernel, for this reason if it is not done.
    Closed(Result<()>),
    /// QEMU has gone, and left this log.
    Gone(String),
}

/// Returns how the guest has ended, or `None` if it has timed out. QEMU is gone by then.
pub(super) fn supervise(
    machine: Machine,
    network: Option<Network>,
    timeout: Option<Duration>,
) -> Result<Option<Ending>> {
    let Machine { mut process, channel, monitor, mut log } = machine;
    let ((events, arrived), qemu) = (mpsc::channel(), Pid::from_child(&process.0));
    let for_log = events.clone();
    thread::Builder::new().spawn(move || {
        let mut text = Vec::new();
        let _ = log.by_ref().take(MAX_LOG).read_to_end(&mut text);
        let _ = std::io::copy(&mut log, &mut std::io::sink());
        for_log.send(Event::Gone(String::from_utf8_lossy(&text).into()))
    })?;
    // Nobody waits for this thread, which may be blocked on a standard stream.
    thread::Builder::new().spawn(move || {
        let usernet = network.map(|network| Usernet::new(monitor, qemu).map(|it| (network, it)));
        let served = usernet.transpose().and_then(|network| {
            Server { channel, network, events: &events, watched: None, unnamed: Vec::new() }.serve()
        });
        events.send(Event::Closed(served))
    })?;

    let (mut deadline, mut has_started) = (Instant::now().checked_add(BOOT_PATIENCE), false);
    let (mut ending, mut failure) = (None, None);
    loop {
        let left =
            deadline.map_or(Duration::MAX, |it| it.saturating_duration_since(Instant::now()));
        match arrived.recv_timeout(left) {
            Ok(Event::Started) if has_started => {}
            Ok(Event::Started) => {
                (deadline, has_started) =
                    (timeout.and_then(|it| Instant::now().checked_add(it)), true);
            }
            Ok(Event::Ended(ended)) => ending = Some(ended),
            Ok(Event::Closed(_) | Event::Gone(_)) if ending.is_some() => return Ok(ending),
            Ok(Event::Closed(result)) => {
                // If QEMU is on its way out, its log has the better reason.
                (deadline, failure) =
                    (Instant::now().checked_add(Duration::from_secs(2)), result.err());
            }
            Ok(Event::Gone(log)) => bail!(explain(&log, &process.0.wait()?.to_string())),
            Err(_) if has_started && failure.is_none() => return Ok(None),
            Err(_) => {
                return Err(
                    failure.unwrap_or_else(|| anyhow!("the machine has not started in 5 minutes"))
                );
            }
        }
    }
}

/// Why a machine has gone before its guest ended.
fn explain(log: &str, status: &str) -> String {
    let printable =
        |text: &str| text.trim().replace(|it: char| it.is_control() && it != '\n', "\u{fffd}");
    match log.split_once("thinwall: ") {
        Some((_, from_kernel)) => printable(from_kernel),
        None if log.contains("guest memory") => format!("{}; lower --memory", printable(log)),
        None => format!("QEMU has ended before the guest ({status})\n{}", printable(log))
            .trim_end()
            .into(),
    }
}

struct Server<'a> {
    channel: UnixStream,
    network: Option<(Network, Usernet)>,
    events: &'a Sender<Event>,
    /// The events of the standard streams that the kernel waits for.
    watched: Option<[i16; 3]>,
    /// The listeners that were given with port 0, with the ports that they have got.
    unnamed: Vec<SocketAddrV4>,
}

impl Server<'_> {
    fn serve(&mut self) -> Result<()> {
        loop {
            if let Some(events) = self.watched
                && streams::poll(events, Some(self.channel.as_fd()))? != [0; 3]
            {
                self.watched = None;
                self.channel.write_all(&channel::encode(&Reply::Wake, &[]))?;
            }
            let mut header = [0; HEADER];
            self.channel.read_exact(&mut header)?;
            let mut message = header.to_vec();
            message.resize(channel::length(&header).context(GARBLED)?, 0);
            self.channel.read_exact(&mut message[HEADER..])?;
            let (request, data) = channel::decode(&message).context(GARBLED)?;

            let mut input = Vec::new();
            let done = |()| Reply::Done(0);
            let reply = match request {
                Request::Start => self.tell(Event::Started),
                Request::Read { len, offset } => {
                    streams::read(len, offset).map(|it| input = it).map(done)
                }
                Request::Write { stream } => streams::write(stream, data).map(Reply::Done),
                Request::Seek { stream, offset, whence } => {
                    streams::seek(stream, offset, whence).map(Reply::Done)
                }
                Request::Sync { stream } => streams::sync(stream).map(done),
                Request::Describe { stream } => streams::describe(stream).map(Reply::Described),
                Request::Poll { events } => streams::poll(events, None)
                    .inspect(|happened| self.watched = (*happened == [0; 3]).then_some(events))
                    .map(Reply::Polled),
                Request::Time => {
                    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
                    Ok(Reply::Done(now.as_nanos().try_into()?))
                }
                Request::Bind { protocol, address, forwards } => {
                    self.bind(protocol, address, forwards)?
                }
                Request::Unbind { protocol, address } => {
                    let (_, usernet) = self.network.as_mut().context(GARBLED)?;
                    Ok(usernet.stop_forwarding(protocol, address).map(done)?)
                }
                Request::SlowPeers => {
                    let (_, usernet) = self.network.as_mut().context(GARBLED)?;
                    input.extend(
                        usernet
                            .slow_peers()?
                            .into_iter()
                            .take(MAX_PART / 2)
                            .flat_map(u16::to_le_bytes),
                    );
                    Ok(Reply::Done(0))
                }
                Request::End(ending) => self.tell(Event::Ended(ending)),
                Request::PowerOff => {
                    return self.network.iter_mut().try_for_each(|(_, it)| it.drain());
                }
            };
            let reply = reply.unwrap_or_else(|errno| Reply::Failed(errno.raw_os_error()));
            self.channel.write_all(&channel::encode(&reply, &input))?;
        }
    }

    fn tell(&self, event: Event) -> Result<Reply, Errno> {
        self.events.send(event).map(|()| Reply::Done(0)).or(Err(Errno::PIPE))
    }

    fn bind(
        &mut self,
        protocol: Protocol,
        address: SocketAddrV4,
        forwards: bool,
    ) -> Result<Result<Reply, Errno>> {
        let (grants, usernet) = self.network.as_mut().context(GARBLED)?;
        let given =
            grants.listeners.iter().position(|it| (Protocol::Tcp, *it) == (protocol, address));
        if given.is_none() && !grants.allows(address) && (forwards || address.port() != 0) {
            return Ok(Err(Errno::ACCESS));
        }
        let bound = match usernet::try_bind(protocol, address) {
            Ok(bound) => bound,
            Err(errno) => return Ok(Err(errno)),
        };
        if let Some(given) = given.filter(|_| address.port() == 0) {
            grants.listeners[given] = bound;
            self.unnamed.push(bound);
        }
        if forwards && !usernet.forward(protocol, bound)? {
            return Ok(Err(Errno::ADDRINUSE));
        } else if forwards && self.unnamed.pop_if(|it| *it == bound).is_some() {
            crate::report(format_args!("listening on {bound}"));
        }
        Ok(Ok(Reply::Done(bound.port().into())))
    }
}
