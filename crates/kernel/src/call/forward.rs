//! Passes a decoded call to Linux, by the kinds of its arguments alone.
//!
//! The functions that lead up to the syscall are inlined, and the rest of the
//! work is done in functions that return before it or start after it. Where
//! Linux guards the return predictor, each frame that spans a syscall costs a
//! misprediction, about 9 ns.
//!
//! # Safety
//!
//! The table is right about what Linux does with each argument. Every pointer
//! is checked here, against the same length that Linux gets, so it does not
//! matter what a layer or a handler did to the call before.
#![expect(unsafe_code, reason = "makes the syscall")]

use std::os::fd::RawFd;
use std::{mem, slice};

use thinwall_abi::args::Args;
use thinwall_abi::consts::O_CLOEXEC;
use thinwall_abi::{Errno, Kind, MAX_ARGS, Returns};

use super::decode::MAX_IOVECS;
use super::translate::{Targets, translate};
use crate::call::{ArgCopy, Call, CallStorage};
use crate::fd::Pins;
use crate::sys::guest_memory::{FAULTING, GuestMemory};
use crate::sys::syscall::{created, enter, word};
use crate::sys::{Buffer, HostIovec, negative_iovecs, translate_iovecs};

/// How a handler's call to Linux differs from the guest's call.
#[derive(Default)]
pub(crate) struct Changes<'a> {
    /// Replacements for arguments, by position: a struct's bytes, or a host path with its NUL.
    pub(crate) inputs: &'a [(usize, &'a [u8])],
    /// If the call returns a new descriptor, the position of its flags; see [`Returns::NewFd`].
    pub(crate) new_fd: Option<usize>,
    /// A descriptor of the host's in place of the first argument.
    pub(crate) first_fd: Option<RawFd>,
}

/// Passes the call to Linux as it is.
#[inline(always)]
pub(crate) fn forward(call: &mut Call<'_>) -> Result<i64, Errno> {
    if let Returns::NewFd(flags) = call.syscall.returns() {
        return forward_with(call, &Changes { new_fd: Some(flags), ..Changes::default() });
    }
    let mut args = [0; MAX_ARGS];
    let stop = &call.process.stop;
    let syscall = call.syscall;
    let _pins = translate_all(call, &[], &mut args)?;
    // SAFETY: see the module's comment.
    unsafe { enter(stop, syscall, args) }
}

/// Passes the call to Linux with a handler's changes.
pub(crate) fn forward_with(call: &mut Call<'_>, changes: &Changes<'_>) -> Result<i64, Errno> {
    let mut args = [0; MAX_ARGS];
    let process = call.process;
    let syscall = call.syscall;
    let _pins = translate_all(call, changes.inputs, &mut args)?;
    args[0] = changes.first_fd.map_or(args[0], word);
    let Some(flags) = changes.new_fd else {
        // SAFETY: see the module's comment.
        return unsafe { enter(&process.stop, syscall, args) };
    };
    let slot = process.fds.reserve()?;
    let close_on_exec = args[flags] & word(O_CLOEXEC) != 0;
    args[flags] |= word(O_CLOEXEC);
    // SAFETY: see the module's comment. By its row, the call returns a new descriptor.
    let fd = unsafe { created(enter(&process.stop, syscall, args)?) };
    Ok(slot.install(fd, close_on_exec).into())
}

/// Passes the call to Linux with the numbers in `args`. Its own arguments are put back afterwards,
/// for the layers that it has passed.
#[inline(always)]
pub(crate) fn forward_as<A: Args>(call: &mut Call<'_>, args: A) -> Result<i64, Errno> {
    let original = mem::replace(call.raw, args.to_raw());
    let result = forward(call);
    *call.raw = original;
    result
}

/// Fills in Linux's arguments. They are valid for as long as the result lives.
fn translate_all<'a>(
    call: &'a mut Call<'_>,
    inputs: &'a [(usize, &'a [u8])],
    args: &mut [usize; MAX_ARGS],
) -> Result<Pins<'a>, Errno> {
    let Call { syscall, kinds, raw, copies, memory, process, storage, .. } = call;
    let CallStorage { bytes, buffers, iovecs, pins, overrides, .. } = &mut **storage;
    let mut targets = Copies {
        kinds,
        copies,
        inputs,
        memory,
        bytes: bytes.as_mut_ptr(),
        buffers,
        iovecs,
        pins: Pins::new(process.fds.view(&overrides.held), pins),
    };
    for (index, kind) in kinds.iter().enumerate().take(syscall.kinds().len()) {
        args[index] = translate(kind, index, raw, &mut targets)?;
    }
    Ok(targets.pins)
}

/// The [`Targets`] of a decoded call: Linux finds paths and structs in their copies. A bad pointer
/// becomes one that Linux refuses.
struct Copies<'a> {
    kinds: &'a [&'static Kind; MAX_ARGS],
    copies: &'a [ArgCopy; MAX_ARGS],
    inputs: &'a [(usize, &'a [u8])],
    memory: &'a GuestMemory<'a>,
    /// The start of [`CallStorage::bytes`], which is borrowed for `'a`.
    bytes: *mut u8,
    buffers: &'a [Buffer],
    iovecs: &'a mut Vec<HostIovec>,
    pins: Pins<'a>,
}

impl Copies<'_> {
    /// What a handler passes in place of an argument.
    fn input(&self, index: usize) -> Option<&[u8]> {
        self.inputs.iter().find(|(at, _)| *at == index).map(|(_, input)| *input)
    }

    /// The start and the length of an argument's copy, or else the pointer to pass in its place.
    #[inline]
    fn copy(&self, index: usize) -> Result<(*mut u8, usize), usize> {
        match (self.input(index), self.copies[index]) {
            (Some(input), _) if !self.kinds[index].is_updated() => {
                Ok((input.as_ptr().cast_mut(), input.len()))
            }
            (_, ArgCopy::Bytes(span)) => Ok((self.bytes.wrapping_add(span.start()), span.len())),
            (_, ArgCopy::Null) => Err(0),
            _ => Err(FAULTING),
        }
    }
}

impl Targets for Copies<'_> {
    #[inline]
    fn descriptor(&mut self, fd: i32) -> Result<RawFd, Errno> {
        Ok(self.pins.for_linux(fd))
    }

    #[inline]
    fn in_place(&self, address: u32, len: u64) -> Result<usize, Errno> {
        Ok(self.memory.for_linux(address, len))
    }

    #[inline]
    fn structure(&self, index: usize, _: u32, len: u64) -> Result<usize, Errno> {
        Ok(match self.copy(index) {
            Ok((start, copied)) if copied as u64 >= len => start.expose_provenance(),
            Ok(_) => FAULTING,
            Err(pointer) => pointer,
        })
    }

    fn sized_out(&self, address: u32, capacity: usize) -> Result<usize, Errno> {
        let Ok((capacity, 4..)) = self.copy(capacity) else { return Ok(FAULTING) };
        // SAFETY: the copy has these four bytes.
        self.in_place(address, unsafe { capacity.cast::<u32>().read_unaligned() }.into())
    }

    fn string(&mut self, index: usize, _: u32, _: bool) -> Result<usize, Errno> {
        let (start, len) = match self.copy(index) {
            Ok(copy) => copy,
            Err(pointer) => return Ok(pointer),
        };
        // SAFETY: the copy has this length, and nothing writes it meanwhile.
        let text = unsafe { slice::from_raw_parts(start, len) };
        assert_eq!(text.last(), Some(&0), "strings are copied with their NUL");
        Ok(start.expose_provenance())
    }

    fn iovecs(&mut self, index: usize, _: u32, count: u32) -> Result<usize, Errno> {
        Ok(match self.copies[index] {
            ArgCopy::Buffers if self.buffers.len() >= count as usize => {
                translate_iovecs(self.memory, self.buffers, self.iovecs)
            }
            ArgCopy::Failed(Errno::EINVAL) if count <= MAX_IOVECS => {
                negative_iovecs(count, self.iovecs)
            }
            _ => FAULTING,
        })
    }
}
