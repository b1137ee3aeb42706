//! The addresses of Unix sockets, for a guest that has a root of its own.
//!
//! Linux takes an address only as a path, so it gets one that leads through procfs to a descriptor
//! of the resolver's. An abstract address is in no mount, and so is refused.

use std::ffi::CStr;
use std::mem::offset_of;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};
use std::sync::Arc;

use rustix::net::{self, SocketAddrUnix};
use thinwall_abi::consts::{AF_UNIX, AT_FDCWD};
use thinwall_abi::layout::Msghdr;
use thinwall_abi::{Errno, Kind, Syscall};

use crate::call::{ArgCopy, Call, LastStep, SyscallResult, Value};
use crate::fd::Charge;
use crate::fs::{Located, NewFile, Rules};
use crate::sys::{Buffer, errno};

const FAMILY: [u8; 2] = [AF_UNIX.to_le_bytes()[0], 0];

/// The size of a `struct sockaddr_un`.
const MAX_ADDRESS: usize = 110;

/// Kept with a socket that the guest has bound.
struct Bound {
    /// The path as the guest spelled it.
    path: Vec<u8>,
    /// Linux's name for the socket leads through this.
    _directory: (OwnedFd, Charge),
}

/// Whether [`carry_out`] has to see this syscall of a confined guest.
#[inline(always)]
pub(super) const fn covers(syscall: Syscall) -> bool {
    use Syscall::*;

    matches!(syscall, bind | listen | connect | sendto | sendmsg)
        || matches!(syscall, accept4 | getsockname | getpeername | recvfrom | recvmsg)
}

/// The path in an address, if that is a Unix one. It is empty for an abstract name, or none.
fn path_in(address: &[u8]) -> Option<&[u8]> {
    address.strip_prefix(&FAMILY)?.split(|byte| *byte == 0).next()
}

/// Carries out a call, with `run` once its address is one that Linux can use.
pub(super) fn carry_out(call: &mut Call<'_>, run: LastStep) -> SyscallResult {
    let given = call.args().find_map(|arg| match arg.value() {
        Value::Bytes(bytes) if arg.name() == "addr" => Some(bytes),
        Value::Message(message) if call.syscall == Syscall::sendmsg => Some(message.name),
        _ => None,
    });
    let path = given.filter(|it| it.len() <= MAX_ADDRESS).and_then(path_in).map(<[u8]>::to_vec);
    match (call.syscall, path) {
        (Syscall::listen, _) => {
            // A socket that passes credentials gets an abstract name by itself.
            let own = net::getsockname(call.descriptor(call.i32(0))?).map(SocketAddrUnix::try_from);
            match own {
                Ok(Ok(own)) if own.abstract_name().is_some() => Err(Errno::EACCES),
                _ => run(call),
            }
        }
        (Syscall::bind | Syscall::connect | Syscall::sendto | Syscall::sendmsg, None) => run(call),
        (_, Some(path)) if path.is_empty() => Err(Errno::EACCES),
        (Syscall::bind, Some(path)) => bind(call, path),
        (_, Some(path)) => reach(call, &path, run),
        (_, None) => report_address(call, run),
    }
}

fn bind(call: &mut Call<'_>, path: Vec<u8>) -> SyscallResult {
    let socket = call.descriptor(call.i32(0))?;
    let Located::Name(directory, name) = call.resolver().name(AT_FDCWD, &path)? else {
        return Err(Errno::EIO);
    };
    let charge = call.process.fds.charge()?;
    let bind = |directory: BorrowedFd<'_>, name: &CStr| {
        // With the process's id in it, the name also serves a peer that answers a datagram.
        let directory = directory.try_clone_to_owned().map_err(errno)?;
        let own = std::fs::canonicalize("/proc/self").map_err(errno)?;
        let real = format!("{}/fd/{}/", own.display(), directory.as_raw_fd());
        let address = SocketAddrUnix::new([real.as_bytes(), name.to_bytes()].concat());
        net::bind(&socket, &address.map_err(errno)?).map_err(errno).map(|()| directory)
    };
    match call.resolver().add_name(&directory, &name, NewFile::Other, bind) {
        Ok(directory) => socket.attach(Arc::new(Bound { path, _directory: (directory, charge) })),
        Err(Errno::EEXIST) => return Err(Errno::EADDRINUSE),
        Err(errno) => return Err(errno),
    }
    Ok(0)
}

/// Connects or sends to the socket at `path`, which has to be in a writable mount.
fn reach(call: &mut Call<'_>, path: &[u8], run: LastStep) -> SyscallResult {
    call.descriptor(call.i32(0))?;
    let peer = call.resolver().file(AT_FDCWD, path, Rules::FOLLOW)?;
    let is_socket = peer.kind()?.is_socket();
    let real = peer.host_path().filter(|_| is_socket).ok_or(Errno::ECONNREFUSED)?;
    if peer.site.read_only {
        return Err(Errno::EACCES);
    }
    // The layers go on seeing the guest's own address.
    let original = (*call.raw, call.copies, call.storage.header);
    let result = call.set_address(&[&FAMILY, real.as_bytes()].concat()).and_then(|()| run(call));
    (*call.raw, call.copies, call.storage.header) = original;
    result
}

/// Carries out a call that can return an address, and gives the guest its own name for that.
fn report_address(call: &mut Call<'_>, run: LastStep) -> SyscallResult {
    let sized = call.kinds.iter().position(|kind| matches!(kind, Kind::SizedOut(_)));
    let len_at = |call: &Call<'_>| match sized {
        Some(index) => {
            call.copy_at(index + 1).ok()??.first_chunk().copied().map(u32::from_le_bytes)
        }
        None => {
            let field =
                call.u32(1).checked_add(offset_of!(Msghdr, msg_namelen).try_into().ok()?)?;
            call.callers_memory().read_value(field).ok()
        }
    };
    let room = match sized {
        Some(index) => Buffer::new(call.u32(index), len_at(call).unwrap_or(0)),
        None if matches!(call.copies[1], ArgCopy::Buffers) => call.storage.header.name,
        None => Buffer::default(),
    };
    let result = run(call)?;
    let len = len_at(call).unwrap_or(0).min(room.len()) as usize;
    let mut address = [0; MAX_ADDRESS];
    if room.address() != 0
        && let Some(address) = address.get_mut(..len)
        && call.memory.read(room.address(), address).is_ok()
        && let Some(real) = path_in(address)
        && let Some(path) = guests_name(call, real).filter(|path| path.len() <= MAX_ADDRESS - 2)
    {
        let address = [&FAMILY, &path[..], b"\0"].concat();
        let len = u32::try_from(address.len()).unwrap_or(0);
        call.memory.write(room.address(), &address[..len.min(room.len()) as usize])?;
        match sized {
            Some(index) => call.supply(index + 1, &len.to_le_bytes()),
            None => call.callers_memory().write_field(
                call.u32(1),
                offset_of!(Msghdr, msg_namelen),
                len,
            )?,
        }
    }
    Ok(result)
}

/// The guest's path to a socket, for the name that Linux has for it.
fn guests_name(call: &Call<'_>, real: &[u8]) -> Option<Vec<u8>> {
    if let Some(bound) =
        call.attached::<Bound>(call.i32(0)).filter(|_| call.syscall == Syscall::getsockname)
    {
        return Some(bound.path.clone());
    }
    let host = match real.split(|byte| *byte == b'/').collect::<Vec<_>>()[..] {
        [b"", b"proc", process, b"fd", number, name] => {
            // The process that has bound it may have forked this one, and ended.
            let directory = [process, b"self"].into_iter().find_map(|process| {
                rustix::fs::readlink([b"/proc/", process, b"/fd/", number].concat(), Vec::new())
                    .ok()
            })?;
            [directory.as_bytes(), b"/", name].concat()
        }
        _ => real.to_vec(),
    };
    call.resolver().guest_path(&host)
}
