//! The socket between a host and the process that it has started for a guest.

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{BorrowedFd, OwnedFd};

use rustix::io::retry_on_intr;
use rustix::net::{
    self, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags,
};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

/// The most bytes in one packet. A longer message takes several.
const LONGEST: usize = 32 << 10;

/// One end of the `SOCK_SEQPACKET` socket, which carries serialised messages and descriptors.
pub(super) struct Channel(pub(super) OwnedFd);

/// What the subprocess tells the host.
#[derive(Serialize, Deserialize)]
pub(super) enum Reply {
    Started,
    Failed(String),
    Trapped { cause: String, code: Option<u8>, signal: i32, backtrace: Vec<String> },
}

impl Channel {
    /// Makes the socket, and returns the host's end and the subprocess's.
    pub(super) fn pair() -> io::Result<(Self, OwnedFd)> {
        let (ours, theirs) = thinwall_os::seqpacket_pair()?;
        Ok((Self(ours), theirs))
    }

    pub(super) fn send_fd(&self, fd: BorrowedFd<'_>) -> io::Result<()> {
        let (mut space, fds) = ([MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))], [fd]);
        let mut control = SendAncillaryBuffer::new(&mut space);
        control.push(SendAncillaryMessage::ScmRights(&fds));
        retry_on_intr(|| {
            net::sendmsg(&self.0, &[IoSlice::new(b"d")], &mut control, SendFlags::NOSIGNAL)
        })?;
        Ok(())
    }

    pub(super) fn receive_fd(&self) -> io::Result<OwnedFd> {
        let (mut space, mut byte) =
            ([MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))], [0]);
        let mut control = RecvAncillaryBuffer::new(&mut space);
        retry_on_intr(|| {
            net::recvmsg(
                &self.0,
                &mut [IoSliceMut::new(&mut byte)],
                &mut control,
                RecvFlags::CMSG_CLOEXEC,
            )
        })?;
        let received = control.drain().find_map(|message| match message {
            RecvAncillaryMessage::ScmRights(mut fds) => fds.next(),
            _ => None,
        });
        received.ok_or_else(|| io::Error::other("a descriptor did not arrive"))
    }

    /// Sends a message's length, and then its bytes. They go through the socket because a memfd
    /// would count against `ulimit -f`.
    pub(super) fn send(&self, message: &impl Serialize) -> io::Result<()> {
        let bytes = postcard::to_allocvec(message).map_err(io::Error::other)?;
        for packet in [&bytes.len().to_ne_bytes()[..]].into_iter().chain(bytes.chunks(LONGEST)) {
            retry_on_intr(|| net::send(&self.0, packet, SendFlags::NOSIGNAL))?;
        }
        Ok(())
    }

    pub(super) fn receive<T: DeserializeOwned>(&self) -> io::Result<T> {
        self.receive_with(RecvFlags::empty())
    }

    /// The reply that has arrived already, if one has.
    pub(super) fn try_receive(&self) -> Option<Reply> {
        self.receive_with(RecvFlags::DONTWAIT).ok()
    }

    fn receive_with<T: DeserializeOwned>(&self, flags: RecvFlags) -> io::Result<T> {
        let receive = |packet: &mut [u8]| {
            let (len, _) = retry_on_intr(|| net::recv(&self.0, &mut *packet, flags))?;
            if len == packet.len() { Ok(()) } else { Err(io::Error::other("a message is cut off")) }
        };
        let mut len = [0; _];
        receive(&mut len)?;
        let mut bytes = vec![0; usize::from_ne_bytes(len)];
        bytes.chunks_mut(LONGEST).try_for_each(receive)?;
        postcard::from_bytes(&bytes).map_err(io::Error::other)
    }
}
