//! The messages between the unikernel and its supervisor, over a virtio console.
//!
//! The kernel sends a [`Request`] and waits for its [`Reply`]. So little is ever on its way, which
//! matters: QEMU drops a console's bytes if the socket behind it is full.
//!
//! A message is two lengths of 32 bits, a value as postcard encodes it, and raw data.

use alloc::string::String;
use alloc::vec::Vec;
use core::net::SocketAddrV4;

use serde::{Deserialize, Serialize};

/// The most bytes in a message's value, and in its data.
pub const MAX_PART: usize = 64 << 10;

/// The bytes of the two lengths.
pub const HEADER: usize = 8;

/// What the kernel asks of its supervisor. A `stream` is 0, 1 or 2.
#[derive(Debug, Serialize, Deserialize)]
#[expect(missing_docs, reason = "the fields are named as the syscalls' arguments")]
pub enum Request {
    /// The guest starts now, and so does its timeout.
    Start,
    /// Reads standard input. The reply has the data.
    Read { len: usize, offset: Option<u64> },
    /// Writes the message's data, and gives how much was taken.
    Write { stream: usize },
    /// `lseek`.
    Seek { stream: usize, offset: i64, whence: i32 },
    /// `fsync`.
    Sync { stream: usize },
    /// Gives [`Reply::Described`].
    Describe { stream: usize },
    /// Gives [`Reply::Polled`] at once. If no stream is ready, [`Reply::Wake`] follows when one is.
    Poll { events: [i16; 3] },
    /// Gives the nanoseconds since 1970.
    Time,
    /// Checks that the host can bind this address, and gives its port. If it `forwards`, what
    /// arrives there goes to the same port of the machine from now on.
    Bind { protocol: Protocol, address: SocketAddrV4, forwards: bool },
    /// Stops forwarding.
    Unbind { protocol: Protocol, address: SocketAddrV4 },
    /// The reply's data has the port of each peer that QEMU holds bytes for, in 16 bits.
    SlowPeers,
    /// The guest has ended. The kernel goes on to send what its sockets still hold.
    End(Ending),
    /// The machine has nothing more to send.
    PowerOff,
}

/// The supervisor's answer.
#[derive(Debug, Serialize, Deserialize)]
pub enum Reply {
    /// The request's result, or 0 if it has none.
    Done(u64),
    /// The number of an error.
    Failed(i32),
    /// What a stream is.
    Described(Stream),
    /// The events of each stream.
    Polled([i16; 3]),
    /// The last [`Request::Poll`] is out of date. This answers no request.
    Wake,
}

/// What a standard stream is on the host.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Stream {
    /// Its bits of `S_IFMT`.
    pub kind: i32,
    /// Its length, if it is a file.
    pub size: i64,
    /// Those of `F_GETFL`.
    pub flags: i32,
    /// Whether it is a terminal.
    pub is_terminal: bool,
    /// How much can be read without waiting, if it can tell.
    pub available: Option<usize>,
    /// Its capacity, if it is a pipe.
    pub pipe_size: Option<usize>,
}

/// A kind of socket.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[expect(missing_docs, reason = "the names say all")]
pub enum Protocol {
    Tcp,
    Udp,
}

/// How a guest has ended.
#[derive(Debug, Serialize, Deserialize)]
pub struct Ending {
    /// Its status, or its trap.
    pub outcome: Result<u8, Trap>,
    /// Whether it has been refused memory.
    pub lacked_memory: bool,
    /// Whether it has filled a mount.
    pub lacked_space: bool,
}

/// A fault that has ended a guest.
#[derive(Debug, Serialize, Deserialize)]
pub struct Trap {
    /// Its message.
    pub cause: String,
    /// Its number in Wasmtime, unless the kernel raised it.
    pub code: Option<u8>,
    /// From the inside out.
    pub backtrace: Vec<Frame>,
}

/// A function in a backtrace.
#[derive(Debug, Serialize, Deserialize)]
pub struct Frame {
    /// As the module has it.
    pub name: Option<String>,
    /// Its index in its module.
    pub function: u32,
    /// The offset within it, if it is the guest's own.
    pub offset: Option<usize>,
}

/// The bytes of a message.
pub fn encode(value: &impl Serialize, data: &[u8]) -> Vec<u8> {
    let value = postcard::to_allocvec(value).expect("it is plain data");
    let lengths = [value.len(), data.len()].map(|len| u32::try_from(len).unwrap_or(u32::MAX));
    [lengths.map(u32::to_le_bytes).as_flattened(), &value, data].concat()
}

/// The length of the whole message that has this header, unless that is too long.
pub fn length(header: &[u8; HEADER]) -> Option<usize> {
    let lengths = lengths(header);
    lengths.iter().all(|len| *len <= MAX_PART).then(|| HEADER + lengths[0] + lengths[1])
}

/// The value and the data of a whole message.
pub fn decode<'a, T: Deserialize<'a>>(message: &'a [u8]) -> Option<(T, &'a [u8])> {
    let (header, rest) = message.split_first_chunk()?;
    let (value, data) = rest.split_at_checked(lengths(header)[0])?;
    Some((postcard::from_bytes(value).ok()?, data))
}

fn lengths(header: &[u8; HEADER]) -> [usize; 2] {
    [0, 1].map(|at| u32::from_le_bytes(header.as_chunks().0[at]) as usize)
}
