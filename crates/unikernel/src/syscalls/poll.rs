//! Waiting for descriptors.

use thinwall_abi::consts::{POLLERR, POLLHUP, POLLIN, POLLNVAL, POLLOUT};
use thinwall_abi::layout::PollFd;
use thinwall_abi::{Errno, args};
use zerocopy::FromBytes;

use super::{Call, Descriptors, File, Result, Side};
use crate::machine::clock;
use crate::{net, streams, time};

pub(super) fn ppoll(Call { memory, fds }: Call<'_>, args: args::ppoll) -> Result {
    let timeout = memory.optional(args.timeout)?;
    let timeout = timeout.map(|it| time::duration(it).ok_or(Errno::EINVAL)).transpose()?;
    let count = u32::try_from(args.nfds).or(Err(Errno::EINVAL))? as usize;
    let bytes = memory.structure(Side::Copied, args.fds.address(), count * size_of::<PollFd>())?;
    let entries = <[PollFd]>::mut_from_bytes(bytes).or(Err(Errno::EFAULT))?;

    let deadline = timeout.map(|timeout| clock::now().saturating_add(timeout));
    let ready = net::wait(deadline, || Some(scan(fds, entries)).filter(|count| *count > 0));
    if let Some(deadline) = deadline {
        let left = time::timespec(deadline.saturating_sub(clock::now()));
        memory.store(Side::Copied, args.timeout.address(), &left)?;
    }
    Ok(ready.unwrap_or(0))
}

/// Fills in what has happened, and counts the entries that have any event.
fn scan(fds: &mut Descriptors, entries: &mut [PollFd]) -> usize {
    // Asking the supervisor halts the processor, and the interrupt of a socket could come meanwhile.
    // So the sockets are looked at afterwards.
    let mut of_streams = [0; 3];
    for entry in entries.iter().filter(|entry| (0..3).contains(&{ entry.fd })) {
        if let Ok(&mut File::Stream(stream)) = fds.get(entry.fd).map(|it| &mut it.file) {
            of_streams[stream] |= entry.events;
        }
    }
    let of_streams = streams::poll(of_streams);
    for entry in &mut *entries {
        let happened = match fds.get(entry.fd).map(|it| &it.file) {
            Ok(File::Stream(stream)) => of_streams[*stream].into(),
            Ok(File::Node(_)) => POLLIN | POLLOUT,
            Ok(File::Socket(socket)) => socket.events(),
            Err(_) if entry.fd < 0 => 0,
            Err(_) => POLLNVAL,
        };
        entry.revents =
            (happened & (i32::from(entry.events) | POLLERR | POLLHUP | POLLNVAL)) as i16;
    }
    entries.iter().filter(|entry| entry.revents != 0).count()
}
