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

use std::os::fd::{AsRawFd, RawFd};

use thinwall_abi::args::low;
use thinwall_abi::consts::{AT_FDCWD, O_CLOEXEC};
use thinwall_abi::{Errno, Kind, MAX_ARGS, Returns};

use crate::call::{ArgCopy, Call};
use crate::fd::Pins;
use crate::fs::proc_guard;
use crate::sys::guest_memory::FAULTING;
use crate::sys::syscall::{created, enter, word};
use crate::sys::{procfs, translate_iovecs};

/// How a handler's call to Linux differs from the guest's call.
#[derive(Default)]
pub(crate) struct Changes<'a> {
    /// By position, other bytes for a struct, or a path of the host's with its NUL.
    pub(crate) inputs: &'a [(usize, &'a [u8])],
    /// That the call returns a new descriptor; see [`Returns::NewFd`].
    pub(crate) new_fd: Option<usize>,
}

/// Makes the call as it is.
#[inline(always)]
pub(crate) fn forward(call: &mut Call<'_>) -> Result<i64, Errno> {
    if let Returns::NewFd(flags) = call.syscall.returns() {
        return forward_with(call, &Changes { new_fd: Some(flags), inputs: &[] });
    }
    let mut args = [0; MAX_ARGS];
    let (stop, syscall) = (&call.process.stop, call.syscall);
    let _pins = translate(call, &[], &mut args)?;
    // SAFETY: see the module's comment.
    unsafe { enter(stop, syscall, args) }
}

pub(crate) fn forward_with(call: &mut Call<'_>, changes: &Changes<'_>) -> Result<i64, Errno> {
    let mut args = [0; MAX_ARGS];
    let (process, syscall) = (call.process, call.syscall);
    let _pins = translate(call, changes.inputs, &mut args)?;
    let Some(flags) = changes.new_fd else {
        // SAFETY: see the module's comment.
        return unsafe { enter(&process.stop, syscall, args) };
    };
    let (slot, close_on_exec) = (process.fds.reserve()?, args[flags] & word(O_CLOEXEC) != 0);
    args[flags] |= word(O_CLOEXEC);
    // SAFETY: see the module's comment. By its row, the call returns a new descriptor.
    let fd = unsafe { created(enter(&process.stop, syscall, args)?) };
    Ok(slot.install(fd, close_on_exec).into())
}

/// Linux's form of an argument, with whatever it points to left where it is.
#[inline(always)]
pub(crate) fn in_place(
    kind: &Kind,
    index: usize,
    raw: &[i64; MAX_ARGS],
    pointer: impl Fn(u32, u64) -> Option<usize>,
    descriptor: impl FnOnce(i32) -> RawFd,
) -> Option<usize> {
    let value = low(raw[index]);
    let address = value.cast_unsigned();
    let size = |index: usize| u64::from(low(raw[index]).cast_unsigned());
    let len = match *kind {
        Kind::Unused => return Some(0),
        Kind::Int | Kind::Mode | Kind::Flags(_) | Kind::Enum(_) | Kind::Command(_) => {
            return Some(word(value));
        }
        Kind::Size => return Some(word(address)),
        Kind::Long => return Some(word(raw[index])),
        Kind::DirFd if value == AT_FDCWD => return Some(word(value)),
        Kind::Fd | Kind::DirFd => return Some(word(descriptor(value))),
        Kind::BufferIn | Kind::BufferOut => return pointer(address, size(index + 1)),
        Kind::Futex => 4,
        Kind::In(layout) | Kind::Out(layout) | Kind::InOut(layout) => layout.size().into(),
        Kind::ArrayOut(item) => size(index + 1) * u64::from(item.size()),
        Kind::TaggedIn | Kind::TaggedOut => 8 + size(index + 1),
        Kind::CountedIn(item) | Kind::CountedOut(item) => size(index - 1) * u64::from(item.size()),
        _ => return None,
    };
    if address == 0 { Some(0) } else { pointer(address, len) }
}

/// Fills in Linux's arguments. They are valid for as long as the result lives.
fn translate<'a>(
    call: &'a mut Call<'_>,
    inputs: &'a [(usize, &'a [u8])],
    args: &mut [usize; MAX_ARGS],
) -> Result<Pins<'a>, Errno> {
    let Call { syscall, kinds, raw, copies, memory, process, storage, .. } = call;
    let size = |index: usize| u64::from(low(raw[index]).cast_unsigned());
    let mut pins = Pins::new(process.fds.view(&storage.overrides.held), &mut storage.pins);
    let bytes = storage.bytes.as_mut_ptr();
    let input = |index| inputs.iter().find(|(at, _)| *at == index);
    // The copy of an argument, or else the pointer to pass in its place.
    let copy = |index: usize| match (input(index), copies[index]) {
        (Some((_, input)), _) if !kinds[index].is_updated() => {
            Ok((input.as_ptr().cast_mut(), input.len()))
        }
        (_, ArgCopy::Bytes(span)) => Ok((bytes.wrapping_add(span.start()), span.len())),
        (_, ArgCopy::Null) => Err(0),
        _ => Err(FAULTING),
    };
    let at_least = |index: usize, needed: u64| match copy(index) {
        Ok((start, len)) if len as u64 >= needed => start.expose_provenance(),
        Ok(_) => FAULTING,
        Err(pointer) => pointer,
    };

    for (index, &kind) in kinds.iter().enumerate().take(syscall.kinds().len()) {
        args[index] = match *kind {
            Kind::In(layout) | Kind::InOut(layout) => at_least(index, layout.size().into()),
            Kind::SizedIn(_) => at_least(index, size(index + 1)),
            Kind::ArrayIn(item) => at_least(index, size(index + 1) * u64::from(item.size())),
            Kind::SizedOut(_) => match (low(raw[index]).cast_unsigned(), copy(index + 1)) {
                (0, _) => 0,
                (address, Ok((capacity, 4..))) => {
                    // SAFETY: the copy has these four bytes.
                    let capacity = unsafe { capacity.cast::<u32>().read_unaligned() };
                    memory.for_linux(address, capacity.into())
                }
                _ => FAULTING,
            },
            Kind::Path | Kind::Text => match copy(index) {
                Ok((start, len)) => {
                    // SAFETY: the copy has this length, and nothing writes it meanwhile.
                    let text = unsafe { std::slice::from_raw_parts(start, len) };
                    assert_eq!(text.last(), Some(&0), "strings are copied with their NUL");
                    let is_guests = matches!(kind, Kind::Path) && input(index).is_none();
                    let through = match &storage.overrides.located[index] {
                        _ if !is_guests => None,
                        Some(Ok(found)) => Some((found.file.as_raw_fd(), &found.rest[..])),
                        Some(Err(errno)) => return Err(*errno),
                        None => proc_guard::own_descriptor(text)
                            .map(|(fd, rest)| (pins.for_linux(fd), rest)),
                    };
                    match through {
                        None => start.expose_provenance(),
                        Some((fd, rest)) => {
                            storage.respelled[index] = procfs::host_path(fd, rest);
                            storage.respelled[index].as_ptr().expose_provenance()
                        }
                    }
                }
                Err(pointer) => pointer,
            },
            Kind::IovecsIn | Kind::IovecsOut => match copies[index] {
                ArgCopy::Buffers if storage.buffers.len() as u64 >= size(index + 1) => {
                    translate_iovecs(memory, &storage.buffers, &mut storage.iovecs)
                }
                _ => FAULTING,
            },
            // The kinds that are still left mean nothing to Linux without a handler.
            _ => in_place(
                kind,
                index,
                raw,
                |at, len| Some(memory.for_linux(at, len)),
                |fd| pins.for_linux(fd),
            )
            .ok_or(Errno::ENOSYS)?,
        };
    }
    Ok(pins)
}
