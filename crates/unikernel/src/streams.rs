//! The standard streams, by their numbers.
//!
//! With a supervisor, each call is made on the host's own stream, so nothing is read ahead or left in
//! a buffer. Without one, input is empty and output goes to the serial port.

use thinwall_abi::Errno;
use thinwall_abi::boot::channel::{MAX_PART, Reply, Request, Stream};
use thinwall_abi::consts::S_IFIFO;

use crate::machine::serial;
use crate::supervisor;

pub(crate) fn read(stream: usize, into: &mut [u8], offset: Option<u64>) -> Result<usize, Errno> {
    if stream != 0 {
        return Err(Errno::EBADF);
    } else if !supervisor::is_present() {
        return Ok(0);
    }
    let request = Request::Read { len: into.len().min(MAX_PART), offset };
    let (_, data) = supervisor::exchange(&request, &[])?;
    into.get_mut(..data.len()).ok_or(Errno::EIO)?.copy_from_slice(&data);
    Ok(data.len())
}

pub(crate) fn write(stream: usize, bytes: &[u8]) -> Result<usize, Errno> {
    if stream == 0 {
        return Err(Errno::EBADF);
    } else if !supervisor::is_present() {
        serial::write(bytes);
        return Ok(bytes.len());
    }
    let mut done = 0;
    for chunk in bytes.chunks(MAX_PART) {
        match supervisor::ask(&Request::Write { stream }, chunk) {
            Ok(len) if len == chunk.len() as u64 => done += chunk.len(),
            Ok(len) => return Ok(done + len as usize),
            Err(errno) if done == 0 => return Err(errno),
            Err(_) => break,
        }
    }
    Ok(done)
}

pub(crate) fn seek(stream: usize, offset: i64, whence: i32) -> Result<u64, Errno> {
    match supervisor::is_present() {
        true => supervisor::ask(&Request::Seek { stream, offset, whence }, &[]),
        false => Err(Errno::ESPIPE),
    }
}

pub(crate) fn sync(stream: usize) -> Result<(), Errno> {
    match supervisor::is_present() {
        true => supervisor::ask(&Request::Sync { stream }, &[]).map(drop),
        false => Err(Errno::EINVAL),
    }
}

pub(crate) fn describe(stream: usize) -> Result<Stream, Errno> {
    if !supervisor::is_present() {
        return Ok(Stream { kind: S_IFIFO, available: Some(0), ..Stream::default() });
    }
    match supervisor::exchange(&Request::Describe { stream }, &[])? {
        (Reply::Described(stream), _) => Ok(stream),
        _ => Err(Errno::EIO),
    }
}

/// Which of these events each stream has.
pub(crate) fn poll(events: [i16; 3]) -> [i16; 3] {
    if events != [0; 3] && supervisor::is_present() { supervisor::poll(events) } else { events }
}
