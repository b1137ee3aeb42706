//! Standard output and error that are kept in memory.
//!
//! A real pipe would need a second thread to empty it.

use std::mem;
use std::os::fd::{AsRawFd, BorrowedFd, RawFd};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, OnceLock};

use thinwall_abi::{Errno, Syscall};
use thinwall_os::lock;

use crate::fd::FdMap;
use crate::limits::{Limit, Meter};
use crate::sys::Buffer;
use crate::sys::MAX_RW_COUNT;
use crate::sys::guest_memory::GuestMemory;

/// A guest's captured streams, descriptors 1 and 2.
#[derive(Default)]
pub(crate) struct Captures {
    streams: [OnceLock<Capture>; 2],
    is_cut: AtomicBool,
}

/// One captured stream.
struct Capture {
    /// The host's descriptor that the guest's number maps to, until the guest closes or replaces
    /// it.
    stand_in: RawFd,
    bytes: Mutex<Vec<u8>>,
}

impl Captures {
    #[inline(always)]
    fn get(&self, fd: i32) -> Option<&OnceLock<Capture>> {
        self.streams.get(fd.wrapping_sub(1).cast_unsigned() as usize)
    }

    /// Begins to capture descriptor 1 or 2, which the caller maps to `stand_in`.
    pub(crate) fn start(&self, number: u16, stand_in: BorrowedFd<'_>) {
        let capture = || Capture { stand_in: stand_in.as_raw_fd(), bytes: Mutex::default() };
        self.get(number.into()).expect("only the output streams are captured").get_or_init(capture);
    }

    pub(crate) fn take(&self, number: u16) -> Vec<u8> {
        let capture = self.get(number.into()).and_then(OnceLock::get);
        capture.map(|capture| mem::take(&mut *lock(&capture.bytes))).unwrap_or_default()
    }

    /// Whether any output has been lost since this was last called.
    #[inline]
    pub(crate) fn take_cut(&self) -> bool {
        self.is_cut.load(Relaxed) && self.is_cut.swap(false, Relaxed)
    }

    /// Whether this call may have to go to [`write`](Self::write).
    #[inline(always)]
    pub(crate) fn may_want(&self, syscall: Syscall, fd: i32) -> bool {
        matches!(syscall, Syscall::write | Syscall::writev)
            && self.get(fd).is_some_and(|capture| capture.get().is_some())
    }

    /// Appends to the capture of `fd`. Returns `None` if that number has gone to another file.
    pub(crate) fn write(
        &self,
        fds: &FdMap,
        fd: i32,
        memory: &GuestMemory<'_>,
        buffers: Result<&[Buffer], Errno>,
    ) -> Option<Result<i64, Errno>> {
        let capture = self.get(fd)?.get()?;
        let is_connected = fds.pin(fd).ok()?.raw() == capture.stand_in;
        is_connected.then(|| self.append(capture, &fds.meter, memory, buffers?))
    }

    fn append(
        &self,
        capture: &Capture,
        meter: &Meter,
        memory: &GuestMemory<'_>,
        buffers: &[Buffer],
    ) -> Result<i64, Errno> {
        let mut bytes = lock(&capture.bytes);
        let start = bytes.len();
        let mut is_cut = false;
        let limit = meter.limits.output;
        let outcome = buffers.iter().filter(|buffer| !buffer.is_empty()).try_for_each(|buffer| {
            memory.identity(buffer.address().into(), buffer.len().into())?;
            let wanted = (buffer.len() as usize).min(MAX_RW_COUNT - (bytes.len() - start));
            let len = wanted.min(limit - bytes.len());
            // The output is also cut off if the host has no memory for it.
            let len = if is_cut || bytes.try_reserve(len).is_err() { 0 } else { len };
            is_cut |= len < wanted;
            memory.append(buffer.address(), len, &mut bytes)
        });
        if outcome.is_err() {
            bytes.truncate(start);
        } else if is_cut {
            self.is_cut.store(true, Relaxed);
            meter.hit(Limit::Output);
            // As when the reader of a pipe has gone.
            if bytes.len() == start {
                return Err(Errno::EPIPE);
            }
        }
        outcome.map(|()| ((bytes.len() - start) as u64).cast_signed())
    }
}
