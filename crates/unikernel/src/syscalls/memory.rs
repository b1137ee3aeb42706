//! The one way from a pointer to bytes. Each is checked against its memory, and fails with `EFAULT`.

use alloc::vec;
use alloc::vec::Vec;
use core::ffi::CStr;

use thinwall_abi::Errno;
use thinwall_abi::args::{Copied, InPlace};
use thinwall_abi::layout::Iovec;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::Result;

const PATH_MAX: usize = 4096;
const MAX_IOVECS: usize = 1024;

/// The most that is gathered or scattered at once, which is more than any datagram has.
const BATCH: usize = 64 << 10;

/// Which memory a pointer is for; see [`thinwall_abi::GUEST_MODULE`].
#[derive(Clone, Copy)]
pub(crate) enum Side {
    /// That of paths and of structs that the call reads, which is the WASI module's.
    Copied,
    /// That of data, which may be the guest's.
    InPlace,
}

/// The memories of a call.
pub(crate) trait Memories {
    fn all(&mut self, side: Side) -> &mut [u8];
}

impl dyn Memories + '_ {
    pub(super) fn bytes(&mut self, side: Side, address: u32, len: usize) -> Result<&mut [u8]> {
        let rest = self.all(side).get_mut(address as usize..);
        rest.and_then(|rest| rest.get_mut(..len)).ok_or(Errno::EFAULT)
    }

    pub(super) fn data(&mut self, buffer: InPlace<[u8]>, len: u32) -> Result<&mut [u8]> {
        self.bytes(Side::InPlace, buffer.address(), len as usize)
    }

    /// The bytes of a struct, for which address 0 is null.
    pub(super) fn structure(&mut self, side: Side, address: u32, len: usize) -> Result<&mut [u8]> {
        if address == 0 && len > 0 { Err(Errno::EFAULT) } else { self.bytes(side, address, len) }
    }

    pub(super) fn load<T: FromBytes>(&mut self, address: u32) -> Result<T> {
        let bytes = self.structure(Side::Copied, address, size_of::<T>())?;
        T::read_from_bytes(bytes).or(Err(Errno::EFAULT))
    }

    pub(super) fn optional<T: FromBytes>(&mut self, pointer: Copied<T>) -> Result<Option<T>> {
        (pointer.address() != 0).then(|| self.load(pointer.address())).transpose()
    }

    pub(super) fn store(
        &mut self,
        side: Side,
        address: u32,
        value: &(impl IntoBytes + Immutable + ?Sized),
    ) -> Result {
        self.structure(side, address, size_of_val(value))?.copy_from_slice(value.as_bytes());
        Ok(0)
    }

    pub(super) fn put<T: IntoBytes + Immutable>(&mut self, place: InPlace<T>, value: &T) -> Result {
        self.store(Side::InPlace, place.address(), value)
    }

    pub(super) fn path(&mut self, path: Copied<CStr>) -> Result<Vec<u8>> {
        let rest = self.all(Side::Copied).get(path.address() as usize..);
        let rest = rest.filter(|_| path.address() != 0).ok_or(Errno::EFAULT)?;
        match CStr::from_bytes_until_nul(&rest[..rest.len().min(PATH_MAX)]) {
            Ok(path) => Ok(path.to_bytes().into()),
            Err(_) if rest.len() < PATH_MAX => Err(Errno::EFAULT),
            Err(_) => Err(Errno::ENAMETOOLONG),
        }
    }

    /// Copies an array of iovecs, and checks each.
    pub(super) fn iovecs(&mut self, address: u32, count: usize) -> Result<Iovecs> {
        if count > MAX_IOVECS {
            return Err(Errno::EINVAL);
        }
        let bytes = self.bytes(Side::InPlace, address, count * size_of::<Iovec>())?;
        let all = <[Iovec]>::ref_from_bytes(bytes).or(Err(Errno::EFAULT))?.iter().rev();
        let all = all.map(|it| (it.iov_base, it.iov_len as usize)).filter(|(_, len)| *len > 0);
        let all = Vec::from_iter(all);
        all.iter()
            .try_for_each(|&(address, len)| self.bytes(Side::InPlace, address, len).map(drop))?;
        Ok(Iovecs(all))
    }
}

/// The address and the length of each buffer that is left, with the next one last.
pub(super) struct Iovecs(Vec<(u32, usize)>);

impl Iovecs {
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    fn batch(&self) -> Vec<u8> {
        vec![0; self.0.iter().map(|(_, len)| len).sum::<usize>().min(BATCH)]
    }

    /// Has `copy` exchange each piece of `batch` with the buffer that it stands for, and moves on.
    fn consume(
        &mut self,
        memory: &mut dyn Memories,
        mut batch: &mut [u8],
        copy: fn(&mut [u8], &mut [u8]),
    ) -> Result<()> {
        while let Some((address, left)) = self.0.pop_if(|_| !batch.is_empty()) {
            let piece = batch.split_off_mut(..left.min(batch.len())).expect("it is within");
            copy(piece, memory.bytes(Side::InPlace, address, piece.len())?);
            if piece.len() < left {
                self.0.push((address + piece.len() as u32, left - piece.len()));
            }
        }
        Ok(())
    }

    /// Gives `write` the buffers in batches, with how much it has taken so far, until it takes less.
    pub(super) fn gather(
        mut self,
        memory: &mut dyn Memories,
        mut write: impl FnMut(&[u8], usize) -> Result,
    ) -> Result {
        let mut done = 0;
        loop {
            let mut batch = self.batch();
            self.consume(memory, &mut batch, |piece, buffer| piece.copy_from_slice(buffer))?;
            match write(&batch, done) {
                Ok(len) if len == batch.len() && !self.is_empty() => done += len,
                Ok(len) => return Ok(done + len),
                Err(errno) => return if done == 0 { Err(errno) } else { Ok(done) },
            }
        }
    }

    /// Has `read` fill a batch, given how much it has read so far. If it `repeats`, that goes on until
    /// it fills less.
    pub(super) fn scatter(
        mut self,
        memory: &mut dyn Memories,
        repeats: bool,
        mut read: impl FnMut(&mut [u8], usize) -> Result,
    ) -> Result {
        let mut done = 0;
        loop {
            let mut batch = self.batch();
            let len = match read(&mut batch, done) {
                Err(_) if done > 0 => 0,
                len => len?,
            };
            self.consume(memory, &mut batch[..len], |piece, buffer| buffer.copy_from_slice(piece))?;
            done += len;
            if !repeats || len < batch.len() || self.is_empty() {
                return Ok(done);
            }
        }
    }
}
