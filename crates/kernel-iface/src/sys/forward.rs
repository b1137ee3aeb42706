//! Passes a decoded call to Linux, by the kinds of its arguments alone.
//!
//! # Safety
//!
//! The table is right about what Linux does with each argument. Every pointer
//! is checked here, against the same length that Linux gets, so it does not
//! matter what a layer or a handler did to the call before.

use std::os::fd::RawFd;

use syscalls::Sysno;
use thinwall_abi::consts::O_CLOEXEC;
use thinwall_abi::{Errno, Kind, MAX_ARGS, Returns, Support, Syscall};

use super::arch;
use super::calls::{self, word};
use super::memory::FAULTING;
use crate::call::{Call, Copied, low};
use crate::fd_map::Pins;
use crate::procfs;

/// What Linux answers with `ENOSYS`.
const NO_NUMBER: u16 = u16::MAX;

/// The host's number for each row. A `Direct` row that has none fails the build.
static NUMBERS: [u16; Syscall::ALL.len()] = {
    let mut numbers = [NO_NUMBER; _];
    let mut row = 0;
    while row < numbers.len() {
        let syscall = Syscall::ALL[row];
        if let Support::Direct | Support::Handled = syscall.support() {
            numbers[row] = number_of(arch::host_name(syscall.name()));
            assert!(numbers[row] != NO_NUMBER || !matches!(syscall.support(), Support::Direct));
        }
        row += 1;
    }
    numbers
};

const fn number_of(name: &str) -> u16 {
    let mut number = 0;
    while (number as usize) < Sysno::table_size() {
        if let Some(known) = Sysno::new(number as usize)
            && known.name().eq_ignore_ascii_case(name)
        {
            return number;
        }
        number += 1;
    }
    NO_NUMBER
}

/// How a handler's call to Linux differs from the guest's call.
#[derive(Default)]
pub(crate) struct Changes<'a> {
    /// Another value for the argument at a position.
    pub(crate) value: Option<(usize, i32)>,
    /// Other bytes for the struct or the path, with its NUL, at a position.
    pub(crate) input: Option<(usize, &'a [u8])>,
    /// That the call returns a new descriptor; see [`Returns::NewFd`].
    pub(crate) new_fd: Option<usize>,
}

/// Makes the call as it is.
#[inline]
pub(crate) fn forward(call: &mut Call<'_>) -> Result<i64, Errno> {
    let new_fd = match call.syscall.returns() {
        Returns::NewFd(flags) => Some(flags),
        _ => None,
    };
    forward_with(call, &Changes { new_fd, ..Changes::default() })
}

pub(crate) fn forward_with(call: &mut Call<'_>, changes: &Changes<'_>) -> Result<i64, Errno> {
    let Call { syscall, kinds, copies, memory, process, scratch, .. } = call;
    let mut raw = call.raw;
    if let Some((index, value)) = changes.value {
        assert!(!matches!(kinds[index], Kind::Command(_)), "the other kinds depend on a command");
        raw[index] = value.into();
    }
    let size = |index: usize| u64::from(low(raw[index]).cast_unsigned());

    let mut pins = Pins::new(&process.fds, &mut scratch.pins);
    let mut respelled = Vec::new();
    let bytes = scratch.bytes.as_mut_ptr();
    let mut args = [0; MAX_ARGS];
    for index in 0..syscall.kinds().len() {
        let value = low(raw[index]);
        let address = value.cast_unsigned();
        let place = |len| if address == 0 { 0 } else { memory.for_linux(address, len) };
        let copy = |index: usize| match (changes.input, copies[index]) {
            (Some((at, input)), _) if at == index && !kinds[index].is_updated() => {
                Ok((input.as_ptr().cast_mut(), input.len()))
            }
            (_, Copied::Bytes(span)) => Ok((bytes.wrapping_add(span.start()), span.len())),
            (_, Copied::Null) => Err(0),
            _ => Err(FAULTING),
        };
        let copy_of = |needed: u64| match copy(index) {
            Ok((start, len)) if len as u64 >= needed => start.expose_provenance(),
            Ok(_) => FAULTING,
            Err(pointer) => pointer,
        };

        args[index] = match *kinds[index] {
            Kind::Unused => 0,
            Kind::Int | Kind::Mode | Kind::Flags(_) | Kind::Enum(_) | Kind::Command(_) => {
                word(value)
            }
            Kind::Size => word(address),
            Kind::Long => word(raw[index]),
            Kind::Fd => word(pins.for_linux(value)),
            Kind::DirFd => word(pins.directory(value)),
            Kind::BufferIn | Kind::BufferOut => memory.for_linux(address, size(index + 1)),
            Kind::Futex => place(4),
            Kind::Out(layout) => place(layout.size().into()),
            Kind::ArrayOut(layout) => place(size(index + 1) * u64::from(layout.size())),
            Kind::CountedOut(layout) => place(size(index - 1) * u64::from(layout.size())),
            Kind::In(layout) | Kind::InOut(layout) => copy_of(layout.size().into()),
            Kind::SizedIn(_) => copy_of(size(index + 1)),
            Kind::SizedOut(_) => match copy(index + 1) {
                Ok((capacity, 4..)) => {
                    // SAFETY: the copy has these four bytes.
                    place(unsafe { capacity.cast::<u32>().read_unaligned() }.into())
                }
                _ if address == 0 => 0,
                _ => FAULTING,
            },
            Kind::Path | Kind::Text => match copy(index) {
                Ok((start, len)) => {
                    // SAFETY: the copy has this length, and nothing writes it meanwhile.
                    let text = unsafe { std::slice::from_raw_parts(start, len) };
                    assert_eq!(text.last(), Some(&0), "strings are copied with their NUL");
                    let is_guests = matches!(kinds[index], Kind::Path)
                        && changes.input.is_none_or(|(at, _)| at != index);
                    match procfs::own_descriptor(text).filter(|_| is_guests) {
                        None => start.expose_provenance(),
                        Some((fd, rest)) => {
                            let host: RawFd = pins.for_linux(fd);
                            respelled.push(procfs::host_path(host, rest));
                            respelled[respelled.len() - 1].as_ptr().expose_provenance()
                        }
                    }
                }
                Err(pointer) => pointer,
            },
            Kind::IovecsIn | Kind::IovecsOut => match copies[index] {
                Copied::Buffers if scratch.buffers.len() as u64 >= size(index + 1) => {
                    calls::translate(memory, &scratch.buffers, &mut scratch.iovecs)
                }
                _ => FAULTING,
            },
            // The remaining kinds mean nothing to Linux without a handler.
            _ => return Err(Errno::ENOSYS),
        };
    }

    let number = NUMBERS[*syscall as usize].into();
    let Some(flags) = changes.new_fd else {
        // SAFETY: see the module's comment.
        return unsafe { calls::interruptible(&process.control, number, args) };
    };
    let slot = process.fds.reserve(0)?;
    args[flags] |= word(O_CLOEXEC);
    // SAFETY: see the module's comment. By its row, the call returns a new descriptor.
    let fd = unsafe { calls::created(calls::interruptible(&process.control, number, args)?) };
    Ok(slot.install(fd, low(raw[flags]) & O_CLOEXEC != 0).into())
}
