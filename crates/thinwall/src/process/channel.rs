//! The socket between a host and the process that it has started for a guest.

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{BorrowedFd, OwnedFd};

use rustix::io::retry_on_intr;
use rustix::net::{
    self, AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, SocketFlags, SocketType,
};

use crate::Trap;

/// The most bytes in one message. A longer report is cut.
const LONGEST: usize = 32 << 10;

pub(super) struct Channel(pub(super) OwnedFd);

/// What the process tells the host.
pub(super) enum Report {
    Started,
    Failed(String),
    Trapped(Trap),
}

impl Channel {
    /// The host's end, and the other.
    pub(super) fn pair() -> io::Result<(Self, OwnedFd)> {
        let (ours, theirs) = net::socketpair(
            AddressFamily::UNIX,
            SocketType::SEQPACKET,
            SocketFlags::CLOEXEC,
            None,
        )?;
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

    /// Sends the length, and then the bytes. A file in memory would count against `ulimit -f`.
    pub(super) fn send_bytes(&self, bytes: &[u8]) -> io::Result<()> {
        for message in [&bytes.len().to_ne_bytes()[..]].into_iter().chain(bytes.chunks(LONGEST)) {
            retry_on_intr(|| net::send(&self.0, message, SendFlags::NOSIGNAL))?;
        }
        Ok(())
    }

    pub(super) fn receive_bytes(&self) -> io::Result<Vec<u8>> {
        let receive = |message: &mut [u8]| {
            let (len, _) = retry_on_intr(|| net::recv(&self.0, &mut *message, RecvFlags::empty()))?;
            if len == message.len() {
                Ok(())
            } else {
                Err(io::Error::other("a message is cut off"))
            }
        };
        let mut len = [0; _];
        receive(&mut len)?;
        let mut bytes = vec![0; usize::from_ne_bytes(len)];
        bytes.chunks_mut(LONGEST).try_for_each(receive).map(|()| bytes)
    }

    /// If the host has gone, there is nobody to tell.
    pub(super) fn send(&self, report: &Report) {
        let text = match report {
            Report::Started => "S".to_owned(),
            Report::Failed(reason) => format!("F{reason}"),
            Report::Trapped(trap) => {
                let code = trap.code().map(|code| (code as u8).to_string()).unwrap_or_default();
                let frames: String = trap.backtrace().map(|frame| format!("\0{frame}")).collect();
                format!("T{code}\0{trap}{frames}")
            }
        };
        let text = &text[..text.floor_char_boundary(LONGEST)];
        let _ = retry_on_intr(|| net::send(&self.0, text.as_bytes(), SendFlags::NOSIGNAL));
    }

    pub(super) fn receive(&self, waits: bool) -> Option<Report> {
        let flags = if waits { RecvFlags::empty() } else { RecvFlags::DONTWAIT };
        let mut bytes = vec![0; LONGEST];
        let (len, _) = retry_on_intr(|| net::recv(&self.0, &mut bytes[..], flags)).ok()?;
        match str::from_utf8(&bytes[..len]).ok()?.split_at_checked(1)? {
            ("S", _) => Some(Report::Started),
            ("F", reason) => Some(Report::Failed(reason.into())),
            (_, trap) => {
                let mut parts = trap.split('\0');
                let code = parts.next()?.parse().ok().and_then(wasmtime::Trap::from_u8);
                let cause = parts.next()?.into();
                Some(Report::Trapped(Trap::from_parts(
                    cause,
                    code,
                    parts.map(Into::into).collect(),
                )))
            }
        }
    }
}
