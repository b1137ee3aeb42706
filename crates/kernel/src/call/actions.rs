//! What a layer can do besides changing a call's arguments: shorten or delay the call, end its
//! guest, or forbid a native `execve`.

use std::sync::atomic::AtomicU32;
use std::time::Duration;

use thinwall_abi::{Errno, Syscall};

use crate::call::{ArgCopy, Call};
use crate::exit::{Exit, StopReason};
use crate::sys;
use crate::sys::Buffer;

/// Where a transfer's length is.
enum Length {
    /// In the argument at this position.
    At(usize),
    /// In the call's iovecs, as the sum of their lengths.
    OfBuffers,
}

impl Length {
    #[inline]
    fn of(syscall: Syscall) -> Option<Self> {
        use Syscall::*;

        Some(match syscall {
            getrandom => Self::At(1),
            read | write | pread64 | pwrite64 | sendto | recvfrom | tee => Self::At(2),
            sendfile => Self::At(3),
            splice | copy_file_range => Self::At(4),
            readv | writev | preadv | pwritev | preadv2 | pwritev2 | sendmsg | recvmsg => {
                Self::OfBuffers
            }
            _ => return None,
        })
    }
}

impl Call<'_> {
    #[inline]
    fn length(&self) -> Option<Length> {
        let has_buffers = || matches!(self.copies[1], ArgCopy::Buffers);
        Length::of(self.syscall).filter(|it| matches!(it, Length::At(_)) || has_buffers())
    }

    /// Whether the calls of this syscall are reads, writes or copies, which have a
    /// [length](Self::transfer_len).
    pub fn is_transfer(syscall: Syscall) -> bool {
        Length::of(syscall).is_some()
    }

    /// How many bytes the call asks to transfer, if it is any kind of read, write or copy.
    #[inline]
    pub fn transfer_len(&self) -> Option<u64> {
        Some(match self.length()? {
            Length::At(index) => self.u32(index).into(),
            Length::OfBuffers => self.storage.buffers.iter().map(|it| u64::from(it.len())).sum(),
        })
    }

    /// Makes a read, write or copy transfer at most this many bytes. Other calls are left alone.
    pub fn shorten(&mut self, len: u64) {
        let mut left = len;
        let mut take = |wanted: u32| {
            let taken = wanted.min(left.try_into().unwrap_or(u32::MAX));
            left -= u64::from(taken);
            taken
        };
        match self.length() {
            Some(Length::At(index)) => self.raw[index] = take(self.u32(index)).into(),
            Some(Length::OfBuffers) => {
                for buffer in &mut self.storage.buffers {
                    *buffer = Buffer::new(buffer.address(), take(buffer.len()));
                }
                self.overrides().shortened = Some(len - left);
            }
            None => {}
        }
    }

    /// Blocks the guest's thread for this long. Unlike `thread::sleep`, this ends at a timeout or
    /// a kill. The guest's signal handlers wait until it is over.
    ///
    /// # Errors
    ///
    /// `EINTR` if the guest has ended.
    pub fn sleep(&self, time: Duration) -> Result<(), Errno> {
        let end = sys::monotonic_deadline(time);
        let stop = &self.process.stop;
        while sys::futex_wait_until_stopped(stop, &AtomicU32::new(0), end) != Err(Errno::ETIMEDOUT)
        {
            stop.check().map_err(|_| Errno::EINTR)?;
        }
        Ok(())
    }

    /// Ends the guest's calling process as if by a signal, from 1 to 64, that it cannot handle.
    /// Return from the layer afterwards; the guest will not see the result.
    pub fn kill(&self, signal: i32) {
        let signal = signal.clamp(1, crate::sys::signals::LAST);
        self.process.stop.record(StopReason::Exit(Exit::Signal(signal)));
    }

    /// Notes that a layer refuses this call, so that the guest's status can say so.
    pub fn note_refusal(&self) {
        self.process.meter.refuse_call(self.syscall);
    }

    /// Sets whether this `execve` may start a native program, which would be free of all layers.
    /// If not, it fails with `ELIBEXEC` instead. Returns the previous setting.
    pub fn allow_native(&mut self, allow: bool) -> bool {
        !std::mem::replace(&mut self.overrides().forbids_native, !allow)
    }
}
