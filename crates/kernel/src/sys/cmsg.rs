//! The control messages of `sendmsg` and `recvmsg`.
//!
//! Guest and host lay them out alike: a [`Cmsghdr`], then the data, padded to eight bytes.

use thinwall_abi::Errno;
use thinwall_abi::consts::{SCM_CREDENTIALS, SCM_RIGHTS, SOL_SOCKET};
use thinwall_abi::layout::Cmsghdr;
use zerocopy::{FromBytes, IntoBytes};

const HEADER: usize = size_of::<Cmsghdr>();

/// Carries the descriptor of the sending process, if the socket asked for it.
const SCM_PIDFD: i32 = 4;

/// Calls `visit` with the level, type and data of each message, stepping
/// exactly as Linux does.
fn walk(
    mut rest: &mut [u8],
    mut visit: impl FnMut(i32, i32, &mut [u8]) -> Result<(), Errno>,
) -> Result<(), Errno> {
    while let Ok((header, _)) = Cmsghdr::read_from_prefix(rest) {
        let len = usize::try_from(header.cmsg_len).map_err(|_| Errno::EINVAL)?;
        visit(
            header.cmsg_level,
            header.cmsg_type,
            rest.get_mut(HEADER..len).ok_or(Errno::EINVAL)?,
        )?;
        rest = rest.get_mut(len.next_multiple_of(8)..).unwrap_or_default();
    }
    Ok(())
}

/// Replaces each descriptor in a message's data with what `f` returns for it.
fn replace_each(
    data: &mut [u8],
    mut f: impl FnMut(i32) -> Result<i32, Errno>,
) -> Result<(), Errno> {
    for fd in data.as_chunks_mut().0 {
        *fd = f(i32::from_le_bytes(*fd))?.to_le_bytes();
    }
    Ok(())
}

/// Checks the messages that a guest sends, and translates their descriptors.
pub(crate) fn prepare(
    messages: &mut [u8],
    mut translate: impl FnMut(i32) -> Result<i32, Errno>,
) -> Result<(), Errno> {
    walk(messages, |level, kind, data| match (level, kind) {
        (SOL_SOCKET, SCM_RIGHTS) => replace_each(data, &mut translate),
        (SOL_SOCKET, SCM_CREDENTIALS) => Ok(()),
        (SOL_SOCKET, _) => Err(Errno::EINVAL),
        // The protocols that a guest can open sockets for take only plain data.
        _ => Ok(()),
    })
}

/// Visits each descriptor in the messages that Linux has delivered.
pub(crate) fn visit_descriptors(messages: &mut [u8], mut visit: impl FnMut(&mut i32)) {
    let walked = walk(messages, |level, kind, data| match (level, kind) {
        (SOL_SOCKET, SCM_RIGHTS | SCM_PIDFD) => replace_each(data, |mut fd| {
            // In place of a pidfd, Linux may report an error.
            if fd >= 0 {
                visit(&mut fd);
            }
            Ok(fd)
        }),
        _ => Ok(()),
    });
    debug_assert!(walked.is_ok(), "Linux writes whole headers");
}

/// Cuts the messages off after `keep` descriptors, as Linux does when no more numbers are free.
/// Returns the length of what remains.
pub(crate) fn keep_descriptors(messages: &mut [u8], mut keep: usize) -> usize {
    let mut start = 0;
    while let Some(message) = messages.get_mut(start..)
        && let Ok((header, _)) = Cmsghdr::read_from_prefix(message)
    {
        let len = usize::try_from(header.cmsg_len).unwrap_or(HEADER).max(HEADER);
        if let (SOL_SOCKET, SCM_RIGHTS | SCM_PIDFD) = (header.cmsg_level, header.cmsg_type) {
            let count = (len - HEADER) / 4;
            if count > keep {
                let len = HEADER + 4 * keep;
                message[..HEADER]
                    .copy_from_slice(Cmsghdr { cmsg_len: len as u64, ..header }.as_bytes());
                return if keep == 0 { start } else { start + len };
            }
            keep -= count;
        }
        start += len.next_multiple_of(8);
    }
    messages.len()
}
